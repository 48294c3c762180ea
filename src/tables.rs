//! The tables that iptables manages, in either backend.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Family {
    Ip,
    Ip6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::Ip, Self::Ip6];

    /// The name that nftables uses, which is also how the iptables commands begin.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ip => "ip",
            Self::Ip6 => "ip6",
        }
    }

    /// The kernel's `NFPROTO_*` number.
    pub fn number(self) -> u8 {
        match self {
            Self::Ip => 2,
            Self::Ip6 => 10,
        }
    }

    pub fn from_number(number: u8) -> Option<Self> {
        Self::BOTH.into_iter().find(|family| family.number() == number)
    }
}

/// The built-in chains, in the order of the kernel's hook numbers.
pub const BUILT_IN_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainKind {
    BuiltIn,
    User,
    /// A chain that iptables cannot have made, such as a base chain named `input`.
    Foreign,
}

/// One of the five iptables tables, in one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Table {
    pub family: Family,
    pub name: &'static str,
}

impl Table {
    pub const fn new(family: Family, name: &'static str) -> Self {
        Self { family, name }
    }

    /// The table of this name, if it is one of iptables' own.
    pub fn named(family: Family, name: &[u8]) -> Option<Self> {
        ["filter", "nat", "mangle", "raw", "security"]
            .into_iter()
            .find(|known| known.as_bytes() == name)
            .map(|name| Self { family, name })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.family.name(), self.name)
    }
}

/// What a table holds. Policies and built-in chains are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub rules: u64,
    pub user_chains: u64,
}

/// A range that holds the number of rules, known without reading them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub least: u64,
    pub most: u64,
}
