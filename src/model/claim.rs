//! What one call leaves in the cache for the next.

use crate::model::backend::Backend;

/// How sure a decision is, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// The rules do not separate the backends.
    Guess,
    /// From the cache, a comparison of two backends that are both in use, a tie or a partial view.
    Inferred,
    /// Forced, or shown by the rules of both backends with nothing against it.
    Observed,
}

impl Confidence {
    /// The stable name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Guess => "guess",
            Self::Inferred => "inferred",
            Self::Observed => "observed",
        }
    }
}

/// Earlier calls in this network namespace were sent to `backend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub backend: Backend,
    pub source: Source,
    pub confidence: Confidence,
}

/// What a claim rests on, which sets how long it outlasts its backend's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Kubelet,
    /// The rules, with a table too large to search for kubelet's chains. It lasts as kubelet's does.
    Unsearched,
    /// A call last found the backend not empty this many seconds after boot.
    Rules {
        seen: u64,
    },
    /// No call has found anything in the backend yet.
    Guess,
}
