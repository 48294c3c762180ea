//! The legacy backend, read with getsockopt.

pub mod blob;
mod client;
pub mod layout;
mod listing;

use once_cell::unsync::OnceCell;

use super::{Probed, Rules};
use crate::model::{Bounds, Family, Table, Tally, try_any};
use crate::os::privilege;
use blob::{Shape, Summary};
pub use client::{Client, Snapshot, has_ipv6};
pub use listing::Listing;

/// How many bytes of a table to copy, in turn, until the part that was copied is enough. 100,000 rules take
/// some 70 MB, which is more than many containers may use.
const PARTS: [u32; 3] = [SMALLEST_PART, 1 << 20, u32::MAX];
const SMALLEST_PART: u32 = 64 << 10;

/// Whether the part of a table that has been read answers a question.
type Test<'a> = &'a dyn Fn(&Summary) -> bool;

pub struct Legacy {
    client: Client,
    /// Smallest first, so that a count can often stop before the large one.
    tables: Vec<Registered>,
}

struct Registered {
    table: Table,
    shape: Shape,
    /// One for each of `PARTS`.
    summaries: [OnceCell<Summary>; 3],
}

impl Legacy {
    /// Reads the sizes of those of these tables that the kernel has. Any that is not registered yet becomes so.
    pub fn open(names: &[Table]) -> Probed<Self> {
        Self::open_with(Client::default(), names)
    }

    /// Reads the sizes of gVisor's tables. Without CAP_NET_RAW, not even the real binary can reach them.
    pub fn open_unlisted() -> Probed<Self> {
        let all: Vec<_> = Table::all().collect();
        let client = Client { is_for_gvisor: true, ..Client::default() };
        Self::open_with(client, if privilege::has(privilege::NET_RAW) { &all } else { &[] })
    }

    fn open_with(client: Client, names: &[Table]) -> Probed<Self> {
        let mut tables: Vec<Registered> = Vec::with_capacity(names.len());
        for &table in names {
            let Some(shape) = client.shape(table)? else { continue };
            let place = tables.partition_point(|other| other.shape.bytes <= shape.bytes);
            tables.insert(place, Registered { table, shape, summaries: Default::default() });
        }
        Ok(Self { client, tables })
    }

    pub fn shape(&self, table: Table) -> Option<Shape> {
        self.find(table).map(|found| found.shape)
    }

    /// As `shape`, but it asks the kernel again.
    pub fn shape_now(&self, table: Table) -> Probed<Option<Shape>> {
        self.client.shape(table)
    }

    /// A copy of a whole table, if it is registered.
    pub fn snapshot(&self, table: Table) -> Probed<Option<Snapshot>> {
        self.find(table).map(|found| self.client.copy(table, found.shape, u32::MAX)).transpose()
    }

    /// Whether this caller was refused the socket that it takes to read a family's tables.
    pub fn is_forbidden(&self, family: Family) -> bool {
        self.client.is_forbidden[family as usize].get()
    }

    /// Whether searching a table for a marker chain takes time that grows with its rules. The kernel
    /// adds up every rule's counters, even for a copy of the first part.
    pub fn is_long(&self, table: Table) -> bool {
        self.searchable(table).is_some_and(|found| found.shape.bytes > SMALLEST_PART)
    }

    fn find(&self, table: Table) -> Option<&Registered> {
        self.tables.iter().find(|registered| registered.table == table)
    }

    /// A table, if it may hold a marker chain.
    fn searchable(&self, table: Table) -> Option<&Registered> {
        self.find(table).filter(|found| found.shape.content() > 0)
    }

    /// The summary of the shortest part of a table that is enough, or else of all of it.
    fn read<'a>(&self, found: &'a Registered, is_enough: Test) -> Probed<&'a Summary> {
        let mut step = 0;
        loop {
            let summary = found.summaries[step].get_or_try_init(|| {
                let copy = self.client.copy(found.table, found.shape, PARTS[step])?;
                Summary::of(found.table.family, &copy.shape, copy.blob())
            })?;
            if summary.is_whole || is_enough(summary) {
                return Ok(summary);
            }
            step += 1;
        }
    }

    /// A table's tally, or any part of it that weighs more than `enough`.
    fn weigh(&self, found: &Registered, enough: u64) -> Probed<Tally> {
        Ok(self.read(found, &|summary| summary.tally.weight() > enough)?.tally)
    }
}

impl Rules for Legacy {
    fn tables(&self) -> Vec<Table> {
        self.tables.iter().map(|registered| registered.table).collect()
    }

    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool> {
        let Some(found) = self.searchable(table) else { return Ok(false) };
        Ok(self.read(found, &|summary| summary.reaches(chain))?.markers.contains(&chain))
    }

    fn is_empty(&self) -> Probed<bool> {
        // The sizes show rules and chains. Only a copy shows a policy.
        Ok(self.tables.iter().all(|found| found.shape.content() == 0) && self.count(0)? == 0)
    }

    fn has_drop_policy(&self) -> Probed<bool> {
        // The policies come before the first user chain.
        let is_enough = |part: &Summary| part.tally.drop_policies + part.tally.user_chains > 0;
        let has_one = |found| Ok(self.read(found, &is_enough)?.tally.drop_policies > 0);
        try_any(&self.tables, has_one)
    }

    fn bounds(&self) -> Probed<Bounds> {
        let most = self.tables.iter().map(|found| u64::from(found.shape.entries)).sum();
        Ok(Bounds { least: 0, most })
    }

    fn count(&self, enough: u64) -> Probed<u64> {
        let mut rules = 0;
        for registered in &self.tables {
            let Some(wanted) = enough.checked_sub(rules) else { break };
            rules += self.weigh(registered, wanted)?.weight();
        }
        Ok(rules)
    }

    fn tally(&self, table: Table) -> Probed<Tally> {
        self.find(table).map_or(Ok(Tally::default()), |found| self.weigh(found, u64::MAX))
    }
}
