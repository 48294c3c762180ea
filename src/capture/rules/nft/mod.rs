//! The tables of nf_tables: iptables' own, and the native ones beside them.

pub(super) mod expression;
mod rule;
pub mod sets;

use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;

use nix::errno::Errno;

use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Key, Machine, optional};
use crate::model::{Backend, text};
use crate::netfilter::ProbeError;
use crate::netfilter::nft::client::answer;
use crate::netfilter::nft::wire::{self, ChainHead, ChainType, TableHead};
use crate::ruleset::{BaseChainType, Chain, DeferredRules, Rule, TableRules};
pub use rule::parse;

/// The table of kube-proxy's nftables mode, which can have very many chains.
pub const KUBE_PROXY: &str = "kube-proxy";

/// The kernel takes time in the square of a chain's length to list its rules.
const LONGEST_READABLE_CHAIN: u64 = 200_000;

/// How often to read rules that keep changing. The last reading is then used as it is.
const CONSISTENT_READ_TRIES: usize = 5;

fn request(kind: u16, body: &[u8]) -> Request<'_> {
    Request { protocol: Protocol::Netfilter, kind, body, what: "asking nf_tables" }
}

/// Every table. The chains of those that `is_deferred` are read only when a walk enters them.
pub(super) fn read(machine: &Machine, is_deferred: fn(&[u8]) -> bool) -> Captured<Vec<TableRules>> {
    // Any request would load nf_tables.
    if !machine.fact(Key::new("nft-is-active"), |live| Ok(live.host.nft()?.is_active()))? {
        return Ok(Vec::new());
    }
    let mut before = generation(machine)?;
    for _ in 1..CONSISTENT_READ_TRIES {
        let tables = read_tables(machine, is_deferred)?;
        let after = generation(machine)?;
        if after == before {
            return Ok(tables);
        }
        before = after;
    }
    read_tables(machine, is_deferred)
}

/// The number of the last commit, once any transaction that is under way has ended. nf_tables must be
/// active, or this would load it.
fn generation(machine: &Machine) -> Captured<u32> {
    let reply = machine.bytes(Key::new("nft-generation"), |live| {
        live.sockets.with(Protocol::Netfilter, |netlink| {
            let about_all = wire::about_family(wire::ANY_FAMILY);
            let last = wire::generation(&answer(netlink.get(wire::GET_GENERATION, &about_all)?)?)?;
            // The kernel takes its commit lock before it refuses a batch for a generation far from this
            // one. Kernels before 4.11 do not answer, so the reply is ignored.
            _ = netlink.get(wire::BEGIN_BATCH, &wire::batch_for(last ^ (1 << 31)));
            Ok(answer(netlink.get(wire::GET_GENERATION, &about_all)?)?)
        })
    })?;
    Ok(wire::generation(&reply)?)
}

fn read_tables(machine: &Machine, is_deferred: fn(&[u8]) -> bool) -> Captured<Vec<TableRules>> {
    let about_all = wire::about_family(wire::ANY_FAMILY);
    let listed = machine
        .list(&request(wire::GET_TABLE, &about_all), |body| TableHead::parse(body).map(Some))?;
    let mut tables = Vec::new();
    let mut heads = Vec::new();
    let mut families = Vec::new();
    for TableHead { family, name, is_dormant } in listed {
        // The kernel lists chains by family, not by table.
        if !families.contains(&family) {
            families.push(family);
            let body = wire::about_family(family);
            heads.extend(
                machine.list(&request(wire::GET_CHAIN, &body), |body| {
                    ChainHead::parse(body).map(Some)
                })?,
            );
        }
        let is_own = |chain: &ChainHead| chain.family == family && *chain.table == *name;
        let mut own;
        (own, heads) = heads.into_iter().partition::<Vec<_>, _>(is_own);
        own.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        // A dump that a commit interrupts may repeat a chain.
        own.dedup_by(|one, other| one.name == other.name);
        let uses = Vec::from_iter(own.iter().map(|head| head.uses));
        let chains = own.into_iter().map(empty_chain).collect();
        let mut table = TableRules { backend: Backend::Nft, family, name, is_dormant, chains };
        for (index, uses) in uses.into_iter().enumerate() {
            if is_deferred(&table.name) {
                table.chains[index].deferred = Some(DeferredRules::new(uses).into());
            } else {
                let (rules, hashes) = read_rules(machine, &table, &table.chains[index].name, uses)?;
                super::fill(&mut table.chains[index], rules, hashes);
            }
        }
        tables.push(table);
    }
    Ok(tables)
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

/// A chain's rules, and a hash of what each says. Rules are read a chain at a time because a dump of a
/// whole table takes time in the square of the table's size.
pub(super) fn read_rules(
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
    if uses > 0 {
        let body = wire::about_rules_of(table.family, &table.name, chain);
        let dumped = machine.dump(&request(wire::GET_RULE, &body), |rule| {
            let mut hasher = DefaultHasher::new();
            rules.push(parse(rule, &|name| position(table, name), &mut |part| hasher.write(part))?);
            hashes.push(hasher.finish());
            Ok(ControlFlow::Continue(()))
        });
        // The chain may have been deleted since it was listed.
        optional(dumped, |errno| errno == Errno::ENOENT)?;
    }
    Ok((rules, hashes))
}
