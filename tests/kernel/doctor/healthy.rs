//! Healthy nodes, on which no check may fail or warn. The files in `rulesets/` are imitations, written
//! for these tests in the shape of each project's rules. Real connections show that each is healthy.

use super::*;

const KUBE_PROXY: &str = include_str!("rulesets/kube-proxy.rules");

fn load(backend: Backend, rulesets: &[&str]) {
    run("sysctl -w net.ipv4.ip_forward=1");
    for rules in rulesets {
        sh(&format!("{} iptables-restore --noflush", backend.binary()))
            .write_stdin(*rules)
            .assert()
            .success();
    }
}

fn is_healthy([first, second]: &[Peer; 2]) {
    first.reaches(second);
    first.reaches(&Peer::outside());
    has_no_problem();
    finds("forward-path", "ok");
}

fn bridged_pods() -> [Peer; 2] {
    run("sysctl -w net.bridge.bridge-nf-call-iptables=1");
    let pods = [1, 2].map(|number| Peer::bridged("cni0", 0, number));
    run("bridge link set dev port0-1 hairpin on && bridge link set dev port0-2 hairpin on");
    pods
}

#[test]
fn with_br_netfilter_k3s_and_flannel() {
    on_each_backend(|backend| {
        backend.kubelet();
        load(backend, &[KUBE_PROXY, include_str!("rulesets/k3s-flannel.rules")]);
        let (pods, remote) = (bridged_pods(), Peer::routed("flannel.1", 3));
        pods[0].reaches(&remote);
        is_healthy(&pods);
    });
}

#[test]
fn calico_with_a_pod_that_a_policy_denies() {
    on_each_backend(|backend| {
        backend.kubelet();
        load(backend, &[KUBE_PROXY, include_str!("rulesets/calico.rules")]);
        let pods = [Peer::routed("calia", 0), Peer::routed("calib", 1)];
        Peer::routed("calic", 2).is_cut_off_from(&pods[0]);
        is_healthy(&pods);

        // A cloud image's last rule, which ends up ahead of the one that Calico appends.
        backend.real("iptables -I FORWARD 5 -j REJECT");
        pods[0].is_cut_off_from(&pods[1]);
        finds("forward-path", "fail");
    });
}

#[test]
fn cilium() {
    on_each_backend(|backend| {
        backend.kubelet();
        load(backend, &[include_str!("rulesets/cilium.rules")]);
        run(
            "ip link add cilium_host up type veth peer name cilium_net && ip link set cilium_net up
             ip route add 10.1.0.0/16 dev cilium_host && ip route add default dev cilium_host table 2005",
        );
        is_healthy(&[Peer::routed("lxc1a", 0), Peer::routed("lxc2b", 1)]);

        // Whether its packets meet the forward hook at all depends on its settings.
        backend.real("iptables -I FORWARD -j DROP");
        assert!(finds("forward-path", "warn").summary.contains("BPF"));
    });
}

#[test]
fn with_br_netfilter_kube_proxy_in_ipvs_mode() {
    on_each_backend(|backend| {
        backend.kubelet();
        load(backend, &[include_str!("rulesets/ipvs.rules")]);
        run("ip link add kube-ipvs0 type bridge && ip address add 10.96.0.1/32 dev kube-ipvs0");
        is_healthy(&bridged_pods());
    });
}

#[test]
fn with_br_netfilter_kube_proxy_in_nftables_mode() {
    sandbox(|| {
        load(Nft, &[]);
        sh("nft -f -").write_stdin(include_str!("rulesets/kube-proxy.nft")).assert().success();
        is_healthy(&bridged_pods());
    });
}

#[test]
fn docker_with_ufw_and_an_internal_network() {
    on_each_backend(|backend| {
        load(backend, &[include_str!("rulesets/docker-ufw.rules")]);
        let containers = [1, 2].map(|number| Peer::bridged("docker0", 0, number));
        Peer::bridged("br-0123456789ab", 1, 1).is_cut_off_from(&containers[0]);
        is_healthy(&containers);
    });
}
