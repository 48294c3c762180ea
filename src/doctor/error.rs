//! Why doctor, or one of its checks, has no answer.

use std::path::PathBuf;

use nix::errno::Errno;
use thiserror::Error;

use crate::model::text;
use crate::netfilter::ProbeError;
use crate::os;

/// A check that ends in one of these has the status `unknown`.
#[derive(Debug, Error)]
pub enum Error {
    #[error(transparent)]
    Probe(#[from] ProbeError),

    #[error(transparent)]
    Os(#[from] os::Error),

    #[error("{}: {}", text::path(.0), .1.desc())]
    Lock(PathBuf, Errno),

    #[error("{} shows no version", text::path(.0))]
    NoVersion(PathBuf),

    #[error("this image has no working iptables")]
    NoIptables,
}

pub type Result<T> = std::result::Result<T, Error>;
