//! The walker: it takes one connection through this host as the kernel would, without sending a
//! packet or changing a rule.
//!
//! Where it cannot judge a match, it follows both outcomes. The verdict is `unknown` only if they
//! end differently.

mod chains;
mod hooks;
mod host;
mod matches;
mod packet;
mod routing;
pub mod spell;
mod steps;

use std::net::{IpAddr, SocketAddr};

use super::snapshot::{FORWARD_HOOK, number};
use crate::model::Family;
pub use host::{Change, Connection, Walker, outside};
use packet::{ACK, IPS_NAT, Link, Packet, SYN};
pub use packet::{TCP, UDP};
pub use steps::{Cause, Leg, Place, Step, Verdict, Walk};
use steps::{Path, Run, Stop};

/// The source port of a connection that names none: one from Linux's ephemeral range.
pub const CLIENT_PORT: u16 = 50_000;

impl<'a> Walker<'a> {
    /// Follows the first packet, its reply and, for TCP, one more packet each way.
    pub fn walk(&self, connection: &Connection) -> Walk<'a> {
        let &Connection { protocol, source, destination, .. } = connection;
        let mut run = Run::new(self);
        let mut path = Path::new(Packet::new(protocol, [source, destination]));
        let client = match run.entrance(connection) {
            Ok(link) => link,
            Err(stop) => {
                run.end(path, stop);
                return run.finish();
            }
        };
        path.packet.input = client;
        let mut paths = run.leg(vec![path]);
        let legs = match protocol {
            _ if connection.is_one_way => &[][..],
            TCP => &[(Leg::Reply, SYN | ACK), (Leg::Established, ACK), (Leg::Established, ACK)],
            _ => &[(Leg::Reply, 0)],
        };
        for Path { packet, .. } in &mut paths {
            packet.server = Some((packet.ends, packet.output));
        }
        // The server and the client take turns.
        for (&(leg, flags), is_servers) in legs.iter().zip([true, false, true]) {
            run.leg = leg;
            for Path { packet, .. } in &mut paths {
                *packet = match packet.server.filter(|_| is_servers) {
                    Some(([from, to], link)) => packet.next([to, from], link, flags),
                    None => packet.next([source, destination], client, flags),
                };
            }
            paths = run.leg(paths);
            paths = run.each(paths, |_, Path { packet, .. }| {
                let first = packet.server.filter(|_| !is_servers);
                expect(packet, first.map_or([destination, source], |(ends, _)| ends))
            });
        }
        run.accept(paths)
    }

    /// Takes a new TCP connection through the forward hook alone, from an interface that need not
    /// exist yet.
    pub fn forward(&self, [source, destination]: [IpAddr; 2], input: &[u8]) -> Walk<'a> {
        let made_up = |name| Link { name: number(name), index: u32::MAX };
        let interfaces = &self.topology.interfaces;
        let mut packet =
            Packet::new(TCP, [(source, CLIENT_PORT).into(), (destination, 443).into()]);
        packet.input =
            interfaces.iter().find(|one| one.name == input).map_or(made_up(input), Link::of);
        // IPv6 has no route yet on many of the hosts that are asked about.
        let route = self.route_to(destination).or_else(|| self.route_to(outside(Family::Ip)));
        packet.output = route
            .and_then(|route| self.topology.interface(route.interface))
            .map_or(made_up(b"eth0"), Link::of);
        packet.track();
        let mut run = Run::new(self);
        let paths = run.hook(FORWARD_HOOK, vec![Path::new(packet)]);
        run.accept(paths)
    }
}

/// A packet that arrives with other addresses than its connection has is of no use to its receiver.
fn expect(packet: &Packet, wanted: [SocketAddr; 2]) -> Result<(), Stop> {
    let ([from, to], [wanted_from, wanted_to]) = (packet.ends, wanted);
    if packet.ends == wanted {
        return Ok(());
    }
    let reason =
        format!("it arrives as {from} > {to}, where {wanted_from} > {wanted_to} is expected");
    Err(Stop::drop(Cause::Untranslated, reason))
}
