//! The outcome of the detection order.

use std::fmt;

use crate::model::backend::Backend;
use crate::model::claim::{Claim, Confidence};
use crate::model::tables::Lack;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub backend: Backend,
    pub reason: Reason,
    pub confidence: Confidence,
    pub doubt: Option<Doubt>,
    /// What the other backend lacks, if a guess would otherwise have preferred it.
    pub passed_over: Option<Lack>,
    /// Kubelet's chains have moved calls here from the other backend, which is not empty.
    pub leaves_rules_behind: bool,
    /// What the cache should hold from now on. `None` leaves it as it is.
    pub claim: Option<Claim>,
}

/// The step of the detection order that decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Forced,
    Kubelet,
    Remembered,
    HostDaemon,
    HostLink,
    RuleCount,
    Firewalld,
    Kernel,
    Default,
}

/// Why nothing lasting may rest on a decision, even if it is more than a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Both backends hold equally many of kubelet's chains.
    Tie { follows_link: bool },
    /// The caller cannot list the legacy tables.
    PartialView,
    /// Kubelet's cached answer came from one of the above, or from a release that did not say.
    CachedDoubt,
}

impl Decision {
    pub(super) fn new(backend: Backend, reason: Reason, confidence: Confidence) -> Self {
        let (doubt, passed_over, claim) = (None, None, None);
        Self { backend, reason, confidence, doubt, passed_over, leaves_rules_behind: false, claim }
    }

    /// Whether the rules left the choice open. This is the `guess` field of the JSON reports.
    pub fn is_guess(&self) -> bool {
        match self.doubt {
            _ if self.confidence == Confidence::Guess => true,
            Some(Doubt::Tie { follows_link }) => !follows_link,
            // The tables that the caller cannot see may hold more.
            Some(Doubt::PartialView) => {
                self.backend == Backend::Nft
                    && matches!(self.reason, Reason::HostDaemon | Reason::RuleCount)
            }
            doubt => doubt.is_some(),
        }
    }

    pub fn may_be_pinned(&self) -> bool {
        self.confidence > Confidence::Guess && self.doubt.is_none()
    }
}

impl Reason {
    /// The stable name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forced => "forced",
            Self::Kubelet => "kubelet",
            Self::Remembered => "remembered",
            Self::HostDaemon => "host-daemon",
            Self::HostLink => "host-link",
            Self::RuleCount => "rule-count",
            Self::Firewalld => "firewalld",
            Self::Kernel => "kernel",
            Self::Default => "default",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
