//! All that a later `trace` may ask of a capture, whichever connection it follows.
//!
//! `capture` also runs `doctor` and `containers`, so their reads need no line here.

use std::collections::BTreeSet;

use super::network::{self, sockets, unmodelled};
use super::rules::{self, ipset, nft};
use super::{Captured, Machine, shim};
use crate::model::Backend;
use crate::ruleset::{Rule, Test};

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

/// Every chain and set of a backend, and the ipsets that its rules name.
fn read_rules(machine: &Machine, backend: Backend) -> Captured<()> {
    let mut ipsets = BTreeSet::new();
    for table in rules::read(machine, backend, |_| true)? {
        ipsets.extend(table.rules().flat_map(ipsets_of));
        if backend == Backend::Legacy {
            continue;
        }
        for chain in &table.chains {
            if let Ok(rules) = nft::read_deferred(machine, &table, chain) {
                ipsets.extend(rules.iter().flat_map(ipsets_of));
            }
        }
        for name in nft::sets::names(machine, &table)? {
            _ = nft::sets::read(machine, &table, &name);
        }
    }
    for index in ipsets {
        _ = ipset::read(machine, index);
    }
    shim::require_whole(machine, backend)
}

fn ipsets_of(rule: &Rule) -> impl Iterator<Item = u16> {
    rule.statements.iter().filter_map(|statement| match statement.test()? {
        (Test::InIpset { index, .. }, _) => Some(*index),
        _ => None,
    })
}

fn read_network(machine: &Machine) {
    _ = sockets::listeners(machine);
    _ = unmodelled::has_ipsec_policy(machine, &[]);
    let Ok(topology) = network::topology(machine) else { return };
    for interface in &topology.interfaces {
        _ = unmodelled::on_interface(machine, interface);
    }
}
