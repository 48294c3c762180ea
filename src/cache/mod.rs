//! The cache: one small file for each network namespace, with the claim of earlier calls.
//!
//! A file that is missing, damaged or untrusted is ignored, and so is a write that fails. A file that
//! cannot be read just now is an error, since it may hold the claim.

mod cleaning;
mod directory;
#[cfg(feature = "cli")]
mod forget;
pub mod format;
mod homes;
mod key;
mod name;

use std::path::Path;

use nix::errno::Errno;
use once_cell::unsync::OnceCell;

use crate::model::{Basis, Claim};
use crate::os::{self, files};
use directory::Directory;
#[cfg(feature = "cli")]
pub use forget::{Error, clear};
use homes::Home;
use key::{Boot, Namespace};
use name::ClaimName;

const BUILT_IN_FILE: &str = "built-in-netfilter";

#[derive(Default)]
pub struct Cache<'a> {
    homes: Vec<Home<'a>>,
    boot: OnceCell<Boot>,
    namespace: OnceCell<Option<Namespace>>,
    /// The claim that `recall` found.
    recalled: OnceCell<Found<Claim>>,
}

/// Reads the words of a file.
type Decode<T> = fn(&str) -> Option<T>;

/// A valid file, with the index of its home.
struct Found<T> {
    home: usize,
    name: String,
    value: T,
}

impl<'a> Cache<'a> {
    /// `setting` is `IPTABLES_SHIM_STATE_DIR`.
    pub fn new(setting: Option<&'a Path>) -> Self {
        Self { homes: Home::all(setting), ..Self::default() }
    }

    pub fn recall(&self) -> os::Result<Option<Claim>> {
        let mut has_home = false;
        for home in &self.homes {
            has_home |= home.open()?.is_some();
        }
        let namespace = if has_home { self.namespace()? } else { None };
        let Some(namespace) = namespace else { return Ok(None) };
        for name in self.claim_names(namespace)? {
            if let Some(found) = self.find(name, format::decode)? {
                return Ok(Some(self.recalled.get_or_init(|| found).value));
            }
        }
        Ok(None)
    }

    /// Stores a claim, unless it loses a race with another call. It then returns that call's claim.
    pub fn store(&self, claim: Claim) -> Option<Claim> {
        // A claim is updated where it was found, or else in a home that is read before that one.
        let (homes, name) = match self.recalled.get() {
            Some(found) => (&self.homes[..=found.home], found.name.clone()),
            None => (&self.homes[..], self.new_name()?.to_string()),
        };
        let line = self.frame(&name, &format::encode(claim))?;
        for (home, directory) in self.in_order_of_writing(homes) {
            match directory.write_new(&name, &line) {
                Ok(()) => {
                    // A directory that was not there before has nothing to prune.
                    if home.open().is_ok_and(|earlier| earlier.is_some()) {
                        cleaning::prune(&directory, ClaimName::parse(&name)?);
                    }
                    return None;
                }
                Err(Errno::EEXIST) => {}
                Err(_) => continue,
            }
            let recalled = self.recalled.get().map(|found| found.value);
            let is_renewal = recalled.is_some_and(|old| old.backend == claim.backend);
            // The lock keeps another call from writing between the read and the replace. Anyone who can read
            // the directory can hold it, so a move waits only briefly, and a renewal is left to the next call.
            let try_lock = || directory.try_lock();
            let lock = if is_renewal { try_lock() } else { os::with_retries(try_lock) };
            if lock.is_err() && is_renewal {
                return None;
            }
            let present = self.read(&directory, &name, format::decode).ok()?;
            if present.is_some_and(|present| !may_replace(recalled, present, claim)) {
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
        Some(self.find(BUILT_IN_FILE.into(), decode).ok()??.value)
    }

    pub fn store_built_in(&self, modules: &[String]) {
        let Some(line) = self.frame(BUILT_IN_FILE, &modules.join(" ")) else { return };
        let mut directories = self.homes.iter().rev().filter_map(Home::create);
        directories.find(|directory| directory.replace(BUILT_IN_FILE, &line).is_ok());
    }

    /// The homes that can be made, each only once it is reached. Without a boot ID, a first claim goes
    /// to a tmpfs if it can, since on a disk it would depend on the clock.
    fn in_order_of_writing<'b>(
        &self,
        homes: &'b [Home<'a>],
    ) -> impl Iterator<Item = (&'b Home<'a>, Directory)> {
        let wants_tmpfs = self.recalled.get().is_none() && !self.boot().is_ok_and(Boot::has_id);
        let all = || homes.iter().rev().filter_map(|home| Some((home, home.create()?)));
        let on_tmpfs = all().filter(|(_, directory)| directory.is_in_memory() == Ok(true));
        wants_tmpfs.then_some(on_tmpfs).into_iter().flatten().chain(all())
    }

    fn boot(&self) -> os::Result<&Boot> {
        self.boot.get_or_try_init(Boot::read)
    }

    fn namespace(&self) -> os::Result<Option<Namespace>> {
        self.namespace.get_or_try_init(Namespace::read).copied()
    }

    /// The name for this namespace's first claim.
    fn new_name(&self) -> Option<ClaimName<'_>> {
        let Namespace { cookie, inode } = self.namespace().ok()??;
        Some(ClaimName { cookie, inode: inode?, boot: self.boot().ok()?.short_id() })
    }

    /// The names that this namespace's claim may have, best first. Callers that can see the boot's ID
    /// and callers that cannot share one claim.
    fn claim_names(&self, Namespace { cookie, inode }: Namespace) -> os::Result<Vec<String>> {
        let boot = self.boot()?;
        let name = |boot| Some(ClaimName { cookie, inode: inode?, boot }.to_string());
        let mut names = Vec::from_iter(name(boot.short_id()));
        if boot.has_id() && inode.is_some() {
            names.extend(name(key::NO_ID));
            return Ok(names);
        }
        let is_own =
            |name: &String| ClaimName::parse(name).is_some_and(|name| name.cookie == cookie);
        for home in &self.homes {
            let Some(directory) = home.open()? else { continue };
            let all = directory.names().map_err(os::failed("listing the cache"))?;
            names.extend(all.into_iter().filter(is_own));
        }
        Ok(names)
    }

    fn frame(&self, name: &str, words: &str) -> Option<String> {
        Some(format::frame(&self.boot().ok()?.stamp().ok()?, name, words))
    }

    /// The first valid file of this name.
    fn find<T>(&self, name: String, decode: Decode<T>) -> os::Result<Option<Found<T>>> {
        for (index, home) in self.homes.iter().enumerate() {
            let Some(directory) = home.open()? else { continue };
            if let Some(value) = self.read(directory, &name, decode)? {
                return Ok(Some(Found { home: index, name, value }));
            }
        }
        Ok(None)
    }

    fn read<T>(&self, home: &Directory, name: &str, decode: Decode<T>) -> os::Result<Option<T>> {
        let bytes = files::visible(Path::new(name), home.read(name))?.flatten().unwrap_or_default();
        let Some((stamp, words)) = format::unframe(&bytes, name) else { return Ok(None) };
        Ok(if self.boot()?.wrote(stamp, home)? { decode(words) } else { None })
    }
}

/// Whether a call that read `recalled` may write `new`, now that the file holds `present`. Another
/// call's first claim or move wins. Its mere renewal does not stop a move, unless that move counted on
/// the backend never having been used.
fn may_replace(recalled: Option<Claim>, present: Claim, new: Claim) -> bool {
    recalled.is_some_and(|old| {
        let moves_regardless = new.backend != old.backend
            && (old.basis >= Basis::Rules || new.basis == Basis::Kubelet);
        present == old || present.backend == old.backend && moves_regardless
    })
}
