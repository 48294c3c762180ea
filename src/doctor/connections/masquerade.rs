//! Whether a masquerade is missing. Routed pods need none, so there must be a sign that one is meant.

use std::net::{IpAddr, SocketAddr};

use super::{Fault, Flaw, Judge, Requirement};
use crate::capture::Captured;
use crate::doctor::networks::{Member, NetworkKind};
use crate::doctor::owners::{self, cni_plugins, docker, podman};
use crate::ruleset::{Effect, Field, Place, Rule, RuleVerdict, Span, TableRules, number};
use crate::walk::{self, Connection, Walk};

fn is_from(rule: &Rule, source: IpAddr) -> bool {
    rule.asks(Field::Source).iter().any(|span| span.has(source))
}

/// `walk` is that of `sample`, whose first packet has left for the outside.
pub fn check<'a>(
    judge: &Judge<'a>,
    requirement: &Requirement<'a>,
    sample: &Connection<'a>,
    walk: &Walk<'a>,
) -> Captured<Option<Fault<'a>>> {
    let source = sample.source.ip();
    let fault = |flaw| Some(Fault { flaw, sample: *sample, walk: walk.clone() });
    let nat = judge.node.table(requirement.family, "nat")?;
    let shows_masquerade =
        nat.is_some_and(|nat| nat.chains.iter().any(owners::is_masquerade_chain));
    let is_dockers =
        requirement.network.kind == NetworkKind::Docker && nat.is_some_and(docker::has_ports_chain);
    // An operator who routes the network names it in a rule ahead of the owner's masquerade.
    let exempts = |rule: &Rule| {
        matches!(rule.verdict, RuleVerdict::Accept | RuleVerdict::Return) && is_from(rule, source)
    };
    let is_exemption =
        |at: Place| at.table.name == b"nat" && at.chain.name == b"POSTROUTING" && at.has(exempts);
    if walk.places().any(is_exemption) || walk.translated[1].is_some() {
        return Ok(None);
    }
    let snat = walk.rule_with(Effect::Snat);
    if is_dockers
        && snat.is_none()
        && walk.place().is_some_and(|at| docker::is_guard(at, requirement.family))
    {
        return Ok(fault(Flaw::NoMasquerade));
    }
    if !matches!(source, IpAddr::V4(address) if address.is_private()) {
        return Ok(None);
    }
    if let Some(member) = nat.and_then(|nat| left_out(judge, requirement, nat)) {
        let source = (member.address, sample.source.port()).into();
        let sample = Connection { source, input: Some(member.link), ..*sample };
        let walk = judge.walk(&sample, &[]);
        if walk.verdict == walk::Verdict::Accept && walk.rule_with(Effect::Snat).is_none() {
            return Ok(Some(Fault { flaw: Flaw::NoMasquerade, sample, walk }));
        }
    }
    if let Some(place) = snat {
        let is_foreign = |new: &SocketAddr| !judge.walker.topology.routing.is_local(new.ip());
        return Ok(walk.translated[0]
            .filter(is_foreign)
            .and_then(|_| fault(Flaw::StaleSnat(place))));
    }
    let is_missing = match requirement.network.kind {
        _ if is_dockers => {
            // Only a network that the user made can do without, and then docker0's rule is there.
            let is_for_network = |rule: &Rule| {
                rule.effect() == Effect::Snat
                    && rule.asks(Field::Source).iter().any(|span| span.bits() < 32)
            };
            let has_another = nat.is_some_and(|nat| nat.rules().any(is_for_network));
            (requirement.network.patterns[0] == docker::DEFAULT_BRIDGE.as_bytes() || !has_another)
                && docker::masquerades(judge.node)?
        }
        NetworkKind::Podman if podman::is_default_bridge(&requirement.network.patterns[0]) => true,
        NetworkKind::Pods if shows_masquerade => true,
        _ => {
            let mut tables =
                judge.walker.tables.iter().filter(|table| table.sees(requirement.family));
            tables.any(|table| judge.is_live(table) && has_idle_rule(judge, table, source))
        }
    };
    Ok(if is_missing { fault(Flaw::NoMasquerade) } else { None })
}

/// The CNI plugins masquerade each pod by a jump of its own. This is one that lacks what others have.
fn left_out<'a>(
    judge: &Judge<'a>,
    requirement: &Requirement<'a>,
    nat: &TableRules,
) -> Option<Member<'a>> {
    let jumps = cni_plugins::masquerade_jumps(nat);
    let has_jump = |member: &Member| jumps.iter().any(|rule| is_from(rule, member.address));
    let members = requirement.network.members(judge.walker.topology, requirement.family);
    let without = members.iter().find(|member| member.is_real && !has_jump(member));
    without.copied().filter(|_| members.iter().any(has_jump))
}

/// Whether a rule would masquerade `source`, but nothing jumps to its chain, or the interface that it
/// names does not exist.
fn has_idle_rule(judge: &Judge, table: &TableRules, source: IpAddr) -> bool {
    let interfaces = &judge.walker.topology.interfaces;
    let exists = |span: &Span| interfaces.iter().any(|one| span.contains(number(&one.name)));
    let is_for_source = |rule: &&Rule| {
        is_from(rule, source)
            && rule.effect() == Effect::Snat
            && rule.asks(Field::Destination).is_empty()
    };
    table.chains.iter().enumerate().any(|(index, chain)| {
        // A native chain may be entered by a verdict map.
        let is_entered = || {
            chain.hook.is_some()
                || table.iptables().is_none()
                || table.rules().any(|rule| rule.target() == Some(index))
        };
        let mut rules = chain.rules.iter().filter(is_for_source);
        rules.any(|rule| !rule.asks(Field::Output).iter().all(exists) || !is_entered())
    })
}
