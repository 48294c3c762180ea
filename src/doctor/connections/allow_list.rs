//! Whether a firewall that drops a connection is an allow list, which admits others like it.

use super::{Duty, Fault, Goal, Judge, visitor};
use crate::doctor::owners;
use crate::doctor::snapshot::{
    Element, Field, Interface, Rule, Span, TableRules, Test, Value, number, to_port,
};
use crate::doctor::walk::{CLIENT_PORT, Connection, Leg, Verdict};
use crate::model::Family;

/// How many of the addresses that rules name are tried, and how many interfaces.
const MOST_TRIES: usize = 16;
const DNS: u16 = 53;

/// Whether the same connection passes for an outside address that a rule names, or from another of
/// the host's networks.
pub fn admits_others(judge: &Judge, duty: &Duty, Fault { sample, walk, .. }: &Fault) -> bool {
    let field = match (duty.goal, walk.leg()) {
        (Goal::Published, Leg::Request) => Field::Source,
        (Goal::Outside, Leg::Request) => Field::Destination,
        _ => return false,
    };
    let (topology, networks) = (judge.walker.topology, judge.node.networks().unwrap_or_default());
    let is_inner = |one: &&Interface| {
        owners::is_overlay(&one.name) || networks.iter().any(|network| network.has(one.index))
    };
    let (inner, outer): (Vec<_>, Vec<_>) = topology.interfaces.iter().partition(is_inner);
    let is_outside = |span: &Span| {
        let mut routes = inner.iter().flat_map(|one| one.routes(duty.family));
        !routes.any(|route| route.destination.overlaps(*span))
            && !topology.routing.is_local(span.middle(duty.family))
    };
    let from =
        |address, input| Connection { source: (address, CLIENT_PORT).into(), input, ..*sample };

    let mut others = Vec::new();
    for &(table, chain) in walk.entered.iter().filter(|(table, _)| table.name != b"nat") {
        for rule in judge.walker.rules(table, chain).unwrap_or_default() {
            let port = rule.asks(Field::DestinationPort).first();
            let port = port.map_or(sample.destination.port(), |span| to_port(span.first));
            // Name resolution alone is no way out.
            if rule.drops() || port == DNS || others.len() >= MOST_TRIES {
                continue;
            }
            let spans =
                named(judge, table, rule, field, duty.family).into_iter().filter(is_outside);
            others.extend(spans.map(|span| match field {
                Field::Source => from(span.middle(duty.family), None),
                _ => Connection { destination: (span.middle(duty.family), port).into(), ..*sample },
            }));
        }
    }
    let by_link = |link| Some(from(visitor(&judge.walker, link, duty.family)?, Some(link)));
    others.extend(
        outer.into_iter().filter(|_| field == Field::Source).filter_map(by_link).take(MOST_TRIES),
    );
    let mut walks = others.iter().map(|other| judge.walk(other, &[]));
    walks.any(|again| again.verdict == Verdict::Accept && again.translated[1] == walk.translated[1])
}

/// The addresses that a rule asks for. Of a set, the first few.
fn named(
    judge: &Judge,
    table: &TableRules,
    rule: &Rule,
    field: Field,
    family: Family,
) -> Vec<Span> {
    let sets = rule.tests().filter_map(|(test, _)| match test {
        Test::InSet(lookup) if lookup.keys[0].0 == Value::Field(field) => {
            judge.walker.sets.native(table, &lookup.set)
        }
        Test::InIpset { index, sources, .. } if (sources & 2 != 0) == (field == Field::Source) => {
            judge.walker.sets.ipset(*index)
        }
        _ => None,
    });
    let address =
        |key: &[u8]| number(&key[..key.len().min(if family == Family::Ip { 4 } else { 16 })]);
    let span =
        |element: &Element| Span { first: address(&element.first), last: address(&element.last) };
    let mut spans = rule.asks(field).to_vec();
    sets.for_each(|set| spans.extend(set.elements.iter().take(4).map(span)));
    spans
}
