//! The directories that the cache can be in.

use std::path::{Path, PathBuf};

use nix::sys::stat::stat;
use once_cell::unsync::OnceCell;

use super::directory::{Access, Directory};
use super::key;
use crate::os::{self, files};

pub const SHARED_HOME: &str = "/run/iptables-shim";
/// Docker and Kubernetes leave /dev/shm writable under a read-only root.
pub const PRIVATE_PARENT: &str = "/dev/shm";
/// With a user ID after it, the name of the home of a caller that cannot write the shared one.
pub const PRIVATE_PREFIX: &str = "iptables-shim-";

pub struct Home<'a> {
    /// `None` for the private home, whose path takes a read of /proc to find.
    path: Option<&'a Path>,
    /// `None` inside if it is missing or cannot be trusted.
    directory: OnceCell<Option<Directory>>,
}

impl<'a> Home<'a> {
    /// The private home and then the shared one. They are read in that order, and written in reverse.
    /// `setting` is `IPTABLES_SHIM_STATE_DIR`, which replaces both usual homes.
    pub fn all(setting: Option<&'a Path>) -> Vec<Self> {
        let home = |path| Self { path, directory: OnceCell::new() };
        match setting {
            Some(_) => vec![home(setting)],
            None => vec![home(None), home(Some(SHARED_HOME.as_ref()))],
        }
    }

    fn path(&self) -> os::Result<PathBuf> {
        match self.path {
            Some(path) => Ok(path.into()),
            None => Ok(format!("{PRIVATE_PARENT}/{PRIVATE_PREFIX}{}", key::user()?).into()),
        }
    }

    /// The directory, if it exists and can be trusted.
    pub fn open(&self) -> os::Result<Option<&Directory>> {
        let open = || {
            // A link count of 2 means that there is no subdirectory. That spares most calls the read of /proc.
            if self.path.is_none() && stat(PRIVATE_PARENT).is_ok_and(|shm| shm.st_nlink == 2) {
                return Ok(None);
            }
            let path = self.path()?;
            Ok(files::visible(&path, Directory::open_trusted(&path))?.flatten())
        };
        Ok(self.directory.get_or_try_init(open)?.as_ref())
    }

    /// The directory, made if it is missing.
    pub fn create(&self) -> Option<Directory> {
        let access = if self.path.is_some() { Access::Shared } else { Access::Private };
        Directory::create(&self.path().ok()?, access).ok()?
    }
}
