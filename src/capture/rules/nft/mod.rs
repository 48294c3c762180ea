//! The tables of nf_tables: iptables' own, and the native ones beside them.

pub(super) mod expression;
mod rule;
pub mod sets;

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;

use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Key, Machine};
use crate::model::{Backend, text};
use crate::netfilter::ProbeError;
use crate::netfilter::netlink::MALFORMED;
use crate::netfilter::nft::wire::{self, ChainHead, ChainType, TableHead};
use crate::ruleset::{BaseChainType, Chain, DeferredRules, Rule, TableRules};
pub use rule::parse;

/// The table of kube-proxy's nftables mode, which can have very many chains.
pub const KUBE_PROXY: &str = "kube-proxy";

/// The kernel takes time in the square of a chain's length to list its rules.
const LONGEST_READABLE_CHAIN: u64 = 200_000;

fn request(kind: u16, body: &[u8]) -> Request<'_> {
    Request { protocol: Protocol::Netfilter, kind, body, what: "asking nf_tables" }
}

/// Every table. The chains of those that `is_deferred` are read only when a walk enters them.
pub(super) fn read(machine: &Machine, is_deferred: fn(&[u8]) -> bool) -> Captured<Vec<TableRules>> {
    if !machine.fact(Key::new("nft-is-active"), |live| Ok(live.generation()?.is_some()))? {
        return Ok(Vec::new());
    }
    let about_all = wire::about_family(wire::ANY_FAMILY);
    let tables = machine
        .list(&request(wire::GET_TABLE, &about_all), |body| TableHead::parse(body).map(Some))?;
    let chains = machine
        .list(&request(wire::GET_CHAIN, &about_all), |body| ChainHead::parse(body).map(Some))?;
    let mut by_table: HashMap<_, Vec<_>> = HashMap::new();
    for chain in chains {
        by_table.entry((chain.family, chain.table.to_vec())).or_default().push(chain);
    }
    // No kernel repeats a table's name or a chain's. A capture that did would have one reply decoded
    // any number of times.
    let mut seen = HashSet::new();
    let read_one = |table: TableHead| {
        let id = (table.family, table.name.clone());
        let own = by_table.remove(&id).unwrap_or_default();
        if !seen.insert(id) {
            return Err(MALFORMED.into());
        }
        read_table(machine, is_deferred(&table.name), table, own)
    };
    tables.into_iter().map(read_one).collect()
}

fn read_table(
    machine: &Machine,
    is_deferred: bool,
    head: TableHead,
    mut chains: Vec<ChainHead>,
) -> Captured<TableRules> {
    let TableHead { family, name, is_dormant } = head;
    chains.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    if chains.windows(2).any(|pair| pair[0].name == pair[1].name) {
        return Err(MALFORMED.into());
    }
    let uses = Vec::from_iter(chains.iter().map(|chain| chain.uses));
    let chains = chains.into_iter().map(empty_chain).collect();
    let mut table = TableRules { backend: Backend::Nft, family, name, is_dormant, chains };
    for (index, uses) in uses.into_iter().enumerate() {
        if is_deferred {
            table.chains[index].deferred = Some(DeferredRules::new(uses).into());
        } else {
            let (rules, hashes) = read_rules(machine, &table, &table.chains[index].name, uses)?;
            super::fill(&mut table.chains[index], rules, hashes);
        }
    }
    Ok(table)
}

/// The rules of a chain that `read` has left for later.
pub fn read_deferred(machine: &Machine, table: &TableRules, chain: &Chain) -> Captured<Vec<Rule>> {
    let uses = chain.deferred.as_ref().map_or(0, |deferred| deferred.uses);
    let (rules, _) = read_rules(machine, table, &chain.name, uses)?;
    Ok(rules)
}

/// The index of a chain in an nft table, whose chains are sorted by name.
fn position(table: &TableRules, name: &[u8]) -> Option<usize> {
    table.chains.binary_search_by(|chain| chain.name[..].cmp(name)).ok()
}

fn empty_chain(head: ChainHead) -> Chain {
    let ChainHead { name, kind, hook, priority, devices, policy_is_drop, .. } = head;
    let chain_type = match head.chain_type {
        ChainType::Filter => BaseChainType::Filter,
        ChainType::Nat => BaseChainType::Nat,
        ChainType::Route => BaseChainType::Route,
    };
    Chain { name, kind, hook, priority, devices, chain_type, policy_is_drop, ..Chain::default() }
}

/// A chain's rules, and a hash of what each says. Rules are read a chain at a time because a dump of a
/// whole table takes time in the square of the table's size.
fn read_rules(
    machine: &Machine,
    table: &TableRules,
    chain: &[u8],
    uses: u64,
) -> Captured<(Vec<Rule>, Vec<u64>)> {
    let mut rules = Vec::new();
    let mut hashes = Vec::new();
    if uses > LONGEST_READABLE_CHAIN {
        let what = format!("the nft chain {}", text::printable(chain));
        let unit = "rules and references";
        return Err(ProbeError::too_large(what, uses, LONGEST_READABLE_CHAIN, unit).into());
    }
    // A chain with no uses is read too. The count is already lowered by a flush that has yet to commit,
    // and may never.
    let body = wire::about_rules_of(table.family, &table.name, chain);
    machine.dump(&request(wire::GET_RULE, &body), |rule| {
        let mut hasher = DefaultHasher::new();
        rules.push(parse(rule, &|name| position(table, name), &mut |part| hasher.write(part))?);
        hashes.push(hasher.finish());
        Ok(ControlFlow::Continue(()))
    })?;
    Ok((rules, hashes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::{Fetch, Sink, Source};
    use crate::exec::Locator;
    use crate::netfilter::netlink::push_string;
    use crate::proxy::Settings;

    /// Lists one table and one chain, each so many times.
    struct Repeating {
        tables: usize,
        chains: usize,
    }

    impl Source for Repeating {
        fn read(&self, key: Key, _: Fetch, sink: Sink) -> Captured<()> {
            const TABLE_NAME: u16 = 1;
            const CHAIN_NAME: u16 = 3;
            const CHAIN_USE: u16 = 6;
            let mut head = wire::about_family(libc::NFPROTO_IPV4 as u8);
            push_string(&mut head, TABLE_NAME, b"filter");
            let is_dump_of =
                |kind: u16| key.subject.starts_with(format!("dump {kind} ").as_bytes());
            let replies = if is_dump_of(wire::GET_TABLE) {
                vec![head; self.tables]
            } else if is_dump_of(wire::GET_CHAIN) {
                push_string(&mut head, CHAIN_NAME, b"one");
                crate::netfilter::netlink::push(&mut head, CHAIN_USE, &0u32.to_be_bytes());
                vec![head; self.chains]
            } else {
                vec![b"true".to_vec()]
            };
            _ = replies.into_iter().try_for_each(|reply| sink(reply.into()));
            Ok(())
        }
    }

    #[test]
    fn a_capture_that_repeats_a_name_is_refused() {
        let settings = Settings::from_environment(&[c"iptables-shim"]).unwrap();
        let locator = Locator::new(&settings.search);
        for (tables, chains, is_read) in [(1, 1, true), (2, 1, false), (1, 2, false)] {
            let source = Repeating { tables, chains };
            let outcome = read(&Machine::new(&source, &settings, &locator), |_| true);
            assert_eq!(outcome.is_ok(), is_read, "{tables} tables, {chains} chains");
        }
    }
}
