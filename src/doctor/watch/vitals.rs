//! The rules that a node cannot do without, in a form that is cheap to read at any size.

use crate::decide::Evidence;
use crate::model::backend::Backend;
use crate::model::markers;
use crate::model::markers::Owner;
use crate::model::tables::{BUILT_IN_CHAINS, Family, Table};
use crate::netfilter::Probed;
use crate::proxy::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vital {
    KubeletChains,
    DockerChains,
    /// The rules in nat's built-in chains, without which no other nat rule is reached.
    Nat,
    /// The rules in FORWARD, on a Docker host.
    Forward,
    /// The tables of kube-proxy and Docker in their nftables modes.
    NativeTables,
}

impl Vital {
    pub const ALL: [Self; 5] =
        [Self::KubeletChains, Self::DockerChains, Self::Nat, Self::Forward, Self::NativeTables];

    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletChains => "kubelet's chains",
            Self::DockerChains => "Docker's chains",
            Self::Nat => "the nat rules",
            Self::Forward => "the FORWARD rules",
            Self::NativeTables => "kube-proxy's or Docker's nftables tables",
        }
    }
}

/// How much of each `Vital` one backend holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vitals(pub [usize; Vital::ALL.len()]);

impl Vitals {
    /// Where only a copy of a large table could show kubelet's chains, they are taken to be as in
    /// `last`, or to be there. A flush makes the table small, and then they are counted.
    pub fn read(host: &Host, backend: Backend, last: Option<Self>) -> Probed<Self> {
        let kubelet = match backend == Backend::Legacy && host.kubelet_is_costly_in_legacy()? {
            true => last.map_or(1, |last| last.of(Vital::KubeletChains)),
            false => host.kubelet_chains(backend)?,
        };
        let rules = host.rules(backend)?;
        let mut docker = 0;
        for marker in markers::DAEMONS.iter().filter(|marker| marker.owner == Owner::Docker) {
            // A marker chain in nat shows one of Docker's containers, not its host.
            let table = Table::new(Family::Ip, marker.table);
            docker += usize::from(table.name == "filter" && rules.has_marker(table, marker.chain)?);
        }
        let mut nat = false;
        for chain in BUILT_IN_CHAINS {
            nat |= has_rules(host, backend, "nat", chain)?;
        }
        let native = host.nft()?.native_tables().iter().filter(|table| {
            backend == Backend::Nft && matches!(&table.name[..], b"kube-proxy" | b"docker-bridges")
        });
        let forward = has_rules(host, backend, "filter", "FORWARD")?;
        Ok(Self([kubelet, docker, nat.into(), forward.into(), native.count()]))
    }

    pub fn of(self, vital: Vital) -> usize {
        self.0[vital as usize]
    }

    /// Whether losing `vital` would be a flush. Elsewhere, rules in nat and FORWARD come and go.
    pub fn needs(self, vital: Vital) -> bool {
        match vital {
            Vital::Nat => self.of(Vital::KubeletChains) + self.of(Vital::DockerChains) > 0,
            Vital::Forward => self.of(Vital::DockerChains) > 0,
            _ => true,
        }
    }
}

/// Whether a built-in IPv4 chain has a rule.
fn has_rules(host: &Host, backend: Backend, table: &'static str, chain: &str) -> Probed<bool> {
    let table = Table::new(Family::Ip, table);
    if !host.tables(backend)?.contains(&table) {
        return Ok(false);
    }
    if backend == Backend::Legacy {
        // A chain without rules starts with its policy.
        let hook = BUILT_IN_CHAINS.iter().position(|&name| name == chain);
        let shape = host.legacy()?.shape(table);
        return Ok(shape
            .zip(hook)
            .is_some_and(|(shape, hook)| shape.hooks[hook] != shape.policies[hook]));
    }
    // While a table is being replaced, its chains show no uses.
    let client = host.nft()?.client();
    let is_used = || Ok(client.uses_of(table, chain)? > Some(0));
    Ok(is_used()? || client.read_consistent(is_used)?)
}
