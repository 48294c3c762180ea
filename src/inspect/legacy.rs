//! A legacy table's chains and rules.

use std::collections::HashMap;

use crate::error::Probed;
use crate::inspect::ruleset::{Chain, ChainKind, Rule, Verdict};
use crate::probe::legacy::blob::{self, Entry, MALFORMED, Shape};
use crate::probe::legacy::layout::{EXTENSION_HEADER, EXTENSION_NAME, EntryLayout};
use crate::probe::{bytes_at, until_nul};
use crate::tables::{BUILT_IN_CHAINS, Family};

/// The standard target's verdicts. One that is not negative is the offset of a jump.
const DROP: i32 = -1;
const ACCEPT: i32 = -2;
const RETURN: i32 = -5;

const INVERTED_INPUT: u8 = 1;
const INVERTED_OUTPUT: u8 = 2;

pub fn chains(family: Family, shape: &Shape, blob: &[u8]) -> Probed<Vec<Chain>> {
    // A jump lands on the entry after a chain's head.
    let mut landings = HashMap::new();
    let mut offset = 0;
    for entry in blob::entries(family, blob) {
        let entry = entry?;
        offset += entry.length;
        landings.extend(entry.chain_name().map(|name| (offset, name)));
    }

    let mut chains: Vec<Chain> = Vec::new();
    let mut offset = 0;
    for entry in blob::entries(family, blob) {
        let entry = entry?;
        let new = |name: &[u8], kind, hook| Chain {
            name: name.into(),
            kind,
            hook,
            policy_is_drop: false,
            rules: Vec::new(),
        };
        if let Some(hook) = shape.hooks.iter().position(|&start| start == Some(offset as u32)) {
            chains.push(new(
                BUILT_IN_CHAINS[hook].as_bytes(),
                ChainKind::BuiltIn,
                Some(hook as u32),
            ));
        }
        if let Some(name) = entry.chain_name() {
            chains.push(new(name, ChainKind::User, None));
        } else if !entry.is_last {
            let rule = rule(family, &entry, &landings).ok_or(MALFORMED)?;
            chains.last_mut().ok_or(MALFORMED)?.rules.push(rule);
        }
        offset += entry.length;
    }
    // A chain's last entry is its policy, or a user chain's return.
    for chain in &mut chains {
        chain.policy_is_drop =
            chain.rules.pop().is_some_and(|policy| policy.verdict == Verdict::Refuse);
    }
    Ok(chains)
}

fn rule(family: Family, entry: &Entry, landings: &HashMap<usize, &[u8]>) -> Option<Rule> {
    let layout = EntryLayout::of(family);
    let (fields, mut matches) = entry.conditions.split_at_checked(layout.size)?;
    let is_set = |bytes: &[u8]| bytes.iter().any(|&byte| byte != 0);
    let [input, output] = [0, 16].map(|skip| until_nul(&fields[layout.interfaces + skip..][..16]));
    let inverted = fields[layout.inverted];

    let masks = &fields[layout.masks..layout.interfaces];
    let is_one_host =
        masks.chunks(masks.len() / 2).any(|mask| mask.iter().all(|&byte| byte == 0xff));

    let mut is_narrow = is_one_host
        || is_set(&fields[layout.protocol..][..2])
        || inverted & INVERTED_INPUT != 0
        || (!output.is_empty() && inverted & INVERTED_OUTPUT == 0);
    while !matches.is_empty() {
        let size = usize::from(u16::from_ne_bytes(bytes_at(matches, 0)?));
        let (one, rest) = matches.split_at_checked(size).filter(|_| size >= EXTENSION_HEADER)?;
        is_narrow |= until_nul(&one[EXTENSION_NAME]) != b"comment";
        matches = rest;
    }

    let verdict = match entry.target_name {
        b"REJECT" => Verdict::Refuse,
        b"" => match i32::from_ne_bytes(bytes_at(entry.target_data, 0)?) {
            DROP => Verdict::Refuse,
            ACCEPT => Verdict::Accept,
            RETURN => Verdict::Return,
            offset => landings
                .get(&(offset as usize))
                .map_or(Verdict::Other, |&name| Verdict::Jump(name.into())),
        },
        _ => Verdict::Other,
    };
    Some(Rule {
        input: (!input.is_empty() && inverted & INVERTED_INPUT == 0).then(|| input.into()),
        address: is_set(masks).then_some(family),
        is_narrow,
        verdict,
        has_counter: true,
        native: None,
    })
}
