//! Picks the iptables backend that the host uses, and becomes the matching real binary.
//!
//! This library is internal: it exists for the binary, its tests and its fuzz targets, and any
//! part of it may change. The command line is the stable interface.

// The directories, in the order of their imports: each uses only those above it, as .ci/layers checks.
pub mod model;

pub mod os;

pub mod decide;

pub mod netfilter;

pub mod cache;

pub mod exec;

pub mod proxy;

#[cfg(feature = "cli")]
mod install;

#[cfg(feature = "cli")]
mod mounts;

#[cfg(feature = "cli")]
pub mod runtime;

#[cfg(feature = "cli")]
pub mod ruleset;

#[cfg(feature = "cli")]
mod walk;

#[cfg(feature = "cli")]
pub mod capture;

#[cfg(feature = "cli")]
mod containers;

#[cfg(feature = "cli")]
mod trace;

#[cfg(feature = "cli")]
mod watch;

#[cfg(feature = "cli")]
mod doctor;

#[cfg(feature = "cli")]
pub mod commands;

use std::ffi::CStr;

use proxy::invocation::Invocation;

/// Runs the program and returns its exit status. In proxy mode it returns only on failure.
pub fn run(arguments: &[&CStr]) -> u8 {
    let fail = |error: proxy::Error| {
        os::say(&error);
        error.status()
    };
    match Invocation::of(arguments) {
        Invocation::Proxy(call) => {
            let Err(error) = proxy::run(call, arguments, pin);
            fail(error)
        }
        Invocation::NoTool => fail(proxy::Error::NoTool),
        #[cfg(feature = "cli")]
        Invocation::Runtime => runtime::wrapper::run(arguments),
        #[cfg(feature = "cli")]
        other => commands::run(other, arguments),
        #[cfg(not(feature = "cli"))]
        _ => {
            os::say(&"this build has no subcommands; call it through a link named iptables");
            2
        }
    }
}

/// `IPTABLES_SHIM_PIN`, which the build without subcommands ignores.
fn pin(_locator: &exec::Locator, _backend: model::Backend) {
    // A read-only image is normal, and the call must go on whatever the cause.
    #[cfg(feature = "cli")]
    let _ = install::pin_on_first_use(_locator, _backend);
}
