//! The links that put the shim in iptables' place, and the record that undoes them.

pub mod alternatives;
mod change;
mod directory;
mod error;
pub mod mounts;
mod record;
mod removal;
pub mod search_path;

use std::path::{Path, PathBuf};

use nix::fcntl::FlockArg;

use crate::exec::locate;
use crate::exec::locate::Locator;
use crate::model::backend::Backend;
use crate::model::tool::Tool;
use crate::os::files::SYSTEM_DIRECTORIES;
pub use change::Change;
pub use directory::Directory;
pub use error::Error;
pub use removal::Removal;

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

/// The backend that `pin` has pointed a directory's `iptables` at.
pub fn pinned_backend(path: &Path) -> Option<Backend> {
    directory::read_record(path).ok()??;
    locate::leads_to(&path.join("iptables"))
}

/// Where a pinned link for `tool` points. The path to a binary that travels with the links or with
/// the shim is relative, and the path to the system's own is absolute, so a bundle can move.
pub fn pin_target(
    directory: &Directory,
    locator: &Locator,
    tool: Tool,
    backend: Backend,
) -> Result<PathBuf, Error> {
    let found = locator.find(tool, backend)?;
    let (home, name) = (found.with_file_name("."), found.file_name().unwrap_or_default());
    let home = home.canonicalize().map_err(|error| Error::on_file("resolve", &found, error))?;
    let travels = home == directory.path || home == own_place(locator)?.1;
    Ok(if travels { directory.relative_path(&home.join(name)) } else { home.join(name) })
}

/// `IPTABLES_SHIM_PIN`: pins the shim's links beside the one that was called. It never waits, since
/// whoever holds the lock is doing the same or something deliberate.
pub fn pin_on_first_use(locator: &Locator, backend: Backend) -> Result<(), Error> {
    let Some(path) = locator.link_directory() else { return Ok(()) };
    let directory = Directory::lock(path, FlockArg::LockExclusiveNonblock)?;
    let mut change = Change::new(&directory, own_place(locator)?.0)?;
    for tool in Tool::all() {
        if change.manages(tool)? {
            if let Ok(target) = pin_target(&directory, locator, tool, backend) {
                change.link(tool, target, false)?;
            }
        }
    }
    if change.is_empty() { Ok(()) } else { change.apply() }
}
