//! `pin`: pointing the iptables names straight at one backend's real binary.

use std::path::{Path, PathBuf};

use nix::fcntl::FlockArg;

use super::change::Change;
use super::directory::Directory;
use super::place::{self, own_place};
use super::record::Record;
use super::{Error, Result, finish};
use crate::exec::{Locator, locate};
use crate::model::{Backend, Tool};
use crate::proxy::{Host, Settings};
use crate::{os, proxy};

#[derive(clap::Args)]
pub struct Pin {
    /// legacy or nft [default: the host's backend, unless that is only a guess]
    #[arg(value_parser = parse_backend)]
    pub backend: Option<Backend>,
    /// The directory of the links [default: where this shim is installed]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Replace regular files too, and keep a backup of each
    #[arg(long)]
    pub force: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

pub fn parse_backend(typed: &str) -> Result<Backend, &'static str> {
    Backend::from_typed(typed).ok_or("the backends are legacy and nft")
}

impl Pin {
    /// Returns the lines that say what it did.
    pub fn run(&self, settings: &Settings) -> Result<String> {
        if settings.search.prefers_host {
            return Err(Error::PinPrefersHost);
        }
        let directory = place::lock_installed(self.dir.as_deref(), &settings.search)?;
        let locator = Locator::for_links_in(&settings.search, &directory.path);
        let backend = self.backend.map_or_else(|| certain_backend(settings, &locator), Ok)?;
        let mut change = Change::new(&directory, own_place(&locator)?.0)?;
        for tool in Tool::all() {
            let target = pin_target(&change, &locator, tool, backend);
            if !tool.is_optional() || (target.is_ok() && change.manages(tool)?) {
                change.link(tool, target?, self.force)?;
            }
        }
        finish(self.dry_run, change.lines.clone(), || change.apply())
    }
}

fn certain_backend(settings: &Settings, locator: &Locator) -> Result<Backend> {
    let host = Host::new(settings, locator);
    let next = host.decide()?;
    let live = host.live().map_err(proxy::Error::from)?;
    if !live.may_be_pinned() {
        return Err(Error::TooUnsureToPin(live));
    }
    let from = next.backend;
    let to = live.backend;
    if from != to {
        os::say(&format_args!(
            "warning: calls have gone to {from} so far, and a pin to {to} leaves their rules behind"
        ));
    }
    Ok(to)
}

/// `IPTABLES_SHIM_PIN`: pins the shim's links beside the one that was called. It never waits for the
/// directory's lock, whose holder is either pinning too or running a command of the operator's.
pub fn pin_on_first_use(locator: &Locator, backend: Backend) -> Result {
    let Some(path) = locator.link_directory() else { return Ok(()) };
    let directory = Directory::lock(path, FlockArg::LockExclusiveNonblock)?;
    let mut change = Change::new(&directory, own_place(locator)?.0)?;
    for tool in Tool::all() {
        if change.manages(tool)? {
            if let Ok(target) = pin_target(&change, locator, tool, backend) {
                change.link(tool, target, false)?;
            }
        }
    }
    if change.lines.is_empty() { Ok(()) } else { change.apply() }
}

/// Where a pinned link for `tool` points. The path to a binary beside the links or beside the shim is
/// relative, and the path to the system's own is absolute, so a bundle can be moved.
fn pin_target(change: &Change, locator: &Locator, tool: Tool, backend: Backend) -> Result<PathBuf> {
    let found = locator.find(tool, backend)?;
    let home = found.with_file_name(".");
    let name = found.file_name().unwrap_or_default();
    let home = home.canonicalize().map_err(Error::cannot("resolve", &found))?;
    let is_bundled = home == change.directory.path || Some(&*home) == change.shim.parent();
    let target = home.join(name);
    Ok(if is_bundled { change.directory.relative_path(&target) } else { target })
}

/// The backend that `pin` has pointed a directory's `iptables` at.
pub fn pinned_backend(path: &Path) -> Option<Backend> {
    Record::read(path).ok()??;
    locate::leads_to(&path.join("iptables"))
}
