//! `bridge-netfilter`, `forwarding`, `ipv6-parity` and `firewalld`.

use super::*;

fn pod_bridge() {
    run("ip link add cni0 type bridge && ip link add veth0 master cni0 type veth peer name veth1");
}

#[test]
fn with_br_netfilter_bridged_traffic_must_pass_through_iptables() {
    sandbox(|| {
        private_etc();
        run("sysctl -w net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0");
        pod_bridge();
        finds("bridge-netfilter", "skip");
        healthy_node(Nft);
        fixes("bridge-netfilter", "fail");
        assert_eq!(run("cat /etc/sysctl.d/*.conf"), "net.bridge.bridge-nf-call-iptables = 1\n");

        run("ip address add fd00::1/64 dev cni0");
        assert!(finds("bridge-netfilter", "fail").summary.contains("ip6tables"));
        run("ip link set cni0 type bridge nf_call_ip6tables 1");
        finds("bridge-netfilter", "ok");
        run("ip link delete veth0");
        finds("bridge-netfilter", "skip");
    });
}

#[test]
fn a_missing_br_netfilter_is_loaded_now_and_at_boot() {
    sandbox(|| {
        healthy_node(Nft);
        pod_bridge();
        run("[ ! -d /proc/sys/net/bridge ] || mount -t tmpfs tmpfs /proc/sys/net/bridge");
        let fix = finds("bridge-netfilter", "fail").fix;
        assert!(
            fix.starts_with("modprobe br_netfilter\n") && fix.contains("/etc/modules-load.d/"),
            "{fix}"
        );
    });
}

#[test]
fn forwarding_counts_for_the_families_that_pods_use() {
    sandbox(|| {
        private_etc();
        run("sysctl -w net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0");
        finds("forwarding", "skip");
        Legacy.kubelet();
        fixes("forwarding", "fail");
        run("ip link add eth0 type veth peer name far && ip link set eth0 up && ip link set far up
             ip address add 2001:db8::2/64 dev eth0 nodad && ip -6 route add default dev eth0");
        finds("forwarding", "ok");
        Legacy.real("ip6tables -t nat -N KUBE-SVC-ABCDEF");
        assert!(finds("forwarding", "fail").summary.contains("ipv6"));
    });
}

#[test]
fn docker_needs_its_ipv4_openings_in_ipv6() {
    on_each_backend(|backend| {
        backend.restore(
            "ip",
            "filter",
            ":FORWARD DROP\n:DOCKER -\n:DOCKER-FORWARD -\n-A FORWARD -j DOCKER-FORWARD
-A DOCKER-FORWARD -i docker0 ! -o docker0 -j ACCEPT",
        );
        run("sysctl -w net.ipv6.conf.all.forwarding=1");
        finds("ipv6-parity", "ok");
        // None of these lets a new connection out of docker0.
        backend.restore("ip6", "filter", "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT\n-A FORWARD -i virbr0 -j ACCEPT
-A FORWARD -i docker0 -o docker0 -j ACCEPT\n-A FORWARD -j REJECT\n-A FORWARD -i docker0 -j ACCEPT");
        assert!(advises("ipv6-parity", "warn").summary.contains("docker0"));
        run("sysctl -w net.ipv6.conf.all.forwarding=0");
        finds("ipv6-parity", "skip");
    });
}

#[test]
fn pods_need_their_ipv4_range_in_ipv6() {
    on_each_backend(|backend| {
        healthy_node(backend);
        run("sysctl -w net.ipv6.conf.all.forwarding=1");
        backend.real("ip6tables -P FORWARD DROP");
        finds("ipv6-parity", "ok");
        backend.real("iptables -A FORWARD -s 10.42.0.0/16 -m comment --comment flannel -j ACCEPT");
        advises("ipv6-parity", "warn");
    });
}

/// The shape of firewalld's native table, with IPv4's pod range trusted.
const FIREWALLD: &str = "nft 'table inet firewalld {
    chain filter_FWD_trusted { accept; }
    chain filter_FORWARD_ZONES { ip saddr 10.42.0.0/16 goto filter_FWD_trusted; }
    chain filter_FORWARD {
        type filter hook forward priority 10
        ct state established accept; iifname lo accept; jump filter_FORWARD_ZONES; reject with icmpx admin-prohibited
    }
}'";

#[test]
fn firewalld_must_trust_both_families() {
    sandbox(|| {
        healthy_node(Nft);
        pod_bridge();
        run(&format!("sysctl -w net.ipv6.conf.all.forwarding=1 && {FIREWALLD}"));
        advises("ipv6-parity", "warn");
        run(
            "nft add rule inet firewalld filter_FORWARD_ZONES ip6 saddr fd00:42::/56 goto filter_FWD_trusted",
        );
        finds("ipv6-parity", "ok");
    });
}

#[test]
fn firewalld_warns_where_it_shares_the_node() {
    on_each_backend(|backend| {
        run("nft add table inet firewalld");
        finds("firewalld", "skip");
        healthy_node(backend);
        pod_bridge();
        run(FIREWALLD);
        run("ip link set cni0 up && ip address add 10.43.0.1/24 dev cni0");
        assert!(finds("firewalld", "warn").summary.contains("reload"));
        run("nft delete table inet firewalld");
        finds("firewalld", "ok");
        backend.real("iptables -N INPUT_ZONES");
        finds("firewalld", "warn");
    });
}

#[test]
fn an_uplink_bridge_is_no_sign_of_ipv6() {
    sandbox(|| {
        healthy_node(Nft);
        run("sysctl -w net.ipv6.conf.all.forwarding=0
             ip link add br-0123456789ab type bridge && ip link add br-ex up type bridge
             ip address add fd00::2/64 dev br-ex && ip address add fd01::1/128 dev lo && ip route add default dev br-ex");
        finds("forwarding", "ok");
    });
}

#[test]
fn only_networks_that_have_ipv6_need_it_and_one_host_is_no_network() {
    on_each_backend(|backend| {
        run("sysctl -w net.ipv6.conf.all.forwarding=1 && ip link add docker0 type bridge
             ip link add docker1 up type bridge && ip link add port up master docker1 type veth peer name far
             ip link set far up && ip address add fd00::1/64 dev docker1 nodad");
        backend.restore(
            "ip",
            "filter",
            ":DOCKER -\n-A FORWARD -i docker0 -j ACCEPT\n-A FORWARD -i docker1 -j ACCEPT",
        );
        backend.restore("ip6", "filter", ":FORWARD DROP\n-A FORWARD -s 2001:db8::1 -j ACCEPT");
        let summary = advises("ipv6-parity", "warn").summary;
        assert!(summary.contains("docker1") && !summary.contains("docker0"), "{summary}");
    });
}

#[test]
fn firewalld_2_flushes_only_if_it_has_direct_rules() {
    sandbox(|| {
        private_etc();
        healthy_node(Nft);
        run(&FIREWALLD.replace("_ZONES", "_POLICIES"));
        finds("firewalld", "ok");
        run(
            "echo '<direct><rule ipv=\"ipv4\">-j ACCEPT</rule></direct>' >/etc/firewalld/direct.xml",
        );
        assert!(finds("firewalld", "warn").summary.contains("reload"));
    });
}

#[test]
fn with_br_netfilter_a_bridge_of_virtual_machines_is_left_alone() {
    on_each_backend(|backend| {
        healthy_node(backend);
        run("sysctl -w net.bridge.bridge-nf-call-iptables=0");
        let guests = [1, 2].map(|number| Peer::bridged("vmbr0", 9, number));
        run("ip address add fd00:9::1/64 dev vmbr0 && sysctl -w net.ipv6.conf.all.forwarding=0");
        finds("bridge-netfilter", "skip");
        has_no_problem();

        let pods = [1, 2].map(|number| Peer::bridged("cni0", 1, number));
        fixes("bridge-netfilter", "fail");
        backend.real("iptables -P FORWARD DROP");
        guests[0].reaches(&guests[1]);
        pods[0].is_cut_off_from(&pods[1]);
    });
}

#[test]
fn forwarding_is_needed_on_every_interface_on_the_way() {
    sandbox(|| {
        healthy_node(Nft);
        let (pod, outside) = (Peer::routed("cali.a", 0), Peer::outside());
        let _bystander = Peer::routed("vpn0", 5);
        run("echo 0 >/proc/sys/net/ipv4/conf/vpn0/forwarding");
        finds("forwarding", "ok");
        run("ip link delete vpn0");
        for name in ["cali.a", "eth0"] {
            run(&format!("echo 0 >/proc/sys/net/ipv4/conf/{name}/forwarding"));
            pod.is_cut_off_from(&outside);
            assert!(fixes("forwarding", "fail").summary.contains(name));
            pod.reaches(&outside);
        }

        run(
            "cd /proc/sys/net/ipv4 && echo 0 >ip_forward && echo 1 | tee conf/cali.a/forwarding conf/eth0/forwarding",
        );
        pod.reaches(&outside);
        finds("forwarding", "ok");
    });
}

#[test]
fn docker_hosts_and_nftables_only_nodes_need_forwarding() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=0");
        for (make, remove) in [
            ("xtables-nft-multi iptables -N DOCKER", "nft flush ruleset"),
            ("nft add table ip docker-bridges", "nft flush ruleset"),
            ("nft add table ip kube-proxy", "nft flush ruleset"),
            (
                "ip link add docker0 type bridge && ip link add master docker0 type veth",
                "ip link delete docker0",
            ),
        ] {
            run(make);
            finds("forwarding", "fail");
            run(remove);
            finds("forwarding", "skip");
        }
    });
}

#[test]
fn rhels_patched_firewalld_1_does_not_flush() {
    sandbox(|| {
        healthy_node(Nft);
        run(FIREWALLD);
        assert!(finds("firewalld", "warn").summary.contains("RHEL 9.3"));
        let setting = host_root(Nft);
        for (platform, version, status) in [
            ("el8", "8.10", "warn"),
            ("el9", "9.2", "warn"),
            ("el9", "9.3", "ok"),
            ("el9", "9.10", "ok"),
            ("el9", "9", "ok"),
        ] {
            let release =
                format!("VERSION_ID=\"{version}\"\nPLATFORM_ID=\"platform:{platform}\"\n");
            std::fs::write("host/etc/os-release", release).unwrap();
            finds_with(setting, "firewalld", status);
        }
        run(
            "mkdir host/etc/firewalld && echo '<direct><chain/></direct>' >host/etc/firewalld/direct.xml",
        );
        finds_with(setting, "firewalld", "warn");
    });
}

#[test]
fn docker_does_not_always_turn_forwarding_on() {
    sandbox(|| {
        private_etc();
        let preflight = || sh("iptables-shim doctor --for docker --only forwarding").assert();
        for config in [r#"{"firewall-backend": "nftables"}"#, r#"{"ip-forward": false}"#] {
            run("sysctl -w net.ipv4.ip_forward=0 && echo {} >/etc/docker/daemon.json");
            preflight().success();
            std::fs::write("/etc/docker/daemon.json", config).unwrap();
            preflight().code(1);
            run("sysctl -w net.ipv4.ip_forward=1");
            preflight().success();
        }
    });
}

#[test]
fn a_node_without_any_chain_is_known_by_its_plugin_or_its_kubelet() {
    sandbox(|| {
        run(
            "sysctl -w net.ipv4.ip_forward=0 && ip link add cilium_host type veth peer name cilium_net",
        );
        finds("forwarding", "fail");
        run("ip link delete cilium_host");
        finds("forwarding", "skip");
        let _kubelet = Daemon::start("kubelet", &[]);
        finds("forwarding", "fail");
        // Another network namespace is no node for that.
        run("unshare --net sh -c 'sysctl -w net.ipv4.ip_forward=0 && iptables-shim doctor'");
        run("sysctl -w net.ipv4.ip_forward=1");
        has_no_problem();
    });
}

#[test]
fn podman_needs_forwarding_and_its_masquerade() {
    sandbox(|| {
        private_etc();
        let (container, outside) = (Peer::bridged("podman0", 0, 1), Peer::outside());
        run("sysctl -w net.ipv4.ip_forward=0 && ip -n eth0 route delete default");
        // So far it looks like an internal network.
        has_no_problem();
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE");
        container.is_cut_off_from(&outside);
        fixes("forwarding", "fail");
        container.reaches(&outside);

        Nft.flush();
        container.is_cut_off_from(&outside);
        assert!(finds("forward-path", "fail").fix.contains("podman network reload"));

        let internal = Peer::bridged("podman1", 1, 1);
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE");
        run("sysctl -w net.ipv4.ip_forward=0 && ip -n eth0 route add default via 192.0.2.1");
        run(&finds("forwarding", "fail").fix);
        internal.is_cut_off_from(&outside);
    });
}

#[test]
fn a_kernel_without_the_file_of_br_netfilter_is_told_the_package() {
    sandbox(|| {
        healthy_node(Nft);
        pod_bridge();
        let setting = host_root(Nft);
        let list = |modules: &str| {
            run(&format!(
                "directory=host/lib/modules/$(uname -r) && mkdir -p $directory
                 printf 'kernel/%s.ko:\\n' xt_owner xt_set {modules} >$directory/modules.dep"
            ))
        };
        run("[ ! -d /proc/sys/net/bridge ] || mount -t tmpfs tmpfs /proc/sys/net/bridge");
        list("br_netfilter");
        finds_with(setting, "kernel", "ok");
        list("");
        for (id, status) in [("kernel", "warn"), ("bridge-netfilter", "fail")] {
            let fix = finds_with(setting, id, status).fix;
            assert!(fix.contains("kernel-modules-extra"), "{fix}");
        }
    });
}
