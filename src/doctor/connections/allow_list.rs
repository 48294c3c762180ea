//! Whether a firewall that drops a connection is an allow list, which admits others like it.

use std::net::SocketAddr;

use super::{Fault, Goal, Judge, Requirement, visitor};
use crate::capture::Captured;
use crate::doctor::asked;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::DNS_PORT;
use crate::doctor::owners::kube_proxy::Services;
use crate::doctor::owners::kubelet::API_SERVER_PORT;
use crate::ruleset::{Field, Interface, Span, link_names, to_port};
use crate::walk::{CLIENT_PORT, Connection, Leg, Verdict};

/// How many of the addresses that rules name are tried, and how many interfaces.
const MOST_TRIES: usize = 16;
/// How many of those may come from one set.
const MOST_OF_A_SET: usize = 4;

/// Whether the same connection passes for an outside address or a port that a rule names, or from another of
/// the host's networks.
pub fn admits_others(judge: &Judge, requirement: &Requirement, fault: &Fault) -> Captured<bool> {
    use Goal::*;
    let others = match (requirement.goal, fault.walk.leg()) {
        _ if fault.dropped_by().is_none() => return Ok(false),
        (Published | Forward | NodePort | NodesToApiServer | NodesToKubelet, Leg::Request) => {
            other_clients(judge, requirement, fault)?
        }
        (Outside, Leg::Request) => other_servers(judge, requirement, fault)?,
        _ => return Ok(false),
    };
    let is_translated = fault.walk.translated[1].is_some();
    let mut walks = others.iter().map(|other| judge.walk(other));
    Ok(walks.any(|walk| {
        walk.verdict == Verdict::Accept && walk.translated[1].is_some() == is_translated
    }))
}

fn other_clients<'a>(
    judge: &Judge<'a>,
    requirement: &Requirement,
    fault: &Fault<'a>,
) -> Captured<Vec<Connection<'a>>> {
    let from = |ip, input| Connection { source: (ip, CLIENT_PORT).into(), input, ..fault.sample };
    let named = named_outsiders(judge, requirement, fault, Field::Source, |_| true)?;
    let by_link = |link| Some(from(visitor(&judge.walker, link, requirement.family)?, Some(link)));
    let links = judge.node.outer_interfaces(&|_| true)?;
    let by_links = links.into_iter().filter_map(by_link).take(MOST_TRIES);
    Ok(named.into_iter().map(|client| from(client.ip(), None)).chain(by_links).collect())
}

/// Every network needs name resolution, and every cluster its API server. Those are no way out.
fn other_servers<'a>(
    judge: &Judge<'a>,
    requirement: &Requirement,
    fault: &Fault<'a>,
) -> Captured<Vec<Connection<'a>>> {
    let has_api = requirement.network.kind == NetworkKind::Pods;
    let is_way_out = |port| port != DNS_PORT && !(has_api && port == API_SERVER_PORT);
    let mut servers = named_outsiders(judge, requirement, fault, Field::Destination, is_way_out)?;
    if has_api && !servers.is_empty() {
        let services = Services::read(judge.node, &judge.walker, requirement.family)?;
        let api_servers = services.api_server().map_or(&[][..], |api| api.endpoints());
        servers.retain(|server| !api_servers.contains(server));
    }
    Ok(servers.into_iter().map(|destination| Connection { destination, ..fault.sample }).collect())
}

/// Addresses outside of this host and its containers that the filter rules on the way ask `field` to
/// have, each with a destination port that its rule takes and that `is_wanted`. A rule for a port of any
/// server stands for the fault's own.
fn named_outsiders(
    judge: &Judge,
    requirement: &Requirement,
    fault: &Fault,
    field: Field,
    is_wanted: impl Fn(u16) -> bool,
) -> Captured<Vec<SocketAddr>> {
    let walker = &judge.walker;
    let family = requirement.family;
    let networks = judge.node.networks()?;
    let is_inner = |one: &&Interface| {
        link_names::is_overlay(one) || networks.iter().any(|network| network.has(one.index))
    };
    let inner = Vec::from_iter(walker.topology.interfaces.iter().filter(is_inner));
    let is_outside = |span: &Span| {
        let mut routes = inner.iter().flat_map(|one| one.routes(family));
        !routes.any(|route| route.destination.overlaps(*span))
            && !walker.topology.routing.is_local(span.middle(family))
    };
    let mut found = Vec::new();
    for &place in fault.walk.entered.iter().filter(|place| place.table.name != b"nat") {
        for rule in walker.rules(place)?.iter().filter(|rule| !rule.drops()) {
            if found.len() >= MOST_TRIES {
                return Ok(found);
            }
            let ports = asked::values(walker, place, rule, Field::DestinationPort, MOST_OF_A_SET);
            let any = ports.is_empty().then_some(fault.sample.destination.port());
            let names_port = any.is_none();
            let mut ports = ports.iter().map(|span| to_port(span.first)).chain(any);
            let Some(port) = ports.find(|&port| is_wanted(port)) else { continue };
            let spans = asked::values(walker, place, rule, field, MOST_OF_A_SET);
            if spans.is_empty() && names_port && field == Field::Destination {
                found.push(SocketAddr::new(fault.sample.destination.ip(), port));
            }
            let outside = spans.into_iter().filter(is_outside);
            found.extend(outside.map(|span| SocketAddr::new(span.middle(family), port)));
        }
    }
    Ok(found)
}
