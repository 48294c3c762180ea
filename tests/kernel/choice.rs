//! Which backend a call reaches, by what the host holds.

use crate::support::*;

#[test]
fn the_mode_overrules_the_kernel() {
    on_each_backend(|backend| {
        backend.other().kubelet();
        decides_with(&format!("IPTABLES_MODE=' iptables-{backend}'"), backend, "forced");
        decides_with("IPTABLES_MODE=Auto", backend.other(), "kubelet");
    });
}

#[test]
fn a_forced_call_asks_the_kernel_nothing() {
    sandbox(|| {
        let trace = run(
            "IPTABLES_MODE=legacy strace -qq -b execve -o /dev/stdout iptables --version || true",
        );
        assert!(trace.contains("xtables-legacy-multi") && !trace.contains("socket("), "{trace}");
    });
}

#[test]
fn any_one_of_kubelets_chains_beats_daemons_and_rules() {
    on_each_backend(|backend| {
        backend.other().rules(50);
        backend.other().real("iptables -N DOCKER");
        for tool in ["iptables", "ip6tables"] {
            for chain in ["KUBE-IPTABLES-HINT", "KUBE-KUBELET-CANARY"] {
                backend.real(&format!("{tool} -t mangle -N {chain}"));
                decides(backend, "kubelet");
                backend.real(&format!("{tool} -t mangle -X {chain}"));
                forget();
            }
        }
    });
}

#[test]
fn all_six_names_agree() {
    on_each_backend(|backend| {
        backend.hint();
        NAMES.iter().for_each(|name| reaches(name, backend));
    });
}

#[test]
fn a_half_cleaned_hint_loses() {
    on_each_backend(|backend| {
        backend.kubelet();
        backend.other().hint();
        decides(backend, "kubelet");
    });
}

#[test]
fn a_tie_of_hints_follows_the_hosts_link_or_else_nft() {
    sandbox(|| {
        Legacy.kubelet();
        Nft.kubelet();
        Legacy.rules(30);
        decides_with(host_root(Legacy), Legacy, "kubelet");
        forget();
        decides(Nft, "kubelet");
    });
}

#[test]
fn look_alikes_are_no_hint() {
    on_each_backend(|backend| {
        backend.real("iptables -t mangle -A OUTPUT -m comment --comment KUBE-IPTABLES-HINT");
        backend.real("iptables -t mangle -N KUBE-IPTABLES-HINT-OLD");
        backend.real("iptables -t mangle -N KUBE-PROXY-CANARY");
        backend.real("iptables -t filter -N KUBE-IPTABLES-HINT");
        backend.other().rules(5);
        decides(backend.other(), "rule-count");
    });
}

#[test]
fn a_hint_is_seen_behind_a_native_rule() {
    sandbox(|| {
        Nft.hint();
        run("nft 'add chain ip mangle native; add rule ip mangle native ct state new'");
        Legacy.rules(20);
        decides(Nft, "kubelet");
    });
}

#[test]
fn each_daemon_beats_more_rules() {
    on_each_backend(|backend| {
        backend.other().rules_in("ip", "nat", 40);
        for (tool, chain) in [
            ("iptables", "DOCKER"),
            ("iptables", "DOCKER-USER"),
            ("iptables", "ufw-user-input"),
            ("ip6tables", "ufw6-user-input"),
            ("iptables", "LIBVIRT_INP"),
            ("iptables", "INPUT_direct"),
            ("iptables", "INPUT_ZONES"),
            ("iptables -t nat", "DOCKER_OUTPUT"),
        ] {
            backend.real(&format!("{tool} -N {chain}"));
            decides(backend, "host-daemon");
            backend.real(&format!("{tool} -X {chain}"));
            forget();
        }
    });
}

#[test]
fn what_a_disabled_ufw_leaves_is_no_daemon() {
    sandbox(|| {
        Nft.restore("ip", "filter", ":ufw-before-input -\n-A INPUT -j ufw-before-input");
        Legacy.rules(2);
        decides_with(host_root(Legacy), Legacy, "host-link");
    });
}

#[test]
fn a_link_to_an_empty_backend_beats_strays_but_not_a_drop_policy() {
    on_each_backend(|backend| {
        let setting = host_root(backend);
        backend.other().rules(20);
        decides_with(setting, backend, "host-link");
        forget();
        backend.other().real("ip6tables -P INPUT DROP");
        decides_with(setting, backend.other(), "rule-count");
    });
}

#[test]
fn daemons_in_both_backends_leave_it_to_the_count() {
    on_each_backend(|backend| {
        backend.real("iptables -N DOCKER");
        backend.other().real("iptables -N LIBVIRT_INP");
        backend.rules(1);
        decides(backend, "rule-count");
    });
}

#[test]
fn one_more_rule_wins_over_all_tables_and_families() {
    on_each_backend(|backend| {
        backend.rules_in("ip", "nat", 20);
        backend.rules_in("ip6", "raw", 21);
        backend.other().rules(40);
        decides(backend, "rule-count");
    });
}

#[test]
fn chains_count_only_where_there_is_no_rule() {
    on_each_backend(|backend| {
        backend.restore("ip", "filter", ":A -\n:B -");
        backend.other().real("iptables -N A");
        decides(backend, "rule-count");
        backend.other().real("iptables -A A");
        forget();
        decides(backend.other(), "rule-count");
    });
}

#[test]
fn empty_tables_and_native_rules_do_not_vote() {
    sandbox(|| {
        run("nft 'add table ip kube-proxy; add chain ip kube-proxy services; add table ip filter
                  add chain ip filter input { type filter hook input priority 0; }'
             for port in 1 2 3; do
                 nft add rule ip kube-proxy services tcp dport $port accept
                 nft add rule ip filter input tcp dport $port accept
             done");
        for table in ["filter", "nat", "mangle"] {
            Legacy.real(&format!("iptables -t {table} -S"));
        }
        decides(Nft, "default");
        Legacy.rules(1);
        decides(Legacy, "rule-count");
    });
}

#[test]
fn verdict_maps_do_not_pass_for_rules() {
    sandbox(|| {
        Nft.rules(1);
        run(
            "nft add chain ip filter MAP && nft \"add rule ip filter MAP tcp dport vmap { $(seq -s, -f '%g : jump STRAY' 20) }\"",
        );
        Legacy.rules(3);
        decides(Legacy, "rule-count");
    });
}

#[test]
fn jumps_from_a_native_base_chain_do_not_pass_for_rules() {
    sandbox(|| {
        Nft.rules(1);
        run("nft 'add chain ip filter input { type filter hook input priority 0; }'
             for port in $(seq 20); do nft add rule ip filter input tcp dport $port jump STRAY; done");
        Legacy.rules(2);
        decides(Legacy, "rule-count");
    });
}

#[test]
fn a_host_root_that_is_not_there_is_an_error_where_it_matters() {
    sandbox(|| {
        refuses(
            "IPTABLES_SHIM_HOST_ROOT=/hots iptables -S",
            2,
            "IPTABLES_SHIM_HOST_ROOT is \"/hots\"",
        );
        Legacy.rules(1);
        reaches("IPTABLES_SHIM_HOST_ROOT=/hots iptables", Legacy);
        Nft.rules(1);
        Legacy.flush();
        reaches("IPTABLES_SHIM_HOST_ROOT=/hots iptables", Legacy);
        forget();
        Backend::BOTH.into_iter().for_each(Backend::kubelet);
        refuses("IPTABLES_SHIM_HOST_ROOT=/hots iptables -S", 2, "/hots");
    });
}

#[test]
fn net_raw_is_not_needed_to_probe() {
    sandbox(|| {
        Legacy.hint();
        decides_with("setpriv --bounding-set=-net_raw", Legacy, "kubelet");
    });
}

#[test]
fn a_misspelt_setting_stops_the_call() {
    sandbox(|| {
        refuses("IPTABLES_MODE=legasy iptables -S", 2, "IPTABLES_MODE is \"legasy\"");
        refuses("IPTABLES_MODE='v1.8.9\nnft' iptables --version", 2, "legacy, nft or auto");
    });
}

#[test]
fn a_native_firewalls_helper_chains_do_not_vote() {
    sandbox(|| {
        let setting = host_root(Legacy);
        run("nft add table ip filter; seq -f 'add chain ip filter h%g' 200 | nft -f -
             nft 'add chain ip filter input { type filter hook input priority 0; policy drop; }'
             seq -f 'add rule ip filter input jump h%g' 200 | nft -f -");
        for native in [
            "add chain ip filter unused; add rule ip filter unused tcp dport 22 accept",
            "add chain ip filter ports; add rule ip filter input jump ports",
            "add rule ip filter ports tcp dport 22 counter accept",
            "add chain ip filter deeper; add rule ip filter deeper counter; add rule ip filter ports counter goto deeper",
            "add chain ip filter mapped; add rule ip filter mapped counter; add rule ip filter input iifname vmap { lo : jump mapped }",
        ] {
            run(&format!("nft '{native}'"));
            forget();
            decides_with(setting, Legacy, "host-link");
            #[cfg(feature = "cli")]
            assert_eq!(confidence(setting), "guess", "{native}");
        }
        // iptables' own chains in that table still count, with all that they reach.
        run("nft 'add chain ip filter MINE; add rule ip filter MINE counter jump deeper'");
        forget();
        decides(Nft, "rule-count");
        #[cfg(feature = "cli")]
        assert_eq!(json("iptables-shim explain --json")["backends"]["nft"]["rules"], 2);
    });
}

#[test]
fn a_drop_policy_is_evidence_and_counts_as_a_rule() {
    on_each_backend(|backend| {
        backend.real("ip6tables -P FORWARD DROP");
        decides(backend, "rule-count");
        backend.real("iptables -P INPUT DROP");
        backend.other().rules(1);
        forget();
        decides(backend, "rule-count");
    });
}

#[test]
fn kubelets_chains_are_found_wherever_they_lie_in_a_large_table() {
    sandbox(|| {
        // Before them in the table, a little before, and after.
        for (chain, rules) in [("PREROUTING", 9000), ("A", 9000), ("A", 900), ("cali-x", 9000)] {
            Legacy.flush();
            forget();
            let declaration =
                if chain == "PREROUTING" { String::new() } else { format!(":{chain} -\n") };
            let lines = format!(
                "*mangle\n{declaration}{}COMMIT\n",
                format!("-A {chain} -j RETURN\n").repeat(rules)
            );
            sh("xtables-legacy-multi iptables-restore").write_stdin(lines).assert().success();
            Nft.hint();
            Legacy.real("iptables -t mangle -N KUBE-KUBELET-CANARY");
            Legacy.hint();
            decides(Legacy, "kubelet");
            #[cfg(feature = "cli")]
            assert_eq!(json("iptables-shim explain --json")["backends"]["legacy"]["rules"], rules);
            Nft.flush();
        }
    });
}

/// The limit is on address space that can be written, which a copy of the table would need.
#[test]
fn a_large_mangle_table_is_copied_only_as_far_as_kubelets_chains() {
    sandbox(|| {
        script("stand-in/xtables-legacy-multi", "echo legacy");
        let limited = "ulimit -d 8000; IPTABLES_SHIM_BIN_DIR=stand-in iptables";
        let load = |chain: &str| {
            let rules = format!("-A {chain} -m comment --comment x -j RETURN\n").repeat(30_000);
            sh("xtables-legacy-multi iptables-restore")
                .write_stdin(format!("*mangle\n:KUBE-IPTABLES-HINT -\n:cali-x -\n{rules}COMMIT\n"))
                .assert()
                .success();
            forget();
        };
        load("cali-x");
        assert_eq!(run(limited), "legacy\n");
        // These rules come before kubelet's chains, so the first call needs a copy. Later ones do not.
        load("PREROUTING");
        refuses(limited, 4, "the legacy table ip mangle");
        reaches("iptables", Legacy);
        assert_eq!(run(limited), "legacy\n");
    });
}
