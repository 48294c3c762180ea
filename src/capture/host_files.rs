//! Telling a file that the host lacks from one that is not mounted into this container.

use std::path::Path;

use procfs::FromRead;
use procfs::process::MountInfos;

use super::{Captured, Key, Machine, ReadError, direct, refusal};
use crate::model::text;

/// Fails if the host's `path` would not show under `root`. Ask before taking its absence for an answer.
pub fn require_shown(machine: &Machine, root: &Path, path: impl AsRef<Path>) -> Captured<()> {
    let path = path.as_ref();
    machine.fact(Key::about_path("host-path-is-shown", path), |_| check_shown(root, path))
}

/// This process's mounts, for a read's closure.
pub(super) fn own_mounts() -> Captured<MountInfos> {
    let list = direct::contents(Path::new("/proc/self/mountinfo"))?;
    // procfs refuses the whole list for one mount point that is not UTF-8.
    Ok(MountInfos::from_read(String::from_utf8_lossy(&list).as_bytes())?)
}

/// The same as `require_shown`, inside a read's closure.
///
/// A root is narrow if it is a directory of the container's own, with some of the host's mounted below it.
pub(super) fn check_shown(root: &Path, path: &Path) -> Captured<()> {
    let root = root.canonicalize().map_err(refusal(root))?;
    let mounts = own_mounts()?;
    let below_root = mounts.iter().filter_map(|mount| mount.mount_point.strip_prefix(&root).ok());
    let shown = Vec::from_iter(below_root.map(|directory| Path::new("/").join(directory)));
    let is_whole = shown.is_empty() || root == Path::new("/");
    if is_whole || shown.iter().any(|directory| path.starts_with(directory)) {
        return Ok(());
    }
    Err(ReadError::Failed(format!("the host's {} is not mounted here", text::path(path))))
}
