//! The cache: a cache of earlier answers, one small file for each network namespace.
//!
//! A cache that is missing, damaged or untrusted is done without, and a write that fails is dropped,
//! both in silence. One that cannot be read just now is an error, since it may hold the answer.

mod directory;
pub mod format;
mod key;

use std::path::Path;

use nix::errno::Errno;
use once_cell::unsync::OnceCell;

use crate::decide::Remembered;
use crate::error::Probed;
use crate::{files, sorted};
use directory::{Directory, UNFINISHED};

const NAMESPACE_PREFIX: &str = "netns-";
const BUILT_IN_FILE: &str = "built-in-modules";

/// Past `MOST_FILES`, only the oldest namespaces, where the host's own is, and the newest are kept.
const MOST_FILES: usize = 256;
const KEEP_OLDEST: usize = 32;
const KEEP_NEWEST: usize = 160;

pub struct Cache<'a> {
    path: &'a Path,
    directory: OnceCell<Option<Directory>>,
    boot: OnceCell<Option<String>>,
    namespace_file: OnceCell<Option<String>>,
}

impl<'a> Cache<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self {
            path,
            directory: OnceCell::new(),
            boot: OnceCell::new(),
            namespace_file: OnceCell::new(),
        }
    }

    pub fn recall(&self) -> Probed<Option<Remembered>> {
        if self.directory()?.is_none() {
            return Ok(None);
        }
        let Some(name) = self.namespace_file()? else { return Ok(None) };
        Ok(self.read(name)?.and_then(|words| format::decode(&words)))
    }

    pub fn keep(&self, remembered: Remembered) {
        self.write(|| self.namespace_file().ok()?, &format::encode(remembered));
    }

    /// The netfilter modules that are built into this boot's kernel.
    pub fn recall_built_in(&self) -> Option<Vec<String>> {
        Some(self.read(BUILT_IN_FILE).ok()??.split_whitespace().map(String::from).collect())
    }

    pub fn keep_built_in(&self, modules: &[String]) {
        self.write(|| Some(BUILT_IN_FILE), &modules.join(" "));
    }

    /// Removes the cache's own files, for every namespace, and leaves any others in the directory.
    pub fn forget(&self) -> nix::Result<()> {
        let directory = match Directory::open(self.path) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(()),
            directory => directory?,
        };
        let is_ours = |name: &&String| {
            *name == BUILT_IN_FILE
                || [NAMESPACE_PREFIX, UNFINISHED]
                    .iter()
                    .any(|prefix| number(name, prefix).is_some())
        };
        directory.names()?.iter().filter(is_ours).try_for_each(|name| directory.remove(name))
    }

    fn directory(&self) -> Probed<Option<&Directory>> {
        let open = || {
            Ok(files::visible(self.path, Directory::open(self.path).and_then(trusted))?.flatten())
        };
        Ok(self.directory.get_or_try_init(open)?.as_ref())
    }

    fn boot(&self) -> Probed<Option<&str>> {
        Ok(self.boot.get_or_try_init(key::boot)?.as_deref())
    }

    fn namespace_file(&self) -> Probed<Option<&str>> {
        let name = || Ok(key::namespace()?.map(|id| format!("{NAMESPACE_PREFIX}{id}")));
        Ok(self.namespace_file.get_or_try_init(name)?.as_deref())
    }

    fn read(&self, name: &str) -> Probed<Option<String>> {
        let Some(directory) = self.directory()? else { return Ok(None) };
        let Some(bytes) = files::visible(self.path, directory.read(name))?.flatten() else {
            return Ok(None);
        };
        Ok(self.boot()?.and_then(|boot| format::unframe(&bytes, boot, name)).map(String::from))
    }

    /// Gives up at the first failure. The name is worked out only once there is a directory.
    fn write<'n>(&self, name: impl FnOnce() -> Option<&'n str>, words: &str) -> Option<()> {
        let created;
        let directory = match self.directory().ok()? {
            Some(directory) => {
                prune(directory).ok()?;
                directory
            }
            None => {
                created = Directory::create(self.path).and_then(trusted).ok()??;
                &created
            }
        };
        let name = name()?;
        directory.write(name, &format::frame(self.boot().ok()??, name, words)).ok()
    }
}

fn trusted(directory: Directory) -> nix::Result<Option<Directory>> {
    Ok(directory.is_trusted()?.then_some(directory))
}

fn number(name: &str, prefix: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// Keeps the directory bounded. Nothing tells the shim when a namespace ends, but cookies grow with age.
fn prune(directory: &Directory) -> nix::Result<()> {
    let names = directory.names()?;
    if names.len() < MOST_FILES {
        return Ok(());
    }
    let namespaces = sorted::distinct(
        names.iter().filter_map(|name| Some((number(name, NAMESPACE_PREFIX)?, name))),
    );
    let middle = namespaces.iter().skip(KEEP_OLDEST).rev().skip(KEEP_NEWEST).map(|&(_, name)| name);
    // Left by writers that were killed. A live one loses only its own update.
    let unfinished = names.iter().filter(|name| number(name, UNFINISHED).is_some());
    for name in middle.chain(unfinished) {
        // One that cannot be removed must not keep the others.
        _ = directory.remove(name);
    }
    Ok(())
}
