//! Each container engine's configuration, and the change that makes it call the wrapper.
//!
//! The wrapper takes the place of the engine's default runtime. A container that asks for another
//! runtime by name keeps it.

mod containerd;
mod crio;
mod daemons;
mod disk;
mod docker;
mod error;
mod podman;
mod state;
mod switch;
mod toml;
mod undo;
pub mod wrapper;

use std::fmt;
use std::path::{Path, PathBuf};

pub use disk::Edit;
pub use error::{Error, Result};
pub use state::State;
pub use switch::{Disable, Enable, lock};

use super::record;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Docker,
    Podman,
    Containerd,
    #[value(alias = "cri-o")]
    Crio,
    K3s,
}

/// An engine's configuration, as the engine would read it.
trait Configuration {
    /// The runtime that a new container gets: a path, or a name to search PATH for.
    fn runtime(&self) -> Result<String>;

    /// The edit that puts `wrapper` in that runtime's place.
    fn edit_for(&self, wrapper: &str) -> Result<Edit>;
}

/// Whether to read the drop-in that `enable` wrote, or to see what the engine would do without it.
#[derive(Clone, Copy, PartialEq)]
enum OwnDropIn {
    Read,
    Skip,
}

impl Engine {
    pub const ALL: [Self; 5] =
        [Self::Docker, Self::Podman, Self::Containerd, Self::Crio, Self::K3s];

    pub fn default_config(self) -> &'static Path {
        Path::new(match self {
            Self::Docker => "/etc/docker/daemon.json",
            Self::Podman => "/etc/containers/containers.conf",
            Self::Containerd => "/etc/containerd/config.toml",
            Self::Crio => "/etc/crio/crio.conf",
            Self::K3s => "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        })
    }

    fn program(self) -> String {
        if self == Self::Docker { "dockerd".into() } else { self.to_string() }
    }

    pub fn is_installed(self) -> bool {
        record::find(&self.program()).is_some() || !daemons::running(&self.program()).is_empty()
    }

    /// Whether it is installed, and not just as a part of another engine.
    pub fn stands_alone(self) -> bool {
        self.is_installed() && !(self == Self::Containerd && containerd::serves_another_engine())
    }

    pub fn has_enabled_wrapper(self) -> bool {
        wrapper::Wrapper::all_of(self).is_ok_and(|all| all.iter().any(wrapper::Wrapper::is_enabled))
    }

    /// Whether Docker's file has an entry for the wrapper, be that the default or not.
    pub fn has_entry(self, config: Option<&Path>) -> Result<bool> {
        Ok(self == Self::Docker && docker::Docker::read(&self.config(config)?)?.has_own_entries())
    }

    pub fn has_wrappers(self) -> bool {
        !wrapper::Wrapper::all_of(self).is_ok_and(|wrappers| wrappers.is_empty())
    }

    /// The command that makes the engine read its configuration again. Podman has no daemon.
    pub fn restart_command(self) -> Option<&'static str> {
        let is_agent = || Path::new("/etc/systemd/system/k3s-agent.service").exists();
        match self {
            // A restart would stop the containers.
            Self::Docker => Some("systemctl reload docker"),
            Self::Podman => None,
            Self::Containerd => Some("systemctl restart containerd"),
            Self::Crio => Some("systemctl restart crio"),
            Self::K3s if is_agent() => Some("systemctl restart k3s-agent"),
            Self::K3s => Some("systemctl restart k3s"),
        }
    }

    /// The main file: the one that the operator named, now or at `enable`, or else the daemon's own.
    fn config(self, named: Option<&Path>) -> Result<PathBuf> {
        if let Some(named) = named {
            return std::path::absolute(named).map_err(Error::cannot("find", named));
        }
        if let Some(undo) = undo::Undo::read(self)? {
            return Ok(undo.config);
        }
        let of_daemon = match self {
            Self::Docker => docker::config_of_daemon(),
            Self::Containerd => containerd::check_daemon_reads_usual_file().map(|()| None)?,
            _ => None,
        };
        Ok(of_daemon.unwrap_or_else(|| self.default_config().into()))
    }

    fn load(self, config: &Path, own: OwnDropIn) -> Result<Box<dyn Configuration>> {
        Ok(match self {
            Self::Docker => Box::new(docker::Docker::read(config)?),
            Self::Podman => Box::new(podman::Podman::read(config, own)?),
            Self::Containerd => Box::new(containerd::Containerd::read(config, own)?),
            Self::Crio => Box::new(crio::Crio::read(config, own)?),
            Self::K3s => Box::new(containerd::Containerd::read_k3s(config, own)?),
        })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Containerd => "containerd",
            Self::Crio => "crio",
            Self::K3s => "k3s",
        })
    }
}
