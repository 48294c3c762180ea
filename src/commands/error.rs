//! Why a subcommand stops, and with which exit status.

use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::capture::{ReadError, record};
use crate::model::text;
use crate::netfilter::ProbeError;
use crate::{cache, install, proxy, trace};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What would stop an iptables call too.
    #[error(transparent)]
    Call(#[from] proxy::Error),

    #[error(transparent)]
    Install(#[from] install::Error),

    #[error(transparent)]
    Mounts(#[from] crate::mounts::Error),

    #[error(transparent)]
    Engine(#[from] crate::runtime::engines::Error),

    #[error("cannot list the containers: {0}")]
    Containers(#[from] crate::containers::Error),

    #[error("cannot capture this host: {0}")]
    CouldNotCapture(ReadError),

    #[error("cannot write {}: {}", text::path(.0), .1)]
    CaptureNotWritten(PathBuf, std::io::Error),

    #[error("cannot read {}: {}", text::path(.0), .1)]
    CaptureNotRead(PathBuf, record::Error),

    #[error(transparent)]
    Read(#[from] ReadError),

    #[error("cannot trace: {0}")]
    Trace(#[from] trace::Error),

    /// `IPTABLES_MODE` is no remedy here.
    #[error("cannot watch the rules: {0}")]
    CouldNotWatch(ProbeError),

    #[error("cannot run {}: {}", text::path(.0), .1.desc())]
    CannotRun(PathBuf, Errno),

    #[error("stopped by {0} while waiting")]
    Stopped(Signal),

    #[error("--only and --skip leave no check to run")]
    NoCheck,

    /// Flags that clap takes, and that make no sense together.
    #[error("{0}")]
    Usage(&'static str),

    #[error("this command does not run set-uid or set-gid; run it as root")]
    SetUid,

    #[error(transparent)]
    Cache(#[from] cache::Error),

    #[error("cannot wait for signals: {}", .0.desc())]
    Signals(Errno),

    #[error("cannot write the output: {0}")]
    Output(std::io::Error),
}

impl Error {
    /// `otherwise` is the command's status for an error that has none of its own.
    pub fn status(&self, otherwise: u8) -> u8 {
        match self {
            Self::Call(error) | Self::Install(install::Error::Undecided(error)) => error.status(),
            Self::Install(install::Error::Binary(error)) => error.status(),
            Self::NoCheck => 2,
            Self::Trace(error) if error.is_usage() => 2,
            Self::CouldNotWatch(_) | Self::Trace(_) => 4,
            Self::CouldNotCapture(_) => 4,
            Self::Containers(_) | Self::CaptureNotRead(..) => 2,
            Self::CannotRun(_, Errno::ENOENT | Errno::ENOTDIR) => 127,
            Self::CannotRun(..) => 126,
            Self::Usage(_) => 2,
            Self::Stopped(signal) => 128 + *signal as u8,
            _ => otherwise,
        }
    }
}

impl From<ProbeError> for Error {
    fn from(error: ProbeError) -> Self {
        Self::Call(error.into())
    }
}
