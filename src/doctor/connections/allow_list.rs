//! Whether a firewall that drops a connection is an allow list, which admits others like it.

use super::{API_PORT, DNS, Fault, Goal, Judge, Requirement, services, visitor};
use crate::capture::Captured;
use crate::doctor::networks::NetworkKind;
use crate::ruleset::{Element, Field, Interface, Place, Rule, Span, Test, Value, to_port};
use crate::walk::{CLIENT_PORT, Connection, Leg, Verdict, Walker};

/// How many of the addresses that rules name are tried, and how many interfaces.
const MOST_TRIES: usize = 16;

/// Whether the same connection passes for an outside address that a rule names, or from another of
/// the host's networks.
pub fn admits_others(
    judge: &Judge,
    requirement: &Requirement,
    Fault { sample, walk, .. }: &Fault,
) -> Captured<bool> {
    let field = match (requirement.goal, walk.leg()) {
        (Goal::Published, Leg::Request) => Field::Source,
        (Goal::Outside, Leg::Request) => Field::Destination,
        _ => return Ok(false),
    };
    let is_inbound = field == Field::Source;
    let (walker, topology, family) = (&judge.walker, judge.walker.topology, requirement.family);
    let is_inner = |one: &&Interface| judge.node.is_inner(one, &|_| true);
    let (inner, outer): (Vec<_>, Vec<_>) = topology.interfaces.iter().partition(is_inner);
    let is_outside = |span: &Span| {
        let mut routes = inner.iter().flat_map(|one| one.routes(family));
        !routes.any(|route| route.destination.overlaps(*span))
            && !topology.routing.is_local(span.middle(family))
    };
    let from = |ip, input| Connection { source: (ip, CLIENT_PORT).into(), input, ..*sample };

    // Every network needs name resolution, and every cluster its API server. Those are no way out.
    let has_api = !is_inbound && requirement.network.kind == NetworkKind::Pods;
    let is_way_out = |&port: &u16| port != DNS && !(has_api && port == API_PORT);

    let mut others = Vec::new();
    for &place in walk.entered.iter().filter(|place| place.table.name != b"nat") {
        for rule in walker.rules(place).unwrap_or_default() {
            if rule.drops() || others.len() >= MOST_TRIES {
                continue;
            }
            let ports = named(walker, place, rule, Field::DestinationPort);
            let any = ports.is_empty().then_some(sample.destination.port());
            let mut ports = ports.iter().map(|span| to_port(span.first)).chain(any);
            let Some(port) = ports.find(is_way_out) else { continue };
            let spans = named(walker, place, rule, field);
            others.extend(spans.into_iter().filter(is_outside).map(|span| match field {
                Field::Source => from(span.middle(family), None),
                _ => Connection { destination: (span.middle(family), port).into(), ..*sample },
            }));
        }
    }
    let by_link = |link| Some(from(visitor(walker, link, family)?, Some(link)));
    let links = outer.into_iter().filter(|_| is_inbound);
    others.extend(links.filter_map(by_link).take(MOST_TRIES));
    if has_api && !others.is_empty() {
        let services = services::cluster_ips(judge.node, walker, family)?;
        let api = services::find(&services, Goal::ApiServer).map(|destination| {
            judge.walk(&Connection { destination, ..*sample }, &[]).server(destination)
        });
        others.retain(|one| Some(one.destination) != api);
    }
    let mut walks = others.iter().map(|other| judge.walk(other, &[]));
    Ok(walks
        .any(|again| again.verdict == Verdict::Accept && again.translated[1] == walk.translated[1]))
}

/// The addresses or ports that a rule asks for. Of a set, the first few.
fn named(walker: &Walker, place: Place, rule: &Rule, field: Field) -> Vec<Span> {
    let sets = rule.tests().filter_map(|(test, _)| match *test {
        Test::InSet(ref lookup) if lookup.keys[0].0 == Value::Field(field) => {
            walker.deferred.set(place.table, &lookup.set).ok()
        }
        Test::InIpset { index, sources, .. } => {
            let own = if sources & 2 != 0 { Field::Source } else { Field::Destination };
            walker.deferred.ipset(index).ok().filter(|_| own == field)
        }
        _ => None,
    });
    let mut spans = rule.asks(field).to_vec();
    sets.for_each(|set| spans.extend(set.elements.iter().take(4).map(Element::span)));
    spans
}
