//! The cache: one small file for each network namespace, with the claim of earlier calls.
//!
//! A file that is missing, damaged or untrusted is done without, and a write that fails is dropped,
//! both in silence. One that cannot be read just now is an error, since it may hold the answer.

pub mod directory;
pub mod format;
mod key;

use std::path::{Path, PathBuf};

use once_cell::unsync::OnceCell;

use crate::model::claim::Claim;
use crate::os;
use crate::os::files;
use directory::{Access, Directory, UNFINISHED};
use key::Boot;

pub const SHARED_HOME: &str = "/run/iptables-shim";
/// With a user ID after it, the home of a caller that cannot write the shared one. Docker and
/// Kubernetes leave /dev/shm writable under a read-only root.
pub const PRIVATE_HOME: &str = "/dev/shm/iptables-shim-";

pub const CLAIM_PREFIX: &str = "claim-";
/// Releases without claims use this prefix. Their files are read, and never written.
pub const OLD_PREFIX: &str = "netns-";
pub const BUILT_IN_FILE: &str = "built-in-netfilter";

/// Past `MOST_FILES`, only the oldest namespaces, where the host's own is, and the newest are kept.
const MOST_FILES: usize = 256;
const KEEP_OLDEST: usize = 32;
const KEEP_NEWEST: usize = 160;

pub struct Cache<'a> {
    /// `IPTABLES_SHIM_STATE_DIR`, which replaces both homes.
    setting: Option<&'a Path>,
    homes: OnceCell<Vec<Home>>,
    boot: OnceCell<Boot>,
    namespace: OnceCell<Option<String>>,
}

struct Home {
    path: PathBuf,
    access: Access,
    /// `None` if it is missing or cannot be trusted.
    directory: Option<Directory>,
}

impl Home {
    fn open(path: PathBuf, access: Access) -> os::Result<Self> {
        let directory = files::visible(&path, Directory::open_trusted(&path))?.flatten();
        Ok(Self { path, access, directory })
    }
}

impl<'a> Cache<'a> {
    pub fn new(setting: Option<&'a Path>) -> Self {
        Self { setting, homes: OnceCell::new(), boot: OnceCell::new(), namespace: OnceCell::new() }
    }

    pub fn recall(&self) -> os::Result<Option<Claim>> {
        if self.homes()?.iter().all(|home| home.directory.is_none()) {
            return Ok(None);
        }
        let Some(namespace) = self.namespace()? else { return Ok(None) };
        match self.read(&[CLAIM_PREFIX, namespace].concat(), format::decode)? {
            None => self.read(&[OLD_PREFIX, namespace].concat(), format::decode_old),
            claim => Ok(claim),
        }
    }

    pub fn keep(&self, claim: Claim) {
        if let Ok(Some(namespace)) = self.namespace() {
            self.write(&[CLAIM_PREFIX, namespace].concat(), &format::encode(claim));
        }
    }

    /// The netfilter modules that are built into this boot's kernel.
    pub fn recall_built_in(&self) -> Option<Vec<String>> {
        self.read(BUILT_IN_FILE, |words| Some(words.split_whitespace().map(String::from).collect()))
            .ok()?
    }

    pub fn keep_built_in(&self, modules: &[String]) {
        self.write(BUILT_IN_FILE, &modules.join(" "));
    }

    /// The directories to read, in order. The first is the one to write.
    fn homes(&self) -> os::Result<&Vec<Home>> {
        self.homes.get_or_try_init(|| {
            let shared =
                Home::open(self.setting.unwrap_or(SHARED_HOME.as_ref()).into(), Access::Shared)?;
            if self.setting.is_some()
                || directory::may_write(&shared.path, shared.directory.as_ref())?
            {
                return Ok(vec![shared]);
            }
            let private = format!("{PRIVATE_HOME}{}", key::user()?);
            Ok(vec![Home::open(private.into(), Access::Private)?, shared])
        })
    }

    fn boot(&self) -> os::Result<&Boot> {
        self.boot.get_or_try_init(Boot::read)
    }

    fn namespace(&self) -> os::Result<Option<&str>> {
        let read = || key::namespace().map(|id| id.map(|id| id.to_string()));
        Ok(self.namespace.get_or_try_init(read)?.as_deref())
    }

    fn read<T>(&self, name: &str, decode: fn(&str) -> Option<T>) -> os::Result<Option<T>> {
        for Home { path, directory, .. } in self.homes()? {
            let Some(directory) = directory else { continue };
            let bytes = files::visible(path, directory.read(name))?.flatten().unwrap_or_default();
            let Some((stamp, words)) = format::unframe(&bytes, name) else { continue };
            if self.boot()?.has_stamp(stamp)? {
                return Ok(decode(words));
            }
        }
        Ok(None)
    }

    /// Gives up at the first failure.
    fn write(&self, name: &str, words: &str) -> Option<()> {
        let Home { path, access, directory } = self.homes().ok()?.first()?;
        let line = format::frame(&self.boot().ok()?.stamp().ok()?, name, words);
        let Some(directory) = directory else {
            return Directory::create(path, *access).ok()??.write(name, &line).ok();
        };
        if !directory.holds(name) {
            prune(directory).ok()?;
        }
        directory.write(name, &line).ok()
    }
}

/// The number in a name like `claim-42`.
pub fn number(name: &str, prefix: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// Keeps the directory bounded. Nothing tells the shim when a namespace ends, but cookies grow with age.
fn prune(directory: &Directory) -> nix::Result<()> {
    let names = directory.names()?;
    if names.len() < MOST_FILES {
        return Ok(());
    }
    let mut cookies: Vec<_> = names.iter().filter_map(|name| number(name, CLAIM_PREFIX)).collect();
    cookies.sort_unstable();
    let middle =
        cookies.get(KEEP_OLDEST..cookies.len().saturating_sub(KEEP_NEWEST)).unwrap_or_default();
    for name in &names {
        // Unfinished files were left by writers that were killed. A live one loses only its update.
        if number(name, CLAIM_PREFIX).is_some_and(|cookie| middle.contains(&cookie))
            || number(name, UNFINISHED).is_some()
        {
            // One that cannot be removed must not keep the others.
            _ = directory.remove(name);
        }
    }
    Ok(())
}
