//! `install`: linking the iptables names, and the multi binaries behind them, to the shim.

use std::path::{Path, PathBuf};

use nix::fcntl::FlockArg;

use super::alternatives::{self, Alternatives};
use super::change::Change;
use super::directory::Directory;
use super::{Error, Result, finish, place, search_path};
use crate::exec::{Locator, SearchSettings};
use crate::model::{Backend, Tool, multi, text};
use crate::os::{self, privilege};

#[derive(clap::Args)]
pub struct Install {
    /// The directory for the links [default: the shim's own, or where it is installed already]
    dir: Option<PathBuf>,
    /// Register with update-alternatives or alternatives too, so that the names survive an rpm upgrade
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

impl Install {
    /// Returns the lines that say what it did.
    pub fn run(&self, search: &SearchSettings) -> Result<String> {
        let own = Locator::new(search);
        let (shim, _) = place::own_place(&own)?;
        let alternatives = self.alternatives.then(Alternatives::find).transpose()?;
        let path = match (&alternatives, &self.dir) {
            (Some(alternatives), _) => &alternatives.link_directory,
            (None, Some(named)) => named,
            (None, None) => place::recorded_directory(&own)?,
        };
        let directory = Directory::lock(path, FlockArg::LockExclusive)?;
        let locator = Locator::for_links_in(search, &directory.path);
        // The host's binaries are not there to be found while an image is being built.
        let mut lines = if search.prefers_host { Vec::new() } else { real_binaries(&locator)? };

        let mut change = Change::new(&directory, shim)?;
        for tool in Tool::all() {
            let name = tool.to_string();
            if tool.is_optional() && !change.manages(tool)? {
                if !self.all {
                    continue;
                }
                if !search.prefers_host && locator.find(tool, Backend::Nft).is_err() {
                    lines.push(format!("{name} is not installed, and is not linked"));
                    continue;
                }
            }
            let target = match self.alternatives || change.is_alternative(&name) {
                true => alternatives::link_for(&name),
                false => directory.relative_path(shim),
            };
            change.link(tool, target, self.force)?;
        }
        if let Some(alternatives) = &alternatives {
            change.register_with(alternatives)?;
        }
        change.take_over_binaries()?;
        lines.append(&mut change.lines);
        let output = finish(self.dry_run, lines, || change.apply())?;
        if let Some(miss) = search_path::miss(&directory.path, shim) {
            os::say(&format!("warning: {miss}"));
        }
        warn_of_ways_around(&locator, &directory);
        warn_of_missing_capabilities(&locator, shim);
        Ok(output)
    }
}

/// Names each real binary that calls use, and that a link could still lead to without the shim.
fn warn_of_ways_around(locator: &Locator, directory: &Directory) {
    for backend in Backend::BOTH {
        let Ok(binary) = locator.find(Tool::IPTABLES, backend) else { continue };
        let Ok(binary) = binary.canonicalize() else { continue };
        let is_multi = multi::name_of(&binary).is_some();
        let is_kept = is_multi && multi::kept_path(&binary).is_none();
        let is_taken_over = is_multi && binary.parent() == Some(&directory.path);
        if !is_kept && !is_taken_over {
            os::say(&format!(
                "warning: {} stays as it is, so a link to it bypasses the shim; install takes over only the multi binaries in {}",
                text::path(&binary),
                text::path(&directory.path)
            ));
        }
    }
}

/// A user who gets capabilities from the real binary alone can write rules, while the shim can only guess.
fn warn_of_missing_capabilities(locator: &Locator, shim: &Path) {
    let has_some = |file: &Path| privilege::has_file_capabilities(file) == Ok(true);
    let binaries = Backend::BOTH.map(|backend| locator.find(Tool::IPTABLES, backend));
    if binaries.iter().flatten().any(|binary| has_some(binary)) && !has_some(shim) {
        os::say(&format!(
            "warning: iptables has file capabilities and the shim has none, so for a user other than root it can only guess; run: setcap cap_net_admin,cap_net_raw+ep {}",
            text::path(shim)
        ));
    }
}

/// A line for each backend's real binary. One may be missing, but not both.
fn real_binaries(locator: &Locator) -> Result<Vec<String>> {
    let found = Backend::BOTH.map(|backend| (backend, locator.find(Tool::IPTABLES, backend)));
    if let [(_, Err(legacy)), (_, Err(nft))] = &found {
        os::say(legacy);
        os::say(nft);
        return Err(Error::NoRealBinary);
    }
    let mut lines = Vec::new();
    for (backend, binary) in found {
        match binary {
            Ok(path) => lines.push(format!("found {backend}: {}", text::path(&path))),
            Err(why) => os::say(&format!("warning: calls will fail on {backend} hosts: {why}")),
        }
    }
    Ok(lines)
}
