//! Seeded histories of the model host in `tests/decision`, acted out on the real kernel. Each call must
//! reach the backend and leave the claim that the model says, which holds its made-up evidence to the real.
//! The model knows no sizes, so this also shows that long tables change nothing.

#[allow(dead_code)]
#[path = "../decision/fake.rs"]
mod fake;
#[allow(dead_code)]
#[path = "../decision/world.rs"]
mod world;

use iptables_shim::cache::format;
use iptables_shim::model::Backend as Modelled;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::sizes::Size;
use crate::support::*;
use world::{Contents, Event, World};

fn real(backend: Modelled) -> Backend {
    Backend::BOTH[backend as usize]
}

/// Makes a backend hold exactly `contents`. If that has any rule, `size` adds as many to either backend,
/// so that the counts keep their order.
fn load(backend: Backend, contents: Contents, size: Size) {
    let if_so =
        |is_there: bool, lines: &str| if is_there { lines.to_owned() } else { String::new() };
    let kubelet = if_so(contents.kubelet == 4, ":KUBE-IPTABLES-HINT -\n:KUBE-KUBELET-CANARY -\n");
    let hint = if_so(contents.kubelet == 1, ":KUBE-IPTABLES-HINT -\n");
    let policy = if contents.drop_policy { "DROP" } else { "ACCEPT" };
    let docker = if_so(contents.docker, ":DOCKER -\n");
    let rules = "-A INPUT -j ACCEPT\n".repeat(contents.rules() as usize);
    let padding = if_so(contents.rules() > 0 || contents.drop_policy, &size.padding(backend));
    let ip = format!(
        "*mangle\n{kubelet}{hint}{padding}COMMIT\n\
         *filter\n:FORWARD {policy}\n{docker}{rules}{padding}COMMIT\n"
    );
    for (family, text) in [("ip", ip), ("ip6", format!("*mangle\n{kubelet}COMMIT\n"))] {
        sh(&format!("{} {family}tables-restore", backend.binary()))
            .write_stdin(text)
            .assert()
            .success();
    }
}

fn act_out(mut world: World, choices: &[Index], size: Size) -> usize {
    forget();
    let (mut loaded, mut link, mut history) = ([None; 2], None, Vec::new());
    for choice in choices {
        let (before, event) = (world, *choice.get(&world.events()));
        history.push(event);
        let Some(wanted) = world.apply(event) else {
            if event == Event::Restart {
                forget();
            }
            continue;
        };
        for (backend, contents) in Backend::BOTH.into_iter().zip(before.contents) {
            if loaded[backend as usize].replace(contents) != Some(contents) {
                load(backend, contents, size);
            }
        }
        if link.replace(before.link) != Some(before.link) {
            host_root(real(before.link));
        }
        let sees_link = matches!(event, Event::Call { sees_link: true, .. });
        let root = if sees_link { "/run/work/host" } else { "" };
        let said = run(&format!(
            "IPTABLES_SHIM_HOST_ROOT={root} iptables --version; cat /run/iptables-shim/namespace-*"
        ));
        let claim = format::encode(world.claim.unwrap());
        assert!(
            said.contains(real(wanted).label()) && said.ends_with(&format!(" {claim}\n")),
            "{said} is not {claim} after {history:?} on {before:?}"
        );
    }
    history.iter().filter(|event| matches!(event, Event::Call { .. })).count()
}

fn replay(size: Size, histories: u32) {
    let config = Config {
        cases: histories,
        rng_seed: RngSeed::Fixed(size as u64 + 1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let history = (select(World::beginnings()), prop::collection::vec(any::<Index>(), 24));
    let calls = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&history, |(world, choices)| {
        calls.set(calls.get() + act_out(world, &choices, size));
        Ok(())
    });
    outcome.unwrap();
    assert!(calls.get() > 5 * histories as usize, "only {} calls", calls.get());
}

#[test]
fn small_tables_give_the_evidence_that_the_model_does() {
    sandbox(|| replay(Size::Small, 40));
}

#[test]
fn large_tables_give_the_evidence_that_the_model_does() {
    sandbox(|| replay(Size::Large, 30));
}
