//! Asking the kernel about its rules, tables and modules. No policy is here.

mod error;
pub mod gate;
pub mod legacy;
pub mod modules;
pub mod netlink;
pub mod nft;
pub mod trial;

use crate::model::tables::{Bounds, Table, Tally};
use crate::os::privilege;
pub use error::{ProbeError, Probed};

/// The iptables rules of one backend, in this network namespace.
pub trait Rules {
    /// The tables that exist, empty ones included.
    fn tables(&self) -> Vec<Table>;
    /// Whether `table` holds a chain from the list of marker chains.
    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool>;
    /// Whether there is no rule, no user chain and no DROP policy. Cheap at any size.
    fn is_empty(&self) -> Probed<bool>;
    fn bounds(&self) -> Probed<Bounds>;
    /// The number of rules and DROP policies, or any number above `enough` if there are more.
    fn count(&self, enough: u64) -> Probed<u64>;
    fn tally(&self, table: Table) -> Probed<Tally>;
}

/// Fails for a caller to whom the kernel shows no rules.
pub fn require_net_admin() -> Probed<()> {
    if privilege::may_see_rules() { Ok(()) } else { Err(ProbeError::NoNetAdmin) }
}
