//! `mounts`: its arguments and output.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::Error;
use crate::capture::own_container;
use crate::exec::{Locator, Root};
use crate::mounts::{Kind, Plan, Workload, formats, installed};
use crate::{mounts, os, proxy};

#[derive(Args)]
pub struct Mounts {
    #[arg(long, value_enum)]
    format: Format,
    /// The Compose service [default: iptables-shim], or the Kubernetes container, that gets the mounts
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// The workload to patch, from `kubectl get --output json`, or - for stdin. Without --name, each
    /// container and init container that has NET_ADMIN gets the mounts
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Replace FILE atomically, in place of writing to stdout
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The shim's absolute path on the host [default: this program's]
    #[arg(long, value_name = "PATH")]
    shim: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A spec for /etc/cdi/iptables-shim.json, which defines the device iptables-shim.io/host=all
    Cdi,
    /// A Compose file, to merge with yours or to extend
    Compose,
    /// A patch for a workload, for kubectl patch --patch-file
    Kubernetes,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let name = Some(text.trim()).filter(|name| !name.is_empty() && name.chars().all(is_allowed));
    name.map(String::from).ok_or("a name has only letters, digits, dots, hyphens and underscores")
}

impl Mounts {
    pub fn run(&self, locator: &Locator) -> Result<(), Error> {
        if self.workload.is_some() && self.format != Format::Kubernetes {
            return Err(Error::Usage("--workload goes with --format kubernetes"));
        }
        let visible = locator.valid_host_root().map_err(proxy::Error::from)?;
        if visible.is_none() && own_container::is_run_by_an_engine()? {
            return Err(mounts::Error::InContainer.into());
        }
        let is_on_host = visible.is_none() || !own_container::is_containerized(visible)?;
        let root = Root::new(visible.unwrap_or(Path::new("/")));
        let shim = self.shim.as_deref().or(locator.own_path().filter(|_| is_on_host));
        let plan = Plan::new(&root, shim.ok_or(mounts::Error::ShimUnnamed)?)?;
        let text = match self.format {
            Format::Cdi => formats::cdi(&plan.mounts),
            Format::Compose => {
                formats::compose(&plan.mounts, self.name.as_deref().unwrap_or("iptables-shim"))
            }
            Format::Kubernetes => formats::kubernetes(&plan.mounts, &self.workload()?),
        }?;
        match self.output.as_deref().filter(|&path| path != Path::new("-")) {
            Some(path) => write(path, &text).map_err(cannot("write", path))?,
            None => super::print(&text)?,
        }

        plan.warnings.iter().for_each(|warning| os::say(warning));
        // kubelet creates the lock itself.
        let has_lock = plan.mounts.iter().any(|mount| mount.kind == Kind::Lock);
        if has_lock && self.format != Format::Kubernetes && !installed::lock_persists(&root) {
            os::say(&format_args!(
                "containers with these mounts start only while /run/xtables.lock exists; to create it now and at every boot, run: {}",
                installed::CREATE_LOCK
            ));
        }
        Ok(())
    }

    fn workload(&self) -> Result<Workload, Error> {
        let name = self.name.as_deref();
        let Some(path) = &self.workload else {
            let unnamed = Error::Usage("--format kubernetes needs --workload or --name");
            return name.map(Workload::with_container).ok_or(unnamed);
        };
        let json = match path.to_str() {
            Some("-") => io::read_to_string(io::stdin()),
            _ => std::fs::read_to_string(path),
        };
        Ok(Workload::parse(json.map_err(cannot("read", path))?.as_bytes(), name)?)
    }
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    os::files::check_size_limit(text.len())?;
    // A rootless engine reads the spec too.
    os::atomic::replace(path, 0o644, |file| file.write_all(text.as_bytes()))
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> mounts::Error {
    move |cause| mounts::Error::File { action, path: path.into(), cause }
}
