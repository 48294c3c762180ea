//! Single published ports whose IPv4 nat rule is gone or out of date, as after saved rules were restored.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use super::{PORTS_CHAIN, nat_table, publishes};
use crate::capture::Captured;
use crate::capture::docker::PublishedPort;
use crate::doctor::Node;
use crate::doctor::owners::port_of;
use crate::model::Family;
use crate::ruleset::{Effect, Field, Rule, RuleVerdict, Span, TableRules, to_address};

/// A container on an overlay may be published by this bridge, which its record leaves out.
const SWARM_BRIDGE: &str = "docker_gwbridge";

#[derive(Default)]
pub struct Losses<'a> {
    /// The containers' ports to which no rule leads.
    pub untranslated: BTreeSet<SocketAddr>,
    /// The ports whose rule leads somewhere else, and where.
    pub misled: Vec<(&'a PublishedPort, SocketAddr)>,
}

pub fn losses<'a>(node: &'a Node) -> Captured<Losses<'a>> {
    let mut losses = Losses::default();
    let Some(nat) = nat_table(node, Family::Ip)? else { return Ok(losses) };
    // By the protocol and the host's port.
    let mut servers = HashMap::<_, Vec<_>>::new();
    // The ports that a rule has taken at every address. No later rule counts for those.
    let mut taken = HashSet::new();
    let mut translated = HashSet::new();
    let chains = nat.chains.iter().filter(|chain| publishes(nat, chain));
    for rule in chains.flat_map(|chain| &chain.rules) {
        let Some((port, server)) = port_of(rule).zip(rule.destination(Family::Ip)) else {
            continue;
        };
        translated.insert(server);
        if !taken.contains(&port) {
            servers.entry(port).or_default().push(server);
        }
        let names_address = [Field::Source, Field::Destination].map(|field| rule.asks(field));
        taken.extend(names_address.concat().is_empty().then_some(port));
    }
    let topology = node.topology()?;
    let exists = |server: &SocketAddr| !topology.homes(server.ip()).is_empty();
    let swarms = topology.named(SWARM_BRIDGE.as_bytes());
    let is_in_swarm =
        |server: &SocketAddr| swarms.is_some_and(|bridge| bridge.is_in_subnet(server.ip()));
    // The report's last line says if Docker's list could not be read.
    for port in node.docker_ports().iter().flatten().filter(|port| port.on_host.is_ipv4()) {
        let Some(own) = port.in_container.iter().copied().find(exists) else { continue };
        match servers.get(&(port.protocol, port.on_host.port())) {
            Some(all) if all.iter().any(|to| port.in_container.contains(to) || is_in_swarm(to)) => {
            }
            Some(all) => losses.misled.push((port, all[0])),
            None => _ = losses.untranslated.insert(own),
        }
    }
    let admitted = admitted_ports(node, nat)?.into_iter();
    losses.untranslated.extend(admitted.filter(|port| !translated.contains(port) && exists(port)));
    Ok(losses)
}

/// The containers' ports that its filter chain admits. It writes a nat rule with each, except on a routed
/// network, which it does not masquerade.
fn admitted_ports(node: &Node, nat: &TableRules) -> Captured<Vec<SocketAddr>> {
    let filter = node.table(Family::Ip, "filter")?.and_then(|table| table.chain(PORTS_CHAIN));
    let masquerades = nat.rules().filter(|rule| rule.effect() == Effect::Snat);
    let addresses = node.interfaces()?.iter().flat_map(|link| &link.addresses);
    let is_subnet = |span: &&Span| addresses.clone().any(|own| own.subnet == **span);
    let sources = masquerades.flat_map(|rule| rule.asks(Field::Source));
    let masqueraded = Vec::from_iter(sources.filter(is_subnet));
    let admitted = |rule: &Rule| {
        // The rules for `--link` name a source.
        let is_for_all = rule.verdict == RuleVerdict::Accept && rule.asks(Field::Source).is_empty();
        let container = to_address(Family::Ip, rule.asks(Field::Destination).first()?.first);
        let (_, port) = port_of(rule)?;
        (is_for_all && masqueraded.iter().any(|span| span.has(container)))
            .then_some((container, port).into())
    };
    Ok(filter.into_iter().flat_map(|chain| &chain.rules).filter_map(admitted).collect())
}
