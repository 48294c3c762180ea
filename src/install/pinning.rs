//! Pointing the iptables names straight at one backend's real binary.

use std::path::{Path, PathBuf};

use nix::fcntl::FlockArg;

use super::change::Change;
use super::directory::Directory;
use super::linking::Options;
use super::place::own_place;
use super::{Error, directory};
use crate::exec::{Locator, locate};
use crate::model::{Backend, Tool};
use crate::proxy::{Host, Settings};
use crate::{os, proxy};

/// Pins `backend`, or else the host's. Returns the lines that say what it did.
pub fn pin(
    settings: &Settings,
    options: Options,
    backend: Option<Backend>,
) -> Result<Vec<String>, Error> {
    if settings.search.prefers_host {
        return Err(Error::PinPrefersHost);
    }
    let directory = options.lock_installed(&settings.search)?;
    let locator = Locator::for_links_in(&settings.search, &directory.path);
    let backend = backend.map_or_else(|| certain_backend(settings, &locator), Ok)?;
    let mut change = Change::new(&directory, own_place(&locator)?.0)?;
    for tool in Tool::all() {
        match pin_target(&directory, &locator, tool, backend) {
            Ok(target) if !tool.is_optional() || change.manages(tool)? => {
                change.link(tool, target, options.force)?;
            }
            Err(error) if !tool.is_optional() => return Err(error),
            _ => {}
        }
    }
    options.finish(change.describe(), || change.apply())
}

fn certain_backend(settings: &Settings, locator: &Locator) -> Result<Backend, Error> {
    let host = Host::thorough(settings, locator);
    let (next, live) = (host.decide()?, host.live().map_err(proxy::Error::from)?);
    if !live.may_be_pinned() {
        return Err(Error::TooUnsureToPin(live));
    }
    let (from, to) = (next.backend, live.backend);
    if from != to {
        os::say(&format_args!(
            "warning: calls have gone to {from} so far, and a pin to {to} leaves their rules behind"
        ));
    }
    Ok(to)
}

/// `IPTABLES_SHIM_PIN`: pins the shim's links beside the one that was called. It never waits for the
/// directory's lock, whose holder is either pinning too or running a command of the operator's.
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

/// Where a pinned link for `tool` points. The path to a binary beside the links or beside the shim is
/// relative, and the path to the system's own is absolute, so a bundle can be moved.
fn pin_target(
    directory: &Directory,
    locator: &Locator,
    tool: Tool,
    backend: Backend,
) -> Result<PathBuf, Error> {
    let found = locator.find(tool, backend)?;
    let (home, name) = (found.with_file_name("."), found.file_name().unwrap_or_default());
    let home = home.canonicalize().map_err(|error| Error::on_file("resolve", &found, error))?;
    let is_bundled = home == directory.path || home == own_place(locator)?.1;
    Ok(if is_bundled { directory.relative_path(&home.join(name)) } else { home.join(name) })
}

/// The backend that `pin` has pointed a directory's `iptables` at.
pub fn pinned_backend(path: &Path) -> Option<Backend> {
    directory::read_record(path).ok()??;
    locate::leads_to(&path.join("iptables"))
}
