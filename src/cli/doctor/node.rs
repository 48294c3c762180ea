//! The facts that several checks share, each looked up at most once.

use once_cell::unsync::{Lazy, OnceCell};

use super::owners;
use super::version::Version;
use crate::backend::Backend;
use crate::claim::Source;
use crate::decide::{Decision, Evidence, report};
use crate::error::{ProbeError, Probed};
use crate::files;
use crate::host::Host;
use crate::inspect;
use crate::inspect::interfaces::{self, Interface};
use crate::inspect::ruleset::{Chain, Ruleset};
use crate::invocation::Tool;
use crate::locate::Locator;
use crate::markers;
use crate::probe::privilege;
use crate::program::Program;
use crate::settings::Settings;
use crate::tables::{Family, Table};

/// The kinds of interface on which a node addresses its pods and services.
const POD_FACING_KINDS: [&[u8]; 5] = [b"bridge", b"veth", b"dummy", b"vxlan", b"netkit"];

pub struct Node<'a> {
    pub host: Host<'a>,
    pub locator: &'a Locator<'a>,
    /// Where the live rules point. The host is judged by this.
    pub decision: Probed<Decision>,
    /// Where the next call goes, which the cache may hold to the other backend.
    pub next_call: Probed<Decision>,
    /// The rules point to one backend, and `IPTABLES_MODE` names the other.
    pub is_forced_astray: bool,
    /// The version of the real binary that would run, or what it said instead. `None` without one.
    pub version: Option<Result<Version, Vec<u8>>>,
    rulesets: [Probed<Ruleset>; 2],
    firewalld_chains: OnceCell<Vec<Chain>>,
    interfaces: Lazy<Probed<Vec<Interface>>>,
    inner_ipv6: OnceCell<Vec<Vec<u8>>>,
}

impl<'a> Node<'a> {
    pub fn new(settings: &'a Settings, locator: &'a Locator<'a>) -> Self {
        let host = Host::new(settings, locator);
        let (decision, next_call) = (report::live(&host), report::next_call(&host));
        let is_forced_astray = settings.forced.is_some_and(|forced| {
            let unforced = Settings { forced: None, ..settings.clone() };
            let found = report::live(&Host::new(&unforced, locator));
            found.is_ok_and(|found| !found.is_guess() && found.backend != forced)
        });
        let read = |backend| {
            privilege::require()?;
            inspect::ruleset_of(&host, backend)
        };
        let rulesets = Backend::BOTH.map(read);
        let program = decision
            .iter()
            .find_map(|found| Program::find(locator, Tool::IPTABLES, found.backend).ok());
        let version = program.map(|program| Version::by_asking(&program));
        Self {
            host,
            locator,
            decision,
            next_call,
            is_forced_astray,
            version,
            rulesets,
            firewalld_chains: OnceCell::new(),
            interfaces: Lazy::new(interfaces::list),
            inner_ipv6: OnceCell::new(),
        }
    }

    pub fn could_probe(&self) -> bool {
        self.decision.is_ok() && self.rulesets.iter().all(Result::is_ok)
    }

    /// The host's backend. A guess that was made without seeing the rules is not good enough.
    pub fn backend(&self) -> Probed<Backend> {
        let decision = self.decision.clone()?;
        if decision.is_guess() {
            privilege::require()?;
        }
        Ok(decision.backend)
    }

    /// As much of a backend as this caller can see.
    pub fn ruleset(&self, backend: Backend) -> Probed<&Ruleset> {
        self.rulesets[backend as usize].as_ref().map_err(Clone::clone)
    }

    /// For a check that is about to say that something is absent from `backend`.
    pub fn require_whole(&self, backend: Backend) -> Probed<()> {
        if self.host.is_partly_hidden(backend)? { Err(ProbeError::NotRoot) } else { Ok(()) }
    }

    /// A table's chains in the host's backend.
    pub fn chains(&self, family: Family, table: &'static str) -> Probed<&[Chain]> {
        let mut tables = self.ruleset(self.backend()?)?.iter();
        Ok(tables
            .find(|(found, _)| *found == Table::new(family, table))
            .map_or(&[], |(_, chains)| chains))
    }

    /// The chains of firewalld's native table.
    pub fn firewalld_chains(&self) -> Probed<&[Chain]> {
        Ok(self.firewalld_chains.get_or_try_init(|| inspect::firewalld_chains(self.host.nft()?))?)
    }

    pub fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        privilege::require()?;
        self.host.kubelet_chains(backend)
    }

    pub fn has_kubelet_chains(&self) -> Probed<bool> {
        Ok(self.kubelet_chains(Backend::Legacy)? + self.kubelet_chains(Backend::Nft)? > 0)
    }

    pub fn remembers_kubelet(&self) -> Probed<bool> {
        Ok(self.kubelet_was_in()?.is_some())
    }

    /// The backend in which an earlier call saw kubelet's chains.
    pub fn kubelet_was_in(&self) -> Probed<Option<Backend>> {
        let claim = self.host.cached()?.filter(|claim| claim.source == Source::Kubelet);
        Ok(claim.map(|claim| claim.backend))
    }

    pub fn is_kubernetes(&self) -> Probed<bool> {
        Ok(self.remembers_kubelet()?
            || self.has_kubelet_chains()?
            || self.chains(Family::Ip, "nat")?.iter().any(|chain| chain.name == b"KUBE-SERVICES"))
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

    /// The interfaces that have a global IPv6 address but carry no default route.
    pub fn inner_ipv6(&self) -> Probed<&[Vec<u8>]> {
        Ok(self.inner_ipv6.get_or_try_init(interfaces::inner_ipv6)?)
    }

    /// The bridges that Docker or a network plugin seems to have made.
    pub fn container_bridges(&self) -> Probed<Vec<&[u8]>> {
        let bridges = self.interfaces()?.iter().filter(|interface| interface.is_bridge());
        Ok(bridges
            .map(|bridge| &*bridge.name)
            .filter(|name| owners::is_for_containers(name))
            .collect())
    }

    /// Whether pods or services use IPv6. An address on the uplink alone does not show that: many
    /// IPv4 clusters have one, and forwarding would cost them their router advertisements.
    pub fn uses_ipv6(&self) -> Probed<bool> {
        let addressed = self.inner_ipv6()?;
        let faces_pods = |interface: &Interface| {
            POD_FACING_KINDS.contains(&&*interface.kind) && addressed.contains(&interface.name)
        };
        Ok(self.interfaces()?.iter().any(faces_pods)
            || self
                .chains(Family::Ip6, "nat")?
                .iter()
                .any(|chain| chain.name.starts_with(b"KUBE-SVC-")))
    }

    /// The families that pods use.
    pub fn families(&self) -> Probed<&'static [Family]> {
        Ok(if self.uses_ipv6()? { &Family::BOTH } else { &[Family::Ip] })
    }

    /// Whether a sysctl is on. `None` if the kernel does not have it.
    pub fn sysctl(&self, name: &str) -> Probed<Option<bool>> {
        if !files::exists("/proc/sys/net")? {
            return Err(ProbeError::NoProc);
        }
        let value = files::read(format!("/proc/sys/{}", name.replace('.', "/")))?;
        Ok(value.map(|value| value.trim_ascii() != b"0"))
    }
}
