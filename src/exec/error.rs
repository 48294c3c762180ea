//! Why the real binary cannot be found or run.

use std::path::PathBuf;

use nix::errno::Errno;
use thiserror::Error;

use super::hosts::Unusable;
use crate::model::backend::Backend;
use crate::model::text;
use crate::model::tool::Tool;
use crate::os::{self, describe};

#[derive(Debug, Error)]
pub enum Error {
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

    #[error(
        "IPTABLES_SHIM_HOST_ROOT is \"{}\"; set it to the directory where the host's root is mounted, or unset it",
        text::path(.0)
    )]
    BadHostRoot(PathBuf),

    #[error("cannot search for the real binary: {0}")]
    Search(#[from] os::Error),
}

impl Error {
    /// Never 1, which kube-proxy reads as "the chain exists".
    pub fn status(&self) -> u8 {
        match self {
            Self::HostRootUnset | Self::BadHostRoot(_) => 2,
            Self::Search(_) => 4,
            Self::NotExecutable { .. } | Self::HostsUnusable(_) => 126,
            Self::NoBinary { .. } | Self::NoHostBinary { .. } | Self::Impostor(_) => 127,
        }
    }
}
