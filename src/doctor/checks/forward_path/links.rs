//! Faults in links and addresses that no walk finds, because they leave no connection to follow.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::capture::Captured;
use crate::doctor::fixes::shell::quote;
use crate::doctor::networks::{Member, Network, NetworkKind};
use crate::doctor::owners::begins;
use crate::doctor::{Finding, Node, words};
use crate::model::Family;
use crate::ruleset::{
    Effect, Field, Interface, Route, Rule, Span, TableRules, address_step, link_names, to_address,
};

/// A masquerade for more than this is not one network's.
const WIDEST_NETWORK_BITS: u32 = 16;

pub fn problems(node: &Node, has_pods: bool) -> Captured<Vec<Finding>> {
    let mut problems = Vec::new();
    if has_pods {
        problems.extend(tunnel_that_is_down(node)?);
        problems.extend(tunnel_without_routes(node)?);
        problems.extend(pods_without_route(node)?);
        problems.extend(shared_address(node)?);
    }
    for network in node.networks()? {
        let Some(bridge) = network.bridge() else { continue };
        problems.extend(lost_ports(node, bridge)?);
        problems.extend(lost_address(node, network, bridge)?);
        problems.extend(overlap_with_uplink(node, bridge)?);
    }
    Ok(problems)
}

/// Its routes have gone with it, so no connection to another node is left to follow.
fn tunnel_that_is_down(node: &Node) -> Captured<Option<Finding>> {
    let mut tunnels = node.interfaces()?.iter().filter(|one| link_names::is_overlay(one));
    let down = tunnels.find(|tunnel| !tunnel.is_up && !tunnel.addresses.is_empty());
    Ok(down.map(|tunnel| {
        Finding::warn(format!("{tunnel} is down, so no pod reaches another node through it"))
            .note("Restart the network plugin on this node. If it no longer uses this interface, delete it.")
    }))
}

/// A link without a route belongs to no network, so no connection of its pod is followed.
fn pods_without_route(node: &Node) -> Captured<Option<Finding>> {
    let routed =
        node.networks()?.iter().filter(|one| one.kind == NetworkKind::Pods && !one.may_bypass);
    let prefixes =
        routed.flat_map(|one| &one.patterns).filter_map(|pattern| pattern.strip_suffix(b"+"));
    let is_lost = |link: &&Interface| {
        link.master.is_none()
            && !link.peer_addresses.is_empty()
            && !link.is_routed_at_all()
            && prefixes.clone().any(|prefix| link.name.starts_with(prefix))
    };
    let lost = node.interfaces()?.iter().filter(is_lost);
    let lost = words::some_of(lost.map(|link| format!("{} behind {link}", link.peer_addresses[0])));
    Ok((!lost.is_empty()).then(|| {
        Finding::warn(format!(
            "no route leads to the pod {lost}, unless it is just starting or ending"
        ))
        .note("Restart the network plugin on this node, or recreate the pod.")
    }))
}

/// A link that goes down loses its routes, and keeps its address and its forwarding database.
fn tunnel_without_routes(node: &Node) -> Captured<Option<Finding>> {
    let topology = node.topology()?;
    // A plugin may route straight to the nodes of its own subnet.
    let is_router = |&node: &IpAddr| {
        topology
            .routing
            .routes
            .iter()
            .any(|route| route.gateway == Some(node) && !route.is_default())
    };
    let is_lost = |link: &&Interface| {
        let is_own = |route: &Route| {
            link.addresses.iter().any(|own| route.destination == Span::host(own.ip))
        };
        link_names::is_overlay(link)
            && link.is_up
            && !link.addresses.is_empty()
            && link.routes.iter().all(is_own)
            && link.far_ends.first().is_some_and(|node| !is_router(node))
    };
    Ok(topology.interfaces.iter().find(is_lost).map(|tunnel| {
        let nodes = words::some_of(tunnel.all_far_ends());
        Finding::warn(format!("{tunnel} leads to {nodes}, but no route leads to any pod there"))
            .note("Restart the network plugin on this node, and keep the host's network manager from managing that link.")
    }))
}

/// Only one of the two gets the host's packets.
fn shared_address(node: &Node) -> Captured<Option<Finding>> {
    let topology = node.topology()?;
    let mut seen = HashMap::new();
    let networks =
        node.networks()?.iter().filter(|one| one.kind == NetworkKind::Pods && !one.may_bypass);
    let members = networks.flat_map(|network| network.members(topology, Family::Ip));
    for Member { address, link, .. } in members.filter(|member| member.is_real) {
        if let Some(other) = seen.insert(address, link).filter(|other| other.index != link.index) {
            return Ok(Some(
                Finding::warn(format!(
                    "two pods have {address}, on {other} and on {link}, so one is out of reach"
                ))
                .note("Delete the link of the one that is left over, or recreate the other."),
            ));
        }
    }
    Ok(None)
}

/// The links whose far end has an address of this bridge's, and that are on no bridge or on another
/// network's.
fn lost_ports(node: &Node, bridge: &Interface) -> Captured<Option<Finding>> {
    let topology = node.topology()?;
    let networks = node.networks()?;
    let is_astray = |link: &Interface, address: IpAddr| match link.master {
        None => begins(&link.name, &["veth"]) && !link.is_routed_at_all(),
        Some(master) => {
            networks.iter().any(|network| network.has(master))
                && !topology.as_rules_see(link).is_in_subnet(address)
        }
    };
    let mut lost = Vec::new();
    for link in &topology.interfaces {
        let is_lost = |&&address: &&IpAddr| {
            bridge.is_in_subnet(address)
                && is_astray(link, address)
                && topology.lacks(bridge, address)
        };
        lost.extend(link.peer_addresses.iter().find(is_lost).map(|address| (link, address)));
    }
    let names = words::some_of(lost.iter().map(|(link, address)| format!("{link} ({address})")));
    let attach = |(link, _): &(&Interface, _)| {
        format!("ip link set {} master {}", quote(&link.name), quote(&bridge.name))
    };
    Ok((!lost.is_empty()).then(|| {
        Finding::fail(format!("{bridge} has lost its port {names}, so nothing reaches that address"))
            .note("Recreate the pod or restart the container, and keep the host's network manager from managing veth links.")
            .note("This attaches it again, but without its hairpin mode or isolation:")
            .suggest(lost.iter().map(attach))
    }))
}

/// A bridge may do without an address, unless a masquerade shows that this host is its members' router.
fn lost_address(node: &Node, network: &Network, bridge: &Interface) -> Captured<Option<Finding>> {
    let topology = node.topology()?;
    let ports = topology.ports(bridge);
    let mut addresses = ports.clone().flat_map(|port| &port.peer_addresses);
    // Another port may lead to a router, and a member may have come from another bridge.
    let is_alone = ports.clone().all(|port| port.leads_to_namespace)
        && network.members(topology, Family::Ip).is_empty();
    let is_homeless = |&&address: &&IpAddr| {
        address.is_ipv4() && !topology.interfaces.iter().any(|one| one.is_in_subnet(address))
    };
    let Some(&member) = addresses.find(is_homeless).filter(|_| is_alone) else { return Ok(None) };
    let Some(subnet) = node.all_tables()?.iter().find_map(|table| masqueraded(table, member))
    else {
        return Ok(None);
    };
    // Docker's `inhibit_ipv4` leaves the gateway's address to a container.
    let gateway = to_address(Family::Ip, subnet.first.saturating_add(address_step(Family::Ip)));
    if network.kind == NetworkKind::Docker && !topology.lacks(bridge, gateway) {
        return Ok(None);
    }
    let remedy = match network.kind {
        NetworkKind::Pods => "Drain the node, delete the bridge, and restart the network plugin.",
        _ => "Restart the container engine, or remove the network and create it again.",
    };
    let summary = format!(
        "{bridge} has no address in the subnet of {member}, so its members have lost their gateway"
    );
    let cause = "Keep the host's network manager from managing it.";
    Ok(Some(Finding::fail(summary).note(cause).note(remedy)))
}

/// The network of `member` that a table masquerades. The CNI plugins and netavark name the source in a jump.
fn masqueraded(table: &TableRules, member: IpAddr) -> Option<Span> {
    let masquerades = |rule: &&Rule| {
        table.name == b"nat" && rule.target().is_some() || rule.effect() == Effect::Snat
    };
    let rules = table.rules().filter(|_| table.sees(Family::Ip)).filter(masquerades);
    let mut sources = rules.flat_map(|rule| rule.asks(Field::Source)).copied();
    sources.find(|span| span.has(member) && span.bits() >= WIDEST_NETWORK_BITS)
}

/// Only IPv4 counts, since a part of the uplink's IPv6 prefix is often handed on with a proxy for discovery.
fn overlap_with_uplink(node: &Node, bridge: &Interface) -> Captured<Option<Finding>> {
    let prefix = |span: Span| span.to_prefix(Family::Ip);
    for uplink in node.uplinks(Family::Ip)? {
        for outer in uplink.addresses(Family::Ip) {
            let mut inner = bridge.addresses(Family::Ip).map(|own| own.subnet);
            let Some(inner) = inner.find(|subnet| subnet.overlaps(outer.subnet)) else { continue };
            let both = format!(
                "{} on {bridge} overlaps {} on {uplink}",
                prefix(inner),
                prefix(outer.subnet)
            );
            return Ok(Some(
                Finding::warn(format!(
                    "{both}, so hosts in the part that they share are out of reach"
                ))
                .note(format!(
                    "Give the network of {bridge} another subnet, or remove it if it is not in use."
                )),
            ));
        }
    }
    Ok(None)
}
