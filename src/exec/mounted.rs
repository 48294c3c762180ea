//! The directories that `mounts` and the runtime wrapper add to a container.
//!
//! Their presence is the configuration, because `sudo`, OpenVPN's scripts and `docker exec` lose a
//! container's variables.

use std::path::Path;

use nix::sys::stat::{self, FileStat, SFlag};

use crate::os::files;

/// Both of the others are in this one.
pub const TOP: &str = "/.iptables-shim";

/// The host's files, each under its own path.
pub const HOST: &str = "/.iptables-shim/host";

/// The image's own multi binaries, each under its bare name, where the shim is mounted over them.
pub const IMAGE: &str = "/.iptables-shim/image";

/// Which of the directories are there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mounted {
    pub host: bool,
    pub image: bool,
}

/// Another user than root could have made or replaced this directory, so none of them counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untrusted(pub &'static str);

/// Costs one system call where nothing is mounted.
pub fn find() -> Result<Mounted, Untrusted> {
    if !is_there(TOP)? {
        return Ok(Mounted::default());
    }
    // In a sticky `/`, other users can add names but cannot replace root's.
    let is_sticky = |status: FileStat| status.st_uid == 0 && status.st_mode & libc::S_ISVTX != 0;
    if !stat::lstat("/").is_ok_and(|status| only_root_writes(status) || is_sticky(status)) {
        return Err(Untrusted("/"));
    }
    Ok(Mounted { host: is_there(HOST)?, image: is_there(IMAGE)? })
}

fn is_there(directory: &'static str) -> Result<bool, Untrusted> {
    let Ok(status) = stat::lstat(Path::new(directory)) else { return Ok(false) };
    let is_roots = files::is_kind(&status, SFlag::S_IFDIR) && only_root_writes(status);
    if is_roots { Ok(true) } else { Err(Untrusted(directory)) }
}

pub fn only_root_writes(status: FileStat) -> bool {
    status.st_uid == 0 && status.st_mode & 0o022 == 0
}
