//! The C entry point. Rust's own `main` ignores SIGPIPE and reopens closed standard descriptors,
//! and the real binary would inherit both changes across the exec.

// Without both attributes the test build of this file would run the shim instead of the harness.
#![cfg_attr(not(test), no_main)]
#![cfg(not(test))]
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    let arguments: Vec<&CStr> = (0..argc as usize)
        // SAFETY: the C runtime passes `argc` pointers to strings that live as long as the process.
        .map(|index| unsafe { CStr::from_ptr(*argv.add(index)) })
        .collect();
    iptables_shim::run(&arguments).into()
}
