//! The facts that several checks share, each looked up at most once.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use once_cell::unsync::{Lazy, OnceCell};

use super::networks::{self, Kind, Network};
use super::path::walk::Walker;
use super::version::Version;
use super::{Role, owners};
use crate::backend::Backend;
use crate::claim::{Confidence, Source};
use crate::decide::{Decision, Evidence, report};
use crate::error::{ProbeError, Probed};
use crate::host::Host;
use crate::inspect::condition::Field;
use crate::inspect::interfaces::{self, Interface};
use crate::inspect::ruleset::TableRules;
use crate::invocation::Tool;
use crate::locate::Locator;
use crate::probe::privilege;
use crate::program::Program;
use crate::settings::Settings;
use crate::tables::{Family, Table};
use crate::{files, inspect, markers};

pub struct Node<'a> {
    pub host: Host<'a>,
    pub locator: &'a Locator<'a>,
    /// What the operator says that the machine is going to run.
    pub role: Option<Role>,
    /// Where calls go, the cache included.
    pub decision: Probed<Decision>,
    /// Where the live rules point. The checks judge the host by this.
    live: Probed<Decision>,
    /// The rules point to one backend, and `IPTABLES_MODE` names the other.
    pub is_forced_astray: bool,
    /// The decision without `IPTABLES_MODE` is observed too.
    is_observed_unforced: bool,
    rulesets: [Probed<Vec<TableRules>>; 2],
    version: OnceCell<Option<Result<Version, Vec<u8>>>>,
    interfaces: Lazy<Probed<Vec<Interface>>>,
    with_global_ipv6: Lazy<Probed<Vec<Vec<u8>>>>,
    networks: OnceCell<Vec<Network>>,
}

impl<'a> Node<'a> {
    pub fn new(settings: &'a Settings, locator: &'a Locator<'a>, role: Option<Role>) -> Self {
        let host = Host::new(settings, locator);
        let (decision, live) = (report::next_call(&host), report::live(&host));
        let unforced = match settings.forced {
            Some(_) => {
                report::live(&Host::new(&Settings { forced: None, ..settings.clone() }, locator))
            }
            None => live.clone(),
        };
        let read = |backend| {
            privilege::require()?;
            match backend {
                Backend::Legacy => inspect::legacy::read(host.legacy()?),
                Backend::Nft if host.nft()?.is_active() => inspect::nft::read(host.nft()?.client()),
                Backend::Nft => Ok(Vec::new()),
            }
        };
        let is_astray =
            |found: &Decision| !found.is_guess() && settings.forced == Some(found.backend.other());
        Self {
            rulesets: Backend::BOTH.map(read),
            host,
            locator,
            role,
            decision,
            live,
            is_forced_astray: unforced.as_ref().is_ok_and(is_astray),
            is_observed_unforced: unforced
                .is_ok_and(|found| found.confidence == Confidence::Observed),
            version: OnceCell::new(),
            interfaces: Lazy::new(interfaces::list),
            with_global_ipv6: Lazy::new(interfaces::with_global_ipv6),
            networks: OnceCell::new(),
        }
    }

    pub fn could_probe(&self) -> bool {
        self.live.is_ok() && self.rulesets.iter().all(Result::is_ok)
    }

    /// The host's backend. A guess that was made without seeing the rules is not good enough.
    pub fn backend(&self) -> Probed<Backend> {
        let live = self.live.clone()?;
        if live.is_guess() {
            privilege::require()?;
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
            && self.cached_kubelet().is_ok_and(|cached| cached != other)
    }

    /// The backend that calls go to, if that is not the one that the live rules point to.
    pub fn cached_elsewhere(&self) -> Option<Backend> {
        let (calls, live) = (self.decision.as_ref().ok()?, self.live.as_ref().ok()?);
        (calls.backend != live.backend && live.confidence > Confidence::Guess)
            .then_some(calls.backend)
    }

    /// Where an earlier call found kubelet's chains.
    pub fn cached_kubelet(&self) -> Probed<Option<Backend>> {
        Ok(self
            .host
            .cached()?
            .filter(|claim| claim.source == Source::Kubelet)
            .map(|claim| claim.backend))
    }

    /// The version of the real binary that would run, or what it said instead. `None` without one.
    pub fn version(&self) -> Option<&Result<Version, Vec<u8>>> {
        let ask = || {
            let backend = self.live.as_ref().ok()?.backend;
            Program::find(self.locator, Tool::IPTABLES, backend).ok()?;
            Some(Version::by_asking(self.locator, backend))
        };
        self.version.get_or_init(ask).as_ref()
    }

    /// Where to read the host's own files: under its root if that is visible, and else here.
    pub fn files_root(&self) -> Probed<&Path> {
        Ok(self.host.root()?.unwrap_or(Path::new("/")))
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

    /// For a check that is about to say that something is absent from `backend`.
    pub fn require_whole(&self, backend: Backend) -> Probed<()> {
        if self.host.is_partly_hidden(backend)? { Err(ProbeError::NotRoot) } else { Ok(()) }
    }

    pub fn walker(&self) -> Probed<Walker<'_>> {
        let has_bpf = self.networks()?.iter().any(|network| network.may_bypass);
        Ok(Walker::new(&self.all_tables()?, self.backend()?, has_bpf))
    }

    pub fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        privilege::require()?;
        Ok(self.host.sightings(backend, markers::KUBELET)?.len())
    }

    pub fn has_kubelet_chains(&self) -> Probed<bool> {
        Ok(self.kubelet_chains(Backend::Legacy)? + self.kubelet_chains(Backend::Nft)? > 0)
    }

    pub fn is_kubernetes(&self) -> Probed<bool> {
        Ok(self.role == Some(Role::Kubernetes)
            || self.cached_kubelet()?.is_some()
            || self.has_kubelet_chains()?
            || self.has_chain("nat", "KUBE-SERVICES")?
            || self.native_table(inspect::nft::KUBE_PROXY)?.is_some())
    }

    /// Whether kube-proxy runs in its nftables mode, and nothing on the node has used iptables.
    pub fn is_nftables_only(&self) -> Probed<bool> {
        let is_unused = |table: &&TableRules| table.iptables().is_none() || table.chains.is_empty();
        Ok(self.native_table(inspect::nft::KUBE_PROXY)?.is_some()
            && self.all_tables()?.iter().all(is_unused))
    }

    /// Docker's containers show that it runs even when its chains have been flushed.
    pub fn runs_docker(&self) -> Probed<bool> {
        Ok(self.runs(markers::Owner::Docker)?
            || self.native_table("docker-bridges")?.is_some()
            || self
                .networks()?
                .iter()
                .any(|network| network.kind == Kind::Docker && network.size > 0))
    }

    pub fn is_docker(&self) -> Probed<bool> {
        Ok(self.role == Some(Role::Docker) || self.runs_docker()?)
    }

    /// Whether a daemon from the list of marker chains runs in this namespace, in either backend.
    pub fn runs(&self, daemon: markers::Owner) -> Probed<bool> {
        privilege::require()?;
        let mut sightings = self.host.sightings(Backend::Legacy, markers::DAEMONS)?;
        sightings.extend(self.host.sightings(Backend::Nft, markers::DAEMONS)?);
        // A marker chain in nat shows that this is a container of the daemon's, not its host.
        Ok(sightings
            .iter()
            .any(|seen| seen.marker.owner == daemon && seen.marker.table == "filter"))
    }

    pub fn interfaces(&self) -> Probed<&[Interface]> {
        self.interfaces.as_deref().map_err(Clone::clone)
    }

    pub fn networks(&self) -> Probed<&[Network]> {
        let find = || {
            let mut docker_bridges = Vec::new();
            for table in self.all_tables()? {
                let to_docker = table
                    .rules()
                    .filter(|rule| table.target(rule).is_some_and(|to| to.name == b"DOCKER"));
                docker_bridges.extend(
                    to_docker
                        .flat_map(|rule| rule.asks(Field::Output))
                        .map(|span| span.to_pattern()),
                );
            }
            Ok(networks::find(self.interfaces()?, self.is_kubernetes()?, &docker_bridges))
        };
        self.networks.get_or_try_init(find).map(Vec::as_slice)
    }

    /// The interfaces with a default route. Failing that, all routed ones that are not the containers'.
    pub fn uplinks(&self, family: Family) -> Probed<Vec<&Interface>> {
        let members = self.networks()?.iter().flat_map(|network| &network.members);
        let mut routed = Vec::new();
        for one in self.interfaces()?.iter().filter(|one| one.is_routed(family)) {
            let is_inner = one.name == b"lo" || owners::is_overlay(&one.name);
            if !is_inner && members.clone().all(|member| member.index != one.index) {
                routed.push(one);
            }
        }
        if routed.iter().any(|one| one.has_default_route(family)) {
            routed.retain(|one| one.has_default_route(family));
        }
        Ok(routed)
    }

    /// Whether what a bridge carries between its own ports passes through the forward hook.
    pub fn filters(&self, bridge: &Interface, family: Family) -> Probed<bool> {
        Ok(self
            .sysctl(&bridge_sysctl(family))?
            .is_some_and(|value| value != 0 || bridge.calls_iptables(family)))
    }

    pub fn has_ipv6(&self, network: &Network) -> Probed<bool> {
        let addressed = self.with_global_ipv6.as_ref().map_err(Clone::clone)?;
        Ok(network
            .members
            .iter()
            .any(|member| member.is_routed(Family::Ip6) || addressed.contains(&member.name)))
    }

    /// The families that pods, services or containers use. An IPv6 address anywhere else does not
    /// count: many IPv4 nodes have one, and forwarding would cost them their router advertisements.
    pub fn families(&self) -> Probed<&'static [Family]> {
        let is_service = |table: &TableRules| {
            table.chains.iter().any(|chain| chain.name.starts_with(b"KUBE-SVC-"))
        };
        let mut uses_ipv6 = self.table(Family::Ip6, "nat")?.is_some_and(is_service)
            || self.with_global_ipv6.iter().flatten().any(|name| name == b"kube-ipvs0");
        for network in self.networks()? {
            uses_ipv6 |= self.has_ipv6(network)?;
        }
        Ok(if uses_ipv6 { &Family::BOTH } else { &[Family::Ip] })
    }

    /// `None` if the kernel does not have it.
    pub fn sysctl(&self, name: &str) -> Probed<Option<u64>> {
        self.number_in(format!("/proc/sys/{}", name.replace('.', "/")).as_bytes())
    }

    /// The number in a file under /proc/sys.
    pub fn number_in(&self, path: &[u8]) -> Probed<Option<u64>> {
        if !files::exists("/proc/sys/net")? {
            return Err(ProbeError::NoProc);
        }
        let text = files::read(OsStr::from_bytes(path))?;
        Ok(text.and_then(|text| String::from_utf8_lossy(text.trim_ascii()).parse().ok()))
    }
}

pub fn forwarding_sysctl(family: Family) -> &'static str {
    match family {
        Family::Ip => "net.ipv4.ip_forward",
        Family::Ip6 => "net.ipv6.conf.all.forwarding",
    }
}

pub fn bridge_sysctl(family: Family) -> String {
    format!("net.bridge.bridge-nf-call-{}tables", family.name())
}
