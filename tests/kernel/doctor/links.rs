//! Faults of links, addresses and gateways, in which no rule has a part.

use super::engines::{dials, docker_host};
use super::trace::says;
use super::*;

#[test]
fn a_port_that_has_left_its_bridge_is_named() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Peer::bridged("br-0123456789ab", 1, 1);
        run("ip link set port0-1 down && ip link set port0-1 name veth1 up");
        for elsewhere in ["nomaster", "master br-0123456789ab"] {
            container.reaches(&outside);
            finds("forward-path", "ok");
            run(&format!("ip link set veth1 {elsewhere}"));
            container.is_cut_off_from(&outside);
            let Found { summary, fix } = advises("forward-path", "fail");
            assert!(summary.contains("docker0 has lost its port veth1 (10.2.0.2)"), "{summary}");
            run(fix.lines().find_map(|line| line.strip_prefix("#   ")).unwrap());
        }
        container.reaches(&outside);
    });
}

#[test]
fn a_bridge_needs_its_address_only_if_it_is_masqueraded() {
    sandbox(|| {
        healthy_node(Nft);
        let pod = Peer::bridged("cni0", 0, 1);
        let outside = Peer::outside();
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.0.0/16 -o eth0 -j MASQUERADE");
        pod.reaches(&outside);
        finds("forward-path", "ok");
        run("ip address flush dev cni0");
        pod.is_cut_off_from(&outside);
        assert!(advises("forward-path", "fail").summary.contains("cni0 has no address"));
        says("10.2.0.2 192.0.2.2:80", 3, "which has no address in its subnet");
        Nft.real("iptables -t nat -F");
        finds("forward-path", "skip");
    });
}

#[test]
fn a_network_that_hides_a_part_of_the_lan_is_named() {
    sandbox(|| {
        let [container, outside] = docker_host();
        let printer = outside.also_at("192.0.2.200/24");
        container.reaches(&printer);
        finds("forward-path", "ok");
        run(
            "ip link add br-0123456789ab up type bridge && ip address add 192.0.2.129/25 dev br-0123456789ab",
        );
        container.is_cut_off_from(&printer);
        let summary = advises("forward-path", "warn").summary;
        assert!(
            summary.contains("192.0.2.128/25 on br-0123456789ab overlaps 192.0.2.0/24 on eth0")
        );
    });
}

#[test]
fn a_default_route_that_is_overridden_or_leads_to_nobody_is_named() {
    sandbox(|| {
        let [container, outside] = docker_host();
        let internet = outside.also_at("93.184.216.34/32");
        container.reaches(&internet);
        run("ip route add blackhole 0.0.0.0/1");
        container.is_cut_off_from(&internet);
        assert!(advises("forward-path", "fail").summary.contains("blackhole"));

        run("ip route delete 0.0.0.0/1 && ip route replace default via 192.0.2.9");
        container.is_cut_off_from(&internet);
        let silent = "the gateway 192.0.2.9 on eth0 does not answer";
        assert!(advises("forward-path", "warn").summary.contains(silent));
        says("10.2.0.2 93.184.216.34:443", 3, silent);

        // A host may do without one.
        run(
            "conntrack -F && ip route delete default && echo nameserver 198.51.100.53 >/etc/resolv.conf",
        );
        finds("forward-path", "ok");
        assert!(run("iptables-shim doctor | tail -n 1").contains("there is no default route"));
    });
}

#[test]
fn a_bridge_that_answers_no_arp_is_named() {
    sandbox(|| {
        let [container, outside] = docker_host();
        for (damage, repair, words) in [
            ("ip link set docker0 arp off", "ip link set docker0 arp on", "ARP is off on docker0"),
            (
                "sysctl -w net.ipv4.conf.all.arp_ignore=8",
                "sysctl -w net.ipv4.conf.all.arp_ignore=1",
                "arp_ignore is 8",
            ),
        ] {
            run(&format!("{damage} && ip -n port0-1 neighbour flush all"));
            container.is_cut_off_from(&outside);
            assert!(advises("forward-path", "warn").summary.contains(words));
            says("10.2.0.2 192.0.2.2:80", 3, words);
            run(repair);
            container.reaches(&outside);
            finds("forward-path", "ok");
        }
    });
}

#[test]
fn a_qdisc_that_may_drop_is_not_accepted() {
    sandbox(|| {
        let [_, outside] = docker_host();
        dials(&outside, "192.0.2.1:8080", Protocol::Tcp, true);
        run("tc qdisc add dev eth0 root pfifo limit 0");
        dials(&outside, "192.0.2.1:8080", Protocol::Tcp, false);
        says("192.0.2.2 192.0.2.1:8080", 3, "pfifo qdisc on eth0");
        assert!(run("iptables-shim doctor | tail -n 1").contains("pfifo qdisc on eth0"));
    });
}

#[test]
fn a_tunnel_is_judged_by_the_far_end_that_a_connection_takes() {
    sandbox(|| {
        healthy_node(Nft);
        let pod = Peer::routed("calia", 0);
        let remote = Peer::outside().behind_vxlan();
        let mac = run("ip -n eth0 -brief link show far | awk '{ print $3 }'");
        let entry = format!("{} dev flannel.1 dst 192.0.2.2", mac.trim());
        run(&format!(
            "ip link set flannel.1 type vxlan nolearning
             ip route replace 10.9.0.0/24 via 10.9.0.2 dev flannel.1 onlink
             ip neighbour replace 10.9.0.2 lladdr {} dev flannel.1 && bridge fdb replace {entry}
             bridge fdb delete 00:00:00:00:00:00 dev flannel.1
             for n in $(seq 10 40); do bridge fdb add 02:00:00:00:00:$n dev flannel.1 dst 192.0.2.$n; done",
            mac.trim()
        ));
        Nft.real("iptables -A OUTPUT -d 192.0.2.10 -j DROP");
        pod.reaches(&remote);
        says("10.1.0.2 10.9.0.2:80", 0, "accept");
        Nft.real("iptables -R OUTPUT 1 -d 192.0.2.2 -j DROP");
        pod.is_cut_off_from(&remote);
        says("10.1.0.2 10.9.0.2:80", 1, "on the outer packets of flannel.1");

        Nft.real("iptables -F OUTPUT");
        finds("forward-path", "ok");
        run(&format!("bridge fdb delete {entry}"));
        pod.is_cut_off_from(&remote);
        says("10.1.0.2 10.9.0.2:80", 3, "no entry in `bridge fdb`");
        assert!(finds("forward-path", "warn").summary.contains("no entry in `bridge fdb`"));
    });
}

#[test]
fn a_route_that_hides_the_containers_asks_for_no_restart() {
    sandbox(|| {
        let [_, outside] = docker_host();
        Peer::routed("tun0", 5);
        for (damage, words) in [
            ("ip route add 10.2.0.0/25 via 10.1.5.2", "out of tun0"),
            (
                "ip route delete 10.2.0.0/25 && ip link add br-0123456789ab up type bridge
                 ip route add 10.2.0.0/25 dev br-0123456789ab",
                "out of br-0123456789ab",
            ),
        ] {
            run(damage);
            dials(&outside, "192.0.2.1:8080", Protocol::Tcp, false);
            let Found { summary, fix } = finds("forward-path", "fail");
            assert!(summary.contains(words), "{summary}");
            assert_eq!(run_fix(&fix), "");
        }
    });
}

#[test]
fn a_host_that_a_networks_subnet_hides_is_in_the_last_line_once_it_is_asked_for() {
    sandbox(|| {
        let [container, outside] = docker_host();
        let server = outside.also_at("172.20.5.5/32");
        container.reaches(&server);
        Peer::bridged("br-0123456789ab", 1, 1);
        run("ip address add 172.20.0.1/16 dev br-0123456789ab");
        let host = Peer::host("192.0.2.1");
        dials(&host, "172.20.0.9:80", Protocol::Tcp, false);
        let last_line = || run("iptables-shim doctor --strict | tail -n 1");
        assert!(!last_line().contains("hides"));
        host.is_cut_off_from(&server);
        assert!(last_line().contains("br-0123456789ab hides 172.20.5.5"), "{}", last_line());
    });
}

#[test]
fn a_source_that_the_host_does_not_answer_for_is_not_accepted() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Nft.real("iptables -t nat -I POSTROUTING -o eth0 -j SNAT --to 192.0.2.99");
        container.is_cut_off_from(&outside);
        says("10.2.0.2 192.0.2.2:80", 3, "from 192.0.2.99, which this host does not have");
        run("ip address add 192.0.2.99/24 dev eth0");
        container.reaches(&outside);
        says("10.2.0.2 192.0.2.2:80", 0, "accept");
    });
}

#[test]
fn a_container_may_be_its_networks_gateway() {
    sandbox(|| {
        docker_host();
        let member = Peer::bridged("br-0123456789ab", 1, 1);
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.1.0/24 -j MASQUERADE");
        run("ip address flush dev br-0123456789ab");
        finds("forward-path", "fail");
        member.also_at("10.2.1.1/24");
        finds("forward-path", "ok");
    });
}

#[test]
fn another_node_that_is_down_is_no_fault_of_this_one() {
    sandbox(|| {
        healthy_node(Nft);
        let pod = Peer::routed("calia", 0);
        Peer::outside();
        run("ip route add 10.1.9.0/24 via 192.0.2.9");
        dials(&pod, "10.1.9.2:80", Protocol::Tcp, false);
        says("10.1.0.2 10.1.9.2:80", 3, "the gateway 192.0.2.9");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_route_or_a_neighbour_entry_that_leads_nowhere_is_named() {
    sandbox(|| {
        let [container, outside] = docker_host();
        let internet = outside.also_at("93.184.216.34/32");
        let host = Peer::host("192.0.2.1");
        let mac = run("ip -n port0-1 -brief link show peer | awk '{ print $3 }'");
        let entry = "ip neighbour replace 10.2.0.2 dev docker0 nud permanent lladdr";
        for (damage, repair, words) in [
            (
                "ip route add 0.0.0.0/1 dev port0-1".into(),
                "ip route delete 0.0.0.0/1".into(),
                "whose answers go to its bridge docker0",
            ),
            (
                format!("{entry} 02:00:00:00:00:99"),
                format!("{entry} {mac}"),
                "wrong hardware address",
            ),
        ] {
            run(&damage);
            container.is_cut_off_from(&internet);
            assert!(advises("forward-path", "warn").summary.contains(words));
            says("10.2.0.2 93.184.216.34:443", 3, words);
            run(&repair);
            container.reaches(&internet);
            finds("forward-path", "ok");
        }

        // A table for the host's own address, which lacks the bridge.
        Nft.real("iptables -t nat -A OUTPUT -m addrtype --dst-type LOCAL -j DOCKER");
        dials(&host, "192.0.2.1:8080", Protocol::Tcp, true);
        finds("forward-path", "ok");
        run("ip route add default via 192.0.2.2 table 100 && ip rule add from 192.0.2.1 table 100");
        dials(&host, "192.0.2.1:8080", Protocol::Tcp, false);
        assert!(advises("forward-path", "fail").summary.contains("to its own published port 8080"));
    });
}

#[test]
fn a_firewall_must_admit_neighbour_discovery() {
    sandbox(|| {
        healthy_node(Nft);
        let pods = [
            Peer::routed("calia", 0).with_ipv6("fd00:1"),
            Peer::routed("calib", 1).with_ipv6("fd00:2"),
        ];
        Nft.restore(
            "ip6",
            "filter",
            ":INPUT DROP\n-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT",
        );
        pods[0].is_cut_off_from(&pods[1]);
        assert!(advises("forward-path", "warn").summary.contains("needs neighbour discovery"));
        Nft.real("ip6tables -A INPUT -d ff02::/16 -j ACCEPT");
        finds("forward-path", "unknown");
        Nft.real("ip6tables -A INPUT -p icmpv6 -j ACCEPT");
        pods[0].reaches(&pods[1]);
        finds("forward-path", "ok");
    });
}

#[test]
fn one_dead_gateway_or_one_port_without_a_route_is_enough() {
    sandbox(|| {
        let [container, outside] = docker_host();
        outside.also_at("93.184.216.34/32").serve(80);
        dials(&container, "93.184.216.34:80", Protocol::Tcp, true);
        run("ip rule add ipproto tcp dport 80 lookup 7 && ip route add blackhole default table 7");
        dials(&container, "93.184.216.34:80", Protocol::Tcp, false);
        assert!(advises("forward-path", "fail").summary.contains("93.184.216.34:80"));

        run("ip route flush table 7
             ip route replace default nexthop via 192.0.2.2 nexthop via 192.0.2.254");
        finds("forward-path", "ok");
        dials(&Peer::host("192.0.2.1"), "192.0.2.254:80", Protocol::Tcp, false);
        assert!(advises("forward-path", "warn").summary.contains("the gateway 192.0.2.254"));
    });
}

#[test]
fn a_source_of_another_subnet_may_be_routed_here() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Nft.real("iptables -t nat -I POSTROUTING -o eth0 -j SNAT --to 203.0.113.129");
        container.reaches(&outside);
        finds("forward-path", "ok");
        assert!(run("iptables-shim doctor | tail -n 1").contains("the way back to 203.0.113.129"));
    });
}
