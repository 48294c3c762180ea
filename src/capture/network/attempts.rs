//! The connections that programs have lately tried through this host, and whether they got an answer.
//!
//! Conntrack keeps an entry for a minute or two after its last packet. It has none for a connection
//! whose first packet was dropped.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;

use super::conntrack::{self, Listed, timeout_sysctl};
use super::sysctl;
use crate::capture::{Captured, Machine, ReadError};
use crate::ruleset::End;
use crate::walk::{DNS_PORT, IPS_ASSURED, IPS_SEEN_REPLY, TCP, UDP, Walk};

/// Listing so many entries takes about a quarter of a second.
const MOST_ENTRIES: u64 = 100_000;
/// The kernel gives whole seconds, so this is at least one.
const SECONDS_TO_ANSWER: u64 = 2;

/// By the number of a TCP state, from 1 on.
const TCP_STATES: [&str; 8] = [
    "syn_sent",
    "syn_recv",
    "established",
    "fin_wait",
    "close_wait",
    "last_ack",
    "time_wait",
    "close",
];
const SYN_SENT: u8 = 1;
const SYN_RECV: u8 = 2;
const ESTABLISHED: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Progress {
    /// The server should have answered by now.
    Unanswered,
    /// The server's answer has come to this host, and the client has not acknowledged it.
    HalfOpen,
    /// It has just begun, or is UDP that may need no answer.
    Waiting,
    Answered,
}

/// The latest of a client's connections that went the same way and came equally far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub progress: Progress,
    /// The seconds since its last packet, or since it began if that was a SYN.
    pub idle: u64,
    pub protocol: u8,
    pub client: SocketAddr,
    /// The destination as the client gave it.
    pub asked: SocketAddr,
    /// The same after any translation.
    pub server: SocketAddr,
    /// What the client's address was translated to.
    pub new_source: Option<IpAddr>,
    /// Packets have followed the first answer.
    pub is_stream: bool,
    /// It is TCP that has not ended, and so may be of any age.
    pub is_open: bool,
}

impl Attempt {
    pub fn has_failed(&self) -> bool {
        self.progress <= Progress::HalfOpen
    }

    pub fn is_dns(&self) -> bool {
        self.protocol == UDP && self.asked.port() == DNS_PORT
    }

    /// Whether a walk gives it the same server and source address as conntrack did.
    pub fn is_translated_as(&self, walk: &Walk) -> bool {
        let new_source = walk.translated[End::Source as usize].map(|source| source.ip());
        walk.server(self.asked) == self.server
            && new_source.filter(|&ip| ip != self.client.ip()) == self.new_source
    }
}

/// The failures come first, and then the latest.
pub fn recent(machine: &Machine) -> Captured<Vec<Attempt>> {
    let count = conntrack::usage(machine)?.map_or(0, |usage| usage.count);
    if count == 0 {
        return Ok(Vec::new());
    } else if count > MOST_ENTRIES {
        return Err(ReadError::Failed(format!("conntrack has more than {MOST_ENTRIES} entries")));
    }
    machine.require_visitors()?;
    let timeouts = Timeouts::read(machine)?;
    let mut latest = HashMap::new();
    conntrack::each(machine, |listed| {
        if let Some(attempt) = timeouts.attempt(&listed) {
            let any_port = SocketAddr::new(attempt.client.ip(), 0);
            let kind = Attempt { idle: 0, client: any_port, ..attempt };
            let own = (attempt.idle, attempt.client.port());
            let known = latest.entry(kind).or_insert(own);
            *known = own.min(*known);
        }
        ControlFlow::Continue(())
    })?;
    let whole = |(kind, (idle, port)): (Attempt, _)| Attempt {
        idle,
        client: SocketAddr::new(kind.client.ip(), port),
        ..kind
    };
    let mut all = Vec::from_iter(latest.into_iter().map(whole));
    all.sort_unstable();
    Ok(all)
}

/// For how many seconds conntrack keeps an entry after a packet.
struct Timeouts {
    tcp: Vec<u64>,
    /// For an open connection that has data in flight.
    unacknowledged: u64,
    udp: u64,
    udp_stream: u64,
}

impl Timeouts {
    fn read(machine: &Machine) -> Captured<Self> {
        let seconds = |kind: &str| Ok(sysctl(machine, &timeout_sysctl(kind))?.unwrap_or(0));
        let tcp = TCP_STATES.iter().map(|state| seconds(&format!("tcp_timeout_{state}")));
        Ok(Self {
            tcp: tcp.collect::<Captured<_>>()?,
            unacknowledged: seconds("tcp_timeout_unacknowledged")?,
            udp: seconds("udp_timeout")?,
            udp_stream: seconds("udp_timeout_stream")?,
        })
    }

    /// `None` for another protocol, and for TCP whose beginning conntrack has not seen.
    fn attempt(&self, listed: &Listed) -> Option<Attempt> {
        let Listed { protocol, ref entry, tcp_state, seconds_left } = *listed;
        let left = u64::from(seconds_left);
        let is_stream = entry.status & IPS_ASSURED != 0;
        let timeout = match (protocol, tcp_state) {
            (TCP, Some(ESTABLISHED)) if left <= self.unacknowledged => self.unacknowledged,
            (TCP, state) => *self.tcp.get(usize::from(state?.checked_sub(1)?))?,
            (UDP, _) if is_stream && left > self.udp => self.udp_stream,
            (UDP, _) => self.udp,
            _ => return None,
        };
        let idle = timeout.saturating_sub(left);
        let [client, asked] = entry.tuples[0];
        let is_late = idle >= SECONDS_TO_ANSWER;
        let progress = match tcp_state {
            Some(SYN_SENT) if is_late => Progress::Unanswered,
            Some(SYN_RECV) if is_late => Progress::HalfOpen,
            Some(SYN_SENT | SYN_RECV) => Progress::Waiting,
            _ if entry.status & IPS_SEEN_REPLY != 0 => Progress::Answered,
            Some(_) => return None,
            None if is_late && asked.port() == DNS_PORT => Progress::Unanswered,
            None => Progress::Waiting,
        };
        let new_source = entry.translation(End::Source).map(|source| source.ip());
        Some(Attempt {
            progress,
            idle,
            protocol,
            client,
            asked,
            is_stream,
            is_open: tcp_state == Some(ESTABLISHED),
            server: entry.translation(End::Destination).unwrap_or(asked),
            new_source: new_source.filter(|&source| source != client.ip()),
        })
    }
}
