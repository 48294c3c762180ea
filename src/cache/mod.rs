//! The cache: one small file for each network namespace, with the claim of earlier calls.
//!
//! A file that is missing, damaged or untrusted is ignored, and so is a write that fails. A file that
//! cannot be read just now is an error, since it may hold the claim.

mod cleaning;
mod directory;
pub mod format;
mod homes;
mod key;

use std::cell::Cell;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use once_cell::unsync::OnceCell;
use thiserror::Error;

use crate::model::claim::{Cached, Claim};
use crate::model::text;
use crate::os::{self, files};
#[cfg(feature = "cli")]
pub use cleaning::clear;
use directory::Directory;
use homes::Home;
use key::Boot;

/// A claim's file is named `backend-<namespace>-<boot>`. An LXC guest and a container inside it can
/// share a namespace and a cache, yet see different boot IDs, and each needs a file of its own.
const CLAIM_PREFIX: &str = "backend-";
/// Older releases write `claim-<namespace>`. Those files are read, and never written.
const OLDER_PREFIX: &str = "claim-";
const BUILT_IN_FILE: &str = "built-in-netfilter";

#[derive(Debug, Error)]
pub enum Error {
    #[error("cannot clear {}: {}", text::path(.0), .1.desc())]
    Clear(PathBuf, Errno),
}

pub struct Cache<'a> {
    homes: Vec<Home<'a>>,
    boot: OnceCell<Boot>,
    namespace: OnceCell<Option<u64>>,
    /// The index of the home that `recall` found a current claim in, and that claim.
    recalled: Cell<Option<(usize, Claim)>>,
}

impl<'a> Cache<'a> {
    /// `setting` is `IPTABLES_SHIM_STATE_DIR`.
    pub fn new(setting: Option<&'a Path>) -> Self {
        let (boot, namespace, recalled) = Default::default();
        Self { homes: Home::all(setting), boot, namespace, recalled }
    }

    pub fn recall(&self) -> os::Result<Option<Cached>> {
        let mut has_home = false;
        for home in &self.homes {
            has_home |= home.open()?.is_some();
        }
        let Some(namespace) = (if has_home { self.namespace()? } else { None }) else {
            return Ok(None);
        };
        self.recalled.set(self.find(&self.claim_name(namespace)?, format::decode)?);
        if let Some((_, claim)) = self.recalled.get() {
            return Ok(Some(Cached::Current(claim)));
        }
        let older = self.find(&format!("{OLDER_PREFIX}{namespace}"), format::decode_older)?;
        Ok(older.map(|(_, claim)| Cached::Older(claim)))
    }

    /// Stores a claim. If another call has stored one since `recall`, that one stays and is returned.
    pub fn store(&self, claim: Claim) -> Option<Claim> {
        let name = self.claim_name(self.namespace().ok()??).ok()?;
        let line = self.frame(&name, &format::encode(claim))?;
        let (found_in, recalled) = self.recalled.get().unzip();
        // A claim is updated where it was found, or else in a home that is read before that one.
        let homes = &self.homes[..found_in.map_or(self.homes.len(), |index| index + 1)];
        for directory in homes.iter().rev().filter_map(Home::create) {
            match directory.write_new(&name, &line) {
                Ok(()) => {
                    _ = cleaning::prune(&directory, self.boot().ok()?);
                    return None;
                }
                Err(Errno::EEXIST) => {}
                Err(_) => continue,
            }
            let present = self.read(&directory, &name, format::decode).ok()?;
            if present.is_some() && present != recalled {
                return present;
            }
            if directory.replace(&name, &line).is_ok() {
                return None;
            }
        }
        None
    }

    /// The netfilter modules that are built into this boot's kernel.
    pub fn recall_built_in(&self) -> Option<Vec<String>> {
        let decode = |words: &str| Some(words.split_whitespace().map(String::from).collect());
        Some(self.find(BUILT_IN_FILE, decode).ok()??.1)
    }

    pub fn store_built_in(&self, modules: &[String]) {
        let Some(line) = self.frame(BUILT_IN_FILE, &modules.join(" ")) else { return };
        let mut directories = self.homes.iter().rev().filter_map(Home::create);
        directories.find(|directory| directory.replace(BUILT_IN_FILE, &line).is_ok());
    }

    fn boot(&self) -> os::Result<&Boot> {
        self.boot.get_or_try_init(Boot::read)
    }

    fn namespace(&self) -> os::Result<Option<u64>> {
        self.namespace.get_or_try_init(key::namespace).copied()
    }

    fn claim_name(&self, namespace: u64) -> os::Result<String> {
        Ok(format!("{CLAIM_PREFIX}{namespace}-{}", self.boot()?.short_id()))
    }

    fn frame(&self, name: &str, words: &str) -> Option<String> {
        Some(format::frame(&self.boot().ok()?.stamp().ok()?, name, words))
    }

    /// The first valid file of this name, with the index of its home.
    fn find<T>(&self, name: &str, decode: fn(&str) -> Option<T>) -> os::Result<Option<(usize, T)>> {
        for (index, home) in self.homes.iter().enumerate() {
            let Some(directory) = home.open()? else { continue };
            if let Some(value) = self.read(directory, name, decode)? {
                return Ok(Some((index, value)));
            }
        }
        Ok(None)
    }

    fn read<T>(
        &self,
        directory: &Directory,
        name: &str,
        decode: fn(&str) -> Option<T>,
    ) -> os::Result<Option<T>> {
        let bytes =
            files::visible(Path::new(name), directory.read(name))?.flatten().unwrap_or_default();
        let Some((stamp, words)) = format::unframe(&bytes, name) else { return Ok(None) };
        Ok(if self.boot()?.has_stamp(stamp)? { decode(words) } else { None })
    }
}
