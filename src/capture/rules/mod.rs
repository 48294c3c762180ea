//! Tables, rules and sets, of both backends.

mod deferred;
pub mod ipset;
pub mod legacy;
mod matches;
pub mod nft;
mod targets;

use crate::capture::{Captured, Machine, shim};
use crate::model::Backend;
use crate::ruleset::{Chain, Origin, Rule, RuleVerdict, Statement, TableRules};
pub use deferred::DeferredReader;

/// One backend's tables. The chains of an nft table that `is_deferred` are read only on demand.
pub fn read(
    machine: &Machine,
    backend: Backend,
    is_deferred: fn(&[u8]) -> bool,
) -> Captured<Vec<TableRules>> {
    shim::require_net_admin(machine)?;
    match backend {
        Backend::Legacy => legacy::read(machine),
        Backend::Nft => nft::read(machine, is_deferred),
    }
}

/// A rule that is being read.
#[derive(Default)]
struct Draft {
    pub statements: Vec<Statement>,
    pub verdict: RuleVerdict,
    pub comment: Box<[u8]>,
}

impl Draft {
    pub fn finish(mut self, origin: Origin, handle: u64) -> Rule {
        // A copy of the exact size. Shrinking in place would leave a gap after every rule.
        let statements = self.statements.drain(..).collect();
        Rule { statements, verdict: self.verdict, comment: self.comment, origin, handle }
    }
}

/// Gives a chain its rules. `hashes` has a hash of what each of them says.
fn fill(chain: &mut Chain, rules: Vec<Rule>, mut hashes: Vec<u64>) {
    hashes.sort_unstable();
    chain.most_copies = hashes.chunk_by(u64::eq).map(<[_]>::len).max().unwrap_or(0);
    chain.rules = rules;
    chain.rules.shrink_to_fit();
}
