//! The file that an engine calls. It is a script, so that containers start whatever becomes of the
//! shim: it execs a link to the shim while that works, and otherwise the real runtime. `enable` makes
//! the link and `disable` removes it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Engine, Error, Result, disk};
use crate::runtime::record::{self, NAME_PREFIX, NUMBER_SEPARATOR, Record};

const RUNTIMES: [&str; 2] = ["runc", "crun"];
/// Words in the names of the runtimes that give a container a kernel of its own.
const SANDBOXES: [&str; 3] = ["runsc", "kata", "krun"];
/// Holds the link, since that must have the same name as the script.
const LINK_DIRECTORY: &str = "enabled";
const SHELL: &str = "/bin/sh";
/// The owner that a user namespace shows for a file from outside it.
const NOBODY: u32 = 65534;

#[derive(Debug, PartialEq)]
pub struct Wrapper {
    pub path: PathBuf,
    pub runtime: String,
}

/// Whether a program in an engine's configuration has one of the wrapper's names.
pub fn has_wrapper_name(program: &str) -> bool {
    base_name(program).strip_prefix(NAME_PREFIX).is_some_and(|name| RUNTIMES.contains(&name))
}

/// Whether it is a wrapper that `enable` made.
pub fn is_managed(program: &str) -> bool {
    has_wrapper_name(program) && Path::new(program).starts_with(record::DIRECTORY)
}

pub fn is_sandbox(program: &str) -> bool {
    SANDBOXES.iter().any(|word| base_name(program).contains(word))
}

pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

impl Wrapper {
    /// The engine's wrapper for this runtime. One that containers may name never changes its runtime.
    pub(super) fn for_runtime(engine: Engine, runtime: &str) -> Result<Self> {
        let mut known = Self::all_of(engine)?;
        if let Some(index) = known.iter().position(|wrapper| wrapper.runtime == runtime) {
            return Ok(known.swap_remove(index));
        }
        let name = base_name(runtime);
        let kind = if name.contains("crun") { "crun" } else { "runc" };
        let path_in = |directory: String| {
            Path::new(record::DIRECTORY).join(directory).join(format!("{NAME_PREFIX}{kind}"))
        };
        let mut path = path_in(format!("{engine}-{name}"));
        let mut number = 1;
        while known.iter().any(|wrapper| wrapper.path == path) {
            number += 1;
            path = path_in(format!("{engine}-{name}{NUMBER_SEPARATOR}{number}"));
        }
        Ok(Self { path, runtime: runtime.into() })
    }

    /// The wrapper of `enable`'s that a configuration names. If its record is lost, its directory's name
    /// still tells the runtime's.
    pub(super) fn at(path: &Path) -> Self {
        let runtime = match Record::of(path) {
            Ok(Some(record)) => record.runtime,
            _ => record::runtime_by_directory(path).unwrap_or_default().into(),
        };
        Self { path: path.into(), runtime }
    }

    /// Those that `enable` has made for this engine, enabled or not.
    pub fn all_of(engine: Engine) -> Result<Vec<Self>> {
        let prefix = format!("{}/{engine}-", record::DIRECTORY);
        let mut wrappers = Vec::new();
        for directory in disk::list(Path::new(record::DIRECTORY))? {
            if directory.to_string_lossy().starts_with(&prefix) {
                let files = disk::list(&directory)?.into_iter();
                let named = files.filter(|path| has_wrapper_name(&path.to_string_lossy()));
                wrappers.extend(named.map(|path| Self::at(&path)));
            }
        }
        Ok(wrappers)
    }

    pub(super) fn link(&self) -> PathBuf {
        self.path.with_file_name(LINK_DIRECTORY).join(self.path.file_name().unwrap_or_default())
    }

    pub fn is_enabled(&self) -> bool {
        self.link().is_symlink()
    }

    pub(super) fn require_runtime(&self) -> Result {
        match record::find(&self.runtime) {
            Some(_) => Ok(()),
            None => Err(record::Error::NoRuntime(self.runtime.clone().into()).into()),
        }
    }

    pub(super) fn enable(&self, shim: &Path) -> Result {
        let path = self.path.with_file_name(record::FILE_NAME);
        let json = serde_json::to_string_pretty(&Record::new(&self.runtime));
        let json = json.map_err(|cause| Error::cannot("write", &path)(cause.into()))?;
        disk::write(&path, &(json + "\n"), disk::READABLE_BY_ALL)?;
        self.write_script()?;
        disk::link(&self.link(), shim)
    }

    pub(super) fn make_pass_through(&self) -> Result {
        disk::remove(&self.link())
    }

    fn write_script(&self) -> Result {
        // Without it, no container would start.
        Path::new(SHELL).metadata().map_err(Error::cannot("find", SHELL.as_ref()))?;
        let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        let link = quote(&self.link().to_string_lossy());
        let runtime = quote(&self.runtime);
        let script = format!(
            "#!{SHELL}\n\
             # Containers call this file even after `iptables-shim runtime disable`, or without the shim.\n\
             [ -x {link} ] && exec {link} \"$@\"\n\
             exec {runtime} \"$@\"\n"
        );
        disk::write(&self.path, &script, disk::EXECUTABLE_BY_ALL)
    }
}

/// The shim's own file, if root may exec it at the start of every container from now on.
pub(super) fn own_file() -> Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    let shim = link.canonicalize().map_err(Error::cannot("read", link))?;
    let users = std::fs::read_to_string("/proc/self/uid_map");
    let is_in_user_namespace = users.is_ok_and(|map| !map.contains(&u32::MAX.to_string()));
    for (depth, part) in shim.ancestors().enumerate() {
        let status = part.metadata().map_err(Error::cannot("read", part))?;
        // Inside a user namespace, the directories further up may belong to nobody.
        let is_roots = |id| id == 0 || id == NOBODY && is_in_user_namespace && depth > 1;
        let group_writes = status.mode() & libc::S_IWGRP != 0 && !is_roots(status.gid());
        if !is_roots(status.uid()) || group_writes || status.mode() & libc::S_IWOTH != 0 {
            return Err(Error::UnfitShim(shim, "another user could replace"));
        }
    }
    if shim.starts_with("/run") {
        return Err(Error::UnfitShim(shim, "a reboot removes"));
    }
    Ok(shim)
}
