//! Asking the kernel about its rules, tables and modules. No policy is here.

mod error;
pub mod gate;
pub mod legacy;
pub mod modules;
pub mod netlink;
pub mod nft;
pub mod trial;

use crate::model::{Bounds, Table, Tally};
use crate::os::privilege;
pub use error::{ProbeError, Probed};
pub use {gate::Gate, legacy::Legacy, legacy::Listing, modules::Modules, nft::Nft};

/// The iptables rules of one backend, in this network namespace.
pub trait Rules {
    /// The tables that exist, empty ones included.
    fn tables(&self) -> Vec<Table>;
    /// Whether `table` holds a chain from the list of marker chains.
    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool>;
    /// Whether there is no rule, no user chain and no DROP policy. It reads rules only in a table
    /// that a native firewall shares.
    fn is_empty(&self) -> Probed<bool>;
    fn has_drop_policy(&self) -> Probed<bool>;
    /// A range that holds `count`, known without reading a rule.
    fn bounds(&self) -> Probed<Bounds>;
    /// The number of rules and DROP policies, or any number above `enough` if there are more.
    fn count(&self, enough: u64) -> Probed<u64>;
    fn tally(&self, table: Table) -> Probed<Tally>;
}

/// Legacy's and nft's number of rules and DROP policies. It reads no more than it takes to know which
/// has more, so the two are exact only if they are equal.
pub fn compare_counts(legacy: &dyn Rules, nft: &dyn Rules) -> Probed<[u64; 2]> {
    let in_nft = nft.bounds()?;
    let most_in_legacy = legacy.bounds()?.most;
    if in_nft.least > most_in_legacy {
        return Ok([most_in_legacy, in_nft.least]);
    }
    let in_legacy = legacy.count(in_nft.most)?;
    let is_close = (in_nft.least..=in_nft.most).contains(&in_legacy);
    Ok([in_legacy, if is_close { nft.count(in_legacy)? } else { in_nft.least }])
}

/// Fails for a caller to whom the kernel shows no rules.
pub fn require_net_admin() -> Probed<()> {
    if privilege::may_see_rules() { Ok(()) } else { Err(ProbeError::NoNetAdmin) }
}
