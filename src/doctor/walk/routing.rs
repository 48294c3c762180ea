//! One packet's way across the host: which hooks it meets, and the routing decisions between them.

use super::hooks::{INPUT, OUTPUT, POSTROUTING, PREROUTING};
use super::{Cause, Connection, Leg, Link, Packet, Path, Run, Stop};
use crate::doctor::snapshot::{End, FORWARD_HOOK, Flow, Interface, Route, Settings, Side, number};
use crate::model::Family;
use crate::model::text::printable;

impl<'a> Run<'_, 'a> {
    /// The interface that a connection comes in by.
    pub fn entrance(&self, connection: &Connection) -> Result<Link, Stop> {
        let (source, topology) = (connection.source.ip(), self.walker.topology);
        match connection.input {
            // Whatever comes in by loopback was sent by this host, and has passed its output hook.
            Some(input) if input.index != Link::LOOPBACK_INDEX => Ok(Link::of(input)),
            _ if topology.routing.is_local(source) => Ok(Link::NONE),
            _ => {
                let mut back =
                    Packet::new(connection.protocol, [connection.destination, connection.source]);
                self.find_route(&mut back, number(b"lo")).map(|()| back.output)
            }
        }
    }

    /// Takes packets from where they enter the host, or are sent, to where they leave it or are
    /// received.
    pub fn leg(&mut self, paths: Vec<Path>) -> Vec<Path> {
        let (sent, arriving): (Vec<_>, _) =
            paths.into_iter().partition(|path| path.packet.input == Link::NONE);
        let mut sent = self.each(sent, |run, path| run.send(path, "sent by this host"));
        sent = self.hook(OUTPUT, sent);
        sent = self.each(sent, |run, path| match path.packet.needs_route {
            true => run.send(path, "routed again"),
            false => Ok(()),
        });
        let (looped, mut leaving): (Vec<_>, _) = self
            .hook(POSTROUTING, sent)
            .into_iter()
            .partition(|path| path.packet.output.index == Link::LOOPBACK_INDEX);

        let (unseen, mut arriving): (Vec<_>, Vec<_>) = self
            .each(arriving, Self::arrive)
            .into_iter()
            .partition(|path| path.packet.output != Link::NONE);
        for mut path in looped {
            (path.packet.input, path.packet.output) = (path.packet.output, Link::NONE);
            arriving.push(path);
        }
        arriving = self.hook(PREROUTING, arriving);
        let (local, mut forwarded): (Vec<_>, _) = self
            .each(arriving, Self::route)
            .into_iter()
            .partition(|path| path.packet.output == Link::NONE);
        forwarded = self.hook(FORWARD_HOOK, forwarded);
        // br_netfilter shows the postrouting hook no input.
        for path in
            forwarded.iter_mut().filter(|path| path.packet.bridged[Side::Out as usize].is_some())
        {
            path.packet.input = Link::NONE;
        }
        leaving.extend(self.hook(POSTROUTING, forwarded));
        leaving.extend(unseen);
        let mut delivered = self.hook(INPUT, local);
        delivered = self.each(delivered, Self::receive);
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
        let Some(route) = self.look_up_route(&flow)? else {
            return refuse(format!("no route leads to {destination}"));
        };
        (packet.output, packet.next_hop) = match route.kind {
            libc::RTN_LOCAL => (Link::NONE, None),
            libc::RTN_UNICAST => (Link::of(self.interface(route.interface)?), route.gateway),
            libc::RTN_BLACKHOLE.. => {
                return refuse(format!(
                    "the route to {destination} is a blackhole, or unreachable"
                ));
            }
            _ => return Err(Stop::unknown(format!("{destination} is not a unicast address"))),
        };
        Ok(())
    }

    fn send(&mut self, path: &mut Path, what: &str) -> Result<(), Stop> {
        let packet = &mut path.packet;
        self.find_route(packet, number(b"lo"))?;
        if packet.output == Link::NONE {
            packet.output = Link { name: number(b"lo"), index: Link::LOOPBACK_INDEX };
        }
        let ([source, destination], output) = (packet.ends, self.interface(packet.output.index)?);
        if output.index != Link::LOOPBACK_INDEX {
            refuse_loopback(packet, output)?;
        }
        let name = printable(&output.name);
        self.record(path, None, format!("{source} > {destination} is {what}, out of {name}"));
        Ok(())
    }

    /// Sets the output of a packet that passes no hook.
    fn arrive(&mut self, path: &mut Path) -> Result<(), Stop> {
        let (input, [source, destination]) =
            (self.interface(path.packet.input.index)?, path.packet.ends);
        let name = printable(&input.name);
        self.record(path, None, format!("{source} > {destination} comes in by {name}"));
        let master = input.master.and_then(|index| self.walker.topology.interface(index));
        if master.unwrap_or(input).kind == b"vrf" {
            return Err(Stop::unknown(format!("{name} belongs to a VRF, which is not modelled")));
        }
        self.below_ip(path, input.is_bridge());
        if self.walker.filters(input, path.packet.family()) {
            path.packet.bridged[Side::In as usize] = Some(source.ip());
        } else if self.walker.is_on_link(input, &path.packet)
            && (input.is_bridge() || !self.is_translated(&path.packet))
        {
            path.packet.output = path.packet.input;
            let why = if input.is_bridge() {
                "bridge netfilter is off"
            } else {
                "this host is not on the way"
            };
            self.record(path, None, format!("no rule sees it: both ends are on {name}, and {why}"));
        }
        Ok(())
    }

    /// Whether the prerouting hook would change its destination. This host then answers for that
    /// address without having it, as it does for a load balancer's under MetalLB.
    fn is_translated(&self, packet: &Packet) -> bool {
        let paths = Run::new(self.walker).hook(PREROUTING, vec![Path::new(packet.clone())]);
        paths.iter().any(|path| path.packet.needs_route)
    }

    /// The decision after the prerouting hook.
    fn route(&mut self, path: &mut Path) -> Result<(), Stop> {
        let packet = &mut path.packet;
        let input = self.interface(packet.input.index)?;
        let (name, is_from_port) =
            (printable(&input.name), packet.bridged[Side::In as usize].is_some());
        if input.index == Link::LOOPBACK_INDEX {
            return Ok(());
        } else if is_from_port && !packet.needs_route && self.walker.is_on_link(input, packet) {
            packet.output = packet.input;
        } else {
            refuse_loopback(packet, input)?;
            self.find_route(packet, packet.input.name)?;
            if packet.output != Link::NONE && !self.walker.forwards(input, packet.family()) {
                return refuse(format!("forwarding is off on {name}"));
            }
            self.filter_source(packet, input)?;
        }
        // br_netfilter also bridges a packet whose translated destination is on the same bridge.
        let note = if is_from_port && packet.output == packet.input {
            packet.bridged[Side::Out as usize] = Some(packet.address(End::Destination));
            format!("it is bridged within {name}")
        } else if packet.output == Link::NONE {
            "it is for this host".into()
        } else {
            format!("it is routed out of {}", printable(&self.interface(packet.output.index)?.name))
        };
        self.record(path, None, note);
        Ok(())
    }

    /// IPv4's checks of the source address: the `accept_local` and `rp_filter` sysctls.
    fn filter_source(&self, packet: &Packet, input: &Interface) -> Result<(), Stop> {
        let Settings { rp_filter, accept_local, src_valid_mark, .. } = input.settings;
        let mark = if src_valid_mark { packet.mark } else { 0 };
        let (source, name) = (packet.address(End::Source), printable(&input.name));
        if source.is_ipv6() {
            Ok(())
        } else if !accept_local && self.walker.topology.routing.is_local(source) {
            refuse(format!(
                "{source} is this host's own address, and accept_local is off on {name}"
            ))
        } else if rp_filter != 0 && self.way_back(packet, mark, rp_filter > 1)? == 0 {
            refuse(format!("rp_filter refuses {source} on {name}, which does not lead back to it"))
        } else {
            Ok(())
        }
    }

    /// The index of the interface that leads back to the packet's source, or 0. Unless `is_loose`,
    /// it must be the one that the packet came in by.
    pub fn way_back(&self, packet: &Packet, mark: u32, is_loose: bool) -> Result<u32, Stop> {
        if packet.input.index == Link::LOOPBACK_INDEX {
            return Ok(Link::LOOPBACK_INDEX);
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

    fn receive(&mut self, path: &mut Path) -> Result<(), Stop> {
        let destination = path.packet.address(End::Destination);
        let mut ipvs =
            self.walker.topology.interfaces.iter().filter(|one| one.name == b"kube-ipvs0");
        if ipvs.any(|one| one.addresses.iter().any(|address| address.ip == destination)) {
            return Err(Stop::unknown(format!("IPVS serves {destination}, and is not modelled")));
        }
        Ok(())
    }

    fn leave(&mut self, path: &mut Path) -> Result<(), Stop> {
        let output = self.interface(path.packet.output.index)?;
        let (name, [source, destination]) =
            (printable(&output.name), path.packet.ends.map(|end| end.ip()));
        self.below_ip(path, output.is_bridge());
        let is_own_port = |port: &&Interface| port.peer_addresses.contains(&destination);
        let port = self.walker.topology.ports(output).find(is_own_port);
        let is_hairpin = path.packet.bridged == [Some(destination); 2];
        let seeks_neighbour = self.leg == Leg::Request && path.packet.next_hop.is_none();
        if is_hairpin && port.is_some_and(|port| !port.is_hairpin) {
            // A bridge in promiscuous mode gets it there all the same.
            let reason =
                format!("it must go back out of its own port of {name}, where hairpin mode is off");
            Err(Stop::unknown(reason))
        } else if !output.has_carrier {
            Err(Stop::drop(Cause::NoCarrier, format!("{name} has no carrier")))
        } else if source == destination {
            refuse(format!("{destination} refuses a packet from its own address"))
        } else if seeks_neighbour && self.walker.topology.lacks(output, destination) {
            let reason = format!("nothing on {name} has the address {destination}");
            Err(Stop::drop(Cause::NoSuchHost, reason))
        } else {
            Ok(())
        }
    }
}

fn refuse_loopback(packet: &Packet, interface: &Interface) -> Result<(), Stop> {
    let is_allowed = packet.family() == Family::Ip && interface.settings.route_localnet;
    if is_allowed || !packet.ends.iter().any(|end| end.ip().is_loopback()) {
        return Ok(());
    }
    let name = printable(&interface.name);
    refuse(format!("a loopback address is not routed on {name}, where route_localnet is off"))
}

fn refuse(reason: String) -> Result<(), Stop> {
    Err(Stop::drop(Cause::Routing, reason))
}
