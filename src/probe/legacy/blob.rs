//! A legacy table as the kernel hands it over: a header, and one blob of entries.
//!
//! Besides its rules the blob holds a policy for each built-in chain, a head and a tail for each
//! user chain, and an end marker.

use std::iter;
use std::mem::offset_of;

use super::layout::{EXTENSION_HEADER, EXTENSION_NAME, EntryLayout, GetInfo};
use crate::error::{ProbeError, Probed};
use crate::probe::{bytes_at, until_nul};
use crate::tables::{Family, Tally};

pub const MALFORMED: ProbeError = ProbeError::Malformed("legacy table");

/// What the kernel says of a table without copying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// For each hook that the table has, the offset of its built-in chain.
    pub hooks: [Option<u32>; 5],
    pub entries: u32,
    pub bytes: u32,
}

impl Shape {
    pub fn parse(info: &[u8]) -> Probed<Self> {
        let word = |offset| bytes_at(info, offset).map(u32::from_ne_bytes).ok_or(MALFORMED);
        let valid = word(offset_of!(GetInfo, valid_hooks))?;
        let mut hooks = [None; 5];
        for (hook, start) in hooks.iter_mut().enumerate() {
            let offset = word(offset_of!(GetInfo, hook_entry) + 4 * hook)?;
            *start = (valid & (1 << hook) != 0).then_some(offset);
        }
        let entries = word(offset_of!(GetInfo, num_entries))?;
        Ok(Self { hooks, entries, bytes: word(offset_of!(GetInfo, size))? })
    }

    fn policies(&self) -> u64 {
        self.hooks.iter().flatten().count() as u64
    }

    /// The rules, plus two for each user chain. Zero for an empty table.
    pub fn content(&self) -> u64 {
        u64::from(self.entries).saturating_sub(self.policies() + 1)
    }
}

pub struct Entry<'a> {
    pub length: usize,
    /// Its fixed fields and its matches.
    pub conditions: &'a [u8],
    pub target_name: &'a [u8],
    pub target_data: &'a [u8],
    pub is_last: bool,
}

impl<'a> Entry<'a> {
    /// Whether its target is the standard one, with the verdict `-NF_DROP - 1`.
    pub fn is_drop(&self) -> bool {
        self.target_name.is_empty() && self.target_data.starts_with(&(-1_i32).to_ne_bytes())
    }

    /// The name of the user chain that this entry is the head of.
    pub fn chain_name(&self) -> Option<&'a [u8]> {
        (self.target_name == b"ERROR" && !self.is_last).then(|| until_nul(self.target_data))
    }
}

/// Walks the entries by their offsets. A search for bytes would also find names in comments.
pub fn entries(family: Family, mut blob: &[u8]) -> impl Iterator<Item = Probed<Entry<'_>>> {
    let layout = EntryLayout::of(family);
    iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut blob)).filter(|rest| !rest.is_empty())?;
        let mut split = || {
            let field = |offset| Some(usize::from(u16::from_ne_bytes(bytes_at(rest, offset)?)));
            let (entry, after) = rest.split_at_checked(field(layout.next_offset)?)?;
            let start = field(layout.target_offset).filter(|&start| start >= layout.size)?;
            let (conditions, target) = entry.split_at_checked(start)?;
            let (header, target_data) = target.split_at_checked(EXTENSION_HEADER)?;
            blob = after;
            let target_name = until_nul(&header[EXTENSION_NAME]);
            Some(Entry {
                length: entry.len(),
                conditions,
                target_name,
                target_data,
                is_last: after.is_empty(),
            })
        };
        Some(split().ok_or(MALFORMED))
    })
}

/// Counts a table, and shows each user chain's name to `each_chain`.
pub fn tally(
    family: Family,
    shape: &Shape,
    blob: &[u8],
    mut each_chain: impl FnMut(&[u8]),
) -> Probed<Tally> {
    let (mut all, mut user_chains) = (0_u64, 0);
    for entry in entries(family, blob) {
        all += 1;
        if let Some(name) = entry?.chain_name() {
            user_chains += 1;
            each_chain(name);
        }
    }
    let rules = all.checked_sub(shape.policies() + 2 * user_chains + 1).ok_or(MALFORMED)?;
    Ok(Tally { rules, user_chains })
}
