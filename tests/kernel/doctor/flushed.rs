//! `flushed`. The node test has the same with a real kubelet and the real CNI plugins.

use super::*;

const ID: &str = "0123456789abcdef0123456789abcdef";

/// A runtime's record of the pod behind `link`, and the rules that the plugins make for it.
fn start_pod(backend: Backend, id: &str, link: &str) {
    let config = r#"{"plugins":[{"type":"ptp","ipMasq":true},{"type":"portmap"}]}"#;
    let record = serde_json::json!({
        "containerId": id,
        "networkName": "pods",
        "config": run(&format!("printf %s '{config}' | base64 -w0")),
        "cniArgs": [["K8S_POD_NAMESPACE", "default"], ["K8S_POD_NAME", link]],
        "capabilityArgs": {"portMappings": [{"HostPort": 80}]},
        "result": {"interfaces": [{"name": link}, {"name": "eth0", "sandbox": "/run/netns/pod"}]},
    });
    std::fs::create_dir_all("host/var/lib/cni/results").unwrap();
    std::fs::write(format!("host/var/lib/cni/results/pods-{id}-eth0"), record.to_string()).unwrap();
    sh(&format!("{} iptables -t nat -N CNI-HOSTPORT-DNAT", backend.binary())).output().unwrap();
    backend.restore(
        "ip",
        "nat",
        &format!(
            r#"-A PREROUTING -j CNI-HOSTPORT-DNAT
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"pods\" id: \"{id}\""
-A POSTROUTING -m comment --comment "name: \"pods\" id: \"{id}\"""#
        ),
    );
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
fn a_flush_goes_on_failing_while_an_old_pod_lacks_its_rules() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let setting = host_root(backend);
        run("ip link add old type veth peer name new");
        start_pod(backend, ID, "old");
        start_pod(backend, "a-pod-of-an-earlier-boot", "gone");
        run("echo '{\"containerId\": ' >host/var/lib/cni/results/half-written");
        finds_with(setting, "flushed", "ok");

        backend.flush();
        backend.kubelet();
        start_pod(backend, "fedcba9876543210", "new");
        let found = finds_with(setting, "flushed", "fail");
        assert!(
            found.summary.contains("hostPort and masquerade rules of default/old,"),
            "{}",
            found.summary
        );
        script("bin/crictl", "[ $1 = stopp ] && rm host/var/lib/cni/results/pods-$2-eth0");
        run(&format!("PATH=$PWD/bin:$PATH\n{}", found.fix));
        assert!(
            backend.saved().contains(":CNI-70c876c9545183ef170bdc4d -"),
            "the plugin's teardown needs its chain"
        );
        finds_with(setting, "flushed", "ok");

        backend.real("iptables -t nat -F PREROUTING");
        assert!(
            finds_with(setting, "flushed", "fail")
                .summary
                .contains("the hostPort rules of default/new,")
        );
    });
}

#[test]
fn kube_proxys_nat_rules_alone_can_go() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.restore("ip", "mangle", ":KUBE-PROXY-CANARY -");
        backend.restore(
            "ip",
            "filter",
            ":KUBE-FORWARD -\n:KUBE-EXTERNAL-SERVICES -\n-A FORWARD -j KUBE-FORWARD",
        );
        backend.restore("ip", "nat", ":KUBE-SERVICES -\n-A PREROUTING -j KUBE-SERVICES");
        finds("flushed", "ok");
        backend.real("iptables -t nat -F");
        assert!(finds("flushed", "fail").summary.contains("kube-proxy"));
    });
}

/// A container on docker0, the outside, and Docker's jumps.
fn docker_host(backend: Backend) -> [Peer; 2] {
    private_etc();
    run("sysctl -w net.ipv4.ip_forward=1");
    let peers = [Peer::bridged("docker0", 0, 1), Peer::outside()];
    backend.restore("ip", "filter", ":DOCKER -\n-A FORWARD -o docker0 -j DOCKER");
    backend.restore(
        "ip",
        "nat",
        ":DOCKER -\n-A PREROUTING -j DOCKER\n-A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE",
    );
    finds("flushed", "ok");
    peers
}

#[test]
fn dockers_rules_can_go_from_either_table() {
    on_each_backend(|backend| {
        docker_host(backend);
        backend.real("iptables -F");
        assert!(finds("flushed", "fail").summary.contains("filter rules are gone"));
        backend.real("iptables -A FORWARD -j DOCKER");
        backend.real("iptables -t nat -F");
        assert!(finds("flushed", "fail").summary.contains("nat rules are gone"));
    });
}

#[test]
fn a_vpns_masquerade_does_not_hide_a_flush() {
    on_each_backend(|backend| {
        docker_host(backend);
        backend.flush();
        for vpn in ["-s 10.8.0.0/24 -o eth0", "-o wg0", "-m mark --mark 0x40000"] {
            backend.real(&format!("iptables -t nat -A POSTROUTING {vpn} -j MASQUERADE"));
            finds("flushed", "fail");
        }
        // An operator who runs Docker without iptables writes this one.
        backend.real("iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE");
        finds("flushed", "ok");
        let _dockerd = Daemon::start("dockerd", &["--iptables", "--debug"]);
        finds("flushed", "fail");
    });
}

#[test]
fn a_routed_host_that_tells_docker_to_write_no_rules_is_healthy() {
    sandbox(|| {
        let [container, outside] = docker_host(Nft);
        Nft.flush();
        container.reaches(&outside);
        std::fs::write("own.json", r#"{"iptables": false}"#).unwrap();
        for arguments in [&["--iptables=false"][..], &["--config-file", "/run/work/own.json"]] {
            let _dockerd = Daemon::start("dockerd", arguments);
            has_no_problem();
        }
        finds("flushed", "fail");
        run("cp own.json /etc/docker/daemon.json");
        has_no_problem();
    });
}
