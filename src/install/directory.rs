//! A directory of links, locked against other runs of the shim. Each change is one rename, so a name
//! never goes missing and a run can be killed at any point.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use nix::sys::stat::lstat;

use super::record::{Before, Record};
use super::{Error, record};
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
    Link(PathBuf),
    File,
    Directory,
}

impl Directory {
    pub fn lock(path: &Path, how: FlockArg) -> Result<Self, Error> {
        let open = || {
            // Opening `path/.` fails unless it is a directory.
            let file = File::open(path.join("."))?;
            let lock = Flock::lock(file, how).map_err(|(_, errno)| errno)?;
            Ok(Self { path: path.canonicalize()?, lock })
        };
        open().map_err(|error: io::Error| Error::on_file("use the directory", path, error))
    }

    pub fn occupant(&self, name: &str) -> Result<Occupant, Error> {
        let path = self.path.join(name);
        let read = || match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Occupant::Nothing),
            Err(error) => Err(error),
            Ok(status) if status.is_symlink() => path.read_link().map(Occupant::Link),
            Ok(status) => Ok(if status.is_dir() { Occupant::Directory } else { Occupant::File }),
        };
        read().map_err(|error| Error::on_file("read", &path, error))
    }

    pub fn is_same_file(&self, one: &str, other: &str) -> bool {
        matches!([one, other].map(|name| lstat(&self.path.join(name))),
            [Ok(one), Ok(other)] if files::is_same(&one, &other))
    }

    /// The relative path from here to `file`, whose own directory must have its links resolved.
    pub fn relative_path(&self, file: &Path) -> PathBuf {
        let shared =
            self.path.components().zip(file.components()).take_while(|(a, b)| a == b).count();
        let up = self.path.components().skip(shared).map(|_| Component::ParentDir);
        up.chain(file.components().skip(shared)).collect()
    }

    pub fn set_link(&self, name: &str, target: &Path) -> Result<(), Error> {
        if self.occupant(name)? == Occupant::Link(target.into()) {
            return Ok(());
        }
        self.replace(name, |draft| symlink(target, draft))
    }

    /// Gives a file a second name, so that it survives the loss of its first.
    pub fn back_up(&self, name: &str, backup: &str) -> Result<(), Error> {
        if self.is_same_file(name, backup) {
            return Ok(());
        }
        let path = self.path.join(name);
        fs::hard_link(&path, self.path.join(backup))
            .map_err(|error| Error::on_file("back up", &path, error))
    }

    pub fn restore(&self, name: &str, before: &Before) -> Result<(), Error> {
        match before {
            Before::Nothing => self.remove(name),
            Before::Link(target) => self.set_link(name, &target.0),
            Before::Backup(backup) if self.is_same_file(name, backup) => self.remove(backup),
            Before::Backup(backup) => {
                let path = self.path.join(name);
                fs::rename(self.path.join(backup), &path)
                    .map_err(|error| Error::on_file("restore", &path, error))
            }
        }
    }

    /// Writes the record, or removes it, after every change so far has reached the disk.
    pub fn write_record(&self, record: Option<&Record>) -> Result<(), Error> {
        let sync =
            || self.lock.sync_all().map_err(|error| Error::on_file("sync", &self.path, error));
        sync()?;
        let Some(record) = record else { return self.remove(record::FILE_NAME) };
        self.replace(record::FILE_NAME, |draft| {
            let json = serde_json::to_string_pretty(record)? + "\n";
            files::check_size_limit(json.len())?;
            let mut file = File::create_new(draft)?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(json.as_bytes())?;
            file.sync_all()
        })?;
        sync()
    }

    /// Removes what a run that was killed may have left.
    pub fn sweep(&self) -> Result<(), Error> {
        self.remove(DRAFT)
    }

    fn replace(&self, name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
        let (draft, path) = (self.path.join(DRAFT), self.path.join(name));
        make(&draft).and_then(|()| fs::rename(&draft, &path)).map_err(|error| {
            _ = self.sweep();
            Error::on_file("write", &path, error)
        })
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        if self.occupant(name)? == Occupant::Nothing {
            return Ok(());
        }
        let path = self.path.join(name);
        fs::remove_file(&path).map_err(|error| Error::on_file("remove", &path, error))
    }
}

pub fn read_record(directory: &Path) -> Result<Option<Record>, Error> {
    let path = directory.join(record::FILE_NAME);
    match fs::read(&path) {
        Ok(bytes) => {
            Record::parse(&bytes).map(Some).map_err(|problem| Error::BadRecord { path, problem })
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::on_file("read", &path, error)),
    }
}
