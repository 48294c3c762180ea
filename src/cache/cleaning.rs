//! Removing the least useful cache files, to keep a directory bounded.

use super::CLAIM_PREFIX;
use super::directory::{Directory, UNFINISHED};
use super::key::{self, Boot};

/// Above `MOST_FILES`, keep this boot's oldest claims, which include the host's own, and the newest ones.
const MOST_FILES: usize = 256;
const KEEP_OLDEST: usize = 32;
const KEEP_NEWEST: usize = 160;

/// Whether a name is `prefix` and then a number, with or without a boot's ID after that.
pub fn is_numbered(name: &str, prefix: &str) -> bool {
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
