//! When a claim is reopened, and how it is made and kept up to date.
//!
//! Every later call runs this, so each condition asks for the cheapest fact first.

use super::{Decision, Evidence, Fact, Reason, View, afresh, guess};
use crate::model::Backend::{Legacy, Nft};
use crate::model::Confidence::{Inferred, Observed};
use crate::model::markers::{ALL_OF_KUBELETS, DAEMONS, KUBELET, Marker};
use crate::model::{Backend, Basis, Claim, Signs};

/// A shortcut for the usual call on a Kubernetes node. While the claim's backend holds all of kubelet's
/// chains, the other can at best tie, and only the host's link could give it that tie. With no leftovers
/// to lower, the other need not be asked at all.
///
/// It is used only where the claim's backend is the cheaper one to ask. That is usually legacy, since
/// closing a netlink socket waits for any nft commit.
pub fn is_settled<H: Evidence>(host: &H, claim: Claim) -> Fact<bool, H> {
    if claim.basis != Basis::Kubelet || claim.leftovers != Signs::default() {
        return Ok(false);
    }
    let cheaper = if host.legacy_search_is_slow(KUBELET)? { Nft } else { Legacy };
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
    let in_other = host.kubelet_chains(other)?;
    if in_other > claim.leftovers.kubelet {
        return Ok(true);
    }
    // While kubelet's chains name the claim's backend, deciding afresh would end there. So do not search
    // for a daemon, which can be slow.
    if link_leads_away && is_cheap(host, own, KUBELET)? && host.kubelet_chains(own)? > in_other {
        return Ok(false);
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
    // Where the search for a daemon is cheap, it spares the question of whether the backend is empty.
    if !link_leads_away && is_cheap(host, other, DAEMONS)? && !has_new_daemon()? {
        return Ok(false);
    }
    Ok(host.is_empty(own)?
        && host.view(own)? != View::Nothing
        && (link_leads_away && !host.is_empty(other)? || has_new_daemon()?))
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

/// The signs in the backend that a claim does not name. Where they have not been searched for, all that
/// could be there without changing the decision is assumed, so that a first sight of it is not taken for news.
fn leftovers_in<H: Evidence>(host: &H, backend: Backend) -> Fact<Signs, H> {
    if host.view(backend)? == View::Unread {
        let kubelet = host.kubelet_chains(backend.other())?.saturating_sub(1);
        return Ok(Signs { kubelet, daemon: true });
    }
    let daemon =
        backend == Legacy && host.legacy_search_copies_all(DAEMONS)? || host.has_daemon(backend)?;
    Ok(Signs { kubelet: host.kubelet_chains(backend)?, daemon })
}

fn is_cheap<H: Evidence>(host: &H, backend: Backend, markers: &'static [Marker]) -> Fact<bool, H> {
    Ok(backend == Nft || !host.legacy_search_is_slow(markers)?)
}

/// The claim after a call that stays with it: its basis may rise, and its leftovers may fall. This
/// bookkeeping is skipped where it would search a long legacy table on every call.
pub fn renew<H: Evidence>(host: &H, claim: Claim) -> Fact<Claim, H> {
    let (own, other) = (claim.backend, claim.backend.other());
    let mut claim = note_link(host, claim)?;

    let in_other = host.kubelet_chains(other)?;
    let is_not_yet_certain =
        (claim.basis, claim.confidence, in_other) != (Basis::Kubelet, Observed, 0);
    if is_not_yet_certain && is_cheap(host, own, KUBELET)? && host.kubelet_chains(own)? > 0 {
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
            daemon && (!is_cheap(host, other, DAEMONS)? || host.has_daemon(other)?);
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
