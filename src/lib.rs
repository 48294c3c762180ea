//! Picks the iptables backend that the host uses, and becomes the matching real binary.
//!
//! This library is internal: it exists for the binary, its tests and its fuzz targets, and any
//! part of it may change. The command line is the stable interface.

pub mod backend;
pub mod cache;
pub mod claim;
pub mod decide;
pub mod error;
pub mod files;
pub mod host;
pub mod invocation;
pub mod locate;
pub mod markers;
pub mod probe;
pub mod program;
mod proxy;
pub mod settings;
pub mod sys;
pub mod tables;
pub mod text;

#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
pub mod inspect;
#[cfg(feature = "cli")]
mod install;

use std::ffi::CStr;

use invocation::Invocation;

/// Runs the program and returns its exit status. In proxy mode it returns only on failure.
pub fn run(arguments: &[&CStr]) -> u8 {
    match Invocation::of(arguments) {
        Invocation::Proxy(tool) => {
            let Err(error) = proxy::run(tool, arguments);
            text::say(&error);
            error.status()
        }
        #[cfg(feature = "cli")]
        other => cli::run(other, arguments),
        #[cfg(not(feature = "cli"))]
        _ => {
            text::say(&"this build has no subcommands; call it through a link named iptables");
            2
        }
    }
}
