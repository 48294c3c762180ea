//! One packet's way across the host: the links that it crosses, and the hooks that it meets.

use super::neighbours::require_arp;
use super::routing::{refuse, refuse_loopback};
use super::{Branch, Cause, Leg, Link, Packet, Run, Stop, Ttl};
use crate::model::Family;
use crate::ruleset::hook::{FORWARD, INPUT, OUTPUT, POSTROUTING, PREROUTING};
use crate::ruleset::{End, Interface, Side, VirtualService, number};

impl<'a> Run<'_, 'a> {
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
            branch.packet.input = branch.packet.output;
            branch.packet.output = Link::NONE;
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

    pub fn interface(&self, index: u32) -> Result<&'a Interface, Stop> {
        let known = self.walker.topology.interface(index);
        known.ok_or_else(|| Stop::unknown("the interfaces changed while they were read"))
    }

    fn send(&mut self, branch: &mut Branch, what: &str) -> Result<(), Stop> {
        let packet = &mut branch.packet;
        self.find_route(packet, None)?;
        if packet.output == Link::NONE {
            packet.output = Link { name: number(b"lo"), index: Link::LOOPBACK };
        }
        let [source, destination] = packet.ends;
        let output = self.interface(packet.output.index)?;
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
        self.pass_port(input, source.ip())?;
        self.pass_below_ip(branch, input, Side::In)?;
        if self.walker.filters(input, branch.packet.family()) {
            branch.packet.bridged[Side::In as usize] = Some(source.ip());
        } else if self.walker.is_on_link(input, &branch.packet)
            && (input.is_bridge() || !self.is_translated(&branch.packet))
        {
            branch.packet.output = branch.packet.input;
            branch.packet.switched_from = input.is_bridge().then_some(source.ip());
            let why = match input.is_bridge() {
                true => "and bridge netfilter is off",
                false => "and this host is not on the way",
            };
            self.record(branch, None, format!("no rule sees it: both ends are on {input}, {why}"));
        } else if branch.packet.family() == Family::Ip6 && input.is_ipv6_disabled {
            return refuse(format!("IPv6 is disabled on {input}"));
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
    pub fn is_translated(&self, packet: &Packet) -> bool {
        self.after_prerouting(packet).iter().any(|after| after.needs_route)
    }

    /// What the prerouting hook would make of it.
    pub fn after_prerouting(&self, packet: &Packet) -> Vec<Packet> {
        let mut trial = Run::new(self.walker, self.choices);
        let branches = trial.hook(PREROUTING, vec![Branch::new(packet.clone())]);
        branches.into_iter().map(|branch| branch.packet).collect()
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
        self.pass_below_ip(branch, output, Side::Out)?;
        let topology = self.walker.topology;
        let ports = topology.ports(output).filter(|one| one.peer_addresses.contains(&destination));
        let port = ports.max_by_key(|port| port.has_carrier);
        // The client may be made up, unless some namespace has its address.
        let is_real = || self.leg == Leg::Request || !topology.homes(destination).is_empty();
        if let Some(link) = [output].into_iter().chain(port).find(|one| !one.has_carrier) {
            return Err(Stop::drop(Cause::NoCarrier, format!("{link} has no carrier")));
        }
        self.pass_port(output, branch.packet.next_hop.unwrap_or(destination))?;
        if let Some(sender) = branch.packet.switched_from {
            self.pass_between_ports(output, sender, destination)?;
        }
        if source == destination {
            refuse(format!("{destination} refuses a packet from its own address"))
        } else if branch.packet.next_hop.is_none()
            && topology.lacks(output, destination)
            && is_real()
        {
            let reason = format!("nothing on {output} has the address {destination}");
            Err(Stop::drop(Cause::NoSuchHost, reason))
        } else if let (Ttl::Set(ttl @ ..=1), Some(gateway)) =
            (branch.packet.ttl, branch.packet.next_hop)
        {
            Err(Stop::doubt(
                Cause::Expiry,
                format!("its TTL of {ttl} ends at the gateway {gateway}"),
            ))
        } else {
            require_arp(topology, &branch.packet, output)
        }
    }
}

/// The branches whose packet passes `test`, and the others.
fn split(branches: Vec<Branch>, test: fn(&Packet) -> bool) -> (Vec<Branch>, Vec<Branch>) {
    branches.into_iter().partition(|branch| test(&branch.packet))
}
