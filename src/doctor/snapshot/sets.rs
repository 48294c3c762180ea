//! nftables' sets and maps, and ipsets, each read when a walk first needs it.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use nix::sys::socket::SockProtocol;

use super::{Span, TableRules, ipset, nft};
use crate::netfilter::Probed;
use crate::netfilter::netlink::Netlink;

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

impl Element {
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

/// Ends a dump once it has given too many elements.
pub(super) fn until_full(elements: &[Element]) -> ControlFlow<()> {
    if elements.len() > MOST_ELEMENTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// By a table's family and name and a set's name, or by an ipset's index.
type Known = HashMap<Vec<u8>, Option<Rc<Set>>>;
type Read = Probed<Option<Set>>;

pub struct Sets(RefCell<(Netlink, Known)>);

impl Default for Sets {
    fn default() -> Self {
        Self((Netlink::new(SockProtocol::NetlinkNetFilter), HashMap::new()).into())
    }
}

impl Sets {
    /// `None` for a set that cannot be read.
    pub fn native(&self, table: &TableRules, name: &[u8]) -> Option<Rc<Set>> {
        let key = [&[table.family], &table.name[..], name].join(&0);
        self.get(key, &|netlink| nft::sets::read(netlink, table, name))
    }

    pub fn ipset(&self, index: u16) -> Option<Rc<Set>> {
        self.get(index.to_be_bytes().into(), &|netlink| ipset::read(netlink, index))
    }

    fn get(&self, name: Vec<u8>, read: &dyn Fn(&mut Netlink) -> Read) -> Option<Rc<Set>> {
        let (netlink, known) = &mut *self.0.borrow_mut();
        netlink.widen();
        let mut read = || read(netlink).ok()?.filter(|set| set.elements.len() <= MOST_ELEMENTS);
        known.entry(name).or_insert_with(|| read().map(Rc::new)).clone()
    }
}
