//! Files, capabilities and raw system calls.

mod error;
pub mod files;
pub mod privilege;
#[cfg(feature = "cli")]
pub mod signals;
mod stderr;
pub mod sys;

pub use error::{Error, Result, Transient, describe, with_retries};
pub use stderr::{say, say_as_comment};

/// Seconds since boot.
pub fn uptime() -> Result<u64> {
    let system = nix::sys::sysinfo::sysinfo();
    Ok(system.map_err(|errno| Error::failed("reading the uptime", errno))?.uptime().as_secs())
}
