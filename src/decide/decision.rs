//! Where a call goes, and why.

use std::fmt;

use crate::model::{Backend, Basis, Claim, Confidence, Lack};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub backend: Backend,
    pub reason: Reason,
    pub confidence: Confidence,
    pub doubt: Option<Doubt>,
    /// What the other backend lacks, if the link or a guess would otherwise have chosen it.
    pub passed_over: Option<Lack>,
    /// This call moves the claim here from the other backend, which is not empty.
    pub leaves_rules_behind: bool,
    /// What the cache should hold from now on. `None` leaves it as it is.
    pub claim: Option<Claim>,
}

/// The step of the detection order that decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Forced,
    Kubelet,
    HostDaemon,
    HostLink,
    RuleCount,
    /// The claim.
    Remembered,
    Firewalld,
    Kernel,
    Default,
}

/// Why `pin` must refuse a decision, even if it is more than a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Both backends hold equally many of kubelet's chains.
    Tie { follows_link: bool },
    /// The caller cannot see all of both backends.
    PartialView,
    /// The claim rests on kubelet's chains, which were last seen in a tie or in a partial view.
    CachedDoubt,
    /// Nothing in the rules or the host's link supports the claim any longer.
    OnlyTheClaim,
    /// It contradicts the claim on plain rules alone, which any container may have written.
    OnlyPlainRules,
}

impl Decision {
    pub(super) fn new(backend: Backend, reason: Reason, confidence: Confidence) -> Self {
        let doubt = None;
        let passed_over = None;
        let claim = None;
        Self { backend, reason, confidence, doubt, passed_over, leaves_rules_behind: false, claim }
    }

    /// `IPTABLES_MODE` overrules everything: the kernel is not asked, and nothing is cached.
    pub fn forced(backend: Backend) -> Self {
        Self::new(backend, Reason::Forced, Confidence::Observed)
    }

    /// Following a claim. Being cached never makes a decision observed.
    pub fn recall(Claim { backend, basis, confidence, .. }: Claim) -> Self {
        let is_in_doubt = basis == Basis::Kubelet && confidence < Confidence::Observed;
        let recalled = Self::new(backend, Reason::Remembered, confidence.min(Confidence::Inferred));
        Self { doubt: is_in_doubt.then_some(Doubt::CachedDoubt), ..recalled }
    }

    /// The `guess` field of the JSON reports: whether the rules left the choice open. That covers more
    /// than `Confidence::Guess`.
    pub fn is_guess(&self) -> bool {
        match self.doubt {
            _ if self.confidence == Confidence::Guess => true,
            Some(Doubt::Tie { follows_link }) => !follows_link,
            // The tables that the caller cannot see may hold more.
            Some(Doubt::PartialView) => {
                self.backend == Backend::Nft
                    && matches!(self.reason, Reason::HostDaemon | Reason::RuleCount)
            }
            doubt => doubt == Some(Doubt::CachedDoubt),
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
