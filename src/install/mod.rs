//! The links that put the shim in iptables' place, and the record that undoes them.

pub mod alternatives;
mod change;
mod folder;
mod record;
mod removal;

use std::path::{Path, PathBuf};

use nix::fcntl::FlockArg;

use crate::backend::Backend;
use crate::error::Error;
use crate::invocation::Tool;
use crate::locate::{Locator, SYSTEM_FOLDERS};
pub use change::Change;
pub use folder::Folder;
pub use removal::Removal;

/// The shim's own file and the folder that it is in.
pub fn own_place<'a>(locator: &'a Locator) -> Result<(&'a Path, &'a Path), Error> {
    let place = locator.own_path().and_then(|shim| Some((shim, shim.parent()?)));
    place.ok_or_else(|| {
        Error::Command("cannot find the shim's own file; call it by its path".into())
    })
}

/// The folder whose record names this shim, or else the shim's own.
pub fn recorded_folder<'a>(locator: &'a Locator) -> Result<&'a Path, Error> {
    folder_leading_here(locator, None)
}

/// As `recorded_folder`, but links that were made by other means count too.
pub fn installed_folder<'a>(locator: &'a Locator) -> Result<&'a Path, Error> {
    folder_leading_here(locator, Some("iptables"))
}

fn folder_leading_here<'a>(locator: &'a Locator, link: Option<&str>) -> Result<&'a Path, Error> {
    let (shim, own_folder) = own_place(locator)?;
    let leads_here = |folder: &&Path| {
        let recorded = folder::read_record(folder).ok().flatten().map(|record| record.shim.0);
        let mut ways = recorded.into_iter().chain(link.map(PathBuf::from));
        ways.any(|way| folder.join(way).canonicalize().is_ok_and(|end| end == shim))
    };
    let mut folders = [own_folder].into_iter().chain(SYSTEM_FOLDERS.map(Path::new));
    Ok(folders.find(leads_here).unwrap_or(own_folder))
}

/// Where a pinned link for `tool` points. The way to a binary that travels with the links or with
/// the shim is relative, and the way to the system's own is absolute, so a bundle can move.
pub fn pin_target(
    folder: &Folder,
    locator: &Locator,
    tool: Tool,
    backend: Backend,
) -> Result<PathBuf, Error> {
    let found = locator.find(tool, backend)?;
    let (home, name) = (found.with_file_name("."), found.file_name().unwrap_or_default());
    let home = home.canonicalize().map_err(|error| Error::on_file("resolve", &found, error))?;
    let travels = home == folder.path || home == own_place(locator)?.1;
    Ok(if travels { folder.way_to(&home.join(name)) } else { home.join(name) })
}

/// `IPTABLES_SHIM_PIN`: pins the shim's links beside the one that was called. It never waits, since
/// whoever holds the lock is doing the same or something deliberate.
pub fn pin_on_first_use(locator: &Locator, backend: Backend) -> Result<(), Error> {
    let Some(path) = locator.link_folder() else { return Ok(()) };
    let folder = Folder::lock(path, FlockArg::LockExclusiveNonblock)?;
    let mut change = Change::new(&folder, own_place(locator)?.0)?;
    for tool in Tool::all() {
        if change.manages(tool)? {
            if let Ok(target) = pin_target(&folder, locator, tool, backend) {
                change.link(tool, target, false)?;
            }
        }
    }
    if change.is_empty() { Ok(()) } else { change.apply() }
}
