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
            found
                .summary
                .contains("2 rules and a DROP policy that seem to come from Calico, Kubernetes")
        );

        sh("cd /proc && sh").write_stdin(found.fix).assert().failure();
        assert_eq!(backend.other().rule_count(), 2, "nothing is deleted without its backup");
        mends("split-rules", "fail");
        assert_eq!(run("cat *.backup | grep -c ^-A"), "2\n");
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
        assert!(mends("split-rules", "warn").summary.ends_with("come from Docker"));
        backend.other().real("iptables -P FORWARD DROP");
        mends("split-rules", "warn");
    });
}

#[test]
fn a_wrong_mode_is_blamed_instead_of_the_hosts_rules() {
    sandbox(|| {
        healthy_node(Nft);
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
        mends("stale-hint", "warn");
        decides(backend, "kubelet");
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
            ("add chain ip filter input { type filter hook input priority 0; }", "warn"),
            ("add rule ip6 mangle KUBE-IPTABLES-HINT log", "fail"),
        ] {
            let readable = Nft.saved();
            run(&format!("nft '{native}'"));
            assert!(run("iptables-save; ip6tables-save").contains("incompatible"), "{native}");
            mends("native-rules", status);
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
