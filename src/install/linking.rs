//! Installing and uninstalling. Each returns the lines that say what it did.

use std::path::Path;

use nix::fcntl::FlockArg;

use super::alternatives::Alternatives;
use super::change::Change;
use super::directory::Directory;
use super::removal::Removal;
use super::{Error, alternatives, place, search_path};
use crate::exec::{Locator, SearchSettings};
use crate::model::{Backend, Tool, text};
use crate::os;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The directory of the links, if the operator named one.
    pub directory: Option<&'a Path>,
    /// Replace regular files too.
    pub force: bool,
    pub dry_run: bool,
}

impl Options<'_> {
    /// Locks the named directory, or else the one that the shim is installed in.
    pub(super) fn lock_installed(self, search: &SearchSettings) -> Result<Directory, Error> {
        let own = Locator::new(search);
        let path = self.directory.map_or_else(|| place::installed_directory(&own), Ok)?;
        Directory::lock(path, FlockArg::LockExclusive)
    }

    /// Does the work, unless this is a dry run. Returns the messages only after it has succeeded.
    pub(super) fn finish(
        self,
        mut lines: Vec<String>,
        apply: impl Fn() -> Result<(), Error>,
    ) -> Result<Vec<String>, Error> {
        if self.dry_run {
            lines.push("dry run: nothing was changed".into());
        } else {
            apply()?;
        }
        Ok(lines)
    }
}

/// Links the iptables names to the shim, and with `all` arptables' and ebtables' too.
pub fn install(
    search: &SearchSettings,
    options: Options,
    use_alternatives: bool,
    all: bool,
) -> Result<Vec<String>, Error> {
    let own = Locator::new(search);
    let (shim, _) = place::own_place(&own)?;
    let alternatives = use_alternatives.then(Alternatives::find).transpose()?;
    let named =
        alternatives.as_ref().map(|found| found.link_directory.as_path()).or(options.directory);
    let path = named.map_or_else(|| place::recorded_directory(&own), Ok)?;
    let directory = Directory::lock(path, FlockArg::LockExclusive)?;
    let locator = Locator::for_links_in(search, &directory.path);
    // The host's binaries are not there to be found while an image is being built.
    let mut lines = if search.prefers_host { Vec::new() } else { real_binaries(&locator)? };

    let mut change = Change::new(&directory, shim)?;
    for tool in Tool::all() {
        if tool.is_optional() && !change.manages(tool)? {
            if !all {
                continue;
            }
            if !search.prefers_host && locator.find(tool, Backend::Nft).is_err() {
                lines.push(format!("{tool} is not installed, and is not linked"));
                continue;
            }
        }
        let target = match use_alternatives || change.is_alternative(tool) {
            true => alternatives::link_for(&tool.to_string()),
            false => directory.relative_path(shim),
        };
        change.link(tool, target, options.force)?;
    }
    if let Some(alternatives) = &alternatives {
        change.register_with(alternatives)?;
    }
    lines.extend(change.describe());
    let lines = options.finish(lines, || change.apply())?;
    if let Some(miss) = search_path::miss(&directory.path, shim) {
        os::say(&format_args!("warning: {miss}"));
    }
    Ok(lines)
}

/// A line for each backend's real binary. One may be missing, but not both.
fn real_binaries(locator: &Locator) -> Result<Vec<String>, Error> {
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
            Err(error) => {
                os::say(&format_args!("warning: calls will fail on {backend} hosts: {error}"))
            }
        }
    }
    Ok(lines)
}

pub fn uninstall(search: &SearchSettings, options: Options) -> Result<Vec<String>, Error> {
    let directory = options.lock_installed(search)?;
    let removal = Removal::plan(&directory)?;
    for warning in &removal.warnings {
        os::say(&format_args!("warning: {warning}"));
    }
    options.finish(removal.lines.clone(), || removal.apply())
}
