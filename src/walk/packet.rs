//! A packet on its way through the host, and what conntrack knows of its connection.

use std::net::{IpAddr, SocketAddr};

use super::recent::Hit;
use crate::model::Family;
use crate::ruleset::{End, Interface, RouteName, family_of, number, state};

pub const TCP: u8 = libc::IPPROTO_TCP as u8;
pub const UDP: u8 = libc::IPPROTO_UDP as u8;
pub const IPIP: u8 = libc::IPPROTO_IPIP as u8;
pub const ICMPV6: u8 = libc::IPPROTO_ICMPV6 as u8;
pub const DNS_PORT: u16 = 53;
pub const SYN: u8 = 0x02;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

pub const IPS_SEEN_REPLY: u32 = 1 << 1;
pub const IPS_ASSURED: u32 = 1 << 2;
pub const IPS_CONFIRMED: u32 = 1 << 3;
/// These two are indexed by `End`.
pub const IPS_NAT: [u32; 2] = [1 << 4, 1 << 5];
pub const IPS_NAT_DONE: [u32; 2] = [1 << 7, 1 << 8];

/// The indexes of a conntrack entry's tuples.
const ORIGINAL: usize = 0;
const REPLY: usize = 1;

/// An interface as rules see it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Link {
    pub name: u128,
    pub index: u32,
}

impl Link {
    /// The input of a packet that this host sends, or the output of one that it receives.
    pub const NONE: Self = Self { name: 0, index: 0 };
    /// The index of `lo`.
    pub const LOOPBACK: u32 = 1;

    pub fn of(interface: &Interface) -> Self {
        Self { name: number(&interface.name), index: interface.index }
    }
}

#[derive(Clone, PartialEq)]
pub struct Packet {
    pub protocol: u8,
    /// Indexed by `End`.
    pub ends: [SocketAddr; 2],
    pub tcp_flags: u8,
    pub input: Link,
    pub output: Link,
    pub route: Option<RouteName>,
    pub next_hop: Option<IpAddr>,
    pub mark: u32,
    pub ttl: Ttl,
    /// It is the search for a neighbour, and has nothing of IP but the two addresses.
    pub is_arp: bool,
    /// The conntrack zone that a rule has chosen for it. The first choice holds.
    pub zone: Option<u16>,
    /// `None` once a rule has set it to something that is not modelled.
    pub tos: Option<u8>,
    pub state: u32,
    /// The direction that conntrack gives it.
    pub is_reply: bool,
    pub is_from_server: bool,
    /// TPROXY has given it to a socket.
    pub is_diverted: bool,
    /// Its sender, if a bridge passes it from one port to another.
    pub switched_from: Option<IpAddr>,
    /// By `Side`, the address behind the bridge port, where br_netfilter shows rules that port.
    pub bridged: [Option<IpAddr>; 2],
    /// A packet of this host's own must be routed again after the output hook.
    pub needs_route: bool,
    pub entry: Option<ConntrackEntry>,
    /// The sets that the connection's packets have changed, and whose contents are no longer known.
    pub updated: Vec<Box<[u8]>>,
    pub hits: Vec<Hit>,
    pub server: Option<Arrival>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ttl {
    AsSent,
    Set(u8),
    /// A rule has raised it, or set it to something that is not modelled.
    Changed,
}

/// How a connection's first packet reached the server.
#[derive(Clone, Copy, PartialEq)]
pub struct Arrival {
    pub ends: [SocketAddr; 2],
    /// The interface that it left this host by.
    pub link: Link,
    pub route: Option<RouteName>,
    pub next_hop: Option<IpAddr>,
}

/// A conntrack entry.
#[derive(Clone, PartialEq)]
pub struct ConntrackEntry {
    /// The original tuple, and the one that a reply has.
    pub tuples: [[SocketAddr; 2]; 2],
    pub mark: u32,
    pub status: u32,
    pub zone: u16,
}

impl ConntrackEntry {
    /// What one end of the connection is translated to, if it is.
    pub fn translation(&self, end: End) -> Option<SocketAddr> {
        let is_translated = self.status & IPS_NAT[end as usize] != 0;
        is_translated.then_some(self.tuples[REPLY][end.other() as usize])
    }
}

impl Packet {
    pub fn new(protocol: u8, ends: [SocketAddr; 2]) -> Self {
        Self {
            protocol,
            ends,
            tcp_flags: SYN,
            input: Link::NONE,
            output: Link::NONE,
            route: None,
            next_hop: None,
            mark: 0,
            ttl: Ttl::AsSent,
            is_arp: false,
            zone: None,
            tos: Some(0),
            // That is what rules see before conntrack has run.
            state: state::INVALID,
            is_reply: false,
            is_from_server: false,
            is_diverted: false,
            switched_from: None,
            bridged: [None; 2],
            needs_route: false,
            entry: None,
            updated: Vec::new(),
            hits: Vec::new(),
            server: None,
        }
    }

    /// The connection's next packet, which the other side sends.
    pub fn next(&self, ends: [SocketAddr; 2], input: Link, tcp_flags: u8) -> Self {
        let confirm = |entry: ConntrackEntry| ConntrackEntry {
            status: entry.status | IPS_CONFIRMED,
            ..entry
        };
        Self {
            input,
            tcp_flags,
            is_from_server: !self.is_from_server,
            entry: self.entry.clone().map(confirm),
            updated: self.updated.clone(),
            hits: self.hits.clone(),
            server: self.server,
            ..Self::new(self.protocol, ends)
        }
    }

    pub fn family(&self) -> Family {
        family_of(self.address(End::Source))
    }

    pub fn address(&self, end: End) -> IpAddr {
        self.ends[end as usize].ip()
    }

    pub fn port(&self, end: End) -> u16 {
        self.ends[end as usize].port()
    }

    /// The entry, if this packet is attached to it.
    pub fn tracked(&self) -> Option<&ConntrackEntry> {
        self.entry.as_ref().filter(|_| matches!(self.state, state::NEW | state::ESTABLISHED))
    }

    /// What conntrack does with a packet. One that has come over loopback has its state already.
    pub fn track(&mut self) {
        if self.state != state::INVALID {
            return;
        }
        let ends @ [source, destination] = self.ends;
        let zone = self.zone.unwrap_or(0);
        match self.entry.as_mut().filter(|entry| entry.zone == zone && entry.tuples.contains(&ends))
        {
            Some(entry) if entry.tuples[REPLY] == ends => {
                entry.status |= IPS_SEEN_REPLY;
                self.state = state::ESTABLISHED;
                self.is_reply = true;
            }
            Some(entry) if entry.status & IPS_SEEN_REPLY != 0 => {
                entry.status |= IPS_ASSURED;
                self.state = state::ESTABLISHED;
            }
            // An earlier connection has left the entry, and got no answer.
            Some(_) if self.tcp_flags == SYN => self.state = state::NEW,
            // It has missed a part of the handshake.
            Some(_) => {}
            None if self.protocol == TCP && self.tcp_flags == SYN | ACK => {}
            // The only ICMPv6 that is walked is neighbour discovery.
            None if self.protocol == ICMPV6 => self.state = state::UNTRACKED,
            None => {
                let tuples = [ends, [destination, source]];
                self.entry = Some(ConntrackEntry { tuples, mark: 0, status: 0, zone });
                self.state = state::NEW;
            }
        }
    }

    /// Whether the nat chains have yet to decide about one end of the connection.
    pub fn is_unbound(&self, end: End) -> bool {
        self.state == state::NEW
            && self.tracked().is_some_and(|entry| entry.status & IPS_NAT_DONE[end as usize] == 0)
    }

    /// Records what one end is translated to, for the connection's whole life.
    pub fn bind(&mut self, end: End, to: SocketAddr) {
        let Some(entry) = &mut self.entry else { return };
        entry.tuples[REPLY][end.other() as usize] = to;
        entry.status |= IPS_NAT_DONE[end as usize];
        if to != entry.tuples[ORIGINAL][end as usize] {
            entry.status |= IPS_NAT[end as usize];
        }
    }

    /// What the entry makes of one end of this packet.
    pub fn translated(&self, end: End) -> SocketAddr {
        let other = if self.is_reply { ORIGINAL } else { REPLY };
        let other_tuple = self.tracked().map(|entry| entry.tuples[other]);
        other_tuple.map_or(self.ends[end as usize], |tuple| tuple[end.other() as usize])
    }
}
