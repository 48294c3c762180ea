//! One packet's way across the host: which hooks it meets, and the routing decisions between them.

use std::net::IpAddr;

use super::{Branch, Cause, Connection, Leg, Link, Packet, Run, Stop};
use crate::model::Family;
use crate::ruleset::hook::{FORWARD, INPUT, OUTPUT, POSTROUTING, PREROUTING};
use crate::ruleset::{End, Flow, Interface, Route, Side, Span, VirtualService, link_names, number};

impl<'a> Run<'_, 'a> {
    /// The interface that a connection comes in by.
    pub fn entrance(&self, connection: &Connection) -> Result<Link, Stop> {
        let (source, topology) = (connection.source.ip(), self.walker.topology);
        // Whatever comes in by loopback was sent by this host, and has passed its output hook.
        if let Some(input) = connection.input.filter(|input| input.index != Link::LOOPBACK) {
            return Ok(Link::of(input));
        } else if topology.routing.is_local(source) {
            return Ok(Link::NONE);
        } else if connection.input.is_some() {
            let reason = format!("this host cannot send from {source}, which it does not have");
            return Err(Stop::drop(Cause::Routing, reason));
        }
        let (homes, route) = (topology.homes(source), self.walker.route_to(source));
        // A container's packets come in by its own link, even if a route to somewhere else hides it.
        // If the route is to another link's subnet, the address may as well be a host's there.
        let home = match route.filter(|route| route.is_on_link()) {
            Some(route) => homes.iter().find(|home| home.index == route.interface),
            None => homes.first(),
        };
        if let Some(home) = home {
            return Ok(Link::of(home));
        }
        let ends = [connection.destination, connection.source];
        let mut back = Packet::new(connection.protocol, ends);
        self.find_route(&mut back, number(b"lo")).map(|()| back.output)
    }

    /// Takes packets from where they enter the host, or are sent, to where they leave it or are
    /// received.
    pub fn leg(&mut self, branches: Vec<Branch>) -> Vec<Branch> {
        let (sent, arriving) = split(branches, |packet| packet.input == Link::NONE);
        let mut sent = self.each(sent, |run, branch| run.send(branch, "sent by this host"));
        sent = self.hook(OUTPUT, sent);
        sent = self.each(sent, |run, branch| match branch.packet.needs_route {
            true => run.send(branch, "routed again"),
            false => Ok(()),
        });
        sent = self.hook(POSTROUTING, sent);
        let (looped, mut leaving) = split(sent, |packet| packet.output.index == Link::LOOPBACK);

        let arriving = self.each(arriving, Self::arrive);
        let (unseen, mut arriving) = split(arriving, |packet| packet.output != Link::NONE);
        for mut branch in looped {
            (branch.packet.input, branch.packet.output) = (branch.packet.output, Link::NONE);
            arriving.push(branch);
        }
        arriving = self.hook(PREROUTING, arriving);
        let routed = self.each(arriving, Self::route);
        let (local, mut forwarded) = split(routed, |packet| packet.output == Link::NONE);
        forwarded = self.hook(FORWARD, forwarded);
        for Branch { packet, .. } in &mut forwarded {
            // br_netfilter shows the postrouting hook no input.
            if packet.bridged[Side::Out as usize].is_some() {
                packet.input = Link::NONE;
            }
        }
        leaving.extend(self.hook(POSTROUTING, forwarded));
        leaving.extend(unseen);
        let mut delivered = self.hook(INPUT, local);
        delivered = self.each(delivered, |run, branch| run.pass_ipvs(&branch.packet));
        delivered.extend(self.each(leaving, Self::leave));
        delivered
    }

    fn interface(&self, index: u32) -> Result<&'a Interface, Stop> {
        let known = self.walker.topology.interface(index);
        known.ok_or_else(|| Stop::unknown("the interfaces changed while they were read"))
    }

    fn look_up_route(&self, flow: &Flow) -> Result<Option<&'a Route>, Stop> {
        let route = self.walker.topology.routing.lookup(flow);
        route.map_err(|_| Stop::unknown("a rule of `ip rule` may apply that is not modelled"))
    }

    /// Sets the packet's output, unless it is for this host.
    fn find_route(&self, packet: &mut Packet, input: u128) -> Result<(), Stop> {
        let [source, destination] = packet.ends.map(|end| end.ip());
        let flow = Flow { source, destination, input, mark: packet.mark };
        let route = self.look_up_route(&flow)?;
        self.require_route_home(destination, route)?;
        let Some(route) = route else { return refuse(format!("no route leads to {destination}")) };
        (packet.output, packet.next_hop) = match route.kind {
            libc::RTN_LOCAL => (Link::NONE, None),
            libc::RTN_UNICAST => (Link::of(self.interface(route.interface)?), route.gateway),
            libc::RTN_BLACKHOLE.. => {
                let reason = format!("the route to {destination} is a blackhole, or unreachable");
                return refuse(reason);
            }
            _ => return Err(Stop::unknown(format!("{destination} is not a unicast address"))),
        };
        Ok(())
    }

    /// A packet for a container is lost if its route leads anywhere else, as when its link is down, its
    /// route is gone or a VPN's overlaps it. A route of its own may be meant for another host with the
    /// same address, so that counts only if the container is the client.
    fn require_route_home(&self, to: IpAddr, route: Option<&Route>) -> Result<(), Stop> {
        let homes = self.walker.topology.homes(to);
        let needs_route =
            |home: &&&Interface| home.is_bridge() || link_names::needs_route(&home.name);
        let Some(home) = homes.iter().find(needs_route) else { return Ok(()) };
        if !route.is_none_or(Route::is_default) && self.client.index != home.index {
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
        refuse(format!("{to} is on {home}, but its route leads out of {output}"))
    }

    fn send(&mut self, branch: &mut Branch, what: &str) -> Result<(), Stop> {
        let packet = &mut branch.packet;
        self.find_route(packet, number(b"lo"))?;
        if packet.output == Link::NONE {
            packet.output = Link { name: number(b"lo"), index: Link::LOOPBACK };
        }
        let ([source, destination], output) = (packet.ends, self.interface(packet.output.index)?);
        if output.index != Link::LOOPBACK {
            refuse_loopback(packet, output)?;
        }
        self.record(branch, None, format!("{source} > {destination} is {what}, out of {output}"));
        self.pass_ipvs(&branch.packet)
    }

    /// Sets the output of a packet that passes no hook.
    fn arrive(&mut self, branch: &mut Branch) -> Result<(), Stop> {
        let input = self.cross(branch, branch.packet.input)?;
        let [source, destination] = branch.packet.ends;
        self.record(branch, None, format!("{source} > {destination} comes in by {input}"));
        if !input.is_up {
            return refuse(format!("{input} is down"));
        } else if self.walker.topology.as_rules_see(input).kind == b"vrf" {
            return Err(Stop::unknown(format!("{input} belongs to a VRF, which is not modelled")));
        }
        self.below_ip(branch, input);
        if self.walker.filters(input, branch.packet.family()) {
            branch.packet.bridged[Side::In as usize] = Some(source.ip());
        } else if self.walker.is_on_link(input, &branch.packet)
            && (input.is_bridge() || !self.is_translated(&branch.packet))
        {
            branch.packet.output = branch.packet.input;
            let why = match input.is_bridge() {
                true => "and bridge netfilter is off",
                false => "and this host is not on the way",
            };
            self.record(branch, None, format!("no rule sees it: both ends are on {input}, {why}"));
        }
        Ok(())
    }

    /// Notes that a packet passes through an interface.
    fn cross(&mut self, branch: &Branch, link: Link) -> Result<&'a Interface, Stop> {
        let interface = self.interface(link.index)?;
        self.crossed.push((interface, branch.packet.ends));
        Ok(interface)
    }

    /// Whether the prerouting hook would change its destination. This host then answers for that
    /// address without having it, as it does for a load balancer's under MetalLB.
    fn is_translated(&self, packet: &Packet) -> bool {
        let branches = Run::new(self.walker).hook(PREROUTING, vec![Branch::new(packet.clone())]);
        branches.iter().any(|branch| branch.packet.needs_route)
    }

    /// The decision after the prerouting hook.
    fn route(&mut self, branch: &mut Branch) -> Result<(), Stop> {
        let packet = &mut branch.packet;
        let input = self.interface(packet.input.index)?;
        let is_from_port = packet.bridged[Side::In as usize].is_some();
        if input.index == Link::LOOPBACK {
            return Ok(());
        } else if is_from_port && !packet.needs_route && self.walker.is_on_link(input, packet) {
            packet.output = packet.input;
        } else {
            refuse_loopback(packet, input)?;
            self.find_route(packet, packet.input.name)?;
            if packet.output != Link::NONE && !self.walker.forwards(input, packet.family()) {
                return refuse(format!("forwarding is off on {input}"));
            }
            self.filter_source(packet, input)?;
        }
        // br_netfilter also bridges a packet whose translated destination is on the same bridge.
        let note = if is_from_port && packet.output == packet.input {
            packet.bridged[Side::Out as usize] = Some(packet.address(End::Destination));
            format!("it is bridged within {input}")
        } else if packet.output == Link::NONE {
            "it is for this host".into()
        } else {
            format!("it is routed out of {}", self.interface(packet.output.index)?)
        };
        self.record(branch, None, note);
        Ok(())
    }

    /// IPv4's checks of the source address: the `accept_local` and `rp_filter` sysctls.
    fn filter_source(&self, packet: &Packet, input: &Interface) -> Result<(), Stop> {
        let Interface { rp_filter, accept_local, src_valid_mark, .. } = *input;
        let mark = if src_valid_mark { packet.mark } else { 0 };
        let source = packet.address(End::Source);
        if source.is_ipv6() {
            Ok(())
        } else if !accept_local && self.walker.topology.routing.is_local(source) {
            let why = format!("accept_local is off on {input}");
            refuse(format!("{source} is this host's own address, and {why}"))
        } else if rp_filter != 0 && self.way_back(packet, mark, rp_filter > 1)? == 0 {
            refuse(format!("rp_filter refuses {source} on {input}, which does not lead back to it"))
        } else {
            Ok(())
        }
    }

    /// The index of the interface that leads back to the packet's source, or 0. Unless `is_loose`,
    /// it must be the one that the packet came in by.
    pub fn way_back(&self, packet: &Packet, mark: u32, is_loose: bool) -> Result<u32, Stop> {
        if packet.input.index == Link::LOOPBACK {
            return Ok(Link::LOOPBACK);
        }
        let [destination, source] = packet.ends.map(|end| end.ip());
        let input = if packet.output == Link::NONE { number(b"lo") } else { packet.output.name };
        let best = self.look_up_route(&Flow { source, destination, input, mark })?;
        let Some(best) = best.filter(|route| route.kind == libc::RTN_UNICAST) else { return Ok(0) };
        // Any next hop of that route will do.
        let is_hop = |hop: &&Route| {
            (hop.family, hop.table, hop.destination, hop.priority)
                == (best.family, best.table, best.destination, best.priority)
                && (is_loose || hop.interface == packet.input.index)
        };
        Ok(self.walker.topology.routing.routes.iter().find(is_hop).map_or(0, |hop| hop.interface))
    }

    /// IPVS takes what this host receives or sends, and chooses a server in its own way.
    fn pass_ipvs(&self, packet: &Packet) -> Result<(), Stop> {
        let to = packet.ends[End::Destination as usize];
        let takes = |service: &VirtualService| match *service {
            VirtualService::Mark(mark) => packet.mark == mark,
            VirtualService::Address(protocol, own) => {
                (protocol, own.ip()) == (packet.protocol, to.ip())
                    && [0, to.port()].contains(&own.port())
            }
        };
        match self.walker.topology.virtual_services.iter().any(takes) {
            true => Err(Stop::unknown(format!("IPVS serves {to}, and is not modelled"))),
            false => Ok(()),
        }
    }

    fn leave(&mut self, branch: &mut Branch) -> Result<(), Stop> {
        let output = self.cross(branch, branch.packet.output)?;
        let [source, destination] = branch.packet.ends.map(|end| end.ip());
        self.below_ip(branch, output);
        let topology = self.walker.topology;
        let ports = topology.ports(output).filter(|one| one.peer_addresses.contains(&destination));
        let port = ports.max_by_key(|port| port.has_carrier);
        let is_hairpin = branch.packet.bridged == [Some(destination); 2];
        // The client may be made up, unless some namespace has its address.
        let is_real = || self.leg == Leg::Request || !topology.homes(destination).is_empty();
        if is_hairpin && port.is_some_and(|port| !port.is_hairpin) {
            // A bridge in promiscuous mode gets it there all the same.
            let why = format!("its own port of {output}, where hairpin mode is off");
            Err(Stop::unknown(format!("it must go back out of {why}")))
        } else if let Some(link) = [output].into_iter().chain(port).find(|one| !one.has_carrier) {
            Err(Stop::drop(Cause::NoCarrier, format!("{link} has no carrier")))
        } else if source == destination {
            refuse(format!("{destination} refuses a packet from its own address"))
        } else if branch.packet.next_hop.is_none()
            && topology.lacks(output, destination)
            && is_real()
        {
            let reason = format!("nothing on {output} has the address {destination}");
            Err(Stop::drop(Cause::NoSuchHost, reason))
        } else {
            Ok(())
        }
    }
}

/// The branches whose packet passes `test`, and the others.
fn split(branches: Vec<Branch>, test: fn(&Packet) -> bool) -> (Vec<Branch>, Vec<Branch>) {
    branches.into_iter().partition(|branch| test(&branch.packet))
}

fn refuse_loopback(packet: &Packet, interface: &Interface) -> Result<(), Stop> {
    let is_allowed = packet.family() == Family::Ip && interface.route_localnet;
    if is_allowed || !packet.ends.iter().any(|end| end.ip().is_loopback()) {
        return Ok(());
    }
    refuse(format!("a loopback address is not routed on {interface}, where route_localnet is off"))
}

fn refuse(reason: String) -> Result<(), Stop> {
    Err(Stop::drop(Cause::Routing, reason))
}
