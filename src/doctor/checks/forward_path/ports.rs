//! Ports that are not served as somebody has asked, and whose connections no walk can fault.

use std::net::{IpAddr, SocketAddr};

use crate::capture::{Captured, docker, if_captured};
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::kube_proxy::{Service, Services};
use crate::doctor::{Finding, Node, words};
use crate::model::Family;
use crate::model::text::printable;
use crate::ruleset::Span;
use crate::walk::Walker;

pub fn problems<'a>(node: &'a Node<'a>, walker: &Walker<'a>) -> Captured<Vec<Finding>> {
    let found = [ports_without_address(node)?, unpublished_ports(node)?, taken_port(node, walker)?];
    Ok(found.into_iter().flatten().collect())
}

/// A host that may bind to others' addresses stands by for one that moves between hosts.
fn ports_without_address(node: &Node) -> Captured<Option<Finding>> {
    let routing = &node.topology()?.routing;
    let bound = node.docker_ports().iter().flatten().map(|port| port.on_host);
    let is_gone = |at: &SocketAddr| match at.ip() {
        IpAddr::V4(ip) => {
            !ip.is_unspecified()
                && !ip.is_loopback()
                && !ip.is_multicast()
                && !ip.is_broadcast()
                && routing.local(at.ip()).is_none()
        }
        IpAddr::V6(_) => false,
    };
    let lost = words::some_of(bound.filter(is_gone));
    if lost.is_empty() || node.sysctl("net.ipv4.ip_nonlocal_bind")? == Some(1) {
        return Ok(None);
    }
    Ok(Some(
        Finding::warn(format!(
            "Docker publishes a port on {lost}, but this host no longer has that address"
        ))
        .note("Give the address back, or create the container again with the new one."),
    ))
}

/// Docker says nothing when it leaves out the ports of a container that has only internal networks.
fn unpublished_ports(node: &Node) -> Captured<Option<Finding>> {
    if node.docker_ports().is_err() {
        return Ok(None);
    }
    let topology = node.topology()?;
    let bridges = node.networks()?.iter().filter(|network| network.kind == NetworkKind::Docker);
    let is_bridged = |&address: &IpAddr| {
        topology
            .homes(address)
            .iter()
            .any(|home| bridges.clone().any(|network| network.has(home.index)))
    };
    let all =
        if_captured(docker::unpublished_ports(node.machine, &node.daemons))?.unwrap_or_default();
    let lost = all.iter().filter(|port| port.addresses.iter().any(is_bridged));
    let lost = words::some_of(lost.map(|one| format!("{} of {}", one.port, one.container)));
    Ok((!lost.is_empty()).then(|| {
        Finding::warn(format!("Docker was asked to publish the port {lost}, and has not, as on an internal network"))
            .note("Also attach the container to a network that is not internal, or take the port out of its settings.")
    }))
}

/// A service's external address may be the node's own, and then takes a port from the node's server.
fn taken_port<'a>(node: &'a Node<'a>, walker: &Walker<'a>) -> Captured<Option<Finding>> {
    if !node.networks()?.iter().any(|network| network.kind == NetworkKind::Pods) {
        return Ok(None);
    }
    let routing = &walker.topology.routing;
    // A further address on a link may be there for the service.
    let firsts =
        walker.topology.interfaces.iter().filter_map(|link| link.addresses(Family::Ip).next());
    let is_nodes_own = |ip| firsts.clone().any(|own| own.ip == ip && own.subnet != Span::host(ip));
    for service in Services::read(node, walker, Family::Ip)?.external {
        let Service { name, protocol, address, .. } = service;
        // kube-proxy before 1.24 holds the port itself, at that very address.
        let is_hosts =
            |socket: &SocketAddr| socket.ip().is_unspecified() && socket.port() == address.port();
        let leads_away = |endpoint: &SocketAddr| !routing.is_local(endpoint.ip());
        if node.listeners(protocol)?.iter().any(is_hosts)
            && is_nodes_own(address.ip())
            && !service.endpoints().is_empty()
            && service.endpoints().iter().all(leads_away)
        {
            let name = printable(name);
            return Ok(Some(
                Finding::warn(format!("the service {name} takes {address}, so the node's own server on that port is not reached there"))
                    .note("Give the service another port, or an external address that is not the node's."),
            ));
        }
    }
    Ok(None)
}
