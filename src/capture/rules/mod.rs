//! Tables, rules and sets, of both backends.

mod deferred;
pub mod ipset;
pub mod legacy;
mod matches;
pub mod nft;
pub mod recent;
mod targets;

use crate::capture::{Captured, Machine, ReadError, shim};
use crate::model::Backend;
use crate::model::markers::{self, DAEMONS, KUBELET, Sighting};
use crate::ruleset::{Chain, Origin, Rule, RuleVerdict, Statement, TableRules};
pub use deferred::DeferredReader;

/// One backend's tables. The chains of an nft table that `is_deferred` are read only on demand.
pub fn read(
    machine: &Machine,
    backend: Backend,
    is_deferred: fn(&[u8]) -> bool,
) -> Captured<Vec<TableRules>> {
    shim::require_net_admin(machine)?;
    if machine.has_given_up {
        return Err(ReadError::Changed);
    }
    let tables = match backend {
        Backend::Legacy => legacy::read(machine)?,
        Backend::Nft => nft::read(machine, is_deferred)?,
    };
    machine.marker_chains[backend as usize].get_or_init(|| marker_chains_in(&tables));
    Ok(tables)
}

/// The marker chains that a backend holds. They are taken from its tables as those were read, because
/// asking again could show a later generation.
pub(super) fn marker_chains<'a>(
    machine: &'a Machine,
    backend: Backend,
) -> Captured<&'a [Sighting]> {
    let known = &machine.marker_chains[backend as usize];
    if known.get().is_none() {
        read(machine, backend, |_| true)?;
    }
    Ok(known.get().map_or(&[], Vec::as_slice))
}

fn marker_chains_in(tables: &[TableRules]) -> Vec<Sighting> {
    let is_there = |place: &Sighting| {
        let table = tables.iter().find(|table| table.iptables() == Some(place.table()));
        table.is_some_and(|table| table.chain(place.marker.chain).is_some())
    };
    markers::places(KUBELET).chain(markers::places(DAEMONS)).filter(is_there).collect()
}

/// A rule that is being read.
#[derive(Default)]
struct Draft {
    pub statements: Vec<Statement>,
    pub verdict: RuleVerdict,
    pub comment: Box<[u8]>,
    pub has_counted: Option<bool>,
}

impl Draft {
    pub fn finish(mut self, origin: Origin, handle: u64) -> Rule {
        // A copy of the exact size. Shrinking in place would leave a gap after every rule.
        let statements = self.statements.drain(..).collect();
        let Self { verdict, comment, has_counted, .. } = self;
        Rule { statements, verdict, comment, origin, handle, has_counted }
    }
}

/// Gives a chain its rules. `hashes` has a hash of what each of them says.
fn fill(chain: &mut Chain, rules: Vec<Rule>, mut hashes: Vec<u64>) {
    hashes.sort_unstable();
    chain.most_copies = hashes.chunk_by(u64::eq).map(<[_]>::len).max().unwrap_or(0);
    chain.rules = rules;
    chain.rules.shrink_to_fit();
}
