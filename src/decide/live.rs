//! The decision as `explain`, `pin` and `doctor` need it.

use super::afresh::{by_kubelet, decide_afresh};
use super::{Decision, Doubt, Evidence, Fact, Reason, decide};
use crate::model::{Basis, Claim, Confidence};

/// Where the next call goes. A call follows its claim without asking why it is right, so this also
/// says when kubelet's chains still name that backend.
pub fn explained<H: Evidence>(host: &H, cached: Option<Claim>) -> Fact<Decision, H> {
    let next = decide(host, cached)?;
    let Ok(Some(kubelets)) = by_kubelet(host, next.claim) else { return Ok(next) };
    let Decision { claim, leaves_rules_behind, .. } = next;
    let agrees = kubelets.backend == next.backend;
    Ok(if agrees { Decision { claim, leaves_rules_behind, ..kubelets } } else { next })
}

/// The backend that the host uses, even if the claim keeps calls in the other one.
pub fn live<H: Evidence>(host: &H, cached: Option<Claim>) -> Fact<Decision, H> {
    let next = explained(host, cached)?;
    let Some(claim) = next.claim.filter(|_| next.reason != Reason::Kubelet && cached.is_some())
    else {
        return Ok(Decision { claim: None, ..next });
    };
    // A firewall reload removes kubelet's chains for up to a minute, and may leave stale ones in the other backend.
    if claim.basis == Basis::Kubelet {
        return Ok(Decision::recall(claim));
    }
    let afresh = decide_afresh(host, Some(claim))?;
    let rests_on_little = match afresh.reason {
        Reason::Remembered => Some(Doubt::OnlyTheClaim),
        Reason::RuleCount if afresh.backend != claim.backend => Some(Doubt::OnlyPlainRules),
        _ => return Ok(afresh),
    };
    let confidence = afresh.confidence.min(Confidence::Inferred);
    Ok(Decision { confidence, doubt: afresh.doubt.or(rests_on_little), ..afresh })
}
