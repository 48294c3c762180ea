//! The contents of an nftables set or map, or of an ipset.

use std::ops::ControlFlow;

/// A larger set is left unread, and a match on it is unknown.
pub const MOST_ELEMENTS: usize = 100_000;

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
    /// What a map gives for it, as `NFTA_DATA_*` attributes.
    pub data: Box<[u8]>,
    /// It ends an nftables interval, or is an ipset's `nomatch` exception.
    pub is_excluded: bool,
}

impl Set {
    /// The element for a key, whose parts are given as bytes. The narrowest element wins.
    pub fn find(&self, key: &[Vec<u8>]) -> Option<&Element> {
        let holds = |element: &&Element| {
            let mut offset = 0;
            key.iter().all(|part| {
                let range = offset..offset + part.len();
                offset += part.len().next_multiple_of(4);
                let bounds = element.first.get(range.clone()).zip(element.last.get(range));
                bounds.is_none_or(|(first, last)| (first..=last).contains(&&part[..]))
            })
        };
        let narrower = |one: &&Element, other: &&Element| {
            one.first.cmp(&other.first).then(other.last.cmp(&one.last))
        };
        self.elements.iter().filter(holds).max_by(narrower).filter(|found| !found.is_excluded)
    }
}

/// Ends a dump once it has given too many elements.
pub(super) fn until_full(elements: &[Element]) -> ControlFlow<()> {
    if elements.len() > MOST_ELEMENTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
