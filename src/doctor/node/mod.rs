//! The facts that several checks share, each looked up at most once.

mod network;

use std::net::SocketAddr;

use clap::ValueEnum;
use once_cell::unsync::OnceCell;

use crate::capture::daemons::Daemons;
use crate::capture::docker::PublishedPort;
use crate::capture::flannel::Lease;
use crate::capture::iptables::Version;
use crate::capture::podman::PodmanNetwork;
use crate::capture::rules::nft::KUBE_PROXY;
use crate::capture::rules::{self, DeferredReader};
use crate::capture::shim::{self, HostBackend, NextCall};
use crate::capture::{Captured, Machine};
use crate::containers;
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::owners::{self, docker, kube_proxy, kubelet};
use crate::model::{Backend, Family, Table, markers};
use crate::ruleset::{TableRules, Topology};
use crate::walk::Walker;

/// What the operator says that a machine is going to run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Kubernetes,
    Docker,
}

pub struct Node<'a> {
    pub machine: &'a Machine<'a>,
    /// What the operator says that the machine is going to run.
    pub role: Option<Role>,
    /// Where calls go, the cache included.
    pub next_call: NextCall,
    /// Where the live rules point. The checks judge the host by this.
    live: Captured<HostBackend>,
    /// The rules point to one backend, and `IPTABLES_MODE` names the other.
    pub is_forced_astray: bool,
    /// With `IPTABLES_MODE` ignored, the decision's confidence is `observed`.
    is_observed_unforced: bool,
    pub daemons: Daemons<'a>,
    rulesets: [Captured<Vec<TableRules>>; 2],
    deferred: DeferredReader<'a>,
    version: OnceCell<Result<Version, Vec<u8>>>,
    topology: OnceCell<Captured<Topology>>,
    networks: OnceCell<Vec<Network>>,
    guest_networks: OnceCell<Vec<Network>>,
    podman_networks: OnceCell<Vec<PodmanNetwork>>,
    flannel_lease: OnceCell<Captured<Option<Lease>>>,
    docker_ports: OnceCell<Captured<Vec<PublishedPort>>>,
    tcp_listeners: OnceCell<Vec<SocketAddr>>,
    udp_listeners: OnceCell<Vec<SocketAddr>>,
    containers: OnceCell<Result<containers::Report, containers::Error>>,
}

impl<'a> Node<'a> {
    pub fn new(machine: &'a Machine<'a>, role: Option<Role>) -> Self {
        let next_call = shim::next_call(machine);
        let live = shim::host_backend(machine);
        let forced = shim::forced_backend(machine);
        let unforced = match forced {
            Ok(None) => live.clone().ok(),
            Ok(Some(_)) => shim::unforced_host_backend(machine).ok(),
            Err(_) => None,
        };
        let found = unforced.filter(|found| !found.is_guess).map(|found| found.backend);
        let is_deferred = |table: &[u8]| table == KUBE_PROXY.as_bytes();
        Self {
            machine,
            role,
            next_call,
            live,
            is_forced_astray: found.is_some_and(|found| forced == Ok(Some(found.other()))),
            is_observed_unforced: unforced.is_some_and(|found| found.is_observed),
            daemons: Daemons::new(machine),
            rulesets: Backend::BOTH.map(|backend| rules::read(machine, backend, is_deferred)),
            deferred: DeferredReader::new(machine),
            version: OnceCell::new(),
            topology: OnceCell::new(),
            networks: OnceCell::new(),
            guest_networks: OnceCell::new(),
            podman_networks: OnceCell::new(),
            flannel_lease: OnceCell::new(),
            docker_ports: OnceCell::new(),
            tcp_listeners: OnceCell::new(),
            udp_listeners: OnceCell::new(),
            containers: OnceCell::new(),
        }
    }

    pub fn could_probe(&self) -> bool {
        self.live.is_ok() && self.rulesets.iter().all(Result::is_ok)
    }

    /// The host's backend. A guess that was made without seeing the rules is not good enough.
    pub fn backend(&self) -> Captured<Backend> {
        let live = self.live.clone()?;
        if live.is_guess {
            shim::require_net_admin(self.machine)?;
        }
        Ok(live.backend)
    }

    /// Whether the rules themselves show the host's backend, so that a deletion may rest on it.
    /// A variable in this process's environment is no such proof. Nor are kubelet's chains when
    /// they were last seen in the other backend: they may be stale ones that outlived a flush.
    pub fn is_observed(&self) -> bool {
        let other = self.backend().map(Backend::other).ok();
        self.is_observed_unforced
            && !self.is_forced_astray
            && self.kubelet_was_in().is_ok_and(|cached| cached != other)
    }

    /// Whether calls go to another backend than the one that the live rules point to.
    pub fn is_cached_elsewhere(&self) -> bool {
        let is_elsewhere =
            |live: &HostBackend| self.next_call.backend == Some(live.backend.other());
        self.live.as_ref().is_ok_and(|live| live.has_evidence && is_elsewhere(live))
    }

    /// The version of the real binary that would run, or what it said instead.
    pub fn version(&self) -> Captured<&Result<Version, Vec<u8>>> {
        self.version.get_or_try_init(|| Version::by_asking(self.machine, self.backend()?))
    }

    pub fn containers(&self) -> &Result<containers::Report, containers::Error> {
        self.containers.get_or_init(|| {
            let backend = self.backend()?;
            containers::Report::with(self.machine, backend, self.ruleset(backend.other())?)
        })
    }

    /// The backend in which an earlier call found kubelet's chains.
    pub fn kubelet_was_in(&self) -> Captured<Option<Backend>> {
        shim::kubelet_was_in(self.machine)
    }

    fn ruleset(&self, backend: Backend) -> Captured<&[TableRules]> {
        self.rulesets[backend as usize].as_deref().map_err(Clone::clone)
    }

    /// Both backends' tables and the native ones, as far as this caller can see them.
    pub fn all_tables(&self) -> Captured<Vec<&TableRules>> {
        Ok(self.ruleset(Backend::Legacy)?.iter().chain(self.ruleset(Backend::Nft)?).collect())
    }

    pub fn iptables_tables(&self, backend: Backend) -> Captured<Vec<&TableRules>> {
        Ok(self.ruleset(backend)?.iter().filter(|table| table.iptables().is_some()).collect())
    }

    /// One of iptables' tables, in the host's backend.
    pub fn table(&self, family: Family, name: &'static str) -> Captured<Option<&TableRules>> {
        let wanted = Some(Table::new(family, name));
        Ok(self.ruleset(self.backend()?)?.iter().find(|table| table.iptables() == wanted))
    }

    pub fn has_chain(&self, table: &'static str, chain: &str) -> Captured<bool> {
        Ok(self.table(Family::Ip, table)?.is_some_and(|table| table.chain(chain).is_some()))
    }

    /// A native table of any family.
    pub fn native_table(&self, name: &str) -> Captured<Option<&TableRules>> {
        Ok(self.ruleset(Backend::Nft)?.iter().find(|table| table.name == name.as_bytes()))
    }

    /// Fails if this caller cannot see all of `backend`. A check calls it before reporting an absence.
    pub fn require_whole(&self, backend: Backend) -> Captured<()> {
        shim::require_whole(self.machine, backend)
    }

    pub fn walker(&self) -> Captured<Walker<'_>> {
        Ok(Walker::new(self.all_tables()?, self.topology()?, &self.deferred))
    }

    pub fn kubelet_chains(&self, backend: Backend) -> Captured<usize> {
        shim::require_net_admin(self.machine)?;
        Ok(shim::sightings(self.machine, backend, markers::KUBELET)?.len())
    }

    pub fn has_kubelet_chains(&self) -> Captured<bool> {
        Ok(self.kubelet_chains(Backend::Legacy)? + self.kubelet_chains(Backend::Nft)? > 0)
    }

    /// A plugin such as Cilium replaces kube-proxy, and kubelet makes no chains on a host without iptables.
    pub fn is_kubernetes(&self) -> Captured<bool> {
        Ok(self.kubernetes_uses_iptables()?
            || self.native_table(KUBE_PROXY)?.is_some()
            || self.interfaces()?.iter().any(|one| owners::is_node_interface(&one.name))
            || self.daemons.is_running(kubelet::PROCESS)?)
    }

    /// Whether kubelet or kube-proxy has written to iptables here, or is going to.
    pub fn kubernetes_uses_iptables(&self) -> Captured<bool> {
        Ok(self.role == Some(Role::Kubernetes)
            || self.kubelet_was_in()?.is_some()
            || self.has_kubelet_chains()?
            || self.has_chain("nat", kube_proxy::SERVICES)?)
    }

    /// Whether this is a Kubernetes node on which nothing has used iptables.
    pub fn is_nftables_only(&self) -> Captured<bool> {
        let is_unused = |table: &&TableRules| table.iptables().is_none() || table.chains.is_empty();
        let has_native = self.native_table(KUBE_PROXY)?.is_some();
        Ok((has_native || self.is_kubernetes()? && !self.kubernetes_uses_iptables()?)
            && self.all_tables()?.iter().all(is_unused))
    }

    /// Docker's containers show that it runs even when its chains have been flushed.
    pub fn runs_docker(&self) -> Captured<bool> {
        let is_in_use = |network: &Network| network.kind == NetworkKind::Docker && network.size > 0;
        Ok(self.runs(markers::Owner::Docker)?
            || docker::native_table(self)?.is_some()
            || self.networks()?.iter().any(is_in_use))
    }

    pub fn is_docker(&self) -> Captured<bool> {
        Ok(self.role == Some(Role::Docker) || self.runs_docker()?)
    }

    /// Whether a daemon from the list of marker chains runs in this namespace, in either backend.
    pub fn runs(&self, daemon: markers::Owner) -> Captured<bool> {
        shim::require_net_admin(self.machine)?;
        let mut sightings = shim::sightings(self.machine, Backend::Legacy, markers::DAEMONS)?;
        sightings.extend(shim::sightings(self.machine, Backend::Nft, markers::DAEMONS)?);
        // A marker chain in nat shows that this is a container of the daemon's, not its host.
        sightings.retain(|seen| seen.marker.table == "filter");
        Ok(sightings.iter().any(|seen| seen.marker.owner == daemon))
    }
}
