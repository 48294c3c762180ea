//! The networks of pods and containers on this node, told from its interfaces.

use std::net::IpAddr;

use crate::doctor::{owners, words};
use crate::model::Family;
use crate::ruleset::{Field, Interface, Rule, TableRules, Topology, family_of};
use crate::walk::Connection;

#[derive(Clone, Copy, PartialEq)]
pub enum NetworkKind {
    Pods,
    Docker,
    Podman,
}

/// A bridge, or all the links that are routed to single pods.
pub struct Network {
    pub kind: NetworkKind,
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

impl<'a> Member<'a> {
    pub fn dials(&self, protocol: u8, to: IpAddr, port: u16) -> Connection<'a> {
        Connection { input: Some(self.link), ..Connection::new(protocol, self.address, to, port) }
    }
}

pub fn find(topology: &Topology, tables: &[&TableRules], is_kubernetes: bool) -> Vec<Network> {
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
    let bridged = |kind, bridge: &Interface| Network {
        kind,
        members: vec![bridge.clone()],
        patterns: vec![bridge.name.clone()],
        size: topology.ports(bridge).count(),
        may_bypass: false,
        is_internal: kind == NetworkKind::Podman
            && !bridge.forwarding
            && !has_nat_rule(tables, bridge),
    };
    let all = &topology.interfaces;
    let inner = all.iter().filter(is_inner);
    let (bridges, links): (Vec<_>, _) = inner.partition(|one| one.is_bridge());

    let mut networks = Vec::new();
    for bridge in &bridges {
        let kind = match &bridge.name {
            name if owners::is_docker_bridge(name) || docker_bridges.contains(name) => {
                NetworkKind::Docker
            }
            name if owners::is_podman_bridge(name) => NetworkKind::Podman,
            name if owners::is_pod_bridge(name) => NetworkKind::Pods,
            _ => continue,
        };
        networks.push(bridged(kind, bridge));
    }
    let routed = |kind, is_member: Filter| routed(kind, all, &links, is_member);
    let is_dockers = |link: &Interface| owners::is_docker_bridge(&link.name);
    networks
        .extend(routed(NetworkKind::Docker, &|link| link.leads_to_namespace && is_dockers(link)));
    let pod_links = if is_kubernetes { owners::POD_LINKS } else { "cali" };
    let is_pods = |one: &Interface| one.leads_to_namespace && owners::begins(&one.name, pod_links);
    networks
        .extend(routed(NetworkKind::Pods, &|link| is_pods(link) || link.name == b"cilium_host"));

    // Failing all usual names, pods are told by how they are attached.
    if is_kubernetes && networks.iter().all(|network| network.kind != NetworkKind::Pods) {
        // CNI's bridge plugin names its ports so. So do LXC and Incus, on bridges of known names.
        let is_cni = |bridge: &&&Interface| {
            !owners::begins(&bridge.name, "lxc lxd incus podman cni-podman")
                && topology.ports(bridge).any(|port| owners::has_id(&port.name, "veth", 8))
        };
        networks
            .extend(bridges.iter().filter(is_cni).map(|bridge| bridged(NetworkKind::Pods, bridge)));
        networks.extend(routed(NetworkKind::Pods, &|link| {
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

type Filter<'a> = &'a dyn Fn(&Interface) -> bool;

/// The network of those `links` that are routed to its members, if there are any.
fn routed(
    kind: NetworkKind,
    all: &[Interface],
    links: &[&Interface],
    is_its: Filter,
) -> Option<Network> {
    let may_bypass = links.iter().any(|link| owners::is_bpf_datapath(&link.name));
    // Cilium routes all of its pods through `cilium_host`.
    let is_routed = |link: &Interface| may_bypass || link.is_routed_at_all();
    let members = links.iter().copied().filter(|link| is_its(link) && is_routed(link));
    let members = Vec::from_iter(members.cloned());
    // Uplinks and bridges too. Packets from a bridge's ports bear the bridge's name.
    let is_other = |one: &&Interface| {
        let is_member = members.iter().any(|member| member.index == one.index);
        one.master.is_none() && !is_member && (is_routed(one) || one.is_bridge())
    };
    let others: Vec<_> = all.iter().filter(is_other).collect();
    let mut patterns = Vec::new();
    for member in &members {
        // A wildcard also covers the pods that are yet to come, but it must cover nothing else.
        let covers = |prefix: &&str| {
            owners::begins(&member.name, prefix)
                && !others.iter().any(|other| owners::begins(&other.name, prefix))
        };
        let prefix = owners::POD_LINKS.split(' ').find(covers);
        let pattern = prefix.map_or(member.name.clone(), |prefix| format!("{prefix}+").into());
        if !patterns.contains(&pattern) {
            patterns.push(pattern);
        }
    }
    let size = members.len();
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
        let has_family = self.is_routed(family);
        for link in &self.members {
            let peers = topology.ports(link).chain([link]).flat_map(|port| &port.peer_addresses);
            is_readable |= peers.clone().next().is_some();
            // A bridge that is down has lost its routes, and kept its subnet.
            let is_its = |&&address: &&IpAddr| {
                let is_routed = link.routes(family).any(|route| route.destination.has(address));
                family_of(address) == family
                    && (is_routed || link.is_router_of(address) || self.may_bypass && has_family)
            };
            let member = |address, is_real| Member { address, link, is_real };
            real.extend(peers.filter(is_its).map(|&address| member(address, true)));
            let addresses = link.routes(family).flat_map(|route| topology.hosts_in(route));
            let count = if link.is_bridge() { self.size.clamp(1, 2) } else { 1 };
            guessed.extend(addresses.take(count).map(|address| member(address, false)));
        }
        if is_readable { real } else { guessed }
    }

    pub fn is_routed(&self, family: Family) -> bool {
        self.members.iter().any(|member| member.is_routed(family))
    }
}

/// The networks' interfaces, for a summary.
pub fn names(networks: &[&Network]) -> String {
    words::list(networks.iter().flat_map(|network| &network.patterns).map(Vec::as_slice))
}
