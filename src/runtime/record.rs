//! Which real runtime the wrapper stands in front of.
//!
//! `runtime enable` gives each runtime that it replaces a directory under [`DIRECTORY`], with a record.
//! The wrapper is called by a path below that directory, which tells it which record is its
//! own. Users keep these files, so every later release must read version 1.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::sys::stat::{SFlag, stat};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use crate::model::text;
use crate::os::{self, files};

pub const DIRECTORY: &str = "/etc/iptables-shim/runtimes";
pub const FILE_NAME: &str = "record.json";
/// What a wrapper's name has before the name of a runtime.
pub const NAME_PREFIX: &str = "iptables-shim-";
/// Comes before a number, in the directory of a second runtime of the same name.
pub const NUMBER_SEPARATOR: char = '+';
const VERSION: u64 = 1;

/// Searched after PATH, which conmon does not always pass on. CRI-O keeps its runtimes in the last.
const USUAL_DIRECTORIES: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/libexec/crio";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] os::Error),

    #[error("{} is damaged ({cause})", text::path(.path))]
    Damaged { path: PathBuf, cause: String },

    #[error("{} is missing", text::path(.0))]
    Missing(PathBuf),

    #[error("cannot find the container runtime {}", text::path(.0))]
    NoRuntime(PathBuf),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// A later version may add fields. `runtime` keeps its meaning in all of them, so that going back
    /// to an earlier release stops no container from starting.
    version: u64,
    /// As the engine's configuration had it: a path, or a name to search PATH for.
    pub runtime: String,
}

impl Record {
    pub fn new(runtime: &str) -> Self {
        Self { version: VERSION, runtime: runtime.into() }
    }

    /// The record of the wrapper at this path. Only a wrapper that `runtime enable` made has one.
    pub fn of(wrapper: &Path) -> Result<Option<Self>, Error> {
        let Some(directory) = directory_name(wrapper) else { return Ok(None) };
        let path = Path::new(DIRECTORY).join(directory).join(FILE_NAME);
        let Some(bytes) = files::read(&path)? else { return Err(Error::Missing(path)) };
        serde_json::from_slice(&bytes).map_err(|cause| Error::Damaged {
            path,
            cause: text::printable(cause.to_string().as_bytes()),
        })
    }
}

fn directory_name(wrapper: &Path) -> Option<&OsStr> {
    wrapper.strip_prefix(DIRECTORY).ok()?.iter().next()
}

/// The runtime's name in the name of a wrapper's directory, `ENGINE-RUNTIME`, for when the record is lost.
pub fn runtime_by_directory(wrapper: &Path) -> Option<&str> {
    let (_, name) = directory_name(wrapper)?.to_str()?.split_once('-')?;
    name.split(NUMBER_SEPARATOR).next()
}

/// The runtime to exec.
pub struct RealRuntime {
    pub path: PathBuf,
    /// Why the record was of no use, so that the wrapper's path chose the runtime. It is for the log.
    pub fault: Option<Error>,
}

/// The runtime behind the wrapper that was executed as `called`: the recorded one, or else the one
/// that its directory's name or its own ends with. It is never the shim itself.
pub fn real_runtime(called: &Path) -> Result<RealRuntime, Error> {
    let (record, fault) = match Record::of(called) {
        Ok(record) => (record, None),
        Err(fault) => (None, Some(fault)),
    };
    let own_name = called.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let by_name = own_name.strip_prefix(NAME_PREFIX).unwrap_or(own_name);
    let by_path =
        runtime_by_directory(called).filter(|name| record.is_none() && find(name).is_some());
    let runtime = record.as_ref().map_or(by_path.unwrap_or(by_name), |record| &record.runtime);
    let path = find(runtime).ok_or_else(|| Error::NoRuntime(runtime.into()))?;
    Ok(RealRuntime { path, fault })
}

/// The program that a path or a bare name stands for, other than the shim.
pub fn find(program: &str) -> Option<PathBuf> {
    find_in(program, &std::env::var_os("PATH").unwrap_or_default())
}

fn find_in(program: &str, search_path: &OsStr) -> Option<PathBuf> {
    let shim = stat("/proc/self/exe").ok();
    let is_usable = |path: &PathBuf| {
        let Ok(status) = stat(path) else { return false };
        let is_shim = shim.is_some_and(|shim| files::is_same(&shim, &status));
        !is_shim
            && files::is_kind(&status, SFlag::S_IFREG)
            && access(path, AccessFlags::X_OK).is_ok()
    };
    if program.contains('/') {
        return Some(program.into()).filter(is_usable);
    }
    std::env::split_paths(search_path)
        .chain(std::env::split_paths(USUAL_DIRECTORIES))
        // The working directory is often the bundle, whose files must not run on the host.
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(program))
        .find(is_usable)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_search_passes_over_the_shim_and_what_cannot_run() {
        let top = tempfile::tempdir().unwrap();
        let directories = ["shim", "text", "real"].map(|name| top.path().join(name));
        for directory in &directories {
            std::fs::create_dir(directory).unwrap();
        }
        let [shim, text, real] = directories.each_ref().map(|directory| directory.join("runc"));
        symlink(std::env::current_exe().unwrap(), &shim).unwrap();
        std::fs::write(text, "").unwrap();
        symlink("/bin/sh", &real).unwrap();

        let search_path = std::env::join_paths(&directories).unwrap();
        assert_eq!(find_in("runc", &search_path), Some(real));
        assert_eq!(find_in(shim.to_str().unwrap(), &search_path), None);
    }

    #[test]
    fn a_record_of_a_later_version_still_names_the_runtime() {
        let later = r#"{"version": 2, "runtime": "/opt/runc", "more": true}"#;
        assert_eq!(serde_json::from_str::<Record>(later).unwrap().runtime, "/opt/runc");
    }
}
