//! Removing cache files: the least useful ones to keep a directory bounded, or all for `forget`.

#[cfg(feature = "cli")]
use std::path::{Path, PathBuf};

#[cfg(feature = "cli")]
use nix::errno::Errno;

use super::directory::{Directory, UNFINISHED};
use super::key::Boot;
use super::{CLAIM_PREFIX, key};

/// Above `MOST_FILES`, keep this boot's oldest claims, which include the host's own, and the newest ones.
const MOST_FILES: usize = 256;
const KEEP_OLDEST: usize = 32;
const KEEP_NEWEST: usize = 160;

/// Whether a name is `prefix` and then a number, with or without a boot's ID after that.
fn is_numbered(name: &str, prefix: &str) -> bool {
    let number = name.strip_prefix(prefix).and_then(|rest| rest.split('-').next());
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

/// Nothing tells the shim when a namespace ends, so this goes by when each claim was first made. A
/// larger namespace cookie need not be newer: many kernels hand them out in a batch for each CPU.
pub fn prune(directory: &Directory, boot: &Boot) -> nix::Result<()> {
    let names = directory.names()?;
    if names.len() <= MOST_FILES {
        return Ok(());
    }
    let claims = names.iter().filter(|name| is_numbered(name, CLAIM_PREFIX));
    let mut claims: Vec<_> =
        claims.filter_map(|name| Some((directory.first_written(name)?, name))).collect();
    claims.sort_unstable();
    claims.truncate(claims.len().saturating_sub(KEEP_NEWEST));
    let booted = key::time_of_boot().unwrap_or(0);
    let (of_this_boot, stale): (Vec<_>, Vec<_>) = claims.into_iter().partition(|(made, name)| {
        name.ends_with(boot.short_id())
            || u64::try_from(made.tv_sec()).is_ok_and(|made| made >= booted)
    });
    let unwanted = of_this_boot.into_iter().skip(KEEP_OLDEST).chain(stale).map(|(_, name)| name);
    // Unfinished files were left by writers that were killed. A live writer loses only its update.
    for name in unwanted.chain(names.iter().filter(|name| is_numbered(name, UNFINISHED))) {
        // A file that cannot be removed must not keep the others.
        _ = directory.remove(name);
    }
    Ok(())
}

/// Clears `IPTABLES_SHIM_STATE_DIR`, or else every home that the caller can open. For root, that is
/// every user's.
#[cfg(feature = "cli")]
pub fn clear(setting: Option<&Path>) -> Result<(), super::Error> {
    let homes = match setting {
        Some(path) => vec![path.into()],
        None => private_homes().chain([super::homes::SHARED_HOME.into()]).collect(),
    };
    // A home that cannot be cleared must not keep the others.
    let outcomes: Vec<_> = homes
        .into_iter()
        .map(|home| clear_home(&home).map_err(|errno| super::Error::Clear(home, errno)))
        .collect();
    outcomes.into_iter().collect()
}

#[cfg(feature = "cli")]
fn private_homes() -> impl Iterator<Item = PathBuf> {
    use super::homes::{PRIVATE_PARENT, PRIVATE_PREFIX};
    let entries = std::fs::read_dir(PRIVATE_PARENT).into_iter().flatten().flatten();
    let homes =
        entries.filter(|entry| is_numbered(&entry.file_name().to_string_lossy(), PRIVATE_PREFIX));
    homes.map(|entry| entry.path()).filter(|path| Directory::open(path).is_ok())
}

/// Removes the files of this and every older release, and leaves any others in the directory.
#[cfg(feature = "cli")]
fn clear_home(home: &Path) -> nix::Result<()> {
    let directory = match Directory::open(home) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(()),
        directory => directory?,
    };
    let is_ours = |name: &&String| {
        let prefixes = [CLAIM_PREFIX, super::OLDER_PREFIX, "netns-", UNFINISHED];
        [super::BUILT_IN_FILE, "built-in-modules"].contains(&name.as_str())
            || prefixes.iter().any(|prefix| is_numbered(name, prefix))
    };
    directory.names()?.iter().filter(is_ours).try_for_each(|name| directory.remove(name))
}
