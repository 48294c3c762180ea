//! nftables' sets and maps, and ipsets, each read when a walk first needs it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use nix::sys::socket::SockProtocol;

use super::{MOST_ELEMENTS, Set, TableRules, ipset, nft};
use crate::netfilter::Probed;
use crate::netfilter::netlink::Netlink;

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
