//! A walker that counts its work, and the faults that it can find.

use std::cell::Cell;

use crate::doctor::snapshot::{Field, Interface, TableRules, Test};
use crate::doctor::walk::{Change, Connection, Place, Walk, Walker};
use crate::doctor::{Node, owners};
use crate::model::Backend;
use crate::netfilter::Probed;

pub struct Fault<'a> {
    pub flaw: Flaw<'a>,
    pub sample: Connection<'a>,
    pub walk: Walk<'a>,
}

#[derive(Clone, Copy)]
pub enum Flaw<'a> {
    /// The walk says by what.
    Dropped,
    NoMasquerade,
    /// A service's address or a published port is not translated.
    NoDnat,
    /// This rule translates it to an address that no container has.
    StaleDnat(Place<'a>),
    /// The bridge that it is translated to is down.
    Down(&'a Interface),
    /// This rule gives it a source address that is not the host's.
    StaleSnat(Place<'a>),
    /// Two chains share a priority, and it dies in one of their orders.
    Order,
}

pub struct Judge<'a> {
    pub node: &'a Node<'a>,
    pub walker: Walker<'a>,
    backend: Backend,
    /// How many rules have been tried.
    pub work: Cell<usize>,
}

impl<'a> Judge<'a> {
    pub fn new(node: &'a Node<'a>) -> Probed<Self> {
        Ok(Self {
            node,
            walker: super::walker(node)?,
            backend: node.backend()?,
            work: Cell::new(0),
        })
    }

    pub fn walk(&self, sample: &Connection, changes: &[Change<'a>]) -> Walk<'a> {
        let walk = self.walker.clone().with(changes).walk(sample);
        // A walk takes as long as some hundreds of rules, even if it meets none.
        self.work.set(self.work.get() + walk.work + 1000);
        walk
    }

    /// Whether a table is native or in the host's backend, and so not left over.
    pub fn is_live(&self, table: &TableRules) -> bool {
        table.backend == self.backend || table.iptables().is_none()
    }
}

/// Whether the dropping rule, or a jump that led to it, picks an address, a port or an interface.
pub fn is_aimed(walk: &Walk) -> bool {
    use Field::{Destination, DestinationPort, Input, InputIndex, Output, OutputIndex, Source};
    // firewalld picks every zone by its interfaces, the default one too.
    let is_zoned = walk.place().is_some_and(|place| owners::is_firewalld(place.table));
    let picks = |(test, is_negated): (&Test, bool)| {
        let names = |fields: &[Field]| fields.iter().any(|&field| test.reads(field));
        names(&[Source, Destination, DestinationPort])
            || !is_negated && !is_zoned && names(&[Input, Output, InputIndex, OutputIndex])
    };
    let depth = if is_zoned { 1 } else { usize::MAX };
    walk.stack().take(depth).filter_map(|place| place.rule).any(|(_, rule)| rule.tests().any(picks))
}
