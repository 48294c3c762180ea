//! `trace`'s output, its input, and its limits. `differential` tests its verdicts.

use std::io::Read;
use std::process::{Command, Stdio};

use predicates::str::contains;

use super::*;

pub fn pods() -> [Peer; 2] {
    run("sysctl -w net.ipv4.ip_forward=1");
    [Peer::routed("calia", 0), Peer::routed("calib", 1)]
}

#[track_caller]
pub fn says(arguments: &str, status: i32, text: &str) {
    sh(&format!("iptables-shim trace {arguments}")).assert().code(status).stdout(contains(text));
}

#[test]
fn each_step_is_shown_and_nothing_is_changed() {
    on_each_backend(|backend| {
        pods();
        backend.restore(
            "ip",
            "nat",
            ":SVC -\n:IDLE -\n-A PREROUTING -j IDLE
-A PREROUTING -d 10.96.0.1 -p tcp --dport 443 -m comment --comment \"the API\" -j SVC
-A SVC -p tcp -j DNAT --to 10.1.1.2:6443",
        );
        run(
            "nft 'table inet site { chain pass { type filter hook forward priority 0; policy drop; ip saddr 10.1.0.0/24 tcp dport { 22, 6443 } accept; }; }'",
        );
        let before = kernel_state();
        let wanted = format!(
            "request
               10.1.0.2:50000 > 10.96.0.1:443 comes in by calia
  prerouting   {backend} ip nat: -A PREROUTING -d 10.96.0.1 -p tcp --dport 443 -m comment --comment \"the API\" -j SVC
  prerouting   {backend} ip nat: -A SVC -p tcp -j DNAT --to-destination 10.1.1.2:6443
  prerouting   the destination 10.96.0.1:443 becomes 10.1.1.2:6443
               it is routed out of calib
  forward      nft inet site pass: ip saddr 10.1.0.0/24 tcp dport {{ 22, 6443 }} accept # handle 3
reply
               10.1.1.2:6443 > 10.1.0.2:50000 comes in by calib
               it is routed out of calia
  forward      nft inet site pass: policy drop
drop: the DROP policy of pass in inet site (nft)\n"
        );
        sh("iptables-shim trace 10.1.0.2 10.96.0.1:443").assert().code(1).stdout(wanted);
        let traced = json("iptables-shim trace --json 10.1.0.2 10.96.0.1:443");
        let step = &traced["steps"][1];
        assert_eq!(
            [&traced["verdict"], &step["packet"], &step["hook"], &step["backend"], &step["chain"]],
            ["drop", "request", "prerouting", &backend.to_string(), "PREROUTING"]
        );
        assert_eq!(step["number"], 2);
        assert_eq!(kernel_state(), before);
    });
}

#[test]
fn a_match_that_cannot_be_judged_counts_only_if_it_can_change_the_verdict() {
    on_each_backend(|backend| {
        pods();
        for (rules, status, text) in [
            (
                "-A FORWARD -m string --string x --algo bm -j DROP",
                3,
                "`-m string ...` cannot be judged",
            ),
            ("-A FORWARD -m string --string x --algo bm -j ACCEPT", 0, "accept"),
            ("-A FORWARD -m string --string x --algo bm -p udp -j DROP", 0, "accept"),
            (
                "-A FORWARD -m limit --limit 1/s -j REJECT\n-A FORWARD -j DROP",
                1,
                "the DROP in rule 2",
            ),
            (
                "-A FORWARD -m limit --limit 1/s -j MARK --set-mark 1\n-A FORWARD -m mark --mark 1 -j DROP",
                3,
                "-m limit",
            ),
            ("-A FORWARD -m statistic --mode random --probability 0.1 -j DROP", 3, "statistic"),
            ("-A FORWARD -i calia -p tcp --tcp-flags PSH PSH -j DROP", 1, "later packets"),
            ("-A FORWARD -i calib -p tcp --tcp-flags PSH PSH -j DROP", 1, "later packets"),
        ] {
            backend.restore("ip", "filter", &format!("-F FORWARD\n{rules}"));
            says("10.1.0.2 10.1.1.2:80", status, text);
        }
    });
}

#[test]
fn what_is_not_modelled_is_never_accepted() {
    sandbox(|| {
        pods();
        Legacy.real("iptables -A FORWARD -j MARK --set-mark 1");
        Nft.real("iptables -A FORWARD -m mark --mark 1 -j DROP");
        says("10.1.0.2 10.1.1.2:80", 3, "share a priority");
        run(
            "nft 'flush ruleset; table netdev early { chain in { type filter hook ingress device calia priority 0; tcp dport 80 drop; }; }'",
        );
        says("10.1.0.2 10.1.1.2:80", 1, "netdev early");
        says("10.1.1.2 10.1.0.2:80", 0, "accept");
        says("10.1.0.2 10.1.1.2:81", 0, "accept");
        run("ipset create trap hash:ip && nft 'table ip site { set trap { type ipv4_addr; flags dynamic; }
            chain pass { type filter hook forward priority 5; tcp dport 23 add @trap { ip saddr }; ip saddr @trap drop; }; }'");
        Legacy.restore("ip", "filter", "-A FORWARD -p tcp --dport 21 -j SET --add-set trap src\n-A FORWARD -m set --match-set trap src -j DROP");
        says("10.1.0.2 10.1.1.2:23", 3, "`ip saddr @trap` cannot be judged");
        says("10.1.0.2 10.1.1.2:21", 3, "`-m set --match-set trap src` cannot be judged");
        says("10.1.0.2 10.1.1.2:81", 0, "accept");
        run("ip rule add ipproto tcp dport 81 table 7 suppress_ifgroup 5");
        says("10.1.0.2 10.1.1.2:81", 3, "ip rule");
        says("10.1.0.2 10.1.1.2:82", 0, "accept");
        run("nft add rule ip site pass tcp dport 83 tcp dport set 84");
        says("10.1.0.2 10.1.1.2:83", 3, "payload set");
    });
}

#[test]
fn a_ttl_that_may_run_out_is_not_accepted() {
    sandbox(|| {
        let [a, b] = pods();
        Legacy.real("iptables -t mangle -A PREROUTING -j TTL --ttl-set 64");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        Legacy.real("iptables -t mangle -A PREROUTING -j TTL --ttl-set 1");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "-j TTL --ttl-set 1");
        Legacy.real("iptables -t mangle -R PREROUTING 2 -j TTL --ttl-dec 63");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 3, "-j TTL");
    });
}

#[test]
fn an_ipsec_policy_on_the_way_is_named() {
    sandbox(|| {
        let [a, b] = pods();
        let other = b.also_at("10.1.1.3/24");
        for policy in ["action block", "tmpl src 10.1.0.1 dst 10.1.0.9 proto esp mode tunnel"] {
            run(&format!("ip xfrm policy update dst 10.1.1.2/32 dir fwd {policy}"));
            a.is_cut_off_from(&b);
            says("10.1.0.2 10.1.1.2:80", 3, "an IPsec policy");
            a.reaches(&other);
            says("10.1.0.2 10.1.1.3:80", 0, "accept");
        }
        run("ip xfrm policy update dst 10.1.1.2/32 dir fwd action allow");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
    });
}

#[test]
fn a_tc_filter_on_the_way_is_named() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let [a, b, c] = [1, 2, 3].map(|number| Peer::bridged("docker0", 0, number));
        run("tc qdisc add dev port0-2 clsact");
        says("10.2.0.2 10.2.0.3:80", 0, "accept");
        // A program of one instruction, which returns TC_ACT_SHOT.
        run("tc filter add dev port0-2 egress bpf direct-action bytecode '1,6 0 0 2'");
        a.is_cut_off_from(&b);
        says("10.2.0.2 10.2.0.3:80", 3, "a tc filter on port0-2");
        a.reaches(&c);
        says("10.2.0.2 10.2.0.4:80", 0, "accept");
        Nft.real("iptables -P INPUT DROP");
        says("10.2.0.3 10.2.0.1:80", 1, "It also meets a tc filter on port0-2");
    });
}

#[test]
#[ignore = "needs root, to load a BPF program"]
fn a_bpf_program_on_the_way_is_named() {
    sandbox(|| {
        let [a, b] = pods();
        std::fs::write("drop.c", include_str!("../fixtures/bpf-drop.c")).unwrap();
        run("cc -o bpf-drop drop.c");
        for hook in ["xdp", "tcx"] {
            let mut command = Command::new("./bpf-drop");
            let program =
                command.args([hook, "calib"]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut program = Daemon(program.spawn().unwrap());
            program.0.stdout.take().unwrap().read_exact(&mut [0]).expect("it did not attach");
            a.is_cut_off_from(&b);
            says("10.1.0.2 10.1.1.2:80", 3, "a BPF program on calib");
            says("10.1.0.2 10.1.0.1:80", 0, "accept");
        }
    });
}

#[test]
fn a_tunnels_outer_packets_are_followed_both_ways() {
    on_each_backend(|backend| {
        let [pod, _] = pods();
        let remote = Peer::outside().behind_vxlan();
        pod.reaches(&remote);
        says("10.1.0.2 10.9.0.2:80", 0, "accept");
        for chain in ["INPUT", "OUTPUT"] {
            backend.restore("ip", "filter", &format!("-F\n-A {chain} -p udp --dport 8472 -j DROP"));
            pod.is_cut_off_from(&remote);
            let verdict = format!("of {chain} in ip filter ({backend}), on the outer packets of");
            says("10.1.0.2 10.9.0.2:80", 1, &verdict);
        }
        // Only the address that the tunnel is bound to may send.
        backend.real("iptables -I OUTPUT -s 192.0.2.9 -j ACCEPT");
        run(
            "ip address add 192.0.2.9/24 dev eth0 && ip link set flannel.1 type vxlan local 192.0.2.9",
        );
        pod.reaches(&remote);
        says("10.1.0.2 10.9.0.2:80", 0, "accept");
        run("ip address delete 192.0.2.9/24 dev eth0");
        pod.is_cut_off_from(&remote);
        says("10.1.0.2 10.9.0.2:80", 1, "cannot send from 192.0.2.9");
        run("ip address add 192.0.2.9/24 dev eth0");
        run("ip xfrm policy add dst 192.0.2.2 dir out action block");
        pod.is_cut_off_from(&remote);
        says("10.1.0.2 10.9.0.2:80", 3, "an IPsec policy");
        backend.real("iptables -D OUTPUT 1");
        // A neighbour inside the tunnel is no far end.
        backend.real("iptables -I OUTPUT -d 198.51.100.0/24 -j ACCEPT");
        run("ip neighbour add 198.51.100.1 lladdr 02:00:00:00:00:07 dev flannel.1");
        says("10.1.0.2 10.9.0.2:80", 1, "on the outer packets of");
        run("ip neighbour flush dev flannel.1
             bridge fdb append 00:00:00:00:00:00 dev flannel.1 dst 192.0.2.3");
        backend.real("iptables -I OUTPUT -d 192.0.2.3 -j ACCEPT");
        says("10.1.0.2 10.9.0.2:80", 3, "for some of its far ends");
        run("ip link delete flannel.1 && ip link add flannel.1 up type vxlan id 1 dstport 8472 nolearning
             ip address add 10.9.0.1/24 dev flannel.1");
        says("10.1.0.2 10.9.0.2:80", 3, "flannel.1 shows no far end");
    });
}

#[test]
fn a_container_is_found_on_its_bridge_wherever_its_route_leads() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let [a, b] = [1, 2].map(|number| Peer::bridged("docker0", 0, number));
        let outside = Peer::outside();
        run("ip route add 10.2.0.0/25 via 192.0.2.2");
        a.reaches(&b);
        says("10.2.0.2 10.2.0.3:80", 0, "comes in by docker0");
        a.is_cut_off_from(&outside);
        says("10.2.0.2 192.0.2.2:80", 1, "10.2.0.2 is on docker0, but its route leads out of eth0");
        run("ip link set docker0 down");
        a.is_cut_off_from(&b);
        says("10.2.0.2 10.2.0.3:80", 1, "drop: docker0 is down");
    });
}

#[test]
fn a_container_does_not_hide_another_host_with_its_address() {
    sandbox(|| {
        let ([pod, _], outside) = (pods(), Peer::outside());
        Peer::bridged("lab0", 0, 1).also_at("192.0.2.2/24");
        run("ip address add 192.0.2.9/24 dev lab0 metric 100");
        pod.reaches(&outside);
        says("10.1.0.2 192.0.2.2:80", 0, "routed out of eth0");
        says("192.0.2.2 10.1.0.2:80", 0, "192.0.2.2:50000 > 10.1.0.2:80 comes in by eth0");
        says("192.0.2.2 10.1.0.2:80", 0, "A container on lab0 has 192.0.2.2 too");
    });
}

#[test]
fn a_container_whose_port_is_down_or_off_its_bridge_is_cut_off() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let [a, _] = [1, 2].map(|number| Peer::bridged("docker0", 0, number));
        let outside = Peer::outside();
        for (damage, repair, text) in [
            ("down", "up", "port0-1 has no carrier"),
            ("nomaster", "master docker0", "nothing on docker0 has the address 10.2.0.2"),
        ] {
            run(&format!("ip link set port0-1 {damage}"));
            outside.is_cut_off_from(&a);
            says("192.0.2.2 10.2.0.2:80", 1, text);
            a.is_cut_off_from(&outside);
            says("10.2.0.2 192.0.2.2:80", 1, text);
            run(&format!("ip link set port0-1 {repair}"));
            a.reaches(&outside);
            says("10.2.0.2 192.0.2.2:80", 0, "accept");
        }
    });
}

#[test]
fn a_pod_whose_route_is_gone_gets_no_reply() {
    sandbox(|| {
        let ([pod, _], outside) = (pods(), Peer::outside());
        run("ip route delete 10.1.0.0/24");
        pod.is_cut_off_from(&outside);
        says("10.1.0.2 192.0.2.2:80", 1, "10.1.0.2 is on calia, but its route leads out of eth0");

        // A route by way of a proxy is meant.
        run("ip route add 10.1.0.2 via 10.1.1.2");
        says("10.1.0.2 10.1.1.1:80", 0, "accept");
    });
}

#[test]
fn docker0_without_its_address_bridges_and_does_not_route() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let [a, b] = [1, 2].map(|number| Peer::bridged("docker0", 0, number));
        let outside = Peer::outside();
        run("ip address flush dev docker0");
        a.reaches(&b);
        says("10.2.0.2 10.2.0.3:80", 0, "comes in by docker0");
        a.is_cut_off_from(&outside);
        let cause = "10.2.0.2 is on docker0, but its route leads out of eth0";
        says("10.2.0.2 192.0.2.2:80", 1, cause);
        assert!(finds("forward-path", "fail").summary.contains(cause));
    });
}

#[test]
fn a_firewall_that_drops_neighbour_discovery_is_named() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        let (a, b) = (a.with_ipv6("fd00:a"), b.with_ipv6("fd00:b"));
        let replies = "-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT";
        backend.restore("ip6", "filter", &format!(":INPUT DROP\n{replies}"));
        a.is_cut_off_from(&b);
        says("fd00:a::2 '[fd00:b::2]:80'", 3, "ICMPv6 on calia meets the DROP policy of INPUT");
        assert!(finds("forward-path", "warn").summary.contains("neighbour discovery"));
        for kind in ["neighbour-solicitation", "neighbour-advertisement"] {
            backend.real(&format!("ip6tables -A INPUT -p icmpv6 --icmpv6-type {kind} -j ACCEPT"));
        }
        run("nft 'table ip6 site { chain in { type filter hook input priority 5; policy drop
            icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept; }; }'");
        a.reaches(&b);
        says("fd00:a::2 '[fd00:b::2]:80'", 0, "accept");
    });
}

#[test]
fn neighbour_discovery_is_untracked_and_not_needed_everywhere() {
    on_each_backend(|backend| {
        run("sysctl -w net.ipv6.conf.all.forwarding=1");
        let [a, b] = [1, 2].map(|number| {
            Peer::bridged("docker0", 0, number).in_ipv6("docker0", "fd00:a", number + 1)
        });
        let outside = Peer::outside().with_ipv6("2001:db8");
        backend.real("ip6tables -A INPUT -m conntrack --ctstate NEW,INVALID -j DROP");
        a.reaches(&outside);
        says("fd00:a::2 '[2001:db8::2]:80'", 0, "accept");

        backend.real("ip6tables -I INPUT -i eth0 -j DROP");
        says("fd00:a::2 '[2001:db8::2]:80'", 3, "ICMPv6 on eth0");
        run("ip link set eth0 arp off");
        says("fd00:a::2 '[2001:db8::2]:80'", 0, "accept");

        backend.real("ip6tables -I INPUT -p icmpv6 -j DROP");
        a.reaches(&b);
        says("fd00:a::2 '[fd00:a::3]:80'", 0, "accept");
        backend.real("ip6tables -I INPUT -p tcp -j ACCEPT");
        says("fd00:a::2 '[fd00:a::1]:80'", 3, "ICMPv6 on docker0");
    });
}

#[test]
fn a_pod_with_an_address_of_the_uplinks_subnet_is_behind_this_host() {
    on_each_backend(|backend| {
        let ([pod, _], outside) = (pods(), Peer::outside());
        let pod = pod.also_at("192.0.2.50/32");
        run("ip route add 192.0.2.50 dev calia && ip -n eth0 route add 192.0.2.50 via 192.0.2.1");
        outside.serve(80);
        backend.real("iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to 192.0.2.2");
        assert!(pod.dials(next_port(), "10.96.0.10:80".parse().unwrap(), Protocol::Tcp, PATIENT));
        says("192.0.2.50 10.96.0.10:80", 0, "accept");
        backend.real("iptables -A FORWARD -i eth0 -j DROP");
        outside.is_cut_off_from(&pod);
        says("192.0.2.2 192.0.2.50:80", 1, "the DROP in rule 1 of FORWARD");
    });
}

#[test]
fn a_bridge_without_an_address_is_not_the_way_in() {
    sandbox(|| {
        let (guest, [pod, _]) = (Peer::bridged("br0", 0, 1), pods());
        run("ip address flush dev br0 && ip link add gw0 up type veth peer name gw0-port
             ip link set gw0-port master br0 up && ip address add 10.2.0.1/24 dev gw0
             sysctl -w net.ipv4.conf.all.arp_ignore=1");
        guest.reaches(&pod);
        says("10.2.0.2 10.1.0.2:80", 0, "10.1.0.2:80 comes in by gw0");
    });
}

#[test]
fn a_bridge_familys_rule_counts_only_for_the_bridge_whose_port_it_names() {
    sandbox(|| {
        let ([pod, _], container) = (pods(), Peer::bridged("docker0", 0, 1));
        let drop_from = |port: &str| {
            run(&format!(
                "nft 'flush ruleset; table bridge vm {{ chain in {{ type filter hook prerouting priority 0; iifname {port} drop; }}; }}'"
            ));
        };
        drop_from("vnet0");
        container.reaches(&pod);
        says("10.2.0.2 10.1.0.2:80", 0, "accept");
        drop_from("port0-1");
        container.is_cut_off_from(&pod);
        says("10.2.0.2 10.1.0.2:80", 3, "bridge vm");
    });
}

#[test]
fn an_ordinary_ipv6_packet_has_no_extension_header() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        let (a, b) = (a.with_ipv6("fd00:a"), b.with_ipv6("fd00:b"));
        backend.real("ip6tables -A FORWARD -m rt --rt-type 0 -j DROP");
        a.reaches(&b);
        says("fd00:a::2 '[fd00:b::2]:80'", 0, "accept");
    });
}

#[test]
fn routing_can_end_a_connection_too() {
    sandbox(|| {
        let [a, b] = pods();
        for (damage, repair, text) in [
            (
                "sysctl -w net.ipv4.conf.calia.forwarding=0",
                "sysctl -w net.ipv4.conf.calia.forwarding=1",
                "forwarding is off on calia",
            ),
            (
                "ip address add 10.1.0.2 dev lo",
                "ip address delete 10.1.0.2/32 dev lo",
                "accept_local",
            ),
            ("ip route add blackhole 10.1.1.2", "ip route delete 10.1.1.2", "blackhole"),
            (
                "ip route add prohibit default table 7 && ip rule add fwmark 1 table 7 && iptables -t mangle -A PREROUTING -j MARK --set-mark 1",
                "ip rule delete fwmark 1",
                "unreachable",
            ),
            (
                "sysctl -w net.ipv4.conf.calia.rp_filter=1 && ip route add 10.1.0.2 dev calib",
                "ip route delete 10.1.0.2",
                "rp_filter",
            ),
        ] {
            run(damage);
            a.is_cut_off_from(&b);
            says("--interface calia 10.1.0.2 10.1.1.2:80", 1, text);
            run(repair);
            a.reaches(&b);
            says("10.1.0.2 10.1.1.2:80", 0, "accept");
        }
        // The way in is the pod's own link, though a rule routes the way back through another.
        run("ip route add default via 10.1.1.2 table 8 && ip rule add from 10.1.1.0/24 table 8");
        says("10.1.0.2 10.1.1.2:80", 1, "10.1.1.2:80 comes in by calia");
        says("10.1.0.2 198.51.100.1:80", 1, "no route leads to 198.51.100.1");
        Nft.real("iptables -P OUTPUT DROP");
        says(
            "--udp --interface lo 127.0.0.1 10.1.0.1:80",
            1,
            "request\n               127.0.0.1:50000 > 10.1.0.1:80 is sent by this host",
        );
    });
}

#[test]
fn a_range_of_ports_keeps_or_shifts_the_port() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        b.serve(8005);
        backend.restore("ip", "filter", "-A FORWARD -d 10.1.1.2 -p tcp ! --dport 8005 -j DROP");
        backend.restore(
            "ip",
            "nat",
            "-A PREROUTING -d 10.96.0.1 -p tcp -j DNAT --to 10.1.1.2:8000-8010
-A PREROUTING -d 10.96.0.2 -p tcp -j DNAT --to 10.1.1.2:8000-8010/9000",
        );
        run("nft 'table ip site { chain in { type nat hook prerouting priority -110
            ip daddr 10.96.0.3 meta l4proto tcp dnat to 10.1.1.2:8000-8010; }; }'");
        for (service, rule) in [
            ("10.96.0.1:8005", "--to-destination 10.1.1.2:8000-8010\n"),
            ("10.96.0.2:9005", "--to-destination 10.1.1.2:8000-8010/9000\n"),
            ("10.96.0.3:8005", "dnat to 10.1.1.2:8000-8010 # handle 2\n"),
        ] {
            assert!(a.dials(next_port(), service.parse().unwrap(), Protocol::Tcp, PATIENT));
            says(&format!("10.1.0.2 {service}"), 0, rule);
        }
    });
}

#[test]
fn a_load_balancers_address_in_the_clients_subnet_is_followed() {
    sandbox(|| {
        let ([_, b], outside) = (pods(), Peer::outside());
        let balancer = "192.0.2.200:80".parse().unwrap();
        b.serve(80);
        run("ip -n eth0 route add 192.0.2.200 via 192.0.2.1");
        Nft.real("iptables -t nat -A PREROUTING -d 192.0.2.200 -j DNAT --to 10.1.1.2");
        assert!(outside.dials(next_port(), balancer, Protocol::Tcp, PATIENT));
        says("192.0.2.2 192.0.2.200:80", 0, "becomes 10.1.1.2:80");
        Nft.real("iptables -P FORWARD DROP");
        assert!(!outside.dials(next_port(), balancer, Protocol::Tcp, BRIEF));
        says("192.0.2.2 192.0.2.200:80", 1, "the DROP policy");
        says("192.0.2.2 192.0.2.3:80", 0, "this host is not on the way");
    });
}

#[test]
fn rare_fields_have_their_real_value_or_none() {
    sandbox(|| {
        let [a, b] = pods();
        let only = |rules: &str| {
            run(&format!(
                "nft 'flush ruleset; table ip site {{ chain pass {{ type filter hook forward priority 5; {rules}; }}; }}'"
            ));
        };
        only("ip frag-off != 0 drop");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "ip frag-off != 0x0000 drop");
        only("numgen inc mod 9 offset 1 > 1 drop");
        says("10.1.0.2 10.1.1.2:80", 3, "numgen");
        only("meta mark set meta length; meta mark 60 drop");
        says("10.1.0.2 10.1.1.2:80", 3, "meta mark set meta length");
        only("ip frag-off & 0x1fff != 0 drop");
        Legacy.restore(
            "ip",
            "filter",
            "-A FORWARD -f -j DROP\n-A FORWARD -m physdev --physdev-in calia -j DROP",
        );
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
    });
}

#[test]
fn a_rule_is_spelled_as_it_was_written() {
    on_each_backend(|backend| {
        pods();
        for rule in [
            "! -f -j DROP",
            "-m pkttype ! --pkt-type broadcast -j DROP",
            "-m addrtype ! --dst-type LOCAL --limit-iface-in -j DROP",
            "-m state --state NEW -j REJECT --reject-with icmp-host-prohibited",
            "-m conntrack --ctstate NEW -j REJECT --reject-with icmp-admin-prohibited",
            "-p tcp -m multiport --dports 22,70:90 -j REJECT --reject-with tcp-reset",
            "-p tcp -m multiport ! --ports 22,23 -j DROP",
        ] {
            backend.restore("ip", "filter", &format!("-I FORWARD {rule}"));
            says("10.1.0.2 10.1.1.2:80", 1, &format!(": -A FORWARD {rule}\n"));
        }
        backend.real("iptables -F");
        let rule = "-A PREROUTING -m rpfilter --loose --validmark --invert -j DROP";
        backend.restore("ip", "raw", rule);
        says("--interface calia 198.51.100.1 10.1.1.2:80", 1, &format!(": {rule}\n"));
        for (rule, status, spelled) in [
            ("ip saddr 10.1.0.2-10.1.0.9 tcp dport 70-90 drop", 1, None),
            ("tcp flags & (syn | ack) == syn drop", 1, None),
            ("tcp flags & (syn | ack) == syn tcp dport != 22 drop", 1, None),
            ("meta l4proto tcp ip saddr 10.1.0.2 drop", 1, None),
            ("meta l4proto tcp drop comment \"no tcp from there\"", 1, None),
            ("iif \"calia\" drop", 1, None),
            ("ct status ! dnat drop", 1, None),
            ("ip ttl & 1 == 1 drop", 3, None),
        ] {
            run(&format!(
                "nft 'flush ruleset; table ip site {{ chain pass {{ type filter hook forward priority 5; {rule}; }}; }}'"
            ));
            says(
                "10.1.0.2 10.1.1.2:80",
                status,
                &format!(": {} # handle 2\n", spelled.unwrap_or(rule)),
            );
        }
    });
}

#[test]
fn a_ladder_of_jumps_gets_a_verdict_and_deep_ones_a_message() {
    sandbox(|| {
        pods();
        for (depth, copies, status, text) in
            [(300, 1, 3, "nest more than 256 deep"), (24, 2, 0, "accept")]
        {
            let chains = (0..=depth).map(|level| format!(":L{level} -\n"));
            let jumps =
                (0..depth).map(|level| format!("-A L{level} -j L{}\n", level + 1).repeat(copies));
            let rules: String = chains.chain(jumps).collect();
            sh("iptables-legacy-restore")
                .write_stdin(format!("*filter\n{rules}-A FORWARD -j L0\nCOMMIT\n"))
                .assert()
                .success();
            says("10.1.0.2 10.1.1.2:80", status, text);
        }
    });
}

#[test]
fn a_large_set_is_judged_and_one_that_masks_says_so() {
    sandbox(|| {
        pods();
        run(
            r#"seq 1 50000 | awk 'BEGIN { print "create banned hash:net"; print "add banned 10.1.0.8/30" }
            { printf "add banned 11.%d.%d.0/24\n", $1 / 256, $1 % 256 }' | ipset restore
            ipset create masked hash:ip netmask 24"#,
        );
        Legacy.real("iptables -A FORWARD -m set --match-set banned src -j DROP");
        says("10.1.0.9 10.1.1.2:80", 1, "--match-set banned");
        Legacy.real("iptables -R FORWARD 1 -m set --match-set masked src -j DROP");
        says("10.1.0.2 10.1.1.2:80", 3, "the set masked masks addresses");
    });
}

#[test]
fn only_the_state_of_an_untracked_packet_is_tested() {
    sandbox(|| {
        let [a, b] = pods();
        Legacy.real("iptables -t raw -A PREROUTING -j CT --notrack");
        Legacy.real("iptables -A FORWARD -m conntrack --ctproto tcp -j DROP");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        Legacy.real(
            "iptables -A FORWARD -m conntrack --ctstate UNTRACKED --ctorigdst 10.9.9.9 -j DROP",
        );
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "--ctorigdst 10.9.9.9");
    });
}

#[test]
fn every_next_hop_and_source_is_reviewed() {
    sandbox(|| {
        pods();
        Peer::routed("calic", 2);
        run("ip route add 10.7.0.0/16 nexthop via 10.1.1.2 nexthop via 10.1.2.2");
        says("10.1.0.2 10.7.0.1:80", 0, "accept");
        run("tc qdisc add dev calic clsact
             tc filter add dev calic egress bpf direct-action bytecode '1,6 0 0 2'");
        says("10.1.0.2 10.7.0.1:80", 3, "a tc filter on calic");
        Legacy.real("iptables -t nat -A POSTROUTING -p tcp -j MASQUERADE --to-ports 2000-30000");
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        Legacy.real("iptables -t raw -A PREROUTING -p tcp --dport 20000:30000 -j DROP");
        says("10.1.0.2 10.1.1.2:80", 3, "some of the ways");
    });
}

#[test]
fn an_accept_says_that_bpf_could_not_be_asked() {
    sandbox(|| {
        sh("unshare --user --map-root-user --net sh -ec 'ip link set lo up
            iptables-shim trace 127.0.0.1 127.0.0.1:80'")
        .assert()
        .success()
        .stdout(contains("Asking for BPF programs was refused"));
    });
}

#[test]
fn hidden_sysctls_are_not_taken_for_zeros() {
    sandbox(|| {
        pods();
        run("mount -t tmpfs tmpfs /proc/sys");
        refuses("iptables-shim trace 10.1.0.2 10.1.1.2:80", 4, "/proc");
    });
}

#[test]
fn a_set_over_the_limit_is_named_with_the_limit() {
    sandbox(|| {
        pods();
        run(r#"seq 0 100000 | awk 'BEGIN { print "create banned hash:ip maxelem 200000" }
            { printf "add banned 11.%d.%d.%d\n", $1 / 65536, $1 / 256 % 256, $1 % 256 }' | ipset restore"#);
        Legacy.real("iptables -A FORWARD -m set --match-set banned src -j DROP");
        says("10.1.0.2 10.1.1.2:80", 3, "the set banned is over the limit of 100000 elements");
    });
}

#[test]
fn bad_input_is_named() {
    sandbox(|| {
        pods();
        for (arguments, text) in [
            ("10.1.0.2 10.1.1.2", "needs a port"),
            ("10.1.0.2 fd00::1:80", "in brackets"),
            ("10.1.0.2 10.1.1.2:65536", "\"65536\" is not a port"),
            ("10.1.0.2 10.1.1.2:https", "\"https\" is not a port"),
            ("web 10.1.1.2:80", "\"web\" is not an IP address"),
            ("10.1.0.256 10.1.1.2:80", "\"10.1.0.256\" is not an IP address"),
            ("10.1.0.2 http://10.1.1.2:80", "a scheme"),
            ("--uid root 10.1.0.2 10.1.1.2:80", "--uid"),
            ("10.1.0.0/24 10.1.1.2:80", "prefix length"),
            ("10.1.0.2 0.0.0.0:80", "not a unicast address"),
            ("10.1.0.2 255.255.255.255:67", "not a unicast address"),
            ("10.1.0.2 '[fd00::1]:80'", "not both IPv4"),
            ("--interface eth9 10.1.0.2 10.1.1.2:80", "no interface named eth9"),
        ] {
            sh(&format!("iptables-shim trace {arguments}"))
                .assert()
                .code(2)
                .stdout("")
                .stderr(contains(text));
        }
        says("' 10.1.0.2:4000 ' '[::ffff:10.1.1.2]:80'", 0, "10.1.0.2:4000 > 10.1.1.2:80");
        sh(&format!("{WITHOUT_NET_ADMIN} iptables-shim trace 10.1.0.2 10.1.1.2:80"))
            .assert()
            .code(4)
            .stderr(contains("CAP_NET_ADMIN"));
    });
}

#[test]
fn every_address_of_a_source_range_is_followed() {
    sandbox(|| {
        pods();
        Nft.real("iptables -t nat -A POSTROUTING -j SNAT --to 198.51.100.1-198.51.100.200");
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        Nft.real("iptables -t raw -A PREROUTING -d 198.51.100.77 -j DROP");
        says("10.1.0.2 10.1.1.2:80", 3, "it dies for some of the ways");
    });
}

/// Each chain drops all of TCP. The statuses are for a neighbour on the bridge, and for the outside.
#[test]
fn a_chain_below_ip_that_is_sure_to_see_a_packet_is_judged() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let [first, second] = [1, 2].map(|number| Peer::bridged("br0", 0, number));
        let outside = Peer::outside();
        for (family, hook, statuses) in [
            ("bridge", "prerouting", [1, 1]),
            ("bridge", "input", [3, 1]),
            ("bridge", "forward", [1, 0]),
            ("bridge", "output", [0, 1]),
            ("bridge", "postrouting", [1, 1]),
            ("netdev", "ingress device port0-1", [1, 1]),
            ("netdev", "ingress device br0", [3, 1]),
            ("netdev", "ingress device eth0", [0, 1]),
            ("netdev", "egress device port0-2", [1, 3]),
            ("netdev", "egress device eth0", [0, 1]),
            ("inet", "ingress device eth0", [0, 1]),
        ] {
            run(&format!(
                "nft 'flush ruleset; table {family} low {{ chain every {{ type filter hook {hook} priority -200; meta l4proto tcp drop; }}; }}'"
            ));
            for (server, status) in [&second, &outside].into_iter().zip(statuses) {
                let words = if status == 0 { "accept" } else { "every in" };
                says(&format!("10.2.0.2 {}:80", server.address), status, words);
                if status == 1 { first.is_cut_off_from(server) } else { first.reaches(server) }
            }
        }
    });
}

#[test]
fn with_br_netfilter_a_bridges_chain_may_see_either_side_of_a_translation() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1");
        let [client, server] = [1, 2].map(|number| Peer::bridged("br0", 0, number));
        let outside = Peer::outside();
        [&server, &outside].iter().for_each(|peer| peer.serve(80));
        Nft.real("iptables -t nat -A PREROUTING -d 10.96.0.1 -j DNAT --to 10.2.0.3");
        Nft.real("iptables -t nat -A PREROUTING -d 10.96.0.2 -j DNAT --to 192.0.2.2");
        for (hook, test, service, is_dropped) in [
            ("postrouting priority 300", "ip saddr 10.2.0.3", "10.96.0.1:80", true),
            ("prerouting priority 10", "ip daddr 192.0.2.2", "10.96.0.2:80", true),
            ("input priority 0", "ip daddr 192.0.2.2", "10.96.0.2:80", true),
            ("forward priority 0", "meta pkttype host", "10.2.0.3:80", false),
        ] {
            run(&format!(
                "nft 'add table bridge low; delete table bridge low
                 table bridge low {{ chain some {{ type filter hook {hook}; {test} drop; }}; }}'"
            ));
            engines::dials(&client, service, Protocol::Tcp, !is_dropped);
            says(&format!("10.2.0.2 {service}"), 3, "some in bridge low");
        }
    });
}
