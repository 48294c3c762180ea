//! Where the shim is, and which directory it is installed in.

use std::path::{Path, PathBuf};

use nix::fcntl::FlockArg;

use super::directory::Directory;
use super::record::Record;
use super::{Error, Result};
use crate::exec::{Locator, SearchSettings};
use crate::os::files::SYSTEM_DIRECTORIES;

/// The shim's own file and the directory that it is in.
pub fn own_place<'a>(locator: &'a Locator) -> Result<(&'a Path, &'a Path)> {
    let place = locator.own_path().and_then(|shim| Some((shim, shim.parent()?)));
    place.ok_or(Error::OwnFileUnknown)
}

/// The directory whose record names this shim, or else the shim's own.
pub fn recorded_directory<'a>(locator: &'a Locator) -> Result<&'a Path> {
    directory_leading_here(locator, None)
}

/// As `recorded_directory`, but links that were made by other means count too.
pub fn installed_directory<'a>(locator: &'a Locator) -> Result<&'a Path> {
    directory_leading_here(locator, Some("iptables"))
}

/// Locks the directory that the operator named, or else the one that the shim is installed in.
pub fn lock_installed(named: Option<&Path>, search: &SearchSettings) -> Result<Directory> {
    let own = Locator::new(search);
    let path = named.map_or_else(|| installed_directory(&own), Ok)?;
    Directory::lock(path, FlockArg::LockExclusive)
}

pub fn resolves_to(path: &Path, end: &Path) -> bool {
    path.canonicalize().is_ok_and(|resolved| resolved == end)
}

fn directory_leading_here<'a>(locator: &'a Locator, link: Option<&str>) -> Result<&'a Path> {
    let (shim, own_directory) = own_place(locator)?;
    let leads_here = |directory: &&Path| {
        let recorded = Record::read(directory).ok().flatten().map(|record| record.shim.0);
        let mut ways = recorded.into_iter().chain(link.map(PathBuf::from));
        ways.any(|way| resolves_to(&directory.join(way), shim))
    };
    let mut directories = [own_directory].into_iter().chain(SYSTEM_DIRECTORIES.map(Path::new));
    Ok(directories.find(leads_here).unwrap_or(own_directory))
}
