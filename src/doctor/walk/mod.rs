//! The walker: it takes one connection through this host as the kernel would, without sending a
//! packet or changing a rule.
//!
//! Where it cannot judge a match, it follows both outcomes. The verdict is `unknown` only if they
//! end differently.

mod chains;
mod hooks;
mod matches;
mod packet;
mod routing;
pub mod spell;
mod steps;

use std::net::{IpAddr, SocketAddr};

use super::snapshot::condition::number;
use super::snapshot::interfaces::{Interface, Topology};
use super::snapshot::nft;
use super::snapshot::ruleset::{Chain, FORWARD_HOOK, Rule, TableRules};
use super::snapshot::sets::Sets;
use crate::model::tables::Family;
use crate::netfilter::Probed;
use crate::netfilter::nft::client::Client;
use crate::proxy::Host;
use packet::{ACK, Link, Packet, SYN};
pub use packet::{TCP, UDP};
pub use routing::outside;
pub use steps::{Cause, Leg, Place, Step, Verdict, Walk};
use steps::{Path, Run, Stop};

#[derive(Clone)]
pub struct Walker<'a> {
    pub tables: Vec<&'a TableRules>,
    /// The chains that are on a hook.
    bases: Vec<(&'a TableRules, &'a Chain)>,
    pub topology: &'a Topology,
    pub sets: &'a Sets,
    /// For the chains that are deferred. `None` if nf_tables is not active.
    client: Option<&'a Client>,
    /// The host is walked as it would be after these.
    changes: Vec<Change<'a>>,
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// Forwarding is on, in both families and on every interface.
    Forwarding,
    /// Every bridge passes its traffic through the IP hooks.
    BridgeNetfilter,
    /// The chain's rules and its policy are gone.
    Without(&'a Chain),
    /// The rule is put before the chain's rule with this index, or after its last.
    Insert(&'a Chain, usize, &'a Rule),
}

#[derive(Clone, Copy)]
pub struct Connection<'a> {
    /// An IP protocol number.
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The interface that it comes in by. By default, that is the one that leads to its source.
    pub input: Option<&'a Interface>,
    /// No reply is expected, as with a tunnel's packets.
    pub is_one_way: bool,
}

/// The source port of a connection that names none: one from Linux's ephemeral range.
pub const CLIENT_PORT: u16 = 50_000;

impl<'a> Walker<'a> {
    pub fn new(
        tables: Vec<&'a TableRules>,
        topology: &'a Topology,
        sets: &'a Sets,
        host: &'a Host,
    ) -> Probed<Self> {
        let chains =
            tables.iter().flat_map(|&table| table.chains.iter().map(move |chain| (table, chain)));
        let bases =
            chains.filter(|(table, chain)| chain.hook.is_some() && !table.is_dormant).collect();
        let client = Some(host.nft()?).filter(|nft| nft.is_active()).map(|nft| nft.client());
        Ok(Self { tables, bases, topology, sets, client, changes: Vec::new() })
    }

    pub fn with(mut self, changes: &[Change<'a>]) -> Self {
        self.changes.extend(changes);
        self
    }

    pub fn rules(&self, table: &TableRules, chain: &'a Chain) -> Probed<&'a [Rule]> {
        self.client.map_or(Ok(&chain.rules), |client| nft::rules_of(client, table, chain))
    }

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

    fn has(&self, is_wanted: impl Fn(&Change) -> bool) -> bool {
        self.changes.iter().any(is_wanted)
    }

    fn filters(&self, bridge: &Interface, family: Family) -> bool {
        bridge.is_bridge()
            && (self.topology.filters(bridge, family)
                || self.has(|change| matches!(change, Change::BridgeNetfilter)))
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
