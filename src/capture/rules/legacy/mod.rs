//! Copying the legacy tables, as they all stood at one moment.
//!
//! The kernel copies one table atomically, and numbers no change. So the largest table is copied last,
//! and then the others again. If those are as they were, all of them stood so at that last copy.

mod decode;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;

use crate::capture::{Captured, Key, Live, Machine, ReadError, Sink, malformed};
use crate::model::{Backend, Table};
use crate::netfilter::Rules;
use crate::netfilter::legacy::layout::EntryLayout;
use crate::netfilter::legacy::{Snapshot, blob};
use crate::ruleset::TableRules;
pub use decode::chains;

/// The tables that have been copied so far, each with its `digest`.
type Copied = Vec<(Table, u64)>;

/// Every registered table, the smallest first.
pub(super) fn read(machine: &Machine) -> Captured<Vec<TableRules>> {
    let key = Key::new("legacy-tables");
    let names: Vec<String> = machine.fact(key, |live| {
        Ok(live.host.legacy()?.tables().iter().map(Table::to_string).collect())
    })?;
    if names.len() > Table::all().count() {
        return Err(malformed(key));
    }
    let mut copied = Copied::new();
    let mut tables = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let table = Table::all().find(|table| table.to_string() == *name);
        let table = table.ok_or_else(|| malformed(key))?;
        let is_last = index + 1 == names.len();
        tables.push(read_table(machine, table, |live| {
            let snapshot = copy(live, table)?;
            if is_last {
                require_same(live, &copied)?;
            } else {
                copied.push((table, digest(table, &snapshot)?));
            }
            Ok(snapshot)
        })?);
    }
    Ok(tables)
}

/// The reply has two parts: the offsets of the built-in chains as JSON, and the kernel's blob of entries.
fn read_table(
    machine: &Machine,
    table: Table,
    mut copy: impl FnMut(&Live) -> Captured<Snapshot>,
) -> Captured<TableRules> {
    let subject = table.to_string();
    let key = Key::about("legacy-table", &subject);
    let fetch = |live: &Live, sink: Sink| {
        let snapshot = copy(live)?;
        let hooks = serde_json::to_vec(&snapshot.shape.hooks).map_err(|_| malformed(key))?;
        _ = [hooks, snapshot.into_blob()].into_iter().try_for_each(|part| sink(part.into()));
        Ok(())
    };
    let mut hooks = None;
    let mut decoded = None;
    machine.stream(key, fetch, &mut |part| {
        match hooks.take() {
            None => hooks = Some(serde_json::from_slice(&part)),
            Some(Ok(hooks)) => decoded = Some(chains(table, hooks, part)),
            Some(Err(_)) => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    })?;
    Ok(TableRules {
        backend: Backend::Legacy,
        family: table.family.number(),
        name: table.name.into(),
        is_dormant: false,
        chains: decoded.ok_or_else(|| malformed(key))??,
    })
}

/// A copy of a table that still has the size which the shim's own decision saw.
fn copy(live: &Live, table: Table) -> Captured<Snapshot> {
    let legacy = live.host.legacy()?;
    let snapshot = legacy.snapshot(table)?;
    snapshot.filter(|copy| Some(copy.shape) == legacy.shape(table)).ok_or(ReadError::Changed)
}

fn require_same(live: &Live, copied: &Copied) -> Captured<()> {
    for &(table, earlier) in copied {
        if digest(table, &copy(live, table)?)? != earlier {
            return Err(ReadError::Changed);
        }
    }
    // The offsets of the built-in chains come from a request before the copy. A rule that moves from
    // one chain to another changes them, and not the table's size.
    live.require_same_legacy_sizes()
}

/// A hash of all that a table says, without its counters.
fn digest(table: Table, snapshot: &Snapshot) -> Captured<u64> {
    let layout = EntryLayout::of(table.family);
    let mut hasher = DefaultHasher::new();
    for entry in blob::entries(table.family, snapshot.blob()) {
        let entry = entry?;
        let fields = &entry.conditions[..=layout.inverted];
        let matches = &entry.conditions[layout.size..];
        [fields, matches, entry.target_name, entry.target_data].hash(&mut hasher);
    }
    Ok(hasher.finish())
}
