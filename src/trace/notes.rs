//! Notes on what a verdict does not cover.

use std::net::{IpAddr, SocketAddr};

use crate::ruleset::{Effect, Selector, Topology};
use crate::walk::{Connection, Leg, Verdict, Walk, Walker};

pub fn about(walker: &Walker, connection: &Connection, walk: &Walk) -> Vec<String> {
    let ends = [connection.source, connection.destination];
    let hidden = hidden_client(walker.topology, walk, connection.source.ip());
    let hidden = hidden.filter(|_| connection.input.is_none());
    [needs_route_back(walker, walk, ends), hidden, routed_as_root(walker, walk, ends)]
        .into_iter()
        .flatten()
        .collect()
}

/// A note on a connection of this host's whose route may depend on a user that was not named.
fn routed_as_root(
    walker: &Walker,
    walk: &Walk,
    [client, asked]: [SocketAddr; 2],
) -> Option<String> {
    let routing = &walker.topology.routing;
    let mut selectors = routing.rules.iter().flat_map(|rule| &rule.selectors);
    let may_differ = walker.uid.is_none()
        && selectors.any(|selector| matches!(selector, Selector::Uids(_)))
        && [client, walk.server(asked)].iter().any(|end| routing.is_local(end.ip()));
    may_differ.then(|| {
        "A rule of `ip rule` selects by user. This is root's route; --uid names another user."
            .into()
    })
}

/// A note on a container that has the client's address, if the walk began on another link.
fn hidden_client(topology: &Topology, walk: &Walk, client: IpAddr) -> Option<String> {
    let homes = topology.homes(client);
    let (input, _) = walk.crossed.first()?;
    let home = homes
        .iter()
        .find(|home| home.index != input.index && !home.has_default_route(walk.family))?;
    Some(format!(
        "A container on {home} has {client} too. To follow that one, name its link with --interface."
    ))
}

/// A note on a connection that leaves by the uplink with an address of an inner network.
fn needs_route_back(
    walker: &Walker,
    walk: &Walk,
    [client, asked]: [SocketAddr; 2],
) -> Option<String> {
    let client = client.ip();
    let server = walk.server(asked).ip();
    let back = walker.route_to(client)?;
    let is_inner = back.kind == libc::RTN_UNICAST && !back.is_default();
    let is_far = walker.link_to(server)?.has_default_route(walk.family)
        && !walker.topology.routing.is_local(server);
    if !is_inner || !is_far || walk.rule_with(Effect::Snat).is_some() {
        return None;
    }
    match (walk.verdict, walk.leg()) {
        (Verdict::Accept, _) => Some(format!(
            "It is not masqueraded, so it works only if {server} has a route back to {client}."
        )),
        (Verdict::Drop, Leg::Reply) => Some(format!(
            "It is not masqueraded, so the reply comes straight to {client}. That may be the fault, and not the rule."
        )),
        _ => None,
    }
}
