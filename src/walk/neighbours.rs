//! The search for a neighbour's hardware address. IPv6's, unlike ARP, passes through the same rules as
//! any other packet.

use std::net::{IpAddr, Ipv6Addr};

use super::{Cause, Connection, ICMPV6, Packet, Stop, Verdict, Walk, Walker};
use crate::model::Family;
use crate::ruleset::Interface;

/// ICMPv6 has its type and code where TCP has its source port.
const SOLICITATION: u16 = 135 << 8;
const LINK_LOCAL: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 2));

/// For a packet that leaves by `output`. No such fault is a certain drop: a gateway may answer the next
/// time, and a neighbour may remember this host's address.
pub fn require_arp(packet: &Packet, output: &Interface) -> Result<(), Stop> {
    let doubt = |reason| Err(Stop::doubt(Cause::Arp, reason));
    let is_routed_ipv4 = packet.family() == Family::Ip && packet.switched_from.is_none();
    if let Some(setting) = output.refuses_arp().filter(|_| is_routed_ipv4) {
        return doubt(format!("{setting} on {output}, so no neighbour there finds this host"));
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
            let obstacles = sources.chain([LINK_LOCAL]).map(|source| {
                let asked = self.walk(&Connection {
                    source: (source, SOLICITATION).into(),
                    input: Some(link),
                    is_one_way: true,
                    ..Connection::new(ICMPV6, source, own.ip, 0)
                });
                walk.work += asked.work;
                asked.place().filter(|_| asked.verdict == Verdict::Drop)
            });
            if let Some([by, ..]) = obstacles.collect::<Option<Vec<_>>>().as_deref() {
                walk.verdict = Verdict::Unknown;
                walk.reason =
                    format!("it needs neighbour discovery, whose ICMPv6 on {link} meets {by}");
                return;
            }
        }
    }
}
