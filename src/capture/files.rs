//! Files, links and directories. Each read gives `None` for a path that leads nowhere.

use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::direct::{contents, refusal};
use super::{Captured, Key, Machine, host_files, optional};
use crate::exec::host_root;
use crate::os::files::leads_nowhere;

/// A path in a fact. serde refuses a `PathBuf` that is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedPath(OsString);

impl SavedPath {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into().into())
    }
}

impl Deref for SavedPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FileStatus {
    pub is_file: bool,
    pub is_directory: bool,
    pub device: u64,
    pub inode: u64,
}

impl FileStatus {
    pub fn is_same(self, other: Self) -> bool {
        self.device == other.device && self.inode == other.inode
    }
}

impl<'a> Key<'a> {
    pub fn about_path(kind: &'a str, path: &'a Path) -> Self {
        Self { kind, subject: path.as_os_str().as_bytes() }
    }
}

impl Machine<'_> {
    /// A whole file. It must hold no secret, since all of it goes into a capture.
    pub fn file(&self, path: impl AsRef<Path>) -> Captured<Option<Vec<u8>>> {
        let path = path.as_ref();
        optional(self.bytes(Key::about_path("file", path), |_| contents(path)), leads_nowhere)
    }

    /// What `keep` makes of a file, which is all that goes into a capture. `part` names that, as one word.
    pub fn file_part(
        &self,
        path: impl AsRef<Path>,
        part: &str,
        keep: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Captured<Option<Vec<u8>>> {
        let path = path.as_ref();
        let kind = format!("file:{part}");
        let kept = self.bytes(Key::about_path(&kind, path), |_| Ok(keep(&contents(path)?)));
        optional(kept, leads_nowhere)
    }

    /// The same for a file under the host's root. A file that this caller may not read gives `None`
    /// too, and one that is not mounted an error.
    pub fn file_part_under(
        &self,
        root: &Path,
        path: impl AsRef<Path>,
        part: &str,
        keep: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Captured<Option<Vec<u8>>> {
        let Some(path) = self.resolve(root, &path)? else {
            return host_files::require_shown(self, root, path).map(|()| None);
        };
        unless_forbidden(self.file_part(path, part, keep))
    }

    /// Where a path under another root ends, as the other reads take it. `None` also if it is forbidden.
    pub fn resolve(&self, root: &Path, path: impl AsRef<Path>) -> Captured<Option<SavedPath>> {
        let path = path.as_ref();
        let subject = [root, path].map(|part| part.as_os_str().as_bytes()).join(&0);
        self.fact(Key::about("resolve", &subject), |_| {
            Ok(host_root::resolve(root, path)?.map(SavedPath::new))
        })
    }

    /// Where a path ends, with every link followed.
    pub fn canonical(&self, path: &Path) -> Captured<Option<SavedPath>> {
        let end = self.fact(Key::about_path("canonical", path), |_| {
            path.canonicalize().map(SavedPath::new).map_err(refusal(path))
        });
        optional(end, leads_nowhere)
    }

    /// The status of the file that a path ends at.
    pub fn status(&self, path: impl AsRef<Path>) -> Captured<Option<FileStatus>> {
        let path = path.as_ref();
        let status = self.fact(Key::about_path("status", path), |_| {
            let file = path.metadata().map_err(refusal(path))?;
            Ok(FileStatus {
                is_file: file.is_file(),
                is_directory: file.is_dir(),
                device: file.dev(),
                inode: file.ino(),
            })
        });
        optional(status, leads_nowhere)
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> Captured<bool> {
        Ok(self.status(path)?.is_some())
    }

    /// The paths of the regular files in a directory, sorted.
    pub fn files_in(&self, directory: &Path) -> Captured<Option<Vec<SavedPath>>> {
        let listing = self.fact(Key::about_path("files-in", directory), |_| {
            let mut paths = Vec::new();
            for entry in directory.read_dir().map_err(refusal(directory))? {
                let entry = entry.map_err(refusal(directory))?;
                if entry.file_type().map_err(refusal(directory))?.is_file() {
                    paths.push(entry.path());
                }
            }
            paths.sort_unstable();
            Ok(Vec::from_iter(paths.into_iter().map(SavedPath::new)))
        });
        optional(listing, leads_nowhere)
    }
}

impl AsRef<Path> for SavedPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

/// Takes a path that this caller may not see for one that leads nowhere.
pub fn unless_forbidden<T>(reply: Captured<Option<T>>) -> Captured<Option<T>> {
    Ok(optional(reply, |errno| errno == Errno::EACCES)?.flatten())
}
