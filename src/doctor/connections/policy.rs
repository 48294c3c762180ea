//! Telling a fault from a policy.
//!
//! A rule that singles traffic out is taken to be intended, and so are a network policy and an allow
//! list. A rule or a chain's policy that drops whatever is left is not.

use super::{Fault, Goal, Judge, Requirement};
use crate::doctor::owners::{self, docker, firewalld};
use crate::ruleset::{Field, Place, Rule, Span, Test};
use crate::walk::{HostChange, Leg, Walk};

/// Whether the rule that ends a walk looks intended by itself.
pub fn is_meant(judge: &Judge, requirement: &Requirement, walk: &Walk) -> bool {
    let names_port = |at: Place| at.has(|rule| !rule.asks(Field::DestinationPort).is_empty());
    is_owners_policy(judge, requirement, walk)
        || match (requirement.goal, walk.leg()) {
            // A rule that denies one member also drops its replies to the others.
            (Goal::Neighbour, Leg::Reply) => is_aimed(walk),
            // Nobody means to let a request pass and then drop the rest of its connection.
            (_, Leg::Reply | Leg::Established) => false,
            _ if requirement.is_vital() || ends_in_dockers_ports(walk) => false,
            (Goal::Kubelet, _) => walk.stack().any(names_port),
            _ => is_aimed(walk),
        }
}

/// Whether a policy would stop it even without the chain that drops it, as on an internal network.
pub fn is_denied_anyway<'a>(
    judge: &Judge<'a>,
    requirement: &Requirement,
    fault: &Fault<'a>,
) -> bool {
    let Some(base) = fault.dropped_by().and(fault.walk.stack().last()) else { return false };
    let without = judge.with(&[HostChange::Without(base.chain)]);
    is_owners_policy(judge, requirement, &without.walk(&fault.sample))
}

/// Whether a network policy drops it, or an engine that keeps its networks apart.
pub fn is_owners_policy(judge: &Judge, requirement: &Requirement, walk: &Walk) -> bool {
    // Docker drops what goes to unpublished ports, so for a published one it has lost a rule.
    let has_lost_rule = requirement.goal == Goal::Published && ends_in_dockers_ports(walk);
    let is_policy = |at: Place| owners::is_policy(at.table, at.chain, judge.is_live(at.table));
    !has_lost_rule && walk.stack().any(is_policy)
}

/// Whether the dropping rule, or a jump that led to it, picks an address, a port or an interface.
pub fn is_aimed(walk: &Walk) -> bool {
    // firewalld picks every zone by its interfaces, the default one too.
    let is_zoned = walk.place().is_some_and(|place| firewalld::runs_in(place.table));
    let picks = |(test, is_negated): (&Test, bool)| {
        test.reads(&|field| match field {
            Field::Source | Field::Destination | Field::DestinationPort => true,
            _ => field.is_interface() && !is_negated && !is_zoned,
        })
    };
    let depth = if is_zoned { 1 } else { usize::MAX };
    walk.stack().take(depth).any(|place| place.has(|rule| rule.tests().any(picks)))
}

/// Whether a firewall drops a network's connection without knowing of the network: none of its rules
/// on the way names the network's interface or the connection's source.
pub fn overlooks(judge: &Judge, requirement: &Requirement, walk: &Walk) -> bool {
    let Some(drop) = walk.place().filter(|_| !is_aimed(walk)) else { return false };
    let is_own_name = |span: &Span| requirement.network.patterns.contains(&span.to_pattern());
    let subnets = requirement.network.links.iter().flat_map(|link| link.addresses(walk.family));
    let is_own_subnet = |span: &Span| subnets.clone().any(|own| own.subnet.overlaps(*span));
    let admits_some = |rule: &Rule| {
        let mut names = rule.asks(Field::Input).iter().chain(rule.asks(Field::Output));
        !rule.drops()
            && (names.any(is_own_name) || rule.asks(Field::Source).iter().any(is_own_subnet))
    };
    let chains = walk.entered.iter().filter(|place| std::ptr::eq(place.table, drop.table));
    !chains.flat_map(|&place| judge.walker.rules(place)).flatten().any(admits_some)
}

fn ends_in_dockers_ports(walk: &Walk) -> bool {
    walk.place().is_some_and(|place| docker::is_ports_chain(place.chain))
}
