//! Reading chains, sets and ipsets when a walk first needs them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use once_cell::unsync::OnceCell;

use super::{ipset, nft, recent};
use crate::capture::network::sockets;
use crate::capture::{Captured, Machine, ReadError};
use crate::model::text::printable;
use crate::ruleset::{Chain, Deferred, Rule, Set, TableRules, Unread};

/// A larger set is left unread, and a match on it is unknown. An interval counts as one element.
const MOST_ELEMENTS: usize = 100_000;

/// Ends a dump once it has given too many elements.
pub fn until_full(count: usize) -> ControlFlow<()> {
    if count > MOST_ELEMENTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Fails for a set whose dump `until_full` has ended.
pub fn require_whole(name: &[u8], count: usize) -> Captured<()> {
    if until_full(count).is_continue() {
        return Ok(());
    }
    let limit = format!("the limit of {MOST_ELEMENTS} elements that the shim reads");
    Err(ReadError::Failed(format!("the set {} is over {limit}", printable(name))))
}

impl From<ReadError> for Unread {
    fn from(error: ReadError) -> Self {
        Self(error.to_string())
    }
}

type SetOrUnread = Result<Rc<Set>, Unread>;

pub struct DeferredReader<'a> {
    machine: &'a Machine<'a>,
    /// By a table's family and name and a set's name, by an ipset's index, or by a list's name.
    sets: RefCell<HashMap<Vec<u8>, SetOrUnread>>,
    queues: OnceCell<Result<Vec<u16>, Unread>>,
}

impl<'a> DeferredReader<'a> {
    pub fn new(machine: &'a Machine<'a>) -> Self {
        Self { machine, sets: RefCell::default(), queues: OnceCell::new() }
    }

    fn read_once(&self, name: Vec<u8>, read: impl FnOnce() -> Captured<Set>) -> SetOrUnread {
        self.sets.borrow_mut().entry(name).or_insert_with(|| Ok(read()?.into())).clone()
    }
}

impl Deferred for DeferredReader<'_> {
    fn rules(&self, table: &TableRules, chain: &Chain) -> Result<Vec<Rule>, Unread> {
        Ok(nft::read_deferred(self.machine, table, chain)?)
    }

    fn set(&self, table: &TableRules, name: &[u8]) -> SetOrUnread {
        let key = [&[table.family], &table.name[..], name].join(&0);
        self.read_once(key, || nft::sets::read(self.machine, table, name))
    }

    fn ipset(&self, index: u16) -> SetOrUnread {
        self.read_once(index.to_be_bytes().into(), || ipset::read(self.machine, index))
    }

    fn recent_list(&self, name: &[u8]) -> SetOrUnread {
        self.read_once([b"recent ", name].concat(), || recent::read(self.machine, name))
    }

    fn queues_in_use(&self) -> Result<&[u16], Unread> {
        let queues = self.queues.get_or_init(|| Ok(sockets::queues(self.machine)?));
        queues.as_deref().map_err(Clone::clone)
    }
}
