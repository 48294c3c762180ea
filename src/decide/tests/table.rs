//! One case for each rule of the policy.

use super::fake::{FAILURE, Fake};
use crate::decide::{decide, report, traces};
use crate::model::backend::Backend;
use crate::model::backend::Backend::{Legacy, Nft};
use crate::model::claim::Confidence::{Guess, Inferred, Observed};
use crate::model::claim::{Claim, Source};
use crate::model::tables::Lack;

const NO_CORE: Option<Lack> = Some(Lack::Core("core"));
const NO_NAT: Option<Lack> = Some(Lack::Part("nat"));

fn host(arrange: fn(&mut Fake)) -> Fake {
    let mut host = Fake { now: 1000, ..Fake::default() };
    arrange(&mut host);
    host
}

fn kubelet(backend: Backend) -> Option<Claim> {
    Some(Claim { backend, source: Source::Kubelet, confidence: Observed })
}

fn rules(backend: Backend, seen: u64) -> Option<Claim> {
    Some(Claim { backend, source: Source::Rules { seen }, confidence: Inferred })
}

fn guessed(backend: Backend) -> Option<Claim> {
    Some(Claim { backend, source: Source::Guess, confidence: Guess })
}

/// A host, and its backend, reason and confidence, or "error".
type Case = (fn(&mut Fake), &'static str);

#[track_caller]
fn check(cases: &[Case]) {
    for &(arrange, wanted) in cases {
        let host = host(arrange);
        let got = report::next_call(&host).map_or("error".into(), |decision| {
            format!("{} {} {}", decision.backend, decision.reason, decision.confidence.name())
        });
        assert_eq!(got, wanted, "{host:?}");
    }
}

#[test]
#[rustfmt::skip]
fn each_step_overrules_the_ones_after_it() {
    check(&[
        (|h| { h.forced = Some(Legacy); h.nft.kubelet = 4 }, "legacy forced observed"),
        (|h| { h.legacy.kubelet = 2; h.nft.kubelet = 1 }, "legacy kubelet observed"),
        (|h| { h.nft.kubelet = 1; h.cache = kubelet(Legacy) }, "nft kubelet observed"),
        (|h| { h.nft.kubelet = 4; h.cache = kubelet(Nft) }, "nft kubelet observed"),
        (|h| { h.legacy.kubelet = 4; h.nft.kubelet = 4; h.legacy.rules = 9 }, "nft kubelet inferred"),
        (|h| { h.legacy.kubelet = 4; h.nft.kubelet = 4; h.link = Some(Legacy) }, "legacy kubelet inferred"),
        (|h| { h.legacy.kubelet = 1; h.legacy.no_binary = true }, "legacy kubelet observed"),
        (|h| { h.cache = rules(Nft, 0); h.nft.rules = 1; h.legacy.daemon = true }, "nft remembered inferred"),
        (|h| { h.legacy.daemon = true; h.nft.rules = 9 }, "legacy host-daemon observed"),
        (|h| { h.legacy.daemon = true }, "legacy host-daemon observed"),
        (|h| { h.legacy.daemon = true; h.nft.rules = 9; h.link = Some(Nft) }, "legacy host-daemon inferred"),
        (|h| { h.legacy.rules = 16; h.nft.rules = 15; h.link = Some(Nft) }, "nft host-link inferred"),
        (|h| { h.legacy.rules = 1; h.link = Some(Nft) }, "legacy rule-count inferred"),
        (|h| { h.legacy.rules = 1; h.link = Some(Legacy) }, "legacy rule-count observed"),
        (|h| { h.legacy.daemon = true; h.nft.daemon = true; h.legacy.rules = 1 }, "legacy rule-count inferred"),
        (|h| { h.nft.rules = 1; h.legacy.chains = 9 }, "nft rule-count inferred"),
        (|h| { h.legacy.chains = 2; h.nft.chains = 1 }, "legacy rule-count inferred"),
        (|h| { h.legacy.rules = 3; h.nft.rules = 3; h.legacy.chains = 1 }, "nft default guess"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_claim_on_an_empty_backend_lasts_as_long_as_its_source_allows() {
    check(&[
        (|h| { h.cache = kubelet(Legacy); h.nft.daemon = true }, "legacy remembered inferred"),
        (|h| { h.cache = kubelet(Legacy); h.link = Some(Nft) }, "legacy remembered inferred"),
        (|h| { h.cache = kubelet(Legacy); h.link = Some(Nft); h.nft.rules = 1 }, "nft rule-count observed"),
        (|h| { h.cache = kubelet(Legacy); h.link = Some(Nft); h.nft.rules = 1; h.legacy.rules = 1 }, "legacy remembered inferred"),
        (|h| { h.cache = rules(Legacy, 940); h.nft.daemon = true }, "legacy remembered inferred"),
        (|h| { h.cache = rules(Legacy, 939); h.nft.daemon = true }, "nft host-daemon observed"),
        (|h| { h.cache = rules(Legacy, 999); h.nft.rules = 1; h.link = Some(Nft) }, "nft rule-count observed"),
        (|h| { h.cache = guessed(Legacy) }, "legacy remembered guess"),
        (|h| { h.cache = guessed(Legacy); h.legacy.rules = 1; h.nft.rules = 9 }, "legacy remembered inferred"),
        (|h| { h.cache = guessed(Legacy); h.nft.rules = 1 }, "nft rule-count observed"),
        (|h| { h.cache = guessed(Legacy); h.no_net_raw = true }, "nft default guess"),
        (|h| { h.cache = guessed(Nft); h.nft.no_binary = true }, "legacy default guess"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_guess_prefers_what_the_host_shows_among_the_backends_that_work() {
    check(&[
        (|_| {}, "nft default guess"),
        (|h| { h.link = Some(Nft); h.firewalld = true; h.legacy.tables = 5 }, "nft host-link guess"),
        (|h| { h.firewalld = true; h.legacy.tables = 5; h.legacy_module = true }, "legacy firewalld guess"),
        (|h| { h.firewalld = true; h.legacy.tables = 4 }, "nft default guess"),
        (|h| { h.firewalld = true; h.legacy.tables = 5; h.nft.tables = 1 }, "nft default guess"),
        (|h| { h.legacy_module = true }, "legacy kernel guess"),
        (|h| { h.legacy_module = true; h.nft_compat = true }, "nft default guess"),
        (|h| { h.legacy_module = true; h.legacy.lack = NO_NAT }, "nft default guess"),
        (|h| { h.link = Some(Legacy); h.no_net_raw = true }, "nft default guess"),
        (|h| { h.link = Some(Nft); h.nft.lack = NO_NAT }, "legacy kernel guess"),
        (|h| { h.nft.lack = NO_NAT; h.legacy.lack = NO_NAT }, "nft default guess"),
        (|h| { h.nft.lack = NO_CORE; h.legacy.lack = NO_NAT }, "legacy kernel guess"),
        (|h| { h.nft.lack = NO_CORE; h.legacy.lack = NO_CORE }, "nft default guess"),
        (|h| { h.nft.lack = NO_CORE; h.legacy.no_binary = true }, "nft default guess"),
        (|h| { h.legacy_module = true; h.legacy.no_binary = true }, "nft default guess"),
        (|h| { h.legacy_module = true; h.legacy.no_binary = true; h.nft.no_binary = true }, "legacy kernel guess"),
        (|h| { h.nft.no_binary = true }, "legacy default guess"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_failed_probe_is_never_taken_for_nothing() {
    check(&[
        (|h| { h.legacy.is_broken = true; h.nft.rules = 9 }, "error"),
        (|h| { h.nft.is_broken = true; h.legacy.kubelet = 1 }, "error"),
        (|h| { h.legacy.is_broken = true; h.nft.kubelet = 4 }, "nft kubelet inferred"),
        (|h| { h.legacy.is_broken = true; h.nft.kubelet = 4; h.link = Some(Legacy) }, "error"),
        (|h| { h.nft.is_broken = true; h.cache = rules(Legacy, 0) }, "legacy remembered inferred"),
        (|h| { h.nft.is_broken = true; h.cache = guessed(Legacy) }, "error"),
        (|h| { h.no_net_admin = true; h.cache = guessed(Legacy) }, "legacy remembered guess"),
        (|h| { h.no_net_admin = true; h.no_net_raw = true; h.link = Some(Legacy); h.nft.kubelet = 4 }, "legacy host-link guess"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_partial_view_is_never_observed() {
    check(&[
        (|h| { h.is_hidden = true; h.legacy.kubelet = 4 }, "legacy kubelet inferred"),
        (|h| { h.is_hidden = true; h.nft.rules = 1 }, "nft rule-count inferred"),
        (|h| { h.is_hidden = true; h.legacy.kubelet = 4; h.nft.kubelet = 1 }, "nft kubelet inferred"),
        (|h| { h.is_hidden = true; h.legacy.kubelet = 4; h.nft.kubelet = 1; h.link = Some(Legacy) }, "legacy kubelet inferred"),
        (|h| { h.is_hidden = true; h.legacy.rules = 1; h.nft.daemon = true; h.cache = rules(Legacy, 0) }, "legacy remembered inferred"),
    ]);
}

#[test]
fn a_large_table_is_left_unread_where_it_cannot_change_the_answer() {
    let mut host =
        host(|h| (h.legacy.rules, h.legacy.is_unreadable, h.is_costly) = (100_000, true, true));
    assert_eq!(decide(&host).unwrap().backend, Legacy);
    host.nft.rules = 1;
    assert_eq!(decide(&host), Err(FAILURE));
    host.cache = kubelet(Legacy);
    assert_eq!(decide(&host).unwrap().backend, Legacy);
}

#[test]
fn only_a_guess_tries_a_backend_and_the_preferred_one_first() {
    let trials = |arrange| {
        let host = host(arrange);
        decide(&host).unwrap();
        host.trials.into_inner()
    };
    assert_eq!(trials(|h| h.legacy.rules = 1), []);
    assert_eq!(trials(|h| h.cache = guessed(Nft)), []);
    assert_eq!(trials(|h| h.legacy_module = true), [Legacy]);
    assert_eq!(trials(|h| h.nft.lack = NO_NAT), [Nft, Legacy]);
}

#[test]
fn a_tie_stays_in_doubt_once_it_is_cached() {
    let mut host = host(|h| (h.legacy.kubelet, h.nft.kubelet) = (4, 4));
    host.cache = decide(&host).unwrap().claim;
    (host.legacy.kubelet, host.nft.kubelet) = (0, 0);
    let live = report::live(&host).unwrap();
    assert!(live.backend == Nft && live.is_guess() && !live.may_be_pinned(), "{live:?}");
}

#[test]
fn the_live_decision_heeds_only_kubelets_claim() {
    let mut host = host(|h| (h.cache, h.legacy.rules, h.nft.rules) = (rules(Legacy, 1000), 1, 9));
    assert_eq!(report::live(&host).unwrap().backend, Nft);
    host.cache = kubelet(Legacy);
    assert!(report::live(&host).is_ok_and(|live| live.backend == Legacy && live.may_be_pinned()));
}

#[test]
fn nft_may_be_loaded_only_while_nothing_points_to_legacy() {
    assert_eq!(traces::may_load_nft(&host(|_| {})), Ok(true));
    let signs: [fn(&mut Fake); 7] = [
        |h| h.forced = Some(Legacy),
        |h| h.is_hidden = true,
        |h| h.legacy.tables = 1,
        |h| h.cache = guessed(Legacy),
        |h| h.legacy_module = true,
        |h| h.link = Some(Legacy),
        |h| h.nft.no_binary = true,
    ];
    for host in signs.map(host) {
        assert_eq!(traces::may_load_nft(&host), Ok(false), "{host:?}");
    }
}
