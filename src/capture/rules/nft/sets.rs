//! Reading a set or map of nf_tables. Numbers are from `nf_tables.h`.

use std::borrow::Cow;

use super::expression::value_of;
use super::request;
use super::rule::{Chains, verdict};
use crate::capture::rules::deferred::{require_whole, until_full};
use crate::capture::{Captured, Machine};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, push, push_string};
use crate::netfilter::nft::wire;
use crate::ruleset::{Element, MapData, Set, Span, TableRules, number};

const NFT_MSG_GETSET: u16 = 10 << 8 | 10;
const NFT_MSG_GETSETELEM: u16 = 10 << 8 | 13;
/// Both requests name the table and the set with these two.
const NFTA_SET_TABLE: u16 = 1;
const NFTA_SET_NAME: u16 = 2;
const NFTA_SET_FLAGS: u16 = 3;
const NFTA_SET_TYPE: u16 = 19;
const NFT_SET_INTERVAL: u32 = 4;
const NFT_SET_TIMEOUT: u32 = 16;
const NFT_SET_EVAL: u32 = 32;
const NFT_SET_CONCAT: u32 = 128;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_DATA: u16 = 2;
const NFTA_SET_ELEM_FLAGS: u16 = 3;
const NFTA_SET_ELEM_KEY_END: u16 = 10;
const NFT_SET_ELEM_INTERVAL_END: u32 = 1;

/// The names of a table's sets and maps, the anonymous ones too.
pub fn names(machine: &Machine, table: &TableRules) -> Captured<Vec<Vec<u8>>> {
    let body = wire::about_sets_of(table.family, &table.name);
    machine.list_parts(&request(NFT_MSG_GETSET, &body), without_type, |set| {
        Ok(wire::split(set)?.1.string(NFTA_SET_NAME)?.map(Vec::from))
    })
}

/// On some kernels, the type in a set's description is an address in the kernel.
fn without_type(message: &[u8]) -> Probed<Option<Cow<'_, [u8]>>> {
    let (family, attributes) = wire::split(message)?;
    let mut kept = wire::about_family(family);
    for attribute in attributes.iter() {
        let (kind, value) = attribute?;
        if kind != NFTA_SET_TYPE {
            push(&mut kept, kind, value);
        }
    }
    Ok(Some(kept.into()))
}

pub fn read(machine: &Machine, table: &TableRules, name: &[u8]) -> Captured<Set> {
    let mut body = wire::about_family(table.family);
    push_string(&mut body, NFTA_SET_TABLE, &table.name);
    push_string(&mut body, NFTA_SET_NAME, name);
    let head = machine.get_part(&request(NFT_MSG_GETSET, &body), without_type)?;
    let flags = wire::split(&head)?.1.be32(NFTA_SET_FLAGS)?.unwrap_or(0);
    // Rules fill such a set from packets, as they do a `recent` list. What expires was added for its traffic too.
    let is_dynamic = flags & (NFT_SET_EVAL | NFT_SET_TIMEOUT) != 0;
    if is_dynamic {
        machine.require_visitors()?;
    }
    let mut count = 0;
    let mut set = Set { name: name.into(), is_dynamic, ..Set::default() };
    machine.dump(&request(NFT_MSG_GETSETELEM, &body), |message| {
        let elements = parse(message, &|name| super::position(table, name))?;
        count += elements.iter().filter(|element| !element.is_excluded).count();
        set.elements.extend(elements);
        Ok(until_full(count))
    })?;
    require_whole(name, count)?;
    if flags & (NFT_SET_INTERVAL | NFT_SET_CONCAT) == NFT_SET_INTERVAL {
        join_intervals(&mut set.elements);
    }
    Ok(set)
}

pub fn parse(body: &[u8], chains: Chains) -> Probed<Vec<Element>> {
    let mut elements = Vec::new();
    for item in wire::split(body)?.1.nested(NFTA_SET_ELEM_LIST_ELEMENTS)?.iter() {
        let element = Attributes(item?.1);
        let first = value_of(element, NFTA_SET_ELEM_KEY)?.unwrap_or_default();
        let flags = element.be32(NFTA_SET_ELEM_FLAGS)?.unwrap_or(0);
        let data = match value_of(element, NFTA_SET_ELEM_DATA)? {
            Some(value) => Some(MapData::Value(value.into())),
            None => verdict(element.nested(NFTA_SET_ELEM_DATA)?, chains)?.map(MapData::Verdict),
        };
        elements.push(Element {
            first: first.into(),
            last: value_of(element, NFTA_SET_ELEM_KEY_END)?.unwrap_or(first).into(),
            data,
            is_excluded: flags & NFT_SET_ELEM_INTERVAL_END != 0,
        });
    }
    Ok(elements)
}

/// An interval is two elements: its first key, and the key after its last, if there is one.
fn join_intervals(elements: &mut Vec<Element>) {
    let ends = elements.iter().filter(|element| element.is_excluded);
    let mut ends: Vec<_> = ends.map(|element| Span::of(&element.first)).collect();
    ends.sort_unstable();
    elements.retain(|element| !element.is_excluded);
    for Element { first, last, .. } in elements {
        let end = ends.get(ends.partition_point(|end| end.first <= number(first)));
        let bytes = end.map_or(u128::MAX, |end| end.first.saturating_sub(1)).to_be_bytes();
        *last = bytes.into_iter().take(first.len()).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_gets_a_sets_description_without_its_type() {
        let mut wanted = wire::about_family(wire::ANY_FAMILY);
        push_string(&mut wanted, NFTA_SET_NAME, b"banned");
        let mut message = wanted.clone();
        push_string(&mut message, NFTA_SET_TYPE, b"0xffffffffc0a01234");
        assert_eq!(without_type(&message).unwrap().unwrap(), wanted);
    }
}
