//! `install`, `uninstall` and `pin`.

use std::path::{Path, PathBuf};

use clap::Args;
use nix::fcntl::FlockArg;

use super::Error;
use crate::exec::locate::Locator;
use crate::install::alternatives::Alternatives;
use crate::install::{Change, Directory, Removal, alternatives, search_path};
use crate::model::backend::Backend;
use crate::model::text;
use crate::model::tool::Tool;
use crate::proxy::{Host, Settings};
use crate::{install, os};

#[derive(Args)]
pub struct Install {
    /// The directory for the links [default: the shim's own, or where it is installed already]
    dir: Option<PathBuf>,
    /// Register with update-alternatives or alternatives, so that a package upgrade keeps the shim
    #[arg(long, conflicts_with = "dir")]
    alternatives: bool,
    /// Link arptables and ebtables too, where they are installed
    #[arg(long)]
    all: bool,
    /// Replace regular files too, and keep a backup of each
    #[arg(long)]
    force: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Uninstall {
    /// The directory of the links [default: where this shim is installed]
    dir: Option<PathBuf>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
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

impl Install {
    pub fn run(&self, settings: &Settings) -> Result<(), Error> {
        let own = Locator::new(&settings.search);
        let (shim, _) = install::own_place(&own)?;
        let alternatives = self.alternatives.then(Alternatives::find).transpose()?;
        let named = alternatives.as_ref().map(|found| &found.link_directory).or(self.dir.as_ref());
        let path = named.map_or_else(|| install::recorded_directory(&own), |path| Ok(path))?;
        let directory = Directory::lock(path, FlockArg::LockExclusive)?;
        let locator = Locator::for_links_in(&settings.search, &directory.path);
        // The host's binaries are not there to be found while an image is being built.
        let mut lines =
            if settings.search.prefers_host { Vec::new() } else { real_binaries(&locator)? };

        let mut change = Change::new(&directory, shim)?;
        for tool in Tool::all() {
            if tool.is_optional() && !change.manages(tool)? {
                if !self.all {
                    continue;
                }
                if !settings.search.prefers_host && locator.find(tool, Backend::Nft).is_err() {
                    lines.push(format!("{tool} is not installed, and is not linked"));
                    continue;
                }
            }
            let target = match self.alternatives || change.is_alternative(tool) {
                true => alternatives::link_for(&tool.to_string()),
                false => directory.relative_path(shim),
            };
            change.link(tool, target, self.force)?;
        }
        if let Some(alternatives) = &alternatives {
            change.register_with(alternatives)?;
        }
        lines.extend(change.describe());
        finish(self.dry_run, lines, || change.apply())?;
        if let Some(miss) = search_path::miss(&directory.path, shim) {
            os::say(&format_args!("warning: {miss}"));
        }
        Ok(())
    }
}

/// A line for each backend's real binary. One may be missing, but not both.
fn real_binaries(locator: &Locator) -> Result<Vec<String>, Error> {
    let found = Backend::BOTH.map(|backend| (backend, locator.find(Tool::IPTABLES, backend)));
    if let [(_, Err(legacy)), (_, Err(nft))] = &found {
        os::say(legacy);
        os::say(nft);
        return Err(install::Error::NoRealBinary.into());
    }
    let mut lines = Vec::new();
    for (backend, binary) in found {
        match binary {
            Ok(path) => lines.push(format!("found {backend}: {}", text::path(&path))),
            Err(error) => {
                os::say(&format_args!("warning: calls will fail on {backend} hosts: {error}"))
            }
        }
    }
    Ok(lines)
}

impl Uninstall {
    pub fn run(&self, settings: &Settings) -> Result<(), Error> {
        let directory = lock_installed(self.dir.as_deref(), settings)?;
        let removal = Removal::plan(&directory)?;
        for warning in &removal.warnings {
            os::say(&format_args!("warning: {warning}"));
        }
        finish(self.dry_run, removal.lines.clone(), || removal.apply())
    }
}

impl Pin {
    pub fn run(&self, settings: &Settings) -> Result<(), Error> {
        if settings.search.prefers_host {
            return Err(Error::PinPrefersHost);
        }
        let directory = lock_installed(self.dir.as_deref(), settings)?;
        let locator = Locator::for_links_in(&settings.search, &directory.path);
        let backend = self.backend.map_or_else(|| certain_backend(settings, &locator), Ok)?;
        let mut change = Change::new(&directory, install::own_place(&locator)?.0)?;
        for tool in Tool::all() {
            match install::pin_target(&directory, &locator, tool, backend) {
                Ok(target) if !tool.is_optional() || change.manages(tool)? => {
                    change.link(tool, target, self.force)?;
                }
                Err(error) if !tool.is_optional() => return Err(error.into()),
                _ => {}
            }
        }
        finish(self.dry_run, change.describe(), || change.apply())
    }
}

fn certain_backend(settings: &Settings, locator: &Locator) -> Result<Backend, Error> {
    let host = Host::thorough(settings, locator);
    let live = host.live()?;
    if !live.may_be_pinned() {
        return Err(Error::TooUnsureToPin(live));
    }
    let (to, from) = (live.backend, live.backend.other());
    if host.decide()?.backend == from {
        os::say(&format_args!(
            "warning: calls have gone to {from} so far, and a pin to {to} leaves their rules behind"
        ));
    }
    Ok(to)
}

fn lock_installed(named: Option<&Path>, settings: &Settings) -> Result<Directory, Error> {
    let own = Locator::new(&settings.search);
    let path = named.map_or_else(|| install::installed_directory(&own), Ok)?;
    Ok(Directory::lock(path, FlockArg::LockExclusive)?)
}

/// Does the work and only then reports it, so that the report is true.
fn finish(
    dry_run: bool,
    mut lines: Vec<String>,
    apply: impl Fn() -> Result<(), install::Error>,
) -> Result<(), Error> {
    if dry_run {
        lines.push("dry run: nothing was changed".into());
    } else {
        apply()?;
    }
    super::print(&(lines.join("\n") + "\n"))
}
