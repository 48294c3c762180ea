//! The search for a neighbour's hardware address. IPv6's, unlike ARP, passes through the same rules as
//! any other packet.

use std::net::{IpAddr, Ipv6Addr};

use super::{Cause, Connection, ICMPV6, Packet, Stop, Verdict, Walk, Walker};
use crate::model::Family;
use crate::ruleset::{End, Field, Interface, Rule, Span, Topology};

/// ICMPv6 has its type and code where TCP has its source port.
const SOLICITATION: u16 = 135 << 8;
const LINK_LOCAL: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 2));

/// For a packet that leaves by `output`. No such fault is a certain drop: a gateway may answer the next
/// time, and a neighbour may remember this host's address.
pub fn require_arp(topology: &Topology, packet: &Packet, output: &Interface) -> Result<(), Stop> {
    let doubt = |reason| Err(Stop::doubt(Cause::Arp, reason));
    let is_routed_ipv4 = packet.family() == Family::Ip && packet.switched_from.is_none();
    if let Some(setting) = output.refuses_arp().filter(|_| is_routed_ipv4) {
        return doubt(format!("{setting} on {output}, so no neighbour there finds this host"));
    }
    let master = topology.as_rules_see(output);
    if master.is_bridge() && master.index != output.index {
        return doubt(format!(
            "its route leads out of {output}, whose answers go to its bridge {master}"
        ));
    }
    let neighbour = packet.next_hop.unwrap_or(packet.address(End::Destination));
    if packet.switched_from.is_none() && output.misaddressed_neighbours.contains(&neighbour) {
        return doubt(format!(
            "the permanent neighbour entry for {neighbour} on {output} has the wrong hardware address"
        ));
    }
    let Some(gateway) = packet.next_hop else { return Ok(()) };
    if output.silent_neighbours.contains(&gateway) {
        doubt(format!("the gateway {gateway} on {output} does not answer"))
    } else if output.tunnel_neighbour(gateway).is_some_and(|one| one.far_ends.is_empty()) {
        doubt(format!("no entry in `bridge fdb` leads to the gateway {gateway} on {output}"))
    } else {
        Ok(())
    }
}

impl<'a> Walker<'a> {
    /// If one of its links admits no solicitation, a connection works only with static neighbours.
    pub(super) fn require_discovery(&self, walk: &mut Walk<'a>) {
        // Two other hosts on one link ask each other, and not this one.
        if let [(input, ends), (output, later), ..] = walk.crossed[..] {
            let is_remote = ends.iter().all(|end| !self.topology.routing.is_local(end.ip()));
            if input.index == output.index && ends == later && is_remote {
                return;
            }
        }
        for &(link, ends) in walk.crossed.iter().take(2) {
            let own = link.addresses(Family::Ip6).next().filter(|_| link.has_discovery);
            let Some(own) = own else { continue };
            let is_neighbour = |&ip: &IpAddr| link.is_in_subnet(ip) && ip != own.ip;
            let sources = ends.map(|end| end.ip()).into_iter().filter(is_neighbour);
            // Only a neighbour's later solicitations are for this host's own address, as the one here is.
            let mut may_pass_as_multicast = false;
            let obstacles = sources.chain([LINK_LOCAL]).map(|source| {
                let asked = self.walk(&Connection {
                    source: (source, SOLICITATION).into(),
                    input: Some(link),
                    is_one_way: true,
                    ..Connection::new(ICMPV6, source, own.ip, 0)
                });
                walk.work += asked.work;
                let chains = asked.entered.iter().flat_map(|&place| self.rules(place));
                may_pass_as_multicast |= chains.flatten().any(admits_multicast);
                asked.place().filter(|_| asked.verdict == Verdict::Drop)
            });
            if let Some([by, ..]) = obstacles.collect::<Option<Vec<_>>>().as_deref() {
                walk.verdict = Verdict::Unknown;
                walk.cause = if may_pass_as_multicast { Cause::NotModelled } else { Cause::Arp };
                walk.reason =
                    format!("it needs neighbour discovery, whose ICMPv6 on {link} meets {by}");
                return;
            }
        }
    }
}

fn admits_multicast(rule: &Rule) -> bool {
    let multicast = Span::of(&[0xff]);
    let is_about_kind = |field| matches!(field, Field::PacketType | Field::AddressType(..));
    !rule.drops()
        && (rule.asks(Field::Destination).iter().any(|span| span.overlaps(multicast))
            || rule.tests().any(|(test, _)| test.reads(&is_about_kind)))
}
