//! What one call leaves in the cache for the next.

use super::Backend;

/// Where the calls of one network namespace go. It has no clock, and lasts for the boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub backend: Backend,
    pub basis: Basis,
    /// Whether any call has seen the host's link lead to `backend`.
    pub agreed: bool,
    /// The signs that the *other* backend held when the claim was made. They are no reason to move.
    /// A call that sees fewer lowers them, and nothing raises them.
    pub leftovers: Signs,
    /// How sure the decision was. It is only reported, and does not affect where calls go.
    pub confidence: Confidence,
}

/// The best ground that any call has seen for a claim, from weakest to strongest. It only rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Basis {
    Guess,
    /// The host's link has led to the backend.
    Link,
    /// The backend has not been empty.
    Rules,
    /// The backend has held kubelet's chains.
    Kubelet,
}

/// The marker chains in one backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signs {
    /// How many of kubelet's four chains.
    pub kubelet: usize,
    /// Whether there is a chain of a daemon that runs on the host, such as Docker.
    pub daemon: bool,
}

/// How sure a decision is, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Confidence {
    /// The chosen backend is empty and has never been used, or a count ties.
    Guess,
    /// From the claim, a comparison of two backends that are both in use, a tie or a partial view.
    Inferred,
    /// Forced, or shown by the rules of both backends with nothing against it.
    Observed,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guess => "guess",
            Self::Link => "link",
            Self::Rules => "rules",
            Self::Kubelet => "kubelet",
        }
    }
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
