//! Counting the rules of one nft table.
//!
//! The kernel keeps no count of rules. It does report each chain's uses: its rules plus the jumps
//! to it. Nothing jumps to a built-in chain, and an iptables rule makes at most one jump.

use super::client::{ChainHead, Client};
use super::wire::RuleMessage;
use crate::error::Probed;
use crate::tables::{Bounds, ChainKind, Table};

/// Past this length a chain is slow to list, and worth counting from its uses instead.
const LONG_CHAIN: u64 = 2_000;

pub struct Counter<'a> {
    /// The table's built-in and user chains.
    own: Vec<&'a ChainHead>,
    /// Every jump comes from a rule in `own`: the table has no foreign chain and no verdict map.
    is_plain: bool,
    /// A native firewall shares the table, so user chains may be its own.
    is_shared: bool,
}

impl<'a> Counter<'a> {
    /// `heads` holds the table's chains, and may hold other tables' too.
    pub fn new(client: &Client, table: Table, heads: &'a [ChainHead]) -> Probed<Self> {
        let (family, name) = (table.family.number(), table.name.as_bytes());
        let mut own: Vec<_> =
            heads.iter().filter(|chain| chain.family == family && chain.table == name).collect();
        let all = own.len();
        own.retain(|chain| chain.kind != ChainKind::Foreign);
        let is_shared = own.len() < all;
        let is_plain = !is_shared && !client.has_sets(family, table.name)?;
        Ok(Self { own, is_plain, is_shared })
    }

    fn of_kind(&self, kind: ChainKind) -> impl Iterator<Item = &ChainHead> {
        self.own.iter().copied().filter(move |chain| chain.kind == kind)
    }

    pub fn user_chains(&self) -> u64 {
        self.of_kind(ChainKind::User).count() as u64
    }

    pub fn bounds(&self) -> Bounds {
        let certain: u64 = self.of_kind(ChainKind::BuiltIn).map(|chain| chain.uses).sum();
        let most: u64 = self.own.iter().map(|chain| chain.uses).sum();
        let least = if self.is_plain { certain.max(most.div_ceil(2)) } else { certain };
        Bounds { least, most }
    }

    /// The number of rules, or any number above `enough` if there are more than that.
    pub fn count(&self, client: &Client, enough: u64) -> Probed<u64> {
        // The longest chain need not be listed: its rules are its uses less the others' jumps to it.
        let longest = self.own.iter().max_by_key(|chain| chain.uses);
        let unread = longest.filter(|chain| {
            self.is_plain && chain.kind == ChainKind::User && chain.uses > LONG_CHAIN
        });
        let (mut rules, mut jumps) = (0, 0);
        for chain in &self.own {
            if rules > enough {
                return Ok(rules);
            }
            match unread {
                Some(unread) if unread.name == chain.name => {}
                None if chain.kind == ChainKind::BuiltIn => rules += chain.uses,
                _ => {
                    let read =
                        client.fold_rules(chain, |(rules, jumps): &mut (u64, u64), body| {
                            let rule = RuleMessage::parse(body)?;
                            *rules += u64::from(!self.is_shared || rule.has_counter);
                            *jumps +=
                                u64::from(unread.is_some_and(|to| rule.target == Some(&to.name)));
                            Ok(())
                        })?;
                    rules += read.0;
                    jumps += read.1;
                }
            }
        }
        Ok(rules + unread.map_or(0, |chain| chain.uses.saturating_sub(jumps)))
    }
}
