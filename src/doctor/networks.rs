//! The networks of pods and containers on this node, told from its interfaces.

use std::net::IpAddr;

use crate::capture::podman::PodmanNetwork;
use crate::doctor::owners::{self, begins, calico, cilium, cni_plugins, docker, libvirt, podman};
use crate::doctor::words;
use crate::model::Family;
use crate::ruleset::link_names::{self, POD_LINKS, is_bpf_datapath};
use crate::ruleset::{
    Effect, Field, Interface, Span, TableRules, Topology, family_of, from_address,
};
use crate::walk::Connection;

/// How the links of a node that is itself a container are usually named. They lead to no pod.
const NODE_LINKS: &[&str] = &["eth", "en", "wan", "up", "out", "ext", "docker"];

#[derive(Clone, Copy, PartialEq)]
pub enum NetworkKind {
    Pods,
    Docker,
    Podman,
    /// Virtual machines, system containers, or other machines whose router this host is.
    Guests,
}

/// A bridge, or all the links that are routed to single pods.
pub struct Network {
    pub kind: NetworkKind,
    /// The interfaces by which its packets reach the forward hook.
    pub links: Vec<Interface>,
    /// Names for those in a rule. A final `+` is a wildcard.
    pub patterns: Vec<Vec<u8>>,
    /// How many pods or containers it has.
    pub size: usize,
    /// Its plugin may forward with BPF, past netfilter.
    pub may_bypass: bool,
    /// podman keeps it from the outside.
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

pub fn find(
    topology: &Topology,
    tables: &[&TableRules],
    podmans: &[PodmanNetwork],
    is_kubernetes: bool,
) -> Vec<Network> {
    let docker_bridges = Vec::from_iter(tables.iter().flat_map(|table| docker::bridges_in(table)));
    let mut networks = Vec::new();
    for bridge in inner(topology).filter(|one| one.is_bridge()) {
        let defined = podman::definition(podmans, &bridge.name);
        let kind = match &bridge.name {
            name if docker::is_bridge(name) || docker_bridges.contains(name) => NetworkKind::Docker,
            name if podman::is_bridge(name) || defined.is_some_and(|its| !its.is_unmanaged) => {
                NetworkKind::Podman
            }
            name if owners::is_pod_bridge(name) => NetworkKind::Pods,
            _ => continue,
        };
        let is_internal = kind == NetworkKind::Podman
            && defined
                .map_or_else(|| podman::looks_internal(tables, bridge), |its| its.is_internal);
        networks.push(Network { is_internal, ..Network::bridged(kind, topology, bridge) });
    }
    let is_dockers = |link: &Interface| link.leads_to_namespace && docker::is_bridge(&link.name);
    networks.extend(Network::routed(NetworkKind::Docker, topology, is_dockers));

    let pod_links = if is_kubernetes { pod_prefixes() } else { vec![calico::POD_LINK] };
    let is_pods = |link: &Interface| {
        link.leads_to_namespace && begins(&link.name, &pod_links) || cilium::is_host_link(link)
    };
    networks.extend(Network::routed(NetworkKind::Pods, topology, is_pods));

    if is_kubernetes && networks.iter().all(|network| network.kind != NetworkKind::Pods) {
        networks.extend(unnamed_pod_networks(topology));
    }
    networks
}

/// The bridges that have virtual machines or system containers, and are none of `networks`.
pub fn find_guests(topology: &Topology, networks: &[Network]) -> Vec<Network> {
    let mut found = Vec::new();
    for bridge in topology.interfaces.iter().filter(|one| one.is_bridge()) {
        let size = topology.ports(bridge).filter(|port| libvirt::is_guest(bridge, port)).count();
        if size > 0 && !networks.iter().any(|network| network.has(bridge.index)) {
            found.push(Network { size, ..Network::bridged(NetworkKind::Guests, topology, bridge) });
        }
    }
    found
}

/// The other links whose subnet a rule masquerades on its way out, such as a LAN's or a VPN server's.
/// It is not known how many machines they have.
pub fn find_masqueraded(
    topology: &Topology,
    tables: &[&TableRules],
    known: &[Network],
) -> Vec<Network> {
    let rules =
        tables.iter().filter(|table| table.sees(Family::Ip)).flat_map(|table| table.rules());
    let is_uplink = |name: &Span| {
        topology.named(&name.to_pattern()).is_some_and(|link| link.has_default_route(Family::Ip))
    };
    let masquerades = rules.filter(|rule| {
        rule.effect() == Effect::Snat
            && rule.asks(Field::Destination).is_empty()
            && rule.asks(Field::Output).iter().all(is_uplink)
    });
    let sources = Vec::from_iter(masquerades.flat_map(|rule| rule.asks(Field::Source)));
    let is_masqueraded = |link: &&Interface| {
        !link.is_bridge()
            && link.has_carrier
            && !link_names::is_overlay(link)
            && link.addresses(Family::Ip).any(|own| sources.contains(&&own.subnet))
            && !known.iter().any(|network| network.has(link.index))
    };
    let network =
        |link| Network { size: 0, ..Network::bridged(NetworkKind::Guests, topology, link) };
    inner(topology).filter(is_masqueraded).map(network).collect()
}

/// Failing all usual names, pods are told by how they are attached.
fn unnamed_pod_networks(topology: &Topology) -> impl Iterator<Item = Network> {
    let is_cni_bridge = |one: &&Interface| {
        let is_anothers =
            libvirt::is_system_container_bridge(&one.name) || podman::is_bridge(&one.name);
        one.is_bridge() && !is_anothers && topology.ports(one).any(cni_plugins::is_port)
    };
    let is_pod_link = |link: &Interface| link.leads_to_namespace && !begins(&link.name, NODE_LINKS);
    inner(topology)
        .filter(is_cni_bridge)
        .map(|bridge| Network::bridged(NetworkKind::Pods, topology, bridge))
        .chain(Network::routed(NetworkKind::Pods, topology, is_pod_link))
}

/// The interfaces that are neither ports nor uplinks.
fn inner(topology: &Topology) -> impl Iterator<Item = &Interface> {
    topology.interfaces.iter().filter(|one| {
        let is_uplink = Family::BOTH.iter().any(|&family| one.has_default_route(family));
        one.master.is_none() && (!is_uplink || cilium::is_host_link(one))
    })
}

fn pod_prefixes() -> Vec<&'static str> {
    POD_LINKS.split(' ').collect()
}

/// Names for `links` in a rule. A wildcard also covers the pods that are yet to come, so it is taken
/// where it covers none of `others`.
fn patterns(links: &[Interface], others: &[&Interface]) -> Vec<Vec<u8>> {
    let mut prefixes = pod_prefixes();
    prefixes.retain(|prefix| !others.iter().any(|other| begins(&other.name, &[prefix])));
    let mut patterns = Vec::new();
    for link in links {
        let prefix = prefixes.iter().find(|prefix| begins(&link.name, &[prefix]));
        let pattern = prefix.map_or(link.name.clone(), |prefix| format!("{prefix}+").into());
        if !patterns.contains(&pattern) {
            patterns.push(pattern);
        }
    }
    patterns
}

impl Network {
    fn bridged(kind: NetworkKind, topology: &Topology, bridge: &Interface) -> Self {
        Self {
            kind,
            links: vec![bridge.clone()],
            patterns: vec![bridge.name.clone()],
            size: topology.ports(bridge).count(),
            may_bypass: false,
            is_internal: false,
        }
    }

    /// The network of the links that pass `is_its` and are routed to its members, if there are any.
    fn routed(
        kind: NetworkKind,
        topology: &Topology,
        is_its: impl Fn(&Interface) -> bool,
    ) -> Option<Self> {
        let candidates = || inner(topology).filter(|one| !one.is_bridge());
        let may_bypass = candidates().any(|link| is_bpf_datapath(&link.name));
        // Cilium routes all of its pods through one link, so theirs have no route.
        let is_routed = |link: &Interface| may_bypass || link.is_routed_at_all();
        let links = candidates().filter(|link| is_its(link) && is_routed(link));
        let links = Vec::from_iter(links.cloned());
        // Uplinks and bridges too. Packets from a bridge's ports bear the bridge's name.
        let is_other = |one: &&Interface| {
            let is_own = links.iter().any(|link| link.index == one.index);
            one.master.is_none() && !is_own && (is_routed(one) || one.is_bridge())
        };
        let others = Vec::from_iter(topology.interfaces.iter().filter(is_other));
        let patterns = patterns(&links, &others);
        let size = links.len();
        (size > 0).then_some(Self { kind, links, patterns, size, may_bypass, is_internal: false })
    }

    pub fn bridge(&self) -> Option<&Interface> {
        self.links.first().filter(|link| link.is_bridge())
    }

    pub fn has(&self, interface: u32) -> bool {
        self.links.iter().any(|link| link.index == interface)
    }

    /// Its pods or containers. If their namespaces cannot be read, addresses are taken from the routes.
    pub fn members<'a>(&'a self, topology: &'a Topology, family: Family) -> Vec<Member<'a>> {
        let peers = |link| {
            topology.ports(link).chain([link]).flat_map(|port| &port.peer_addresses).copied()
        };
        let is_readable = self.links.iter().any(|link| peers(link).next().is_some());
        let needs_no_route = self.may_bypass && self.is_routed(family);
        let mut members = Vec::new();
        for link in &self.links {
            let member = |address| Member { address, link, is_real: is_readable };
            if is_readable {
                // A bridge that is down has lost its routes, and kept its subnet.
                let is_its = |&address: &IpAddr| {
                    let is_routed = link.routes(family).any(|route| route.destination.has(address));
                    family_of(address) == family
                        && (is_routed || link.is_router_of(address) || needs_no_route)
                };
                members.extend(peers(link).filter(is_its).map(member));
            } else {
                // What a bridge reaches through a gateway is not attached to it.
                let routes =
                    link.routes(family).filter(|route| !link.is_bridge() || route.is_on_link());
                let guesses = routes.flat_map(|route| topology.hosts_in(route));
                let count = topology.ports(link).count().clamp(1, 2);
                members.extend(guesses.take(count).map(member));
            }
        }
        members
    }

    pub fn is_routed(&self, family: Family) -> bool {
        self.links.iter().any(|link| link.is_routed(family))
    }
}

/// The range that the other nodes' pods are likely to have their addresses in.
pub fn cluster_around(pod: IpAddr) -> Span {
    Span::around(from_address(pod), if pod.is_ipv4() { 16 } else { 48 })
}

/// The networks' interfaces, for a summary.
pub fn names(networks: &[&Network]) -> String {
    words::list(networks.iter().flat_map(|network| &network.patterns).map(Vec::as_slice))
}
