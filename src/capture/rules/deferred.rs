//! Reading chains, sets and ipsets when a walk first needs them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use nix::sys::socket::SockProtocol;

use super::{ipset, nft};
use crate::netfilter::Probed;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::nft::Nft;
use crate::ruleset::{Chain, Deferred, Element, Rule, Set, TableRules, Unread};

/// A larger set is left unread, and a match on it is unknown.
pub const MOST_ELEMENTS: usize = 100_000;

/// Ends a dump once it has given too many elements.
pub fn until_full(elements: &[Element]) -> ControlFlow<()> {
    if elements.len() > MOST_ELEMENTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

type SetOrUnread = Result<Rc<Set>, Unread>;

pub struct DeferredReader {
    nft: Nft,
    netlink: RefCell<Netlink>,
    /// By a table's family and name and a set's name, or by an ipset's index.
    sets: RefCell<HashMap<Vec<u8>, SetOrUnread>>,
}

impl Default for DeferredReader {
    fn default() -> Self {
        let mut netlink = Netlink::new(SockProtocol::NetlinkNetFilter);
        netlink.widen();
        Self { nft: Nft::unloaded(), netlink: netlink.into(), sets: RefCell::default() }
    }
}

impl DeferredReader {
    fn get(
        &self,
        name: Vec<u8>,
        read: &dyn Fn(&mut Netlink) -> Probed<Option<Set>>,
    ) -> SetOrUnread {
        let read = || match read(&mut self.netlink.borrow_mut()) {
            Ok(Some(set)) if set.elements.len() <= MOST_ELEMENTS => Ok(Rc::new(set)),
            Ok(_) => Err(Unread("the set has gone, or is too large".into())),
            Err(error) => Err(Unread(error.to_string())),
        };
        self.sets.borrow_mut().entry(name).or_insert_with(read).clone()
    }
}

impl Deferred for DeferredReader {
    fn rules(&self, table: &TableRules, chain: &Chain) -> Result<Vec<Rule>, Unread> {
        let uses = chain.deferred.as_ref().map_or(0, |deferred| deferred.uses);
        let read = nft::read_rules(self.nft.client(), table, &chain.name, uses);
        read.map(|(rules, _)| rules).map_err(|error| Unread(error.to_string()))
    }

    fn set(&self, table: &TableRules, name: &[u8]) -> SetOrUnread {
        let key = [&[table.family], &table.name[..], name].join(&0);
        self.get(key, &|netlink| nft::sets::read(netlink, table, name))
    }

    fn ipset(&self, index: u16) -> SetOrUnread {
        self.get(index.to_be_bytes().into(), &|netlink| ipset::read(netlink, index))
    }
}
