//! The facts that several checks share, each looked up at most once.

mod network;

use std::path::Path;

use clap::ValueEnum;
use once_cell::unsync::{Lazy, OnceCell};

use crate::capture::daemons::Daemons;
use crate::capture::iptables::Version;
use crate::capture::rules::nft::KUBE_PROXY;
use crate::capture::rules::{self, DeferredReader};
use crate::decide::Decision;
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::owners;
use crate::exec::Locator;
use crate::model::{Backend, Confidence, Family, Table, markers};
use crate::netfilter::{Probed, require_net_admin};
use crate::proxy::{self, Host, Settings};
use crate::ruleset::{TableRules, Topology};
use crate::walk::Walker;

/// Interfaces that only a network plugin of Kubernetes makes.
const PLUGIN_INTERFACES: &str = "cilium_host vxlan.calico antrea-gw0 ovn-k8s-mp0";

/// What the operator says that a machine is going to run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Kubernetes,
    Docker,
}

pub struct Node<'a> {
    pub host: Host<'a>,
    pub locator: &'a Locator<'a>,
    /// What the operator says that the machine is going to run.
    pub role: Option<Role>,
    /// Where calls go, the cache included.
    pub decision: Result<Decision, proxy::Error>,
    /// Where the live rules point. The checks judge the host by this.
    live: Probed<Decision>,
    /// The rules point to one backend, and `IPTABLES_MODE` names the other.
    pub is_forced_astray: bool,
    /// With `IPTABLES_MODE` ignored, the decision's confidence is `observed`.
    is_observed_unforced: bool,
    rulesets: [Probed<Vec<TableRules>>; 2],
    version: OnceCell<Result<Version, Vec<u8>>>,
    topology: Lazy<Probed<Topology>>,
    deferred: DeferredReader,
    networks: OnceCell<Vec<Network>>,
    daemons: OnceCell<Daemons>,
}

impl<'a> Node<'a> {
    pub fn new(settings: &'a Settings, locator: &'a Locator<'a>, role: Option<Role>) -> Self {
        let host = Host::new(settings, locator);
        let (decision, live) = (host.explained(), host.live());
        let without_mode = Settings { forced: None, ..settings.clone() };
        let unforced = settings.forced.map(|_| Host::new(&without_mode, locator).live());
        let unforced = unforced.unwrap_or(live.clone()).ok();
        let is_deferred = |table: &[u8]| table == KUBE_PROXY.as_bytes();
        let read = |backend| rules::read(&host, backend, is_deferred);
        let found = unforced.filter(|found| !found.is_guess()).map(|found| found.backend);
        Self {
            rulesets: Backend::BOTH.map(read),
            host,
            locator,
            role,
            decision,
            live,
            is_forced_astray: found.zip(settings.forced).is_some_and(|(one, other)| one != other),
            is_observed_unforced: unforced.map(|one| one.confidence) == Some(Confidence::Observed),
            version: OnceCell::new(),
            topology: Lazy::new(crate::capture::network::topology),
            deferred: DeferredReader::default(),
            networks: OnceCell::new(),
            daemons: OnceCell::new(),
        }
    }

    pub fn could_probe(&self) -> bool {
        self.live.is_ok() && self.rulesets.iter().all(Result::is_ok)
    }

    /// The host's backend. A guess that was made without seeing the rules is not good enough.
    pub fn backend(&self) -> Probed<Backend> {
        let live = self.live.clone()?;
        if live.is_guess() {
            require_net_admin()?;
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
            && self.host.kubelet_was_in().is_ok_and(|cached| cached != other)
    }

    /// Whether calls go to another backend than the one that the live rules point to.
    pub fn is_cached_elsewhere(&self) -> bool {
        let (Ok(calls), Ok(live)) = (&self.decision, &self.live) else { return false };
        calls.backend != live.backend && live.confidence > Confidence::Guess
    }

    /// The version of the real binary that would run, or what it said instead.
    pub fn version(&self) -> Probed<&Result<Version, Vec<u8>>> {
        self.version.get_or_try_init(|| Ok(Version::by_asking(self.locator, self.backend()?)))
    }

    /// Where to read the host's own files: under its root if that is visible, and else here.
    pub fn files_root(&self) -> Probed<&Path> {
        Ok(self.host.root()?.unwrap_or(Path::new("/")))
    }

    pub fn daemons(&self) -> Probed<&Daemons> {
        self.daemons.get_or_try_init(|| self.files_root().map(Daemons::find))
    }

    fn ruleset(&self, backend: Backend) -> Probed<&[TableRules]> {
        self.rulesets[backend as usize].as_deref().map_err(Clone::clone)
    }

    /// Both backends' tables and the native ones, as far as this caller can see them.
    pub fn all_tables(&self) -> Probed<Vec<&TableRules>> {
        Ok(self.ruleset(Backend::Legacy)?.iter().chain(self.ruleset(Backend::Nft)?).collect())
    }

    pub fn iptables_tables(&self, backend: Backend) -> Probed<Vec<&TableRules>> {
        Ok(self.ruleset(backend)?.iter().filter(|table| table.iptables().is_some()).collect())
    }

    /// One of iptables' tables, in the host's backend.
    pub fn table(&self, family: Family, name: &'static str) -> Probed<Option<&TableRules>> {
        let wanted = Some(Table::new(family, name));
        Ok(self.ruleset(self.backend()?)?.iter().find(|table| table.iptables() == wanted))
    }

    pub fn has_chain(&self, table: &'static str, chain: &str) -> Probed<bool> {
        Ok(self.table(Family::Ip, table)?.is_some_and(|table| table.chain(chain).is_some()))
    }

    /// A native table of any family.
    pub fn native_table(&self, name: &str) -> Probed<Option<&TableRules>> {
        Ok(self.ruleset(Backend::Nft)?.iter().find(|table| table.name == name.as_bytes()))
    }

    /// Fails if this caller cannot see all of `backend`. A check calls it before reporting an absence.
    pub fn require_whole(&self, backend: Backend) -> Probed<()> {
        self.host.obstacle(backend)?.map_or(Ok(()), Err)
    }

    pub fn walker(&self) -> Probed<Walker<'_>> {
        Ok(Walker::new(self.all_tables()?, self.topology()?, &self.deferred))
    }

    pub fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        require_net_admin()?;
        Ok(self.host.sightings(backend, markers::KUBELET)?.len())
    }

    pub fn has_kubelet_chains(&self) -> Probed<bool> {
        Ok(self.kubelet_chains(Backend::Legacy)? + self.kubelet_chains(Backend::Nft)? > 0)
    }

    /// A plugin such as Cilium replaces kube-proxy, and kubelet makes no chains on a host without iptables.
    pub fn is_kubernetes(&self) -> Probed<bool> {
        Ok(self.kubernetes_uses_iptables()?
            || self.native_table(KUBE_PROXY)?.is_some()
            || self.interfaces()?.iter().any(|one| owners::begins(&one.name, PLUGIN_INTERFACES))
            || self.daemons()?.has_kubelet)
    }

    /// Whether kubelet or kube-proxy has written to iptables here, or is going to.
    pub fn kubernetes_uses_iptables(&self) -> Probed<bool> {
        Ok(self.role == Some(Role::Kubernetes)
            || self.host.kubelet_was_in()?.is_some()
            || self.has_kubelet_chains()?
            || self.has_chain("nat", "KUBE-SERVICES")?)
    }

    /// Whether this is a Kubernetes node on which nothing has used iptables.
    pub fn is_nftables_only(&self) -> Probed<bool> {
        let is_unused = |table: &&TableRules| table.iptables().is_none() || table.chains.is_empty();
        let has_native = self.native_table(KUBE_PROXY)?.is_some();
        Ok((has_native || self.is_kubernetes()? && !self.kubernetes_uses_iptables()?)
            && self.all_tables()?.iter().all(is_unused))
    }

    /// Docker's containers show that it runs even when its chains have been flushed.
    pub fn runs_docker(&self) -> Probed<bool> {
        let is_in_use = |network: &Network| network.kind == NetworkKind::Docker && network.size > 0;
        Ok(self.runs(markers::Owner::Docker)?
            || self.native_table("docker-bridges")?.is_some()
            || self.networks()?.iter().any(is_in_use))
    }

    pub fn is_docker(&self) -> Probed<bool> {
        Ok(self.role == Some(Role::Docker) || self.runs_docker()?)
    }

    /// Whether a daemon from the list of marker chains runs in this namespace, in either backend.
    pub fn runs(&self, daemon: markers::Owner) -> Probed<bool> {
        require_net_admin()?;
        let mut sightings = self.host.sightings(Backend::Legacy, markers::DAEMONS)?;
        sightings.extend(self.host.sightings(Backend::Nft, markers::DAEMONS)?);
        // A marker chain in nat shows that this is a container of the daemon's, not its host.
        sightings.retain(|seen| seen.marker.table == "filter");
        Ok(sightings.iter().any(|seen| seen.marker.owner == daemon))
    }
}
