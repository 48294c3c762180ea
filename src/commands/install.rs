//! `install`, `uninstall` and `pin`.

use std::path::PathBuf;

use clap::Args;

use super::Error;
use crate::install::{self, Options};
use crate::model::Backend;
use crate::proxy::Settings;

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
        let options =
            Options { directory: self.dir.as_deref(), force: self.force, dry_run: self.dry_run };
        print(install::install(&settings.search, options, self.alternatives, self.all)?)
    }
}

impl Uninstall {
    pub fn run(&self, settings: &Settings) -> Result<(), Error> {
        let options =
            Options { directory: self.dir.as_deref(), force: false, dry_run: self.dry_run };
        print(install::uninstall(&settings.search, options)?)
    }
}

impl Pin {
    pub fn run(&self, settings: &Settings) -> Result<(), Error> {
        let options =
            Options { directory: self.dir.as_deref(), force: self.force, dry_run: self.dry_run };
        print(install::pin(settings, options, self.backend)?)
    }
}

fn print(lines: Vec<String>) -> Result<(), Error> {
    super::print(&(lines.join("\n") + "\n"))
}
