//! Picks the iptables backend that the host uses, and becomes the matching real binary.
//!
//! This library is internal: it exists for the binary, its tests and its fuzz targets, and any
//! part of it may change. The command line is the stable interface.

mod backend;
pub mod cache;
pub mod cli;
mod decide;
mod error;
mod files;
mod host;
mod install;
mod invocation;
mod locate;
mod markers;
pub mod probe;
mod proxy;
pub mod ruleset;
mod settings;
mod sorted;
mod sys;
pub mod tables;
mod text;

use std::ffi::CStr;

use invocation::Invocation;

/// Runs the program and returns its exit status. In proxy mode it returns only on failure.
pub fn run(arguments: &[&CStr]) -> u8 {
    let outcome = match Invocation::of(arguments) {
        Invocation::Proxy(tool) => proxy::run(tool, arguments).map(|never| match never {}),
        Invocation::K3sDetect => cli::k3s::detect(),
        Invocation::K3sSetMode => cli::k3s::set_mode(arguments),
        Invocation::Manage => cli::run(arguments),
    };
    outcome.unwrap_or_else(|error| {
        text::say(&error);
        error.status()
    })
}
