//! nftables' sets and maps, and ipsets.

use std::cmp::Reverse;

use super::{RuleVerdict, Span};

#[derive(Default)]
pub struct Set {
    pub name: Vec<u8>,
    /// An ipset's type, such as `hash:ip,port`.
    pub kind: Vec<u8>,
    pub elements: Vec<Element>,
}

/// A range of keys. Each part of a concatenated key is padded to four bytes, and has its own range.
#[derive(Clone, Default)]
pub struct Element {
    /// Empty for the catch-all element, `*`.
    pub first: Box<[u8]>,
    pub last: Box<[u8]>,
    /// What a map gives for it.
    pub data: Option<MapData>,
    /// It ends an nftables interval, or is an ipset's `nomatch` exception.
    pub is_excluded: bool,
}

#[derive(Clone)]
pub enum MapData {
    Value(Box<[u8]>),
    Verdict(RuleVerdict),
}

impl Element {
    /// The verdict that it gives, if it is in a verdict map.
    pub fn verdict(&self) -> Option<RuleVerdict> {
        match self.data {
            Some(MapData::Verdict(verdict)) => Some(verdict),
            _ => None,
        }
    }

    pub fn span(&self) -> Span {
        Span::between(&self.first, &self.last)
    }
}

impl Set {
    /// The element for a key, whose parts are given as bytes. The narrowest element wins.
    pub fn find<'a>(&'a self, key: &[Vec<u8>]) -> Option<&'a Element> {
        let holds = |element: &&Element| {
            let mut offset = 0;
            key.iter().all(|part| {
                let range = offset..offset + part.len();
                offset += part.len().next_multiple_of(4);
                let bounds = element.first.get(range.clone()).zip(element.last.get(range));
                bounds.is_none_or(|(first, last)| (first..=last).contains(&&part[..]))
            })
        };
        let narrowness = |&element: &&'a Element| (&element.first, Reverse(&element.last));
        self.elements.iter().filter(holds).max_by_key(narrowness).filter(|found| !found.is_excluded)
    }
}

/// The parts of a type's keys: `ip` and `port` for `hash:ip,port`.
pub fn ipset_dimensions(kind: &[u8]) -> impl Iterator<Item = &[u8]> {
    kind.split(|byte| b":,".contains(byte)).skip(1)
}
