//! All policy: which backend a call goes to, how sure that is, and what the cache keeps.
//!
//! `decide` is a pure function of the evidence and the cached claim. It does no I/O and has no clock.
//! `docs/choice.md` gives the same rules in prose, and `tests/decision/` judges them.

mod afresh;
mod claims;
mod decision;
mod evidence;
mod guess;
mod live;

use crate::model::Backend::{Legacy, Nft};
use crate::model::Confidence::{Guess, Inferred};
use crate::model::markers::ALL_OF_KUBELETS;
use crate::model::{Basis, Claim, Lack};
use afresh::decide_afresh;
pub use decision::{Decision, Doubt, Reason};
pub use evidence::{Evidence, Fact, View};
pub use live::{explained, live};

/// Where the next call goes. It follows the cached claim, unless there is none or new evidence
/// reopens it. Then it decides afresh.
pub fn decide<H: Evidence>(host: &H, cached: Option<Claim>) -> Fact<Decision, H> {
    let Some(claim) = cached else { return with_new_claim(host, decide_afresh(host, None)?) };
    if claims::is_settled(host, claim)? {
        let claim = claims::note_link(host, claim)?;
        return Ok(Decision { claim: Some(claim), ..Decision::recall(claim) });
    }
    let afresh = match claims::is_reopened(host, claim)? {
        true => Some(decide_afresh(host, Some(claim))?),
        false => None,
    };
    if let Some(decision) = afresh.filter(|decision| decision.backend != claim.backend) {
        let decision = with_new_claim(host, decision)?;
        let leaves_rules_behind = !host.is_empty(claim.backend)?;
        return Ok(Decision { leaves_rules_behind, ..decision });
    }
    let claim = claims::renew(host, claim)?;
    let recalled = Decision::recall(claim);
    let decision = afresh.filter(|afresh| afresh.confidence >= recalled.confidence);
    Ok(Decision { claim: Some(claim), ..decision.unwrap_or(recalled) })
}

/// A caller that cannot see the other backend decides only for itself, since others may have rules there.
fn with_new_claim<H: Evidence>(host: &H, decision: Decision) -> Fact<Decision, H> {
    if host.view(decision.backend.other())? == View::Nothing {
        return Ok(decision);
    }
    Ok(Decision { claim: Some(claims::make(host, decision)?), ..decision })
}

/// Where a call goes once a probe has failed for good. The caller can write rules, so a wrong backend
/// would do harm. `None` means that the call must fail.
pub fn after_failure<H: Evidence>(host: &H, claim: Option<Claim>) -> Option<Decision> {
    if let Some(claim) = claim.filter(|claim| claim.basis >= Basis::Rules) {
        return Some(Decision::recall(claim));
    }
    // Whatever legacy holds, it cannot beat all of kubelet's chains unless the link leads there.
    let nft_wins =
        host.kubelet_chains(Nft).ok()? == ALL_OF_KUBELETS && host.host_link().ok()? != Some(Legacy);
    let doubt = Some(Doubt::PartialView);
    nft_wins.then_some(Decision { doubt, ..Decision::new(Nft, Reason::Kubelet, Inferred) })
}

/// Where a call goes that lacks CAP_NET_ADMIN. It can neither probe nor write a rule, so a wrong
/// backend does no harm, and `iptables --version` should still work.
pub fn without_privilege<H: Evidence>(host: &H, claim: Option<Claim>) -> Decision {
    let (backend, reason) = match (claim, host.host_link()) {
        (Some(claim), _) => return Decision::recall(claim),
        (_, Ok(Some(backend))) => (backend, Reason::HostLink),
        _ => guess::preference_by_modules(host).unwrap_or((Nft, Reason::Default)),
    };
    match guess::has_only_binary(host, backend.other()).unwrap_or(false) {
        true => guess::passing_over(backend, Lack::Binary),
        false => Decision::new(backend, reason, Guess),
    }
}

/// Whether a mistyped `IPTABLES_SHIM_HOST_ROOT` should fail this call. It does only where the host's
/// link could have settled a first call's tie or guess. Elsewhere it counts as a link that is not visible.
pub fn bad_host_root_is_fatal(decision: Decision, claim: Option<Claim>) -> bool {
    claim.is_none()
        && (decision.confidence == Guess || matches!(decision.doubt, Some(Doubt::Tie { .. })))
}
