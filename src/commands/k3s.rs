//! Stand-ins for the two scripts in a k3s bundle's `bin/aux`.

use std::ffi::CStr;

use super::{Error, print};
use crate::capture::own_container;
use crate::exec::Locator;
use crate::install::{Pin, parse_backend};
use crate::model::Backend;
use crate::proxy::{Host, Settings};

/// `iptables-detect.sh`
pub fn detect(arguments: &[&CStr]) -> Result<u8, Error> {
    let settings = Settings::from_environment(arguments)?;
    let locator = Locator::new(&settings.search);
    let host = Host::new(&settings, &locator);
    let decision = host.explained()?;
    let containerized = own_container::is_containerized(host.root().ok().flatten())?;
    drop(host);
    let mode = decision.backend;
    let reason = decision.reason;
    print(&format!("mode is {mode} detected via {reason} and containerized is {containerized}\n"))?;
    Ok(0)
}

/// Points the iptables names in this directory at one backend's real binary
#[derive(clap::Parser)]
#[command(name = "xtables-set-mode.sh", version, args_override_self = true)]
pub struct SetMode {
    /// legacy or nft
    #[arg(short, long, value_parser = parse_backend)]
    mode: Backend,
    /// Replace regular files too, and keep a backup of each
    #[arg(short, long)]
    force: bool,
}

impl SetMode {
    pub fn run(&self, arguments: &[&CStr]) -> Result<u8, Error> {
        super::refuse_set_uid()?;
        let settings = Settings::from_environment(arguments)?;
        let dir = Locator::new(&settings.search).link_directory().map(Into::into);
        let pin = Pin { backend: Some(self.mode), dir, force: self.force, dry_run: false };
        print(&pin.run(&settings)?)?;
        Ok(0)
    }
}
