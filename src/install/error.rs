//! Why the links could not be changed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::decide::{Decision, Doubt};
use crate::model::text;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A real binary is missing, or cannot be run.
    #[error(transparent)]
    Binary(#[from] crate::exec::Error),

    /// `pin` could not find out which backend the host uses.
    #[error(transparent)]
    Undecided(#[from] crate::proxy::Error),

    #[error(
        "{} is {} ({}), so it is not pinned; see explain, or name the backend",
        .0.backend, if .0.is_guess() { "only a guess" } else { "not certain" }, weakness(.0)
    )]
    TooUnsureToPin(Decision),

    #[error(
        "a pinned link would bypass the host's iptables, which IPTABLES_SHIM_PREFER=host or the mount asks for; set IPTABLES_MODE instead of pinning"
    )]
    PinPrefersHost,

    #[error("cannot {action} {}: {cause}", text::path(.path))]
    File { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot find the shim's own file; call it by its path")]
    OwnFileUnknown,

    #[error("neither backend has a real binary; nothing was changed")]
    NoRealBinary,

    #[error(
        "{} is a regular file, which only --force replaces (with a backup); nothing was changed",
        text::path(.0)
    )]
    FileInTheWay(PathBuf),

    #[error(
        "{} is the shim's own file; rename it to iptables-shim, and run that; nothing was changed",
        text::path(.0)
    )]
    ShimInTheWay(PathBuf),

    #[error("{} is a directory; nothing was changed", text::path(.0))]
    DirectoryInTheWay(PathBuf),

    #[error("{} {problem}", text::path(.path))]
    BadRecord { path: PathBuf, problem: String },

    #[error("{} is registered already; run uninstall first", text::path(.0))]
    AlreadyRegistered(PathBuf),

    #[error(
        "neither update-alternatives nor alternatives is installed; a plain install needs neither"
    )]
    NoAlternatives,

    #[error("{0} is not installed")]
    NoProgram(&'static str),

    #[error("{} failed ({status}): {}", text::path(.program), text::printable(.said.trim_ascii()))]
    ProgramFailed { program: PathBuf, status: ExitStatus, said: Vec<u8> },

    #[error("{0}; nothing was changed")]
    RolledBack(Box<Error>),

    #[error("{cause}; then {rollback}; run it again, or run uninstall")]
    HalfDone { cause: Box<Error>, rollback: Box<Error> },
}

impl Error {
    /// For `map_err`, on the result of doing `action` to `path`.
    pub fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }
}

fn weakness(decision: &Decision) -> &'static str {
    match decision.doubt {
        Some(Doubt::Tie { .. }) => "kubelet's chains are in both backends",
        Some(Doubt::PartialView) => {
            "this caller cannot list the legacy tables, or open their sockets or nft's"
        }
        Some(Doubt::OnlyTheClaim) => "only the cache names it",
        Some(Doubt::OnlyPlainRules) => {
            "calls have gone to the other backend so far, and only plain rules speak for this one"
        }
        Some(Doubt::CachedDoubt) => {
            "kubelet's chains are gone, and the cached answer was not observed"
        }
        None => "the rules do not separate the backends",
    }
}
