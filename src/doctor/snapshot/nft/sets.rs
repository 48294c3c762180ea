//! The sets and verdict maps that are written out inside a rule, as in `ct state { new, related }`.
//! Numbers are from `nf_tables.h`.

use std::ops::ControlFlow;

use crate::doctor::snapshot::condition::Span;
use crate::netfilter::Probed;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::netlink::wire::{Attributes, push_string};
use crate::netfilter::nft::wire;

const NFT_MSG_GETSET: u16 = 10 << 8 | 10;
const NFT_MSG_GETSETELEM: u16 = 10 << 8 | 13;
/// Both requests name the table and the set with these two.
const NFTA_SET_TABLE: u16 = 1;
const NFTA_SET_NAME: u16 = 2;
const NFTA_SET_FLAGS: u16 = 3;
const NFT_SET_ANONYMOUS: u32 = 1;
const NFT_SET_CONSTANT: u32 = 2;
const NFT_SET_INTERVAL: u32 = 4;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_DATA: u16 = 2;
const NFTA_SET_ELEM_FLAGS: u16 = 3;
const NFT_SET_ELEM_INTERVAL_END: u32 = 1;
const NFTA_DATA_VALUE: u16 = 1;

/// A larger set is left unread.
const MOST_ELEMENTS: usize = 256;

pub struct Element {
    /// Empty for the catch-all element, `*`.
    pub key: Vec<u8>,
    /// The keys that it stands for: more than one in a set of intervals.
    pub span: Span,
    /// What a map gives for it, as `NFTA_DATA_*` attributes.
    pub data: Vec<u8>,
    is_interval_end: bool,
}

/// `None` for a set that is too large, has just gone, or has a name and so can change at any time.
pub(super) fn read(
    netlink: &mut Netlink,
    family: u8,
    table: &[u8],
    name: &[u8],
) -> Probed<Option<Vec<Element>>> {
    const FIXED: u32 = NFT_SET_ANONYMOUS | NFT_SET_CONSTANT;
    let mut request = wire::about_family(family);
    push_string(&mut request, NFTA_SET_TABLE, table);
    push_string(&mut request, NFTA_SET_NAME, name);
    let Ok(set) = netlink.get(NFT_MSG_GETSET, &request)? else { return Ok(None) };
    let flags = wire::split(&set)?.1.be32(NFTA_SET_FLAGS)?.unwrap_or(0);
    if flags & FIXED != FIXED {
        return Ok(None);
    }
    let reply = netlink.dump(NFT_MSG_GETSETELEM, &request, |all: &mut Vec<_>, body| {
        all.extend(parse(body)?);
        Ok(if all.len() > MOST_ELEMENTS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })?;
    let elements = reply.ok().filter(|all| all.len() <= MOST_ELEMENTS);
    Ok(if flags & NFT_SET_INTERVAL != 0 { elements.map(join_intervals) } else { elements })
}

pub fn parse(body: &[u8]) -> Probed<Vec<Element>> {
    let mut elements = Vec::new();
    for item in wire::split(body)?.1.nested(NFTA_SET_ELEM_LIST_ELEMENTS)?.iter() {
        let element = Attributes(item?.1);
        let key = element.nested(NFTA_SET_ELEM_KEY)?.get(NFTA_DATA_VALUE)?.unwrap_or_default();
        let flags = element.be32(NFTA_SET_ELEM_FLAGS)?.unwrap_or(0);
        elements.push(Element {
            key: key.into(),
            span: Span::of(key),
            data: element.nested(NFTA_SET_ELEM_DATA)?.0.into(),
            is_interval_end: flags & NFT_SET_ELEM_INTERVAL_END != 0,
        });
    }
    Ok(elements)
}

/// An interval is two elements: its first key, and the key after its last, if there is one.
fn join_intervals(mut elements: Vec<Element>) -> Vec<Element> {
    let ends = elements.iter().filter(|element| element.is_interval_end);
    let ends: Vec<_> = ends.map(|element| element.span.first).collect();
    elements.retain(|element| !element.is_interval_end);
    for Element { span, .. } in &mut elements {
        let end = ends.iter().filter(|&&end| end > span.first).min();
        span.last = end.map_or(u128::MAX, |end| end - 1);
    }
    elements
}
