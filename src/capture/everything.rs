//! All that a later `trace` may ask of a capture, whichever connection it follows.
//!
//! `capture` also runs `doctor` and `containers`, so their reads need no line here.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::network::{self, conntrack, names, sockets, unmodelled};
use super::rules::{self, ipset, nft, recent};
use super::{Captured, Machine, shim};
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
    let outcomes = Backend::BOTH.map(|backend| read_rules(machine, backend));
    read_network(machine);
    outcomes.into_iter().collect()
}

/// Every chain and set of a backend, and the ipsets and `recent` lists that its rules name.
fn read_rules(machine: &Machine, backend: Backend) -> Captured<()> {
    let mut ipsets = BTreeSet::new();
    let mut lists = BTreeSet::new();
    for table in rules::read(machine, backend, |_| true)? {
        ipsets.extend(table.rules().flat_map(ipsets_of));
        lists.extend(table.rules().flat_map(recent_lists_of));
        if backend == Backend::Legacy {
            continue;
        }
        for chain in &table.chains {
            if let Ok(rules) = nft::read_deferred(machine, &table, chain) {
                ipsets.extend(rules.iter().flat_map(ipsets_of));
                lists.extend(rules.iter().flat_map(recent_lists_of));
            }
        }
        for name in nft::sets::names(machine, &table)? {
            _ = nft::sets::read(machine, &table, &name);
        }
    }
    for index in ipsets {
        _ = ipset::read(machine, index);
    }
    for name in lists {
        _ = recent::read(machine, &name);
    }
    shim::require_whole(machine, backend)
}

fn ipsets_of(rule: &Rule) -> impl Iterator<Item = u16> {
    rule.statements.iter().filter_map(|statement| match statement.test()? {
        (Test::InIpset { index, .. }, _) => Some(*index),
        _ => None,
    })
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
    _ = names::containers(machine);
    _ = conntrack::each(machine, |_, _| ControlFlow::Continue(()));
    _ = unmodelled::may_query_bpf(machine);
    _ = unmodelled::has_ipsec_policy(machine, &[]);
    let Ok(topology) = network::topology(machine) else { return };
    for interface in &topology.interfaces {
        _ = unmodelled::on_interface(machine, interface);
    }
}
