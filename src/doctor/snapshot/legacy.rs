//! A legacy table's chains and rules.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::xtables::{Extension, half_word, word};
use super::{
    Chain, ChainKind, Copies, Draft, Field, Origin, Rule, Span, Statement, TableRules, Test,
    Verdict, from_port, number,
};
use crate::model::{BUILT_IN_CHAINS, Backend, Family, until_nul};
use crate::netfilter::legacy::blob::{Entry, MALFORMED, Shape};
use crate::netfilter::legacy::layout::{EXTENSION_HEADER, EXTENSION_NAME, EntryLayout};
use crate::netfilter::legacy::{Legacy, blob};
use crate::netfilter::nft::wire::ChainType;
use crate::netfilter::{Probed, Rules};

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
const IFNAMSIZ: usize = 16;

/// Every registered table. Only one table's blob is in memory at a time.
pub(crate) fn read(legacy: &Legacy) -> Probed<Vec<TableRules>> {
    let mut all = Vec::new();
    for table in legacy.tables() {
        let Some(snapshot) = legacy.snapshot(table)? else { continue };
        let mut chains = chains(table.family, &snapshot.shape, snapshot.blob())?;
        for chain in chains.iter_mut().filter(|chain| chain.hook.is_some()) {
            (chain.priority, chain.chain_type) = match table.name {
                "raw" => (libc::NF_IP_PRI_RAW, ChainType::Filter),
                "mangle" => (libc::NF_IP_PRI_MANGLE, ChainType::Route),
                "security" => (libc::NF_IP_PRI_SECURITY, ChainType::Filter),
                "nat" => (nat_priority(chain.hook.unwrap_or(0)), ChainType::Nat),
                _ => (libc::NF_IP_PRI_FILTER, ChainType::Filter),
            };
        }
        all.push(TableRules {
            backend: Backend::Legacy,
            family: table.family.number(),
            name: table.name.into(),
            is_dormant: false,
            chains,
        });
    }
    Ok(all)
}

/// Where in a hook the kernel translates addresses.
pub fn nat_priority(hook: u32) -> i32 {
    match hook as i32 {
        libc::NF_INET_PRE_ROUTING | libc::NF_INET_LOCAL_OUT => libc::NF_IP_PRI_NAT_DST,
        _ => libc::NF_IP_PRI_NAT_SRC,
    }
}

pub fn chains(family: Family, shape: &Shape, blob: &[u8]) -> Probed<Vec<Chain>> {
    // First the chains. Each is known by the offset of its first rule, which is where jumps land.
    let (mut chains, mut starts, mut offset) = (Vec::new(), Vec::new(), 0);
    for entry in blob::entries(family, blob) {
        let entry = entry?;
        let hook = shape.hooks.iter().position(|&start| start == Some(offset as u32));
        let head = match (hook, entry.chain_name()) {
            (Some(hook), _) => Some((offset, BUILT_IN_CHAINS[hook].as_bytes(), ChainKind::BuiltIn)),
            (None, name) => name.map(|name| (offset + entry.length as u64, name, ChainKind::User)),
        };
        if let Some((start, name, kind)) = head {
            starts.push(start);
            chains.push(Chain {
                name: name.into(),
                kind,
                hook: hook.map(|hook| hook as u32),
                policy_is_drop: false,
                rules: Vec::new(),
                most_copies: 0,
                priority: 0,
                chain_type: ChainType::Filter,
                deferred: None,
            });
        }
        offset += entry.length as u64;
    }

    let (mut current, mut copies, mut offset) = (None, Copies::default(), 0);
    for entry in blob::entries(family, blob) {
        let entry = entry?;
        let start = starts.binary_search(&offset).ok();
        offset += entry.length as u64;
        if let Some(ended) = current.filter(|_| start.is_some() || entry.is_last) {
            finish(&mut chains[ended], &std::mem::take(&mut copies));
        }
        current = start.or(current);
        if entry.chain_name().is_none() && !entry.is_last {
            let rule = rule(family, &entry, &starts, offset).ok_or(MALFORMED)?;
            copies.add(hash(family, &entry, &rule));
            chains[current.ok_or(MALFORMED)?].rules.push(rule);
        }
    }
    Ok(chains)
}

/// A chain's last entry is no rule. It is the policy, or a user chain's return.
fn finish(chain: &mut Chain, copies: &Copies) {
    chain.policy_is_drop = chain.rules.pop().is_some_and(|last| last.verdict == Verdict::Drop);
    chain.rules.shrink_to_fit();
    chain.most_copies = copies.most();
}

/// `next` is the offset of the next entry.
fn rule(family: Family, entry: &Entry, starts: &[u64], next: u64) -> Option<Rule> {
    let layout = EntryLayout::of(family);
    let (fields, mut matches) = entry.conditions.split_at_checked(layout.size)?;
    let mut rule = Draft { statements: fixed_matches(&layout, fields)?, ..Draft::default() };
    let flags = fields[layout.inverted - 1];
    if family == Family::Ip && flags & IPT_F_FRAG != 0 {
        let is_whole = Test::masked(Field::Fragment, 0, from_port(IP_OFFMASK));
        rule.statements.push(is_whole.negated_if(fields[layout.inverted] & IPT_INV_FRAG == 0));
    }
    while !matches.is_empty() {
        let size = usize::from(half_word(matches, 0)?);
        let (one, rest) = matches.split_at_checked(size)?;
        let (header, data) = one.split_at_checked(EXTENSION_HEADER)?;
        let (name, revision) = (until_nul(&header[EXTENSION_NAME]), header[EXTENSION_NAME.end]);
        Extension { family, name, revision: revision.into(), data }.add_match(&mut rule);
        matches = rest;
    }

    if !entry.target_name.is_empty() {
        let (name, revision) = (entry.target_name, entry.target_revision.into());
        Extension { family, name, revision, data: entry.target_data }.set_target(&mut rule);
        return Some(rule.finish(Origin::Iptables, 0));
    }
    let is_goto = flags & if family == Family::Ip { IPT_F_GOTO } else { IP6T_F_GOTO } != 0;
    rule.verdict = match word(entry.target_data, 0)? as i32 {
        DROP => Verdict::Drop,
        ACCEPT => Verdict::Accept,
        RETURN => Verdict::Return,
        // A rule without a target.
        offset if offset as u64 == next => Verdict::Continue,
        offset => match starts.binary_search(&(offset as u64)).ok() {
            Some(chain) if is_goto => Verdict::Goto(chain),
            Some(chain) => Verdict::Jump(chain),
            None => Verdict::Unknown,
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
        let (value, mask) = (&fields[start..][..length], &fields[start + 2 * length..][..length]);
        if is_negated(flag) || mask.iter().any(|&byte| byte != 0) {
            let test = match field {
                // The name still has its `+`, which the mask leaves out.
                Field::Input | Field::Output => {
                    Test::Is(field, Span::of(&value[..until_nul(mask).len()]))
                }
                _ => Test::masked(field, number(value), number(mask)),
            };
            matches.push(test.negated_if(is_negated(flag)));
        }
    }
    let protocol = half_word(fields, layout.protocol)?;
    if protocol != 0 {
        let test = Test::Is(Field::Protocol, Span::of(&[protocol as u8]));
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
