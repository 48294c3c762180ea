//! A system call that failed, and trying it again.

use std::thread::sleep;
use std::time::Duration;

use nix::errno::Errno;
use thiserror::Error;

/// Nearly every function can return this, so it is kept to the size of a pointer.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Error {
    #[error("{} failed: {}", .0.what, describe(.0.errno))]
    Failed(Box<Failure>),

    #[error("/proc is not mounted")]
    NoProc,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    what: String,
    pub errno: Errno,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn failed(what: impl Into<String>, errno: Errno) -> Self {
        Self::Failed(Box::new(Failure { what: what.into(), errno }))
    }
}

/// For `map_err`: names the step that a system call failed in.
pub fn failed(what: &str) -> impl Fn(Errno) -> Error {
    move |errno| Error::failed(what, errno)
}

/// An error that can go away by itself, as a shortage of memory does.
pub trait Transient {
    fn is_transient(&self) -> bool;
}

impl Transient for Error {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

/// Tries up to five times over 0.13 s, while the error is transient.
pub fn with_retries<T, E: Transient>(attempt: impl Fn() -> Result<T, E>) -> Result<T, E> {
    for milliseconds in [1, 5, 25, 100] {
        match attempt() {
            Err(error) if error.is_transient() => sleep(Duration::from_millis(milliseconds)),
            result => return result,
        }
    }
    attempt()
}

/// kube-proxy takes the usual words for ENOENT to mean "no such rule", so they are avoided.
pub fn describe(errno: Errno) -> &'static str {
    match errno {
        Errno::ENOENT => "Not found",
        _ => errno.desc(),
    }
}
