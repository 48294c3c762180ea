//! A fault of the wrapper's. None of these keeps a container from starting.

use std::io;
use std::path::{Path, PathBuf};

use crate::exec::Unusable;
use crate::model::text;
use crate::netfilter::ProbeError;
use crate::{mounts, os, proxy};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {}", text::path(.0), .1)]
    File(PathBuf, io::Error),

    #[error("{} is not understood: {}", text::path(.0), text::printable(.1.to_string().as_bytes()))]
    Config(PathBuf, serde_json::Error),

    #[error("this shim is linked dynamically, so most images cannot run it")]
    DynamicShim,

    #[error("/run and /var/lib are both noexec, so there is no place for a copy of the shim")]
    NoPlaceForCopy,

    #[error("{} is not root's alone", text::path(.0))]
    UntrustedStore(PathBuf),

    #[error("the container's user namespace maps no root user that can be found")]
    UnknownRootUser,

    #[error(transparent)]
    Unusable(#[from] Unusable),

    #[error(transparent)]
    Os(#[from] os::Error),

    #[error(transparent)]
    Probe(#[from] ProbeError),

    #[error(transparent)]
    Decision(#[from] proxy::Error),

    #[error(transparent)]
    Lending(#[from] mounts::Error),
}

/// For `map_err`: names the file that an operation failed on.
pub(super) fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::File(path.into(), error.into())
}
