//! The nft backend, read over netlink.
//!
//! Nothing marks a table as iptables-nft's, so it goes by family and name. Other tables, such as
//! `inet firewalld` and `ip kube-proxy`, hold no iptables rules.

pub mod client;
mod count;
pub mod wire;

use std::cell::Cell;

use once_cell::unsync::OnceCell;

use super::Rules;
use crate::model::tables::{Bounds, ChainKind, Family, Table, Tally};
use crate::netfilter::Probed;
use client::{ChainHead, Client, TableHead};
use count::Counter;
use wire::ChainMessage;

pub const FIREWALLD: &[u8] = b"firewalld";

pub struct Nft {
    client: Client,
    /// Whether the kernel has nf_tables. Empty while that is left unloaded.
    exists: OnceCell<bool>,
    is_active: bool,
    tables: Vec<Table>,
    /// All other tables.
    native: Vec<TableHead>,
}

impl Nft {
    /// An nf_tables that is not loaded, and so holds nothing.
    pub fn unloaded() -> Self {
        Self {
            client: Client::new(),
            exists: OnceCell::new(),
            is_active: false,
            tables: Vec::new(),
            native: Vec::new(),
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
            match family.and_then(|family| Table::named(family, &head.name)) {
                Some(table) if nft.tables.contains(&table) => {}
                Some(table) => nft.tables.push(table),
                None => nft.native.push(head),
            }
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
        // During a reload, only `firewalld_policy_drop` is there.
        let is_its =
            |head: &TableHead| head.family == wire::INET_FAMILY && head.name.starts_with(FIREWALLD);
        self.native.iter().any(is_its)
    }

    /// The tables that are not iptables'.
    pub fn native_tables(&self) -> &[TableHead] {
        &self.native
    }

    pub fn client(&self) -> &Client {
        &self.client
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

    /// Whether any chain of an iptables table passes `test`. It stops at the first that does.
    fn any_chain(&self, test: impl Fn(&ChainMessage) -> bool) -> Probed<bool> {
        for family in self.families() {
            let passes =
                |chain: &ChainMessage| Table::named(family, chain.table).is_some() && test(chain);
            if self.client.any_chain(family.number(), passes)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn holds_anything(&self) -> Probed<bool> {
        let (has_user_chain, has_foreign_chain) = (Cell::new(false), Cell::new(false));
        let is_in_use = |chain: &ChainMessage| {
            match chain.kind {
                ChainKind::BuiltIn => return chain.uses > 0 || chain.policy_is_drop,
                ChainKind::User => has_user_chain.set(true),
                ChainKind::Foreign => has_foreign_chain.set(true),
            }
            false
        };
        if self.any_chain(is_in_use)? {
            return Ok(true);
        }
        if !has_user_chain.get() || !has_foreign_chain.get() {
            return Ok(has_user_chain.get());
        }
        // The user chains may all be a native firewall's.
        let heads = self.heads()?;
        for &table in &self.tables {
            if Counter::new(&self.client, table, &heads)?.tally(0)?.user_chains > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Rules for Nft {
    fn tables(&self) -> Vec<Table> {
        self.tables.clone()
    }

    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool> {
        Ok(self.tables.contains(&table) && self.client.uses_of(table, chain)?.is_some())
    }

    fn is_empty(&self) -> Probed<bool> {
        // A chain that is seen is there, so only "none" needs to be made sure of.
        Ok(!(self.holds_anything()? || self.read_consistent(|| self.holds_anything())?))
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
                rules += Counter::new(&self.client, table, &heads)?.tally(wanted)?.weight();
            }
            Ok(rules)
        };
        self.read_consistent(add_up)
    }

    fn tally(&self, table: Table) -> Probed<Tally> {
        let count = || {
            let heads =
                self.client.chains(table.family.number(), |name| name == table.name.as_bytes())?;
            Counter::new(&self.client, table, &heads)?.tally(u64::MAX)
        };
        self.read_consistent(count)
    }
}
