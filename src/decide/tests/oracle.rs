//! Random hosts against the manual's description, which is written out here with every fact known
//! beforehand and without any of the decider's code.

use proptest::prelude::*;

use super::fake::{Fake, Side};
use crate::decide::{decide, report};
use crate::model::backend::Backend;
use crate::model::backend::Backend::{Legacy, Nft};
use crate::model::claim::Confidence::{Guess, Inferred, Observed};
use crate::model::claim::{Claim, Confidence, Source};
use crate::model::tables::Lack;

type Answer = (Backend, &'static str, Confidence);

/// The host as the caller sees it: one that cannot list legacy's tables may leave them unread.
fn view(host: &Fake) -> Fake {
    let points_to_legacy =
        host.link == Some(Legacy) || host.cache.is_some_and(|claim| claim.backend == Legacy);
    let is_unread =
        host.is_hidden && !points_to_legacy && (host.nft.kubelet > 0 || host.nft.daemon);
    Fake { legacy: if is_unread { Side::default() } else { host.legacy.clone() }, ..host.clone() }
}

fn leader<T: Ord>(host: &Fake, measure: fn(&Side) -> T) -> Option<Backend> {
    [Legacy, Nft].into_iter().find(|&one| measure(host.side(one)) > measure(host.side(one.other())))
}

fn oracle(host: &Fake) -> Answer {
    let host = &view(host);
    let at_best = if host.is_hidden { Inferred } else { Observed };
    let unless_contradicted =
        |backend: Backend| if host.link == Some(backend.other()) { Inferred } else { at_best };
    let both_in_use = !host.legacy.is_empty() && !host.nft.is_empty();
    let by_count = match host.legacy.rules + host.nft.rules {
        0 => leader(host, Side::all_chains),
        _ => leader(host, |side| side.rules),
    };
    let steps = [
        host.forced.map(|backend| (backend, "forced", Observed)),
        leader(host, |side| side.kubelet).map(|backend| (backend, "kubelet", at_best)),
        (host.nft.kubelet > 0).then(|| (host.link.unwrap_or(Nft), "kubelet", Inferred)),
        host.cache.and_then(|claim| remembered(host, claim)),
        leader(host, |side| side.daemon)
            .map(|backend| (backend, "host-daemon", unless_contradicted(backend))),
        host.link.filter(|_| both_in_use).map(|backend| (backend, "host-link", Inferred)),
        by_count.map(|backend| {
            (
                backend,
                "rule-count",
                if both_in_use { Inferred } else { unless_contradicted(backend) },
            )
        }),
    ];
    steps.into_iter().flatten().next().unwrap_or_else(|| guess(host))
}

fn remembered(host: &Fake, Claim { backend, source, confidence }: Claim) -> Option<Answer> {
    let (own, other) = (host.side(backend), host.side(backend.other()));
    let has_moved = !other.is_empty() && host.link == Some(backend.other());
    let is_usable = (!own.no_binary || other.no_binary) && !(backend == Legacy && host.no_net_raw);
    let lasts = !own.is_empty()
        || match source {
            Source::Kubelet | Source::Unsearched => !has_moved,
            Source::Rules { seen } => !has_moved && host.now - seen <= 60,
            Source::Guess => other.is_empty() && is_usable,
        };
    let is_still_a_guess = own.is_empty() || source != Source::Guess && !other.is_empty();
    let confidence = if confidence == Guess && is_still_a_guess { Guess } else { Inferred };
    lasts.then_some((backend, "remembered", confidence))
}

fn guess(host: &Fake) -> Answer {
    let is_flushed =
        host.firewalld && host.legacy.tables == 5 && host.nft.tables == 0 && host.nft.is_empty();
    let (first, reason) = match host.link {
        Some(backend) => (backend, "host-link"),
        None if is_flushed => (Legacy, "firewalld"),
        None if host.legacy_module && !host.nft_compat => (Legacy, "kernel"),
        None => (Nft, "default"),
    };
    let fitness = |backend: Backend| {
        let in_kernel = match host.side(backend).lack {
            _ if backend == Legacy && host.no_net_raw => 0,
            Some(Lack::Part(_)) => 1,
            Some(_) => 0,
            None => 2,
        };
        (!host.side(backend).no_binary, in_kernel)
    };
    let second = first.other();
    match fitness(second) > fitness(first) {
        false => (first, reason, Guess),
        true if second == Legacy && fitness(first).0 == fitness(second).0 => {
            (second, "kernel", Guess)
        }
        true => (second, "default", Guess),
    }
}

pub fn backend() -> impl Strategy<Value = Backend> + Clone {
    prop_oneof![Just(Legacy), Just(Nft)]
}

prop_compose! {
    fn side()(
        kubelet in prop_oneof![6 => Just(0), 1 => 1..=4_usize],
        [daemon, no_binary] in [prop::bool::weighted(0.15); 2],
        rules in prop_oneof![2 => Just(0), 1 => 0..8_u64],
        chains in prop_oneof![3 => Just(0), 1 => 0..3_u64],
        tables in prop_oneof![Just(0), Just(3), Just(5)],
        slack in (0..6_u64, 0..6_u64),
        lack in prop_oneof![2 => Just(None), 1 => Just(Some(Lack::Core("core"))), 1 => Just(Some(Lack::Part("nat")))],
    ) -> Side {
        Side { kubelet, daemon, rules, chains, tables, slack, no_binary, lack, ..Side::default() }
    }
}

fn claim() -> impl Strategy<Value = Claim> {
    let basis = prop_oneof![
        Just((Source::Kubelet, Observed)),
        Just((Source::Kubelet, Inferred)),
        (38..=42_u64, prop::sample::select(vec![Guess, Inferred, Observed]))
            .prop_map(|(seen, confidence)| (Source::Rules { seen }, confidence)),
        Just((Source::Unsearched, Inferred)),
        Just((Source::Guess, Guess)),
    ];
    (backend(), basis).prop_map(|(backend, (source, confidence))| Claim {
        backend,
        source,
        confidence,
    })
}

prop_compose! {
    fn any_host()(
        forced in prop::option::weighted(0.03, backend()),
        [legacy, nft] in [side(), side()],
        cache in prop::option::of(claim()),
        link in prop::option::weighted(0.4, backend()),
        [firewalld, legacy_module, nft_compat] in any::<[bool; 3]>(),
        [no_net_raw, is_hidden, is_costly] in [prop::bool::weighted(0.2); 3],
    ) -> Fake {
        Fake {
            forced, legacy, nft, cache, link, firewalld, legacy_module, nft_compat, no_net_raw, is_hidden, is_costly,
            now: 100,
            ..Fake::default()
        }
    }
}

proptest! {
    #![proptest_config(super::seeded(10_000))]

    #[test]
    fn every_decision_is_the_manuals(host in any_host()) {
        let (call, shown) = (decide(&host).unwrap(), report::next_call(&host).unwrap());
        prop_assert_eq!((shown.backend, shown.reason.name(), shown.confidence), oracle(&host));
        prop_assert_eq!((call.backend, call.claim), (shown.backend, shown.claim));
        prop_assert!(call.confidence <= shown.confidence);

        let next = Fake { cache: call.claim.or(host.cache), ..host };
        prop_assert_eq!(decide(&next).unwrap().backend, call.backend);
    }

    #[test]
    fn a_failed_probe_gives_the_right_backend_or_the_cached_one_or_an_error(
        host in any_host(), broken in backend(), is_whole in any::<bool>(),
    ) {
        let mut failing = host.clone();
        failing.side_mut(broken).is_broken = is_whole;
        failing.side_mut(broken).is_unreadable = true;
        if let Ok(decision) = decide(&failing) {
            let cached = host.cache.filter(|claim| claim.confidence > Guess).map(|claim| claim.backend);
            let is_recalled = Some(decision.backend) == cached && decision.claim.is_none();
            prop_assert!(decision.backend == oracle(&host).0 || is_recalled, "{decision:?}");
        }
    }

    #[test]
    fn a_caller_without_privilege_is_never_stopped_and_never_writes_the_cache(host in any_host()) {
        let decision = decide(&Fake { no_net_admin: true, ..host.clone() }).unwrap();
        prop_assert_eq!(decision.claim, None);
        prop_assert!(host.forced.is_some() || decision.confidence < Observed);
    }
}
