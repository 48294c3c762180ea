//! `stale-hint` and `native-rules`.

use super::*;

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

/// The fix changes nothing, and the rules that it names are the whole cause.
#[track_caller]
fn delete_named_rules(status: &str) -> Found {
    let found = advises("native-rules", status);
    for (chain, handle) in found.fix.lines().filter_map(|line| line[2..].split_once(": handle ")) {
        run(&format!("nft delete rule {chain} handle {handle}"));
    }
    finds("native-rules", "ok");
    found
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
            delete_named_rules(status);
            assert_eq!(Nft.saved(), readable);
        }
    });
}

#[test]
fn a_set_that_iptables_would_drop_from_a_rule_is_native() {
    sandbox(|| {
        healthy_node(Nft);
        run("nft 'add rule ip filter STRAY ip saddr { 192.0.2.1, 192.0.2.9 } counter drop'");
        delete_named_rules("warn");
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
                .contains("handle")
        );
    });
}

#[test]
fn a_tie_of_hints_is_settled_by_the_host_before_any_rule_is_deleted() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.other().kubelet();
        backend.other().rules(1);
        assert!(finds("split-rules", "warn").fix.lines().all(|line| line.starts_with('#')));
        let fix = finds("stale-hint", "warn").fix;
        run(&format!("mkdir hosts && ln -s {} hosts/iptables", backend.binary()));
        run(&format!("PATH=$PWD/hosts:$PATH\n{fix}"));
        decides(backend, "kubelet");
        assert_eq!((backend.rule_count(), run("ls iptables-*.backup.*").lines().count()), (5, 1));
    });
}

#[test]
fn the_real_binary_is_asked_about_a_native_rule_with_a_counter() {
    sandbox(|| {
        healthy_node(Nft);
        for native in [
            "counter meta mark set mark and 0xff00ffff xor 0x40000",
            "meta skuid 0 counter",
            "ip dscp cs1 counter",
            "limit rate over 5/second counter",
            "limit rate 5 kbytes/second counter",
        ] {
            run(&format!("nft 'add rule ip filter STRAY {native}'"));
            if sh("iptables -S").output().unwrap().status.success() {
                finds("native-rules", "ok");
                Nft.rules(5);
            } else {
                assert!(delete_named_rules("warn").summary.contains("STRAY"), "{native}");
            }
            assert_eq!(Nft.rule_count(), 5);
        }
    });
}
