//! What is known of the running containers. Users post captures in public, so a field is here only if a
//! verdict needs it. Text is as the container or its engine wrote it, and must be escaped for printing.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Version;
use crate::model::Backend;
pub use crate::runtime::engines::Engine;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// Those that may write rules and have an `iptables`, by PID.
    pub containers: Vec<Container>,
    /// How many processes this caller may not inspect. Each may be a container's.
    pub hidden_processes: usize,
    /// The caller is itself in a container, which does not show the host's processes.
    pub is_confined: bool,
    /// The version of the host's own iptables-nft.
    pub nft_version: Option<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    /// Its first process.
    pub pid: u32,
    pub identity: Identity,
    pub inside: Inside,
}

/// What the engine calls a container, and how it runs it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// The name of its first process, where no engine's is known.
    pub name: String,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub engine: Option<Engine>,
    #[serde(default)]
    pub wrapper: Coverage,
    /// The OCI runtime's path, unless it is the engine's default.
    #[serde(skip)]
    pub runtime: Option<String>,
    /// The directory that it was created from, if the engine is the host's.
    #[serde(skip)]
    pub bundle: Option<PathBuf>,
}

/// Whether a container would pass through the runtime wrapper if it were created now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    #[default]
    Disabled,
    Enabled,
    /// ctr or nerdctl made it, and those do not read the setting that `runtime enable` changes.
    Bypassed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inside {
    Seen(Box<Setup>),
    /// gVisor or Kata runs it, on a kernel of its own.
    Sandboxed,
    /// Why it could not be read.
    Unreadable(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub is_in_hosts_network: bool,
    pub has_net_raw: bool,
    /// `IPTABLES_MODE`
    pub mode: Mode,
    /// `iptables` first, and then each of the other five names that leads to another file.
    pub commands: Vec<Command>,
    /// The lock that iptables-legacy takes there, when it is called directly, is the host's.
    pub has_hosts_lock: bool,
    pub obstacle: Option<Obstacle>,
}

/// Why the runtime wrapper would leave a container alone that may need the shim.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Obstacle {
    pub reason: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Auto,
    Forced(Backend),
    Invalid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// Such as `ip6tables`.
    pub name: String,
    /// Where its links end, as the container would write it.
    pub path: String,
    pub program: Program,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    Real(Real),
    Shim(Shim),
    /// Kubernetes' iptables-wrappers.
    Wrappers,
    Script,
    /// A link that leads nowhere.
    Dangling,
    Unrecognized,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Real {
    pub backend: Backend,
    /// Read for nft alone, where skew does harm.
    pub version: Option<Version>,
    /// It is a legacy from before 1.8.6, which takes the lock only in its usual place.
    #[serde(skip)]
    pub ignores_lock_variable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shim {
    pub placement: Placement,
    /// The real binary that it would run, for each backend that it finds one for.
    pub binaries: Vec<Real>,
    /// It would give iptables-legacy the host's lock, from the host's root.
    pub lends_hosts_lock: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    Installed,
    Mounted,
    /// By the runtime wrapper.
    Injected,
}
