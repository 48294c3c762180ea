//! All that a later `trace` may ask of a capture, whichever connection it follows.
//!
//! `capture` also runs `doctor` and `containers`, so their reads need no line here.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::daemons::Daemons;
use super::network::{self, attempts, conntrack, names, sockets, unmodelled};
use super::rules::{self, ipset, nft, recent};
use super::{Captured, Machine, docker, shim};
use crate::model::Backend;
use crate::ruleset::{Rule, Statement, Test};

/// Makes the reads, for the source to keep. A read that fails is kept as a failure, so the rest go on.
/// The result is that of reading the tables.
pub fn read(machine: &Machine) -> Captured<()> {
    // A decision may copy a large legacy table. Here that copy is gone before the record has its own.
    shim::next_call(machine);
    _ = shim::host_backend(machine);
    if shim::forced_backend(machine).is_ok_and(|forced| forced.is_some()) {
        _ = shim::unforced_host_backend(machine);
    }
    // The rules come before anything slow, since a commit among these reads makes all start again.
    let mut ipsets = Ipsets::default();
    let outcomes = Backend::BOTH.map(|backend| read_rules(machine, backend, &mut ipsets));
    ipsets.read(machine);
    read_network(machine);
    outcomes.into_iter().collect()
}

/// Every chain and set of a backend, and the `recent` lists that its rules name.
fn read_rules(machine: &Machine, backend: Backend, ipsets: &mut Ipsets) -> Captured<()> {
    let mut lists = BTreeSet::new();
    for table in rules::read(machine, backend, |_| true)? {
        table.rules().for_each(|rule| ipsets.note(rule));
        lists.extend(table.rules().flat_map(recent_lists_of));
        if backend == Backend::Legacy {
            continue;
        }
        for chain in &table.chains {
            if let Ok(rules) = nft::read_deferred(machine, &table, chain) {
                rules.iter().for_each(|rule| ipsets.note(rule));
                lists.extend(rules.iter().flat_map(recent_lists_of));
            }
        }
        for name in nft::sets::names(machine, &table)? {
            _ = nft::sets::read(machine, &table, &name);
        }
    }
    for name in lists {
        _ = recent::read(machine, &name);
    }
    shim::require_whole(machine, backend)
}

/// The indexes of the ipsets that rules name. Both backends share them.
#[derive(Default)]
struct Ipsets {
    matched: BTreeSet<u16>,
    filled: BTreeSet<u16>,
    /// A `SET` target was not decoded, so it may fill any of them.
    may_all_be_filled: bool,
}

impl Ipsets {
    fn note(&mut self, rule: &Rule) {
        for statement in &rule.statements {
            match (statement, statement.test()) {
                (_, Some((Test::InIpset { index, .. }, _))) => _ = self.matched.insert(*index),
                (Statement::Update(set), _) => {
                    self.filled.extend(set[..].try_into().map(u16::from_be_bytes));
                }
                (Statement::Other(target), _) => self.may_all_be_filled |= &**target == "SET",
                _ => {}
            }
        }
    }

    fn read(self, machine: &Machine) {
        let filled = if self.may_all_be_filled { self.matched.clone() } else { self.filled };
        machine.filled_ipsets.replace(filled);
        for index in self.matched {
            _ = ipset::read(machine, index);
        }
    }
}

fn recent_lists_of(rule: &Rule) -> impl Iterator<Item = Box<[u8]>> {
    rule.statements.iter().filter_map(|statement| match statement {
        Statement::If(Test::Recent(recent)) | Statement::Unless(Test::Recent(recent)) => {
            Some(recent.list.clone())
        }
        _ => None,
    })
}

fn read_network(machine: &Machine) {
    _ = sockets::listeners(machine);
    _ = sockets::udp_listeners(machine);
    _ = sockets::queues(machine);
    let daemons = Daemons::new(machine);
    _ = docker::published_ports(machine, &daemons);
    daemons.docker_has_proxy();
    _ = names::containers(machine);
    _ = conntrack::each(machine, |_| ControlFlow::Continue(()));
    _ = attempts::recent(machine);
    _ = unmodelled::may_query_bpf(machine);
    _ = unmodelled::has_ipsec_policy(machine, &[]);
    let Ok(topology) = network::topology(machine) else { return };
    for interface in &topology.interfaces {
        _ = unmodelled::on_interface(machine, interface);
    }
}
