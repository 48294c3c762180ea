//! nftables' sets and maps, and ipsets.

use std::cell::Cell;
use std::cmp::{Ordering, Reverse};

use once_cell::unsync::OnceCell;

use super::{RuleVerdict, Span};

const PART_ALIGNMENT: usize = 4;

#[derive(Default)]
pub struct Set {
    pub name: Vec<u8>,
    /// An ipset's type, such as `hash:ip,port`.
    pub kind: Vec<u8>,
    /// Its elements expire, or it is made for rules to fill.
    pub is_dynamic: bool,
    pub elements: Vec<Element>,
    /// Made by the first search. The elements must not change after that.
    pub index: OnceCell<Vec<IndexEntry>>,
}

/// A set's index has one for each element. They are sorted by first key, and then the widest first.
pub struct IndexEntry {
    element: usize,
    /// The nearest entry before this one whose range ends later.
    enclosing: Option<usize>,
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
    /// How many seconds ago each of an address's hits was, if the kernel's clock can be told.
    Ages(Box<[Option<u32>]>),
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

    /// Whether each part of a key lies in its own range.
    fn holds(&self, key: &[Vec<u8>]) -> bool {
        let mut offset = 0;
        key.iter().all(|part| {
            let range = offset..offset + part.len();
            offset += part.len().next_multiple_of(PART_ALIGNMENT);
            let bounds = self.first.get(range.clone()).zip(self.last.get(range));
            bounds.is_none_or(|(first, last)| (first..=last).contains(&&part[..]))
        })
    }
}

impl Set {
    /// The element for a key, whose parts are given as bytes. The narrowest element wins. `work`
    /// counts the elements that are tried, which among concatenated ranges can be all.
    pub fn find(&self, key: &[Vec<u8>], work: &Cell<usize>) -> Option<&Element> {
        let index = self.index.get_or_init(|| self.make_index());
        let element = |entry: &IndexEntry| &self.elements[entry.element];
        let mut whole = Vec::new();
        for part in key {
            whole.resize(whole.len().next_multiple_of(PART_ALIGNMENT), 0);
            whole.extend(part);
        }
        let begun = index.partition_point(|entry| compare(&element(entry).first, &whole).is_le());
        let mut next = begun.checked_sub(1);
        while let Some(position) = next {
            work.set(work.get() + 1);
            let candidate = element(&index[position]);
            if candidate.holds(key) {
                return Some(candidate).filter(|found| !found.is_excluded);
            }
            let has_ended = compare(&candidate.last, &whole).is_lt();
            next = if has_ended { index[position].enclosing } else { position.checked_sub(1) };
        }
        index.first().map(element).filter(|catch_all| catch_all.first.is_empty())
    }

    fn make_index(&self) -> Vec<IndexEntry> {
        let mut order = Vec::from_iter(0..self.elements.len());
        order.sort_by_key(|&one| (&self.elements[one].first, Reverse(&self.elements[one].last)));
        let mut index: Vec<IndexEntry> = Vec::with_capacity(order.len());
        for element in order {
            let ends_no_later = |&other: &usize| {
                self.elements[index[other].element].last <= self.elements[element].last
            };
            let mut enclosing = index.len().checked_sub(1);
            while let Some(other) = enclosing.filter(ends_no_later) {
                enclosing = index[other].enclosing;
            }
            index.push(IndexEntry { element, enclosing });
        }
        index
    }
}

/// Compares as many bytes as both have.
fn compare(bound: &[u8], key: &[u8]) -> Ordering {
    let length = bound.len().min(key.len());
    bound[..length].cmp(&key[..length])
}

/// The parts of a type's keys: `ip` and `port` for `hash:ip,port`.
pub fn ipset_dimensions(kind: &[u8]) -> impl Iterator<Item = &[u8]> {
    kind.split(|byte| b":,".contains(byte)).skip(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn element((bounds, is_excluded): ([[u8; 2]; 2], bool)) -> Element {
        let key = |pick: fn(u8, u8) -> u8| bounds.map(|[one, other]| [pick(one, other), 0, 0, 0]);
        let first = key(u8::min).concat().into();
        let last = key(u8::max).concat().into();
        Element { first, last, data: None, is_excluded }
    }

    #[test]
    fn a_scan_of_concatenated_ranges_is_counted() {
        let elements = Vec::from_iter((1..=100).map(|port| element(([[0, 9], [port; 2]], false))));
        let work = Cell::default();
        assert!(Set { elements, ..Set::default() }.find(&[vec![5], vec![0]], &work).is_none());
        assert_eq!(work.get(), 100);
    }

    proptest! {
        #[test]
        fn the_index_finds_what_a_search_of_every_element_does(
            ranges in prop::collection::vec(([[0..9u8, 0..9u8], [0..9u8, 0..9u8]], any::<bool>()), 0..12),
            has_catch_all: bool,
            key in [0..9u8, 0..9u8],
        ) {
            let mut elements = Vec::from_iter(ranges.into_iter().map(element));
            elements.extend(has_catch_all.then(Element::default));
            let set = Set { elements, ..Set::default() };
            let key = key.map(|part| vec![part]);
            let holding = set.elements.iter().filter(|element| element.holds(&key));
            let narrowest = holding.max_by_key(|element| (&element.first, Reverse(&element.last)));
            let wanted = narrowest.filter(|element| !element.is_excluded);
            prop_assert_eq!(set.find(&key, &Cell::default()).map(std::ptr::from_ref), wanted.map(std::ptr::from_ref));
        }
    }
}
