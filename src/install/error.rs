//! Why the links could not be changed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use thiserror::Error;

use crate::model::text;

#[derive(Debug, Error)]
pub enum Error {
    /// A real binary is missing, or cannot be run.
    #[error(transparent)]
    Binary(#[from] crate::exec::Error),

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

    #[error("{} failed ({status}): {}", text::path(.program), text::printable(.said.trim_ascii()))]
    AlternativesFailed { program: PathBuf, status: ExitStatus, said: Vec<u8> },

    #[error("{0}; nothing was changed")]
    RolledBack(Box<Error>),

    #[error("{cause}; then {rollback}; run it again, or run uninstall")]
    HalfDone { cause: Box<Error>, rollback: Box<Error> },
}

impl Error {
    pub fn on_file(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::File { action, path: path.into(), cause }
    }
}
