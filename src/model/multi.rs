//! The multi binaries, at which every name of an iptables package ends.

use std::path::{Path, PathBuf};

/// iptables 1.6 had one backend, and called it `xtables-multi`.
pub const NAMES: [&str; 3] = ["xtables-legacy-multi", "xtables-nft-multi", "xtables-multi"];

/// What `install` adds to the name of a file whose place the shim takes.
pub const KEPT_SUFFIX: &str = ".before-shim";

/// The name under which `install` keeps a file.
pub fn kept_name(name: &str) -> String {
    [name, KEPT_SUFFIX].concat()
}

/// Where `install` keeps the file at `path`, if that has a multi binary's name.
pub fn kept_path(path: &Path) -> Option<PathBuf> {
    let name = NAMES.into_iter().find(|name| path.ends_with(name))?;
    Some(path.with_file_name(kept_name(name)))
}

/// Which multi binary a file is, going by its own name or its kept one.
pub fn name_of(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?;
    let name = name.strip_suffix(KEPT_SUFFIX).unwrap_or(name);
    NAMES.into_iter().find(|&known| known == name)
}
