//! The detection order against made-up hosts: a table of cases, and the lazy detection order against an eager one.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Remembered::{Kubelet, Rules, Tie};
use super::*;
use crate::error::ProbeError;

const STAMP: u64 = 7;

#[derive(Clone, Debug, Default)]
struct Side {
    kubelet: usize,
    daemon: bool,
    rules: u64,
    chains: u64,
    /// How far the bounds, and a count that stops early, may be from the truth.
    slack: (u64, u64),
    no_binary: bool,
    no_kernel: bool,
    /// Reading this side's rules is an error.
    unreadable: bool,
}

#[derive(Clone, Debug, Default)]
struct Fake {
    forced: Option<Backend>,
    legacy: Side,
    nft: Side,
    cache: Option<Remembered>,
    link: Option<Backend>,
    firewalld: bool,
    legacy_modules: bool,
}

impl Fake {
    fn side(&self, backend: Backend) -> &Side {
        if backend == Legacy { &self.legacy } else { &self.nft }
    }

    fn read(&self, backend: Backend) -> Probed<&Side> {
        Some(self.side(backend)).filter(|side| !side.unreadable).ok_or(ProbeError::NoProc)
    }
}

impl Evidence for Fake {
    fn forced(&self) -> Option<Backend> {
        self.forced
    }
    fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        Ok(self.side(backend).kubelet)
    }
    fn remembered(&self) -> Probed<Option<Remembered>> {
        Ok(self.cache)
    }
    fn has_daemon(&self, backend: Backend) -> Probed<bool> {
        Ok(self.read(backend)?.daemon)
    }
    fn is_empty(&self, backend: Backend) -> Probed<bool> {
        Ok(self.side(backend).rules + self.user_chains(backend)? == 0)
    }
    fn rule_bounds(&self, backend: Backend) -> Probed<Bounds> {
        let Side { rules, slack, .. } = *self.side(backend);
        Ok(Bounds { least: rules.saturating_sub(slack.0), most: rules + slack.1 })
    }
    fn count_rules(&self, backend: Backend, enough: u64) -> Probed<u64> {
        let side = self.read(backend)?;
        Ok(side.rules.min(enough + 1 + side.slack.0))
    }
    fn user_chains(&self, backend: Backend) -> Probed<u64> {
        let side = self.side(backend);
        Ok(side.chains + side.kubelet as u64 + u64::from(side.daemon))
    }
    fn stamp(&self) -> Probed<u64> {
        Ok(STAMP)
    }
    fn host_link(&self) -> Probed<Option<Backend>> {
        Ok(self.link)
    }
    fn firewalld_flushed_legacy(&self) -> Probed<bool> {
        Ok(self.firewalld)
    }
    fn only_legacy_modules(&self) -> Probed<bool> {
        Ok(self.legacy_modules)
    }
    fn kernel_has(&self, backend: Backend) -> Probed<bool> {
        Ok(!self.side(backend).no_kernel)
    }
    fn image_has(&self, backend: Backend) -> Probed<bool> {
        Ok(!self.side(backend).no_binary)
    }
}

fn host(arrange: fn(&mut Fake)) -> Fake {
    let mut host = Fake::default();
    arrange(&mut host);
    host
}

#[test]
#[rustfmt::skip]
fn each_step_overrules_the_ones_after_it() {
    for (host, backend, reason) in [
        (host(|h| { h.forced = Some(Legacy); h.nft.kubelet = 4 }), Legacy, "forced"),
        (host(|h| { h.legacy.kubelet = 2; h.nft.kubelet = 1 }), Legacy, "kubelet"),
        (host(|h| { h.nft.kubelet = 1; h.cache = Some(Kubelet(Legacy)) }), Nft, "kubelet"),
        (host(|h| { h.legacy.kubelet = 4; h.nft.kubelet = 4; h.legacy.rules = 9 }), Nft, "kubelet"),
        (host(|h| { h.legacy.kubelet = 4; h.nft.kubelet = 4; h.link = Some(Legacy) }), Legacy, "kubelet"),
        (host(|h| { h.legacy.kubelet = 1; h.legacy.no_binary = true }), Legacy, "kubelet"),
        (host(|h| { h.cache = Some(Kubelet(Legacy)); h.nft.daemon = true }), Legacy, "remembered"),
        (host(|h| { h.legacy.daemon = true; h.cache = Some(Rules(Nft)) }), Legacy, "host-daemon"),
        (host(|h| { h.cache = Some(Rules(Legacy)); h.nft.rules = 9 }), Legacy, "remembered"),
        (host(|h| { h.legacy.daemon = true; h.nft.daemon = true; h.legacy.rules = 1 }), Legacy, "rule-count"),
        (host(|h| { h.nft.rules = 1; h.legacy.chains = 9; h.link = Some(Legacy) }), Nft, "rule-count"),
        (host(|h| { h.legacy.chains = 2; h.nft.chains = 1 }), Legacy, "rule-count"),
        (host(|h| { h.legacy.rules = 3; h.nft.rules = 3; h.legacy.chains = 1 }), Nft, "default"),
        (host(|h| { h.link = Some(Nft); h.firewalld = true }), Nft, "host-link"),
        (host(|h| { h.link = Some(Legacy); h.legacy.no_kernel = true }), Nft, "default"),
        (host(|h| { h.link = Some(Nft); h.nft.no_kernel = true }), Legacy, "kernel"),
        (host(|h| { h.firewalld = true; h.legacy_modules = true }), Legacy, "firewalld"),
        (host(|h| { h.legacy_modules = true }), Legacy, "kernel"),
        (host(|h| { h.legacy_modules = true; h.legacy.no_binary = true }), Nft, "default"),
        (host(|h| { h.legacy_modules = true; h.legacy.no_binary = true; h.nft.no_binary = true }), Legacy, "kernel"),
        (host(|h| { h.nft.no_binary = true }), Legacy, "default"),
        (host(|_| {}), Nft, "default"),
    ] {
        let decision = decide(&host, Detail::Reason).unwrap();
        assert_eq!((decision.backend, decision.reason.name()), (backend, reason), "{host:?}");
    }
}

#[test]
fn a_backend_wins_unread_against_an_empty_one_and_a_failure_is_never_nothing() {
    let mut host =
        host(|h| h.legacy = Side { rules: 100_000, unreadable: true, ..Side::default() });
    assert_eq!(decide(&host, Detail::Backend).unwrap().backend, Legacy);
    host.nft.rules = 1;
    assert_eq!(decide(&host, Detail::Backend), Err(ProbeError::NoProc));
}

/// Steps 1 to 6 as the manual has them, with every fact known beforehand.
fn eager(host: &Fake) -> Option<(Backend, Reason)> {
    let (legacy, nft) = (&host.legacy, &host.nft);
    let tie = (nft.kubelet > 0).then(|| host.link.unwrap_or(Nft));
    let recalled = |kind: fn(Backend) -> Remembered| {
        Backend::BOTH.into_iter().find(|&backend| host.cache == Some(kind(backend)))
    };
    let chains = more(host.user_chains(Legacy).unwrap(), host.user_chains(Nft).unwrap());
    let steps = [
        (host.forced, Reason::Forced),
        (more(legacy.kubelet, nft.kubelet).or(tie), Reason::Kubelet),
        (recalled(Kubelet), Reason::Remembered),
        (more(legacy.daemon, nft.daemon), Reason::HostDaemon),
        (recalled(Rules), Reason::Remembered),
        (more(legacy.rules, nft.rules).or(chains.filter(|_| nft.rules == 0)), Reason::RuleCount),
    ];
    steps.into_iter().find_map(|(backend, reason)| Some((backend?, reason)))
}

fn backend() -> impl Strategy<Value = Backend> {
    prop_oneof![Just(Legacy), Just(Nft)]
}

prop_compose! {
    fn side()(
        kubelet in prop_oneof![4 => Just(0), 1 => 1..=4_usize],
        [daemon, no_binary, no_kernel] in [prop::bool::weighted(0.2); 3],
        rules in prop_oneof![Just(0), 0..8_u64, 600..602_u64],
        chains in 0..3_u64,
        slack in (0..6_u64, 0..6_u64),
    ) -> Side {
        Side { kubelet, daemon, rules, chains, slack, no_binary, no_kernel, unreadable: false }
    }
}

prop_compose! {
    fn any_host()(
        forced in prop::option::weighted(0.05, backend()),
        [legacy, nft] in [side(), side()],
        cache in prop::option::of(prop_oneof![backend().prop_map(Kubelet), backend().prop_map(Rules), Just(Tie(STAMP + 1))]),
        link in prop::option::of(backend()),
        [firewalld, legacy_modules] in any::<[bool; 2]>(),
    ) -> Fake {
        Fake { forced, legacy, nft, cache, link, firewalld, legacy_modules }
    }
}

proptest! {
    #![proptest_config(Config { cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn short_cuts_never_change_the_answer(host in any_host()) {
        let [quick, full] = [Detail::Backend, Detail::Reason].map(|detail| decide(&host, detail).unwrap());
        let guess = guess::guess(&host).unwrap();
        prop_assert_eq!((full.backend, full.reason), eager(&host).unwrap_or((guess.backend, guess.reason)));
        prop_assert_eq!(quick.backend, full.backend);

        let cache = full.remember.or(host.cache);
        prop_assert_eq!(quick.remember.or(host.cache), cache);
        prop_assert!(eager(&host).is_some() || matches!(cache, None | Some(Tie(_))), "a guess was remembered");
        let next = Fake { cache, ..host };
        prop_assert_eq!(decide(&next, Detail::Backend).unwrap().backend, full.backend);
    }
}
