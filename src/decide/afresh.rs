//! Deciding afresh: the detection order. The first step that separates the backends decides.

use std::cmp::Ordering;

use super::{Decision, Doubt, Evidence, Fact, Reason, View, guess};
use crate::model::Backend::{Legacy, Nft};
use crate::model::Confidence::{Guess, Inferred, Observed};
use crate::model::{Backend, Basis, Claim};

/// `claim` is the one that has been reopened, if any. It only breaks ties.
pub fn decide_afresh<H: Evidence>(host: &H, claim: Option<Claim>) -> Fact<Decision, H> {
    by_kubelet(host, claim)?.map_or_else(|| by_daemon(host, claim), Ok)
}

/// The backend that holds more of kubelet's chains. `None` if neither holds any.
pub fn by_kubelet<H: Evidence>(host: &H, claim: Option<Claim>) -> Fact<Option<Decision>, H> {
    let in_legacy = host.kubelet_chains(Legacy)?;
    let in_nft = host.kubelet_chains(Nft)?;
    let (backend, doubt) = match more(in_legacy, in_nft) {
        Some(backend) => (backend, doubt_of_view(host)?),
        None if in_nft == 0 => return Ok(None),
        // Last comes nft, which the other wrappers on a node choose too.
        None => {
            let link = host.host_link()?;
            let backend = link.or(claim.map(|claim| claim.backend)).unwrap_or(Nft);
            (backend, Some(Doubt::Tie { follows_link: link.is_some() }))
        }
    };
    let confidence = if doubt.is_some() { Inferred } else { Observed };
    Ok(Some(Decision { doubt, ..Decision::new(backend, Reason::Kubelet, confidence) }))
}

/// The backend that alone holds a host daemon's marker chain, or else the later steps.
fn by_daemon<H: Evidence>(host: &H, claim: Option<Claim>) -> Fact<Decision, H> {
    match more(host.has_daemon(Legacy)?, host.has_daemon(Nft)?) {
        Some(backend) => from_rules(host, backend, Reason::HostDaemon),
        None => by_link_or_count(host, claim),
    }
}

/// The host's link, then the rule count, then the reopened claim, and last a guess.
fn by_link_or_count<H: Evidence>(host: &H, claim: Option<Claim>) -> Fact<Decision, H> {
    let mut unusable = None;
    if let Some(linked) = host.host_link()? {
        if !host.is_empty(linked)? {
            return from_rules(host, linked, Reason::HostLink);
        }
        // A DROP policy is the host's own firewall: ferm calls legacy by name, whatever the link says.
        if !host.has_drop_policy(linked.other())? {
            match guess::cause_to_pass_over(host, linked)? {
                None => return Ok(Decision::new(linked, Reason::HostLink, Guess)),
                Some(lack) => unusable = Some(guess::passing_over(linked, lack)),
            }
        }
    }
    if let Some(backend) = by_count(host)? {
        let passed_over = unusable.and_then(|decision| decision.passed_over);
        return Ok(Decision { passed_over, ..from_rules(host, backend, Reason::RuleCount)? });
    }
    if let Some(decision) = unusable {
        return Ok(decision);
    }
    let Some(claim) = claim else { return guess::guess(host) };
    let still_serves = claim.basis >= Basis::Rules || guess::caller_can_use(host, claim.backend)?;
    if still_serves { Ok(Decision::recall(claim)) } else { guess::guess(host) }
}

/// The backend with more rules or, if neither has any, more user chains.
fn by_count<H: Evidence>(host: &H) -> Fact<Option<Backend>, H> {
    let uses_legacy = !host.is_empty(Legacy)?;
    let uses_nft = !host.is_empty(Nft)?;
    if !(uses_legacy && uses_nft) {
        return Ok(more(uses_legacy, uses_nft));
    }
    Ok(match host.rule_counts()? {
        [0, 0] => more(host.user_chains(Legacy)?, host.user_chains(Nft)?),
        [in_legacy, in_nft] => more(in_legacy, in_nft),
    })
}

/// The decision for a backend that is not empty. It is observed if a daemon or an empty rival leaves
/// no choice, both backends are in view, and the host's link does not contradict it.
fn from_rules<H: Evidence>(host: &H, backend: Backend, reason: Reason) -> Fact<Decision, H> {
    let doubt = doubt_of_view(host)?;
    let is_observed = doubt.is_none()
        && host.host_link()? != Some(backend.other())
        && (reason == Reason::HostDaemon || host.is_empty(backend.other())?);
    let confidence = if is_observed { Observed } else { Inferred };
    Ok(Decision { doubt, ..Decision::new(backend, reason, confidence) })
}

pub fn sees_both<H: Evidence>(host: &H) -> Fact<bool, H> {
    Ok(host.view(Legacy)? == View::Whole && host.view(Nft)? == View::Whole)
}

fn doubt_of_view<H: Evidence>(host: &H) -> Fact<Option<Doubt>, H> {
    Ok((!sees_both(host)?).then_some(Doubt::PartialView))
}

/// The backend that has more of something.
fn more<T: Ord>(legacy: T, nft: T) -> Option<Backend> {
    match legacy.cmp(&nft) {
        Ordering::Greater => Some(Legacy),
        Ordering::Less => Some(Nft),
        Ordering::Equal => None,
    }
}
