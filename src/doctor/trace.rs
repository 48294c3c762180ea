//! `trace`: one connection's walk, with each step put into words.

use std::net::SocketAddr;

use serde::Serialize;

use super::snapshot::{Effect, Sets, Topology};
use super::walk::{Connection, Leg, Verdict, Walker, spell};
use super::{Error, Result, snapshot, walk};
use crate::model::text::printable;
use crate::model::{BUILT_IN_CHAINS, Backend};
use crate::proxy::Host;
pub use walk::{CLIENT_PORT, TCP, UDP};

#[derive(Serialize)]
pub struct Trace {
    pub verdict: Verdict,
    pub reason: String,
    pub protocol: String,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub steps: Vec<Step>,
    /// What the verdict does not cover.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Step {
    pub packet: Leg,
    pub hook: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub note: Option<String>,
}

#[derive(Serialize)]
pub struct Place {
    pub backend: Backend,
    pub table: String,
    pub chain: String,
    /// The rule's number in its chain. `None` for the chain's policy.
    pub number: Option<usize>,
    pub rule: String,
}

/// `ends` are the source and the destination, and `input` is an interface's name.
pub fn trace(
    host: &Host,
    protocol: u8,
    ends: [SocketAddr; 2],
    input: Option<&[u8]>,
) -> Result<Trace> {
    let topology = Topology::read()?;
    let find = |name: &[u8]| {
        let found = topology.interfaces.iter().find(|one| one.name == name);
        let found = found.ok_or_else(|| Error::NoInterface(printable(name)))?;
        // Rules see a packet from a bridge's port as coming from the bridge.
        Result::Ok(found.master.and_then(|index| topology.interface(index)).unwrap_or(found))
    };
    let ([source, destination], input) = (ends, input.map(find).transpose()?);
    let [legacy, nft] = Backend::BOTH.map(|backend| snapshot::read(host, backend, |_| true));
    let (legacy, nft, sets) = (legacy?, nft?, Sets::default());
    for backend in Backend::BOTH {
        host.obstacle(backend)?.map_or(Ok(()), Err)?;
    }
    let walker = Walker::new(legacy.iter().chain(&nft).collect(), &topology, &sets, host)?;
    let is_one_way = ![TCP, UDP].contains(&protocol);
    let walk = walker.walk(&Connection { protocol, source, destination, input, is_one_way });

    let step = |step: &walk::Step| Step {
        packet: step.leg,
        hook: step.hook.map(|hook| BUILT_IN_CHAINS[hook as usize].to_lowercase()),
        place: step.place.map(|place| Place {
            backend: place.table.backend,
            table: place.table.to_string(),
            chain: printable(&place.chain.name),
            number: place.rule.map(|(index, _)| index + 1),
            rule: spell::line(place, walk.family, &sets),
        }),
        note: Some(step.note.clone()).filter(|note| !note.is_empty()),
    };
    // The packets after the handshake are shown only if they are what dies.
    let is_shown =
        |step: &&walk::Step| step.leg != Leg::Established || walk.verdict != Verdict::Accept;

    let mut notes = Vec::new();
    let server = walk.translated[1].unwrap_or(destination).ip();
    let is_inner = |address| {
        walker
            .route_to(address)
            .is_some_and(|route| route.kind == libc::RTN_UNICAST && !route.is_default())
    };
    let is_far = walker.route_to(server).is_some_and(|route| {
        topology.interface(route.interface).is_some_and(|one| one.has_default_route(walk.family))
    });
    if walk.verdict == Verdict::Accept
        && is_inner(source.ip())
        && is_far
        && !topology.routing.is_local(server)
        && walk.rule_with(Effect::Snat).is_none()
    {
        notes.push(format!(
            "It is not masqueraded, so it works only if {server} has a route back to {}.",
            source.ip()
        ));
    }
    if topology.interfaces.iter().any(|one| super::owners::is_bpf_datapath(&one.name)) {
        notes.push("The network plugin runs BPF programs, which may forward or drop it before any rule sees it.".into());
    }
    Ok(Trace {
        verdict: walk.verdict,
        protocol: spell::protocol(protocol),
        source,
        destination,
        steps: walk.steps.iter().filter(is_shown).map(step).collect(),
        reason: walk.reason,
        notes,
    })
}
