//! Why a connection could not be traced.

use std::net::IpAddr;

use crate::capture::ReadError;
use crate::ruleset::Unread;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),

    #[error(transparent)]
    Unread(#[from] Unread),

    #[error("this network namespace has no interface named {0}")]
    NoInterface(String),

    #[error(
        "{0:?} is not an IP address, nor the name of a service or of a container that has an address here"
    )]
    NoSuchName(String),

    #[error("{0:?} may be any of {1}")]
    AmbiguousName(String, String),

    #[error("{} and {} are not both IPv4 or both IPv6", .0[0], .0[1])]
    MixedFamilies([IpAddr; 2]),
}

impl Error {
    /// Whether the arguments are at fault, and not a read.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Read(_) | Self::Unread(_))
    }
}

pub type Result<T> = std::result::Result<T, Error>;
