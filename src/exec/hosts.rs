//! The host's real binaries, extensions and lock file, for calls that prefer them to the image's.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{geteuid, getuid};

use super::elf::{self, Elf, Source};
use super::host_root::PATH;
use super::{Entry, Root, Unusable, Usable};
use crate::model::{Backend, Tool};

/// The file that iptables-legacy locks, unless `XTABLES_LOCKFILE` names another.
pub const LOCK: &str = "/run/xtables.lock";

/// The binary that serves `tool`. Wrappers and shims are passed over.
pub fn find(root: &Root, tool: Tool, backend: Backend) -> Usable<Option<Entry>> {
    // First what the host itself runs under that name, wherever that is installed.
    let own = PATH.iter().map(|directory| format!("{directory}/{tool}"));
    let names = tool.real_names(backend);
    let usual_in = |directory| names.iter().map(move |name| format!("{directory}/{name}"));
    for name in own.chain(PATH.iter().flat_map(usual_in)) {
        let Some(binary) = root.lookup(name)? else { continue };
        if Backend::of_binary(&binary.path) == Some(backend)
            && !is_wrapper(&binary.path).map_err(Unusable::reading(&binary.path))?
        {
            return Ok(Some(binary));
        }
    }
    Ok(None)
}

/// The directory of extensions, which is in one of the directories of libraries. Azure Linux, Photon
/// and OpenWrt call it `iptables`. A binary with its extensions built in has none.
pub fn extensions(root: &Root, directories: &[Entry]) -> Usable<Option<Entry>> {
    let in_each = |name| directories.iter().map(move |directory| directory.name.join(name));
    let mut names = ["xtables", "iptables"].into_iter().flat_map(in_each);
    names.find_map(|name| root.lookup(name).transpose()).transpose()
}

/// The host's lock file, unless the caller has named or mounted one.
pub(super) fn lock(root: &Root) -> Usable<Option<PathBuf>> {
    let device = |path: &str| nix::sys::stat::stat(path).map(|status| status.st_dev);
    let is_mounted = device(LOCK).is_ok_and(|lock| Ok(lock) != device("/run"));
    if is_mounted || named_lock().is_some() {
        return Ok(None);
    }
    Ok(root.lookup(LOCK)?.map(|lock| lock.path))
}

/// A lock that is a directory rules legacy out. A set-uid shim ignores the variable, or any user
/// could steer the claim that it writes for everyone.
pub(super) fn named_lock() -> Option<PathBuf> {
    let path = std::env::var_os("XTABLES_LOCKFILE")?;
    (!path.is_empty() && getuid() == geteuid()).then(|| path.into())
}

/// Whether a file with a real binary's name is a script, or any release of the shim.
pub(super) fn is_wrapper(path: &Path) -> nix::Result<bool> {
    let file = elf::open(path)?;
    if file.read_at(0, 2)? == b"#!" {
        return Ok(true);
    }
    // The usual real binary is known by this library, which saves reading all of it.
    let libraries = Elf::parse(&file)?.libraries;
    Ok(!libraries.iter().any(|name| name.as_bytes().starts_with(b"libxtables"))
        && file.holds(b"IPTABLES_SHIM_")?)
}
