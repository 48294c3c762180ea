//! Why a subcommand stops, and with which exit status.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use thiserror::Error;

use crate::decide::Decision;
use crate::error::{self, ProbeError};
use crate::{install, text};

#[derive(Debug, Error)]
pub enum Error {
    /// What would stop an iptables call too.
    #[error(transparent)]
    Call(#[from] error::Error),

    #[error(transparent)]
    Install(#[from] install::Error),

    /// `IPTABLES_MODE` is no remedy here.
    #[error("cannot watch the rules: {0}")]
    CouldNotWatch(ProbeError),

    #[error(
        "{} is only a guess ({}), so it is not pinned; see explain, or name the backend",
        .0.backend, .0.reason
    )]
    TooUnsureToPin(Decision),

    #[error("this command does not run set-uid or set-gid; run it as root")]
    SetUid,

    #[error("cannot clear {}: {}", text::path(.0), .1.desc())]
    Forget(PathBuf, Errno),

    #[error("cannot wait for signals: {}", .0.desc())]
    Signals(Errno),

    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Call(error) | Self::Install(install::Error::Binary(error)) => error.status(),
            Self::CouldNotWatch(_) => 4,
            _ => 1,
        }
    }
}

impl From<ProbeError> for Error {
    fn from(error: ProbeError) -> Self {
        Self::Call(error.into())
    }
}
