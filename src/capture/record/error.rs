//! Why a capture cannot be read or written.

use std::io;

use super::archive::{LARGEST_INDEX, LARGEST_UNPACKED};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    System(io::Error),

    #[error(
        "it is not a capture; make one with `iptables-shim capture FILE`, and do not unpack it"
    )]
    NotACapture,

    #[error("it is damaged or cut short")]
    Damaged,

    #[error(
        "it is over the limit of {} MiB unpacked, or of {} MiB for its index",
        LARGEST_UNPACKED >> 20,
        LARGEST_INDEX >> 20
    )]
    TooLarge,

    #[error("it has format {0}, which takes a later release of iptables-shim")]
    LaterFormat(u64),

    #[error("it is from a {theirs} machine, and this is a {ours} one; read it on one of its kind")]
    Foreign { theirs: String, ours: String },
}

/// An error that is not the system's comes from the decompressor or the archive.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error().is_some() { Self::System(error) } else { Self::Damaged }
    }
}

impl From<serde_json::Error> for Error {
    fn from(_: serde_json::Error) -> Self {
        Self::Damaged
    }
}
