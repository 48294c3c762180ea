//! Files, capabilities and raw system calls.

#[cfg(feature = "cli")]
pub mod atomic;
mod error;
pub mod files;
pub mod privilege;
#[cfg(feature = "cli")]
pub mod signals;
mod stderr;
pub mod sys;

pub use error::{Error, Result, Transient, describe, failed, with_retries};
pub use stderr::{say, say_as_comment};

/// Seconds since boot.
pub fn uptime() -> Result<u64> {
    Ok(nix::sys::sysinfo::sysinfo().map_err(failed("reading the uptime"))?.uptime().as_secs())
}
