//! Connections that this host lets pass, but whose replies are likely to be lost outside it.

use crate::ruleset::{End, Interface, Route, link_names};
use crate::walk::{Connection, Walk, Walker};

pub fn doubt(walker: &Walker, connection: &Connection, walk: &Walk) -> Option<String> {
    let turns_back = || {
        walk.turns_back_unmasked().then(|| {
            "it leaves the way that it came without a masquerade, so its replies miss this host"
                .into()
        })
    };
    foreign_source(walker, walk)
        .or_else(|| reply_into_vpn(walker, connection, walk))
        .or_else(turns_back)
}

/// A neighbour asks for an address of its own subnet, and this host answers only for those that it has.
fn foreign_source(walker: &Walker, walk: &Walk) -> Option<String> {
    let source = walk.translated[End::Source as usize]?.ip();
    let (link, _) = walk.crossed.iter().find(|(_, [from, _])| from.ip() == source)?;
    let is_unclaimed = link.has_discovery
        && link.is_in_subnet(source)
        && walker.link_to(source).is_some_and(|by| by.index == link.index)
        && !walker.topology.routing.is_local(source);
    is_unclaimed.then(|| format!("it leaves {link} from {source}, which this host does not have"))
}

/// A second uplink may carry a reply from an address that is not its own, but a VPN rarely does.
/// A visitor from afar is taken to come in by the uplink whose address it asks for.
fn reply_into_vpn(walker: &Walker, connection: &Connection, walk: &Walk) -> Option<String> {
    let is_from_afar = walker.route_to(connection.source.ip()).is_some_and(Route::is_default);
    let is_asked = |link: &&Interface| {
        is_from_afar
            && link.has_address(connection.destination.ip())
            && link.has_default_route(walk.family)
    };
    let entrance = connection.input.or(walker.topology.interfaces.iter().find(is_asked));
    let entrance = entrance.filter(|input| input.name != b"lo")?;
    let reply = [connection.destination, connection.source];
    let (exit, _) = walk.crossed.iter().rev().find(|(_, ends)| *ends == reply)?;
    (exit.index != entrance.index && link_names::is_vpn(exit))
        .then(|| format!("if it comes in by {entrance}, its replies leave by {exit}"))
}
