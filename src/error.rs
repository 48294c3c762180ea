//! Why a call stops short of the real binary, and with which exit status.

use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use thiserror::Error;

use crate::backend::Backend;
use crate::invocation::Tool;
use crate::program::hosts::Unusable;
use crate::text;

#[derive(Debug, Error)]
pub enum Error {
    #[error("{name} is \"{value}\"; set it to {expected}, or unset it")]
    Setting { name: &'static str, value: String, expected: &'static str },

    #[error(
        "cannot tell which iptables backend the host uses: {0}; fix that, or set IPTABLES_MODE to legacy or nft"
    )]
    CouldNotProbe(ProbeError),

    #[error(
        "{tool} needs the {backend} backend, and {directories} holds no real {names}; install it, or set IPTABLES_SHIM_BIN_DIR to its directory"
    )]
    NoBinary { tool: Tool, backend: Backend, names: String, directories: String },

    #[error("{} is the shim, not the real binary; reinstall iptables", text::path(.0))]
    Impostor(PathBuf),

    #[error(
        "{tool} needs the {backend} backend, and neither this image nor {} has its binary; check that the host's root is mounted there",
        text::path(.root)
    )]
    NoHostBinary { tool: Tool, backend: Backend, root: PathBuf },

    #[error(
        "cannot run {}: {}; check its mode, its architecture, its dynamic loader and that its mount is not noexec",
        text::path(.path), describe(*.errno)
    )]
    NotExecutable { path: PathBuf, errno: Errno },

    #[error("cannot run the host's iptables: {0}; fix that, or unset IPTABLES_SHIM_PREFER")]
    HostsUnusable(#[from] Unusable),

    #[error(
        "IPTABLES_SHIM_PREFER is \"host\", but the host's root is not visible; mount it and set IPTABLES_SHIM_HOST_ROOT"
    )]
    HostRootUnset,

    #[error("cannot give up set-uid or set-gid privilege: {}; remove those mode bits", describe(*.0))]
    StillPrivileged(Errno),
}

impl Error {
    /// Proxy mode never ends with status 1, which kube-proxy reads as "the chain exists".
    pub fn status(&self) -> u8 {
        match self {
            Self::Setting { .. } | Self::HostRootUnset => 2,
            Self::CouldNotProbe(_) => 4,
            Self::NotExecutable { .. } | Self::HostsUnusable(_) | Self::StillPrivileged(_) => 126,
            Self::NoBinary { .. } | Self::NoHostBinary { .. } | Self::Impostor(_) => 127,
        }
    }
}

impl From<ProbeError> for Error {
    fn from(error: ProbeError) -> Self {
        match error {
            ProbeError::NoHostRoot(root) => Self::Setting {
                name: "IPTABLES_SHIM_HOST_ROOT",
                value: text::path(&root),
                expected: "the directory where the host's root is mounted",
            },
            error => Self::CouldNotProbe(error),
        }
    }
}

/// A question that got no answer. This is never the same as an answer of "nothing".
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ProbeError {
    #[error("{what} failed: {}", describe(*.errno))]
    Failed { what: String, errno: Errno },

    #[error("/proc is not mounted")]
    NoProc,

    #[error("this process lacks CAP_NET_ADMIN")]
    NoNetAdmin,

    #[error("only root can list the legacy tables, and not every root of a user namespace")]
    NotRoot,

    #[error("IPTABLES_SHIM_HOST_ROOT names {}, which is not a directory", text::path(.0))]
    NoHostRoot(PathBuf),

    #[error("the kernel sent a malformed {0}")]
    Malformed(&'static str),

    #[error("{what} holds {size} {unit}, over the limit of {limit} that the shim reads")]
    TooLarge { what: String, size: u64, limit: u64, unit: &'static str },
}

pub type Probed<T> = Result<T, ProbeError>;

impl ProbeError {
    pub fn failed(what: impl Into<String>, errno: Errno) -> Self {
        Self::Failed { what: what.into(), errno }
    }

    /// Whether a probe failed, as opposed to a setting being wrong.
    pub fn is_failed_probe(&self) -> bool {
        !matches!(self, Self::NoHostRoot(_))
    }

    /// Whether asking again could give an answer.
    fn may_pass(&self) -> bool {
        matches!(self, Self::Failed { .. } | Self::Malformed(_))
    }
}

/// Asks again, a few times and ever more slowly, while the failure is one that may pass.
pub fn with_retries<T>(ask: impl Fn() -> Probed<T>) -> Probed<T> {
    for milliseconds in [1, 5, 25, 100] {
        match ask() {
            Err(error) if error.may_pass() => {
                std::thread::sleep(Duration::from_millis(milliseconds))
            }
            answer => return answer,
        }
    }
    ask()
}

/// kube-proxy takes the usual words for ENOENT to mean "no such rule", so they are avoided.
pub fn describe(errno: Errno) -> &'static str {
    match errno {
        Errno::ENOENT => "Not found",
        _ => errno.desc(),
    }
}
