//! The legacy backend, read with getsockopt.

pub mod blob;
mod client;
pub mod layout;
mod listing;

use once_cell::unsync::OnceCell;

use super::Rules;
use crate::error::Probed;
use crate::markers;
use crate::tables::{Bounds, Table, Tally};
use blob::Shape;
use client::Client;
pub use client::Snapshot;
pub use listing::Listing;

/// A table with more entries than this is not read for a minor question. One is the only marker chain in
/// `nat`, which Docker leaves in a container's own namespace, where that table is small.
const SMALL_TABLE: u64 = 512;

pub struct Legacy {
    client: Client,
    /// Smallest first, so that a count can often stop before the large one.
    tables: Vec<Registered>,
}

struct Registered {
    table: Table,
    shape: Shape,
    summary: OnceCell<Summary>,
}

#[derive(Default)]
struct Summary {
    tally: Tally,
    markers: Vec<&'static str>,
}

impl Legacy {
    /// Sizes up these tables. Any that is not registered yet becomes so.
    pub fn open(names: &[Table]) -> Probed<Self> {
        let client = Client::default();
        let mut tables = Vec::with_capacity(names.len());
        for &table in names {
            if let Some(shape) = client.shape(table)? {
                let place =
                    tables.partition_point(|other: &Registered| other.shape.bytes <= shape.bytes);
                tables.insert(place, Registered { table, shape, summary: OnceCell::new() });
            }
        }
        Ok(Self { client, tables })
    }

    pub fn shapes(&self) -> Vec<(Table, Shape)> {
        self.tables.iter().map(|registered| (registered.table, registered.shape)).collect()
    }

    /// A copy of a whole table, if it is registered.
    pub fn snapshot(&self, table: Table) -> Probed<Option<Snapshot>> {
        self.find(table).map(|found| self.client.copy(table, found.shape)).transpose()
    }

    /// Whether a table without rules has a DROP policy.
    pub fn drops_by_policy(&self, table: Table) -> Probed<bool> {
        let Some(snapshot) = self.snapshot(table)? else { return Ok(false) };
        let mut entries = blob::entries(table.family, snapshot.blob());
        entries.try_fold(false, |found, entry| Ok(found || entry?.is_drop()))
    }

    fn find(&self, table: Table) -> Option<&Registered> {
        self.tables.iter().find(|registered| registered.table == table)
    }

    fn summary<'a>(&self, registered: &'a Registered) -> Probed<&'a Summary> {
        let Registered { table, shape, summary } = registered;
        summary.get_or_try_init(|| {
            if shape.content() == 0 {
                return Ok(Summary::default());
            }
            let snapshot = self.client.copy(*table, *shape)?;
            let mut markers = Vec::new();
            let tally = blob::tally(table.family, &snapshot.shape, snapshot.blob(), |name| {
                let known =
                    markers::KUBELET.iter().chain(markers::DAEMONS).map(|marker| marker.chain);
                markers.extend(known.filter(|chain| chain.as_bytes() == name));
            })?;
            Ok(Summary { tally, markers })
        })
    }
}

impl Rules for Legacy {
    fn tables(&self) -> Vec<Table> {
        self.tables.iter().map(|registered| registered.table).collect()
    }

    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool> {
        match self.find(table) {
            Some(found) if table.name != "nat" || found.shape.content() <= SMALL_TABLE => {
                Ok(self.summary(found)?.markers.contains(&chain))
            }
            _ => Ok(false),
        }
    }

    fn is_empty(&self) -> Probed<bool> {
        Ok(self.bounds()?.most == 0)
    }

    fn has_rules(&self) -> Probed<bool> {
        // Nobody keeps hundreds of chains without a rule.
        let is_large = |registered: &Registered| registered.shape.content() > SMALL_TABLE;
        Ok(self.tables.iter().any(is_large) || self.count(0)? > 0)
    }

    fn bounds(&self) -> Probed<Bounds> {
        let most = self.tables.iter().map(|registered| registered.shape.content()).sum();
        Ok(Bounds { least: 0, most })
    }

    fn count(&self, enough: u64) -> Probed<u64> {
        let mut rules = 0;
        for registered in &self.tables {
            if rules > enough {
                break;
            }
            rules += self.summary(registered)?.tally.rules;
        }
        Ok(rules)
    }

    fn tally(&self, table: Table) -> Probed<Tally> {
        self.find(table).map_or(Ok(Tally::default()), |found| Ok(self.summary(found)?.tally))
    }
}
