//! What can still end a connection that the rules and the routes let pass: a tunnel's own packets, a
//! missing proxy or service, and what the walker does not model.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;

use super::{Result, services};
use crate::capture::Machine;
use crate::capture::network::{sockets, unmodelled};
use crate::ruleset::{End, Interface, link_names};
use crate::walk::{Connection, Leg, TCP, Verdict, Walk, WalkStep, Walker};

/// A service's endpoints share most of their way, so each link is looked at once.
pub struct Beyond<'w, 'a> {
    machine: &'w Machine<'w>,
    walker: &'w Walker<'a>,
    connection: &'w Connection<'a>,
    /// By a tunnel's index, the walks of its outer packets in each direction.
    tunnels: HashMap<u32, [Vec<Walk<'a>>; 2]>,
    /// By an interface's index, what else sees its packets.
    attached: HashMap<u32, Option<String>>,
    pub notes: Vec<String>,
}

impl<'w, 'a> Beyond<'w, 'a> {
    pub fn new(
        machine: &'w Machine<'w>,
        walker: &'w Walker<'a>,
        connection: &'w Connection<'a>,
    ) -> Self {
        Self {
            machine,
            walker,
            connection,
            tunnels: HashMap::new(),
            attached: HashMap::new(),
            notes: Vec::new(),
        }
    }

    /// Takes an `accept` back where it does not hold.
    pub fn review(&mut self, walk: &mut Walk<'a>) -> Result<()> {
        if walk.verdict == Verdict::Accept {
            self.follow_tunnel(walk);
        }
        if walk.verdict == Verdict::Accept {
            self.require_proxy(walk)?;
        }
        if let Some(what) = self.unmodelled(walk)? {
            if walk.verdict == Verdict::Accept {
                overrule(
                    walk,
                    Verdict::Unknown,
                    format!("no rule stops it, but {what} may, and is not modelled"),
                );
            } else {
                self.note(format!("It also meets {what}, which is not modelled."));
            }
        }
        let is_plain =
            walk.translated[End::Destination as usize].is_none() && walk.proxy().is_none();
        if walk.verdict == Verdict::Accept && is_plain {
            if let Some(doubt) = services::doubt(self.walker, self.connection.destination) {
                overrule(walk, Verdict::Unknown, doubt);
            }
        }
        if walk.verdict == Verdict::Accept && !unmodelled::may_query_bpf(self.machine)? {
            self.note(
                "Asking for BPF programs was refused, so any on a tcx or netkit hook went unseen."
                    .into(),
            );
        }
        Ok(())
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// A connection through a tunnel dies with the tunnel's outer packets, in either direction.
    fn follow_tunnel(&mut self, walk: &mut Walk<'a>) {
        let mut links = walk.crossed.iter().map(|&(link, _)| link);
        let Some(tunnel) = links.find(|link| link.is_tunnel()) else { return };
        let directions = self.tunnels.entry(tunnel.index).or_insert_with(|| {
            // The kernel sends them, and no user.
            let mut walker = self.walker.clone();
            walker.uid = None;
            let follow =
                |packets: Vec<_>| packets.iter().map(|packet| walker.walk(packet)).collect();
            walker.outer_packets(tunnel).map(follow)
        });
        for walks in directions.iter() {
            if walks.is_empty() && tunnel.tunnel_port.is_some() && link_names::is_overlay(tunnel) {
                let reason =
                    format!("no rule stops it, but {tunnel} shows no far end; see `bridge fdb`");
                return overrule(walk, Verdict::Unknown, reason);
            } else if walks.is_empty() {
                return self
                    .note(format!("{tunnel} is a tunnel, whose own packets are not followed."));
            }
            walk.crossed.extend(walks.iter().flat_map(|outer| &outer.crossed));
            let Some(outer) = walks.iter().find(|outer| outer.verdict != Verdict::Accept) else {
                continue;
            };
            // Which far end the connection leads to is not known.
            let is_certain = walks.iter().all(|other| other.verdict == outer.verdict);
            let verdict = if is_certain { outer.verdict } else { Verdict::Unknown };
            let to = if is_certain { "" } else { ", for some of its far ends" };
            walk.steps.retain(|step| step.leg == Leg::Request);
            walk.steps.extend(
                outer.steps.iter().map(|step| WalkStep { leg: Leg::Tunnel, ..step.clone() }),
            );
            return overrule(
                walk,
                verdict,
                format!("{}, on the outer packets of {tunnel}{to}", outer.reason),
            );
        }
    }

    /// Without a socket to hand a packet to, iptables' TPROXY drops it, and nft's rule does not match.
    fn require_proxy(&mut self, walk: &mut Walk) -> Result<()> {
        let Some(proxy) = walk.proxy() else { return Ok(()) };
        let port = if proxy.port == 0 { self.connection.destination.port() } else { proxy.port };
        let listeners = match self.connection.protocol {
            TCP => sockets::listeners(self.machine)?,
            _ => sockets::udp_listeners(self.machine)?,
        };
        if listeners.iter().any(|listener| listener.port() == port) {
            self.note(format!("The socket on port {port} gets it only if it has IP_TRANSPARENT, which is not read."));
        } else {
            let verdict = if proxy.is_target { Verdict::Drop } else { Verdict::Unknown };
            overrule(
                walk,
                verdict,
                format!("TPROXY hands it to port {port}, where nothing listens"),
            );
        }
        Ok(())
    }

    /// The first thing on the connection's way that the walker does not follow.
    fn unmodelled(&mut self, walk: &Walk) -> Result<Option<String>> {
        let interfaces = &self.walker.topology.interfaces;
        let is_on_the_way = |one: &&Interface| {
            walk.crossed.iter().any(|(link, ends)| {
                // A bridge's port is, unless it is known to lead to another address.
                let is_to_an_end = ends.iter().any(|end| one.peer_addresses.contains(&end.ip()));
                let is_port = one.master == Some(link.index);
                one.index == link.index
                    || is_port && (is_to_an_end || one.peer_addresses.is_empty())
            })
        };
        for interface in interfaces.iter().filter(is_on_the_way) {
            if let Some(what) = self.attached_to(interface)? {
                return Ok(Some(what));
            }
        }
        // A plugin that runs also has programs on sockets. Its interfaces may outlive it, and then have none.
        for interface in interfaces.iter().filter(|one| link_names::is_bpf_datapath(&one.name)) {
            if self.attached_to(interface)?.is_some() || !unmodelled::may_query_bpf(self.machine)? {
                return Ok(Some("the network plugin's BPF".into()));
            }
        }
        let has_policy = !walk.crossed.is_empty()
            && unmodelled::has_ipsec_policy(self.machine, &self.flows(walk))?;
        Ok(has_policy.then(|| "an IPsec policy".into()))
    }

    fn attached_to(&mut self, interface: &Interface) -> Result<Option<String>> {
        Ok(match self.attached.entry(interface.index) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                new.insert(unmodelled::on_interface(self.machine, interface)?).clone()
            }
        })
    }

    /// Each source and destination that a packet has on its way, between two translations too.
    fn flows(&self, walk: &Walk) -> Vec<[SocketAddr; 2]> {
        let mut flows = Vec::from_iter(walk.crossed.iter().map(|&(_, ends)| ends));
        let [new_source, new_destination] = walk.translated;
        for client in [self.connection.source].into_iter().chain(new_source) {
            for server in [self.connection.destination].into_iter().chain(new_destination) {
                flows.extend([[client, server], [server, client]]);
            }
        }
        flows
    }
}

fn overrule(walk: &mut Walk, verdict: Verdict, reason: String) {
    walk.verdict = verdict;
    walk.reason = reason;
}
