//! The tables of nf_tables: iptables' own, and the native ones beside them.

mod expression;
mod rule;
pub mod sets;

use std::hash::{DefaultHasher, Hasher};

use super::{Chain, Element, Rule, TableRules, Verdict};
use crate::model::Backend;
use crate::netfilter::Probed;
use crate::netfilter::netlink::Attributes;
use crate::netfilter::nft::client::{Client, answer};
use crate::netfilter::nft::wire::{ChainHead, TableHead};
pub use rule::parse;

/// The table of kube-proxy's nftables mode, which can have very many chains.
pub const KUBE_PROXY: &str = "kube-proxy";

/// Every table. The chains of those that `is_deferred` are read only when a walk enters them.
/// nf_tables must be active, or this would load it.
pub(crate) fn read(client: &Client, is_deferred: fn(&[u8]) -> bool) -> Probed<Vec<TableRules>> {
    client.read_consistent(|| {
        let (mut tables, mut heads, mut families) = (Vec::new(), Vec::new(), Vec::new());
        for TableHead { family, name, is_dormant } in answer(client.tables()?)? {
            // The kernel lists chains by family, not by table.
            if !families.contains(&family) {
                families.push(family);
                heads.extend(client.chains(family, |_| true)?);
            }
            let is_own = |chain: &ChainHead| chain.family == family && *chain.table == *name;
            let mut own;
            (own, heads) = heads.into_iter().partition::<Vec<_>, _>(is_own);
            own.sort_unstable_by(|one, other| one.name.cmp(&other.name));
            let chains = own.into_iter().map(Chain::new).collect();
            let mut table = TableRules { backend: Backend::Nft, family, name, is_dormant, chains };
            for index in 0..table.chains.len() {
                if is_deferred(&table.name) {
                    table.chains[index].deferred = Some(Default::default());
                } else {
                    let (rules, hashes) = read_rules(client, &table, &table.chains[index])?;
                    table.chains[index].rules = rules;
                    table.chains[index].finish(hashes);
                }
            }
            tables.push(table);
        }
        Ok(tables)
    })
}

/// The index of a chain in an nft table, whose chains are sorted by name.
fn position(table: &TableRules, name: &[u8]) -> Option<usize> {
    table.chains.binary_search_by(|chain| chain.name[..].cmp(name)).ok()
}

/// The verdict that an element of a verdict map gives.
pub fn verdict_of(table: &TableRules, element: &Element) -> Option<Verdict> {
    rule::verdict(Attributes(&element.data), &|name| position(table, name)).ok()?
}

/// A chain's rules, and a hash of what each says.
fn read_rules(client: &Client, table: &TableRules, chain: &Chain) -> Probed<(Vec<Rule>, Vec<u64>)> {
    client.fold_rules(chain, |(rules, hashes): &mut (Vec<_>, Vec<_>), body| {
        let mut hasher = DefaultHasher::new();
        rules.push(parse(body, &|name| position(table, name), &mut |part| hasher.write(part))?);
        hashes.push(hasher.finish());
        Ok(())
    })
}

/// A chain's rules, which are read now if they were deferred.
pub fn rules_of<'a>(client: &Client, table: &TableRules, chain: &'a Chain) -> Probed<&'a [Rule]> {
    let Some(rules) = &chain.deferred else { return Ok(&chain.rules) };
    Ok(rules.get_or_try_init(|| read_rules(client, table, chain).map(|(rules, _)| rules))?)
}
