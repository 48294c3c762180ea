//! The kernel's legacy structures, from `ip_tables.h` and `ip6_tables.h`.
//!
//! They are declared only so that the compiler works out sizes and offsets for the target.
//! No bytes are ever cast to them.

use std::mem::offset_of;

use crate::model::Family;

#[repr(C)]
pub struct GetInfo {
    name: [u8; 32],
    pub valid_hooks: u32,
    pub hook_entry: [u32; 5],
    pub underflow: [u32; 5],
    pub num_entries: u32,
    pub size: u32,
}

#[repr(C)]
pub struct GetEntries {
    name: [u8; 32],
    pub size: u32,
    entries: [u64; 0],
}

/// `ipt_entry` and `ip6t_entry`, which differ in the words of an address and the bytes of flags.
#[repr(C)]
struct Entry<const ADDRESS: usize, const FLAGS: usize> {
    addresses: [[u32; ADDRESS]; 2],
    masks: [[u32; ADDRESS]; 2],
    interfaces: [[u8; 16]; 2],
    interface_masks: [[u8; 16]; 2],
    protocol: u16,
    flags: [u8; FLAGS],
    cache: u32,
    target_offset: u16,
    next_offset: u16,
    come_from: u32,
    counters: [u64; 2],
}

/// Where the fields of one family's entries are.
pub struct EntryLayout {
    pub size: usize,
    pub masks: usize,
    pub interfaces: usize,
    pub protocol: usize,
    /// The flags for fragments and for `--goto`.
    pub flags: usize,
    /// The flags that say which conditions are negated.
    pub inverted: usize,
    pub target_offset: usize,
    pub next_offset: usize,
    /// Those of packets and of bytes.
    pub counters: usize,
}

impl EntryLayout {
    const fn new<const ADDRESS: usize, const FLAGS: usize>() -> Self {
        Self {
            size: size_of::<Entry<ADDRESS, FLAGS>>(),
            masks: offset_of!(Entry<ADDRESS, FLAGS>, masks),
            interfaces: offset_of!(Entry<ADDRESS, FLAGS>, interfaces),
            protocol: offset_of!(Entry<ADDRESS, FLAGS>, protocol),
            flags: offset_of!(Entry<ADDRESS, FLAGS>, flags) + FLAGS - 2,
            inverted: offset_of!(Entry<ADDRESS, FLAGS>, flags) + FLAGS - 1,
            target_offset: offset_of!(Entry<ADDRESS, FLAGS>, target_offset),
            next_offset: offset_of!(Entry<ADDRESS, FLAGS>, next_offset),
            counters: offset_of!(Entry<ADDRESS, FLAGS>, counters),
        }
    }

    pub const fn of(family: Family) -> Self {
        match family {
            Family::Ip => Self::new::<1, 2>(),
            Family::Ip6 => Self::new::<4, 3>(),
        }
    }
}

/// A match or a target starts with its size (two bytes), its name and its revision (one byte).
pub const EXTENSION_NAME: std::ops::Range<usize> = 2..31;
pub const EXTENSION_HEADER: usize = 32;

// The sizes that the kernel expects, checked for every target that is built. i386 aligns a u64 to
// four bytes, and x86-64, aarch64 and armv7 align it to eight.
const _: () = {
    let ip = EntryLayout::of(Family::Ip);
    let ip6 = EntryLayout::of(Family::Ip6);
    let i386 = cfg!(target_arch = "x86");
    assert!(size_of::<GetInfo>() == 84);
    assert!(size_of::<GetEntries>() == if i386 { 36 } else { 40 });
    assert!(ip.size == 112 && ip.target_offset == 88);
    assert!(ip6.size == if i386 { 164 } else { 168 } && ip6.target_offset == 140);
};
