//! Stand-ins for the two scripts in a k3s bundle's `bin/aux`.

use std::ffi::CStr;

use clap::Parser;

use super::Error;
use super::install::{Pin, parse_backend};
use crate::doctor::snapshot::container;
use crate::exec::Locator;
use crate::model::Backend;
use crate::proxy::{Host, Settings};

/// `iptables-detect.sh`
pub fn detect(arguments: &[&CStr]) -> Result<u8, Error> {
    let settings = Settings::from_environment(arguments)?;
    let locator = Locator::new(&settings.search);
    let host = Host::thorough(&settings, &locator);
    let decision = host.explained()?;
    let containerized = container::is_containerized(host.root().ok().flatten());
    drop(host);
    let (backend, reason) = (decision.backend, decision.reason);
    super::print(&format!(
        "mode is {backend} detected via {reason} and containerized is {containerized}\n"
    ))?;
    Ok(0)
}

/// Points the iptables names in this directory at one backend's real binary
#[derive(Parser)]
#[command(name = "xtables-set-mode.sh", version, args_override_self = true)]
struct SetMode {
    /// legacy or nft
    #[arg(short, long, value_parser = parse_backend)]
    mode: Backend,
    /// Replace regular files too, and keep a backup of each
    #[arg(short, long)]
    force: bool,
}

/// `xtables-set-mode.sh`
pub fn set_mode(arguments: &[&CStr]) -> Result<u8, Error> {
    let SetMode { mode, force } = match super::parse(arguments)? {
        Ok(parsed) => parsed,
        // The script ends with status 1 after bad usage.
        Err(status) => return Ok(status.min(1)),
    };
    super::refuse_set_uid()?;
    let settings = Settings::from_environment(arguments)?;
    let dir = Locator::new(&settings.search).link_directory().map(Into::into);
    Pin { backend: Some(mode), dir, force, dry_run: false }.run(&settings)?;
    Ok(0)
}
