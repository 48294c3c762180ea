//! `bridge-netfilter`, `forwarding`, `ipv6-parity` and `firewalld`.

use super::*;

/// The fixes write their lasting settings under /etc, so that becomes a directory of links.
fn private_etc() {
    run("mkdir /run/etc-original && mount --rbind /etc /run/etc-original && mount -t tmpfs -o mode=755 tmpfs /etc
         ln -s /run/etc-original/* /etc/ && rm -f /etc/sysctl.d /etc/modules-load.d && mkdir /etc/sysctl.d /etc/modules-load.d");
}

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
        assert!(fixes("forwarding", "fail").summary.contains("ipv6"));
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
        assert!(fixes("ipv6-parity", "warn").summary.contains("docker0"));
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
        let fix = finds("ipv6-parity", "warn").fix;
        sh(&fix).assert().failure();
        run(&format!("POD_CIDR6=fd00:42::/56\n{fix}"));
        finds("ipv6-parity", "ok");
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
        assert!(
            finds("ipv6-parity", "warn")
                .fix
                .contains("firewall-cmd --permanent --zone=trusted --change-interface=cni0")
        );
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
        let found = finds("firewalld", "warn");
        assert!(found.summary.contains("reload") && found.fix.contains("--change-interface=cni0"));
        run(FIREWALLD);
        assert!(finds("firewalld", "warn").fix.contains("trusted already"));
        run("nft delete table inet firewalld");
        finds("firewalld", "ok");
        backend.real("iptables -N INPUT_ZONES");
        finds("firewalld", "warn");
    });
}

#[test]
fn an_uplink_bridge_is_neither_trusted_nor_a_sign_of_ipv6() {
    sandbox(|| {
        healthy_node(Nft);
        run("sysctl -w net.ipv6.conf.all.forwarding=0 && nft add table inet firewalld
             ip link add br-0123456789ab type bridge && ip link add br-ex up type bridge
             ip address add fd00::2/64 dev br-ex && ip address add fd01::1/128 dev lo && ip route add default dev br-ex");
        finds("forwarding", "ok");
        let fix = finds("firewalld", "warn").fix;
        assert!(
            fix.contains("=br-0123456789ab") && fix.contains("POD_CIDR") && !fix.contains("br-ex"),
            "{fix}"
        );
    });
}

#[test]
fn only_networks_that_have_ipv6_need_it_and_one_host_is_no_network() {
    on_each_backend(|backend| {
        run("sysctl -w net.ipv6.conf.all.forwarding=1 && ip link add docker0 type bridge
             ip link add docker1 type bridge && ip address add fd00::1/64 dev docker1");
        backend.restore(
            "ip",
            "filter",
            ":DOCKER -\n-A FORWARD -i docker0 -j ACCEPT\n-A FORWARD -i docker1 -j ACCEPT",
        );
        backend.restore("ip6", "filter", ":FORWARD DROP\n-A FORWARD -s 2001:db8::1 -j ACCEPT");
        let fix = fixes("ipv6-parity", "warn").fix;
        assert!(fix.contains("-A FORWARD -i docker1") && !fix.contains("docker0"), "{fix}");
    });
}
