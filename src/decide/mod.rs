//! The detection order: the first step that separates the backends decides. It does no I/O of its own.

mod count;
mod guess;
mod short_cut;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;

use crate::backend::Backend::{self, Legacy, Nft};
use crate::error::Probed;
use crate::markers::ALL_OF_KUBELETS;
use crate::tables::Bounds;
use count::Count;

/// The questions that the detection order may ask. An implementation probes only when asked.
pub trait Evidence {
    /// The backend that `IPTABLES_MODE` names.
    fn forced(&self) -> Option<Backend>;
    /// How many of kubelet's chains the backend holds.
    fn kubelet_chains(&self, backend: Backend) -> Probed<usize>;
    fn remembered(&self) -> Probed<Option<Remembered>>;
    /// Whether the backend holds a chain of a daemon that runs on the host.
    fn has_daemon(&self, backend: Backend) -> Probed<bool>;
    /// Whether the backend has neither a rule nor a user chain. Cheap at any size.
    fn is_empty(&self, backend: Backend) -> Probed<bool>;
    fn rule_bounds(&self, backend: Backend) -> Probed<Bounds>;
    /// The number of rules, or any number above `enough` if there are more than that.
    fn count_rules(&self, backend: Backend, enough: u64) -> Probed<u64>;
    fn user_chains(&self, backend: Backend) -> Probed<u64>;
    /// A number that changes when either backend does. Cheap at any size.
    fn stamp(&self) -> Probed<u64>;
    /// Where the host's own `iptables` leads.
    fn host_link(&self) -> Probed<Option<Backend>>;
    /// Whether the tables are as a firewalld reload leaves them on a legacy host.
    fn firewalld_flushed_legacy(&self) -> Probed<bool>;
    /// Whether a legacy table's module is loaded, and `nft_compat` is neither loaded nor built in.
    fn only_legacy_modules(&self) -> Probed<bool>;
    /// Whether the kernel has the backend or can load it. Asking about nft may load it.
    fn kernel_has(&self, backend: Backend) -> Probed<bool>;
    fn image_has(&self, backend: Backend) -> Probed<bool>;
}

/// What an earlier call in this namespace left for later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remembered {
    /// An answer from kubelet's chains.
    Kubelet(Backend),
    /// An answer from a daemon's chains or from the rule count.
    Rules(Backend),
    /// No answer: a long count ended in a tie, when the rules had this stamp.
    Tie(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Forced,
    Kubelet,
    Remembered,
    HostDaemon,
    RuleCount,
    HostLink,
    Firewalld,
    Kernel,
    Default,
}

impl Reason {
    /// The stable name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forced => "forced",
            Self::Kubelet => "kubelet",
            Self::Remembered => "remembered",
            Self::HostDaemon => "host-daemon",
            Self::RuleCount => "rule-count",
            Self::HostLink => "host-link",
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub backend: Backend,
    pub reason: Reason,
    /// The rules did not settle it, so nothing lasting, such as a pin, may rest on it.
    pub is_guess: bool,
    /// What the cache should hold from now on. `None` leaves it as it is.
    pub remember: Option<Remembered>,
}

impl Decision {
    fn new(backend: Backend, reason: Reason) -> Self {
        let remember = match reason {
            Reason::Kubelet => Some(Remembered::Kubelet(backend)),
            Reason::HostDaemon | Reason::RuleCount => Some(Remembered::Rules(backend)),
            _ => None,
        };
        let is_guess = matches!(
            reason,
            Reason::HostLink | Reason::Firewalld | Reason::Kernel | Reason::Default
        );
        Self { backend, reason, is_guess, remember }
    }
}

/// How much the caller needs to know. The backend and the cache come out the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Stop as soon as the backend is certain. The reason may be a later step that agrees, and a
    /// tie of kubelet's chains may go unnoticed.
    Backend,
    /// Also find the very step that decides, even if that means reading a large table.
    Reason,
}

pub fn decide(host: &impl Evidence, detail: Detail) -> Probed<Decision> {
    let backend_only = detail == Detail::Backend;
    if let Some(backend) = host.forced() {
        return Ok(Decision::new(backend, Reason::Forced));
    }
    let in_nft = host.kubelet_chains(Nft)?;
    if backend_only && short_cut::kubelet_stays_in_legacy(host, in_nft) {
        return Ok(Decision::new(Legacy, Reason::Remembered));
    }
    if let Some(decision) = kubelet(host, in_nft, backend_only)? {
        return Ok(decision);
    }
    let cache = host.remembered()?;
    if let Some(Remembered::Kubelet(backend)) = cache {
        return Ok(Decision::new(backend, Reason::Remembered));
    }
    if backend_only {
        if let Some(decision) = short_cut::past_the_daemons(host, cache)? {
            return Ok(decision);
        }
    }
    if let Some(backend) = more(host.has_daemon(Legacy)?, host.has_daemon(Nft)?) {
        return Ok(Decision::new(backend, Reason::HostDaemon));
    }
    if let Some(Remembered::Rules(backend)) = cache {
        return Ok(Decision::new(backend, Reason::Remembered));
    }
    match count::compare(host)? {
        Count::More(backend) => Ok(Decision::new(backend, Reason::RuleCount)),
        Count::Tie(remember) => Ok(Decision { remember, ..guess::guess(host)? }),
    }
}

/// The last answer, for a caller whose probes failed.
pub fn from_cache(host: &impl Evidence) -> Option<Decision> {
    match host.remembered().ok()?? {
        Remembered::Kubelet(backend) | Remembered::Rules(backend) => {
            Some(Decision::new(backend, Reason::Remembered))
        }
        Remembered::Tie(_) => None,
    }
}

/// The answer for a caller that is not allowed to see the rules, and so cannot change them.
pub fn without_privilege(host: &impl Evidence) -> Probed<Decision> {
    from_cache(host).map_or_else(|| guess::guess_blind(host), Ok)
}

fn kubelet(host: &impl Evidence, in_nft: usize, backend_only: bool) -> Probed<Option<Decision>> {
    // Legacy could at best tie, and only the host's link would give it a tie.
    let nft_wins = in_nft == ALL_OF_KUBELETS && matches!(host.host_link(), Ok(None | Some(Nft)));
    let in_legacy = match (nft_wins, backend_only) {
        (true, true) => 0,
        (true, false) => host.kubelet_chains(Legacy).unwrap_or(0),
        (false, _) => host.kubelet_chains(Legacy)?,
    };
    let decided = |backend| Decision::new(backend, Reason::Kubelet);
    Ok(match more(in_legacy, in_nft) {
        None if in_nft > 0 => Some(match host.host_link()? {
            Some(backend) => decided(backend),
            // Other wrappers on the node choose nft for a tie.
            None => Decision { is_guess: true, ..decided(Nft) },
        }),
        winner => winner.map(decided),
    })
}

/// The backend that has more of something.
fn more<T: Ord>(legacy: T, nft: T) -> Option<Backend> {
    match legacy.cmp(&nft) {
        Ordering::Greater => Some(Legacy),
        Ordering::Less => Some(Nft),
        Ordering::Equal => None,
    }
}
