//! The rules that a node cannot do without, in a form that is cheap to read at any size.

use crate::decide::Evidence;
use crate::model::markers::{self, Owner};
use crate::model::{BUILT_IN_CHAINS, Backend, Family, Table, bytes_at};
use crate::netfilter::Probed;
use crate::netfilter::legacy::blob;
use crate::proxy::Host;

/// For a table, its built-in chains that matter, each with the chains that it jumps to under
/// Kubernetes, a network plugin or Docker. Other programs' rules, such as a VPN's masquerade, neither
/// hide a flush nor end one.
type Entries = [(&'static str, &'static str); 2];

const NAT: Entries = [
    ("PREROUTING", "KUBE-SERVICES DOCKER CNI-HOSTPORT-DNAT"),
    ("POSTROUTING", "KUBE-POSTROUTING FLANNEL-POSTRTG cali-POSTROUTING CILIUM_POST_nat"),
];
const FILTER: Entries = [
    ("INPUT", "KUBE-FIREWALL"),
    ("FORWARD", "KUBE-FORWARD DOCKER-USER DOCKER FLANNEL-FWD cali-FORWARD CILIUM_FORWARD"),
];

/// A legacy table with more bytes than this has not been flushed, and is not copied.
const LARGEST_COPIED: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vital {
    KubeletChains,
    DockerChains,
    /// The jumps in `NAT`.
    Nat,
    /// The jumps in `FILTER`.
    Filter,
    /// The tables of kube-proxy and Docker in their nftables modes.
    NativeTables,
}

impl Vital {
    pub const ALL: [Self; 5] =
        [Self::KubeletChains, Self::DockerChains, Self::Nat, Self::Filter, Self::NativeTables];

    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletChains => "kubelet's chains",
            Self::DockerChains => "Docker's chains",
            Self::Nat => "the nat rules",
            Self::Filter => "the filter rules",
            Self::NativeTables => "kube-proxy's or Docker's nftables tables",
        }
    }
}

/// How much of each `Vital` one backend holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vitals(pub [usize; Vital::ALL.len()]);

impl Vitals {
    pub fn read(host: &Host, backend: Backend) -> Probed<Self> {
        let is_legacy = backend == Backend::Legacy;
        let kubelet = host.kubelet_chains(backend)?;
        let rules = host.rules(backend)?;
        let mut docker = 0;
        for marker in markers::DAEMONS.iter().filter(|marker| marker.owner == Owner::Docker) {
            // A marker chain in nat shows one of Docker's containers, not its host.
            let table = Table::new(Family::Ip, marker.table);
            docker += usize::from(table.name == "filter" && rules.has_marker(table, marker.chain)?);
        }
        let count = |table, entries: Entries| -> Probed<usize> {
            let table = Table::new(Family::Ip, table);
            if !host.tables(backend)?.contains(&table) {
                return Ok(0);
            }
            let jumps = if is_legacy { jumps_in_legacy } else { jumps_in_nft };
            entries.iter().map(|(from, to)| jumps(host, table, from, to).map(usize::from)).sum()
        };
        let is_vital = |name: &[u8]| matches!(name, b"kube-proxy" | b"docker-bridges");
        let native = host.nft()?.native_tables().iter();
        let native = native.filter(|table| !is_legacy && is_vital(&table.name));
        Ok(Self([kubelet, docker, count("nat", NAT)?, count("filter", FILTER)?, native.count()]))
    }

    pub fn of(self, vital: Vital) -> usize {
        self.0[vital as usize]
    }

    /// Whether losing `vital` would be a flush. Without kubelet or Docker, rules may come and go.
    pub fn needs(self, vital: Vital) -> bool {
        !matches!(vital, Vital::Nat | Vital::Filter)
            || self.of(Vital::KubeletChains) + self.of(Vital::DockerChains) > 0
    }
}

/// Whether the built-in chain `from` jumps to one of the chains in `to`.
fn jumps_in_legacy(host: &Host, table: Table, from: &str, to: &str) -> Probed<bool> {
    let legacy = host.legacy()?;
    let hook = BUILT_IN_CHAINS.iter().position(|&name| name == from).unwrap_or_default();
    if let Some(shape) = legacy.shape(table).filter(|shape| shape.bytes > LARGEST_COPIED) {
        // A chain without rules starts with its policy.
        return Ok(shape.hooks[hook] != shape.policies[hook]);
    }
    let Some(copy) = legacy.snapshot(table)? else { return Ok(false) };
    let own_rules = copy.shape.hooks[hook]..copy.shape.policies[hook];
    // A jump's verdict is the offset just past the head of its chain. Built-in chains come first.
    let mut offset = 0;
    let mut targets = Vec::new();
    for entry in blob::entries(table.family, copy.blob()) {
        let entry = entry?;
        if own_rules.contains(&Some(offset)) && entry.target_name.is_empty() {
            targets.extend(bytes_at(entry.target_data, 0).map(u32::from_ne_bytes));
        }
        offset += entry.length as u32;
        let is_wanted = |name| to.split(' ').any(|wanted| wanted.as_bytes() == name);
        if entry.chain_name().is_some_and(is_wanted) && targets.contains(&offset) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The same without reading a rule: a chain's use count is its rules plus the jumps to it.
fn jumps_in_nft(host: &Host, table: Table, from: &str, to: &str) -> Probed<bool> {
    let client = host.nft()?.client();
    let is_used = |name| client.chain_passes(table, name, |chain| chain.uses > 0);
    let are_used = || {
        let mut is_target_used = false;
        for chain in to.split(' ') {
            is_target_used = is_target_used || is_used(chain)?;
        }
        Ok(is_target_used && is_used(from)?)
    };
    // While a table is being replaced, its chains show no uses.
    Ok(are_used()? || client.read_consistent(are_used)?)
}
