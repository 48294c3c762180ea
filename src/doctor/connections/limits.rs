//! Limits on rates, open connections and bytes. Their state is not read, but a rule's counter shows
//! whether one has ever been reached.

use std::ptr;

use super::Judge;
use crate::ruleset::{Field, Place, Rule, Test, from_port, hook};
use crate::walk::{Cause, Connection, Walk};

/// The walk of `sample` over the limit at which `walk` stopped, if that limit has dropped packets. One
/// that is there for floods counts only if no visitor can have reached it.
pub fn reached_by<'a>(judge: &Judge<'a>, sample: &Connection, walk: &Walk<'a>) -> Option<Walk<'a>> {
    let (limit, (_, rule)) = walk.place().and_then(|at| Some((at, at.rule?)))?;
    let mut over = judge.clone();
    over.walker.is_over_rates = Some(true);
    let over = over.walk(sample);
    let drop = over.place().filter(|_| over.cause == Cause::Rule)?;
    // A drop with other conditions counts other packets too.
    let counts_only_these = |own: &Rule| conditions(own).eq(conditions(rule));
    let is_reached = ptr::eq(drop.chain, limit.chain)
        && drop.has(|own| own.has_counted == Some(true) && counts_only_these(own));
    let is_for_floods =
        rule.tests().any(|(test, _)| matches!(test, Test::Rate { is_for_floods: true, .. }));
    let picks_sender = |at: Place| {
        at.has(|own| [Field::Source, Field::Input].iter().any(|&field| !own.asks(field).is_empty()))
    };
    let meets_no_visitor =
        || over.stack().any(picks_sender) || is_for_unserved_port(judge, rule, walk);
    let is_for_members = || judge.home(sample.source.ip()).is_some() && meets_no_visitor();
    (is_reached && (!is_for_floods || is_for_members())).then_some(over)
}

/// Whether a rule on the forward hook names ports to which nothing is translated.
fn is_for_unserved_port(judge: &Judge, rule: &Rule, walk: &Walk) -> bool {
    let ports = rule.asks(Field::DestinationPort);
    let mut rules =
        judge.walker.tables.iter().flat_map(|table| table.rules()).inspect(|_| judge.spend(1));
    let serves = |other: &Rule| {
        let server = other.destination(walk.family);
        server
            .is_some_and(|server| ports.iter().any(|span| span.contains(from_port(server.port()))))
    };
    walk.hook() == Some(hook::FORWARD) && !ports.is_empty() && !rules.any(serves)
}

fn conditions(rule: &Rule) -> impl Iterator<Item = (&Test, bool)> {
    rule.tests().filter(|(test, _)| !matches!(test, Test::Rate { .. }))
}
