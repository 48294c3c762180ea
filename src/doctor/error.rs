//! Why doctor, or one of its checks, has no answer.

use thiserror::Error;

use crate::capture::{ReadError, SavedPath};
use crate::model::text;

/// A check that ends in one of these has the status `unknown`.
#[derive(Debug, Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),

    #[error("{} shows no version", text::path(.0))]
    NoVersion(SavedPath),

    #[error("this image has no working iptables")]
    NoIptables,

    #[error("the host's {0} is not mounted here")]
    HostUnseen(&'static str),
}

pub type Result<T> = std::result::Result<T, Error>;
