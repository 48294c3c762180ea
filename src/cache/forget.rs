//! Removing all cache files, for `forget`.

use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::BUILT_IN_FILE;
use super::directory::{Directory, UNFINISHED};
use super::homes::{PRIVATE_PARENT, PRIVATE_PREFIX, SHARED_HOME};
use super::name::{ClaimName, is_numbered};
use crate::model::text;

#[derive(Debug, thiserror::Error)]
#[error("cannot clear {}: {}", text::path(.0), .1.desc())]
pub struct Error(PathBuf, Errno);

/// Clears `IPTABLES_SHIM_STATE_DIR`, or else every home that the caller can open. For root, that is
/// every user's.
pub fn clear(setting: Option<&Path>) -> Result<(), Error> {
    let homes = match setting {
        Some(path) => vec![path.into()],
        None => private_homes().chain([SHARED_HOME.into()]).collect(),
    };
    let clear = |home: PathBuf| clear_home(&home).map_err(|errno| Error(home, errno));
    // A home that cannot be cleared must not keep the others, so this goes on after the first error.
    homes.into_iter().map(clear).fold(Ok(()), Result::and)
}

fn private_homes() -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(PRIVATE_PARENT).into_iter().flatten().flatten();
    let homes =
        entries.filter(|entry| is_numbered(&entry.file_name().to_string_lossy(), PRIVATE_PREFIX));
    homes.map(|entry| entry.path()).filter(|path| Directory::open(path).is_ok())
}

/// Removes the cache's files, and leaves any others in the directory.
fn clear_home(home: &Path) -> nix::Result<()> {
    let directory = match Directory::open(home) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(()),
        directory => directory?,
    };
    let is_ours = |name: &&String| {
        *name == BUILT_IN_FILE || ClaimName::parse(name).is_some() || is_numbered(name, UNFINISHED)
    };
    directory.names()?.iter().filter(is_ours).try_for_each(|name| directory.remove(name))
}
