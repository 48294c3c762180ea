//! Decoding a legacy table's blob into chains and rules.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use libc::IFNAMSIZ;

use crate::capture::bytes::{half_word, word};
use crate::capture::rules::matches::Extension;
use crate::capture::rules::{Draft, fill};
use crate::model::{BUILT_IN_CHAINS, ChainKind, Family, Table, until_nul};
use crate::netfilter::Probed;
use crate::netfilter::legacy::blob::{self, Entry, MALFORMED};
use crate::netfilter::legacy::layout::{EXTENSION_HEADER, EXTENSION_NAME, EntryLayout};
use crate::ruleset::{BaseChainType, Chain, Field, Origin, Rule, RuleVerdict, Statement};
use crate::ruleset::{Test, from_port, nat_priority, number};

/// The standard target's verdicts. One that is not negative is the offset of a jump.
const DROP: i32 = -1;
const ACCEPT: i32 = -2;
const RETURN: i32 = -5;

const IPT_INV_VIA_IN: u8 = 0x01;
const IPT_INV_VIA_OUT: u8 = 0x02;
const IPT_INV_SRCIP: u8 = 0x08;
const IPT_INV_DSTIP: u8 = 0x10;
const IPT_INV_FRAG: u8 = 0x20;
const IPT_INV_PROTO: u8 = 0x40;
const IPT_F_FRAG: u8 = 0x01;
const IPT_F_GOTO: u8 = 0x02;
const IP6T_F_GOTO: u8 = 0x04;
const IP_OFFMASK: u16 = 0x1fff;

/// For each hook that a table has, the offset of its built-in chain in the table's blob.
type HookOffsets = [Option<u32>; 5];

/// A chain without its rules. Only a built-in one has a hook.
fn empty_chain(table: Table, name: &[u8], hook: Option<u32>) -> Chain {
    let (priority, chain_type) = match table.name {
        "raw" => (libc::NF_IP_PRI_RAW, BaseChainType::Filter),
        "mangle" => (libc::NF_IP_PRI_MANGLE, BaseChainType::Route),
        "security" => (libc::NF_IP_PRI_SECURITY, BaseChainType::Filter),
        "nat" => (nat_priority(hook.unwrap_or(0)), BaseChainType::Nat),
        _ => (libc::NF_IP_PRI_FILTER, BaseChainType::Filter),
    };
    let kind = if hook.is_some() { ChainKind::BuiltIn } else { ChainKind::User };
    Chain { name: name.into(), kind, hook, priority, chain_type, ..Chain::default() }
}

pub fn chains(table: Table, hooks: HookOffsets, mut blob: Cow<[u8]>) -> Probed<Vec<Chain>> {
    // First the chains. Each is known by the offset of its first rule, which is where jumps land.
    let mut chains = Vec::new();
    let mut starts = Vec::new();
    let mut offset = 0;
    for entry in blob::entries(table.family, &blob) {
        let entry = entry?;
        if let Some(hook) = hooks.iter().position(|&start| start == Some(offset as u32)) {
            starts.push(offset);
            chains.push(empty_chain(table, BUILT_IN_CHAINS[hook].as_bytes(), Some(hook as u32)));
        } else if let Some(name) = entry.chain_name() {
            starts.push(offset + entry.length);
            chains.push(empty_chain(table, name, None));
        }
        offset += entry.length;
    }

    // Then the rules, from the end, so that an owned blob's memory is freed as they take its place.
    let mut end = blob.len();
    for (chain, &start) in chains.iter_mut().zip(&starts).rev() {
        let mut rules = Vec::new();
        let mut hashes = Vec::new();
        let mut next = start;
        for entry in blob::entries(table.family, &blob[start..end]) {
            let entry = entry?;
            next += entry.length;
            // The next chain's head and the table's end are no rules.
            if entry.target_name != b"ERROR" {
                let rule = rule(table.family, &entry, &starts, next).ok_or(MALFORMED)?;
                hashes.push(hash(table.family, &entry, &rule));
                rules.push(rule);
            }
        }
        // Nor is a chain's last entry. It is the policy, or a user chain's return.
        chain.policy_is_drop = rules.pop().is_some_and(|last| last.drops());
        fill(chain, rules, hashes);
        end = start;
        if let Cow::Owned(blob) = &mut blob {
            blob.truncate(end);
            blob.shrink_to_fit();
        }
    }
    Ok(chains)
}

/// `next` is the offset of the next entry.
fn rule(family: Family, entry: &Entry, starts: &[usize], next: usize) -> Option<Rule> {
    let layout = EntryLayout::of(family);
    let (fields, mut matches) = entry.conditions.split_at_checked(layout.size)?;
    let mut rule = Draft { statements: fixed_matches(&layout, fields)?, ..Draft::default() };
    rule.has_counted = Some(fields[layout.counters..].iter().any(|&byte| byte != 0));
    let flags = fields[layout.flags];
    if family == Family::Ip && flags & IPT_F_FRAG != 0 {
        let is_whole = Test::masked(Field::Fragment, 0, from_port(IP_OFFMASK));
        rule.statements.push(is_whole.negated_if(fields[layout.inverted] & IPT_INV_FRAG == 0));
    }
    while !matches.is_empty() {
        let size = usize::from(half_word(matches, 0)?);
        let (one, rest) = matches.split_at_checked(size)?;
        let (header, data) = one.split_at_checked(EXTENSION_HEADER)?;
        let name = until_nul(&header[EXTENSION_NAME]);
        let revision = header[EXTENSION_NAME.end].into();
        Extension { family, name, revision, data }.add_match(&mut rule);
        matches = rest;
    }

    if !entry.target_name.is_empty() {
        let name = entry.target_name;
        let revision = entry.target_revision.into();
        Extension { family, name, revision, data: entry.target_data }.set_target(&mut rule);
        return Some(rule.finish(Origin::Iptables, 0));
    }
    let is_goto = flags & if family == Family::Ip { IPT_F_GOTO } else { IP6T_F_GOTO } != 0;
    rule.verdict = match word(entry.target_data, 0)? as i32 {
        DROP => RuleVerdict::Drop,
        ACCEPT => RuleVerdict::Accept,
        RETURN => RuleVerdict::Return,
        // A rule without a target.
        offset if offset as usize == next => RuleVerdict::Continue,
        offset => match starts.binary_search(&(offset as usize)).ok() {
            Some(chain) if is_goto => RuleVerdict::Goto(chain as u32),
            Some(chain) => RuleVerdict::Jump(chain as u32),
            None => RuleVerdict::Unknown,
        },
    };
    Some(rule.finish(Origin::Iptables, 0))
}

/// The addresses, interfaces and protocol that every entry has room for.
fn fixed_matches(layout: &EntryLayout, fields: &[u8]) -> Option<Vec<Statement>> {
    let is_negated = |flag| fields[layout.inverted] & flag != 0;
    let address = layout.masks / 2;
    let mut matches = Vec::with_capacity(8);
    // Each pair of values is followed by its pair of masks.
    for (field, start, length, flag) in [
        (Field::Source, 0, address, IPT_INV_SRCIP),
        (Field::Destination, address, address, IPT_INV_DSTIP),
        (Field::Input, layout.interfaces, IFNAMSIZ, IPT_INV_VIA_IN),
        (Field::Output, layout.interfaces + IFNAMSIZ, IFNAMSIZ, IPT_INV_VIA_OUT),
    ] {
        let value = &fields[start..][..length];
        let mask = &fields[start + 2 * length..][..length];
        if is_negated(flag) || mask.iter().any(|&byte| byte != 0) {
            let test = match field {
                // The name still has its `+`, which the mask leaves out.
                Field::Input | Field::Output => Test::is(field, &value[..until_nul(mask).len()]),
                _ => Test::masked(field, number(value), number(mask)),
            };
            matches.push(test.negated_if(is_negated(flag)));
        }
    }
    let protocol = half_word(fields, layout.protocol)?;
    if protocol != 0 {
        let test = Test::is(Field::Protocol, &[protocol as u8]);
        matches.push(test.negated_if(is_negated(IPT_INV_PROTO)));
    }
    Some(matches)
}

/// Leaves out what differs between two copies of a rule: the counters, and an offset as a verdict.
fn hash(family: Family, entry: &Entry, rule: &Rule) -> u64 {
    let layout = EntryLayout::of(family);
    let mut hasher = DefaultHasher::new();
    hasher.write(&entry.conditions[..=layout.inverted]);
    hasher.write(&entry.conditions[layout.size..]);
    rule.verdict.hash(&mut hasher);
    if !entry.target_name.is_empty() {
        hasher.write(entry.target_name);
        hasher.write(entry.target_data);
    }
    hasher.finish()
}
