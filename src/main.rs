//! The C entry point, and the allocator. Rust's own `main` ignores SIGPIPE and reopens closed standard descriptors,
//! and the real binary would inherit both changes.

// Without both attributes the test build of this file would run the shim instead of the harness.
#![cfg_attr(not(test), no_main)]
#![cfg(not(test))]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

#[unsafe(no_mangle)]
extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    let arguments: Vec<&CStr> = (0..argc as usize)
        // SAFETY: the C runtime passes `argc` pointers to strings that live as long as the process.
        .map(|index| unsafe { CStr::from_ptr(*argv.add(index)) })
        .collect();
    iptables_shim::run(&arguments).into()
}

const ARENA_SIZE: usize = 64 << 10;

/// Hands out a static buffer from start to end, and then leaves the work to malloc. A usual call
/// needs no more, and so is spared malloc's dozen system calls and page faults.
struct Arena(UnsafeCell<[u8; ARENA_SIZE]>);

#[global_allocator]
static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_SIZE]));
/// How many bytes of it are taken.
static USED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: `USED` gives each range of the buffer to one owner at a time.
unsafe impl Sync for Arena {}

// SAFETY: a block is aligned, lies in the buffer below `USED`, and is reused only once it is freed.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let base: *mut u8 = self.0.get().cast();
        let start =
            |used: usize| (base.addr() + used).next_multiple_of(layout.align()) - base.addr();
        let end = |used| start(used).checked_add(layout.size()).filter(|&end| end <= ARENA_SIZE);
        match USED.fetch_update(AcqRel, Acquire, end) {
            Ok(used) => base.wrapping_add(start(used)),
            // SAFETY: the caller's promises hold for malloc too.
            Err(_) => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let start = block.addr().wrapping_sub(self.0.get().addr());
        if start < ARENA_SIZE {
            // Only the last block can be taken back.
            _ = USED.compare_exchange(start + layout.size(), start, AcqRel, Acquire);
        } else {
            // SAFETY: a block outside the arena came from malloc.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
