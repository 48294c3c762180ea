use super::Status::{self, Fail, Ok, Unknown, Warn};
use super::judge::Standard;
use super::row::Row;
use crate::capture::containers::*;
use crate::capture::iptables::Version;
use crate::model::Backend::{self, Legacy, Nft};

fn host(backend: Backend) -> Standard {
    Standard {
        backend,
        kubelet_decides: true,
        is_split: false,
        nft_version: Some(Version(1, 8, 9)),
        missing_backends: Vec::new(),
    }
}

fn real(backend: Backend) -> Program {
    Program::Real(Real { backend, version: None, ignores_lock_variable: false })
}

fn shim(backends: &[Backend]) -> Program {
    let binaries = backends
        .iter()
        .map(|&backend| Real { backend, version: None, ignores_lock_variable: false })
        .collect();
    Program::Shim(Shim { placement: Placement::Installed, binaries, lends_hosts_lock: false })
}

/// In the host's network, with all that it needs.
fn setup(program: Program) -> Setup {
    Setup {
        is_in_hosts_network: true,
        has_net_raw: true,
        mode: Mode::Auto,
        commands: vec![Command { name: "iptables".into(), path: "/file".into(), program }],
        has_hosts_lock: true,
        obstacle: None,
    }
}

fn own_network(program: Program) -> Setup {
    Setup { is_in_hosts_network: false, has_hosts_lock: false, ..setup(program) }
}

fn row(host: &Standard, setup: Setup) -> Row {
    let inside = Inside::Seen(Box::new(setup));
    host.judge(&Container { pid: 7, identity: Identity::default(), inside })
}

#[track_caller]
fn expect(host: &Standard, setup: Setup, status: Status, cause: &str) {
    let row = row(host, setup);
    assert!(row.status == status && row.cause.contains(cause), "{row:#?}");
    assert_eq!(row.remedy.is_some(), status < Unknown, "{row:#?}");
}

#[test]
fn the_other_backend_fails_only_once_it_holds_rules() {
    for backend in Backend::BOTH {
        let split = Standard { is_split: true, ..host(backend) };
        let forced =
            || Setup { mode: Mode::Forced(backend.other()), ..setup(shim(&Backend::BOTH)) };
        expect(&host(backend), setup(real(backend.other())), Warn, "no rules yet");
        expect(&host(backend), forced(), Warn, "IPTABLES_MODE");
        expect(&split, setup(real(backend.other())), Fail, "holds rules");
        expect(&split, forced(), Fail, "IPTABLES_MODE");
        expect(&split, setup(real(backend)), Ok, "leads to");
        expect(&split, setup(shim(&[backend])), Ok, "follows the host");
        expect(&split, own_network(real(backend.other())), Ok, "leads to");
    }
}

#[test]
fn the_worst_of_the_commands_decides() {
    let with_legacy_ipv6 = |program| {
        let mut setup = setup(program);
        setup.commands.push(Command {
            name: "ip6tables".into(),
            path: "/x".into(),
            program: real(Legacy),
        });
        setup
    };
    let split = Standard { is_split: true, ..host(Nft) };
    expect(&host(Nft), with_legacy_ipv6(real(Nft)), Warn, "its ip6tables leads to legacy");
    expect(&host(Nft), with_legacy_ipv6(Program::Script), Unknown, "script");
    expect(&split, with_legacy_ipv6(Program::Script), Fail, "its ip6tables leads to legacy");
}

#[test]
fn only_legacy_in_the_hosts_network_needs_the_hosts_lock() {
    let unlocked = |program| Setup { has_hosts_lock: false, ..setup(program) };
    expect(&host(Legacy), unlocked(real(Legacy)), Warn, "lock");
    expect(&host(Legacy), unlocked(shim(&[Legacy])), Warn, "lock");
    expect(&host(Legacy), unlocked(Program::Wrappers), Warn, "lock");
    expect(&host(Legacy), own_network(real(Legacy)), Ok, "");
    expect(&host(Nft), unlocked(real(Nft)), Ok, "");
}

#[test]
fn skew_counts_in_both_directions() {
    let with = |patch| {
        Program::Real(Real {
            backend: Nft,
            version: Some(Version(1, 8, patch)),
            ignores_lock_variable: false,
        })
    };
    let old_host = Standard { nft_version: Some(Version(1, 8, 7)), ..host(Nft) };
    expect(&host(Nft), setup(with(7)), Warn, "1.8.7 and the host's is 1.8.9");
    expect(&old_host, setup(with(8)), Warn, "1.8.8 and the host's is 1.8.7");
    expect(&old_host, setup(with(4)), Ok, "");
    expect(&host(Nft), setup(with(11)), Ok, "");
    expect(&host(Nft), own_network(with(7)), Ok, "");

    let binaries =
        vec![Real { backend: Nft, version: Some(Version(1, 8, 7)), ignores_lock_variable: false }];
    let injected = Shim { placement: Placement::Injected, binaries, lends_hosts_lock: true };
    let remedy = row(&host(Nft), setup(Program::Shim(injected))).remedy.unwrap();
    assert!(remedy.contains("IPTABLES_SHIM_PREFER=host"), "{remedy}");
}

#[test]
fn a_network_of_its_own_needs_a_backend_that_works() {
    let without_net_raw = |program| Setup { has_net_raw: false, ..own_network(program) };
    let modern = Standard { missing_backends: vec![Legacy], ..host(Nft) };
    expect(&host(Nft), without_net_raw(real(Legacy)), Warn, "NET_RAW");
    expect(&host(Legacy), without_net_raw(real(Nft)), Ok, "");
    expect(&host(Legacy), without_net_raw(shim(&Backend::BOTH)), Ok, "");
    expect(&modern, own_network(real(Legacy)), Warn, "ip_tables");
    expect(&modern, own_network(shim(&[Legacy])), Warn, "no binary");
}

#[test]
fn a_shim_that_cannot_run_a_call_does_not_agree() {
    let mistyped = Setup { mode: Mode::Invalid, ..setup(shim(&[Nft])) };
    expect(&host(Legacy), setup(shim(&[Nft])), Warn, "no legacy binary");
    expect(&host(Nft), mistyped, Fail, "every call fails");
}

#[test]
fn iptables_wrappers_is_right_only_by_kubelets_chains() {
    let docker_host = Standard { kubelet_decides: false, ..host(Nft) };
    expect(&host(Nft), setup(Program::Wrappers), Ok, "kubelet");
    expect(&docker_host, setup(Program::Wrappers), Warn, "kubelet");
    expect(&host(Nft), own_network(Program::Wrappers), Unknown, "iptables-wrappers");
}

#[test]
fn what_cannot_be_told_is_unknown_and_does_not_agree() {
    for program in [Program::Script, Program::Dangling, Program::Unrecognized] {
        let row = row(&host(Nft), setup(program));
        assert_eq!((row.status, row.agrees, row.backend), (Unknown, None, None));
    }
}

#[test]
fn luck_is_only_for_the_hosts_network() {
    assert_eq!(row(&host(Nft), setup(real(Nft))).agrees, Some("luck"));
    assert_eq!(row(&host(Nft), own_network(real(Legacy))).agrees, None);
    assert_eq!(row(&host(Nft), own_network(shim(&[Nft]))).agrees, Some("installed"));
}
