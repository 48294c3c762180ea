//! Signs that an operator's allow list does not do what it was written to do.

use super::{Goal, Judge, Requirement, policy};
use crate::doctor::asked;
use crate::ruleset::{
    Field, Place, Rule, RuleVerdict, Span, Statement, Test, from_byte, from_port, hook, number,
};
use crate::walk::{Cause, Connection, Leg, Walk};

#[derive(Clone, Copy, PartialEq)]
pub enum Slip {
    /// The rule drops all that is not in a set, and that is empty.
    EmptySet,
    /// A rule admits the published port, but forwarded packets have the container's own.
    PortBeforeNat,
}

impl Slip {
    pub fn of<'a>(
        judge: &Judge<'a>,
        requirement: &Requirement,
        sample: &Connection,
        walk: &Walk<'a>,
    ) -> Option<Self> {
        let may_be_listed =
            matches!(requirement.goal, Goal::Published | Goal::NodePort | Goal::Outside);
        let is_refused = walk.cause == Cause::Rule && walk.leg() == Leg::Request;
        if !may_be_listed || !is_refused || policy::is_owners_policy(judge, requirement, walk) {
            return None;
        }
        if excepts_nobody(judge, walk.place()?) {
            return Some(Self::EmptySet);
        }
        let new_port = walk.translated[1].filter(|_| walk.hook() == Some(hook::FORWARD))?.port();
        let mut rules = policy::rules_ahead(judge, walk);
        rules.any(|rule| admits_old_port(rule, sample, new_port)).then_some(Self::PortBeforeNat)
    }
}

/// A set whose elements expire, or that rules fill, as for port knocking, is empty most of the time.
fn excepts_nobody(judge: &Judge, drop: Place) -> bool {
    let is_empty = |statement: &Statement| {
        let set = asked::searched(&judge.walker, drop, statement);
        matches!(statement, Statement::Unless(_))
            && set.is_some_and(|(set, _)| set.elements.is_empty() && !set.is_dynamic)
    };
    let fills_a_set =
        |rule: &Rule| rule.statements.iter().any(|one| matches!(one, Statement::Update(_)));
    drop.has(|rule| rule.statements.iter().any(is_empty)) && !drop.table.rules().any(fills_a_set)
}

/// Whether a rule would admit `sample`, by nothing but its protocol, input and port, if that were not translated.
fn admits_old_port(rule: &Rule, sample: &Connection, new_port: u16) -> bool {
    let fits = |(test, is_negated): (&Test, bool)| {
        let has = |field, value| test.spans(field).iter().any(|span| span.contains(value));
        !is_negated
            && (has(Field::Protocol, from_byte(sample.protocol))
                || sample.input.is_some_and(|link| has(Field::Input, number(&link.name)))
                || !test.spans(Field::DestinationPort).is_empty())
    };
    let ports = rule.asks(Field::DestinationPort);
    let is_old_port = |span: &Span| {
        span.contains(from_port(sample.destination.port())) && span.bits() == u16::BITS
    };
    matches!(rule.verdict, RuleVerdict::Accept | RuleVerdict::Return)
        && rule.tests().all(fits)
        && ports.iter().any(is_old_port)
        && !ports.iter().any(|span| span.contains(from_port(new_port)))
}
