//! The routing decisions: where a packet comes in, where it goes, and whether its source is believed.

use std::net::IpAddr;

use super::{Branch, Cause, Connection, Link, Packet, Run, Stop, Ttl};
use crate::model::Family;
use crate::ruleset::{
    End, Flow, Interface, Route, RouteOutcome, Side, Span, UnknownRoute, link_names, number,
};

/// The value of `rp_filter` at which only the interface that leads back to a source may bring it.
const STRICT: u32 = 1;

impl<'a> Run<'_, 'a> {
    /// The interface that a connection comes in by.
    pub fn entrance(&self, connection: &Connection) -> Result<Link, Stop> {
        let source = connection.source.ip();
        let topology = self.walker.topology;
        // Whatever comes in by loopback was sent by this host, and has passed its output hook.
        if let Some(input) = connection.input.filter(|input| input.index != Link::LOOPBACK) {
            return Ok(Link::of(input));
        } else if topology.routing.is_local(source) {
            return Ok(Link::NONE);
        } else if connection.input.is_some() {
            let reason = format!("this host cannot send from {source}, which it does not have");
            return Err(Stop::drop(Cause::Routing, reason));
        }
        let homes = topology.homes(source);
        let route = self.walker.route_to(source);
        // A container's packets come in by its own link, even if a route to somewhere else hides it.
        // If the route is to another link's subnet, the address may as well be a host's there.
        let home = match route.filter(|route| self.may_lead_to_namesake(route, source)) {
            Some(route) => homes.iter().find(|home| home.index == route.interface),
            None => homes.first(),
        };
        if let Some(home) = home {
            return Ok(Link::of(home));
        }
        let bridge = self.port_of(source).map(|port| topology.as_rules_see(port));
        let is_closed =
            |bridge: &&Interface| topology.ports(bridge).all(|port| port.leads_to_namespace);
        if let Some(bridge) =
            bridge.filter(is_closed).filter(|_| route.is_none_or(|route| !route.is_on_link()))
        {
            return Err(Stop::unknown(format!(
                "{source} is on {bridge}, which has no address in its subnet"
            )));
        }
        let ends = [connection.destination, connection.source];
        let mut back = Packet::new(connection.protocol, ends);
        self.find_route(&mut back, None).map(|()| back.output)
    }

    /// `input` is `None` for a packet that this host sends.
    fn flow(&self, packet: &Packet, input: Option<&Interface>) -> Flow {
        let [source, destination] = packet.ends;
        Flow {
            source,
            destination,
            protocol: packet.protocol,
            input: number(input.map_or(b"lo", |input| &input.name)),
            mark: packet.mark,
            tos: packet.tos,
            uid: self.sender_uid(packet).filter(|_| input.is_none()).unwrap_or(0),
            is_from_tunnel: input.is_some_and(Interface::is_tunnel),
        }
    }

    /// The flow of an answer, as a check of the packet's source has it.
    pub fn flow_back(&self, packet: &Packet, mark: u32) -> Flow {
        let [destination, source] = packet.ends;
        let input = if packet.output == Link::NONE { number(b"lo") } else { packet.output.name };
        Flow { source, destination, input, mark, uid: 0, ..self.flow(packet, None) }
    }

    /// The next hops of the route that a flow takes. Empty if there is none.
    fn next_hops(&self, flow: &Flow) -> Result<&'a [Route], Stop> {
        let routing = &self.walker.topology.routing;
        let route = routing.lookup(flow).map_err(|UnknownRoute(why)| Stop::unknown(why))?;
        Ok(route.map_or(&[], |route| routing.hops(route)))
    }

    /// Sets the packet's output, unless it is for this host.
    pub fn find_route(&self, packet: &mut Packet, input: Option<&Interface>) -> Result<(), Stop> {
        let destination = packet.address(End::Destination);
        let flow = self.flow(packet, input);
        let hops = self.next_hops(&flow)?;
        let route = hops
            .first()
            .map(|first| &hops[usize::from(self.choices.pick(first, hops.len() as u16))]);
        self.require_route_home(destination, route)?;
        let routing = &self.walker.topology.routing;
        if route.is_none_or(|route| route.kind != libc::RTN_LOCAL)
            && routing.ignores_local_table(packet.family())
            && routing.is_local(destination)
        {
            let reason = format!(
                "{destination} is this host's own, but no rule of `ip rule` looks up the local table"
            );
            return Err(Stop::doubt(Cause::LocalTable, reason));
        }
        let Some(route) = route else {
            return Err(match routing.outcome(&flow) {
                Ok(RouteOutcome::Refused(priority)) => Stop::drop(
                    Cause::NullRoute,
                    format!("`ip rule` refuses {destination}, at the priority {priority}"),
                ),
                _ => Stop::drop(Cause::NoRoute, format!("no route leads to {destination}")),
            });
        };
        packet.route = Some(route.name());
        packet.next_hop = route.gateway;
        packet.output = match route.kind {
            _ if route.is_unmodelled => {
                let what = "an encapsulation or another attribute that is not modelled";
                return Err(Stop::unknown(format!("the route to {destination} has {what}")));
            }
            libc::RTN_LOCAL => Link::NONE,
            libc::RTN_UNICAST => Link::of(self.interface(route.interface)?),
            libc::RTN_BLACKHOLE.. => {
                let name = route.name();
                let reason =
                    format!("{destination} takes {name}, which is a blackhole, or unreachable");
                return Err(Stop::drop(Cause::NullRoute, reason));
            }
            _ => return Err(Stop::unknown(format!("{destination} is not a unicast address"))),
        };
        Ok(())
    }

    /// A packet for a container is lost if its route leads anywhere else, as when its link is down, its
    /// route is gone or a VPN's overlaps it. A route of its own may be meant for another host with the
    /// same address, so that is certain only if the container is the client.
    fn require_route_home(&self, to: IpAddr, route: Option<&Route>) -> Result<(), Stop> {
        let homes = self.walker.topology.homes(to);
        let needs_route =
            |home: &&&Interface| home.is_bridge() || link_names::needs_route(&home.name);
        let Some(home) = homes.iter().find(needs_route) else { return Ok(()) };
        let is_for_client = self.client.index == home.index;
        if !is_for_client && route.is_some_and(|route| self.may_lead_to_namesake(route, to)) {
            return Ok(());
        } else if !home.is_up {
            return refuse(format!("{home} is down"));
        }
        let Some(route) = route.filter(|route| route.kind == libc::RTN_UNICAST) else {
            return Ok(());
        };
        // A mesh may route a pod by way of a proxy.
        let is_by_proxy =
            !home.is_bridge() && route.gateway.is_some() && route.destination == Span::host(to);
        if is_by_proxy || homes.iter().any(|home| home.index == route.interface) {
            return Ok(());
        }
        let output = self.interface(route.interface)?;
        let is_main = route.table == u32::from(libc::RT_TABLE_MAIN);
        let table = if is_main { String::new() } else { format!(", by the table {}", route.table) };
        let reason = format!("{to} is on {home}, but its route leads out of {output}{table}");
        match is_for_client || route.is_default() || self.is_dead_end(route, to) {
            true => refuse(reason),
            false => Err(Stop::unknown(format!(
                "{reason}, so it is lost unless another host has that address"
            ))),
        }
    }

    /// Whether a route leads to a subnet in which some host may have the same address as a container.
    fn may_lead_to_namesake(&self, route: &Route, address: IpAddr) -> bool {
        let link = self.walker.topology.interface(route.interface);
        route.is_on_link()
            && link.is_some_and(|link| link.is_in_subnet(address))
            && !self.is_dead_end(route, address)
    }

    /// Whether a route leads to a bridge on which nothing has `address`.
    fn is_dead_end(&self, route: &Route, address: IpAddr) -> bool {
        let topology = self.walker.topology;
        route.gateway.is_none()
            && topology.interface(route.interface).is_some_and(|link| topology.lacks(link, address))
    }

    /// The decision after the prerouting hook.
    pub fn route(&mut self, branch: &mut Branch) -> Result<(), Stop> {
        let packet = &mut branch.packet;
        let input = self.interface(packet.input.index)?;
        let is_from_port = packet.bridged[Side::In as usize].is_some();
        if input.index == Link::LOOPBACK {
            return Ok(());
        } else if is_from_port && !packet.needs_route && self.walker.is_on_link(input, packet) {
            packet.output = packet.input;
        } else {
            refuse_loopback(packet, input)?;
            self.find_route(packet, Some(input))?;
            if packet.output != Link::NONE && packet.is_diverted {
                return refuse("TPROXY has taken it, but no route delivers it to this host".into());
            }
            if packet.is_diverted && is_from_port {
                let reason =
                    format!("TPROXY has taken it, but bridge netfilter on {input} can undo that");
                return Err(Stop::doubt(Cause::LostSocket, reason));
            }
            if packet.output != Link::NONE && !self.walker.forwards(input, packet.family()) {
                return refuse(format!("forwarding is off on {input}"));
            }
            self.filter_source(packet, input)?;
            let is_bridged = is_from_port && packet.output == packet.input;
            if let (Ttl::Set(ttl), true) = (packet.ttl, packet.output != Link::NONE && !is_bridged)
            {
                if ttl <= 1 {
                    return Err(Stop::drop(
                        Cause::Expiry,
                        format!("its TTL of {ttl} ends on this host"),
                    ));
                }
                packet.ttl = Ttl::Set(ttl - 1);
            }
        }
        // br_netfilter also bridges a packet whose translated destination is on the same bridge.
        let note = if is_from_port && packet.output == packet.input {
            packet.bridged[Side::Out as usize] = Some(packet.address(End::Destination));
            packet.switched_from = packet.bridged[Side::In as usize];
            format!("it is bridged within {input}")
        } else if packet.output == Link::NONE {
            "it is for this host".into()
        } else {
            format!("it is routed out of {}", self.interface(packet.output.index)?)
        };
        self.record(branch, None, note);
        Ok(())
    }

    /// IPv4's checks of the source address, as in the kernel's `fib_validate_source`.
    fn filter_source(&self, packet: &Packet, input: &Interface) -> Result<(), Stop> {
        let Interface { rp_filter, accept_local, src_valid_mark, .. } = *input;
        let source = packet.address(End::Source);
        if source.is_ipv6() {
            return Ok(());
        }
        let mark = if src_valid_mark { packet.mark } else { 0 };
        let needs_lookup = rp_filter != 0 || mark != 0;
        let hops = if needs_lookup { self.next_hops(&self.flow_back(packet, mark))? } else { &[] };
        let is_routed_here = hops.first().is_some_and(|route| route.kind == libc::RTN_LOCAL);
        if !accept_local && (is_routed_here || self.walker.topology.routing.is_local(source)) {
            let why = format!("accept_local is off on {input}");
            return refuse(format!("{source} is routed as this host's own address, and {why}"));
        }
        // Loose mode is strict on an interface that has no address.
        let is_loose = rp_filter != STRICT && input.has_ipv4;
        let leads_back = |hop: &Route| {
            matches!(hop.kind, libc::RTN_UNICAST | libc::RTN_LOCAL)
                && (is_loose || hop.interface == input.index)
        };
        if rp_filter == 0 || hops.iter().any(leads_back) {
            return Ok(());
        }
        let bare = if rp_filter == STRICT || is_loose { "" } else { "has no address and " };
        refuse(format!(
            "rp_filter refuses {source} on {input}, which {bare}does not lead back to it"
        ))
    }

    /// The index of the interface that the flow `back` to the packet's source takes, or 0. Unless
    /// `is_loose`, it must be the one that the packet came in by.
    pub fn way_back(&self, packet: &Packet, back: &Flow, is_loose: bool) -> Result<u32, Stop> {
        if packet.input.index == Link::LOOPBACK {
            return Ok(Link::LOOPBACK);
        }
        let leads_back = |hop: &&Route| {
            hop.kind == libc::RTN_UNICAST && (is_loose || hop.interface == packet.input.index)
        };
        Ok(self.next_hops(back)?.iter().find(leads_back).map_or(0, |hop| hop.interface))
    }
}

pub fn refuse_loopback(packet: &Packet, interface: &Interface) -> Result<(), Stop> {
    let is_allowed = packet.family() == Family::Ip && interface.route_localnet;
    if is_allowed || !packet.ends.iter().any(|end| end.ip().is_loopback()) {
        return Ok(());
    }
    refuse(format!("a loopback address is not routed on {interface}, where route_localnet is off"))
}

pub fn refuse(reason: String) -> Result<(), Stop> {
    Err(Stop::drop(Cause::Routing, reason))
}
