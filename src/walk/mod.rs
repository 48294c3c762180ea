//! The walker: it takes one connection through this host as the kernel would, without sending a
//! packet or changing a rule.
//!
//! Where it cannot judge a match, it follows both outcomes. The verdict is `unknown` only if they
//! end differently.

mod actions;
mod arp_filters;
mod below_ip;
mod bridge;
mod chains;
mod choices;
mod hooks;
mod host;
mod leg;
mod matches;
mod neighbours;
mod outcome;
mod packet;
mod recent;
mod routing;
mod run;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use crate::model::Family;
use crate::ruleset::{hook, number};
use choices::Choices;
use run::{Branch, Run, Stop};
pub use {choices::one_for_each_fate, host::*, outcome::*, packet::*, recent::recent_key};

/// The flags of the packets after a SYN. The server and the client take turns.
const TCP_EXCHANGE: [u8; 5] = [SYN | ACK, ACK, PSH | ACK, PSH | ACK, ACK];

impl<'a> Walker<'a> {
    /// Follows the first packet, its reply and, for TCP, data and its acknowledgement each way. Of a
    /// service's endpoints it takes the first, and `walk_each` takes all.
    pub fn walk(&self, connection: &Connection) -> Walk<'a> {
        self.walk_by(connection, &Choices::default())
    }

    fn walk_by(&self, connection: &Connection, choices: &Choices) -> Walk<'a> {
        let &Connection { protocol, source, destination, .. } = connection;
        let ends = [source, destination];
        let mut run = Run::new(self, choices);
        let mut branch = Branch::new(Packet::new(protocol, ends));
        match run.entrance(connection) {
            Ok(link) => run.client = link,
            Err(stop) => {
                run.end(branch, stop);
                return run.finish();
            }
        }
        branch.packet.input = run.client;
        branch.packet.entry = self.known_entry.clone().filter(|entry| entry.tuples.contains(&ends));
        let mut branches = run.leg(vec![branch]);
        for Branch { packet, .. } in &mut branches {
            let Packet { ends, output: link, route, next_hop, .. } = *packet;
            packet.server = Some(Arrival { ends, link, route, next_hop });
        }
        let later_flags = match protocol {
            _ if connection.is_one_way => &[][..],
            TCP => &TCP_EXCHANGE,
            _ => &[0],
        };
        for (turn, &flags) in later_flags.iter().enumerate() {
            run.leg = if turn == 0 { Leg::Reply } else { Leg::Established };
            for Branch { packet, .. } in &mut branches {
                *packet = match packet.server.filter(|_| !packet.is_from_server) {
                    Some(Arrival { ends: [from, to], link, .. }) => {
                        packet.next([to, from], link, flags)
                    }
                    None => packet.next(ends, run.client, flags),
                };
            }
            branches = run.leg(branches);
            branches = run.each(branches, |_, Branch { packet, .. }| {
                let first = packet.server.filter(|_| !packet.is_from_server);
                expect(packet, first.map_or([destination, source], |arrival| arrival.ends))
            });
        }
        let mut walk = run.accept(branches);
        if !connection.is_one_way && walk.verdict == Verdict::Accept {
            match walk.family {
                Family::Ip => self.require_arp_to_pass(&mut walk),
                Family::Ip6 => self.require_discovery(&mut walk),
            }
        }
        walk
    }

    /// Takes a new TCP connection through the forward hook alone, from an interface that need not
    /// exist yet.
    pub fn forward(&self, [source, destination]: [IpAddr; 2], input: &[u8]) -> Walk<'a> {
        let made_up = |name| Link { name: number(name), index: u32::MAX };
        let ends = [(source, CLIENT_PORT).into(), (destination, 443).into()];
        let mut packet = Packet::new(TCP, ends);
        packet.input = self.topology.named(input).map_or(made_up(input), Link::of);
        // IPv6 has no route yet on many of the hosts that are asked about.
        let output = self.link_to(destination).or_else(|| self.link_to(outside(Family::Ip)));
        packet.output = output.map_or(made_up(b"eth0"), Link::of);
        packet.track();
        let choices = Choices::default();
        let mut run = Run::new(self, &choices);
        let branches = run.hook(hook::FORWARD, vec![Branch::new(packet)]);
        run.accept(branches)
    }
}

/// A packet that arrives with other addresses than its connection has is of no use to its receiver.
fn expect(packet: &Packet, wanted: [SocketAddr; 2]) -> Result<(), Stop> {
    if packet.ends == wanted {
        return Ok(());
    }
    let [is, should] = [packet.ends, wanted].map(|[from, to]| format!("{from} > {to}"));
    let reason = format!("it arrives as {is}, where {should} is expected");
    Err(Stop::drop(Cause::Untranslated, reason))
}
