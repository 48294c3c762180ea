//! `trace`: one connection's walk, with each step put into words.

mod error;

use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::capture::network::{self, unmodelled};
use crate::capture::rules::{self, DeferredReader};
use crate::capture::{Machine, shim};
use crate::model::text::printable;
use crate::model::{BUILT_IN_CHAINS, Backend};
use crate::ruleset::{Effect, Interface, Topology, link_names, protocol_name};
use crate::walk::{self, Cause, Connection, Leg, TCP, UDP, Verdict, Walk, Walker};
pub use error::{Error, Result};

const TUNNELS: &str = "vxlan ipip geneve gre ip6gre ip6tnl sit wireguard";

#[derive(Serialize)]
pub struct TraceReport {
    pub verdict: Verdict,
    pub reason: String,
    pub protocol: String,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub steps: Vec<TraceStep>,
    /// What the verdict does not cover.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct TraceStep {
    pub packet: Leg,
    pub hook: Option<String>,
    #[serde(flatten)]
    pub place: Option<ListedRule>,
    pub note: Option<String>,
}

#[derive(Serialize)]
pub struct ListedRule {
    pub backend: Backend,
    pub table: String,
    pub chain: String,
    /// The rule's number in its chain. `None` for the chain's policy.
    pub number: Option<usize>,
    pub rule: String,
}

/// `ends` are the source and the destination, and `input` is an interface's name.
pub fn trace(
    machine: &Machine,
    protocol: u8,
    ends: [SocketAddr; 2],
    input: Option<&[u8]>,
) -> Result<TraceReport> {
    let topology = network::topology(machine)?;
    let find = |name| topology.named(name).ok_or_else(|| Error::NoInterface(printable(name)));
    let input = input.map(find).transpose()?.map(|link| topology.as_rules_see(link));
    let [source, destination] = ends;
    let [legacy, nft] = Backend::BOTH.map(|backend| rules::read(machine, backend, |_| true));
    let legacy = legacy?;
    let nft = nft?;
    let deferred = DeferredReader::new(machine);
    for backend in Backend::BOTH {
        shim::require_whole(machine, backend)?;
    }
    let walker = Walker::new(legacy.iter().chain(&nft).collect(), &topology, &deferred);
    let is_one_way = ![TCP, UDP].contains(&protocol);
    let mut walk = walker.walk(&Connection { protocol, source, destination, input, is_one_way });
    let mut notes = Vec::from_iter(needs_route_back(&walker, &walk, ends));
    notes.extend(hidden_client(&topology, &walk, source.ip()).filter(|_| input.is_none()));
    notes.extend(follow_tunnel(&walker, &mut walk));

    let step = |step: &walk::WalkStep| TraceStep {
        packet: step.leg,
        hook: step.hook.map(|hook| BUILT_IN_CHAINS[hook as usize].to_lowercase()),
        place: step.place.map(|place| ListedRule {
            backend: place.table.backend,
            table: place.table.to_string(),
            chain: printable(&place.chain.name),
            number: place.rule.map(|(index, _)| index + 1),
            rule: walker.printer(place, walk.family).line(),
        }),
        note: Some(step.note.clone()).filter(|note| !note.is_empty()),
    };
    // The packets after the handshake are shown only if they are what dies.
    let is_delivered = walk.cause == Cause::Delivered;
    let steps = walk.steps.iter().filter(|step| step.leg != Leg::Established || !is_delivered);

    let (verdict, reason) = match unmodelled(machine, &topology, &walk)? {
        Some(what) if walk.verdict == Verdict::Accept => {
            (Verdict::Unknown, format!("no rule stops it, but {what} may, and is not modelled"))
        }
        what => {
            notes.extend(what.map(|what| format!("It also meets {what}, which is not modelled.")));
            (walk.verdict, walk.reason.clone())
        }
    };
    let (protocol, steps) = (protocol_name(protocol), steps.map(step).collect());
    Ok(TraceReport { verdict, reason, protocol, source, destination, steps, notes })
}

/// A connection through a tunnel dies with the tunnel's outer packets, in either direction. Returns
/// a note if those cannot be followed.
fn follow_tunnel<'a>(walker: &Walker<'a>, walk: &mut Walk<'a>) -> Option<String> {
    let is_tunnel = |link: &&Interface| link_names::begins(&link.kind, TUNNELS);
    let mut links = walk.crossed.iter().map(|&(link, _)| link);
    let tunnel = links.find(is_tunnel).filter(|_| walk.verdict == Verdict::Accept)?;
    for packets in walker.outer_packets(tunnel) {
        let walks = Vec::from_iter(packets.iter().map(|packet| walker.walk(packet)));
        if walks.is_empty() && tunnel.tunnel_port.is_some() && link_names::is_overlay(tunnel) {
            walk.verdict = Verdict::Unknown;
            walk.reason =
                format!("no rule stops it, but {tunnel} shows no far end; see `bridge fdb`");
            break;
        } else if walks.is_empty() {
            return Some(format!("{tunnel} is a tunnel, whose own packets are not followed."));
        }
        walk.crossed.extend(walks.iter().flat_map(|outer| &outer.crossed));
        let Some(outer) = walks.iter().find(|outer| outer.verdict != Verdict::Accept) else {
            continue;
        };
        // Which far end the connection leads to is not known.
        let is_certain = walks.iter().all(|other| other.verdict == outer.verdict);
        walk.verdict = if is_certain { outer.verdict } else { Verdict::Unknown };
        let to = if is_certain { "" } else { ", for some of its far ends" };
        walk.reason = format!("{}, on the outer packets of {tunnel}{to}", outer.reason);
        walk.steps.retain(|step| step.leg == Leg::Request);
        let relabel =
            |step: &walk::WalkStep<'a>| walk::WalkStep { leg: Leg::Tunnel, ..step.clone() };
        walk.steps.extend(outer.steps.iter().map(relabel));
        break;
    }
    None
}

/// A note on a container that has the client's address, if the walk began on another link.
fn hidden_client(topology: &Topology, walk: &Walk, client: IpAddr) -> Option<String> {
    let (homes, (input, _)) = (topology.homes(client), walk.crossed.first()?);
    let home = homes.iter().find(|home| home.index != input.index)?;
    Some(format!(
        "A container on {home} has {client} too. To follow that one, name its link with --interface."
    ))
}

/// A note on a connection that leaves by the uplink with an address of an inner network.
fn needs_route_back(walker: &Walker, walk: &Walk, ends: [SocketAddr; 2]) -> Option<String> {
    let (client, server) = (ends[0].ip(), walk.server(ends[1]).ip());
    let back = walker.route_to(client)?;
    let is_inner = back.kind == libc::RTN_UNICAST && !back.is_default();
    let is_far = walker.link_to(server)?.has_default_route(walk.family)
        && !walker.topology.routing.is_local(server);
    let is_bare = walk.verdict == Verdict::Accept && walk.rule_with(Effect::Snat).is_none();
    (is_inner && is_far && is_bare).then(|| {
        format!("It is not masqueraded, so it works only if {server} has a route back to {client}.")
    })
}

/// The first thing on the connection's way that the walker does not follow.
fn unmodelled(machine: &Machine, topology: &Topology, walk: &Walk) -> Result<Option<String>> {
    let is_on_the_way = |one: &&Interface| {
        walk.crossed.iter().any(|(link, ends)| {
            // A bridge's port is, unless it is known to lead to another address.
            let is_to_an_end = ends.iter().any(|end| one.peer_addresses.contains(&end.ip()));
            let is_port = one.master == Some(link.index);
            one.index == link.index || is_port && (is_to_an_end || one.peer_addresses.is_empty())
        })
    };
    for interface in topology.interfaces.iter().filter(is_on_the_way) {
        if let Some(what) = unmodelled::on_interface(machine, interface)? {
            return Ok(Some(what));
        }
    }
    // Its programs also sit on sockets, and seccomp may forbid asking for those on interfaces.
    if topology.interfaces.iter().any(|one| link_names::is_bpf_datapath(&one.name)) {
        return Ok(Some("the network plugin's BPF".into()));
    }
    let flows = Vec::from_iter(walk.crossed.iter().map(|&(_, ends)| ends));
    Ok(unmodelled::has_ipsec_policy(machine, &flows)?.then(|| "an IPsec policy".into()))
}
