//! Why the real binary cannot be found or run.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use thiserror::Error;

use crate::model::{Backend, Tool, text};
use crate::os::{self, describe};

#[derive(Debug, Error)]
pub enum Error {
    #[error(
        "{tool} needs the {backend} backend, and {directories} holds no real {names}; install it, or set IPTABLES_SHIM_BIN_DIR to its directory"
    )]
    NoBinary { tool: Tool, backend: Backend, names: String, directories: String },

    #[error("{} is the shim or a script, not the real binary; reinstall iptables", text::path(.0))]
    Impostor(PathBuf),

    #[error(
        "{tool} needs the {backend} backend, and neither this image nor {} has its binary; install it on the host, or check that the host's programs are mounted there",
        text::path(.root)
    )]
    NoHostBinary { tool: Tool, backend: Backend, root: PathBuf },

    #[error(
        "cannot run {}: {}; check its mode, its architecture, its dynamic loader and that its mount is not noexec",
        text::path(.path), describe(*.errno)
    )]
    NotExecutable { path: PathBuf, errno: Errno },

    #[error(
        "the host's programs are mounted but not used, because {} is a link, is not root's, or can be written by others; fix that, or set IPTABLES_SHIM_HOST_ROOT and IPTABLES_SHIM_PREFER",
        text::path(.0)
    )]
    UntrustedMount(PathBuf),

    #[error("cannot run the host's iptables: {0}; fix that, or run an iptables of the image's own")]
    HostsUnusable(#[from] Unusable),

    #[error(
        "IPTABLES_SHIM_PREFER is \"host\", but the host's root is not visible; add the mounts that `iptables-shim mounts` prints, or set IPTABLES_SHIM_HOST_ROOT"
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
            Self::NoBinary { .. } | Self::NoHostBinary { .. } => 127,
            Self::Impostor(_) | Self::UntrustedMount(_) => 127,
        }
    }
}

/// Why a binary that the host has cannot be run from here.
#[derive(Debug, Error)]
pub enum Unusable {
    #[error("{}: {}", text::path(.0), describe(*.1))]
    File(PathBuf, Errno),

    #[error("{} is damaged or cut short", text::path(.0))]
    Damaged(PathBuf),

    #[error("the host's root lacks {}", text::path(.0))]
    Missing(PathBuf),

    #[error("{} is an absolute link, which musl's loader would follow into this image", text::path(.0))]
    LinkLeavesRoot(PathBuf),

    #[error("its {1} {0} is a script or is missing, and this image has none")]
    OnlyAScript(Tool, Backend),

    #[error("this image's /etc/ld.so.preload would mix its libraries with the host's")]
    ImagePreloads,

    #[error("the loader would misread a colon, semicolon, dollar sign or space in {}", text::path(.0))]
    AwkwardPath(PathBuf),
}

pub type Usable<T> = Result<T, Unusable>;

impl Unusable {
    /// Converts a failure to read `path` as a program or a library.
    pub fn reading(path: &Path) -> impl Fn(Errno) -> Self {
        move |errno| match errno {
            Errno::ENOEXEC => Self::Damaged(path.into()),
            _ => Self::File(path.into(), errno),
        }
    }
}
