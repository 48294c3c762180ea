//! What can still end a connection that the rules and the routes let pass: a tunnel's own packets, a
//! missing proxy or service, and what the walker does not model.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, SocketAddr};

use super::{Result, services, way_back};
use crate::capture::daemons::Daemons;
use crate::capture::docker::{self, PublishedPort};
use crate::capture::network::{sockets, unmodelled};
use crate::capture::{Machine, flannel};
use crate::ruleset::{End, Interface, link_names};
use crate::walk::{Connection, Leg, TCP, Verdict, Walk, WalkStep, Walker};

/// How many far ends are followed, of a tunnel that does not show which one a connection takes.
const MOST_FAR_ENDS: usize = 16;

/// A service's endpoints share most of their way, so each link is looked at once.
pub struct Beyond<'w, 'a> {
    machine: &'w Machine<'w>,
    walker: &'w Walker<'a>,
    connection: &'w Connection<'a>,
    /// By a tunnel's index and a far end, the walks of its outer packets in each direction.
    tunnels: HashMap<(u32, IpAddr), [Walk<'a>; 2]>,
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
        if walk.verdict == Verdict::Accept {
            self.follow_dockers_proxy(walk);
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
        if walk.verdict == Verdict::Accept {
            self.require_route_to_node(walk);
        }
        if walk.verdict == Verdict::Accept {
            if let Some(doubt) = way_back::doubt(self.walker, self.connection, walk) {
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
        let Some(&(tunnel, ends)) = walk.crossed.iter().find(|(link, _)| link.is_tunnel()) else {
            return;
        };
        let own = ends.iter().find_map(|end| self.walker.far_end(tunnel, end.ip()));
        let far_ends = own.map_or_else(|| tunnel.all_far_ends(), |far| vec![far]);
        if far_ends.len() > MOST_FAR_ENDS {
            let limit = format!("more than the limit of {MOST_FAR_ENDS} far ends");
            let reason = format!("no rule stops it, but {tunnel} may take it to {limit}");
            return overrule(walk, Verdict::Unknown, reason);
        }
        // The kernel sends them, and no user.
        let mut walker = self.walker.clone();
        walker.uid = None;
        for &far in &far_ends {
            let Some(packets) = walker.outer_packets(tunnel, far) else { continue };
            let follow = || packets.map(|packet| walker.walk(&packet));
            self.tunnels.entry((tunnel.index, far)).or_insert_with(follow);
        }
        let both = Vec::from_iter(
            far_ends.iter().filter_map(|&far| self.tunnels.get(&(tunnel.index, far))),
        );
        if both.is_empty() && tunnel.tunnel_port.is_some() && link_names::is_overlay(tunnel) {
            let reason =
                format!("no rule stops it, but {tunnel} shows no far end; see `bridge fdb`");
            return overrule(walk, Verdict::Unknown, reason);
        } else if both.is_empty() {
            return self.note(format!("{tunnel} is a tunnel, whose own packets are not followed."));
        }
        for direction in [0, 1] {
            let walks = Vec::from_iter(both.iter().map(|both| &both[direction]));
            walk.crossed.extend(walks.iter().flat_map(|outer| &outer.crossed));
            let Some(outer) = walks.iter().find(|outer| outer.verdict != Verdict::Accept) else {
                continue;
            };
            // Of several far ends, it is not known which one the connection takes.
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

    /// What comes to a published port without a translation goes on by a connection of the host's own.
    fn follow_dockers_proxy(&mut self, walk: &mut Walk<'a>) {
        let &Connection { protocol, destination, .. } = self.connection;
        let topology = self.walker.topology;
        if walk.translated[End::Destination as usize].is_some()
            || !topology.routing.is_local(destination.ip())
        {
            return;
        }
        let ports = match docker::published_ports(self.machine, &Daemons::new(self.machine)) {
            Ok(ports) => ports,
            Err(error) => {
                return self.note(format!("Docker's published ports were not read: {error}"));
            }
        };
        let serves = |port: &&PublishedPort| {
            let bound = port.on_host.ip();
            let is_wildcard = bound.is_unspecified() && bound.is_ipv4() == destination.is_ipv4();
            (port.protocol, port.on_host.port()) == (protocol, destination.port())
                && (is_wildcard || bound == destination.ip())
        };
        let mut walker = self.walker.clone();
        walker.uid = Some(0);
        let onward = |server: &SocketAddr| {
            let source = walker.source_for(server.ip())?;
            Some(walker.walk(&Connection::new(protocol, source, server.ip(), server.port())))
        };
        let servers = ports.iter().filter(serves).flat_map(|port| &port.in_container);
        let attached = servers.filter(|server| !topology.homes(server.ip()).is_empty());
        let walks = Vec::from_iter(attached.filter_map(onward));
        if let Some(dead) = walks.iter().find(|one| one.verdict != Verdict::Accept) {
            let is_certain = walks.iter().all(|other| other.verdict == dead.verdict);
            let verdict = if is_certain { dead.verdict } else { Verdict::Unknown };
            overrule(
                walk,
                verdict,
                format!("{}, on docker-proxy's way to the container", dead.reason),
            );
        }
    }

    fn require_route_to_node(&mut self, walk: &mut Walk) {
        let server = walk.server(self.connection.destination).ip();
        let topology = self.walker.topology;
        if !topology.interfaces.iter().any(link_names::is_flannels) {
            return;
        }
        match flannel::lease(self.machine) {
            Ok(Some(lease)) if lease.lacks_route(topology, server) => {
                let reason = format!("{server} is a pod's address, and no route leads to its node");
                overrule(walk, Verdict::Unknown, reason);
            }
            Ok(_) => {}
            Err(error) => self.note(format!("flannel's settings were not read: {error}")),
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
