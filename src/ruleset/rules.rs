//! Rules in a form that is the same for both backends, and for native tables.

use std::collections::HashSet;
use std::fmt;
use std::net::SocketAddr;

use once_cell::unsync::OnceCell;

use super::{Deferred, End, Field, Nat, NatKind, Span, Statement, Test, Unread, Value};
use super::{number, to_address, to_port};
use crate::model::{Backend, ChainKind, Family, Table, text};

/// The kernel's numbers for the hooks.
pub mod hook {
    pub const PREROUTING: u32 = 0;
    pub const INPUT: u32 = 1;
    pub const FORWARD: u32 = 2;
    pub const OUTPUT: u32 = 3;
    pub const POSTROUTING: u32 = 4;
    pub const INGRESS: u32 = 5;
}

/// The family of the tables that see both IPv4 and IPv6.
pub const NFPROTO_INET: u8 = libc::NFPROTO_INET as u8;

/// The end of a connection that a hook's nat chains translate.
pub fn nat_end(hook: u32) -> End {
    if matches!(hook, hook::PREROUTING | hook::OUTPUT) { End::Destination } else { End::Source }
}

/// Where in a hook the kernel translates addresses.
pub fn nat_priority(hook: u32) -> i32 {
    let is_early = nat_end(hook) == End::Destination;
    if is_early { libc::NF_IP_PRI_NAT_DST } else { libc::NF_IP_PRI_NAT_SRC }
}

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

#[derive(Clone, Copy, Default, PartialEq)]
pub enum BaseChainType {
    #[default]
    Filter,
    Nat,
    /// A packet of the host's own is routed again if the chain changes its mark.
    Route,
}

#[derive(Default)]
pub struct Chain {
    pub name: Vec<u8>,
    pub kind: ChainKind,
    /// The kernel's number for the hook that a base chain is on.
    pub hook: Option<u32>,
    pub priority: i32,
    /// The names of the devices that an ingress or egress chain is on. A wildcard gives an empty one.
    pub devices: Box<[Vec<u8>]>,
    pub chain_type: BaseChainType,
    pub policy_is_drop: bool,
    /// Empty if the chain is deferred.
    pub rules: Vec<Rule>,
    /// How many times its most repeated rule is there.
    pub most_copies: usize,
    /// For an nft chain whose rules are read only when a walk enters it.
    pub deferred: Option<Box<DeferredRules>>,
}

pub struct DeferredRules {
    /// The chain's rules plus the jumps to it, as the kernel counts them.
    pub uses: u64,
    rules: OnceCell<Result<Vec<Rule>, Unread>>,
}

impl DeferredRules {
    pub fn new(uses: u64) -> Self {
        Self { uses, rules: OnceCell::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// Its matches and actions, in order. The verdict applies to a packet that passes all of them.
    pub statements: Box<[Statement]>,
    pub verdict: RuleVerdict,
    pub comment: Box<[u8]>,
    pub origin: Origin,
    /// nf_tables' number for it, and 0 in legacy.
    pub handle: u64,
    /// Whether its counter shows a packet, if it has a counter.
    pub has_counted: Option<bool>,
}

/// A chain is given by its index in the table. The fields are narrow because every rule has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RuleVerdict {
    #[default]
    Continue,
    Accept,
    Drop,
    /// With the number of iptables' `--reject-with`.
    Reject(Option<u8>),
    Return,
    Jump(u32),
    Goto(u32),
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
    /// It changes a field, a mark or a set, steers connection tracking, or has a verdict map.
    Other,
}

impl Effect {
    pub fn of_nat(end: End) -> Self {
        if end == End::Source { Self::Snat } else { Self::Dnat }
    }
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
        !self.is_dormant && [family.number(), NFPROTO_INET].contains(&self.family)
    }

    pub fn family_name(&self) -> &'static str {
        match self.family.into() {
            libc::NFPROTO_INET => "inet",
            libc::NFPROTO_ARP => "arp",
            libc::NFPROTO_BRIDGE => "bridge",
            libc::NFPROTO_NETDEV => "netdev",
            _ => Family::from_number(self.family).map_or("other", Family::name),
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

    /// The chains that the rules of `chain` jump or go to.
    pub fn targets(&self, chain: &Chain) -> impl Iterator<Item = &Chain> {
        chain.rules.iter().filter_map(|rule| self.target(rule))
    }

    /// The indexes of the chains that any rule jumps or goes to.
    pub fn all_targets(&self) -> HashSet<usize> {
        self.rules().filter_map(Rule::target).collect()
    }

    pub fn has_jump_to(&self, name: &str) -> bool {
        self.rules().filter_map(|rule| self.target(rule)).any(|to| to.name == name.as_bytes())
    }

    /// For each chain, whether it is of this kind or can be reached from one that is.
    pub fn reached_from(&self, kind: ChainKind) -> Vec<bool> {
        self.reached_from_any(|chain| chain.kind == kind)
    }

    /// The same for the chains that pass `is_start`.
    pub fn reached_from_any(&self, is_start: impl Fn(&Chain) -> bool) -> Vec<bool> {
        let mut reached = vec![false; self.chains.len()];
        let mut ahead: Vec<_> =
            (0..self.chains.len()).filter(|&index| is_start(&self.chains[index])).collect();
        while let Some(index) = ahead.pop() {
            if !std::mem::replace(&mut reached[index], true) {
                ahead.extend(self.chains[index].rules.iter().filter_map(Rule::target));
            }
        }
        reached
    }

    /// The chains that a packet can reach from a built-in one.
    pub fn reached(&self) -> impl Iterator<Item = &Chain> {
        let chains = self.chains.iter().zip(self.reached_from(ChainKind::BuiltIn));
        chains.filter_map(|(chain, is_reached)| is_reached.then_some(chain))
    }

    /// The chains that hold an iptables rule or a DROP policy. A chain that only native base chains
    /// reach belongs to nftables, and is left out.
    pub fn acting_chains(&self) -> impl Iterator<Item = &Chain> {
        let native = self.reached_from(ChainKind::Foreign);
        let own = self.reached_from(ChainKind::BuiltIn);
        let indexes = (0..self.chains.len()).filter(move |&index| own[index] || !native[index]);
        let acts =
            |chain: &&Chain| chain.rules.iter().any(Rule::is_iptables) || chain.policy_is_drop;
        indexes.map(|index| &self.chains[index]).filter(acts)
    }
}

impl Chain {
    /// Its rules, which are asked for now if they were deferred.
    pub fn all_rules(
        &self,
        table: &TableRules,
        deferred: &dyn Deferred,
    ) -> Result<&[Rule], Unread> {
        let Some(late) = &self.deferred else { return Ok(&self.rules) };
        let rules = late.rules.get_or_init(|| deferred.rules(table, self));
        rules.as_deref().map_err(Clone::clone)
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
            RuleVerdict::Jump(index) | RuleVerdict::Goto(index) => Some(index as usize),
            _ => None,
        }
    }

    pub fn drops(&self) -> bool {
        matches!(self.verdict, RuleVerdict::Drop | RuleVerdict::Reject(_))
    }

    /// Its tests, each with whether it is negated.
    pub fn tests(&self) -> impl Iterator<Item = (&Test, bool)> {
        self.statements.iter().filter_map(Statement::test)
    }

    pub fn effect(&self) -> Effect {
        let effect = |statement: &Statement| match statement {
            Statement::Nat(nat) => Some(nat.kind.end().map_or(Effect::Other, Effect::of_nat)),
            Statement::If(_) | Statement::Unless(_) => None,
            Statement::Queue(_) | Statement::Other(_) => None,
            _ => Some(Effect::Other),
        };
        self.statements.iter().rev().find_map(effect).unwrap_or(Effect::None)
    }

    /// The translation that it ends with.
    pub fn nat(&self) -> Option<&Nat> {
        let Some(Statement::Nat(nat)) = self.statements.last() else { return None };
        Some(nat)
    }

    /// The address and port of its DNAT, if it names both.
    pub fn destination(&self, family: Family) -> Option<SocketAddr> {
        let nat = self.nat()?;
        match (nat.kind, &nat.address, &nat.port) {
            (NatKind::Dnat, Some(Value::Constant(ip)), Some(Value::Constant(port))) => {
                Some((to_address(family, number(ip)), to_port(number(port))).into())
            }
            _ => None,
        }
    }

    /// The port of its redirect, if it names one.
    pub fn redirect_port(&self) -> Option<u16> {
        let nat = self.nat()?;
        match (nat.kind, &nat.port) {
            (NatKind::Redirect, Some(Value::Constant(port))) => Some(to_port(number(port))),
            _ => None,
        }
    }

    /// The values that it asks `field` to have. Empty if it asks for none.
    pub fn asks(&self, field: Field) -> &[Span] {
        let positive = self.tests().filter(|(_, is_negated)| !is_negated);
        positive.map(|(test, _)| test.spans(field)).find(|spans| !spans.is_empty()).unwrap_or(&[])
    }
}
