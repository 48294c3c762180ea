//! Where in the ruleset something happens.

use std::{fmt, ptr};

use super::{Chain, Rule, RuleVerdict, TableRules};
use crate::model::{ChainKind, text};

/// A rule, or else a chain as a whole or its policy.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub table: &'a TableRules,
    pub chain: &'a Chain,
    /// With its index in the chain.
    pub rule: Option<(usize, &'a Rule)>,
}

impl<'a> Place<'a> {
    pub fn of(table: &'a TableRules, chain: &'a Chain) -> Self {
        Self { table, chain, rule: None }
    }

    /// Whether both are the very same rule, or the same chain's policy.
    pub fn is(self, other: Place) -> bool {
        let rule = |place: Place| place.rule.map(|(_, rule)| ptr::from_ref(rule));
        ptr::eq(self.chain, other.chain) && rule(self) == rule(other)
    }

    /// Whether it is a rule, and one that passes `test`.
    pub fn has(self, test: impl Fn(&Rule) -> bool) -> bool {
        self.rule.is_some_and(|(_, rule)| test(rule))
    }

    /// Whether iptables' commands can show and change it.
    pub fn is_iptables(self) -> bool {
        let is_own = self.table.iptables().is_some() && self.chain.kind != ChainKind::Foreign;
        is_own && !self.has(|rule| !rule.is_iptables())
    }

    pub fn chain_name(self) -> String {
        format!("{} in {} ({})", text::printable(&self.chain.name), self.table, self.table.backend)
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.rule.map(|(index, rule)| (index + 1, rule.verdict)) {
            None if self.chain.policy_is_drop => "the DROP policy".into(),
            None => "the ACCEPT policy".into(),
            Some((number, RuleVerdict::Drop)) => format!("the DROP in rule {number}"),
            Some((number, RuleVerdict::Reject(_))) => format!("the REJECT in rule {number}"),
            Some((number, _)) => format!("rule {number}"),
        };
        write!(formatter, "{place} of {}", self.chain_name())
    }
}
