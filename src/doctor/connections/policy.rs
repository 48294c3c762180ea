//! Telling a fault from a policy.
//!
//! A rule that singles traffic out is taken to be intended, and so are a network policy and an allow
//! list. A rule or a chain's policy that drops whatever is left is not.

use std::ptr;

use super::plan::OUTER_PORTS;
use super::{Fault, Goal, Judge, Requirement};
use crate::doctor::asked;
use crate::doctor::owners::{self, docker, firewalld, kubelet};
use crate::model::Family;
use crate::ruleset::{Field, Place, Rule, RuleVerdict, Span, Test, Topology, from_port};
use crate::walk::{HostChange, Leg, Walk};

/// Whether the rule that ends a walk looks intended by itself.
pub fn is_meant<'a>(judge: &Judge<'a>, requirement: &Requirement, walk: &Walk<'a>) -> bool {
    let names_port = |at: Place| at.has(|rule| !rule.asks(Field::DestinationPort).is_empty());
    is_owners_policy(judge, requirement, walk)
        || match (requirement.goal, walk.leg()) {
            // A host may close itself to its containers.
            (Goal::HostToContainer, _) => true,
            // A rule that denies one member also drops its replies to the others.
            (Goal::Neighbour, Leg::Reply) => is_aimed(walk),
            // Nobody means to let a request pass and then drop the rest of its connection.
            (_, Leg::Reply | Leg::Established) => false,
            _ if requirement.is_vital() || ends_in_dockers_ports(walk) => false,
            (Goal::Kubelet, _) => walk.stack().any(names_port) || restricts_kubelet(judge, walk),
            _ => is_aimed(walk) && !is_collateral(judge, requirement, walk),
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
    // Docker drops what goes to unpublished ports, so for a published one or a reply it has lost a rule.
    let is_for_port = matches!(requirement.goal, Goal::Published | Goal::Forward);
    let has_lost_rule = (is_for_port || walk.leg() != Leg::Request) && ends_in_dockers_ports(walk);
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

/// Whether all that the dropping rule picks is a range of which the network is only a part, as in a
/// filter for bogons, or a port that a service happens to use. One in Docker's chain for the operator
/// is about containers all the same.
pub fn is_collateral<'a>(judge: &Judge<'a>, requirement: &Requirement, walk: &Walk<'a>) -> bool {
    const ADDRESSES: [Field; 2] = [Field::Source, Field::Destination];
    let Some((drop, (_, rule))) = walk.place().and_then(|at| Some((at, at.rule?))) else {
        return false;
    };
    let picks_party = |(test, _): (&Test, bool)| {
        test.reads(&|field| ADDRESSES.contains(&field) || field.is_interface())
    };
    if requirement.goal == Goal::Service
        && !walk.stack().any(|at| at.has(|rule| rule.tests().any(picks_party)))
    {
        return is_aimed(walk);
    }
    let picks_more = |(test, is_negated): (&Test, bool)| {
        test.reads(&|field| match is_negated {
            true => ADDRESSES.contains(&field),
            false => field.is_interface() || field == Field::DestinationPort,
        })
    };
    let subnets = requirement.network.links.iter().flat_map(|link| link.addresses(walk.family));
    let is_wider = |span: &Span| {
        subnets.clone().any(|own| span.overlaps(own.subnet) && span.bits() < own.subnet.bits())
    };
    let has_wider =
        |field| asked::values(&judge.walker, drop, rule, field, usize::MAX).iter().any(is_wider);
    !walk
        .stack()
        .any(|at| docker::is_user_chain(at.chain) || at.has(|rule| rule.tests().any(picks_more)))
        && ADDRESSES.into_iter().any(has_wider)
}

/// Whether a rule forwards a port to a server here, whoever connects to whom. It was meant for the
/// uplink, and takes the containers' own connections too. So does a redirect for a web server that does not run
/// as root, unless it is to a port that transparent proxies use.
pub fn is_careless_forward(topology: &Topology, rule: &Rule, family: Family) -> bool {
    /// Those of Squid, Privoxy, Tor, Clash and redsocks.
    const PROXY_PORTS: [u16; 8] = [3128, 3129, 3130, 8118, 9040, 7892, 7893, 12345];
    let is_port = |field| matches!(field, Field::Family | Field::Protocol | Field::DestinationPort);
    let is_to_member =
        rule.destination(family).is_some_and(|to| !topology.homes(to.ip()).is_empty());
    let ports = owners::port_of(rule).map(|(_, port)| port).zip(rule.redirect_port());
    (is_to_member
        || ports
            .is_some_and(|(from, to)| OUTER_PORTS.contains(&from) && !PROXY_PORTS.contains(&to)))
        && rule.tests().all(|(test, _)| test.reads(&is_port))
}

/// Whether a firewall drops a network's connection without knowing of the network: none of its rules
/// on the way names the network's interface or the connection's source.
pub fn overlooks<'a>(judge: &Judge<'a>, requirement: &Requirement, walk: &Walk<'a>) -> bool {
    let is_own_name = |span: &Span| requirement.network.patterns.contains(&span.to_pattern());
    let subnets = requirement.network.links.iter().flat_map(|link| link.addresses(walk.family));
    let is_own_subnet = |span: &Span| subnets.clone().any(|own| own.subnet.overlaps(*span));
    let admits_some = |rule: &Rule| {
        let mut names = rule.asks(Field::Input).iter().chain(rule.asks(Field::Output));
        !rule.drops()
            && (names.any(is_own_name) || rule.asks(Field::Source).iter().any(is_own_subnet))
    };
    !is_aimed(walk) && !rules_ahead(judge, walk).any(|at| at.has(admits_some))
}

/// Whether a firewall admits anything by its port or its destination, and not only whole interfaces.
pub fn chooses_servers<'a>(judge: &Judge<'a>, walk: &Walk<'a>) -> bool {
    let is_servers =
        |field| matches!(field, Field::Destination | Field::DestinationPort | Field::Tuple { .. });
    let chooses = |rule: &Rule| {
        rule.tests().any(|(test, _)| test.reads(&is_servers))
            || rule.statements.iter().any(|one| one.lookup().is_some())
    };
    rules_ahead(judge, walk).any(|at| at.has(chooses))
}

/// The rules of the dropping table that a connection has come past, or may have.
pub(super) fn rules_ahead<'a>(
    judge: &Judge<'a>,
    walk: &Walk<'a>,
) -> impl Iterator<Item = Place<'a>> {
    let drop = walk.place();
    let is_in_table = move |at: &&Place| drop.is_some_and(|drop| ptr::eq(at.table, drop.table));
    walk.entered.iter().filter(is_in_table).flat_map(|&place| {
        let exit = walk.stack().find(|at| ptr::eq(at.chain, place.chain)).and_then(|at| at.rule);
        let rules = judge.walker.rules(place).unwrap_or_default();
        let ahead = rules.iter().enumerate().take(exit.map_or(usize::MAX, |(index, _)| index));
        ahead.map(move |rule| Place { rule: Some(rule), ..place })
    })
}

/// Whether the firewall opens kubelet's port to some addresses, and so has chosen who may use it.
fn restricts_kubelet<'a>(judge: &Judge<'a>, walk: &Walk<'a>) -> bool {
    rules_ahead(judge, walk).filter_map(|at| at.rule).any(|(_, rule)| {
        let has_port = |span: &Span| span.contains(from_port(kubelet::PORT));
        rule.verdict == RuleVerdict::Accept
            && !rule.asks(Field::Source).is_empty()
            && rule.asks(Field::DestinationPort).iter().any(has_port)
    })
}

fn ends_in_dockers_ports(walk: &Walk) -> bool {
    walk.place().is_some_and(|place| docker::is_ports_chain(place.chain))
}
