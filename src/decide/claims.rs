//! When a claim is reopened, and how it is made and kept up to date.
//!
//! Every later call runs this, so it asks for a fact only if that could change the decision or the claim.

use super::{Decision, Evidence, Fact, Reason, View, afresh, guess};
use crate::model::Backend::Nft;
use crate::model::Confidence::{Inferred, Observed};
use crate::model::{Backend, Basis, Claim, Signs};

/// Whether the claim stands as it is, as on the usual call on a Kubernetes node. Its basis and its
/// confidence cannot rise, it has no leftovers to lower, and the other backend cannot win: that could
/// at best tie on kubelet's chains, and only the host's link could give it the tie.
pub fn is_settled<H: Evidence>(host: &H, claim: Claim) -> Fact<bool, H> {
    let own = claim.backend;
    Ok(claim.basis == Basis::Kubelet
        && claim.leftovers == Signs::default()
        && (claim.confidence == Observed || host.view(own)? != View::Whole)
        && host.host_link()? != Some(own.other())
        && host.is_safe_from_kubelet(own)?
        && !host.is_empty_beside_daemon(own)?)
}

/// Whether there is new evidence that the host uses the other backend. Time, plain rules in the other
/// backend, and evidence that goes away are none.
pub fn is_reopened<H: Evidence>(host: &H, claim: Claim) -> Fact<bool, H> {
    let own = claim.backend;
    let other = claim.backend.other();
    let link_leads_away = host.host_link()? == Some(other);
    let daemon_would_be_new = !claim.leftovers.daemon;

    // 1. Kubelet has made chains in the other backend.
    let in_other = host.kubelet_chains(other)?;
    if in_other > claim.leftovers.kubelet {
        return Ok(true);
    }
    // While kubelet's chains name nft, deciding afresh would end there, whatever daemon legacy holds.
    if link_leads_away && own == Nft && host.kubelet_chains(own)? > in_other {
        return Ok(false);
    }
    // 2. The host has switched its link. A first sight of the link is no switch.
    if link_leads_away && claim.agreed {
        return Ok(true);
    }
    // 3. A daemon has started where the host's link leads.
    if link_leads_away && daemon_would_be_new && host.has_daemon(other)? {
        return Ok(true);
    }
    // 4. The claim's backend is empty, so a move strands no rule, and something speaks against it.
    if claim.basis == Basis::Guess
        || claim.basis == Basis::Link && !guess::caller_can_use(host, own)?
    {
        return host.is_empty(own);
    }
    let is_deserted = if link_leads_away {
        host.is_empty(own)? && !host.is_empty(other)?
    } else {
        daemon_would_be_new && host.is_empty_beside_daemon(own)?
    };
    // A backend that the caller cannot see only looks empty.
    Ok(is_deserted && host.view(own)? != View::Nothing)
}

/// The claim for a decision that no earlier call has made.
pub fn make<H: Evidence>(host: &H, decision: Decision) -> Fact<Claim, H> {
    let Decision { backend, confidence, .. } = decision;
    let basis = match decision.reason {
        Reason::Kubelet => Basis::Kubelet,
        Reason::HostDaemon | Reason::RuleCount => Basis::Rules,
        _ if host.is_empty(backend)? => Basis::Guess,
        _ => Basis::Rules,
    };
    let leftovers = leftovers_in(host, backend.other())?;
    note_link(host, Claim { backend, basis, agreed: false, leftovers, confidence })
}

/// The signs in the backend that a claim does not name. If the caller has left that backend unread,
/// all that could be there without changing the decision is assumed, so that a first sight of it is no news.
fn leftovers_in<H: Evidence>(host: &H, backend: Backend) -> Fact<Signs, H> {
    if host.view(backend)? == View::Unread {
        let kubelet = host.kubelet_chains(backend.other())?.saturating_sub(1);
        return Ok(Signs { kubelet, daemon: true });
    }
    Ok(Signs { kubelet: host.kubelet_chains(backend)?, daemon: host.has_daemon(backend)? })
}

/// The claim after a call that stays with it: its basis may rise, and its leftovers may fall.
pub fn renew<H: Evidence>(host: &H, claim: Claim) -> Fact<Claim, H> {
    let own = claim.backend;
    let other = claim.backend.other();
    let mut claim = note_link(host, claim)?;

    let in_other = host.kubelet_chains(other)?;
    let is_not_yet_certain =
        (claim.basis, claim.confidence, in_other) != (Basis::Kubelet, Observed, 0);
    if is_not_yet_certain && host.kubelet_chains(own)? > 0 {
        let is_clear = host.kubelet_chains(own)? > in_other && afresh::sees_both(host)?;
        claim.basis = Basis::Kubelet;
        claim.confidence = if is_clear { Observed } else { Inferred };
    } else if claim.basis < Basis::Rules && !host.is_empty(own)? {
        (claim.basis, claim.confidence) = (Basis::Rules, Inferred);
    }

    if claim.leftovers != Signs::default() && host.view(other)? == View::Whole {
        let Signs { kubelet, daemon } = claim.leftovers;
        claim.leftovers.kubelet = kubelet.min(in_other);
        claim.leftovers.daemon = daemon && host.has_daemon(other)?;
    }
    Ok(claim)
}

/// Records that the host's link leads to the claim's backend, if it does.
pub fn note_link<H: Evidence>(host: &H, claim: Claim) -> Fact<Claim, H> {
    Ok(match host.host_link()? == Some(claim.backend) {
        true => Claim { agreed: true, basis: claim.basis.max(Basis::Link), ..claim },
        false => claim,
    })
}
