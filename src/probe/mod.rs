//! The questions that the shim puts to the kernel and to the host's files.

pub mod gate;
pub mod host_root;
pub mod legacy;
pub mod modules;
pub mod netlink;
pub mod nft;
pub mod privilege;
pub mod trial;

use crate::error::{ProbeError, Probed};
use crate::tables::{Bounds, Table, Tally};

/// The iptables rules of one backend, in this network namespace.
pub trait Rules {
    /// The tables that exist, empty ones included.
    fn tables(&self) -> Vec<Table>;
    /// Whether `table` holds a chain from the list of marker chains.
    fn has_marker(&self, table: Table, chain: &str) -> Probed<bool>;
    /// Whether there is no rule, no user chain and no DROP policy. Cheap at any size.
    fn is_empty(&self) -> Probed<bool>;
    fn bounds(&self) -> Probed<Bounds>;
    /// The number of rules and DROP policies, or any number above `enough` if there are more.
    fn count(&self, enough: u64) -> Probed<u64>;
    fn tally(&self, table: Table) -> Probed<Tally>;
}

/// Seconds since boot.
pub fn uptime() -> Probed<u64> {
    let system = nix::sys::sysinfo::sysinfo();
    Ok(system.map_err(|errno| ProbeError::failed("reading the uptime", errno))?.uptime().as_secs())
}

/// The `N` bytes at `offset`, if there are that many.
pub fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// A C string: the bytes before the first NUL, or all of them.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}
