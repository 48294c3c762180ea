//! Where the shim is, and which directory it is installed in.

use std::path::{Path, PathBuf};

use super::{Error, directory};
use crate::exec::Locator;
use crate::os::files::SYSTEM_DIRECTORIES;

/// The shim's own file and the directory that it is in.
pub fn own_place<'a>(locator: &'a Locator) -> Result<(&'a Path, &'a Path), Error> {
    let place = locator.own_path().and_then(|shim| Some((shim, shim.parent()?)));
    place.ok_or(Error::OwnFileUnknown)
}

/// The directory whose record names this shim, or else the shim's own.
pub fn recorded_directory<'a>(locator: &'a Locator) -> Result<&'a Path, Error> {
    directory_leading_here(locator, None)
}

/// As `recorded_directory`, but links that were made by other means count too.
pub fn installed_directory<'a>(locator: &'a Locator) -> Result<&'a Path, Error> {
    directory_leading_here(locator, Some("iptables"))
}

fn directory_leading_here<'a>(locator: &'a Locator, link: Option<&str>) -> Result<&'a Path, Error> {
    let (shim, own_directory) = own_place(locator)?;
    let leads_here = |directory: &&Path| {
        let recorded = directory::read_record(directory).ok().flatten().map(|record| record.shim.0);
        let mut ways = recorded.into_iter().chain(link.map(PathBuf::from));
        ways.any(|way| directory.join(way).canonicalize().is_ok_and(|end| end == shim))
    };
    let mut directories = [own_directory].into_iter().chain(SYSTEM_DIRECTORIES.map(Path::new));
    Ok(directories.find(leads_here).unwrap_or(own_directory))
}
