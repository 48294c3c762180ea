//! Rules in a form that is the same for both backends, and for native tables.

use std::collections::HashMap;
use std::fmt;

use once_cell::unsync::OnceCell;

use super::{End, Field, Span, Statement, Test};
pub use crate::model::ChainKind;
use crate::model::{Backend, Family, Table, text};
use crate::netfilter::nft::wire::{ChainHead, ChainType, INET_FAMILY};

pub const FORWARD_HOOK: u32 = libc::NF_INET_FORWARD as u32;

/// One table, of iptables' or native, and all that it holds.
pub struct TableRules {
    pub backend: Backend,
    /// The kernel's `NFPROTO_*` number.
    pub family: u8,
    pub name: Vec<u8>,
    /// No packet passes through a dormant table.
    pub is_dormant: bool,
    pub chains: Vec<Chain>,
}

pub struct Chain {
    pub name: Vec<u8>,
    pub kind: ChainKind,
    /// The kernel's number for the hook that a base chain is on.
    pub hook: Option<u32>,
    pub priority: i32,
    pub chain_type: ChainType,
    pub policy_is_drop: bool,
    /// Empty if the chain is deferred.
    pub rules: Vec<Rule>,
    /// How many times its most repeated rule is there.
    pub most_copies: usize,
    /// For an nft chain whose rules are read only when a walk enters it.
    pub deferred: Option<Box<(ChainHead, OnceCell<Vec<Rule>>)>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Its matches and actions, in order. The verdict applies to a packet that passes all of them.
    pub statements: Box<[Statement]>,
    pub verdict: Verdict,
    pub comment: Box<[u8]>,
    pub origin: Origin,
    /// nf_tables' number for it, and 0 in legacy.
    pub handle: u64,
}

/// A rule that is being put together.
#[derive(Default)]
pub struct Draft {
    pub statements: Vec<Statement>,
    pub verdict: Verdict,
    pub comment: Box<[u8]>,
}

impl Draft {
    pub fn finish(self, origin: Origin, handle: u64) -> Rule {
        let Self { mut statements, verdict, comment } = self;
        // A copy of the exact size. Shrinking in place would leave a gap after every rule.
        let mut exact = Vec::with_capacity(statements.len());
        exact.append(&mut statements);
        Rule { statements: exact.into(), verdict, comment, origin, handle }
    }
}

/// A chain is given by its index in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Verdict {
    #[default]
    Continue,
    Accept,
    Drop,
    Reject,
    Return,
    Jump(usize),
    Goto(usize),
    /// It may do any of those, as a queue to a program does.
    Unknown,
}

/// What a rule does that other rules can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// SNAT or masquerade.
    Snat,
    /// DNAT or a redirect.
    Dnat,
    /// It changes a mark or a set, stops connection tracking, or has a verdict map.
    Other,
}

/// Which program can have made a rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Iptables,
    /// It has a counter, as all of iptables' rules do, but also something that only some versions
    /// of iptables can read, if any.
    Unusual,
    /// nftables made it, and iptables can read it.
    Readable,
    /// nftables made it, and iptables cannot read it.
    Unreadable,
}

impl TableRules {
    /// Which of iptables' tables this is, if any.
    pub fn iptables(&self) -> Option<Table> {
        Table::named(Family::from_number(self.family)?, &self.name)
    }

    /// Whether the packets of `family` pass through it.
    pub fn sees(&self, family: Family) -> bool {
        !self.is_dormant && [family.number(), INET_FAMILY].contains(&self.family)
    }

    pub fn family_name(&self) -> &'static str {
        match Family::from_number(self.family) {
            Some(family) => family.name(),
            None if self.family == INET_FAMILY => "inet",
            None if i32::from(self.family) == libc::NFPROTO_BRIDGE => "bridge",
            None if i32::from(self.family) == libc::NFPROTO_NETDEV => "netdev",
            None => "other",
        }
    }

    pub fn chain(&self, name: &str) -> Option<&Chain> {
        self.chains.iter().find(|chain| chain.name == name.as_bytes())
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.chains.iter().flat_map(|chain| &chain.rules)
    }

    /// The chain that a rule jumps or goes to.
    pub fn target(&self, rule: &Rule) -> Option<&Chain> {
        self.chains.get(rule.target()?)
    }

    pub fn has_jump_to(&self, name: &str) -> bool {
        self.rules().filter_map(|rule| self.target(rule)).any(|to| to.name == name.as_bytes())
    }

    /// For each chain, whether it is of this kind or can be reached from one that is.
    pub fn reached_from(&self, kind: ChainKind) -> Vec<bool> {
        let mut reached = vec![false; self.chains.len()];
        let mut ahead: Vec<_> =
            (0..self.chains.len()).filter(|&index| self.chains[index].kind == kind).collect();
        while let Some(index) = ahead.pop() {
            if !std::mem::replace(&mut reached[index], true) {
                ahead.extend(self.chains[index].rules.iter().filter_map(Rule::target));
            }
        }
        reached
    }
}

impl fmt::Display for TableRules {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.family_name(), text::printable(&self.name))
    }
}

impl Rule {
    /// Whether iptables could have made it.
    pub fn is_iptables(&self) -> bool {
        matches!(self.origin, Origin::Iptables | Origin::Unusual)
    }

    /// The index of the chain that it jumps or goes to.
    pub fn target(&self) -> Option<usize> {
        match self.verdict {
            Verdict::Jump(index) | Verdict::Goto(index) => Some(index),
            _ => None,
        }
    }

    pub fn drops(&self) -> bool {
        matches!(self.verdict, Verdict::Drop | Verdict::Reject)
    }

    /// Its tests, each with whether it is negated.
    pub fn tests(&self) -> impl Iterator<Item = (&Test, bool)> {
        self.statements.iter().filter_map(Statement::test)
    }

    pub fn effect(&self) -> Effect {
        let effect = |statement: &Statement| match statement {
            Statement::Nat(nat) if nat.kind.end() == End::Destination => Some(Effect::Dnat),
            Statement::Nat(_) => Some(Effect::Snat),
            Statement::If(_) | Statement::Unless(_) | Statement::Other(_) => None,
            _ => Some(Effect::Other),
        };
        self.statements.iter().rev().find_map(effect).unwrap_or(Effect::None)
    }

    /// The values that it asks `field` to have. Empty if it asks for none.
    pub fn asks(&self, field: Field) -> &[Span] {
        let positive = self.tests().filter(|(_, is_negated)| !is_negated);
        positive.map(|(test, _)| test.spans(field)).find(|spans| !spans.is_empty()).unwrap_or(&[])
    }
}

/// Counts the copies of each rule in a chain, by a hash of what the rule says.
#[derive(Default)]
pub(super) struct Copies(HashMap<u64, usize>);

impl Copies {
    pub fn add(&mut self, hash: u64) {
        *self.0.entry(hash).or_default() += 1;
    }

    pub fn most(&self) -> usize {
        self.0.values().copied().max().unwrap_or(0)
    }
}
