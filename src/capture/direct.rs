//! File access inside a read's closure. A path that is absent or closed to this caller gives `None`,
//! and any other failure an error. `Path::exists` and its kin take every failure for "no".

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::{Captured, ReadError, optional};
use crate::exec::host_root;
use crate::model::text;
use crate::os::files::{self, leads_nowhere};

/// Several times the size of a static xtables binary, which is the largest file that a check reads.
const LARGEST_FILE: u64 = 32 << 20;

/// For `map_err`.
pub fn refusal(path: &Path) -> impl Fn(io::Error) -> ReadError {
    move |error| {
        let errno = Errno::try_from(error).unwrap_or(Errno::EIO);
        ReadError::refused(format!("reading {}", text::path(path)), errno)
    }
}

/// In /proc, ESRCH is for a process that has ended, and EPERM for one that `hidepid` hides.
pub fn is_unseen(errno: Errno) -> bool {
    leads_nowhere(errno) || matches!(errno, Errno::EACCES | Errno::EPERM | Errno::ESRCH)
}

/// Turns the result of a call on `path` into an answer.
pub fn visible<T>(path: &Path, result: io::Result<T>) -> Captured<Option<T>> {
    optional(result.map_err(refusal(path)), is_unseen)
}

/// Opens a file, without waiting if it is a FIFO.
pub fn open(path: &Path) -> Captured<File> {
    files::open(path).map(File::from).map_err(|errno| refusal(path)(errno.into()))
}

/// A whole file, or the reason that there is none.
pub fn contents(path: &Path) -> Captured<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(refusal(path))?;
    if bytes.len() as u64 > LARGEST_FILE {
        let limit = format!("the limit of {LARGEST_FILE} bytes that the shim reads");
        return Err(ReadError::Failed(format!("{} is over {limit}", text::path(path))));
    }
    Ok(bytes)
}

pub fn read(path: impl AsRef<Path>) -> Captured<Option<Vec<u8>>> {
    optional(contents(path.as_ref()), is_unseen)
}

/// One of the host's files, with its links followed inside `root`.
pub fn read_under(root: &Path, path: impl AsRef<Path>) -> Captured<Option<Vec<u8>>> {
    host_root::resolve(root, path.as_ref())?.map_or(Ok(None), read)
}

/// The status of the file that a path ends at.
pub fn status(path: impl AsRef<Path>) -> Captured<Option<Metadata>> {
    let path = path.as_ref();
    visible(path, path.metadata())
}

pub fn exists(path: impl AsRef<Path>) -> Captured<bool> {
    Ok(status(path)?.is_some())
}

pub fn is_file(path: &Path) -> Captured<bool> {
    Ok(status(path)?.is_some_and(|status| status.is_file()))
}

pub fn canonical(path: &Path) -> Captured<Option<PathBuf>> {
    visible(path, path.canonicalize())
}

/// What names the network namespace of a process, given its directory in a /proc.
pub fn network_namespace(process: &Path) -> Captured<Option<PathBuf>> {
    let link = process.join("ns/net");
    visible(&link, link.read_link())
}

/// The paths of a directory's entries.
pub fn entries(directory: &Path) -> Captured<Vec<PathBuf>> {
    let list = || directory.read_dir()?.map(|entry| Ok(entry?.path())).collect();
    Ok(visible(directory, list())?.unwrap_or_default())
}

/// The directory of each process in a /proc.
pub fn processes(proc: &Path) -> Captured<Vec<(i32, PathBuf)>> {
    let numbered = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
    Ok(entries(proc)?.into_iter().filter_map(numbered).collect())
}
