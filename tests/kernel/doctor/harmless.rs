//! What was denied for other reasons is still denied after a fix, and what flowed still flows.

use super::*;

/// Two pods, the outside, and a management network that is none of the pods' business.
fn peers(backend: Backend, pods: [&str; 2]) -> [Peer; 4] {
    healthy_node(backend);
    [Peer::routed(pods[0], 0), Peer::routed(pods[1], 1), Peer::outside(), Peer::routed("eth1", 7)]
}

#[test]
fn an_operators_ban_in_docker_user_is_no_fault() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let (outside, container) = (Peer::outside(), Peer::bridged("docker0", 0, 1));
        Nft.restore(
            "ip",
            "filter",
            ":DOCKER-USER -\n-A FORWARD -j DOCKER-USER
-A DOCKER-USER -o eth0 -m conntrack --ctstate NEW -j REJECT",
        );
        container.is_cut_off_from(&outside);
        finds("forward-path", "ok");
    });
}

#[test]
fn an_operators_chain_is_not_taken_for_a_network_plugins() {
    on_each_backend(|backend| {
        let [a, _, _, management] = peers(backend, ["calia", "calib"]);
        backend.other().restore(
            "ip",
            "filter",
            ":AWS-BLOCK -\n-A FORWARD -j AWS-BLOCK\n-A AWS-BLOCK -o eth1 -j DROP",
        );
        run(&finds("split-rules", "warn").fix);
        a.is_cut_off_from(&management);
    });
}

#[test]
fn forwarding_that_is_set_for_each_interface_stays_so() {
    sandbox(|| {
        let [_, b, outside, management] = peers(Nft, ["calia", "calib"]);
        run(
            "sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.calia.forwarding=1 net.ipv4.conf.eth0.forwarding=1",
        );
        fixes("forwarding", "fail");
        b.reaches(&outside);
        management.is_cut_off_from(&outside);
    });
}

#[test]
fn a_spare_default_route_does_not_hide_a_closed_uplink() {
    sandbox(|| {
        let [a, _, outside, _] = peers(Nft, ["calia", "calib"]);
        run(
            "ip route add default via 10.1.7.2 metric 600 && sysctl -w net.ipv4.conf.eth0.forwarding=0",
        );
        a.is_cut_off_from(&outside);
        assert!(finds("forwarding", "fail").summary.contains("eth0"));
    });
}

#[test]
fn docker_without_masquerade_warns_and_its_drop_policy_shows_in_a_preflight() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let _peers = (Peer::outside(), Peer::bridged("docker0", 0, 1));
        Nft.restore("ip", "filter", ":FORWARD DROP\n:DOCKER -\n-A FORWARD -i docker0 -j ACCEPT\n-A FORWARD -o docker0 -j ACCEPT");
        Nft.restore("ip", "nat", ":DOCKER -\n-A PREROUTING -j DOCKER");
        assert!(finds("flushed", "warn").summary.contains("no rule masquerades"));
        Nft.real("iptables -t nat -A POSTROUTING -j MASQUERADE");
        sh("iptables-shim doctor --strict --only flushed,forward-path").assert().success();
        sh("iptables-shim doctor --strict --only forward-path --for kubernetes").assert().code(1);
        refuses("iptables-shim doctor --only lock --skip lock", 2, "no check");
    });
}

/// Their listing is larger than a pipe, and it holds the xtables lock until it ends.
#[test]
fn thousands_of_stray_chains_are_removed_without_a_deadlock() {
    sandbox(|| {
        healthy_node(Nft);
        Nft.restore("ip", "nat", ":KUBE-SERVICES -\n-A OUTPUT -j KUBE-SERVICES");
        let chains: String =
            (0..8000).map(|number| format!(":KUBE-SEP-{number:016} -\n")).collect();
        sh("xtables-legacy-multi iptables-restore")
            .write_stdin(format!(
                "*nat\n:KUBE-SERVICES -\n{chains}-A OUTPUT -j KUBE-SERVICES\nCOMMIT\n"
            ))
            .assert()
            .success();
        sh("timeout 60 sh -e").write_stdin(finds("split-rules", "fail").fix).assert().success();
        assert!(!Legacy.saved().contains("KUBE-"));
    });
}
