//! Reading below a container's root, whose links and files the container controls.
//!
//! `exec::Root` resolves by path, which suits the host's files. A running container could make a link
//! between that check and the open. So each step here starts from an open directory, and the kernel
//! never follows a link.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;

use crate::exec::MOST_LINKS;
use crate::os::files;

/// Many times the size of an engine's state file, or of a static iptables.
pub const LARGEST_FILE: u64 = 32 << 20;

/// Each cached entry holds a descriptor.
const MOST_CACHED: usize = 128;

/// A device and an inode.
pub type FileId = (u64, u64);

pub struct Tree {
    /// Kept open, so that the files stay in reach if the process ends.
    root: Rc<Entry>,
    pub id: FileId,
    /// Most lookups pass through the same few directories and links.
    cache: RefCell<HashMap<OsString, Option<Rc<Entry>>>>,
}

/// A file in a `Tree`. It is held by `O_PATH`, which has no effect even on a device.
pub struct Entry {
    /// Its path without links, as the tree's own processes would write it.
    pub path: PathBuf,
    pub metadata: Metadata,
    handle: File,
    parent: Option<Rc<Entry>>,
}

impl Tree {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let handle = File::from(fcntl::open(path.as_ref(), flags, Mode::empty())?);
        let root = Entry { path: "/".into(), metadata: handle.metadata()?, handle, parent: None };
        Ok(Self { id: root.id(), root: Rc::new(root), cache: RefCell::default() })
    }

    /// Follows `path` as if this tree were `/`. `None` if it leads nowhere.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Option<Rc<Entry>>> {
        self.follow(self.root.clone(), path.as_ref(), &mut 0)
    }

    fn follow(
        &self,
        mut here: Rc<Entry>,
        path: &Path,
        links: &mut usize,
    ) -> io::Result<Option<Rc<Entry>>> {
        for component in path.components() {
            let next = match component {
                Component::RootDir => Some(self.root.clone()),
                Component::ParentDir => Some(here.parent.clone().unwrap_or(here)),
                Component::Normal(name) => match self.child(&here, name)? {
                    Some(link) if link.metadata.is_symlink() && *links < MOST_LINKS => {
                        *links += 1;
                        self.follow(here, fcntl::readlinkat(&link.handle, "")?.as_ref(), links)?
                    }
                    child => child.filter(|child| !child.metadata.is_symlink()),
                },
                _ => Some(here),
            };
            let Some(next) = next else { return Ok(None) };
            here = next;
        }
        Ok(Some(here))
    }

    /// An entry of a directory. If it is a link, this is the link itself.
    pub fn child(&self, directory: &Rc<Entry>, name: &OsStr) -> io::Result<Option<Rc<Entry>>> {
        let path = directory.path.join(name);
        // Links can lead deeper than this, and each level would hold a descriptor.
        if path.as_os_str().len() > libc::PATH_MAX as usize {
            return Err(nix::Error::ENAMETOOLONG.into());
        }
        let mut cache = self.cache.borrow_mut();
        if let Some(known) = cache.get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let child =
            match fcntl::openat(&directory.handle, name, flags, Mode::empty()).map(File::from) {
                Ok(handle) => Some(Rc::new(Entry {
                    path: path.clone(),
                    metadata: handle.metadata()?,
                    handle,
                    parent: Some(directory.clone()),
                })),
                Err(errno) if files::leads_nowhere(errno) => None,
                Err(errno) => return Err(errno.into()),
            };
        if cache.len() == MOST_CACHED {
            cache.clear();
        }
        cache.insert(path.into(), child.clone());
        Ok(child)
    }

    /// The contents of a regular file, if it can be read.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let entry = self.find(path).ok()??;
        let mut bytes = Vec::with_capacity(entry.metadata.len().min(LARGEST_FILE) as usize);
        entry.open().ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// The paths in a directory, or none if it cannot be read.
    pub fn list(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(Some(directory)) = self.find(path) else { return Vec::new() };
        let entries = std::fs::read_dir(reopening_path(&directory.handle)).into_iter().flatten();
        entries.flatten().map(|entry| path.join(entry.file_name())).collect()
    }
}

impl Entry {
    pub fn id(&self) -> FileId {
        (self.metadata.dev(), self.metadata.ino())
    }

    pub fn is_executable(&self) -> bool {
        self.metadata.is_file() && self.metadata.mode() & 0o111 != 0
    }

    /// A path to it for a call that follows no last link, such as `lgetxattr`. It is valid while this lives.
    pub fn in_open_directory(&self) -> PathBuf {
        let directory = self.parent.as_deref().unwrap_or(self);
        reopening_path(&directory.handle).join(self.path.file_name().unwrap_or_default())
    }

    /// A path that leads to this very file, while this lives.
    pub fn pinned(&self) -> PathBuf {
        reopening_path(&self.handle)
    }

    /// Opens only a regular file, since opening a device can have effects.
    pub fn open(&self) -> io::Result<File> {
        if !self.metadata.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(files::open(&self.pinned())?.into())
    }
}

fn reopening_path(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}
