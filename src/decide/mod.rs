//! All policy: which backend a call goes to, how sure that is, and what the cache keeps.
//!
//! The first step of the detection order that separates the backends decides. Nothing here does
//! I/O: every fact comes from `Evidence`.

mod claims;
mod decision;
mod evidence;
mod guess;
pub mod report;
mod rules;
#[cfg(test)]
mod tests;
pub mod traces;

use std::cmp::Ordering;

use crate::model::backend::Backend;
use crate::model::backend::Backend::{Legacy, Nft};
use crate::model::claim::Confidence::{Guess, Inferred, Observed};
use crate::model::claim::{Claim, Source};
use crate::model::markers::ALL_OF_KUBELETS;
use crate::netfilter::{ProbeError, Probed};
use crate::os::with_retries;
pub use decision::{Decision, Doubt, Reason};
pub use evidence::Evidence;

/// Where the next call goes.
pub fn decide(host: &impl Evidence) -> Probed<Decision> {
    decide_heeding(host, |_| true)
}

/// The detection order, in which a cached claim counts only if `heeds` accepts it.
fn decide_heeding(host: &impl Evidence, heeds: fn(&Claim) -> bool) -> Probed<Decision> {
    if let Some(backend) = host.forced() {
        return Ok(Decision::new(backend, Reason::Forced, Observed));
    }
    let cached = with_retries(|| host.cached()).map(|claim| claim.filter(heeds));
    let known = cached.clone().ok().flatten();
    let probe = || match by_evidence(host, &cached) {
        Err(error) if error.is_failed_probe() && !host.may_write_rules() => {
            Err(ProbeError::NoNetAdmin)
        }
        outcome => outcome,
    };
    match (with_retries(probe), known) {
        (Ok(decision), _) => {
            let is_news = |claim: &Claim| Some(*claim) != known && host.may_write_rules();
            Ok(Decision { claim: decision.claim.filter(is_news), ..decision })
        }
        // Such a caller cannot write a rule, so a wrong answer does no harm.
        (Err(ProbeError::NoNetAdmin), Some(claim)) => Ok(claims::recall(claim)),
        (Err(ProbeError::NoNetAdmin), None) => guess::guess_blind(host),
        // This one can, so it gets an answer that rules once gave, or none.
        (Err(error), Some(claim)) if error.is_failed_probe() && claim.confidence > Guess => {
            Ok(claims::recall(claim))
        }
        (Err(error), _) => Err(error),
    }
}

fn by_evidence(host: &impl Evidence, cached: &Probed<Option<Claim>>) -> Probed<Decision> {
    let known = cached.clone().ok().flatten();
    // The usual call on a node. Kubelet was seen in one backend and has no chain in the other, so
    // whether its chains are still there makes no difference.
    let is_kubelets =
        |claim: &Claim| (claim.source, claim.confidence) == (Source::Kubelet, Observed);
    if let Some(claim) = known.filter(is_kubelets) {
        if host.kubelet_chains(claim.backend.other())? == 0 {
            if let Some(decision) = claims::follow(host, claim)? {
                return Ok(decision);
            }
        }
    }
    // Nor do kubelet's chains in legacy matter, if the later steps choose legacy anyway.
    if host.kubelet_is_costly_in_legacy() == Ok(true) && host.kubelet_chains(Nft)? == 0 {
        let decision = after_kubelet(host, cached.clone()?)?;
        if decision.backend == Legacy {
            let claim = decision.claim.map(|claim| Claim { source: Source::Unsearched, ..claim });
            return Ok(Decision { claim, ..decision });
        }
    }
    let Some(decision) = kubelet(host)? else { return after_kubelet(host, cached.clone()?) };
    let other = decision.backend.other();
    let moves = known.is_some_and(|claim| claim.backend == other);
    // If the other backend cannot be read, it may hold rules.
    let leaves_rules_behind = moves && host.is_empty(other) != Ok(true);
    Ok(Decision { leaves_rules_behind, ..decision })
}

/// Step 2: the backend that holds more of kubelet's chains.
fn kubelet(host: &impl Evidence) -> Probed<Option<Decision>> {
    let in_nft = host.kubelet_chains(Nft)?;
    let (backend, doubt) = match host.kubelet_chains(Legacy) {
        Ok(0) if in_nft == 0 => return Ok(None),
        Ok(in_legacy) => match more(in_legacy, in_nft) {
            Some(backend) => (backend, doubt_of_view(host)?),
            // Without a link it goes to nft, as other wrappers on the node do.
            None => {
                let link = host.host_link()?;
                (link.unwrap_or(Nft), Some(Doubt::Tie { follows_link: link.is_some() }))
            }
        },
        // Legacy cannot hold more than all of the chains, and a tie would go to nft too.
        Err(_) if in_nft == ALL_OF_KUBELETS && host.host_link()? != Some(Legacy) => {
            (Nft, Some(Doubt::PartialView))
        }
        Err(error) => return Err(error),
    };
    let confidence = if doubt.is_some() { Inferred } else { Observed };
    let claim = Some(Claim { backend, source: Source::Kubelet, confidence });
    Ok(Some(Decision { doubt, claim, ..Decision::new(backend, Reason::Kubelet, confidence) }))
}

/// Steps 3 to 7: the cached claim, the rules, and last a guess.
fn after_kubelet(host: &impl Evidence, cached: Option<Claim>) -> Probed<Decision> {
    if let Some(decision) = cached.map(|claim| claims::follow(host, claim)).transpose()?.flatten() {
        return Ok(decision);
    }
    let decision = rules::weigh(host)?.map_or_else(|| guess::guess(host), Ok)?;
    let Decision { backend, confidence, .. } = decision;
    let source = match confidence == Guess && host.is_empty(backend)? {
        true => Source::Guess,
        false => Source::Rules { seen: host.now()? },
    };
    Ok(Decision { claim: Some(Claim { backend, source, confidence }), ..decision })
}

fn doubt_of_view(host: &impl Evidence) -> Probed<Option<Doubt>> {
    Ok(host.legacy_is_hidden()?.then_some(Doubt::PartialView))
}

/// The backend that has more of something.
fn more<T: Ord>(legacy: T, nft: T) -> Option<Backend> {
    match legacy.cmp(&nft) {
        Ordering::Greater => Some(Legacy),
        Ordering::Less => Some(Nft),
        Ordering::Equal => None,
    }
}
