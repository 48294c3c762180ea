//! The nft backend, read over netlink.
//!
//! Nothing marks a table as iptables-nft's, so it goes by family and name. Other tables, such as
//! `inet firewalld` and `ip kube-proxy`, hold no iptables rules.

pub mod client;
mod count;
pub mod wire;

use nix::errno::Errno;

use super::{Probed, Rules, gate};
use crate::model::{BUILT_IN_CHAINS, Bounds, ChainKind, Family, Table, Tally, try_any};
use client::{Client, answer};
use count::Counter;
use wire::{ChainHead, TableHead};

pub const FIREWALLD: &[u8] = b"firewalld";

pub struct Nft {
    client: Client,
    pub state: State,
    tables: Vec<Table>,
    /// All other tables.
    native: Vec<TableHead>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// nf_tables is loaded or built in.
    Active,
    /// It is not loaded, and was not asked for.
    Unloaded,
    /// The kernel does not have it.
    Missing,
    /// This caller may not open a netlink socket.
    Forbidden,
}

impl Nft {
    /// An nf_tables that is not loaded, and so holds nothing.
    pub fn unloaded() -> Self {
        Self { client: Client::new(), state: State::Unloaded, tables: vec![], native: vec![] }
    }

    /// Lists the tables, which loads nf_tables if it is not loaded.
    pub fn open() -> Probed<Self> {
        let mut nft = Self::unloaded();
        let reply = nft.client.tables()?;
        nft.state = match reply {
            Err(Errno::EAFNOSUPPORT) => State::Forbidden,
            // qemu-user refuses this protocol too, on a kernel that has it. That is a failed probe.
            Err(Errno::EPROTONOSUPPORT) if gate::nfnetlink_is_active()? != Some(true) => {
                State::Missing
            }
            Err(Errno::EINVAL) => State::Missing,
            _ => State::Active,
        };
        let heads = if nft.is_active() { answer(reply)? } else { Vec::new() };
        for head in heads {
            let family = Family::from_number(head.family);
            match family.and_then(|family| Table::named(family, &head.name)) {
                Some(table) if nft.tables.contains(&table) => {}
                Some(table) => nft.tables.push(table),
                None => nft.native.push(head),
            }
        }
        Ok(nft)
    }

    pub fn is_active(&self) -> bool {
        self.state == State::Active
    }

    /// Whether this caller can reach nf_tables. This loads it, if it was left unloaded.
    pub fn exists(&self) -> Probed<bool> {
        Ok(self.is_active() || self.state == State::Unloaded && Self::open()?.is_active())
    }

    /// Whether the kernel has nat chains in all of these families. `None` if finding out would cost
    /// packets that wait in an NFQUEUE.
    pub fn has_nat_chains(&self, families: &[Family]) -> Probed<Option<bool>> {
        let mut unproven = Vec::new();
        for &family in families {
            let nat = Table::new(family, "nat");
            if !self.has_chain(nat, "POSTROUTING", |chain| chain.hook.is_some())? {
                unproven.push(family);
            }
        }
        if unproven.is_empty() {
            return Ok(Some(true));
        }
        if gate::may_have_queue() {
            return Ok(None);
        }
        self.client.try_nat_chains(&unproven).map(Some)
    }

    /// Whether a chain exists and passes `test`, at a cost that does not depend on the rules.
    fn has_chain(&self, table: Table, chain: &str, test: fn(&ChainHead) -> bool) -> Probed<bool> {
        Ok(self.tables.contains(&table) && self.client.chain_passes(table, chain, test)?)
    }

    /// Whether any built-in chain passes `test`. Asking by name is quick beside any number of native chains.
    fn any_built_in(&self, test: fn(&ChainHead) -> bool) -> Probed<bool> {
        let passes = |chain: &ChainHead| chain.kind == ChainKind::BuiltIn && test(chain);
        try_any(&self.tables, |&table| {
            try_any(BUILT_IN_CHAINS, |chain| self.client.chain_passes(table, chain, passes))
        })
    }

    pub fn has_firewalld(&self) -> bool {
        // During a reload, only `firewalld_policy_drop` is there.
        let mut inet = self.native.iter().filter(|table| table.family == wire::INET_FAMILY);
        inet.any(|table| table.name.starts_with(FIREWALLD))
    }

    /// The tables that are not iptables'.
    pub fn native_tables(&self) -> &[TableHead] {
        &self.native
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// As `Client::read_consistent`, but with no iptables table it asks nothing and gives the default.
    fn read_consistent<T: Default>(&self, read: impl FnMut() -> Probed<T>) -> Probed<T> {
        if self.tables.is_empty() { Ok(T::default()) } else { self.client.read_consistent(read) }
    }

    /// The families that have an iptables table.
    fn families(&self) -> impl Iterator<Item = Family> {
        let has_table = |family: &Family| self.tables.iter().any(|table| table.family == *family);
        Family::BOTH.into_iter().filter(has_table)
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

    fn holds_anything(&self) -> Probed<bool> {
        let mut has_user_chain = false;
        let mut has_foreign_chain = false;
        for family in self.families() {
            let is_used_built_in = |chain: &ChainHead| {
                let kind = Table::named(family, &chain.table).map(|_| chain.kind);
                has_user_chain |= kind == Some(ChainKind::User);
                has_foreign_chain |= kind == Some(ChainKind::Foreign);
                kind == Some(ChainKind::BuiltIn) && is_in_use(chain)
            };
            if self.client.any_chain(family.number(), is_used_built_in)? {
                return Ok(true);
            }
        }
        if !has_user_chain || !has_foreign_chain {
            return Ok(has_user_chain);
        }
        // The user chains may all be a native firewall's.
        let heads = self.heads()?;
        let tally = |table| Counter::new(&self.client, table, &heads)?.tally(0);
        try_any(&self.tables, |&table| Ok(tally(table)?.user_chains > 0))
    }
}

/// Whether a built-in chain has a rule or a DROP policy.
fn is_in_use(chain: &ChainHead) -> bool {
    chain.uses > 0 || chain.policy_is_drop
}

impl Rules for Nft {
    fn tables(&self) -> Vec<Table> {
        self.tables.clone()
    }

    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool> {
        self.has_chain(table, chain, |_| true)
    }

    fn is_empty(&self) -> Probed<bool> {
        // A table that is being replaced can look empty, so that answer takes a consistent read. A chain
        // that any reading has seen is there.
        let mut is_used = self.any_built_in(is_in_use)?;
        if !is_used {
            self.read_consistent(|| {
                is_used = is_used || self.holds_anything()?;
                Ok(())
            })?;
        }
        Ok(!is_used)
    }

    fn has_drop_policy(&self) -> Probed<bool> {
        self.any_built_in(|chain| chain.policy_is_drop)
    }

    fn bounds(&self) -> Probed<Bounds> {
        self.read_consistent(|| {
            let heads = self.heads()?;
            let mut sum = Bounds::default();
            for &table in &self.tables {
                let Bounds { least, most } = Counter::new(&self.client, table, &heads)?.bounds();
                sum = Bounds { least: sum.least + least, most: sum.most + most };
            }
            Ok(sum)
        })
    }

    fn count(&self, enough: u64) -> Probed<u64> {
        self.read_consistent(|| {
            let heads = self.heads()?;
            let mut rules = 0;
            for &table in &self.tables {
                let Some(wanted) = enough.checked_sub(rules) else { break };
                rules += Counter::new(&self.client, table, &heads)?.tally(wanted)?.weight();
            }
            Ok(rules)
        })
    }

    fn tally(&self, table: Table) -> Probed<Tally> {
        self.read_consistent(|| {
            let is_own = |name: &[u8]| name == table.name.as_bytes();
            let heads = self.client.chains(table.family.number(), is_own)?;
            Counter::new(&self.client, table, &heads)?.tally(u64::MAX)
        })
    }
}
