//! The nft backend, read over netlink.
//!
//! Nothing marks a table as iptables-nft's, so it goes by family and name. Other tables, such as
//! `inet firewalld` and `ip kube-proxy`, hold no iptables rules.

mod client;
mod count;
pub mod rule;
pub mod wire;

use once_cell::unsync::OnceCell;

use super::Rules;
use crate::error::Probed;
use crate::ruleset::{Chain, ChainKind};
use crate::tables::{Bounds, Family, Table, Tally};
use client::{ChainHead, Client};
use count::Counter;
use wire::ChainMessage;

const FIREWALLD: &[u8] = b"firewalld";

pub(crate) struct Nft {
    client: Client,
    /// Whether the kernel has nf_tables. Empty while that is left unloaded.
    exists: OnceCell<bool>,
    is_active: bool,
    /// iptables' tables, each with its count of chains and other objects.
    tables: Vec<(Table, u32)>,
    has_firewalld: bool,
    chains: OnceCell<Vec<ChainHead>>,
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
            chains: OnceCell::new(),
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
            nft.tables.extend(table.map(|table| (table, head.objects)));
            nft.has_firewalld |= head.family == wire::INET_FAMILY && head.name == FIREWALLD;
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

    /// The chains of firewalld's native table.
    pub fn firewalld_chains(&self) -> Probed<Vec<Chain>> {
        if !self.has_firewalld {
            return Ok(Vec::new());
        }
        let heads = self.client.chains(wire::INET_FAMILY, |table| table == FIREWALLD)?;
        heads.iter().map(|head| self.read(head)).collect()
    }

    fn read(&self, head: &ChainHead) -> Probed<Chain> {
        let rules = self.client.fold_rules(head, |rules: &mut Vec<_>, body| {
            rules.push(rule::parse(body)?);
            Ok(())
        })?;
        let ChainHead { kind, hook, drops, .. } = *head;
        Ok(Chain { name: head.name.clone(), kind, hook, drops, rules })
    }

    /// A number that every commit changes.
    pub fn generation(&self) -> Probed<Option<u32>> {
        (!self.tables.is_empty()).then(|| self.client.generation()).transpose()
    }

    /// The families in which an iptables table holds anything.
    fn families(&self) -> impl Iterator<Item = Family> {
        Family::BOTH.into_iter().filter(|&family| {
            self.tables.iter().any(|&(table, objects)| table.family == family && objects > 0)
        })
    }

    fn any_own_chain(&self, test: fn(&ChainMessage) -> bool) -> Probed<bool> {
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
    }

    fn heads_of(&self, table: Table) -> Probed<impl Iterator<Item = &ChainHead>> {
        let all = self.chains.get_or_try_init(|| -> Probed<_> {
            let mut all = Vec::new();
            for family in self.families() {
                let is_own = |name: &[u8]| Table::named(family, name).is_some();
                all.extend(self.client.chains(family.number(), is_own)?);
            }
            Ok(all)
        })?;
        let (family, name) = (table.family.number(), table.name.as_bytes());
        Ok(all.iter().filter(move |chain| chain.family == family && chain.table == name))
    }

    fn objects_in(&self, wanted: Table) -> u32 {
        self.tables.iter().find(|(table, _)| *table == wanted).map_or(0, |&(_, objects)| objects)
    }

    fn counter(&self, table: Table) -> Probed<Counter<'_>> {
        Ok(Counter::new(
            self.heads_of(table)?,
            self.client.has_sets(table.family.number(), table.name)?,
        ))
    }
}

impl Rules for Nft {
    fn tables(&self) -> Vec<Table> {
        self.tables.iter().map(|&(table, _)| table).collect()
    }

    fn has_mark(&self, table: Table, chain: &str) -> Probed<bool> {
        Ok(self.objects_in(table) > 0
            && self.client.has_chain(table.family.number(), table.name, chain)?)
    }

    fn is_empty(&self) -> Probed<bool> {
        Ok(!self.any_own_chain(|chain| chain.kind == ChainKind::User || chain.uses > 0)?)
    }

    fn has_rules(&self) -> Probed<bool> {
        self.any_own_chain(|chain| chain.uses > 0)
    }

    fn bounds(&self) -> Probed<Bounds> {
        let mut sum = Bounds::default();
        for &(table, _) in &self.tables {
            let Bounds { least, most } = self.counter(table)?.bounds();
            sum = Bounds { least: sum.least + least, most: sum.most + most };
        }
        Ok(sum)
    }

    fn count(&self, enough: u64) -> Probed<u64> {
        let mut rules = 0;
        for &(table, _) in &self.tables {
            let Some(wanted) = enough.checked_sub(rules) else { break };
            rules += self.counter(table)?.count(&self.client, wanted)?;
        }
        Ok(rules)
    }

    fn tally(&self, table: Table) -> Probed<Tally> {
        let counter = self.counter(table)?;
        Ok(Tally {
            rules: counter.count(&self.client, u64::MAX)?,
            user_chains: counter.user_chains(),
        })
    }

    fn chains(&self, table: Table) -> Probed<Vec<Chain>> {
        self.heads_of(table)?.map(|head| self.read(head)).collect()
    }
}
