//! `split-rules`, `stale-hint`, `native-rules` and `flushed`.

use super::*;

#[test]
fn kubernetes_rules_in_the_other_backend_fail_and_are_backed_up_before_they_go() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.other().restore("ip", "nat", ":KUBE-SERVICES -\n-A PREROUTING -j KUBE-SERVICES");
        backend.other().restore(
            "ip6",
            "filter",
            ":FORWARD DROP\n:cali-FORWARD -\n-A cali-FORWARD -j ACCEPT",
        );
        let found = finds("split-rules", "fail");
        assert!(
            found.summary.contains("2 rules and a DROP policy, apparently from Calico, Kubernetes")
        );

        sh("cd /proc && sh").write_stdin(found.fix).assert().failure();
        assert_eq!(backend.other().rule_count(), 2, "nothing is deleted without its backup");
        fixes("split-rules", "fail");
        assert_eq!(run("cat *.backup.* | grep -c ^-A"), "2\n");
        assert_eq!(backend.rule_count(), 5);
    });
}

#[test]
fn other_rules_or_a_bare_drop_policy_only_warn() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.other().restore(
            "ip",
            "filter",
            ":KUBE-PROXY-CANARY -\n:DOCKER -\n-A FORWARD -j DOCKER",
        );
        assert!(fixes("split-rules", "warn").summary.ends_with("apparently from Docker"));
        backend.other().real("iptables -P FORWARD DROP");
        fixes("split-rules", "warn");
    });
}

#[test]
fn a_wrong_mode_is_blamed_instead_of_the_hosts_rules() {
    sandbox(|| {
        Nft.restore("ip", "filter", ":DOCKER -\n-A FORWARD -j DOCKER");
        let fix = finds_with("IPTABLES_MODE=legacy", "split-rules", "warn").fix;
        assert!(fix.contains("unset IPTABLES_MODE") && !fix.contains("-F"), "{fix}");
    });
}

#[test]
fn empty_legacy_tables_are_explained() {
    sandbox(|| {
        healthy_node(Nft);
        Legacy.real("iptables -S");
        assert!(finds("split-rules", "ok").summary.contains("iptables-legacy tables present"));
    });
}

#[test]
fn a_stale_hint_warns() {
    on_each_backend(|backend| {
        finds("stale-hint", "skip");
        healthy_node(backend);
        backend.other().hint();
        finds("split-rules", "ok");
        fixes("stale-hint", "warn");
        decides(backend, "kubelet");
    });
}

#[test]
fn a_stale_hint_that_outlives_a_flush_still_warns() {
    on_each_backend(|backend| {
        healthy_node(backend);
        reaches("iptables", backend);
        backend.other().hint();
        backend.flush();
        assert!(finds("stale-hint", "warn").summary.contains(&format!("were in {backend}")));
        run("iptables-shim forget");
        finds("stale-hint", "ok");
    });
}

#[test]
fn native_rules_are_found_exactly_when_they_hide_a_table() {
    sandbox(|| {
        healthy_node(Nft);
        Nft.restore("ip", "filter", "-A INPUT -p tcp --dport 1:9 -m limit --limit 1/s -j NFLOG\n-A INPUT -i a+ -s 10.0.0.0/9 -j REJECT");
        run("nft add rule ip filter STRAY tcp dport 22 accept");
        finds("native-rules", "ok");
        for (native, status) in [
            ("add rule ip filter STRAY ct state new accept", "warn"),
            ("add rule ip filter STRAY meta mark set 1", "warn"),
            ("add rule ip filter STRAY meta skuid 0", "warn"),
            ("add rule ip filter STRAY ip dscp cs1", "warn"),
            ("add rule ip filter STRAY ether saddr 2:0:0:0:0:1", "warn"),
            ("add rule ip6 mangle KUBE-IPTABLES-HINT log", "fail"),
        ] {
            let readable = Nft.saved();
            run(&format!("nft '{native}'"));
            let said = run("{ iptables-save && ip6tables-save; } 2>&1 || echo incompatible");
            assert!(said.contains("incompatible"), "{native}: {said}");
            fixes("native-rules", status);
            assert_eq!(Nft.saved(), readable);
        }
    });
}

#[test]
fn a_flush_fails_until_kubelet_is_back() {
    on_each_backend(|backend| {
        finds("flushed", "skip");
        healthy_node(backend);
        reaches("iptables", backend);
        backend.flush();
        assert!(finds("flushed", "fail").summary.contains("hostPort"));
        backend.kubelet();
        finds("flushed", "ok");
    });
}

#[test]
fn a_set_that_iptables_would_drop_from_a_rule_is_native() {
    sandbox(|| {
        healthy_node(Nft);
        run("nft 'add rule ip filter STRAY ip saddr { 192.0.2.1, 192.0.2.9 } counter drop'");
        fixes("native-rules", "warn");
    });
}

#[test]
fn the_hosts_native_firewall_is_never_offered_for_deletion() {
    on_each_backend(|backend| {
        healthy_node(backend);
        run("nft 'add table ip filter; add chain ip filter ports; add rule ip filter ports tcp dport 22 accept
             add chain ip filter input { type filter hook input priority 0; }; add rule ip filter input jump ports'");
        finds("split-rules", "ok");
        assert!(
            !finds("native-rules", if backend == Nft { "warn" } else { "skip" })
                .fix
                .contains("delete")
        );
    });
}

#[test]
fn a_tie_of_hints_is_settled_by_the_host_before_any_rule_is_deleted() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.other().kubelet();
        backend.other().rules(1);
        assert!(!finds("split-rules", "warn").fix.contains("-F"));
        let fix = finds("stale-hint", "warn").fix;
        run(&format!("mkdir hosts && ln -s {} hosts/iptables", backend.binary()));
        run(&format!("PATH=$PWD/hosts:$PATH\n{fix}"));
        decides(backend, "kubelet");
        fixes("split-rules", "warn");
        assert_eq!((backend.rule_count(), run("ls iptables-*.backup.*").lines().count()), (5, 2));
    });
}
