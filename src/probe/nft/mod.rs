//! The nft backend, read over netlink.
//!
//! Nothing marks a table as iptables-nft's, so it goes by family and name. Other tables, such as
//! `inet firewalld` and `ip kube-proxy`, hold no iptables rules.

pub mod client;
mod count;
pub mod wire;

use once_cell::unsync::OnceCell;

use super::Rules;
use crate::error::Probed;
use crate::tables::{Bounds, ChainKind, Family, Table, Tally};
use client::{ChainHead, Client};
use count::Counter;
use wire::ChainMessage;

pub const FIREWALLD: &[u8] = b"firewalld";

pub struct Nft {
    client: Client,
    /// Whether the kernel has nf_tables. Empty while that is left unloaded.
    exists: OnceCell<bool>,
    is_active: bool,
    tables: Vec<Table>,
    has_firewalld: bool,
}

impl Nft {
    /// An nf_tables that is not loaded, and so holds nothing.
    pub fn unloaded() -> Self {
        Self {
            client: Client::new(),
            exists: OnceCell::new(),
            is_active: false,
            tables: Vec::new(),
            has_firewalld: false,
        }
    }

    /// Lists the tables, which loads nf_tables if it is not loaded.
    pub fn open() -> Probed<Self> {
        let mut nft = Self::unloaded();
        let tables = nft.client.tables()?;
        nft.is_active = tables.is_some();
        nft.exists = tables.is_some().into();
        for head in tables.unwrap_or_default() {
            let family = Family::from_number(head.family);
            let table = family.and_then(|family| Table::named(family, &head.name));
            nft.tables.extend(table.filter(|table| !nft.tables.contains(table)));
            // During a reload, only `firewalld_policy_drop` is there.
            nft.has_firewalld |=
                head.family == wire::INET_FAMILY && head.name.starts_with(FIREWALLD);
        }
        Ok(nft)
    }

    /// Whether the kernel has nf_tables. This loads it, if it was left unloaded.
    pub fn exists(&self) -> Probed<bool> {
        self.exists.get_or_try_init(|| Ok(self.client.tables()?.is_some())).copied()
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    pub fn has_firewalld(&self) -> bool {
        self.has_firewalld
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A number that every commit changes.
    pub fn generation(&self) -> Probed<Option<u32>> {
        (!self.tables.is_empty()).then(|| self.client.generation()).transpose()
    }

    /// As `Client::read_consistent`, for a question whose answer is the default where there is no table.
    fn read_consistent<T: Default>(&self, read: impl Fn() -> Probed<T>) -> Probed<T> {
        if self.tables.is_empty() { Ok(T::default()) } else { self.client.read_consistent(read) }
    }

    /// The families that have an iptables table.
    fn families(&self) -> impl Iterator<Item = Family> {
        Family::BOTH
            .into_iter()
            .filter(|&family| self.tables.iter().any(|table| table.family == family))
    }

    /// The chains of all iptables tables, from one dump for each family.
    fn heads(&self) -> Probed<Vec<ChainHead>> {
        let mut all = Vec::new();
        for family in self.families() {
            let is_own = |name: &[u8]| Table::named(family, name).is_some();
            all.extend(self.client.chains(family.number(), is_own)?);
        }
        Ok(all)
    }

    fn any_own_chain(&self, test: fn(&ChainMessage) -> bool) -> Probed<bool> {
        let search = || {
            for family in self.families() {
                let passes = |chain: &ChainMessage| {
                    chain.kind != ChainKind::Foreign
                        && Table::named(family, chain.table).is_some()
                        && test(chain)
                };
                if self.client.any_chain(family.number(), passes)? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        // A chain that is seen is there, so only "none" needs to be made sure of.
        Ok(search()? || self.read_consistent(search)?)
    }
}

impl Rules for Nft {
    fn tables(&self) -> Vec<Table> {
        self.tables.clone()
    }

    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool> {
        Ok(self.tables.contains(&table)
            && self.client.has_chain(table.family.number(), table.name, chain)?)
    }

    fn is_empty(&self) -> Probed<bool> {
        Ok(!self.any_own_chain(|chain| chain.kind == ChainKind::User || chain.uses > 0)?)
    }

    fn has_rules(&self) -> Probed<bool> {
        self.any_own_chain(|chain| chain.uses > 0)
    }

    fn bounds(&self) -> Probed<Bounds> {
        let add_up = || {
            let (heads, mut sum) = (self.heads()?, Bounds::default());
            for &table in &self.tables {
                let Bounds { least, most } = Counter::new(&self.client, table, &heads)?.bounds();
                sum = Bounds { least: sum.least + least, most: sum.most + most };
            }
            Ok(sum)
        };
        self.read_consistent(add_up)
    }

    fn count(&self, enough: u64) -> Probed<u64> {
        let add_up = || {
            let (heads, mut rules) = (self.heads()?, 0);
            for &table in &self.tables {
                let Some(wanted) = enough.checked_sub(rules) else { break };
                rules += Counter::new(&self.client, table, &heads)?.count(&self.client, wanted)?;
            }
            Ok(rules)
        };
        self.read_consistent(add_up)
    }

    fn tally(&self, table: Table) -> Probed<Tally> {
        let count = || {
            let heads =
                self.client.chains(table.family.number(), |name| name == table.name.as_bytes())?;
            let counter = Counter::new(&self.client, table, &heads)?;
            Ok(Tally {
                rules: counter.count(&self.client, u64::MAX)?,
                user_chains: counter.user_chains(),
            })
        };
        self.read_consistent(count)
    }
}
