//! What can still end a connection that the rules and the routes let pass: a tunnel's own packets, a
//! missing proxy or service, and what the walker does not model.

mod proxies;
mod silence;
mod tunnel;
mod way_back;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, SocketAddr};

use once_cell::unsync::OnceCell;

use super::{Result, services};
use crate::capture::flannel::{self, Lease};
use crate::capture::network::attempts::Attempt;
use crate::capture::network::conntrack::{self, Usage};
use crate::capture::network::unmodelled;
use crate::capture::{Captured, Machine};
use crate::ruleset::{End, Interface, link_names};
use crate::walk::{Connection, Verdict, Walk, Walker};

/// A service's endpoints share most of their way, so each link and setting is looked at once.
pub struct Beyond<'w, 'a> {
    machine: &'w Machine<'w>,
    walker: &'w Walker<'a>,
    connection: &'w Connection<'a>,
    /// By a tunnel's index and a far end, the walks of its outer packets in each direction.
    tunnels: HashMap<(u32, IpAddr), [Walk<'a>; 2]>,
    /// By an interface's index, what else sees its packets.
    attached: HashMap<u32, Option<String>>,
    flannel_lease: OnceCell<Captured<Option<Lease>>>,
    conntrack_usage: OnceCell<Option<Usage>>,
    attempts: OnceCell<Captured<Vec<Attempt>>>,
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
            flannel_lease: OnceCell::new(),
            conntrack_usage: OnceCell::new(),
            attempts: OnceCell::new(),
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
            self.require_redirects_server(walk)?;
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
            let doubt = way_back::doubt(self.walker, self.connection, walk);
            if let Some(doubt) = doubt.or_else(|| self.silence(walk)) {
                overrule(walk, Verdict::Unknown, doubt);
            }
        }
        if walk.verdict == Verdict::Accept && self.is_conntrack_full()? {
            overrule(
                walk,
                Verdict::Unknown,
                "no rule stops it, but the conntrack table is full".into(),
            );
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

    fn is_conntrack_full(&self) -> Captured<bool> {
        let usage = self.conntrack_usage.get_or_try_init(|| conntrack::usage(self.machine))?;
        Ok(usage.is_some_and(Usage::is_full))
    }

    fn require_route_to_node(&mut self, walk: &mut Walk) {
        let server = walk.server(self.connection.destination).ip();
        let topology = self.walker.topology;
        if !topology.interfaces.iter().any(link_names::is_flannels) {
            return;
        }
        match self.flannel_lease.get_or_init(|| flannel::lease(self.machine)) {
            Ok(Some(lease)) if lease.lacks_route(topology, server) => {
                let reason = format!("{server} is a pod's address, and no route leads to its node");
                overrule(walk, Verdict::Unknown, reason);
            }
            Ok(_) => {}
            Err(error) => self.note(format!("flannel's settings were not read: {error}")),
        }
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
