//! A directory of links, locked against other runs of the shim. Each change is one rename, so a name
//! never goes missing and a run can be killed at any point.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use nix::sys::stat::lstat;

use super::record::{self, Before, Record, StoredPath};
use super::{Error, Result};
use crate::os::files;

/// Whatever is about to be renamed into place. The lock makes one name enough.
const DRAFT: &str = ".iptables-shim.new";

pub struct Directory {
    pub path: PathBuf,
    lock: Flock<File>,
}

/// What stands at a name.
#[derive(Debug, PartialEq)]
pub enum Occupant {
    Nothing,
    Link(StoredPath),
    File,
    Directory,
}

impl Directory {
    pub fn lock(path: &Path, how: FlockArg) -> Result<Self> {
        let open = || {
            // Opening `path/.` fails unless it is a directory.
            let file = File::open(path.join("."))?;
            let lock = Flock::lock(file, how).map_err(|(_, errno)| errno)?;
            Ok(Self { path: path.canonicalize()?, lock })
        };
        open().map_err(Error::cannot("use the directory", path))
    }

    pub fn occupant(&self, name: &str) -> Result<Occupant> {
        let path = self.path.join(name);
        let occupant = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Occupant::Nothing),
            Err(error) => Err(error),
            Ok(file) if file.is_symlink() => path.read_link().map(StoredPath).map(Occupant::Link),
            Ok(file) => Ok(if file.is_dir() { Occupant::Directory } else { Occupant::File }),
        };
        occupant.map_err(Error::cannot("read", &path))
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.occupant(name)? != Occupant::Nothing)
    }

    pub fn is_same_file(&self, one: &str, other: &str) -> bool {
        let statuses = [one, other].map(|name| lstat(&self.path.join(name)));
        matches!(statuses, [Ok(one), Ok(other)] if files::is_same(&one, &other))
    }

    /// The relative path from here to `file`, whose own directory must have its links resolved.
    pub fn relative_path(&self, file: &Path) -> PathBuf {
        let pairs = self.path.components().zip(file.components());
        let shared = pairs.take_while(|(here, there)| here == there).count();
        let up = self.path.components().skip(shared).map(|_| Component::ParentDir);
        up.chain(file.components().skip(shared)).collect()
    }

    pub fn set_link(&self, name: &str, target: &StoredPath) -> Result {
        if self.occupant(name)? == Occupant::Link(target.clone()) {
            return Ok(());
        }
        self.replace(name, |draft| symlink(&target.0, draft))
    }

    /// Gives a file a second name, in place of whatever had that name.
    pub fn hard_link(&self, name: &str, second: &str) -> Result {
        if self.is_same_file(name, second) {
            return Ok(());
        }
        self.replace(second, |draft| fs::hard_link(self.path.join(name), draft))
    }

    pub fn restore(&self, name: &str, before: &Before) -> Result {
        match before {
            Before::Nothing => self.remove(name),
            Before::Link(target) => self.set_link(name, target),
            Before::Backup(backup) if self.is_same_file(name, backup) => self.remove(backup),
            Before::Backup(backup) => self.rename(backup, name),
        }
    }

    fn rename(&self, backup: &str, name: &str) -> Result {
        let path = self.path.join(name);
        fs::rename(self.path.join(backup), &path).map_err(Error::cannot("restore", &path))
    }

    /// Writes the record, or removes it, after every change so far has reached the disk.
    pub fn write_record(&self, record: Option<&Record>) -> Result {
        let sync = || self.lock.sync_all().map_err(Error::cannot("sync", &self.path));
        sync()?;
        let Some(record) = record else { return self.remove(record::FILE_NAME) };
        let path = self.path.join(record::FILE_NAME);
        let json = serde_json::to_string_pretty(record).map_err(io::Error::from);
        let json = json.map_err(Error::cannot("write", &path))? + "\n";
        self.write_file(record::FILE_NAME, json.as_bytes(), 0o644)?;
        sync()
    }

    pub fn write_file(&self, name: &str, contents: &[u8], mode: u32) -> Result {
        self.replace(name, |draft| {
            files::check_size_limit(contents.len())?;
            let mut file = File::create_new(draft)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            file.write_all(contents)?;
            file.sync_all()
        })
    }

    /// Removes what a run that was killed may have left.
    pub fn sweep(&self) -> Result {
        self.remove(DRAFT)
    }

    fn replace(&self, name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result {
        let draft = self.path.join(DRAFT);
        let path = self.path.join(name);
        let outcome = make(&draft).and_then(|()| fs::rename(&draft, &path));
        outcome.inspect_err(|_| _ = self.sweep()).map_err(Error::cannot("write", &path))
    }

    pub fn remove(&self, name: &str) -> Result {
        if !self.has(name)? {
            return Ok(());
        }
        let path = self.path.join(name);
        fs::remove_file(&path).map_err(Error::cannot("remove", &path))
    }
}
