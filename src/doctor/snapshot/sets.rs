//! The contents of nftables' sets and maps, and of ipsets. Each is read when a walk first needs it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use nix::sys::socket::SockProtocol;

use super::ruleset::TableRules;
use super::{ipset, nft};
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

/// A table's family and name and a set's name, or an ipset's index.
type Name = Vec<u8>;

pub struct Sets {
    netlink: RefCell<Netlink>,
    known: RefCell<HashMap<Name, Option<Rc<Set>>>>,
}

impl Default for Sets {
    fn default() -> Self {
        let netlink = Netlink::new(SockProtocol::NetlinkNetFilter).into();
        Self { netlink, known: RefCell::default() }
    }
}

impl Sets {
    /// `None` for a set that cannot be read.
    pub fn native(&self, table: &TableRules, name: &[u8]) -> Option<Rc<Set>> {
        let key = [&[table.family], &table.name[..], name].join(&0);
        self.get(key, |netlink| nft::sets::read(netlink, table, name))
    }

    pub fn ipset(&self, index: u16) -> Option<Rc<Set>> {
        self.get(index.to_be_bytes().into(), |netlink| ipset::read(netlink, index))
    }

    fn get(
        &self,
        name: Name,
        read: impl FnOnce(&mut Netlink) -> Probed<Option<Set>>,
    ) -> Option<Rc<Set>> {
        let read = || {
            let mut netlink = self.netlink.borrow_mut();
            netlink.widen();
            let set = read(&mut netlink).ok().flatten();
            set.filter(|set| set.elements.len() <= MOST_ELEMENTS).map(Rc::new)
        };
        self.known.borrow_mut().entry(name).or_insert_with(read).clone()
    }
}

/// Ends a dump once it has given too many elements.
pub(super) fn until_full(elements: &[Element]) -> std::ops::ControlFlow<()> {
    match elements.len() > MOST_ELEMENTS {
        true => std::ops::ControlFlow::Break(()),
        false => std::ops::ControlFlow::Continue(()),
    }
}
