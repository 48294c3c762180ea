//! Telling a file that the host lacks from one that is not mounted into this container.

use std::path::Path;

use procfs::FromRead;
use procfs::process::MountInfos;

use super::{Captured, Key, Machine, ReadError};
use crate::model::text;

/// Fails if the host's `path` would not show under `root`. Ask before taking its absence for an answer.
pub fn require_shown(machine: &Machine, root: &Path, path: impl AsRef<Path>) -> Captured<()> {
    let path = path.as_ref();
    machine.fact(Key::about_path("host-path-is-shown", path), |_| check_shown(root, path))
}

/// The same, inside a read's closure.
///
/// A root is narrow if it is a directory of the container's own, with some of the host's mounted below it.
pub(super) fn check_shown(root: &Path, path: &Path) -> Captured<()> {
    let failed = |cause: &dyn ToString| ReadError::Failed(cause.to_string());
    let root = root.canonicalize().map_err(|error| failed(&error))?;
    let mounts = MountInfos::from_file("/proc/self/mountinfo").map_err(|error| failed(&error))?;
    let below_root = mounts.iter().filter_map(|mount| mount.mount_point.strip_prefix(&root).ok());
    let shown = Vec::from_iter(below_root.map(|directory| Path::new("/").join(directory)));
    let is_whole = shown.is_empty() || root == Path::new("/");
    if is_whole || shown.iter().any(|directory| path.starts_with(directory)) {
        return Ok(());
    }
    Err(ReadError::Failed(format!("the host's {} is not mounted here", text::path(path))))
}
