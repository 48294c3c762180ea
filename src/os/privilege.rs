//! What the caller is allowed to do.

use std::path::Path;

use nix::errno::Errno;

use super::{files, sys};

pub const NET_ADMIN: u32 = 12;
pub const NET_RAW: u32 = 13;
pub const SYS_MODULE: u32 = 16;

/// The kernel gives the initial user namespace this fixed inode number.
const INITIAL_USER_NAMESPACE: &str = "user:[4026531837]";

/// If `capget` fails, the capability is assumed. A caller that lacks it gets a guess in place of an error.
pub fn has(capability: u32) -> bool {
    sys::effective_capabilities().map_or(true, |held| held & (1 << capability) != 0)
}

/// Whether the caller has CAP_NET_ADMIN over this network namespace. An EPERM from a probe does
/// not settle that, since a seccomp filter gives the same error to a caller that can write rules.
pub fn may_see_rules() -> bool {
    has(NET_ADMIN) && !is_in_foreign_network_namespace()
}

/// Whether `setcap` has given this file capabilities. A link has none.
#[cfg(feature = "cli")]
pub fn has_file_capabilities(file: &Path) -> rustix::io::Result<bool> {
    use rustix::io::Errno;
    match rustix::fs::lgetxattr(file, "security.capability", &mut [0_u8; 0]) {
        Ok(_) => Ok(true),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// Root in a user namespace has no say over a network namespace from outside it.
fn is_in_foreign_network_namespace() -> bool {
    let is_foreign = |namespace| matches!(sys::owner_of(&namespace), Err(Errno::EPERM));
    files::read_link("/proc/self/ns/user").is_ok_and(|id| id.as_os_str() != INITIAL_USER_NAMESPACE)
        && files::open(Path::new("/proc/self/ns/net")).is_ok_and(is_foreign)
}
