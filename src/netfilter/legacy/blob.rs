//! A legacy table as the kernel hands it over: a header, and one blob of entries.
//!
//! Besides its rules the blob holds a policy for each built-in chain, a head and a tail for each
//! user chain, and an end marker.

use std::iter;
use std::mem::offset_of;

use super::layout::{EXTENSION_HEADER, EXTENSION_NAME, EntryLayout, GetInfo};
use crate::model::{Family, Tally, bytes_at, markers, until_nul};
use crate::netfilter::{ProbeError, Probed};

pub const MALFORMED: ProbeError = ProbeError::MalformedTable;

/// What the kernel says of a table without copying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// For each hook that the table has, the offset of its built-in chain.
    pub hooks: [Option<u32>; 5],
    /// For each hook that the table has, the offset of the policy that ends that chain.
    pub policies: [Option<u32>; 5],
    pub entries: u32,
    pub bytes: u32,
}

impl Shape {
    pub fn parse(info: &[u8]) -> Probed<Self> {
        let word = |offset| bytes_at(info, offset).map(u32::from_ne_bytes).ok_or(MALFORMED);
        let valid = word(offset_of!(GetInfo, valid_hooks))?;
        let offsets = |field: usize| -> Probed<_> {
            let mut offsets = [None; 5];
            for hook in (0..offsets.len()).filter(|hook| valid & (1 << hook) != 0) {
                offsets[hook] = Some(word(field + 4 * hook)?);
            }
            Ok(offsets)
        };
        Ok(Self {
            hooks: offsets(offset_of!(GetInfo, hook_entry))?,
            policies: offsets(offset_of!(GetInfo, underflow))?,
            entries: word(offset_of!(GetInfo, num_entries))?,
            bytes: word(offset_of!(GetInfo, size))?,
        })
    }

    /// The rules, plus two for each user chain. Zero for a table that has neither.
    pub fn content(&self) -> u64 {
        // In gVisor, several hooks can share one policy.
        let is_first = |hook: &usize| !self.policies[..*hook].contains(&self.policies[*hook]);
        let policies = (0..5).filter(is_first).filter_map(|hook| self.policies[hook]).count();
        u64::from(self.entries).saturating_sub(policies as u64 + 1)
    }
}

pub struct Entry<'a> {
    pub length: usize,
    /// Its fixed fields and its matches.
    pub conditions: &'a [u8],
    pub target_name: &'a [u8],
    pub target_revision: u8,
    pub target_data: &'a [u8],
    pub is_last: bool,
}

impl<'a> Entry<'a> {
    /// The entry that `blob` starts with.
    fn first(layout: &EntryLayout, blob: &'a [u8]) -> Option<Self> {
        let field = |offset| Some(usize::from(u16::from_ne_bytes(bytes_at(blob, offset)?)));
        let length = field(layout.next_offset)?;
        let start = field(layout.target_offset).filter(|&start| start >= layout.size)?;
        let (conditions, target) = blob.get(..length)?.split_at_checked(start)?;
        let (header, target_data) = target.split_at_checked(EXTENSION_HEADER)?;
        let target_name = until_nul(&header[EXTENSION_NAME]);
        let target_revision = header[EXTENSION_NAME.end];
        let is_last = length == blob.len();
        Some(Self { length, conditions, target_name, target_revision, target_data, is_last })
    }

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
        let Some(entry) = Entry::first(&layout, rest) else { return Some(Err(MALFORMED)) };
        blob = &rest[entry.length..];
        Some(Ok(entry))
    })
}

/// What a table holds, or as much of that as its first part shows.
#[derive(Default)]
pub struct Summary {
    pub tally: Tally,
    pub markers: Vec<&'static str>,
    pub is_whole: bool,
    /// The last user chain that was seen.
    last_chain: Vec<u8>,
}

impl Summary {
    /// Reads a whole blob, or the first part of one.
    pub fn of(family: Family, shape: &Shape, blob: &[u8]) -> Probed<Self> {
        let is_whole = blob.len() >= shape.bytes as usize;
        let mut summary = Self::default();
        let mut others = 0_u64;
        let mut offset = 0;
        let mut last_chain: &[u8] = &[];
        for entry in entries(family, blob) {
            let entry = match entry {
                Ok(entry) if !entry.is_last => entry,
                Err(error) if is_whole => return Err(error),
                // The end marker, or the entry at which a part breaks off.
                _ => break,
            };
            if shape.policies.contains(&Some(offset)) {
                summary.tally.drop_policies += u64::from(entry.is_drop());
            } else if let Some(name) = entry.chain_name() {
                summary.tally.user_chains += 1;
                summary.markers.extend(markers::named(name));
                last_chain = name;
            } else {
                others += 1;
            }
            offset += entry.length as u32;
        }
        // Each user chain ends with an entry that is no rule.
        summary.tally.rules = others.saturating_sub(summary.tally.user_chains);
        Ok(Self { last_chain: last_chain.into(), is_whole, ..summary })
    }

    /// Whether `chain` would have been seen by now. iptables keeps user chains sorted by name.
    pub fn reaches(&self, chain: &str) -> bool {
        self.last_chain.as_slice() >= chain.as_bytes()
    }
}
