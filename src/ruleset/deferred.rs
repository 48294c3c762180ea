//! The parts of a ruleset that are too large to read in advance.

use std::rc::Rc;

use super::{Chain, Rule, Set, TableRules};

/// Why a part could not be read. That is never the same as an empty part.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unread(pub String);

/// Gives those parts when a walk first needs them. The same question always gets the same answer.
pub trait Deferred {
    /// The rules of a chain whose `deferred` is set. `Chain::all_rules` asks once, and keeps them.
    fn rules(&self, table: &TableRules, chain: &Chain) -> Result<Vec<Rule>, Unread>;

    /// A set or map of an nft table.
    fn set(&self, table: &TableRules, name: &[u8]) -> Result<Rc<Set>, Unread>;

    /// An ipset, which rules name by its index.
    fn ipset(&self, index: u16) -> Result<Rc<Set>, Unread>;

    /// A list of the `recent` match, as a map from IPv6 or IPv4-mapped addresses to `MapData::Ages`.
    fn recent_list(&self, name: &[u8]) -> Result<Rc<Set>, Unread>;

    /// The numbers of the queues that a program reads.
    fn queues_in_use(&self) -> Result<&[u16], Unread>;
}
