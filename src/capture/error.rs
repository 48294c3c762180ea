//! Why a read gave no answer.

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::model::text;
use crate::netfilter::ProbeError;
use crate::os;
use crate::ruleset::Unread;

/// This is never the same as an answer of "nothing". It can be saved in place of a reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ReadError {
    /// The kernel answered with an error number, which the caller may know the meaning of.
    #[error("{what} failed: {}", os::describe(Errno::from_raw(*.errno)))]
    Refused { what: String, errno: i32 },

    #[error("{0}")]
    Failed(String),

    /// The rules or the links are no longer those that the earlier reads saw.
    #[error("the rules or the interfaces kept changing while they were read; try again")]
    Changed,

    /// The source is a record, and nothing in it has this key.
    #[error("the capture does not hold {0}")]
    NotCaptured(String),
}

pub type Captured<T> = Result<T, ReadError>;

impl ReadError {
    pub fn refused(what: impl Into<String>, errno: Errno) -> Self {
        Self::Refused { what: what.into(), errno: errno as i32 }
    }

    /// For an error from a stranger's capture.
    pub(super) fn into_plain_text(mut self) -> Self {
        if let Self::Refused { what: text, .. } | Self::Failed(text) | Self::NotCaptured(text) =
            &mut self
        {
            *text = text::one_line(text);
        }
        self
    }

    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Refused { errno, .. } => Some(Errno::from_raw(*errno)),
            _ => None,
        }
    }
}

impl From<ProbeError> for ReadError {
    fn from(error: ProbeError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<procfs::ProcError> for ReadError {
    fn from(error: procfs::ProcError) -> Self {
        Self::Failed(text::one_line(&error.to_string()))
    }
}

impl From<Unread> for ReadError {
    fn from(Unread(reason): Unread) -> Self {
        Self::Failed(reason)
    }
}

impl From<os::Error> for ReadError {
    fn from(error: os::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Gives `None` for a refusal whose error number passes `means_nothing`.
pub fn optional<T>(reply: Captured<T>, means_nothing: fn(Errno) -> bool) -> Captured<Option<T>> {
    match reply {
        Err(error) if error.errno().is_some_and(means_nothing) => Ok(None),
        reply => reply.map(Some),
    }
}

/// Gives `None` for a read that a capture lacks because an earlier release did not make it.
pub fn if_captured<T>(reply: Captured<T>) -> Captured<Option<T>> {
    match reply {
        Err(ReadError::NotCaptured(_)) => Ok(None),
        reply => reply.map(Some),
    }
}
