//! The chains that show which backend a program on the host uses.
//!
//! Chains that pods make (`KUBE-SERVICES`, `KUBE-PROXY-CANARY`, `cali-*`) are left out on purpose:
//! they only echo some wrapper's earlier guess.

use crate::tables::{Family, Table};

#[derive(Debug, PartialEq, Eq)]
pub struct Mark {
    pub owner: &'static str,
    pub table: &'static str,
    pub chain: &'static str,
}

const fn mark(owner: &'static str, table: &'static str, chain: &'static str) -> Mark {
    Mark { owner, table, chain }
}

pub const KUBELET: &[Mark] = &[
    mark("kubelet", "mangle", "KUBE-IPTABLES-HINT"),
    mark("kubelet", "mangle", "KUBE-KUBELET-CANARY"),
];

pub const DAEMONS: &[Mark] = &[
    mark("Docker", "filter", "DOCKER"),
    mark("Docker", "filter", "DOCKER-USER"),
    mark("ufw", "filter", "ufw-before-input"),
    mark("ufw", "filter", "ufw6-before-input"),
    mark("libvirt", "filter", "LIBVIRT_INP"),
    mark("firewalld", "filter", "INPUT_direct"),
    mark("firewalld", "filter", "INPUT_ZONES"),
    // Docker's DNS rules, which it writes inside a container's own namespace.
    mark("Docker", "nat", "DOCKER_OUTPUT"),
];

/// How many chains a current kubelet makes: each of its marks, in both families.
pub const ALL_OF_KUBELETS: usize = KUBELET.len() * Family::BOTH.len();

/// A mark that was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub family: Family,
    pub mark: &'static Mark,
}

/// Looks for each mark in both families. `holds` says whether a table holds a chain.
pub fn find<E>(
    marks: &'static [Mark],
    holds: impl Fn(Table, &str) -> Result<bool, E>,
) -> Result<Vec<Sighting>, E> {
    let mut found = Vec::new();
    for family in Family::BOTH {
        for mark in marks {
            if holds(Table::new(family, mark.table), mark.chain)? {
                found.push(Sighting { family, mark });
            }
        }
    }
    Ok(found)
}
