//! One case for each rule of the policy.

use iptables_shim::decide::{self, Decision, View, decide};
use iptables_shim::model::Backend::{Legacy, Nft};
use iptables_shim::model::Confidence::{Guess, Inferred, Observed};
use iptables_shim::model::{Basis, Claim, Lack};

use super::fake::{Fake, ProbeFailed};

const NO_CORE: Option<Lack> = Some(Lack::Core("core"));
const NO_NAT: Option<Lack> = Some(Lack::Part("nat"));
const NO_IPV6: Option<Lack> = Some(Lack::Ipv6("ip6_tables"));

type Change = fn(&mut Fake);

fn describe(decision: Result<Decision, ProbeFailed>) -> String {
    decision.map_or("error".into(), |decision| {
        format!("{} {} {}", decision.backend, decision.reason, decision.confidence.name())
    })
}

/// Makes a call after each change but the last. Returns the host after the last, and the cache.
fn history(changes: &[Change]) -> (Fake, Option<Claim>) {
    let (mut host, mut cached) = (Fake::default(), None);
    let (last, earlier) = changes.split_last().unwrap();
    for change in earlier {
        change(&mut host);
        cached = decide(&host, cached).unwrap().claim.or(cached);
    }
    host.trials.take();
    last(&mut host);
    (host, cached)
}

/// Each history ends with a call that has this backend, reason and confidence.
#[track_caller]
fn check(cases: &[(&[Change], &str)]) {
    for (index, &(changes, wanted)) in cases.iter().enumerate() {
        let (host, cached) = history(changes);
        assert_eq!(describe(decide(&host, cached)), wanted, "case {index}: {host:?} {cached:?}");
    }
}

fn flush_legacy(host: &mut Fake) {
    host.legacy = Default::default();
}

#[test]
#[rustfmt::skip]
fn each_step_overrules_the_ones_after_it() {
    check(&[
        (&[|h| { h.legacy.kubelet = 2; h.nft.kubelet = 1; h.nft.daemon = true }], "legacy kubelet observed"),
        (&[|h| { h.legacy.kubelet = 4; h.nft.kubelet = 4; h.legacy.rules = 9 }], "nft kubelet inferred"),
        (&[|h| { h.legacy.kubelet = 4; h.nft.kubelet = 4; h.link = Some(Legacy) }], "legacy kubelet inferred"),
        (&[|h| { h.legacy.kubelet = 1; h.legacy.no_binary = true }], "legacy kubelet observed"),
        (&[|h| { h.legacy.daemon = true; h.nft.rules = 9 }], "legacy host-daemon observed"),
        (&[|h| { h.legacy.daemon = true; h.nft.rules = 9; h.link = Some(Nft) }], "legacy host-daemon inferred"),
        (&[|h| { h.legacy.rules = 16; h.nft.rules = 15; h.link = Some(Nft) }], "nft host-link inferred"),
        (&[|h| { h.legacy.rules = 1; h.link = Some(Legacy) }], "legacy host-link observed"),
        (&[|h| { h.legacy.rules = 20; h.link = Some(Nft) }], "nft host-link guess"),
        (&[|h| { h.legacy.drop_policy = true; h.link = Some(Nft) }], "legacy rule-count inferred"),
        (&[|h| { h.legacy.rules = 1; h.link = Some(Nft); h.nft.kernel_lacks = NO_NAT }], "legacy rule-count inferred"),
        (&[|h| { h.legacy.daemon = true; h.nft.daemon = true; h.legacy.rules = 1 }], "legacy rule-count inferred"),
        (&[|h| { h.nft.rules = 1; h.legacy.chains = 9 }], "nft rule-count inferred"),
        (&[|h| { h.legacy.chains = 2; h.nft.chains = 1 }], "legacy rule-count inferred"),
        (&[|h| { h.legacy.rules = 3; h.nft.rules = 3; h.legacy.chains = 1 }], "nft default guess"),
        (&[|h| { h.legacy.kubelet = 4; h.legacy.view = Some(View::Partial) }], "legacy kubelet inferred"),
        (&[|h| { h.nft.rules = 1; h.legacy.view = Some(View::Partial) }], "nft rule-count inferred"),
    ]);
}

#[test]
#[rustfmt::skip]
fn new_kubelet_chains_reopen_a_claim() {
    check(&[
        (&[|h| h.nft.rules = 9, |h| h.legacy.kubelet = 1], "legacy kubelet observed"),
        (&[|h| h.legacy.kubelet = 4, |h| { flush_legacy(h); h.nft.kubelet = 1 }], "nft kubelet observed"),
        (&[|h| h.legacy.kubelet = 2, |h| h.nft.kubelet = 2], "legacy kubelet inferred"),
        (&[|h| h.legacy.kubelet = 4, |h| { h.nft.kubelet = 4; h.link = Some(Nft) }], "nft kubelet inferred"),
        // A new sign that lost stays new.
        (&[|h| h.legacy.kubelet = 2, |h| h.nft.kubelet = 1, flush_legacy], "nft kubelet observed"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_switch_of_the_link_reopens_a_claim_and_a_first_sight_does_not() {
    check(&[
        (&[|h| { h.legacy.rules = 9; h.link = Some(Legacy) }, |h| h.link = Some(Nft)], "nft host-link guess"),
        (&[|h| h.legacy.rules = 9, |h| h.link = Some(Legacy), |h| { h.link = Some(Nft); h.nft.rules = 1 }], "nft host-link inferred"),
        (&[|h| h.legacy.rules = 9, |h| { h.link = Some(Nft); h.nft.rules = 1 }], "legacy remembered inferred"),
        (&[|h| { h.legacy.daemon = true; h.link = Some(Legacy) }, |h| h.link = Some(Nft)], "legacy host-daemon inferred"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_new_daemon_where_the_link_leads_reopens_a_claim() {
    check(&[
        (&[|h| h.legacy.daemon = true, |h| { h.link = Some(Nft); h.nft.daemon = true }], "nft host-link inferred"),
        (&[|h| h.nft.rules = 1, |h| h.legacy.daemon = true], "nft remembered inferred"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_empty_backend_reopens_its_claim_only_with_cause() {
    check(&[
        (&[|_| {}, |_| {}], "nft remembered guess"),
        (&[|_| {}, |h| h.legacy.rules = 1], "legacy rule-count observed"),
        (&[|_| {}, |h| { h.nft.rules = 1; h.legacy.rules = 9 }], "nft remembered inferred"),
        (&[|h| h.legacy.rules = 9, |h| { flush_legacy(h); h.nft.daemon = true }], "nft host-daemon observed"),
        (&[|h| h.legacy.rules = 9, |h| { flush_legacy(h); h.link = Some(Nft); h.nft.rules = 1 }], "nft host-link observed"),
        (&[|h| h.legacy.rules = 9, |h| { flush_legacy(h); h.link = Some(Nft) }], "legacy remembered inferred"),
        (&[|h| h.legacy.daemon = true, |h| { flush_legacy(h); h.nft.rules = 9 }], "legacy remembered inferred"),
        (&[|h| h.link = Some(Legacy), |h| { h.link = None; h.nft.rules = 9 }], "legacy remembered guess"),
        (&[|h| h.link = Some(Legacy), |h| h.legacy.caller_lacks = Some(Lack::NetRaw)], "nft default guess"),
        (&[|_| {}, |h| h.nft.no_binary = true], "legacy default guess"),
    ]);
}

#[test]
#[rustfmt::skip]
fn leftovers_are_no_new_evidence_until_they_have_gone_and_come_back() {
    let stale_hint: Change = |h| (h.legacy.kubelet, h.nft.kubelet) = (4, 1);
    let stale_daemon: Change = |h| (h.legacy.kubelet, h.nft.daemon) = (4, true);
    check(&[
        (&[stale_hint, flush_legacy], "legacy remembered inferred"),
        (&[stale_hint, |h| { flush_legacy(h); h.nft.kubelet = 2 }], "nft kubelet observed"),
        (&[stale_hint, |h| h.nft.kubelet = 0, |h| { flush_legacy(h); h.nft.kubelet = 1 }], "nft kubelet observed"),
        (&[stale_daemon, flush_legacy], "legacy remembered inferred"),
        (&[stale_daemon, |h| h.nft.daemon = false, |h| { flush_legacy(h); h.nft.daemon = true }], "nft host-daemon observed"),
        // Nor is what an unread legacy turns out to hold.
        (&[|h| (h.nft.kubelet, h.legacy.view) = (4, Some(View::Unread)),
           |h| (h.nft.kubelet, h.legacy.kubelet, h.legacy.daemon) = (0, 1, true)], "nft remembered inferred"),
        // A partial view lowers nothing.
        (&[stale_hint, |h| (h.nft.kubelet, h.nft.view) = (0, Some(View::Nothing)),
           |h| { flush_legacy(h); (h.nft.kubelet, h.nft.view) = (1, None) }], "legacy remembered inferred"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_guess_prefers_what_the_host_shows_among_the_backends_that_work() {
    check(&[
        (&[|_| {}], "nft default guess"),
        (&[|h| { h.link = Some(Nft); h.firewalld = true; h.legacy.tables = 5 }], "nft host-link guess"),
        (&[|h| { h.firewalld = true; h.legacy.tables = 5; h.legacy_module = true }], "legacy firewalld guess"),
        (&[|h| { h.firewalld = true; h.legacy.tables = 4 }], "nft default guess"),
        (&[|h| { h.firewalld = true; h.legacy.tables = 5; h.nft.tables = 1 }], "nft default guess"),
        (&[|h| { h.legacy_module = true }], "legacy kernel guess"),
        (&[|h| { h.legacy_module = true; h.nft_compat = true }], "nft default guess"),
        (&[|h| { h.legacy_module = true; h.legacy.kernel_lacks = NO_NAT }], "nft default guess"),
        (&[|h| { h.legacy_module = true; h.legacy.kernel_lacks = NO_IPV6 }], "nft default guess"),
        (&[|h| { h.legacy_module = true; h.legacy.kernel_lacks = NO_IPV6; h.nft.kernel_lacks = NO_NAT }], "legacy kernel guess"),
        (&[|h| { h.link = Some(Legacy); h.legacy.caller_lacks = Some(Lack::Lock) }], "nft default guess"),
        (&[|h| { h.link = Some(Nft); h.nft.kernel_lacks = NO_NAT }], "legacy kernel guess"),
        (&[|h| { h.nft.kernel_lacks = NO_NAT; h.legacy.kernel_lacks = NO_NAT }], "nft default guess"),
        (&[|h| { h.nft.kernel_lacks = NO_CORE; h.legacy.kernel_lacks = NO_NAT }], "legacy kernel guess"),
        (&[|h| { h.nft.kernel_lacks = NO_CORE; h.legacy.kernel_lacks = NO_CORE }], "nft default guess"),
        (&[|h| { h.nft.kernel_lacks = NO_CORE; h.legacy.no_binary = true }], "nft default guess"),
        (&[|h| { h.legacy_module = true; h.legacy.no_binary = true }], "nft default guess"),
        (&[|h| { h.legacy_module = true; h.legacy.no_binary = true; h.nft.no_binary = true }], "legacy kernel guess"),
        (&[|h| { h.nft.no_binary = true }], "legacy default guess"),
    ]);
}

#[test]
fn only_a_first_guess_tries_a_backend_and_the_preferred_one_first() {
    let trials = |changes: &[Change]| {
        let (host, cached) = history(changes);
        decide(&host, cached).unwrap();
        host.trials.into_inner()
    };
    assert_eq!(trials(&[|h| h.legacy.rules = 1]), []);
    assert_eq!(trials(&[|_| {}, |_| {}]), []);
    assert_eq!(trials(&[|h| h.link = Some(Nft), |_| {}]), []);
    assert_eq!(trials(&[|h| h.legacy_module = true]), [Legacy]);
    assert_eq!(trials(&[|h| h.nft.kernel_lacks = NO_NAT]), [Nft, Legacy]);
}

#[test]
#[rustfmt::skip]
fn a_backend_is_left_unasked_where_it_cannot_change_the_answer() {
    check(&[
        (&[|h| h.legacy.kubelet = 4, |h| h.nft.is_broken = true], "legacy remembered inferred"),
        (&[|h| h.legacy.kubelet = 2, |h| h.nft.is_broken = true], "error"),
        (&[|h| h.nft.kubelet = 4, |h| h.legacy.is_broken = true], "nft remembered inferred"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_failed_probe_is_never_taken_for_nothing() {
    let outcome = |changes: &[Change]| {
        let (host, cached) = history(changes);
        assert_eq!(decide(&host, cached), Err(ProbeFailed));
        decide::after_failure(&host, cached).map(|decision| decision.backend)
    };
    assert_eq!(outcome(&[|h| (h.legacy.is_broken, h.nft.rules) = (true, 9)]), None);
    assert_eq!(outcome(&[|h| (h.nft.is_broken, h.legacy.kubelet) = (true, 1)]), None);
    assert_eq!(outcome(&[|h| (h.legacy.is_broken, h.nft.kubelet) = (true, 4)]), Some(Nft));
    assert_eq!(outcome(&[|h| (h.legacy.is_broken, h.nft.kubelet, h.link) = (true, 4, Some(Legacy))]), None);
    assert_eq!(outcome(&[|h| h.legacy.rules = 1, |h| h.nft.is_broken = true]), Some(Legacy));
    assert_eq!(outcome(&[|h| h.legacy_module = true, |h| h.nft.is_broken = true]), None);
}

#[test]
fn a_caller_that_cannot_see_the_claims_backend_moves_nobody_else() {
    let blind: Change = |h| {
        h.nft = Default::default();
        (h.nft.view, h.nft.caller_lacks) = (Some(View::Nothing), Some(Lack::Socket));
    };
    let (host, cached) = history(&[|_| {}, blind]);
    let decision = decide(&host, cached).unwrap();
    assert_eq!((decision.backend, decision.claim), (Legacy, None));

    assert_eq!(decide(&history(&[blind]).0, None).unwrap().claim, None);

    let (mut host, cached) = history(&[|h| h.nft.rules = 1, blind]);
    host.legacy.daemon = true;
    assert_eq!(decide(&host, cached).unwrap().backend, Nft);
}

#[test]
#[rustfmt::skip]
fn a_pin_never_rests_on_weak_evidence() {
    let pin = |changes: &[Change]| {
        let (host, cached) = history(changes);
        let live = decide::live(&host, cached).unwrap();
        live.may_be_pinned().then_some(live.backend)
    };
    assert_eq!(pin(&[|_| {}]), None);
    assert_eq!(pin(&[|h| h.legacy.rules = 1, |_| {}]), Some(Legacy));
    assert_eq!(pin(&[|h| h.legacy.rules = 1, flush_legacy]), None);
    assert_eq!(pin(&[|h| h.legacy.rules = 1, |h| h.nft.rules = 9]), None);
    assert_eq!(pin(&[|h| h.legacy.rules = 1, |h| h.nft.daemon = true]), Some(Nft));
    assert_eq!(pin(&[|h| h.legacy.kubelet = 4, |h| { flush_legacy(h); h.nft.rules = 9 }]), Some(Legacy));
    assert_eq!(pin(&[|h| (h.legacy.kubelet, h.nft.kubelet) = (4, 1), flush_legacy]), Some(Legacy));
    assert_eq!(pin(&[|h| (h.legacy.kubelet, h.nft.kubelet) = (4, 4)]), None);
    assert_eq!(pin(&[|h| (h.legacy.kubelet, h.nft.kubelet) = (4, 4), |h| *h = Fake::default()]), None);
    assert_eq!(pin(&[|h| (h.nft.kubelet, h.legacy.view) = (4, Some(View::Partial))]), None);
}

#[test]
fn a_doubt_ends_when_a_call_sees_kubelets_chains_in_one_backend_alone() {
    let partial: Change = |h| (h.legacy.kubelet, h.legacy.view) = (4, Some(View::Partial));
    let confidence = |changes: &[Change]| history(changes).1.unwrap().confidence;
    assert_eq!(confidence(&[partial, |h| h.nft.is_broken = true, |_| {}]), Inferred);
    assert_eq!(confidence(&[partial, |h| h.legacy.view = None, |_| {}]), Observed);
}

#[test]
fn the_claim_keeps_the_best_ground_and_confidence_that_a_call_has_seen() {
    let steps: [(Change, _); 5] = [
        (|_| {}, (Basis::Guess, Guess)),
        (|h| h.link = Some(Nft), (Basis::Link, Guess)),
        (|h| h.nft.rules = 1, (Basis::Rules, Inferred)),
        (|h| h.nft.kubelet = 4, (Basis::Kubelet, Observed)),
        (|h| *h = Fake::default(), (Basis::Kubelet, Observed)),
    ];
    let (mut host, mut claim) = (Fake::default(), None);
    for (change, wanted) in steps {
        change(&mut host);
        claim = decide(&host, claim).unwrap().claim;
        assert_eq!(claim.map(|claim| (claim.basis, claim.confidence)), Some(wanted));
    }
}
