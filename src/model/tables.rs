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

pub const TABLE_NAMES: [&str; 5] = ["filter", "mangle", "nat", "raw", "security"];

/// The built-in chains, in the order of the kernel's hook numbers.
pub const BUILT_IN_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChainKind {
    BuiltIn,
    #[default]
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

    /// All ten, by family and then by name.
    pub fn all() -> impl Iterator<Item = Self> {
        Family::BOTH.into_iter().flat_map(|family| TABLE_NAMES.map(|name| Self { family, name }))
    }

    /// The module that provides it in the legacy backend.
    pub fn module(self) -> String {
        [self.family.name(), "table_", self.name].concat()
    }

    /// The table of this name, if it is one of iptables' own.
    pub fn named(family: Family, name: &[u8]) -> Option<Self> {
        let known = TABLE_NAMES.into_iter().find(|known| known.as_bytes() == name)?;
        Some(Self::new(family, known))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.family.name(), self.name)
    }
}

/// What a table holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub rules: u64,
    pub user_chains: u64,
    pub drop_policies: u64,
}

impl Tally {
    /// Its share of the rule count, in which a DROP policy is one rule.
    pub fn weight(self) -> u64 {
        self.rules + self.drop_policies
    }
}

/// A range that holds the number of rules, known without reading them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub least: u64,
    pub most: u64,
}

/// Why a caller cannot add filter and nat rules to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    Binary,
    NetRaw,
    /// The path of the xtables lock is a directory, as `docker -v` makes of a file that is missing.
    Lock,
    /// Seccomp forbids the kind of socket that the backend takes.
    Socket,
    /// The kernel lacks the backend's main module, and so all of it.
    Core(&'static str),
    /// The kernel lacks another of its modules.
    Part(&'static str),
    /// The backend works for IPv4, and the kernel lacks this module for IPv6.
    Ipv6(&'static str),
}

impl Lack {
    /// The stable name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::NetRaw => "CAP_NET_RAW",
            Self::Lock => "lock",
            Self::Socket => "socket",
            Self::Core(module) | Self::Part(module) | Self::Ipv6(module) => module,
        }
    }

    /// How much is lost: IPv6 alone, some kinds of rule, or every rule.
    pub fn severity(self) -> u8 {
        match self {
            Self::Ipv6(_) => 1,
            Self::Part(_) => 2,
            _ => 3,
        }
    }
}
