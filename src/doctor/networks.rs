//! The networks of pods and containers on this node, told from its interfaces.

use std::net::IpAddr;

use super::snapshot::{Field, Interface, Rule, TableRules, Topology};
use super::{owners, words};
use crate::model::Family;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Pods,
    Docker,
    Podman,
}

/// A bridge, or all the links that are routed to single pods.
pub struct Network {
    pub kind: Kind,
    /// The interfaces by which its packets reach the forward hook.
    pub members: Vec<Interface>,
    /// Names for those in a rule. A final `+` is a wildcard.
    pub patterns: Vec<Vec<u8>>,
    /// How many pods or containers it has.
    pub size: usize,
    /// Its plugin may forward with BPF, past netfilter.
    pub may_bypass: bool,
    /// podman keeps it from the outside, by switching forwarding off for its bridge.
    pub is_internal: bool,
}

/// A pod or a container.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub address: IpAddr,
    /// The interface by which its packets come in.
    pub link: &'a Interface,
    /// The address was read from its namespace, and is no guess.
    pub is_real: bool,
}

pub fn find(all: &[Interface], tables: &[&TableRules], is_kubernetes: bool) -> Vec<Network> {
    // A user may choose the name of a bridge, which Docker's own rules then give.
    let mut docker_bridges = Vec::new();
    for table in tables {
        let to_docker = |rule: &&Rule| table.target(rule).is_some_and(|to| to.name == b"DOCKER");
        let names = table.rules().filter(to_docker).flat_map(|rule| rule.asks(Field::Output));
        docker_bridges.extend(names.map(|span| span.to_pattern()));
    }
    let is_inner = |one: &&Interface| {
        let is_uplink = Family::BOTH.iter().any(|&family| one.has_default_route(family));
        // Cilium has a default route of its own, for its proxy.
        one.master.is_none() && (!is_uplink || one.name == b"cilium_host")
    };
    let ports = |bridge: &Interface| -> Vec<&Interface> {
        all.iter().filter(|port| port.master == Some(bridge.index)).collect()
    };
    let bridged = |kind, bridge: &Interface| Network {
        kind,
        members: vec![bridge.clone()],
        patterns: vec![bridge.name.clone()],
        size: ports(bridge).len(),
        may_bypass: false,
        is_internal: kind == Kind::Podman
            && !bridge.settings.forwarding
            && !has_nat_rule(tables, bridge),
    };
    let (bridges, links): (Vec<_>, Vec<_>) =
        all.iter().filter(is_inner).partition(|one| one.is_bridge());

    let mut networks = Vec::new();
    for bridge in &bridges {
        let kind = match &bridge.name {
            name if owners::is_docker_bridge(name) || docker_bridges.contains(name) => Kind::Docker,
            name if owners::is_podman_bridge(name) => Kind::Podman,
            name if owners::is_pod_bridge(name) => Kind::Pods,
            _ => continue,
        };
        networks.push(bridged(kind, bridge));
    }
    let routed =
        |kind, is_member: &dyn Fn(&Interface) -> bool| routed(kind, all, &links, is_member);
    networks.extend(routed(Kind::Docker, &|link| {
        link.leads_to_namespace && owners::is_docker_bridge(&link.name)
    }));
    networks.extend(routed(Kind::Pods, &|link| {
        let is_named =
            owners::begins(&link.name, if is_kubernetes { owners::POD_LINKS } else { "cali" });
        link.leads_to_namespace && is_named || link.name == b"cilium_host"
    }));

    // Failing all usual names, pods are told by how they are attached.
    if is_kubernetes && networks.iter().all(|network| network.kind != Kind::Pods) {
        // CNI's bridge plugin names its ports so. So do LXC and Incus, on bridges of known names.
        let is_cni = |bridge: &&&Interface| {
            !owners::begins(&bridge.name, "lxc lxd incus podman cni-podman")
                && ports(bridge).iter().any(|port| owners::has_id(&port.name, "veth", 8))
        };
        networks.extend(bridges.iter().filter(is_cni).map(|bridge| bridged(Kind::Pods, bridge)));
        networks.extend(routed(Kind::Pods, &|link| {
            link.leads_to_namespace && !owners::begins(&link.name, "eth en wan up out ext docker")
        }));
    }
    networks
}

/// Whether a nat rule is for the addresses on `bridge` alone. podman writes none for an internal network.
fn has_nat_rule(tables: &[&TableRules], bridge: &Interface) -> bool {
    let nat = tables.iter().filter(|table| table.name == b"nat" || table.name == b"netavark");
    nat.flat_map(|table| table.rules()).flat_map(|rule| rule.asks(Field::Source)).any(|span| {
        let mut subnets = bridge.routes(Family::Ip).map(|route| route.destination);
        subnets.any(|subnet| subnet.contains(span.first) && subnet.contains(span.last))
    })
}

fn routed(
    kind: Kind,
    all: &[Interface],
    links: &[&Interface],
    is_member: &dyn Fn(&Interface) -> bool,
) -> Option<Network> {
    let may_bypass = links.iter().any(|link| owners::is_bpf_datapath(&link.name));
    // Cilium routes all of its pods through `cilium_host`.
    let is_routed =
        |link: &Interface| may_bypass || Family::BOTH.iter().any(|&family| link.is_routed(family));
    let members: Vec<&Interface> =
        links.iter().copied().filter(|link| is_member(link) && is_routed(link)).collect();
    // Uplinks and bridges too. Packets from a bridge's ports bear the bridge's name.
    let is_other = |one: &&Interface| {
        one.master.is_none() && members.iter().all(|member| member.index != one.index)
    };
    let others: Vec<_> = all.iter().filter(is_other).collect();
    let mut patterns = Vec::new();
    for member in &members {
        // A wildcard also covers the pods that are yet to come, but it must cover nothing else.
        let covers = |prefix: &&str| {
            owners::begins(&member.name, prefix)
                && !others.iter().any(|other| {
                    owners::begins(&other.name, prefix) && (is_routed(other) || other.is_bridge())
                })
        };
        let prefix = owners::POD_LINKS.split(' ').find(covers);
        let pattern = prefix.map_or(member.name.clone(), |prefix| format!("{prefix}+").into());
        if !patterns.contains(&pattern) {
            patterns.push(pattern);
        }
    }
    let (size, members) = (members.len(), members.into_iter().cloned().collect());
    (size > 0).then_some(Network { kind, members, patterns, size, may_bypass, is_internal: false })
}

impl Network {
    pub fn bridge(&self) -> Option<&Interface> {
        self.members.first().filter(|member| member.is_bridge())
    }

    pub fn has(&self, interface: u32) -> bool {
        self.members.iter().any(|member| member.index == interface)
    }

    /// Its pods or containers. If their namespaces cannot be read, addresses are taken from the routes.
    pub fn hosts<'a>(&'a self, topology: &'a Topology, family: Family) -> Vec<Member<'a>> {
        let (mut real, mut guessed, mut is_readable) = (Vec::new(), Vec::new(), false);
        for link in self.routed(family) {
            let addresses =
                topology.ports(link).chain([link]).flat_map(|port| &port.peer_addresses);
            is_readable |= addresses.clone().next().is_some();
            let is_routed = |address: &&IpAddr| {
                address.is_ipv4() == (family == Family::Ip)
                    && (self.may_bypass
                        || link.routes(family).any(|route| route.destination.has(**address)))
            };
            real.extend(addresses.filter(is_routed).map(|&address| Member {
                address,
                link,
                is_real: true,
            }));
            let addresses = link.routes(family).flat_map(|route| topology.hosts_in(route));
            let count = if link.is_bridge() { self.size.clamp(1, 2) } else { 1 };
            guessed.extend(addresses.take(count).map(|address| Member {
                address,
                link,
                is_real: false,
            }));
        }
        if is_readable { real } else { guessed }
    }

    /// The members that carry this family.
    pub fn routed(&self, family: Family) -> Vec<&Interface> {
        let has_family = self.members.iter().any(|member| member.is_routed(family));
        self.members
            .iter()
            .filter(|member| member.is_routed(family) || self.may_bypass && has_family)
            .collect()
    }
}

/// The networks' interfaces, for a summary.
pub fn names(networks: &[&Network]) -> String {
    words::list(networks.iter().flat_map(|network| &network.patterns).map(Vec::as_slice))
}
