//! dpkg's diversions, by which an upgrade writes a multi binary to its kept name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Result;
use super::place::resolves_to;
use super::tools::{self, run};
use crate::model::multi;
use crate::os::files;

/// The path under which dpkg owns the file `name` in `directory`. That may be /sbin for /usr/sbin.
/// `None` if dpkg does not own it, or if somebody else has diverted it.
pub fn path_to_divert(directory: &Path, name: &str) -> Result<Option<PathBuf>> {
    let Some(query) = tools::find("dpkg-query") else { return Ok(None) };
    // Its status is 1 if no package has such a file.
    let owners = tools::run_allowing(&query, &["--search", &format!("*/{name}")], &[0, 1])?;
    // Each line ends in ": PATH", whether it names a package or a diversion.
    let paths = files::lines(&owners).filter_map(|line| files::words(line).last());
    let is_here = |path: &&Path| {
        path.ends_with(name) && path.parent().is_some_and(|parent| resolves_to(parent, directory))
    };
    let Some(path) = paths.map(|path| Path::new(OsStr::from_bytes(path))).find(is_here) else {
        return Ok(None);
    };
    let destination = destination(path)?;
    Ok((destination == path || destination == kept(path)).then(|| path.into()))
}

/// dpkg takes a diversion that it already has for no change.
pub fn divert(path: &Path) -> Result {
    change("--add", path)
}

pub fn undivert(path: &Path) -> Result {
    // A later step of an image's build may have taken dpkg out.
    let is_diverted = tools::find("dpkg-divert").is_some() && destination(path)? == kept(path);
    if is_diverted { change("--remove", path) } else { Ok(()) }
}

/// Where dpkg writes the file that a package has at `path`.
fn destination(path: &Path) -> Result<PathBuf> {
    let said = run(&tools::require("dpkg-divert")?, &["--truename".as_ref(), path])?;
    Ok(OsStr::from_bytes(said.trim_ascii_end()).into())
}

/// dpkg's own `--rename` would leave a moment in which the name is missing.
fn change(action: &str, path: &Path) -> Result {
    let program = tools::require("dpkg-divert")?;
    let kept = kept(path);
    let mut arguments = vec!["--local".as_ref(), "--divert".as_ref(), kept.as_path()];
    // Before dpkg 1.19.1, as in Ubuntu 18.04, this is the default and has no flag.
    if files::words(&run(&program, &["--help"])?).any(|word| word == b"--no-rename") {
        arguments.push("--no-rename".as_ref());
    }
    arguments.extend([Path::new(action), path]);
    run(&program, &arguments).map(drop)
}

fn kept(path: &Path) -> PathBuf {
    multi::kept_path(path).unwrap_or_else(|| path.into())
}
