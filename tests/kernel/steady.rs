//! One client's calls stay in one backend, and nothing lasting rests on weak evidence.

use predicates::str::{contains, ends_with, is_match};

use crate::support::*;

/// How most firewall scripts open. Split over two backends, it locks the host out.
#[track_caller]
fn firewall_script_lands_whole_in(backend: Backend, prefix: &str) {
    let others = backend.other().saved();
    for arguments in ["-P INPUT DROP", "-F", "-X", "-A INPUT -p tcp --dport 22 -j ACCEPT"] {
        sh(&format!("{prefix} iptables {arguments}")).assert().success().stderr("");
    }
    let saved = backend.saved();
    assert!(saved.contains(":INPUT DROP") && saved.contains("--dport 22"), "{saved}");
    assert_eq!(backend.other().saved(), others);
}

fn docker_in(backend: Backend) {
    backend.restore("ip", "filter", ":DOCKER -\n:DOCKER-USER -\n-A FORWARD -j DOCKER-USER");
}

#[test]
fn a_firewall_script_on_a_read_only_root() {
    on_each_backend(|backend| {
        backend.rules(20);
        backend.other().rules(3);
        make_read_only("/run");
        firewall_script_lands_whole_in(backend, "");
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn a_firewall_script_without_root() {
    sandbox(|| {
        Legacy.rules(20);
        Nft.rules(3);
        run("chmod 644 /run/xtables.lock");
        firewall_script_lands_whole_in(Legacy, NOBODY_WITH_CAPS);
    });
}

#[test]
fn a_firewall_script_beside_a_leftover_docker_chain() {
    on_each_backend(|backend| {
        docker_in(backend);
        backend.other().real("iptables -N DOCKER-USER");
        firewall_script_lands_whole_in(backend, "");
    });
}

#[test]
fn a_firewall_script_with_no_cache_at_all_is_held_by_its_own_policy() {
    sandbox(|| {
        Legacy.rules(20);
        firewall_script_lands_whole_in(Legacy, "IPTABLES_SHIM_STATE_DIR=/dev/null/none");
    });
}

#[test]
fn an_unban_follows_its_ban_though_docker_has_started_elsewhere() {
    sandbox(|| {
        run("iptables -I INPUT -s 192.0.2.9 -j REJECT");
        docker_in(Legacy);
        run("unshare --time --boottime 9000 iptables -D INPUT -s 192.0.2.9 -j REJECT");
        assert_eq!(Nft.rule_count(), 0);
    });
}

#[test]
fn a_read_only_pod_stays_with_kubelet_through_a_flush() {
    on_each_backend(|backend| {
        backend.kubelet();
        backend.other().rules(3);
        make_read_only("/run");
        reaches("iptables", backend);
        backend.flush();
        reaches("unshare --time --boottime 9000 iptables", backend);
    });
}

#[test]
fn a_stray_rule_that_came_and_went_is_not_pinned_and_yields_to_the_hosts_link() {
    sandbox(|| {
        Legacy.rules(1);
        reaches("iptables", Legacy);
        Legacy.flush();
        Nft.rules(500);
        #[cfg(feature = "cli")]
        refuses("iptables-shim pin --dry-run", 1, "only plain rules");
        decides(Legacy, "remembered");
        decides_with(host_root(Nft), Nft, "host-link");
    });
}

#[test]
fn a_reload_moves_nobody_to_strays_or_a_stale_hint() {
    on_each_backend(|backend| {
        docker_in(backend);
        backend.other().rules(3);
        reaches("iptables", backend);
        backend.flush();
        reaches("unshare --time --boottime 9000 iptables", backend);

        forget();
        backend.kubelet();
        backend.other().hint();
        reaches("iptables", backend);
        backend.flush();
        decides(backend, "remembered");
    });
}

#[test]
fn calls_follow_a_host_that_switches_and_leaves_a_drop_policy() {
    on_each_backend(|backend| {
        let old = backend.other();
        docker_in(old);
        old.real("iptables -P FORWARD DROP");
        decides_with(host_root(old), old, "host-daemon");
        docker_in(backend);
        sh(&format!("{} iptables --version", host_root(backend)))
            .assert()
            .stdout(ends_with(backend.label()))
            .stderr(contains("where the host's own iptables leads"));
    });
}

#[test]
fn the_notice_is_a_comment_and_never_stops_the_call() {
    sandbox(|| {
        let about_to_move = || {
            forget();
            Legacy.flush();
            run("iptables -A INPUT");
            Legacy.kubelet();
        };
        about_to_move();
        run(
            "iptables-save >saved 2>&1; grep -q '^# iptables-shim: ' saved; xtables-legacy-multi iptables-restore --test saved",
        );
        // A pipe whose reader has gone, a file at its size limit, and no stderr at all.
        run("mkfifo pipe; head -c 9000 /dev/zero >full");
        for stderr in ["exec 3<>pipe 2>pipe 3<&-", "ulimit -f 8; exec 2>>full", "exec 2>&-"] {
            about_to_move();
            run(&format!("{stderr}; iptables -N MADE"));
            assert!(Legacy.saved().contains(":MADE"), "{stderr}");
        }
        about_to_move();
        let state = "grep -E '^Sig(Blk|Ign|Pnd)' /proc/self/status";
        script("stand-in/xtables-legacy-multi", &format!("exec {state}"));
        assert_eq!(run("IPTABLES_SHIM_BIN_DIR=stand-in iptables"), run(state));
    });
}

#[test]
fn a_later_call_on_a_legacy_node_opens_no_netfilter_socket() {
    sandbox(|| {
        Legacy.kubelet();
        Nft.rules(3);
        let opens_one = || {
            run("strace -qq -b execve -o /dev/stdout -e trace=socket iptables --version || true")
                .contains("NETLINK_NETFILTER")
        };
        assert_eq!([opens_one(), opens_one()], [true, false]);
    });
}

#[test]
fn a_link_to_a_large_legacy_costs_an_nft_node_nothing() {
    sandbox(|| {
        let setting = host_root(Legacy);
        Nft.kubelet();
        Legacy.rules(600);
        reaches(&format!("{setting} iptables"), Nft);
        let trace = run(&format!(
            "{setting} strace -qq -b execve -o /dev/stdout -e trace=getsockopt iptables --version || true"
        ));
        assert!(trace.contains("GET_INFO") && !trace.contains("GET_ENTRIES"), "{trace}");
    });
}

#[test]
fn a_later_call_lists_no_chains_and_copies_no_long_table() {
    on_each_backend(|backend| {
        run(
            "nft 'add table ip filter; add chain ip filter input { type filter hook input priority 0; }'",
        );
        for table in ["filter", "nat"] {
            backend.rules_in("ip", table, 600);
        }
        reaches("iptables", backend);
        let trace = run(
            "strace -qq -b execve -o /dev/stdout -e trace=getsockopt,sendto iptables --version || true",
        );
        let lists = |line: &str| line.contains("NLM_F_DUMP") && !line.contains("GETTABLE");
        assert!(trace.contains("SO_NETNS_COOKIE"), "{trace}");
        assert!(!trace.lines().any(lists) && !trace.contains("GET_ENTRIES"), "{trace}");
    });
}

#[test]
fn a_later_call_on_a_node_copies_no_long_mangle_table() {
    on_each_backend(|backend| {
        backend.kubelet();
        Legacy.rules_in("ip", "mangle", 600);
        reaches("iptables", backend);
        let trace = run(
            "strace -qq -b execve -o /dev/stdout -e trace=getsockopt iptables --version || true",
        );
        assert!(trace.contains("GET_INFO") && !trace.contains("GET_ENTRIES"), "{trace}");
    });
}

#[test]
fn a_host_that_moved_and_left_its_rules_behind_follows_its_link() {
    on_each_backend(|backend| {
        Backend::BOTH.into_iter().for_each(docker_in);
        backend.rules(15);
        backend.other().rules(16);
        decides_with(host_root(backend), backend, "host-link");
    });
}

#[test]
fn debugging_does_not_change_where_a_call_goes() {
    sandbox(|| {
        Legacy.rules(600);
        Nft.rules(600);
        reaches("iptables", Nft);
        // The same size, and now with a daemon's chain.
        Legacy.real("iptables -E STRAY DOCKER");
        reaches("iptables", Nft);
        assert!(run("IPTABLES_SHIM_DEBUG=1 iptables --version").ends_with(Nft.label()));
    });
}

#[test]
fn a_move_to_kubelet_is_announced_once_if_rules_stay_behind() {
    on_each_backend(|backend| {
        let from = backend.other();
        from.rules(1);
        reaches("iptables", from);
        backend.kubelet();
        let notice = format!(
            r"^# iptables-shim: calls move from {from} to {backend}\b.*stay behind.*doctor.*\n$"
        );
        sh("iptables --version").assert().success().stderr(is_match(notice).unwrap());
        reaches("ip6tables", backend);
    });
}

#[test]
fn a_move_that_strands_nothing_is_silent() {
    sandbox(|| {
        reaches("iptables", Nft);
        Legacy.kubelet();
        reaches("iptables", Legacy);
    });
}

#[test]
#[cfg(feature = "cli")]
fn confidence_grows_with_the_evidence_and_not_with_the_cache() {
    sandbox(|| {
        let after_a_call = || {
            let before = confidence("");
            run("iptables --version");
            [before, confidence("")]
        };
        assert_eq!(after_a_call(), ["guess", "guess"]);
        Legacy.rules(3);
        assert_eq!(after_a_call(), ["observed", "inferred"]);
        Backend::BOTH.into_iter().for_each(Backend::kubelet);
        assert_eq!(after_a_call(), ["inferred", "inferred"]);
        Backend::BOTH.into_iter().for_each(Backend::flush);
        assert_eq!(json("iptables-shim explain --json")["guess"], true);
        refuses("iptables-shim pin", 1, "the cached answer was not observed");
        Legacy.kubelet();
        assert_eq!(after_a_call(), ["observed", "observed"]);
    });
}

#[test]
#[cfg(feature = "cli")]
#[ignore = "needs root, for a second user"]
fn a_caller_that_cannot_see_legacy_does_not_pin_on_a_stale_hint() {
    sandbox(|| {
        Legacy.kubelet();
        Nft.hint();
        run(&format!(
            "mkdir -m 777 links && cp {SHIM} links/ && {NOBODY} links/iptables-shim install"
        ));
        refuses(
            &format!("{NOBODY_WITH_CAPS} links/iptables-shim pin"),
            1,
            "cannot list the legacy tables",
        );
        run(&format!("IPTABLES_SHIM_PIN=1 {NOBODY_WITH_CAPS} links/iptables --version"));
        all_lead_to("links", "links/iptables-shim");
    });
}
