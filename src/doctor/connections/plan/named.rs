//! The servers and ports outside that the operator's rules and routes treat apart from the rest.

use std::net::IpAddr;

use super::{OUTER_PORTS, Planner};
use crate::capture::Captured;
use crate::doctor::connections::{Goal, visitor};
use crate::doctor::networks::Member;
use crate::doctor::{Node, asked, owners};
use crate::model::Family;
use crate::ruleset::{Effect, Field, Place, Route, Rule, RuleVerdict, Selector, Span, hook};
use crate::ruleset::{number, protocol_name, to_byte, to_port};
use crate::walk::{TCP, UDP, Walker};

/// How many are kept of each kind: by a rule that steers packets, by one that drops them, and by a route.
const MOST_OF_A_KIND: usize = 16;
/// How many addresses and how many ports are taken from one rule.
const MOST_OF_A_RULE: usize = 3;
/// The search for them ends after so many rules, and so many routes.
const MOST_RULES: usize = 2000;
const MOST_ROUTES: usize = 64;

/// A server outside, and the clients that it is treated apart for.
#[derive(Clone, Copy, PartialEq)]
pub struct Named {
    protocol: u8,
    /// `None` stands for any on the internet.
    address: Option<IpAddr>,
    port: u16,
    sources: Span,
    inputs: Span,
}

impl Named {
    const ANY: Self = Self {
        protocol: TCP,
        address: None,
        port: OUTER_PORTS[0],
        sources: Span::ALL,
        inputs: Span::ALL,
    };
}

pub fn servers(node: &Node, walker: &Walker, family: Family) -> Captured<Vec<Named>> {
    let outer = node.outer_interfaces(&|_| true)?;
    let routing = &walker.topology.routing;
    let links = node.networks()?.iter().flat_map(|network| &network.links);
    let inner = Vec::from_iter(links.flat_map(|link| link.routes(family)));
    // An address in the range that is neither this host's nor a container's.
    let outsider = |span: Span| {
        let address = span.middle(family);
        let is_inner = inner.iter().any(|route| route.destination.has(address))
            || walker
                .link_to(address)
                .is_some_and(|link| outer.iter().all(|one| one.index != link.index));
        let is_unicast = !address.is_multicast() && !is_reserved(address);
        (span.bits() > 1 && is_unicast && !is_inner && routing.local(address).is_none())
            .then_some(address)
    };

    let [mut steered, mut dropped, mut routed] = [const { Vec::new() }; 3];
    for place in acting_rules(walker, family).take(MOST_RULES) {
        let list = if place.has(Rule::drops) { &mut dropped } else { &mut steered };
        if list.len() < MOST_OF_A_KIND {
            keep_new(list, by_rule(walker, place, outsider));
        }
    }
    let is_special = |route: &&Route| {
        route.family == family
            && !route.is_learned
            && (route.gateway.is_some() || route.kind >= libc::RTN_BLACKHOLE)
    };
    let ranges = routing.routes.iter().filter(is_special).take(MOST_ROUTES);
    let addresses = ranges.filter_map(|route| outsider(route.destination));
    let rules = routing.rules.iter().filter(|rule| rule.family == family.number());
    keep_new(&mut routed, rules.filter_map(|rule| by_selectors(&rule.selectors, outsider)));
    keep_new(&mut routed, addresses.map(|address| Named { address: Some(address), ..Named::ANY }));
    Ok([vec![Named { protocol: UDP, ..Named::ANY }], steered, routed, dropped].concat())
}

fn keep_new(list: &mut Vec<Named>, found: impl IntoIterator<Item = Named>) {
    let mut found = found.into_iter();
    while list.len() < MOST_OF_A_KIND {
        let Some(named) = found.next() else { break };
        list.extend((!list.contains(&named)).then_some(named));
    }
}

/// No server has an address in 0.0.0.0/8 or 240.0.0.0/4, and no link-local IPv6 is forwarded.
fn is_reserved(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !(1..240).contains(&address.octets()[0]),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// The operator's rules that a forwarded packet can meet, and that do more than admit or count it.
fn acting_rules<'a>(walker: &Walker<'a>, family: Family) -> impl Iterator<Item = Place<'a>> {
    const HOOKS: [u32; 3] = [hook::PREROUTING, hook::FORWARD, hook::POSTROUTING];
    let tables = walker.tables.iter().copied().filter(move |table| table.sees(family));
    tables.flat_map(|table| {
        let acts = |rule: &Rule| match rule.verdict {
            RuleVerdict::Continue => rule.effect() != Effect::None,
            RuleVerdict::Accept | RuleVerdict::Return => table.name == b"nat",
            _ => true,
        };
        owners::operators_rules(table, &HOOKS).filter(move |place| place.has(acts))
    })
}

fn by_rule(walker: &Walker, place: Place, outsider: impl Fn(Span) -> Option<IpAddr>) -> Vec<Named> {
    let Some((_, rule)) = place.rule else { return Vec::new() };
    let values = |field| {
        let mut spans = asked::values(walker, place, rule, field, MOST_OF_A_RULE);
        spans.truncate(MOST_OF_A_RULE);
        spans
    };
    let first = |field| rule.asks(field).first().copied();
    let protocol = first(Field::Protocol).map_or(TCP, |span| to_byte(span.first));
    let any = Named {
        protocol,
        sources: first(Field::Source).unwrap_or(Span::ALL),
        inputs: first(Field::Input).unwrap_or(Span::ALL),
        ..Named::ANY
    };
    let mut ports =
        Vec::from_iter(values(Field::DestinationPort).iter().map(|span| to_port(span.last)));
    let ranges = values(Field::Destination);
    if ![TCP, UDP].contains(&protocol) || ports.is_empty() && ranges.is_empty() {
        return Vec::new();
    }
    let mut addresses = Vec::from_iter(ranges.iter().filter_map(|&span| outsider(span)).map(Some));
    addresses.extend(ranges.is_empty().then_some(None));
    ports.extend(ports.is_empty().then_some(any.port));
    let with_ports = |address| ports.iter().map(move |&port| Named { address, port, ..any });
    addresses.into_iter().flat_map(with_ports).collect()
}

fn by_selectors(
    selectors: &[Selector],
    outsider: impl Fn(Span) -> Option<IpAddr>,
) -> Option<Named> {
    let mut named = Named::ANY;
    for selector in selectors {
        match selector {
            Selector::Source(span) => named.sources = *span,
            Selector::Destination(span) => named.address = Some(outsider(*span)?),
            Selector::Protocol(protocol) => named.protocol = *protocol,
            Selector::DestinationPorts(ports) => named.port = *ports.end(),
            _ => {}
        }
    }
    let says_where = named != Named { sources: named.sources, ..Named::ANY };
    (says_where && [TCP, UDP].contains(&named.protocol)).then_some(named)
}

impl<'a> Planner<'_, 'a> {
    pub(super) fn named_servers(&mut self, all: &[Named]) -> Captured<()> {
        let uplink = self.node.uplink(self.family)?.filter(|_| !self.network.is_internal);
        let Some(far) = uplink.and_then(|link| visitor(self.walker, link, self.family)) else {
            return Ok(());
        };
        for &Named { protocol, address, port, sources, inputs } in all {
            let is_named =
                |one: &&Member| sources.has(one.address) && inputs.contains(number(&one.link.name));
            // Two, since a rule may send the connection to one of them.
            let clients = self.members.iter().filter(is_named).take(2);
            let dial = |client: &Member<'a>| client.dials(protocol, address.unwrap_or(far), port);
            let samples = Vec::from_iter(clients.map(dial));
            let server = match address {
                Some(address) => address.to_string(),
                None => format!("the port {port}/{} outside", protocol_name(protocol)),
            };
            self.add_optional(Goal::Outside, format!("from {} to {server}", self.name), &samples);
        }
        Ok(())
    }
}
