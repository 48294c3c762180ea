//! The chains that see ARP: those of the arp family, and those of the bridge and netdev families.

use std::net::SocketAddr;

use super::choices::Choices;
use super::{Branch, Cause, Link, Packet, Run, Verdict, Walk, Walker};
use crate::model::Family;
use crate::ruleset::hook::{FORWARD, INPUT, OUTPUT, POSTROUTING, PREROUTING};
use crate::ruleset::{Interface, Place, Side};

/// The hooks of the arp family, by `Side`. Those of the netdev family have the same numbers.
const HOOKS: [u32; 2] = [0, 1];

impl<'a> Walker<'a> {
    /// If a chain drops ARP on one of its links, a connection works only while both sides
    /// remember each other's hardware address.
    pub(super) fn require_arp_to_pass(&self, walk: &mut Walk<'a>) {
        let is_below_ip = |base: &&Place| !Family::BOTH.iter().any(|&one| base.table.sees(one));
        let links = Vec::from_iter(walk.crossed.iter().take(2).copied());
        for &base in self.bases.iter().filter(is_below_ip) {
            for &(link, ends) in links.iter().filter(|(link, _)| link.has_discovery) {
                let Some(packet) = self.arp_for(base, link, ends) else { continue };
                let ends_of_arp = packet.ends;
                let choices = Choices::default();
                let mut trial = Run::new(self, &choices);
                trial.below_ip =
                    (i32::from(base.table.family) != libc::NFPROTO_ARP).then_some(link);
                let passed = trial.base_chain(base, vec![Branch::new(packet)]);
                let asked = trial.accept(passed);
                walk.work += asked.work;
                if asked.verdict != Verdict::Accept {
                    let is_needed = ends_of_arp
                        .iter()
                        .all(|end| !link.permanent_neighbours.contains(&end.ip()));
                    let is_lost = asked.verdict == Verdict::Drop;
                    walk.verdict = Verdict::Unknown;
                    walk.cause = if is_lost && is_needed { Cause::Arp } else { Cause::NotModelled };
                    walk.reason = match is_lost {
                        true => format!("it needs ARP on {link}, which meets {}", asked.reason),
                        false => format!("it needs ARP on {link}, and {}", asked.reason),
                    };
                    return;
                }
            }
        }
    }

    /// The ARP packet that a chain sees on `link`, for an IP packet with these ends there.
    fn arp_for(&self, base: Place, link: &Interface, ends: [SocketAddr; 2]) -> Option<Packet> {
        let hook = base.chain.hook?;
        let is_switched = self.is_on_link(link, &Packet::new(0, ends))
            && !self.topology.routing.is_local(ends[0].ip());
        let sees_it = match i32::from(base.table.family) {
            libc::NFPROTO_ARP => !is_switched && HOOKS.contains(&hook),
            libc::NFPROTO_NETDEV => !is_switched && base.chain.devices.contains(&link.name),
            _ => {
                link.is_bridge()
                    && match hook {
                        PREROUTING | POSTROUTING => true,
                        FORWARD => is_switched,
                        INPUT | OUTPUT => !is_switched,
                        _ => false,
                    }
            }
        };
        let toward = |end: &SocketAddr| {
            let route = self.route_to(end.ip()).filter(|route| route.interface == link.index)?;
            (route.kind == libc::RTN_UNICAST).then(|| route.gateway.unwrap_or(end.ip()))
        };
        let neighbour = ends.iter().filter(|_| sees_it).find_map(toward)?;
        let own = self.address_for(link.index, neighbour)?;
        let mut packet = Packet::new(0, [neighbour, own].map(|ip| (ip, 0).into()));
        packet.is_arp = true;
        if i32::from(base.table.family) == libc::NFPROTO_ARP && hook == HOOKS[Side::Out as usize] {
            packet.ends.reverse();
            packet.output = Link::of(link);
        } else {
            packet.input = Link::of(link);
        }
        Some(packet)
    }
}
