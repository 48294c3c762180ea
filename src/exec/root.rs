//! Resolving paths inside another root directory, without chroot.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;

use super::{Unusable, Usable};
use crate::os::files;

/// As many symlinks as the kernel follows in one path.
pub const MOST_LINKS: usize = 40;

/// A directory that holds the host's files. Make a new one to see a change in them.
pub struct Root<'a> {
    pub path: &'a Path,
    /// Paths that proved not to be symlinks. Most lookups start with the same few directories.
    not_links: RefCell<Vec<OsString>>,
}

/// A file or directory that exists in a `Root`.
#[derive(Clone)]
pub struct Entry {
    /// The path by which it was looked up, as the host would write it.
    pub name: PathBuf,
    /// Where that path ends, as this process can open it.
    pub path: PathBuf,
}

impl<'a> Root<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, not_links: RefCell::default() }
    }

    /// As `follow`, for a path that running the host's binary depends on.
    pub fn lookup(&self, name: impl AsRef<Path>) -> Usable<Option<Entry>> {
        let name = Path::new("/").join(name);
        let path = self.follow(&name).map_err(|(path, errno)| Unusable::File(path, errno))?;
        Ok(path.map(|path| Entry { name, path }))
    }

    /// Follows `path` as if this root were `/`. The kernel would take an absolute link back into the
    /// container's own files. An error names the file that could not be read.
    pub fn follow(&self, path: &Path) -> Result<Option<PathBuf>, (PathBuf, Errno)> {
        let mut not_links = self.not_links.borrow_mut();
        let mut inside = PathBuf::new();
        let mut ahead: Vec<OsString> = steps_in_reverse(path).collect();
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            if step == ".." {
                inside.pop();
                continue;
            }
            inside.push(step);
            if not_links.iter().any(|known| known == inside.as_os_str()) {
                continue;
            }
            let here = self.path.join(&inside);
            match files::read_link(&here) {
                Err(Errno::EINVAL) => not_links.push(inside.clone().into()),
                Ok(target) if links < MOST_LINKS => {
                    links += 1;
                    inside.pop();
                    if target.is_absolute() {
                        inside.clear();
                    }
                    ahead.extend(steps_in_reverse(&target));
                }
                Err(errno) if !files::leads_nowhere(errno) => return Err((here, errno)),
                _ => return Ok(None),
            }
        }
        Ok(Some(self.path.join(inside)))
    }

    /// The host's own name for a path that starts with this root.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        Path::new("/").join(path.strip_prefix(self.path).unwrap_or(path))
    }
}

fn steps_in_reverse(path: &Path) -> impl Iterator<Item = OsString> {
    let is_step = |step: &Component| matches!(step, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_step).map(|step| step.as_os_str().into())
}
