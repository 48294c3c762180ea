//! `trace`: one connection's walk to each of its endpoints, with each step put into words.

mod beyond;
mod error;
mod names;
mod notes;
mod report;
mod services;

use std::net::SocketAddr;

use crate::capture::network::{self, conntrack};
use crate::capture::rules::{self, DeferredReader};
use crate::capture::{Machine, shim};
use crate::model::Backend;
use crate::model::text::printable;
use crate::ruleset::protocol_name;
use crate::walk::{
    CLIENT_PORT, Cause, Connection, TCP, UDP, Verdict, Walk, Walker, one_for_each_fate,
};
use beyond::Beyond;
pub use error::{Error, Result};
pub use names::Party;
pub use report::{Endpoint, Fate, ListedRule, RateFates, TraceReport};

/// The connection to follow.
pub struct Query<'a> {
    pub protocol: u8,
    pub client: &'a Party,
    pub client_port: Option<u16>,
    pub server: &'a Party,
    pub port: u16,
    /// The name of the interface that it comes in by.
    pub input: Option<&'a [u8]>,
    pub uid: Option<u32>,
}

/// All ways of one connection.
struct Followed<'a> {
    walks: Vec<Walk<'a>>,
    notes: Vec<String>,
}

pub fn trace(machine: &Machine, query: &Query) -> Result<TraceReport> {
    let topology = network::topology(machine)?;
    let find = |name| topology.named(name).ok_or_else(|| Error::NoInterface(printable(name)));
    let input = query.input.map(find).transpose()?.map(|link| topology.as_rules_see(link));
    let legacy = rules::read(machine, Backend::Legacy, |_| true)?;
    let nft = rules::read(machine, Backend::Nft, |_| true)?;
    let deferred = DeferredReader::new(machine);
    for backend in Backend::BOTH {
        shim::require_whole(machine, backend)?;
    }
    let mut walker = Walker::new(legacy.iter().chain(&nft).collect(), &topology, &deferred);
    walker.uid = query.uid;
    let [client, server] = names::resolve(machine, &walker, query.client, query.server)?;
    let connection = Connection {
        protocol: query.protocol,
        source: SocketAddr::new(client, query.client_port.unwrap_or(CLIENT_PORT)),
        destination: SocketAddr::new(server, query.port),
        input,
        is_one_way: ![TCP, UDP].contains(&query.protocol),
    };
    let mut unread_entry = None;
    if query.client_port.is_some() && !connection.is_one_way {
        match conntrack::entry(machine, query.protocol, [connection.source, connection.destination])
        {
            Ok(entry) => walker.known_entry = entry,
            Err(error) => unread_entry = Some(error),
        }
    }

    let mut report = describe(machine, &walker, &connection)?;
    if walker.known_entry.is_some() {
        report.notes.push(
            "Conntrack has an entry for these ports, which decides in place of the nat chains."
                .into(),
        );
    } else if let Some(error) = unread_entry {
        let doubt = "conntrack may have an entry for this source port";
        report.notes.push(format!("With no entry in conntrack, it is {}.", report.fate));
        report.fate = Fate {
            verdict: Verdict::Unknown,
            reason: format!("{doubt}, and was not read: {error}"),
        };
    }
    Ok(report)
}

fn describe<'a>(
    machine: &Machine,
    walker: &Walker<'a>,
    connection: &Connection<'a>,
) -> Result<TraceReport> {
    let &Connection { protocol, source, destination, .. } = connection;
    let followed = Followed::new(machine, walker, connection)?;
    let shown = followed.shown();
    let assuming = |is_over| {
        let mut walker = walker.clone();
        walker.is_over_rates = Some(is_over);
        Followed::new(machine, &walker, connection).map(|followed| followed.fate(destination))
    };
    let rate = match shown.cause {
        Cause::Rate => Some(RateFates { under: assuming(false)?, over: assuming(true)? }),
        _ => None,
    };
    let endpoint =
        |walk: &Walk| Endpoint { address: walk.server(destination), fate: Fate::of(walk) };
    let several = followed.walks.iter().filter(|_| followed.walks.len() > 1);
    let mut addresses = vec![source.ip(), destination.ip()];
    addresses.extend(followed.walks.iter().map(|walk| walk.server(destination).ip()));
    Ok(TraceReport {
        fate: followed.fate(destination),
        protocol: protocol_name(protocol),
        source,
        destination,
        steps: report::steps(walker, shown),
        endpoints: several.map(endpoint).collect(),
        rate,
        names: names::of(machine, walker, &addresses),
        notes: [notes::about(walker, connection, shown), followed.notes.clone()].concat(),
    })
}

impl<'a> Followed<'a> {
    fn new(machine: &Machine, walker: &Walker<'a>, connection: &Connection<'a>) -> Result<Self> {
        let mut walks = walker.walk_every_way(connection);
        let mut beyond = Beyond::new(machine, walker, connection);
        for walk in &mut walks {
            beyond.review(walk)?;
        }
        Ok(Self { walks: one_for_each_fate(walks, connection.destination), notes: beyond.notes })
    }

    /// The walk that explains the verdict best.
    fn shown(&self) -> &Walk<'a> {
        let rank = |walk: &&Walk| {
            (
                walk.cause != Cause::Limit,
                walk.verdict != Verdict::Drop,
                walk.verdict == Verdict::Accept,
            )
        };
        self.walks.iter().min_by_key(rank).expect("a connection has a way")
    }

    /// A verdict other than `unknown` needs all ways to agree.
    fn fate(&self, asked: SocketAddr) -> Fate {
        let shown = self.shown();
        let alike = self.walks.iter().filter(|walk| walk.verdict == shown.verdict).count();
        if alike == self.walks.len() || shown.cause == Cause::Limit {
            return Fate::of(shown);
        }
        let server = shown.server(asked);
        let ways = match self.walks.iter().all(|walk| walk.server(asked) == server) {
            true => format!("some of the ways to {server}"),
            false => format!("{alike} of {} endpoints, first {server}", self.walks.len()),
        };
        let outcome = if shown.verdict == Verdict::Drop { "dies" } else { "is in doubt" };
        Fate {
            verdict: Verdict::Unknown,
            reason: format!("it {outcome} for {ways}: {}", shown.reason),
        }
    }
}
