//! Why a connection could not be traced.

use crate::capture::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),

    #[error("this network namespace has no interface named {0}")]
    NoInterface(String),
}

pub type Result<T> = std::result::Result<T, Error>;
