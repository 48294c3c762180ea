//! podman, whose rules netavark writes when a container starts. podman 3 used the CNI plugins.

use std::net::IpAddr;

use super::{DNS_PORT, Owner, begins};
use crate::capture::Captured;
use crate::capture::podman::{PodmanNetwork, has_no_firewall, shows_networks};
use crate::doctor::{Fix, Node};
use crate::model::Family;
use crate::ruleset::{Chain, Field, Interface, Span, TableRules};
use crate::walk::UDP;

pub const NATIVE_TABLE: &str = "netavark";

pub const OWNER: Owner = Owner {
    chains: &["NETAVARK"],
    policy_chains: &["NETAVARK_ISOLATION", "NETAVARK-ISOLATION"],
    ..Owner::named("podman")
};

pub fn is_bridge(interface: &[u8]) -> bool {
    begins(interface, &["podman", "cni-podman"])
}

/// The default network has no definition.
pub fn definition<'a>(networks: &'a [PodmanNetwork], bridge: &[u8]) -> Option<&'a PodmanNetwork> {
    networks.iter().find(|network| network.bridge.as_bytes() == bridge)
}

/// It masquerades every network that is not internal, unless it is told otherwise.
pub fn masquerades(node: &Node, bridge: &[u8]) -> Captured<bool> {
    let defined = definition(node.podman_networks()?, bridge);
    let is_meant = match defined {
        Some(its) => !its.is_routed && !its.is_unmanaged,
        // Any but the default network may be routed, by a definition that is not mounted here.
        None => bridge.ends_with(b"podman0") || shows_networks(node.machine)?,
    };
    Ok(is_meant && !has_no_firewall(node.machine)?)
}

/// The addresses at which aardvark-dns serves a network. It serves none for the default one.
pub fn name_servers(node: &Node, bridge: &Interface) -> Captured<Vec<IpAddr>> {
    let defined = definition(node.podman_networks()?, &bridge.name);
    if !defined.map_or(!bridge.name.ends_with(b"podman0"), |its| its.has_dns) {
        return Ok(Vec::new());
    }
    let sockets = node.listeners(UDP)?;
    let own = bridge.addresses.iter().map(|address| address.ip);
    Ok(own.filter(|&ip| sockets.contains(&(ip, DNS_PORT).into())).collect())
}

/// Whether it is the chain by which packets come to the published ports. podman 3 has the CNI plugins'.
pub fn is_ports_chain(chain: &Chain) -> bool {
    begins(&chain.name, &["NETAVARK-HOSTPORT-DNAT", "CNI-HOSTPORT-DNAT"])
}

/// Whether a chain holds published ports.
pub fn publishes(table: &TableRules, chain: &Chain) -> bool {
    begins(&chain.name, &["NETAVARK-DN-"]) || table.name == NATIVE_TABLE.as_bytes()
}

/// podman keeps an internal network from the outside by switching forwarding off for its bridge, and
/// writes no nat rule for it.
pub fn looks_internal(tables: &[&TableRules], bridge: &Interface) -> bool {
    let is_nat =
        |table: &&&TableRules| table.name == b"nat" || table.name == NATIVE_TABLE.as_bytes();
    let is_for_bridge = |span: &Span| {
        let mut subnets = bridge.routes(Family::Ip).map(|route| route.destination);
        subnets.any(|subnet| subnet.contains(span.first) && subnet.contains(span.last))
    };
    let rules = tables.iter().filter(is_nat).flat_map(|table| table.rules());
    !bridge.forwarding && !rules.flat_map(|rule| rule.asks(Field::Source)).any(is_for_bridge)
}

pub fn reload() -> Fix {
    Fix::new().run(["podman network reload --all".into()])
}
