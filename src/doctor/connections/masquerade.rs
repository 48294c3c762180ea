//! Whether a masquerade is missing. Routed pods need none, so there must be a sign that one is meant.

use std::net::IpAddr;

use super::{Flaw, Judge, Requirement};
use crate::capture::Captured;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, cni_plugins, docker, flannel, podman};
use crate::model::Family;
use crate::ruleset::{Effect, Field, Place, Rule, RuleVerdict, Span, TableRules};
use crate::ruleset::{Value, number, to_port};
use crate::walk::{Connection, Walk};

/// A port stays taken for two minutes after its connection, so fewer allow about one a second to a server.
const FEWEST_SOURCE_PORTS: usize = 128;

/// What the rules of one family show of the masquerades that are meant. Finding it takes a pass over
/// every rule, so that is done once for all members.
pub struct Signs {
    /// A network plugin has its chain for masquerading pods.
    has_plugins_chain: bool,
    /// The sources of the rules that would masquerade, and that no packet can match.
    idle_sources: Vec<Span>,
}

impl Signs {
    pub fn of(judge: &Judge, family: Family) -> Captured<Self> {
        let nat = judge.node.table(family, "nat")?;
        let tables =
            judge.walker.tables.iter().filter(|table| table.sees(family) && judge.is_live(table));
        Ok(Self {
            has_plugins_chain: nat
                .is_some_and(|nat| nat.chains.iter().any(owners::is_masquerade_chain)),
            idle_sources: tables.flat_map(|table| idle_sources(judge, table)).collect(),
        })
    }
}

/// `walk` is that of `sample`, whose first packet has left for the outside.
pub fn flaw<'a>(
    judge: &Judge<'a>,
    requirement: &Requirement<'a>,
    sample: &Connection<'a>,
    walk: &Walk<'a>,
) -> Captured<Option<Flaw<'a>>> {
    let source = sample.source.ip();
    if walk.translated[1].is_some() || walk.places().any(|place| is_exemption(place, source)) {
        return Ok(None);
    }
    let is_private = matches!(source, IpAddr::V4(address) if address.is_private());
    if let Some(place) = walk.rule_with(Effect::Snat) {
        // An address of another subnet may be routed here.
        let topology = judge.walker.topology;
        let is_foreign = walk.translated[0].is_some_and(|new| {
            !topology.routing.is_local(new.ip())
                && topology.interfaces.iter().any(|link| link.is_in_subnet(new.ip()))
        });
        let links = judge.node.networks()?.iter().flat_map(|network| &network.links);
        let mut inner = links.flat_map(|link| &link.addresses);
        let is_inner = walk.translated[0].is_some_and(|new| inner.any(|own| own.ip == new.ip()));
        let few_ports = source_ports(place).filter(|&count| count < FEWEST_SOURCE_PORTS);
        return Ok((is_private && (is_foreign || is_inner))
            .then_some(Flaw::StaleSnat(place))
            .or(few_ports.map(|count| Flaw::FewPorts(place, count))));
    }
    let is_guarded = requirement.network.kind == NetworkKind::Docker
        && walk.place().is_some_and(|place| docker::is_guard(place, requirement.family));
    let is_missing = is_guarded || is_private && is_meant(judge, requirement, source)?;
    Ok(is_missing.then_some(Flaw::NoMasquerade))
}

/// How many source ports a rule translates to, if it names any.
fn source_ports(place: Place) -> Option<usize> {
    let nat = place.rule?.1.nat()?;
    let Some(Value::Constant(first)) = &nat.port else { return None };
    let first = to_port(number(first));
    Some((first..=nat.last_port.unwrap_or(first).max(first)).len())
}

/// An operator who routes the network names it in a rule ahead of the owner's masquerade.
fn is_exemption(place: Place, source: IpAddr) -> bool {
    let exempts = |rule: &Rule| {
        matches!(rule.verdict, RuleVerdict::Accept | RuleVerdict::Return) && is_from(rule, source)
    };
    place.table.name == b"nat" && place.chain.name == b"POSTROUTING" && place.has(exempts)
}

fn is_from(rule: &Rule, source: IpAddr) -> bool {
    rule.asks(Field::Source).iter().any(|span| span.has(source))
}

/// Whether the network's owner, or a rule, shows that `source` is meant to be masqueraded.
fn is_meant(judge: &Judge, requirement: &Requirement, source: IpAddr) -> Captured<bool> {
    let Requirement { network, family, .. } = *requirement;
    let node = judge.node;
    let nat = node.table(family, "nat")?;
    let signs = judge.masquerade_signs(family)?;
    let bridge = &network.patterns[0];
    let owner_shows_it = match network.kind {
        NetworkKind::Docker => match docker::nat_table(node, family)? {
            Some(table) => return docker::masquerades(node, table, bridge),
            None => false,
        },
        NetworkKind::Podman => podman::masquerades(node, bridge)?,
        NetworkKind::Pods => flannel::masquerades(node, source) || signs.has_plugins_chain,
        NetworkKind::Guests => false,
    };
    Ok(owner_shows_it
        || signs.idle_sources.iter().any(|span| span.has(source))
        || nat.is_some_and(|nat| is_left_out(judge, requirement, nat, source)))
}

/// The CNI plugins masquerade each pod by a jump of its own. Whether this one lacks what others have.
fn is_left_out(judge: &Judge, requirement: &Requirement, nat: &TableRules, source: IpAddr) -> bool {
    let jumps = cni_plugins::masquerade_jumps(nat);
    let has_jump = |address| jumps.iter().any(|rule| is_from(rule, address));
    if jumps.is_empty() || has_jump(source) {
        return false;
    }
    let members = requirement.network.members(judge.walker.topology, requirement.family);
    members.iter().any(|member| member.is_real && has_jump(member.address))
}

/// The sources of the masquerades to which nothing jumps, or whose interface does not exist.
fn idle_sources(judge: &Judge, table: &TableRules) -> Vec<Span> {
    let interfaces = &judge.walker.topology.interfaces;
    let exists = |span: &Span| interfaces.iter().any(|one| span.contains(number(&one.name)));
    let masquerades =
        |rule: &&Rule| rule.effect() == Effect::Snat && rule.asks(Field::Destination).is_empty();
    let targets = table.all_targets();
    let mut sources = Vec::new();
    for (index, chain) in table.chains.iter().enumerate() {
        // A native chain may be entered by a verdict map.
        let is_entered =
            chain.hook.is_some() || table.iptables().is_none() || targets.contains(&index);
        for rule in chain.rules.iter().filter(masquerades) {
            if !is_entered || !rule.asks(Field::Output).iter().all(exists) {
                sources.extend(rule.asks(Field::Source));
            }
        }
    }
    sources
}
