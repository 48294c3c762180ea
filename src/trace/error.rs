//! Why a connection could not be traced.

use crate::netfilter::ProbeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Probe(#[from] ProbeError),

    #[error("this network namespace has no interface named {0}")]
    NoInterface(String),
}

pub type Result<T> = std::result::Result<T, Error>;
