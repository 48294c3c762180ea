//! The connections to the ports that a container engine or the CNI plugins have published.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::capture::Captured;
use crate::doctor::Node;
use crate::doctor::connections::{Case, Goal, Requirement, visitor};
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::owners::{self, docker};
use crate::model::Family;
use crate::ruleset::{
    Effect, Field, Interface, Route, Rule, Span, TableRules, number, protocol_name, to_address,
};
use crate::walk::{self, Connection, TCP, UDP, Walker};

/// A requirement for each port, and another if a VPN has taken the default route.
pub fn published_ports<'a>(
    node: &'a Node,
    walker: &Walker<'a>,
    family: Family,
) -> Captured<Vec<Requirement<'a>>> {
    let networks = node.networks()?;
    let uplink = node.uplink(family)?;
    let replaced = replaced_uplink(walker, family);
    let mut requirements = Vec::new();
    let mut seen = HashSet::new();
    let mut servers = HashSet::new();
    for (rule, network) in rules(node, walker, family)? {
        let Some((protocol, port)) = owners::port_of(rule) else { continue };
        let bound =
            rule.asks(Field::Destination).first().map(|span| to_address(family, span.first));
        let server = rule.destination(family).filter(|_| [TCP, UDP].contains(&protocol));
        if let Some(loopback) = bound.filter(IpAddr::is_loopback) {
            let to_port = Connection::new(protocol, loopback, loopback, port);
            // A proxy's connection to the container, whose way a translation from loopback takes too.
            let sample = server.and_then(|server| walker.dials(protocol, server));
            requirements.extend(sample.map(|sample| Requirement {
                goal: Goal::LoopbackPort,
                network,
                family,
                phrase: format!("from the host to the port {port}, published on loopback"),
                cases: vec![Case::any_of([sample]), Case::any_of([to_port])],
            }));
            continue;
        }
        let own = bound.or(uplink.and_then(|link| link.addresses(family).next()).map(|own| own.ip));
        let own = own.filter(|&own| walker.topology.routing.is_local(own));
        if let Some(own) = own.filter(|_| server.is_some_and(|server| servers.insert(server.ip())))
        {
            requirements.push(Requirement {
                goal: Goal::HostToContainer,
                network,
                family,
                phrase: format!("from the host to its own published port {port}"),
                cases: vec![Case::any_of([Connection::new(protocol, own, own, port)])],
            });
        }
        let home = bound
            .and_then(|ip| walker.topology.interface(walker.topology.routing.local(ip)?.interface));
        let mut add = |goal, link: &'a Interface, client: Option<IpAddr>, phrase| {
            let own = bound.or(link.addresses(family).next().map(|own| own.ip));
            let is_inner = networks.iter().any(|network| network.has(link.index));
            let Some((client, own)) = client.zip(own.filter(|own| !own.is_loopback() && !is_inner))
            else {
                return;
            };
            if [TCP, UDP].contains(&protocol) && seen.insert((protocol, client, own, port)) {
                let sample = Connection {
                    input: Some(link),
                    ..Connection::new(protocol, client, own, port)
                };
                requirements.push(Requirement {
                    goal,
                    network,
                    family,
                    phrase,
                    cases: vec![Case::any_of([sample])],
                });
            }
        };
        let to_port = format!("to the published port {port}/{}", protocol_name(protocol));
        if let Some(link) = if bound.is_some() { home } else { uplink } {
            add(
                Goal::Published,
                link,
                visitor(walker, link, family),
                format!("from outside {to_port}"),
            );
        }
        let is_served_on = |link: &&Interface| {
            bound.is_none() || home.is_some_and(|home| home.index == link.index)
        };
        if let Some(link) = replaced.filter(is_served_on) {
            let phrase = format!("from the internet over {link} {to_port}");
            add(Goal::PublishedBesideVpn, link, Some(walk::outside(family)), phrase);
        }
    }
    Ok(requirements)
}

/// The rules that translate a published port, each with the largest network of its engine.
fn rules<'a>(
    node: &'a Node,
    walker: &Walker<'a>,
    family: Family,
) -> Captured<Vec<(&'a Rule, &'a Network)>> {
    let networks = node.networks()?;
    let backend = node.backend()?;
    // Docker may run in the other backend. If it has chains in both, those there are left over.
    let has_docker = docker::has_chains(node, "nat")?;
    let is_live = |table: &&&TableRules| {
        let is_dockers_only = || !has_docker && docker::has_ports_chain(table);
        table.backend == backend || table.iptables().is_none() || is_dockers_only()
    };
    let translates = |rule: &&Rule| {
        let is_for_family = |span: &Span| span.contains(number(&[family.number()]));
        rule.effect() == Effect::Dnat && rule.asks(Field::Family).iter().all(is_for_family)
    };
    let mut found = Vec::new();
    for table in walker.tables.iter().filter(|table| table.sees(family)).filter(is_live) {
        let entered = table.all_targets();
        for (index, chain) in table.chains.iter().enumerate() {
            let is_entered = entered.contains(&index) || chain.hook.is_some();
            let Some(kind) = owners::publisher(table, chain) else { continue };
            // podman 3 publishes its ports with the CNI plugins.
            let is_its = |network: &&Network| {
                network.kind == kind
                    || kind == NetworkKind::Pods && network.kind == NetworkKind::Podman
            };
            let Some(network) = networks.iter().filter(is_its).max_by_key(|one| one.size) else {
                continue;
            };
            // A chain that nothing enters, for a container that is gone, is only left over.
            let leads_to_member = |rule: &Rule| {
                rule.destination(family).is_none_or(|to| !walker.topology.homes(to.ip()).is_empty())
            };
            let counts = |rule: &&Rule| is_entered || leads_to_member(rule);
            found.extend(
                chain.rules.iter().filter(translates).filter(counts).map(|rule| (rule, network)),
            );
        }
    }
    Ok(found)
}

/// The interface of the host's plain default route, if a VPN's route is used in place of that.
fn replaced_uplink<'a>(walker: &Walker<'a>, family: Family) -> Option<&'a Interface> {
    let topology = walker.topology;
    let is_plain_default = |route: &&Route| {
        let is_physical = |link: &Interface| !link.is_tunnel() && link.kind != b"tun";
        route.family == family
            && route.is_main_default()
            && topology.interface(route.interface).is_some_and(is_physical)
    };
    let used = walker.route_to(walk::outside(family)).filter(|used| !is_plain_default(used))?;
    let plain = topology.routing.routes.iter().filter(is_plain_default);
    let best = plain.min_by_key(|route| route.priority)?;
    topology.interface(best.interface).filter(|link| link.index != used.interface)
}
