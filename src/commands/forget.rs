//! `forget`: clears the cache.

use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::Error;
use crate::cache;
use crate::cache::directory::{Directory, UNFINISHED};
use crate::cache::{BUILT_IN_FILE, CLAIM_PREFIX, OLD_PREFIX, PRIVATE_HOME, SHARED_HOME};
use crate::proxy::Settings;

/// What releases without claims call `BUILT_IN_FILE`.
const OLD_BUILT_IN_FILE: &str = "built-in-modules";

/// Clears every home that the caller can open. For root, that is every user's.
pub fn run(settings: &Settings) -> Result<(), Error> {
    let homes = match &settings.state_dir {
        Some(path) => vec![path.clone()],
        None => private_homes().chain([SHARED_HOME.into()]).collect(),
    };
    // One that cannot be cleared must not keep the others.
    let outcomes: Vec<_> = homes
        .into_iter()
        .map(|home| clear(&home).map_err(|errno| Error::Forget(home, errno)))
        .collect();
    outcomes.into_iter().collect()
}

fn private_homes() -> impl Iterator<Item = PathBuf> {
    let entries = Path::new(PRIVATE_HOME).with_file_name(".").components().as_path().read_dir();
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| {
        cache::number(&path.to_string_lossy(), PRIVATE_HOME).is_some()
            && Directory::open(path).is_ok()
    })
}

/// Removes the cache's own files, and leaves any others in the directory.
fn clear(home: &Path) -> nix::Result<()> {
    let directory = match Directory::open(home) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(()),
        directory => directory?,
    };
    let is_ours = |name: &&String| {
        [BUILT_IN_FILE, OLD_BUILT_IN_FILE].contains(&name.as_str())
            || [CLAIM_PREFIX, OLD_PREFIX, UNFINISHED]
                .iter()
                .any(|prefix| cache::number(name, prefix).is_some())
    };
    directory.names()?.iter().filter(is_ours).try_for_each(|name| directory.remove(name))
}
