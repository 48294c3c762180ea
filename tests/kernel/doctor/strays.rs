//! `split-rules`, and above all what its fix leaves alone.

use super::*;

fn stray_services(backend: Backend) {
    backend.restore(
        "ip",
        "nat",
        ":KUBE-SERVICES -\n-A PREROUTING -m comment --comment \"service portals\" -j KUBE-SERVICES",
    );
}

/// Running the fix changes no rule in either backend.
#[track_caller]
fn deletes_nothing(prefix: &str, status: &str) -> Found {
    let (found, before) = (finds_with(prefix, "split-rules", status), kernel_state());
    run(&found.fix);
    assert_eq!(kernel_state(), before);
    found
}

#[test]
fn kubernetes_rules_in_the_other_backend_fail_and_are_backed_up_before_they_go() {
    on_each_backend(|backend| {
        healthy_node(backend);
        for copy in Backend::BOTH {
            stray_services(copy);
            let cilium =
                ":CILIUM_A -\n:CILIUM_B -\n-A FORWARD -g CILIUM_A\n-A CILIUM_A -j CILIUM_B";
            copy.restore("ip6", "filter", cilium);
        }
        let found = finds("split-rules", "fail");
        assert!(found.summary.contains("3 rules, apparently from Cilium, Kubernetes"));

        sh("cd /proc && sh").write_stdin(found.fix).assert().failure();
        assert_eq!(backend.other().rule_count(), 3, "nothing is deleted without its backup");
        fixes("split-rules", "fail");
        assert_eq!(run("cat *.backup.* | grep -c ^-A"), "3\n");
        assert_eq!(backend.rule_count(), 8);
        assert!(!backend.other().saved().contains("CILIUM_"));
    });
}

/// The owner has moved to the other backend, and enforces a new policy there in chains of the old names.
#[test]
fn a_network_policy_that_may_be_the_newer_copy_stays_in_force() {
    on_each_backend(|backend| {
        let pods = [Peer::routed("calia", 0), Peer::routed("calib", 1)];
        let felix = if backend == Nft { "FELIX_IPTABLESBACKEND=NFT" } else { "BACKEND=Legacy" };
        for (chain, remedy) in [("cali-FORWARD", felix), ("KUBE-ROUTER-FORWARD", "may be newer")] {
            Backend::BOTH.into_iter().for_each(|copy| copy.flush());
            healthy_node(backend);
            for (copy, denied) in [(backend, "calic"), (backend.other(), "calib")] {
                let rules =
                    format!(":{chain} -\n-A FORWARD -j {chain}\n-A {chain} -o {denied} -j DROP");
                copy.restore("ip", "filter", &rules);
            }
            let fix = deletes_nothing("", "fail").fix;
            assert!(fix.contains(remedy), "{fix}");
            pods[0].is_cut_off_from(&pods[1]);
        }
    });
}

#[test]
fn a_comment_of_several_lines_stays_text() {
    on_each_backend(|backend| {
        healthy_node(backend);
        Backend::BOTH.into_iter().for_each(stray_services);
        let comment = "-m comment --comment 'a \"\n-N KUBE-NONE\n-A OUTPUT -j KUBE-SERVICES\nb'";
        backend.other().real(&format!("iptables -t nat -I OUTPUT {comment} -j KUBE-SERVICES"));
        backend.other().real(&format!("iptables -t nat -I OUTPUT {comment} -j RETURN"));
        run(&finds("split-rules", "fail").fix);
        let left = backend.other().saved();
        assert!(!left.contains(":KUBE-SERVICES") && left.contains("-j RETURN"), "{left}");
    });
}

#[test]
fn a_firewall_and_published_ports_beside_the_strays_stay_as_they_are() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let (container, outside) = (Peer::bridged("docker0", 0, 1), Peer::outside());
        let guest = Peer::routed("vnet0", 7);
        let other = backend.other();
        other.restore("ip", "filter", ":INPUT DROP\n:FORWARD DROP\n:ufw-before-input -\n:DOCKER -\n:f2b-sshd -\n:log -
-A INPUT -j ufw-before-input\n-A INPUT -m comment --comment \"not -j KUBE-SERVICES\"\n-A f2b-sshd -s 192.0.2.9 -j REJECT
-A FORWARD -i docker0 -j ACCEPT\n-A FORWARD -o docker0 -j ACCEPT");
        other.restore(
            "ip",
            "nat",
            ":DOCKER -\n-A PREROUTING -j DOCKER\n-A DOCKER -p tcp --dport 80 -j DNAT --to 10.2.0.2",
        );
        let own = other.saved();
        Backend::BOTH.into_iter().for_each(stray_services);
        backend.restore("ip", "filter", ":KUBE-FIREWALL -\n-A INPUT -j KUBE-FIREWALL");
        other.restore(
            "ip",
            "filter",
            ":KUBE-FIREWALL -\n-I INPUT -j KUBE-FIREWALL\n-A log -j KUBE-FIREWALL",
        );

        run(&finds("split-rules", "fail").fix);
        assert_eq!(other.saved(), own);
        outside.reaches(&container);
        guest.is_cut_off_from(&outside);
        assert!(
            deletes_nothing("", "warn")
                .summary
                .contains("DROP policy, apparently from Docker, fail2ban, ufw")
        );
    });
}

#[test]
fn pods_that_only_the_strays_let_through_stay_connected() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let (pod, outside, guest) =
            (Peer::routed("calia", 0), Peer::outside(), Peer::routed("vnet0", 7));
        let flannel = ":FLANNEL-FWD -\n-A FORWARD -j FLANNEL-FWD
-A FLANNEL-FWD -s 10.1.0.0/24 -j ACCEPT\n-A FLANNEL-FWD -d 10.1.0.0/24 -j ACCEPT";
        backend.restore("ip", "filter", flannel);
        backend.other().restore("ip", "filter", &format!(":FORWARD DROP\n{flannel}"));
        assert!(deletes_nothing("", "fail").fix.contains("also holds a firewall"));
        pod.reaches(&outside);
        guest.is_cut_off_from(&outside);
    });
}

#[test]
fn nothing_is_deleted_on_the_strength_of_a_count_or_a_link() {
    on_each_backend(|backend| {
        stray_services(backend);
        backend.real("iptables -P INPUT DROP");
        backend.other().rules(4);
        deletes_nothing("", "fail");
        deletes_nothing(host_root(backend.other()), "fail");
        deletes_nothing(&format!("IPTABLES_MODE={}", backend.other()), "fail");
        // A daemon's chains that the host's link contradicts, as after a move to the other backend.
        backend.other().real("iptables -N DOCKER-USER");
        deletes_nothing(host_root(backend), "fail");
    });
}

#[test]
fn a_stale_cache_is_reported_and_the_host_is_judged_by_its_rules() {
    on_each_backend(|backend| {
        backend.other().rules(1);
        reaches("iptables", backend.other());
        backend.restore("ip", "filter", ":INPUT DROP\n:DOCKER -\n-A FORWARD -j DOCKER");
        stray_services(backend);
        let summary = deletes_nothing("", "warn").summary;
        assert!(
            summary.starts_with(&format!("the host uses {backend}")) && summary.contains("cache"),
            "{summary}"
        );
    });
}

#[test]
fn a_stale_hint_that_outlives_a_flush_costs_no_live_rule() {
    on_each_backend(|backend| {
        healthy_node(backend);
        reaches("iptables", backend);
        backend.other().hint();
        backend.flush();
        stray_services(backend);
        deletes_nothing("", "fail");
    });
}

#[test]
fn a_wrong_mode_is_blamed_instead_of_the_hosts_rules() {
    sandbox(|| {
        healthy_node(Nft);
        stray_services(Nft);
        assert!(
            deletes_nothing("IPTABLES_MODE=legacy", "fail").fix.contains("unset IPTABLES_MODE")
        );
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
fn the_cni_plugins_rules_stay_while_their_pod_runs() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let _pod = Peer::bridged("cni0", 0, 1);
        backend.other().restore(
            "ip",
            "nat",
            ":CNI-0123 -\n-A POSTROUTING -s 10.2.0.2 -j CNI-0123\n-A CNI-0123 -j MASQUERADE",
        );
        let own = backend.other().saved();
        Backend::BOTH.into_iter().for_each(stray_services);
        run(&finds("split-rules", "fail").fix);
        assert_eq!(backend.other().saved(), own);
    });
}

#[test]
fn leftovers_that_no_packet_reaches_only_warn() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.other().restore(
            "ip",
            "nat",
            ":KUBE-MARK-DROP -\n-A KUBE-MARK-DROP -j MARK --or-mark 0x8000",
        );
        fixes("split-rules", "warn");
    });
}

#[test]
fn nothing_is_deleted_from_where_the_hosts_containers_cannot_be_seen() {
    sandbox(|| {
        healthy_node(Nft);
        Backend::BOTH.into_iter().for_each(stray_services);
        let fix = deletes_nothing("container=oci", "fail").fix;
        assert!(fix.contains("Run doctor as root on the host"), "{fix}");
    });
}

#[test]
fn the_services_of_a_kube_proxy_on_the_host_stay() {
    on_each_backend(|backend| {
        healthy_node(backend);
        Backend::BOTH.into_iter().for_each(stray_services);
        let service = ":KUBE-SVC-NEW -\n-A KUBE-SERVICES -d 10.96.0.20 -j KUBE-SVC-NEW";
        backend.real("iptables -t nat -A KUBE-SERVICES");
        backend.other().restore("ip", "nat", service);
        let k3s = Daemon::start("k3s-server", &[]);
        assert!(deletes_nothing("", "fail").fix.contains("kube-proxy may be writing them"));
        drop(k3s);
        fixes("split-rules", "fail");
    });
}

#[test]
fn rules_that_only_count_may_be_in_either_backend() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.other().restore(
            "ip",
            "filter",
            ":ACCT -\n-A ACCT -i cni0 -j RETURN\n-A FORWARD -j ACCT",
        );
        assert!(finds("split-rules", "ok").summary.contains("2 rules, only to count"));
        backend.other().real("iptables -A ACCT -i cni0 -j ACCEPT");
        finds("split-rules", "warn");
    });
}
