//! Random histories of a host. No call leaves a backend that is not empty, except to follow kubelet,
//! and then it gives the notice.

use proptest::prelude::*;

use super::fake::{Fake, Side};
use super::oracle::backend;
use crate::decide::decide;
use crate::model::backend::Backend;

#[derive(Clone, Copy, Debug)]
enum Action {
    List,
    Append,
    /// `-F` and `-X` on the client's own table.
    Flush,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Call { action: Action, is_hidden: bool, no_net_raw: bool, link: Option<Backend> },
    CallWithoutPrivilege,
    Reload(Backend),
    DaemonStarts(Backend),
    Strays(Backend, u64),
    KubeletHolds(Backend, usize),
    TimePasses(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let action = prop_oneof![Just(Action::List), Just(Action::Append), Just(Action::Flush)];
    let caller = ([prop::bool::weighted(0.2); 2], prop::option::weighted(0.3, backend()));
    prop_oneof![
        12 => (action, caller).prop_map(|(action, ([is_hidden, no_net_raw], link))| Event::Call { action, is_hidden, no_net_raw, link }),
        1 => Just(Event::CallWithoutPrivilege),
        3 => backend().prop_map(Event::Reload),
        1 => backend().prop_map(Event::DaemonStarts),
        2 => (backend(), 1..20_u64).prop_map(|(backend, rules)| Event::Strays(backend, rules)),
        1 => (backend(), 0..=4_usize).prop_map(|(backend, chains)| Event::KubeletHolds(backend, chains)),
        2 => (1..100_u64).prop_map(Event::TimePasses),
    ]
}

proptest! {
    #![proptest_config(super::seeded(2_000))]

    #[test]
    fn only_kubelet_moves_calls_off_a_backend_in_use(
        events in prop::collection::vec(event(), 1..60), is_costly in any::<bool>(),
    ) {
        let mut host = Fake { is_costly, ..Fake::default() };
        // Where the last call went and, if that backend was in use then, when.
        let mut last: Option<(Backend, Option<u64>)> = None;
        for event in events {
            match event {
                Event::Reload(backend) => *host.side_mut(backend) = Side::default(),
                Event::DaemonStarts(backend) => host.side_mut(backend).daemon = true,
                Event::Strays(backend, rules) => host.side_mut(backend).rules += rules,
                Event::KubeletHolds(backend, chains) => host.side_mut(backend).kubelet = chains,
                Event::TimePasses(seconds) => host.now += seconds,
                Event::CallWithoutPrivilege => {
                    let decision = decide(&Fake { no_net_admin: true, ..host.clone() }).unwrap();
                    prop_assert!(decision.claim.is_none() && last.is_none_or(|last| last.0 == decision.backend));
                }
                Event::Call { action, is_hidden, no_net_raw, link } => {
                    let decision = decide(&Fake { is_hidden, no_net_raw, link, ..host.clone() }).unwrap();
                    let (to, from) = (decision.backend, decision.backend.other());
                    let follows_kubelet = host.side(to).kubelet > 0;
                    let left = last.filter(|last| last.0 == from);
                    let strands_rules = left.is_some() && !host.side(from).is_empty();
                    prop_assert!(!strands_rules || follows_kubelet, "{host:?}");
                    prop_assert_eq!(decision.leaves_rules_behind, strands_rules, "{:?}", host);
                    // Nor does a client's own flush move it, unless the host's link leads away.
                    let is_recent = left.is_some_and(|last| last.1.is_some_and(|time| host.now - time <= 60));
                    prop_assert!(!is_recent || follows_kubelet || link == Some(to), "{host:?}");

                    last = Some((to, (!host.side(to).is_empty()).then_some(host.now)));
                    host.cache = decision.claim.or(host.cache);
                    let side = host.side_mut(to);
                    match action {
                        Action::List => {}
                        Action::Append => side.rules += 1,
                        Action::Flush => (side.rules, side.daemon) = (0, false),
                    }
                }
            }
        }
    }
}
