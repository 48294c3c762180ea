//! Reading below another process's root, whose links and files that process controls.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;

use crate::exec::Root;
use crate::os::files;

/// Many times the size of an engine's state file, or of a static iptables.
pub const LARGEST_FILE: u64 = 32 << 20;

/// A device and an inode.
pub type FileId = (u64, u64);

pub struct Tree {
    /// Kept open, so that the files stay in reach if the process ends.
    root: File,
    pub id: FileId,
}

/// A file in a `Tree`. It is held by `O_PATH`, which has no effect even on a device.
pub struct Entry {
    /// Where the links end, as the tree's own processes would write it.
    pub path: PathBuf,
    pub metadata: Metadata,
    handle: File,
}

impl Tree {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let root = File::from(fcntl::open(path.as_ref(), flags, Mode::empty())?);
        Ok(Self { id: id(&root.metadata()?), root })
    }

    /// Follows `path` as if this tree were `/`. `None` if it leads nowhere.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Option<Entry>> {
        let outside = reopening_path(&self.root);
        let root = Root::new(&outside);
        let Some(end) = root.follow(path.as_ref()).map_err(|(_, errno)| errno)? else {
            return Ok(None);
        };
        self.step_to(root.on_host(&end))
    }

    /// Whether there is an entry, even a link that leads nowhere. Its directory's path must hold no link.
    pub fn has_entry(&self, path: &Path) -> io::Result<bool> {
        Ok(self.step_to(path.into())?.is_some())
    }

    /// `path` held no link a moment ago. Opening it a step at a time, and following none, keeps a link
    /// that was made since from leading out of the tree.
    fn step_to(&self, path: PathBuf) -> io::Result<Option<Entry>> {
        let mut handle = self.root.try_clone()?;
        for name in path.iter().skip(1) {
            let Some(next) = step(&handle, name.as_ref())? else { return Ok(None) };
            handle = next;
        }
        Ok(Some(Entry { path, metadata: handle.metadata()?, handle }))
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
        id(&self.metadata)
    }

    pub fn is_executable(&self) -> bool {
        self.metadata.is_file() && self.metadata.mode() & 0o111 != 0
    }

    /// Opens only a regular file, since opening a device can have effects.
    pub fn open(&self) -> io::Result<File> {
        if !self.metadata.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(files::open(&reopening_path(&self.handle))?.into())
    }
}

fn step(directory: &File, name: &Path) -> io::Result<Option<File>> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    match fcntl::openat(directory, name, flags, Mode::empty()) {
        Ok(handle) => Ok(Some(handle.into())),
        Err(errno) if files::leads_nowhere(errno) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

fn reopening_path(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}
