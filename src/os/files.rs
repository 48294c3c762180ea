//! File access for proxy mode. A missing file is an answer and any other failure is an error.
//!
//! These use plain system calls because `std::fs` repeats one without limit on EINTR.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{self, FileStat, Mode, SFlag};
use nix::unistd;

use crate::model::text;
use crate::os;

/// Where distributions put iptables.
pub const SYSTEM_DIRECTORIES: [&str; 5] =
    ["/usr/sbin", "/sbin", "/usr/bin", "/bin", "/usr/local/sbin"];

pub fn open(path: &Path) -> nix::Result<OwnedFd> {
    fcntl::open(path, OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK, Mode::empty())
}

/// A whole file, or `None` if there is none.
pub fn read(path: impl AsRef<Path>) -> os::Result<Option<Vec<u8>>> {
    let path = path.as_ref();
    optional(path, open(path).and_then(|file| read_to_end(&file)))
}

fn read_to_end(file: &OwnedFd) -> nix::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut chunk = [0; 2048];
    loop {
        match unistd::read(file, &mut chunk)? {
            0 => return Ok(bytes),
            length => bytes.extend_from_slice(&chunk[..length]),
        }
    }
}

/// Where a symlink points. nix's `readlink` allocates 4 kB, for which musl maps and unmaps memory.
pub fn read_link(path: impl AsRef<Path>) -> nix::Result<PathBuf> {
    std::fs::read_link(path).map_err(|error| Errno::try_from(error).unwrap_or(Errno::EINVAL))
}

pub fn exists(path: impl AsRef<Path>) -> os::Result<bool> {
    let path = path.as_ref();
    Ok(optional(path, stat::stat(path))?.is_some())
}

pub fn leads_nowhere(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENAMETOOLONG)
}

/// Turns the result of a call on `path` into an answer, with `None` for a path that leads nowhere.
pub fn optional<T>(path: &Path, result: nix::Result<T>) -> os::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(errno) if leads_nowhere(errno) => Ok(None),
        Err(errno) => Err(os::Error::failed(format!("reading {}", text::path(path)), errno)),
    }
}

/// As `optional`, for a path that the caller may also be forbidden to see.
pub fn visible<T>(path: &Path, result: nix::Result<T>) -> os::Result<Option<T>> {
    if matches!(result, Err(Errno::EACCES)) { Ok(None) } else { optional(path, result) }
}

/// A file that is missing from /proc means something only if /proc is there.
pub fn require_proc() -> os::Result<()> {
    if exists("/proc/self/net")? { Ok(()) } else { Err(os::Error::NoProc) }
}

/// Fails if a file of this length is over `ulimit -f`, where writing it would kill the process.
pub fn check_size_limit(length: usize) -> nix::Result<()> {
    let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
    if limit < length as _ { Err(Errno::EFBIG) } else { Ok(()) }
}

pub fn is_kind(status: &FileStat, kind: SFlag) -> bool {
    status.st_mode & SFlag::S_IFMT.bits() == kind.bits()
}

pub fn is_same(one: &FileStat, other: &FileStat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
