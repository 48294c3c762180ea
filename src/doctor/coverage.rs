//! What a run of doctor has looked at, and what it has not. A host is only as healthy as this says.

use std::fmt;

use serde::Serialize;

use crate::capture::Captured;
use crate::capture::network::unmodelled;
use crate::doctor::connections::Requirement;
use crate::doctor::{Node, words};
use crate::ruleset::link_names;

/// What doctor checks on no host.
const NEVER_CHECKED: &str = "MTU, ARP, open connections, visitors to the host's own ports, other ports and outside addresses, macvlan, containers' own rules and routes, other machines";

/// The members and ports count also if they were walked as part of a group that the rules treat alike.
#[derive(Clone, Default, Serialize)]
pub struct Coverage {
    pub connections: usize,
    /// How many of those meet a rule that looks meant.
    pub denied: usize,
    pub pods: usize,
    pub containers: usize,
    pub virtual_machines: usize,
    pub services: usize,
    pub endpoints: usize,
    pub node_ports: usize,
    pub published_ports: usize,
    /// What could break this host's traffic without doctor knowing.
    pub not_checked: Vec<String>,
}

impl Coverage {
    pub fn leave_out(&mut self, what: impl Into<String>) {
        let what = what.into();
        if !self.not_checked.contains(&what) {
            self.not_checked.push(what);
        }
    }

    /// Notes what acts on this host's packets beside rules and routes.
    pub fn leave_out_unmodelled(&mut self, node: &Node, walked: &[Requirement]) -> Captured<()> {
        let topology = node.topology()?;
        let mut programs = Vec::new();
        for interface in topology.interfaces.iter().filter(|one| one.is_up) {
            let found = unmodelled::on_interface(node.machine, interface)?;
            programs.extend(found.filter(|found| !programs.contains(found)));
        }
        if !programs.is_empty() {
            self.leave_out(words::some_of(programs));
        }
        if !unmodelled::may_query_bpf(node.machine)? {
            self.leave_out("tcx and netkit programs, which this process may not list");
        }
        if topology.interfaces.iter().any(|one| link_names::is_bpf_datapath(&one.name)) {
            self.leave_out("the network plugin's BPF");
        }
        if topology.interfaces.iter().any(|one| one.kind == b"openvswitch") {
            self.leave_out("Open vSwitch");
        }
        if !topology.virtual_services.is_empty() {
            self.leave_out(words::count(topology.virtual_services.len(), "IPVS service"));
        }
        let cases = walked.iter().flat_map(|requirement| &requirement.cases);
        let samples = cases.flat_map(|case| &case.samples);
        let flows = Vec::from_iter(samples.map(|sample| [sample.source, sample.destination]));
        if unmodelled::has_ipsec_policy(node.machine, &flows)? {
            self.leave_out("IPsec policies");
        }
        Ok(())
    }

    /// Ends the list with what holds on every host.
    pub fn finish(mut self) -> Self {
        self.leave_out(NEVER_CHECKED);
        self
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.pods, "pod"),
            (self.containers, "container"),
            (self.virtual_machines, "virtual machine"),
            (self.services, "service"),
            (self.endpoints, "endpoint"),
            (self.node_ports, "node port"),
            (self.published_ports, "published port"),
        ];
        let present = counts.into_iter().filter(|&(count, _)| count > 0);
        let subjects = Vec::from_iter(present.map(|(count, noun)| words::count(count, noun)));
        write!(formatter, "walked {}", words::count(self.connections, "connection"))?;
        if !subjects.is_empty() {
            write!(formatter, " for {}", subjects.join(", "))?;
        }
        if self.denied > 0 {
            write!(formatter, " ({} denied by rules that look meant)", self.denied)?;
        }
        write!(formatter, "; not checked: {}", words::one_line(&self.not_checked.join("; ")))
    }
}
