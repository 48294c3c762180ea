//! Counting the iptables rules of one nft table.
//!
//! The kernel keeps no count of rules. It does report each chain's uses: its rules plus the jumps
//! to it. Nothing jumps to a built-in chain, and an iptables rule makes at most one jump.

use std::collections::BTreeMap;

use super::client::Client;
use super::wire::{ChainHead, RuleMessage};
use crate::model::{Bounds, ChainKind, Table, Tally};
use crate::netfilter::Probed;

/// Past this length a chain is slow to list, and worth counting from its uses instead.
const LONG_CHAIN: u64 = 2_000;

pub struct Counter<'a> {
    client: &'a Client,
    /// The table's built-in and user chains.
    chains: Vec<&'a ChainHead>,
    /// Every jump comes from a rule in `chains`: the table has no foreign chain and no verdict map.
    is_plain: bool,
    /// A native firewall shares the table, so user chains may be its own.
    is_shared: bool,
}

/// What listing a chain shows.
#[derive(Default)]
struct Listed {
    rules: u64,
    /// The rules that have a counter, as all of iptables' do.
    counted: u64,
    targets: Vec<Vec<u8>>,
}

impl<'a> Counter<'a> {
    /// `heads` holds the table's chains, and may hold other tables' too.
    pub fn new(client: &'a Client, table: Table, heads: &'a [ChainHead]) -> Probed<Self> {
        let family = table.family.number();
        let name = table.name.as_bytes();
        let own = heads.iter().filter(|chain| chain.family == family && *chain.table == *name);
        let is_shared = own.clone().any(|chain| chain.kind == ChainKind::Foreign);
        let chains = own.filter(|chain| chain.kind != ChainKind::Foreign).collect();
        let is_plain = !is_shared && !client.has_sets(family, table.name)?;
        Ok(Self { client, chains, is_plain, is_shared })
    }

    /// The table's chains and policies, and the rules of its built-in chains.
    fn tally_without_listing(&self) -> Tally {
        let mut tally = Tally::default();
        for chain in &self.chains {
            match chain.kind {
                ChainKind::User => tally.user_chains += 1,
                _ => tally.rules += chain.uses,
            }
            tally.drop_policies += u64::from(chain.policy_is_drop);
        }
        tally
    }

    pub fn bounds(&self) -> Bounds {
        let unlisted = self.tally_without_listing();
        let most = unlisted.drop_policies + self.chains.iter().map(|chain| chain.uses).sum::<u64>();
        let half = if self.is_plain { most.div_ceil(2) } else { 0 };
        Bounds { least: unlisted.weight().max(half), most }
    }

    /// The table's tally, or any part of it that weighs more than `enough`.
    pub fn tally(&self, enough: u64) -> Probed<Tally> {
        if self.is_shared {
            return self.tally_beside_native_chains();
        }
        // The longest chain need not be listed: its rules are its uses less the others' jumps to it.
        let is_long = |chain: &ChainHead| chain.kind == ChainKind::User && chain.uses > LONG_CHAIN;
        let longest = self.chains.iter().max_by_key(|chain| chain.uses);
        let longest = longest.filter(|chain| self.is_plain && is_long(chain));
        let mut tally = self.tally_without_listing();
        let mut jumps = 0;
        for chain in &self.chains {
            if tally.weight() > enough {
                return Ok(tally);
            }
            let is_user = chain.kind == ChainKind::User;
            if longest.map_or(is_user, |longest| longest.name != chain.name) {
                let listed = self.list(chain, longest.is_some())?;
                tally.rules += if is_user { listed.rules } else { 0 };
                let is_to_longest = |to: &&Vec<u8>| longest.is_some_and(|chain| chain.name == **to);
                jumps += listed.targets.iter().filter(is_to_longest).count() as u64;
            }
        }
        tally.rules += longest.map_or(0, |chain| chain.uses.saturating_sub(jumps));
        Ok(tally)
    }

    /// iptables' chains are the built-in ones, the user chains that nothing jumps to and that hold
    /// no native rule, and all that those reach. The rest serve the native firewall.
    fn tally_beside_native_chains(&self) -> Probed<Tally> {
        let mut tally = Tally { user_chains: 0, ..self.tally_without_listing() };
        let mut unreached = BTreeMap::new();
        let mut ahead = Vec::new();
        for chain in &self.chains {
            let listed = self.list(chain, true)?;
            match chain.kind {
                ChainKind::BuiltIn => ahead.extend(listed.targets),
                _ => {
                    ahead.extend((listed.counted == chain.uses).then(|| chain.name.clone()));
                    unreached.insert(chain.name.as_slice(), listed);
                }
            }
        }
        while let Some(name) = ahead.pop() {
            if let Some(listed) = unreached.remove(name.as_slice()) {
                tally.user_chains += 1;
                tally.rules += listed.counted;
                ahead.extend(listed.targets);
            }
        }
        Ok(tally)
    }

    /// Without `in_detail` it only counts the rules.
    fn list(&self, chain: &ChainHead, in_detail: bool) -> Probed<Listed> {
        self.client.fold_rules(chain, |listed: &mut Listed, body| {
            listed.rules += 1;
            if in_detail {
                let rule = RuleMessage::parse(body)?;
                listed.counted += u64::from(rule.has_counter);
                listed.targets.extend(rule.target.map(Vec::from));
            }
            Ok(())
        })
    }
}
