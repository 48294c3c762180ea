//! When a claim is reopened, and how it is made and kept up to date.
//!
//! Every later call runs this, so each condition asks for the cheapest fact first.

use super::decision::{Decision, Reason};
use super::evidence::{Evidence, Fact, View};
use super::{afresh, guess};
use crate::model::backend::Backend::{self, Legacy, Nft};
use crate::model::claim::Confidence::{Inferred, Observed};
use crate::model::claim::{Basis, Claim, Signs};
use crate::model::markers::{ALL_OF_KUBELETS, DAEMONS, KUBELET};

/// A shortcut for the usual call on a Kubernetes node. While the claim's backend holds all of kubelet's
/// chains, the other can at best tie, and only the host's link could give it that tie. With no leftovers
/// to lower, the other need not be asked at all.
///
/// That matters most on a legacy node, since closing a netlink socket waits for any nft commit.
pub fn is_settled<H: Evidence>(host: &H, claim: Claim) -> Fact<bool, H> {
    if claim.basis != Basis::Kubelet || claim.leftovers != Signs::default() {
        return Ok(false);
    }
    let cheaper = if host.legacy_is_long(KUBELET)? { Nft } else { Legacy };
    Ok(claim.backend == cheaper
        && host.host_link()? != Some(claim.backend.other())
        && host.kubelet_chains(claim.backend)? == ALL_OF_KUBELETS)
}

/// Whether there is new evidence that the host uses the other backend. Time, plain rules in the other
/// backend, and evidence that goes away are none.
pub fn is_reopened<H: Evidence>(host: &H, claim: Claim) -> Fact<bool, H> {
    let (own, other) = (claim.backend, claim.backend.other());
    let link_leads_away = host.host_link()? == Some(other);
    let has_new_daemon = || Ok(!claim.leftovers.daemon && host.has_daemon(other)?);

    // 1. Kubelet has made chains in the other backend.
    if host.kubelet_chains(other)? > claim.leftovers.kubelet {
        return Ok(true);
    }
    // 2. The host has switched its link. A first sight of the link is no switch.
    if link_leads_away && claim.agreed {
        return Ok(true);
    }
    // 3. A daemon has started where the host's link leads.
    if link_leads_away && has_new_daemon()? {
        return Ok(true);
    }
    // 4. The claim's backend is empty, so a move strands no rule, and something speaks against it.
    if claim.basis == Basis::Guess
        || claim.basis == Basis::Link && !guess::caller_can_use(host, own)?
    {
        return host.is_empty(own);
    }
    let is_empty = || Ok(host.is_empty(own)? && host.view(own)? != View::Nothing);
    if link_leads_away {
        Ok(is_empty()? && !host.is_empty(other)?)
    } else if other == Legacy && host.legacy_is_long(DAEMONS)? {
        Ok(is_empty()? && has_new_daemon()?)
    } else {
        Ok(has_new_daemon()? && is_empty()?)
    }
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

/// Takes over an older release's claim as if it were made now, so that an upgrade moves nobody. If
/// kubelet's chains name the other backend they stay new, since that release would follow them too.
pub fn adopt<H: Evidence>(host: &H, claim: Claim) -> Fact<Claim, H> {
    let mut leftovers = leftovers_in(host, claim.backend.other())?;
    if leftovers.kubelet > 0 && leftovers.kubelet > host.kubelet_chains(claim.backend)? {
        leftovers.kubelet = 0;
    }
    Ok(Claim { leftovers, ..claim })
}

/// A legacy table that is too large to search is taken to hold a daemon's chain, so that none counts
/// as new. `renew` corrects that once the table is short.
fn leftovers_in<H: Evidence>(host: &H, backend: Backend) -> Fact<Signs, H> {
    let daemon = backend == Legacy && host.legacy_is_deep(DAEMONS)? || host.has_daemon(backend)?;
    Ok(Signs { kubelet: host.kubelet_chains(backend)?, daemon })
}

/// The claim after a call that stays with it: its basis may rise, and its leftovers may fall.
pub fn renew<H: Evidence>(host: &H, claim: Claim) -> Fact<Claim, H> {
    let (own, other) = (claim.backend, claim.backend.other());
    // Searching a long legacy table on every call would cost more than this bookkeeping is worth.
    let is_cheap = |backend, markers| Ok(backend == Nft || !host.legacy_is_long(markers)?);
    let mut claim = note_link(host, claim)?;

    let in_other = host.kubelet_chains(other)?;
    let can_change = (claim.basis, claim.confidence, in_other) != (Basis::Kubelet, Observed, 0);
    if can_change && is_cheap(own, KUBELET)? && host.kubelet_chains(own)? > 0 {
        let is_clear = host.kubelet_chains(own)? > in_other && afresh::sees_both(host)?;
        claim.basis = Basis::Kubelet;
        claim.confidence = if is_clear { Observed } else { Inferred };
    } else if claim.basis < Basis::Rules && !host.is_empty(own)? {
        (claim.basis, claim.confidence) = (Basis::Rules, Inferred);
    }

    if claim.leftovers != Signs::default() && host.view(other)? == View::Whole {
        let Signs { kubelet, daemon } = claim.leftovers;
        claim.leftovers.kubelet = kubelet.min(in_other);
        claim.leftovers.daemon =
            daemon && (!is_cheap(other, DAEMONS)? || host.has_daemon(other)?);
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
