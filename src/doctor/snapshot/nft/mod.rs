//! The tables of nf_tables: iptables' own, and the native ones beside them.

mod expression;
mod rule;
pub mod sets;

use std::hash::{DefaultHasher, Hasher};

use super::{Chain, Copies, Rule, TableRules};
use crate::model::Backend;
use crate::netfilter::Probed;
use crate::netfilter::nft::client::{Client, answer};
use crate::netfilter::nft::wire::ChainHead;
pub use rule::{parse, verdict};

/// The table of kube-proxy's nftables mode, which can have very many chains.
pub const KUBE_PROXY: &str = "kube-proxy";

/// Every table. The chains of those that `is_deferred` are read only when a walk enters them.
/// nf_tables must be active, or this would load it.
pub(crate) fn read(client: &Client, is_deferred: fn(&[u8]) -> bool) -> Probed<Vec<TableRules>> {
    client.read_consistent(|| {
        let (mut tables, mut heads, mut families) = (Vec::new(), Vec::new(), Vec::new());
        for head in answer(client.tables()?)? {
            // The kernel lists chains by family, not by table.
            if !families.contains(&head.family) {
                families.push(head.family);
                heads.extend(client.chains(head.family, |_| true)?);
            }
            let is_own =
                |chain: &ChainHead| chain.family == head.family && chain.table == head.name;
            let mut own;
            (own, heads) = heads.into_iter().partition::<Vec<_>, _>(is_own);
            own.sort_unstable_by(|one, other| one.name.cmp(&other.name));
            let mut table = TableRules {
                backend: Backend::Nft,
                family: head.family,
                is_dormant: head.is_dormant,
                name: head.name,
                chains: own.iter().map(without_rules).collect(),
            };
            for (index, head) in own.into_iter().enumerate() {
                if is_deferred(&table.name) {
                    table.chains[index].deferred = Some((head, Default::default()).into());
                } else {
                    let (rules, copies) = read_rules(client, &table, &head)?;
                    (table.chains[index].rules, table.chains[index].most_copies) =
                        (rules, copies.most());
                }
            }
            tables.push(table);
        }
        Ok(tables)
    })
}

fn without_rules(head: &ChainHead) -> Chain {
    Chain {
        name: head.name.clone(),
        kind: head.kind,
        hook: head.hook,
        priority: head.priority,
        chain_type: head.chain_type,
        policy_is_drop: head.policy_is_drop,
        rules: Vec::new(),
        most_copies: 0,
        deferred: None,
    }
}

/// The index of a chain in an nft table, whose chains are sorted by name.
pub fn position(table: &TableRules, name: &[u8]) -> Option<usize> {
    table.chains.binary_search_by(|chain| chain.name[..].cmp(name)).ok()
}

fn read_rules(
    client: &Client,
    table: &TableRules,
    head: &ChainHead,
) -> Probed<(Vec<Rule>, Copies)> {
    let (mut rules, copies) =
        client.fold_rules(head, |(rules, copies): &mut (Vec<_>, Copies), body| {
            let mut hasher = DefaultHasher::new();
            rules.push(parse(body, &|name| position(table, name), &mut |part| hasher.write(part))?);
            copies.add(hasher.finish());
            Ok(())
        })?;
    rules.shrink_to_fit();
    Ok((rules, copies))
}

/// A chain's rules, which are read now if they were deferred.
pub fn rules_of<'a>(client: &Client, table: &TableRules, chain: &'a Chain) -> Probed<&'a [Rule]> {
    let Some((head, rules)) = chain.deferred.as_deref() else { return Ok(&chain.rules) };
    Ok(rules.get_or_try_init(|| read_rules(client, table, head).map(|(rules, _)| rules))?)
}
