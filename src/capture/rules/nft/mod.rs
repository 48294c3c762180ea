//! The tables of nf_tables: iptables' own, and the native ones beside them.

pub(super) mod expression;
mod rule;
pub mod sets;

use std::hash::{DefaultHasher, Hasher};

use crate::model::Backend;
use crate::netfilter::Probed;
use crate::netfilter::nft::client::{Client, answer};
use crate::netfilter::nft::wire::{ChainHead, ChainType, TableHead};
use crate::ruleset::{BaseChainType, Chain, DeferredRules, Rule, TableRules};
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
            let uses = Vec::from_iter(own.iter().map(|head| head.uses));
            let chains = own.into_iter().map(empty_chain).collect();
            let mut table = TableRules { backend: Backend::Nft, family, name, is_dormant, chains };
            for (index, uses) in uses.into_iter().enumerate() {
                if is_deferred(&table.name) {
                    table.chains[index].deferred = Some(DeferredRules::new(uses).into());
                } else {
                    let (rules, hashes) =
                        read_rules(client, &table, &table.chains[index].name, uses)?;
                    super::fill(&mut table.chains[index], rules, hashes);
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

fn empty_chain(head: ChainHead) -> Chain {
    let ChainHead { name, kind, hook, priority, policy_is_drop, .. } = head;
    let chain_type = match head.chain_type {
        ChainType::Filter => BaseChainType::Filter,
        ChainType::Nat => BaseChainType::Nat,
        ChainType::Route => BaseChainType::Route,
    };
    Chain { name, kind, hook, priority, chain_type, policy_is_drop, ..Chain::default() }
}

/// A chain's rules, and a hash of what each says.
pub(super) fn read_rules(
    client: &Client,
    table: &TableRules,
    chain: &[u8],
    uses: u64,
) -> Probed<(Vec<Rule>, Vec<u64>)> {
    let chain = &ChainHead {
        family: table.family,
        table: table.name[..].into(),
        name: chain.into(),
        uses,
        ..ChainHead::default()
    };
    client.fold_rules(chain, |(rules, hashes): &mut (Vec<_>, Vec<_>), body| {
        let mut hasher = DefaultHasher::new();
        rules.push(parse(body, &|name| position(table, name), &mut |part| hasher.write(part))?);
        hashes.push(hasher.finish());
        Ok(())
    })
}
