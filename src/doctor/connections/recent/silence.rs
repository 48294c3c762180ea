//! A connection that this host lets pass, and that got no answer. Its server may just be down. So something
//! is blamed only if it sets the connection apart, and no other that shares it is being answered.

use std::collections::HashSet;

use super::{Explanation, Tried, is_private};
use crate::capture::Captured;
use crate::capture::network::attempts::{Attempt, Progress};
use crate::capture::network::unmodelled;
use crate::doctor::connections::{Fault, Flaw};
use crate::doctor::networks::{self, NetworkKind};
use crate::doctor::owners;
use crate::ruleset::{Effect, Interface, Route, RouteName, Span, family_of, link_names};
use crate::walk::Arrival;

/// A subnet on one link that is wider than this more likely has a wrong mask.
const WIDEST_SUBNET_BITS: u32 = 16;

/// How many servers on one way do not answer.
#[derive(Clone, Copy)]
struct Silent {
    all: usize,
    /// Those that did a short while ago.
    newly: usize,
}

pub(super) fn explanation(tried: &Tried) -> Captured<Option<Explanation>> {
    let Tried { judge, history, attempt, walk, .. } = tried;
    if attempt.progress == Progress::HalfOpen {
        return Ok(reply_astray(tried));
    }
    let Some(arrival) = walk.packet.server else { return Ok(None) };
    let outer = judge.node.outer_interfaces(&|_| true)?;
    let Some(link) = outer.into_iter().find(|link| link.index == arrival.link.index) else {
        return Ok(None);
    };
    let own_fault = || idle_table(tried).or_else(|| not_on_link(tried, link, arrival));
    if let Some(found) = dead_forward(tried).or_else(|| tried.home.and_then(|_| own_fault())) {
        return Ok(Some(found));
    }
    let Some(silent) = silent_servers(tried) else { return Ok(None) };
    let was_masqueraded =
        history.last_answer(attempt).is_some_and(|last| last.new_source.is_some());
    // A private server may have a route back, and a router outside may masquerade.
    let is_cut_off = !is_private(attempt.server.ip()) && silent.all > 1;
    Ok(match (attempt.new_source, walk.rule_with(Effect::Snat)) {
        (None, _) if is_private(attempt.client.ip()) && (was_masqueraded || is_cut_off) => {
            Some(not_masqueraded(tried))
        }
        (Some(source), Some(by))
            if !link.has_address(source) && (silent.newly > 0 || silent.all > 1) =>
        {
            Some(Explanation::new(
                format!(
                    "{by} gives it the source {source}, which is not {link}'s, and no reply comes to that"
                ),
                "Correct the rule, or use a masquerade, which takes the interface's own address.",
            ))
        }
        _ => dead_way(tried, link, arrival, silent)?,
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

/// An operator's rule sends it to a server elsewhere. Anybody may try a forward to a machine that is off,
/// so a visitor counts only if this is new.
fn dead_forward(Tried { judge, history, attempt, walk, home, .. }: &Tried) -> Option<Explanation> {
    let by = walk.rule_with(Effect::Dnat).filter(|at| owners::is_operators(at.table, at.chain))?;
    let server = attempt.server;
    let has_changed = history
        .last_answer(attempt)
        .is_some_and(|last| last.server != server || last.new_source != attempt.new_source);
    let is_visitor = home.is_none() && !judge.walker.topology.routing.is_local(attempt.client.ip());
    ((!is_visitor || has_changed) && !history.any_works(|other| other.server == server)).then(
        || {
            let advice = "If that server is up, see that its replies come back through this host.";
            Explanation::new(format!("{by} sends it to {server}, which does not answer"), advice)
        },
    )
}

/// A table has a route for this very server, and no routing rule leads to that table.
fn idle_table(Tried { judge, attempt, .. }: &Tried) -> Option<Explanation> {
    let topology = judge.walker.topology;
    let is_used = |table| topology.routing.rules.iter().any(|rule| rule.table() == Some(table));
    // A VRF's table needs no rule of its own.
    let is_plain = |route: &Route| {
        topology.interface(route.interface).is_some_and(|link| link.master.is_none())
    };
    let is_idle = |route: &&Route| {
        route.destination.has(attempt.server.ip())
            && !route.is_default()
            && !is_used(route.table)
            && is_plain(route)
    };
    let routes = topology.routing.routes.iter().filter(|_| !topology.routing.rules.is_empty());
    let route =
        routes.filter(|route| route.family == family_of(attempt.server.ip())).find(is_idle)?;
    Some(Explanation::new(
        format!("{} is for its server, but no rule of `ip rule` looks that table up", route.name()),
        "Put the rule back. systemd-networkd deletes other programs' rules unless ManageForeignRoutingPolicyRules is off.",
    ))
}

/// Its server is sought on the link in vain, by a route that is no ordinary subnet's.
fn not_on_link(
    Tried { attempt, .. }: &Tried,
    link: &Interface,
    arrival: Arrival,
) -> Option<Explanation> {
    let server = attempt.server.ip();
    let route =
        arrival.route.filter(|&route| arrival.next_hop.is_none() && !is_own_subnet(link, route))?;
    // A route to one host says that it belongs there.
    let is_for_many = route.destination != Span::host(server);
    (is_for_many && link.silent_neighbours.contains(&server)).then(|| {
        Explanation::new(
            format!("{route} has {server} sought on {link} itself, where nothing answers for it"),
            "If that server lies behind a router, correct the address's prefix length, or give the route a gateway.",
        )
    })
}

fn is_own_subnet(link: &Interface, RouteName { destination, .. }: RouteName) -> bool {
    link.addresses.iter().any(|own| own.subnet == destination)
        && destination.bits() >= WIDEST_SUBNET_BITS
}

/// For the connections of the same network that go the same way, unless one of those works.
fn silent_servers(tried: &Tried) -> Option<Silent> {
    let Tried { judge, history, attempt, .. } = tried;
    let home = tried.home.filter(|&home| !is_to_other_node(tried, home))?;
    let way = history.way_to(attempt.server.ip());
    let goes_same_way = |other: &Attempt| {
        other.new_source == attempt.new_source
            && (other.client.ip() == attempt.client.ip() || home.is_in_subnet(other.client.ip()))
            && history.way_to(other.server.ip()) == way
    };
    if history.any_works(goes_same_way) {
        return None;
    }
    let failing =
        history.unanswered.iter().inspect(|_| judge.spend(1)).take_while(|_| !judge.is_exhausted());
    let failing = Vec::from_iter(failing.filter(|other| goes_same_way(other)));
    let count = |is_counted: &dyn Fn(&Attempt) -> bool| {
        let counted = failing.iter().filter(|one| is_counted(one));
        HashSet::<_>::from_iter(counted.map(|one| one.server.ip())).len()
    };
    Some(Silent { all: count(&|_| true), newly: count(&|one| history.last_answer(one).is_some()) })
}

/// Another node's pods come and go, and that node may be down.
fn is_to_other_node(Tried { judge, attempt, .. }: &Tried, home: &Interface) -> bool {
    let cluster = networks::cluster_around(attempt.client.ip());
    let is_learned = judge
        .walker
        .route_to(attempt.server.ip())
        .is_some_and(|route| route.is_learned && !route.is_default());
    let mut networks = judge.node.networks().into_iter().flatten();
    networks.any(|network| network.kind == NetworkKind::Pods && network.has(home.index))
        && (cluster.has(attempt.server.ip()) || is_learned || attempt.server != attempt.asked)
}

fn dead_way(
    Tried { judge, history, attempt, .. }: &Tried,
    link: &Interface,
    Arrival { route, next_hop, .. }: Arrival,
    silent: Silent,
) -> Captured<Option<Explanation>> {
    let Some(route) = route else { return Ok(None) };
    let old_source = history.last_answer(attempt).and_then(|last| last.new_source);
    let sources = attempt.new_source.zip(old_source).filter(|(new, old)| new != old);
    let suspect = if next_hop.is_some_and(|gateway| link.permanent_neighbours.contains(&gateway)) {
        Some("the gateway's neighbour entry is permanent, and may be out of date".into())
    } else if let Some((new, old)) = sources {
        Some(format!("it leaves from {new}, and was answered when it left from {old}"))
    } else {
        unmodelled::on_interface(judge.node.machine, link)?
            .map(|what| format!("it also meets {what}"))
    };
    // One server may just have gone down.
    let is_dead = silent.newly > usize::from(suspect.is_none());
    let by = match next_hop {
        Some(gateway) => format!(", by {gateway}"),
        None if link_names::is_vpn(link) || is_own_subnet(link, route) => String::new(),
        None => ", with no gateway".into(),
    };
    let suspect = suspect.map_or(String::new(), |suspect| format!("; {suspect}"));
    Ok(is_dead.then(|| {
        Explanation::new(
            format!("it takes {route} out of {link}{by}, and nothing that goes that way is answered any more{suspect}"),
            "See whether that route is still right, and whether what lies behind it is up.",
        )
    }))
}

/// A visitor's connection whose replies leave by another interface, where none such has come about.
fn reply_astray(Tried { judge, history, attempt, walk, home, .. }: &Tried) -> Option<Explanation> {
    let &&Attempt { client, asked, .. } = attempt;
    // An address may be kept on an interface by which nothing comes.
    let is_entrance = |link: &&Interface| {
        let is_used = link.has_discovery && !link.neighbours.is_empty() || link_names::is_vpn(link);
        is_used && link.has_address(asked.ip())
    };
    let entrance =
        judge.walker.topology.interfaces.iter().find(is_entrance).filter(|_| home.is_none())?;
    let (exit, _) = walk.crossed.iter().rev().find(|(_, ends)| *ends == [asked, client])?;
    let is_alike = |other: &Attempt| {
        other.asked.ip() == asked.ip()
            && history.way_to(other.client.ip()) == history.way_to(client.ip())
    };
    (exit.index != entrance.index && !history.any_works(is_alike)).then(|| {
        Explanation::new(
            format!("it is for the address of {entrance}, but its replies leave by {exit}"),
            "Mark such connections with CONNMARK, and have an `ip rule` route their replies the way that they came.",
        )
    })
}
