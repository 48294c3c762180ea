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

#[test]
fn dockers_rules_can_go_unless_it_was_told_to_make_none() {
    on_each_backend(|backend| {
        private_etc();
        let _peers = (Peer::bridged("docker0", 0, 1), Peer::outside());
        backend.restore("ip", "filter", ":DOCKER -");
        backend.restore(
            "ip",
            "nat",
            ":DOCKER -\n-A PREROUTING -j DOCKER\n-A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE",
        );
        finds("flushed", "ok");
        backend.real("iptables -t nat -F");
        finds("flushed", "fail");
        backend.flush();
        finds("flushed", "fail");
        run("echo '{\"iptables\": false}' >/etc/docker/daemon.json");
        finds("flushed", "ok");
    });
}
