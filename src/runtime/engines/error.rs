//! Why an engine's configuration was left as it is.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Engine;
use crate::model::text;
use crate::runtime::record;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}{}", text::path(.path), hint(.cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot parse {}: {}; it was not changed", text::path(.0), text::printable(.1.as_bytes()))]
    Malformed(PathBuf, String),

    /// The file is sound, but the wrapper cannot safely be put into it.
    #[error("{}: {}", text::path(.0), text::printable(.1.as_bytes()))]
    Unsupported(PathBuf, String),

    #[error("{} changed while this command ran; run it again", text::path(.0))]
    Changed(PathBuf),

    #[error("{0} is not installed here; if it is, name its configuration with --config")]
    NotInstalled(Engine),

    #[error("name the engine; this host has {0}")]
    WhichEngine(String),

    #[error(
        "every container's start would run {}, which {}; install the shim where only root can write, as in /usr/local/sbin or /usr/sbin, and run that",
        text::path(.0), .1
    )]
    UnfitShim(PathBuf, &'static str),

    #[error(transparent)]
    Record(#[from] record::Error),
}

impl Error {
    pub fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub fn malformed(path: &Path, cause: impl ToString) -> Self {
        Self::Malformed(path.into(), cause.to_string())
    }

    pub fn unsupported(path: &Path, cause: impl ToString) -> Self {
        Self::Unsupported(path.into(), cause.to_string())
    }
}

fn hint(cause: &io::Error) -> &'static str {
    if cause.kind() == ErrorKind::PermissionDenied { "; run this as root" } else { "" }
}
