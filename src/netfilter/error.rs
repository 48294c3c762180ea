//! Why the kernel gave no answer.

use nix::errno::Errno;
use thiserror::Error;

use crate::model::Family;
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

    #[error("this process may not open netlink sockets")]
    NetlinkForbidden,

    #[error("this process may not open {} sockets", if *.0 == Family::Ip { "IPv4" } else { "IPv6" })]
    FamilyForbidden(Family),

    #[error("the kernel sent a malformed netlink message")]
    MalformedMessage,

    #[error("the kernel sent a malformed legacy table")]
    MalformedTable,

    #[error("{} holds {} {}, over the limit of {} that the shim reads", .0.what, .0.size, .0.unit, .0.limit)]
    TooLarge(Box<Excess>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excess {
    what: String,
    size: u64,
    limit: u64,
    unit: &'static str,
}

pub type Probed<T> = Result<T, ProbeError>;

impl ProbeError {
    pub fn failed(what: impl Into<String>, errno: Errno) -> Self {
        os::Error::failed(what, errno).into()
    }

    pub fn too_large(what: String, size: u64, limit: u64, unit: &'static str) -> Self {
        Self::TooLarge(Box::new(Excess { what, size, limit, unit }))
    }
}

impl Transient for ProbeError {
    fn is_transient(&self) -> bool {
        match self {
            Self::Os(error) => error.is_transient(),
            _ => matches!(self, Self::MalformedMessage | Self::MalformedTable),
        }
    }
}
