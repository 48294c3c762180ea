//! Rules in a form that is the same for both backends, with as much detail as `doctor` needs.

pub use crate::tables::ChainKind;
use crate::tables::{Family, Table};

/// A backend's tables, each with its chains.
pub type Ruleset = Vec<(Table, Vec<Chain>)>;

#[derive(Debug)]
pub struct Chain {
    pub name: Vec<u8>,
    pub kind: ChainKind,
    /// The kernel's number for the hook that a base chain is on.
    pub hook: Option<u32>,
    /// Its policy is DROP.
    pub policy_is_drop: bool,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The input interface that it asks for. A final `+` is a wildcard.
    pub input: Option<Vec<u8>>,
    /// It asks for a source or destination address of this family.
    pub address: Option<Family>,
    /// It asks for more than those: a protocol, a state, one host, or an output interface.
    pub is_narrow: bool,
    pub verdict: Verdict,
    /// iptables counts the packets of every rule that it makes.
    pub has_counter: bool,
    /// The handle of an nftables rule that iptables cannot read.
    pub native: Option<u64>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    /// DROP or REJECT.
    Refuse,
    Return,
    Jump(Vec<u8>),
    #[default]
    Other,
}

impl Rule {
    /// Whether iptables could have made it.
    pub fn is_iptables(&self) -> bool {
        self.has_counter && self.native.is_none()
    }
}

impl Chain {
    /// Whether the chain, or any of its rules, is one that iptables cannot read.
    pub fn has_native(&self) -> bool {
        self.kind == ChainKind::Foreign || self.rules.iter().any(|rule| rule.native.is_some())
    }
}
