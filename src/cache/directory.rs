//! The cache's directory. Everything goes through one descriptor and follows no symlink, so nothing
//! outside the directory can be read or written.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, Flock, FlockArg, OFlag};
use nix::sys::stat::{self, FileStat, Mode, SFlag};
use nix::sys::statfs::{self, TMPFS_MAGIC};
use nix::unistd::{self, UnlinkatFlags};

use crate::os::{self, files};

const FILE_MODE: Mode = Mode::from_bits_truncate(0o644);
const LONGEST_FILE: usize = 512;
const NO_LINKS: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);

/// How the name of a file that is still being written begins.
pub const UNFINISHED: &str = "unfinished-";

pub struct Directory(OwnedFd);

/// Gives a finished file, known by its temporary name, its real name.
type Publish<'a> = &'a dyn Fn(&str) -> nix::Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Anyone may read it, so that `iptables --version` is right without privileges.
    Shared = 0o755,
    Private = 0o700,
}

/// Only the caller or root can have written it.
fn is_trusted(status: &FileStat) -> bool {
    let owner = status.st_uid;
    status.st_mode & 0o022 == 0 && (owner == 0 || owner == unistd::geteuid().as_raw())
}

impl Directory {
    pub fn open(path: &Path) -> nix::Result<Self> {
        fcntl::open(path, NO_LINKS | OFlag::O_DIRECTORY, Mode::empty()).map(Self)
    }

    /// `None` if someone other than root and the caller could have written it.
    pub fn open_trusted(path: &Path) -> nix::Result<Option<Self>> {
        let directory = Self::open(path)?;
        Ok(is_trusted(&stat::fstat(&directory.0)?).then_some(directory))
    }

    /// Makes the directory and, for a shared one, those above it that are missing.
    pub fn create(path: &Path, access: Access) -> nix::Result<Option<Self>> {
        let mode = Mode::from_bits_truncate(access as _);
        let mut made = unistd::mkdir(path, mode);
        if let (Err(Errno::ENOENT), Some(parent), Access::Shared) = (made, path.parent(), access) {
            made = Self::create(parent, access).and_then(|_| unistd::mkdir(path, mode));
        }
        let directory = Self::open_trusted(path)?;
        if let (Ok(()), Some(directory)) = (made, &directory) {
            // The umask belongs to the caller, so it is overruled here and not changed.
            stat::fchmod(&directory.0, mode)?;
        }
        Ok(directory)
    }

    /// Takes the directory's lock without waiting. It is held until the result is dropped.
    pub fn try_lock(&self) -> os::Result<Flock<OwnedFd>> {
        let failed = os::failed("locking the cache");
        let copy = unistd::dup(&self.0).map_err(&failed)?;
        Flock::lock(copy, FlockArg::LockExclusiveNonblock).map_err(|(_, errno)| failed(errno))
    }

    /// Whether it is on a tmpfs, which holds no file of an earlier boot.
    pub fn is_in_memory(&self) -> os::Result<bool> {
        let status = statfs::fstatfs(&self.0).map_err(os::failed("examining the cache"))?;
        Ok(status.filesystem_type() == TMPFS_MAGIC)
    }

    /// When a file was last written, in seconds since 1970.
    pub fn written(&self, name: &str) -> Option<u64> {
        let status = stat::fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        status.st_mtime.try_into().ok()
    }

    /// The start of a file, if it is a regular one that can be trusted.
    pub fn read(&self, name: &str) -> nix::Result<Option<Vec<u8>>> {
        // O_NONBLOCK, because opening a FIFO would wait for a writer.
        let flags = NO_LINKS | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = match fcntl::openat(&self.0, name, flags, Mode::empty()) {
            // A socket, or a device that is not there.
            Err(Errno::ENXIO | Errno::ENODEV) => return Ok(None),
            file => file?,
        };
        let status = stat::fstat(&file)?;
        if !files::is_kind(&status, SFlag::S_IFREG) || !is_trusted(&status) {
            return Ok(None);
        }
        let mut bytes = [0; LONGEST_FILE];
        let length = unistd::read(&file, &mut bytes)?;
        Ok(Some(bytes[..length].into()))
    }

    /// Adds a file, whole and in one step. EEXIST if the name is taken.
    pub fn write_new(&self, name: &str, text: &str) -> nix::Result<()> {
        self.through_draft(text, &|draft| {
            unistd::linkat(&self.0, draft, &self.0, name, AtFlags::empty())
        })
    }

    /// Replaces a file in one step, so that a reader sees the old text or the new.
    pub fn replace(&self, name: &str, text: &str) -> nix::Result<()> {
        self.through_draft(text, &|draft| fcntl::renameat(&self.0, draft, &self.0, name))
    }

    /// Writes `text` to a file with a temporary name, and then publishes it.
    fn through_draft(&self, text: &str, publish: Publish) -> nix::Result<()> {
        files::check_size_limit(text.len())?;
        // Containers that share the directory can have the same process ID.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
        let draft = format!("{UNFINISHED}{}", u64::from(std::process::id()) << 32 | u64::from(now));
        let flags = NO_LINKS | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let file = fcntl::openat(&self.0, draft.as_str(), flags, FILE_MODE)?;
        let finish = || {
            stat::fchmod(&file, FILE_MODE)?;
            if unistd::write(&file, text.as_bytes())? < text.len() {
                return Err(Errno::ENOSPC);
            }
            publish(&draft)
        };
        let outcome = finish();
        _ = self.remove(&draft);
        outcome
    }

    pub fn remove(&self, name: &str) -> nix::Result<()> {
        match unistd::unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::ENOENT) => Ok(()),
            result => result,
        }
    }

    pub fn names(&self) -> nix::Result<Vec<String>> {
        let mut listing = Dir::openat(&self.0, ".", NO_LINKS | OFlag::O_DIRECTORY, Mode::empty())?;
        listing.iter().map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }
}
