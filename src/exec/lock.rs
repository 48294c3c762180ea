//! Which file iptables-legacy locks.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::stat;
use nix::unistd::{AccessFlags, access, geteuid, getuid};

use super::{Root, Usable};
use crate::os::files;

/// The file that iptables-legacy locks, unless `XTABLES_LOCKFILE` names another.
pub const LOCK: &str = "/run/xtables.lock";

/// For a user who can open neither the host's lock nor `LOCK`. Engines give each container or pod a
/// /dev/shm of its own, which any user can write even on a read-only root.
pub const SPARE_LOCK: &str = "/dev/shm/xtables.lock";

/// The file to name in `XTABLES_LOCKFILE`, for a container that sees the host's files in `root`.
/// `None` leaves the choice to iptables.
///
/// That is the host's lock, unless the operator has named or mounted one. But the host's is root's
/// alone, so another user, and root under a rootless engine, take a lock of the container's.
pub(super) fn to_name(root: &Root) -> Usable<Option<PathBuf>> {
    let device = |path: &str| stat(path).map(|status| status.st_dev);
    let is_mounted = device(LOCK).is_ok_and(|lock| Ok(lock) != device("/run"));
    if is_mounted || named().is_some() {
        return Ok(None);
    }
    let Some(hosts) = root.lookup(LOCK)? else { return Ok(None) };
    if !matches!(files::open(&hosts.path), Err(Errno::EACCES)) {
        return Ok(Some(hosts.path));
    }
    Ok((!can_take_own()).then(|| SPARE_LOCK.into()))
}

/// iptables opens its lock for reading, and creates it if it is missing.
fn can_take_own() -> bool {
    match files::open(Path::new(LOCK)) {
        Err(Errno::ENOENT) => access("/run", AccessFlags::W_OK).is_ok(),
        opened => opened.is_ok(),
    }
}

/// `XTABLES_LOCKFILE`. A lock that is a directory rules legacy out, so a set-uid shim ignores the
/// variable, or any user could steer the claim that it writes for everyone.
pub(super) fn named() -> Option<PathBuf> {
    let path = std::env::var_os("XTABLES_LOCKFILE")?;
    (!path.is_empty() && getuid() == geteuid()).then(|| path.into())
}
