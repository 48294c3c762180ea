//! The files that the wrapper makes on the host, to be mounted into containers.
//!
//! The host runs none of them. Each appears complete or not at all, and is never changed afterwards,
//! since many containers start at once.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::sys::stat::lstat;
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::{NamedTempFile, TempDir};

use super::Container;
use super::error::{Error, at};
use crate::exec::elf::Elf;
use crate::exec::lock::LOCK;
use crate::exec::mounted;
use crate::model::Backend;
use crate::os::files;

/// In a user namespace a mount keeps its source's `noexec`, which Debian's /run has.
const PARENTS: [&str; 2] = ["/run", "/var/lib"];
const NAME: &str = "iptables-shim-runtime";
const OWN_FILE: &str = "/proc/self/exe";
const COPY_PREFIX: &str = "shim-";
/// How long after a copy was replaced a runtime may still be about to mount it.
const SAFE_TO_REMOVE: Duration = Duration::from_secs(3600);

pub struct Store(PathBuf);

/// Whether the source of a mount is a file of a store's.
pub fn holds(source: &Path) -> bool {
    PARENTS.iter().any(|parent| source.starts_with(Path::new(parent).join(NAME)))
}

impl Store {
    /// SYS_ADMIN lets a container make its mounts writable, so such containers share no file with others:
    /// neither with confined ones, nor with privileged ones, through which they would reach the host.
    pub fn open_for(container: &Container) -> Result<Self, Error> {
        let allows_exec = |parent: &&str| {
            statvfs(*parent).is_ok_and(|parent| !parent.flags().contains(FsFlags::ST_NOEXEC))
        };
        let parent = PARENTS.into_iter().find(allows_exec).ok_or(Error::NoPlaceForCopy)?;
        let top = Path::new(parent).join(NAME);
        let directory = top.join(match (container.has_sys_admin, container.is_privileged) {
            (false, _) => "confined",
            (true, false) => "sys-admin",
            (true, true) => "privileged",
        });
        make_directory(&top)?;
        make_directory(&directory)?;
        Ok(Self(directory))
    }

    /// A copy of this program, under a name that changes whenever the program does.
    pub fn shim(&self) -> Result<PathBuf, Error> {
        let own_file = Path::new(OWN_FILE);
        let own = own_file.metadata().map_err(at(own_file))?;
        let name = format!("{COPY_PREFIX}{}-{}.{}", own.ino(), own.ctime(), own.ctime_nsec());
        let path = self.0.join(name);
        let is_intact = |copy: &Metadata| {
            copy.len() == own.len() && copy.modified().ok() == own.modified().ok()
        };
        if path.metadata().is_ok_and(|copy| !is_intact(&copy)) {
            fs::remove_file(&path).map_err(at(&path))?;
        }
        if !path.exists() {
            if Elf::read(own_file)?.loader.is_some() {
                return Err(Error::DynamicShim);
            }
            self.remove_old_copies();
            self.copy_shim(&path, &own).map_err(at(&path))?;
        }
        Ok(path)
    }

    fn copy_shim(&self, path: &Path, own: &Metadata) -> io::Result<()> {
        files::check_size_limit(usize::try_from(own.len()).unwrap_or(usize::MAX))?;
        let mut copy = NamedTempFile::new_in(&self.0)?;
        io::copy(&mut File::open(OWN_FILE)?, copy.as_file_mut())?;
        copy.as_file().set_permissions(Permissions::from_mode(0o755))?;
        copy.as_file().set_modified(own.modified()?)?;
        copy.as_file().sync_all()?;
        // Closed before it gets its name, since a file that is open for writing cannot be run.
        unless_it_exists(copy.into_temp_path().persist_noclobber(path).map_err(Into::into))
    }

    /// A container that has one mounted keeps it.
    fn remove_old_copies(&self) {
        let with_age = |entry: fs::DirEntry| {
            let made = Duration::from_secs(entry.metadata().ok()?.ctime().try_into().ok()?);
            let is_copy = entry.file_name().to_string_lossy().starts_with(COPY_PREFIX);
            is_copy.then_some(((UNIX_EPOCH + made).elapsed().ok()?, entry.path()))
        };
        let copies = self.0.read_dir().into_iter().flatten().flatten().filter_map(with_age);
        for path in outdated(copies.collect()) {
            _ = fs::remove_file(path);
        }
    }

    /// A stand-in for the host's /usr/sbin, whose `iptables` leads to a file with the name of this
    /// backend's binary. That file is a script, which the shim never takes for a real binary.
    pub fn link_to(&self, backend: Backend) -> Result<PathBuf, Error> {
        let path = self.0.join(format!("link-to-{backend}"));
        let make = || {
            let binary = format!("xtables-{backend}-multi");
            let new = TempDir::new_in(&self.0)?;
            let stub = new.path().join(&binary);
            fs::write(&stub, "#!/bin/false\n")?;
            fs::set_permissions(&stub, Permissions::from_mode(0o644))?;
            symlink(&binary, new.path().join("iptables"))?;
            fs::set_permissions(&new, Permissions::from_mode(0o755))?;
            for made in [&stub, new.path()] {
                File::open(made)?.sync_all()?;
            }
            unless_it_exists(fs::rename(&new, &path))
        };
        if !path.exists() {
            make().map_err(at(&path))?;
        }
        Ok(path)
    }
}

/// Of these copies and their ages, those that no runtime can be about to mount. A wrapper that started
/// before an upgrade may just have picked the newest, however old that is, and the same holds for a
/// copy whose successor is recent.
fn outdated(mut copies: Vec<(Duration, PathBuf)>) -> Vec<PathBuf> {
    copies.sort();
    let replaced_long_ago = copies.windows(2).filter(|pair| pair[0].0 > SAFE_TO_REMOVE);
    replaced_long_ago.map(|pair| pair[1].1.clone()).collect()
}

/// The host's xtables lock, which is absent after a boot until iptables-legacy first runs.
pub fn lock() -> Result<&'static Path, Error> {
    let path = Path::new(LOCK);
    let open = || {
        let mut options = File::options();
        unless_it_exists(options.write(true).create_new(true).mode(0o600).open(path).map(drop))?;
        if path.is_file() { Ok(path) } else { Err(io::Error::other("it is not a regular file")) }
    };
    open().map_err(at(path))
}

/// Anyone may enter it, because a runtime mounts as the root of the container's user namespace.
fn make_directory(path: &Path) -> Result<(), Error> {
    unless_it_exists(DirBuilder::new().mode(0o755).create(path)).map_err(at(path))?;
    let status = lstat(path).map_err(at(path))?;
    if !mounted::only_root_writes(status) {
        return Err(Error::UntrustedStore(path.into()));
    }
    if status.st_mode & 0o755 != 0o755 {
        fs::set_permissions(path, Permissions::from_mode(0o755)).map_err(at(path))?;
    }
    Ok(())
}

/// Another wrapper may have made the same thing first.
fn unless_it_exists(made: io::Result<()>) -> io::Result<()> {
    match made.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty) => Ok(()),
        _ => made,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_stays_until_its_successor_is_old() {
        let copy =
            |hours: u64| (Duration::from_secs(hours * 3600), PathBuf::from(hours.to_string()));
        assert!(outdated(vec![copy(168)]).is_empty());
        assert_eq!(outdated(vec![copy(168), copy(0), copy(900)]), [Path::new("900")]);
    }
}
