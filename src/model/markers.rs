//! The chains that show which backend a program on the host uses.
//!
//! Chains that pods make (`KUBE-SERVICES`, `KUBE-PROXY-CANARY`, `cali-*`) are left out on purpose:
//! they only echo some wrapper's earlier guess.

use super::{Family, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Kubelet,
    Docker,
    Ufw,
    Libvirt,
    Firewalld,
}

impl Owner {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::Docker => "Docker",
            Self::Ufw => "ufw",
            Self::Libvirt => "libvirt",
            Self::Firewalld => "firewalld",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Marker {
    pub owner: Owner,
    pub table: &'static str,
    pub chain: &'static str,
}

const fn marker(owner: Owner, table: &'static str, chain: &'static str) -> Marker {
    Marker { owner, table, chain }
}

pub const KUBELET: &[Marker] = &[
    marker(Owner::Kubelet, "mangle", "KUBE-IPTABLES-HINT"),
    marker(Owner::Kubelet, "mangle", "KUBE-KUBELET-CANARY"),
];

pub const DAEMONS: &[Marker] = &[
    marker(Owner::Docker, "filter", "DOCKER"),
    marker(Owner::Docker, "filter", "DOCKER-USER"),
    // Docker's DNS rules, which it writes inside a container's own namespace.
    marker(Owner::Docker, "nat", "DOCKER_OUTPUT"),
    // `ufw disable` deletes these two, and leaves its other chains behind.
    marker(Owner::Ufw, "filter", "ufw-user-input"),
    marker(Owner::Ufw, "filter", "ufw6-user-input"),
    marker(Owner::Libvirt, "filter", "LIBVIRT_INP"),
    marker(Owner::Firewalld, "filter", "INPUT_direct"),
    marker(Owner::Firewalld, "filter", "INPUT_ZONES"),
];

/// How many chains a current kubelet makes: each of its marker chains, in both families.
pub const ALL_OF_KUBELETS: usize = KUBELET.len() * Family::BOTH.len();

/// The marker chain of this name, if there is one.
pub fn named(name: &[u8]) -> Option<&'static str> {
    KUBELET.iter().chain(DAEMONS).map(|marker| marker.chain).find(|chain| chain.as_bytes() == name)
}

/// A marker chain in one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub family: Family,
    pub marker: &'static Marker,
}

impl Sighting {
    pub fn table(self) -> Table {
        Table::new(self.family, self.marker.table)
    }
}

/// Where to search for these marker chains: each of them, in both families.
pub fn places(markers: &'static [Marker]) -> impl Iterator<Item = Sighting> {
    let in_family = move |family| markers.iter().map(move |marker| Sighting { family, marker });
    Family::BOTH.into_iter().flat_map(in_family)
}
