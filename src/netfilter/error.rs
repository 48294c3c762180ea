//! Why the kernel gave no answer.

use nix::errno::Errno;
use thiserror::Error;

use crate::os::{self, Transient};

/// A probe that got no answer. This is never the same as an answer of "nothing".
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ProbeError {
    #[error(transparent)]
    Os(#[from] os::Error),

    #[error("this process lacks CAP_NET_ADMIN")]
    NoNetAdmin,

    #[error("only root can list the legacy tables, and not every root of a user namespace")]
    NotRoot,

    #[error("this process may not open {0} sockets")]
    SocketForbidden(&'static str),

    #[error("the kernel sent a malformed {0}")]
    Malformed(&'static str),

    #[error("{what} holds {size} {unit}, over the limit of {limit} that the shim reads")]
    TooLarge { what: String, size: u64, limit: u64, unit: &'static str },
}

pub type Probed<T> = Result<T, ProbeError>;

impl ProbeError {
    pub fn failed(what: impl Into<String>, errno: Errno) -> Self {
        os::Error::failed(what, errno).into()
    }
}

impl Transient for ProbeError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Os(error) => error.is_transient(),
            _ => matches!(self, Self::Malformed(_)),
        }
    }
}
