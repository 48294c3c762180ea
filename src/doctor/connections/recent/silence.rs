//! A connection that this host lets pass, and that got no answer. Its server may just be down. So something
//! is blamed only if it sets the connection apart, and no other that shares it is being answered.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::{Explanation, Tried, is_private};
use crate::capture::Captured;
use crate::capture::network::attempts::{Attempt, Progress};
use crate::capture::network::unmodelled;
use crate::doctor::connections::{Fault, Flaw};
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners;
use crate::ruleset::{Effect, Interface, Span, from_address, link_names};
use crate::walk::{self, Arrival, Connection};

/// A subnet on one link that is wider than this more likely has a wrong mask.
const WIDEST_SUBNET_BITS: u32 = 16;

pub(super) fn explanation(tried: &Tried) -> Captured<Option<Explanation>> {
    let Some(arrival) = tried.walk.packet.server else { return Ok(None) };
    if tried.attempt.progress == Progress::HalfOpen {
        return Ok(reply_astray(tried));
    }
    let outer = tried.judge.node.outer_interfaces(&|_| true)?;
    let Some(link) = outer.into_iter().find(|link| link.index == arrival.link.index) else {
        return Ok(None);
    };
    let server = tried.attempt.server;
    let by_operator =
        tried.walk.rule_with(Effect::Dnat).filter(|at| owners::is_operators(at.table, at.chain));
    if let Some(by) =
        by_operator.filter(|_| !is_any_answered(tried, |other| other.server == server))
    {
        let advice = "If that server is up, see that its replies come back through this host.";
        let reason = format!("{by} sends it to {server}, which does not answer");
        return Ok(Some(Explanation::new(reason, advice)));
    }
    let Some(home) = tried.home.filter(|_| !is_to_other_node(tried)) else { return Ok(None) };
    let way = |ip| tried.judge.walker.route_to(ip).map(|route| (route.interface, route.gateway));
    let own_way = way(server.ip());
    let goes_same_way = |other: &Attempt| {
        other.new_source == tried.attempt.new_source
            && (other.client.ip() == tried.attempt.client.ip()
                || home.is_in_subnet(other.client.ip()))
            && way(other.server.ip()) == own_way
    };
    if is_any_answered(tried, goes_same_way) {
        return Ok(None);
    }
    let is_links = |source| link.addresses.iter().any(|own| own.ip == source);
    Ok(match (tried.attempt.new_source, tried.walk.rule_with(Effect::Snat)) {
        (None, _) if lacks_masquerade(tried) => Some(not_masqueraded(tried)),
        (Some(source), Some(by)) if !is_links(source) => Some(Explanation::new(
            format!(
                "{by} gives it the source {source}, which is not {link}'s, and no reply comes to that"
            ),
            "Correct the rule, or use a masquerade, which takes the interface's own address.",
        )),
        _ => {
            let failing = tried.all.iter().filter(|other| other.progress == Progress::Unanswered);
            let failing = Vec::from_iter(failing.filter(|other| goes_same_way(other)));
            dead_way(tried, link, arrival, &failing)?
        }
    })
}

pub(super) fn not_masqueraded(tried: &Tried) -> Explanation {
    let reason = match Fault::new(Flaw::NoMasquerade, &tried.sample, tried.walk.clone()).bypass() {
        Some(by) => format!("{by} keeps it from its masquerade"),
        None => "no rule masquerades it".into(),
    };
    Explanation::new(
        format!("{reason}, and no reply finds its way back"),
        "Masquerade it, or have the network and this host pass replies straight to the containers.",
    )
}

/// Whether it leaves with a private address, where the same client's way to the internet is masqueraded,
/// or to the internet itself.
fn lacks_masquerade(tried: &Tried) -> bool {
    let destination = (walk::outside(tried.walk.family), tried.attempt.asked.port()).into();
    let is_masqueraded = || {
        let usual = tried.judge.walk(&Connection { destination, ..tried.sample });
        usual.rule_with(Effect::Snat).is_some()
    };
    is_private(tried.attempt.client.ip())
        && (!is_private(tried.attempt.server.ip()) || is_masqueraded())
}

/// Another node's pods come and go, and that node may be down.
fn is_to_other_node(tried: &Tried) -> bool {
    let client = tried.attempt.client.ip();
    let cluster = Span::around(from_address(client), if client.is_ipv4() { 16 } else { 48 });
    let networks = tried.judge.node.networks().into_iter().flatten();
    let mut pods = networks.filter(|network| network.kind == NetworkKind::Pods);
    pods.any(|network| tried.home.is_some_and(|home| network.has(home.index)))
        && (cluster.has(tried.attempt.server.ip()) || tried.walk.rule_with(Effect::Dnat).is_some())
}

/// `failing` has the connections that go the same way, of which none is answered.
fn dead_way(
    tried: &Tried,
    link: &Interface,
    Arrival { route, next_hop, .. }: Arrival,
    failing: &[&Attempt],
) -> Captured<Option<Explanation>> {
    let Some(route) = route else { return Ok(None) };
    let servers = |attempts: &mut dyn Iterator<Item = &&Attempt>| {
        HashSet::<IpAddr>::from_iter(attempts.map(|attempt| attempt.server.ip())).len()
    };
    let answered = tried.all.iter().filter(|other| other.progress == Progress::Answered);
    let &Attempt { client, asked, new_source, .. } = tried.attempt;
    let earlier =
        answered.clone().find(|other| other.client.ip() == client.ip() && other.asked == asked);
    let old_source =
        earlier.and_then(|earlier| earlier.new_source).filter(|&old| Some(old) != new_source);
    let answered = HashSet::<_>::from_iter(answered.map(|other| other.asked));
    let lost = servers(&mut failing.iter().filter(|attempt| answered.contains(&attempt.asked)));
    let is_permanent = next_hop.is_some_and(|gateway| link.permanent_neighbours.contains(&gateway));
    let is_own_subnet = link.addresses.iter().any(|own| own.subnet == route.destination)
        && route.destination.bits() >= WIDEST_SUBNET_BITS;
    let attached = unmodelled::on_interface(tried.judge.node.machine, link)?;
    let is_usual = (is_own_subnet || route.is_main_default() && next_hop.is_some())
        && !is_permanent
        && attached.is_none()
        && old_source.is_none();
    let is_dead = match is_usual {
        true => lost > 1,
        false => lost > 0 || servers(&mut failing.iter()) > 1,
    };
    let by = next_hop.map_or(", with no gateway".into(), |gateway| format!(", by {gateway}"));
    let by = if link_names::is_vpn(link) { "" } else { &by };
    let suspect = match (attached, new_source.zip(old_source)) {
        _ if is_permanent => {
            "; the gateway's neighbour entry is permanent, and may be out of date".into()
        }
        (_, Some((new, old))) => {
            format!("; it leaves from {new}, and was answered when it left from {old}")
        }
        (Some(what), _) => format!("; it also meets {what}"),
        _ => String::new(),
    };
    Ok(is_dead.then(|| {
        Explanation::new(
            format!("it takes {route} out of {link}{by}, and nothing that goes that way is answered{suspect}"),
            "See whether that route is still right, and whether what lies behind it is up.",
        )
    }))
}

/// A visitor's connection whose replies leave by another interface, where none such has come about.
fn reply_astray(tried: &Tried) -> Option<Explanation> {
    let &Attempt { client, asked, .. } = tried.attempt;
    let walker = &tried.judge.walker;
    let has_address = |link: &&Interface| link.addresses.iter().any(|own| own.ip == asked.ip());
    let entrance =
        walker.topology.interfaces.iter().find(has_address).filter(|_| tried.home.is_none())?;
    let (exit, _) = tried.walk.crossed.iter().rev().find(|(_, ends)| *ends == [asked, client])?;
    let way = |ip| walker.link_to(ip).map(|link| link.index);
    let is_alike = |other: &Attempt| {
        other.asked.ip() == asked.ip() && way(other.client.ip()) == way(client.ip())
    };
    (exit.index != entrance.index && entrance.name != b"lo" && !is_any_answered(tried, is_alike)).then(|| {
        Explanation::new(
            format!("it is for the address of {entrance}, but its replies leave by {exit}"),
            "Mark such connections with CONNMARK, and have an `ip rule` route their replies the way that they came.",
        )
    })
}

/// Whether some connection that `is_alike` has been answered, and has not failed since.
fn is_any_answered(tried: &Tried, is_alike: impl Fn(&Attempt) -> bool) -> bool {
    let failures = tried.all.iter().take_while(|one| one.progress <= Progress::HalfOpen);
    let mut latest_failures = HashMap::new();
    for failure in failures {
        latest_failures.entry((failure.client.ip(), failure.asked)).or_insert(failure.idle);
    }
    let still_holds = |one: &&Attempt| {
        latest_failures.get(&(one.client.ip(), one.asked)).is_none_or(|&idle| idle > one.idle)
    };
    tried.judge.spend(tried.all.len());
    tried
        .all
        .iter()
        .filter(|one| one.progress == Progress::Answered)
        .filter(still_holds)
        .any(is_alike)
}
