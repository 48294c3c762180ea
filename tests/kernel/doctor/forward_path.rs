//! `forward-path`, on the faults that users report, with real connections.

use super::*;

/// The rules that kube-proxy puts first in FORWARD.
const KUBE_FORWARD: &str = ":KUBE-FORWARD -\n-A FORWARD -j KUBE-FORWARD
-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
-A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT";

struct Rig {
    pods: [Peer; 2],
    outside: Peer,
    /// Behind the node too, but no pod.
    guest: Peer,
}

fn node(backend: Backend) -> Rig {
    healthy_node(backend);
    backend.restore("ip", "filter", KUBE_FORWARD);
    backend.restore("ip", "nat", ":KUBE-MARK-MASQ -\n-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000");
    let pods = [Peer::routed("calia", 0), Peer::routed("calib", 1)];
    let rig = Rig { pods, outside: Peer::outside(), guest: Peer::routed("vnet0", 7) };
    finds("forward-path", "ok");
    rig
}

impl Rig {
    /// The pods are cut off, and doctor names `culprit`.
    #[track_caller]
    fn is_cut_off_by(&self, culprit: &str) {
        let summary = finds("forward-path", "fail").summary;
        assert!(summary.contains(culprit), "{summary}");
        self.pods[0].is_cut_off_from(&self.outside);
        self.guest.is_cut_off_from(&self.outside);
    }
}

#[test]
fn a_drop_policy_is_named_and_stays() {
    on_each_backend(|backend| {
        let rig = node(backend);
        backend.real("iptables -P FORWARD DROP");
        rig.is_cut_off_by(&format!("the DROP policy of FORWARD in ip filter ({backend})"));
    });
}

#[test]
fn a_blanket_reject_ahead_of_the_pod_rules_is_named() {
    on_each_backend(|backend| {
        let rig = node(backend);
        backend.restore("ip", "filter", "-A FORWARD -j REJECT --reject-with icmp-host-prohibited\n-A FORWARD -s 10.1.0.0/16 -j ACCEPT");
        rig.is_cut_off_by("the REJECT in rule 2 of FORWARD");
    });
}

#[test]
fn dockers_drop_in_the_other_backend_is_named() {
    on_each_backend(|backend| {
        let rig = node(backend);
        backend.real("iptables -A FORWARD -j ACCEPT");
        backend.other().restore(
            "ip",
            "filter",
            ":FORWARD DROP\n:DOCKER -\n-A FORWARD -o docker0 -j DOCKER
-A FORWARD -i docker0 -j ACCEPT\n-A DOCKER -d 172.17.0.2 -p tcp --dport 80 -j ACCEPT",
        );
        rig.is_cut_off_by(&format!("({})", backend.other()));
    });
}

#[test]
fn a_native_firewall_is_named_unless_it_is_dormant() {
    on_each_backend(|backend| {
        let rig = node(backend);
        run("nft 'table inet filter { chain forward { type filter hook forward priority 0; policy drop;
                ct state vmap { established : accept, invalid : drop }; iif lo accept; }; }'
             nft 'add table inet filter { flags dormant; }'");
        rig.pods[0].reaches(&rig.outside);
        finds("forward-path", "ok");
        run("nft add table inet filter");
        rig.is_cut_off_by("forward in inet filter");
    });
}

#[test]
fn dropped_replies_are_a_fault_too() {
    on_each_backend(|backend| {
        let rig = node(backend);
        backend.restore("ip", "mangle", ":FORWARD DROP\n-A FORWARD -i cali+ -j ACCEPT");
        rig.is_cut_off_by("ip mangle");
    });
}

#[test]
fn denying_some_pods_or_a_match_that_cannot_be_evaluated_is_no_fault() {
    on_each_backend(|backend| {
        let Rig { pods: [a, b], outside, .. } = node(backend);
        for rules in [
            "-A FORWARD -i calia -o eth0 -j DROP",
            "-A FORWARD -i cali+ -o eth0 -j REJECT",
            ":cali-fw-all -\n-A FORWARD -i cali+ -j cali-fw-all\n-A cali-fw-all -j DROP",
            ":AZURE-NPM -\n-A FORWARD -j AZURE-NPM\n-A AZURE-NPM -j DROP",
            "-A FORWARD -o cali+ -j ACCEPT\n-A FORWARD -d 192.0.2.9 -p tcp --dport 3128 -j ACCEPT\n-A FORWARD -j DROP",
        ] {
            backend.restore("ip", "filter", &format!("-F FORWARD\n{rules}"));
            a.is_cut_off_from(&outside);
            finds("forward-path", "ok");
        }
        backend.restore(
            "ip",
            "filter",
            "-F\n-A FORWARD -m u32 --u32 0=1 -j ACCEPT\n-A FORWARD -j DROP",
        );
        assert!(finds("forward-path", "unknown").summary.contains("`-m u32 ...` cannot be judged"));
        has_no_problem();
        // With no way out of the node, the two pods have only each other.
        backend.restore("ip", "filter", "-F FORWARD\n-A FORWARD -i calia -j DROP");
        run("ip link delete eth0 && ip link delete vnet0");
        a.is_cut_off_from(&b);
        assert!(finds("forward-path", "warn").summary.contains("may be meant"));
        backend.real("iptables -A FORWARD -i calib -j DROP");
        finds("forward-path", "fail");
    });
}

#[test]
fn a_mark_or_notrack_from_an_earlier_hook_may_let_a_packet_pass() {
    on_each_backend(|backend| {
        let Rig { pods: [a, _], outside, .. } = node(backend);
        backend.restore(
            "ip",
            "filter",
            ":FORWARD DROP\n-A FORWARD -m conntrack --ctstate UNTRACKED -j ACCEPT",
        );
        backend.real("iptables -t mangle -A PREROUTING -j CONNMARK --restore-mark --mask 0x80");
        for (table, target) in [
            ("mangle", "MARK --set-mark 0x4000"),
            (
                "mangle",
                "CONNMARK --set-mark 0x4000 && $real iptables -t mangle -A PREROUTING -j CONNMARK --restore-mark",
            ),
            ("raw", "NOTRACK"),
        ] {
            let target = target.replace("$real", &backend.other().binary());
            finds("forward-path", "fail");
            backend.other().real(&format!("iptables -t {table} -A PREROUTING -j {target}"));
            a.reaches(&outside);
            finds("forward-path", "ok");
            backend.other().flush();
        }
    });
}

#[test]
fn each_docker_network_counts_unless_it_is_shut_by_name() {
    on_each_backend(|backend| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let (outside, _first) = (Peer::outside(), Peer::bridged("docker0", 0, 1));
        let second = Peer::bridged("br-0123456789ab", 1, 1);
        backend.restore(
            "ip",
            "filter",
            ":DOCKER-USER -\n-A FORWARD -j DOCKER-USER\n-A DOCKER-USER -i br-0123456789ab -j DROP",
        );
        finds("forward-path", "ok");
        backend.real("iptables -F DOCKER-USER");
        run("nft 'table inet filter { chain forward { type filter hook forward priority 0; policy drop;
                iifname docker0 accept; oifname docker0 accept; }; }'");
        second.is_cut_off_from(&outside);
        assert!(
            advises("forward-path", "fail").summary.contains("from br-0123456789ab out of eth0")
        );
    });
}

#[test]
fn pods_on_other_nodes_are_followed_through_the_overlay() {
    sandbox(|| {
        healthy_node(Nft);
        let (pod, outside) = (Peer::bridged("cni0", 0, 1), Peer::outside());
        let remote = Peer::routed("flannel.1", 3);
        Nft.restore("ip", "filter", ":FORWARD DROP\n-A FORWARD -i cni0 -o eth0 -j ACCEPT\n-A FORWARD -m state --state ESTABLISHED -j ACCEPT");
        pod.is_cut_off_from(&remote);
        assert!(finds("forward-path", "fail").summary.contains("over flannel.1"));
        remote.is_cut_off_from(&outside);
    });
}

#[test]
fn an_overlay_with_one_route_for_the_whole_cluster_is_followed() {
    sandbox(|| {
        healthy_node(Nft);
        let pod = Peer::bridged("cni0", 0, 1);
        let remote = Peer::routed("flannel-wg", 3).also_at("10.2.5.2/32");
        run("ip route delete 10.1.3.0/24 && ip route add 10.2.0.0/16 dev flannel-wg
             ip -n flannel-wg route replace default via 10.1.3.1 src 10.2.5.2");
        pod.reaches(&remote);
        finds("forward-path", "ok");
        Nft.real("iptables -A FORWARD -i flannel-wg -m conntrack --ctstate NEW -j DROP");
        remote.is_cut_off_from(&pod);
        let summary = finds("forward-path", "warn").summary;
        assert!(summary.contains("over flannel-wg") && summary.ends_with("has other nodes"));
    });
}

#[test]
fn an_allow_list_of_several_ports_is_policy_unless_it_has_only_dns_and_the_api_server() {
    sandbox(|| {
        let Rig { pods: [pod, _], outside, .. } = node(Nft);
        let proxy = outside.also_at("198.51.100.7/32");
        proxy.serve(3128);
        for (ports, status) in [("53, 3128, 6443", "ok"), ("6443, 53", "fail")] {
            run(&format!(
                "nft 'add table ip site; delete table ip site; table ip site {{ chain pass {{ type filter hook forward priority 5; policy drop
                    ct state established accept; oifname != eth0 accept; ip daddr 198.51.100.0/24 tcp dport {{ {ports} }} accept; }}; }}'"
            ));
            let wait = if status == "ok" { PATIENT } else { BRIEF };
            let works = pod.dials(next_port(), (proxy.address, 3128).into(), Protocol::Tcp, wait);
            assert_eq!(works, status == "ok");
            finds("forward-path", status);
        }
    });
}

#[test]
fn the_api_server_need_answer_only_in_its_services_family() {
    sandbox(|| {
        let Rig { pods: [pod, _], outside, .. } = node(Nft);
        let (_pod, _outside) = (pod.with_ipv6("fd00:1"), outside.with_ipv6("2001:db8"));
        run("ip route add default via 2001:db8::2");
        let _api = std::net::TcpListener::bind("[::]:6443").unwrap();
        Nft.real("ip6tables -A INPUT -p tcp --dport 6443 -j DROP");
        names_and_traces(&["IPv6", "to the API server"]);
        Nft.restore("ip", "nat", ":KUBE-SERVICES -\n:KUBE-SVC-API -\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES
-A KUBE-SVC-API -p tcp -j DNAT --to 192.0.2.1:6443
-A KUBE-SERVICES -d 10.96.0.1 -p tcp --dport 443 -m comment --comment default/kubernetes:https -j KUBE-SVC-API");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_bare_drop_in_kube_firewall_fails_and_only_that_rule_is_deleted() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.restore("ip", "filter", ":KUBE-FIREWALL -\n-A INPUT -j KUBE-FIREWALL
-A KUBE-FIREWALL -m comment --comment \"dropping marked packets\" -m mark --mark 0x8000/0x8000 -j DROP");
        finds("forward-path", "skip");
        let healthy = backend.saved();
        backend.real(
            "iptables -I KUBE-FIREWALL -m comment --comment 'dropping marked packets' -j DROP",
        );
        let found = finds("forward-path", "fail");
        assert!(found.summary.contains("KUBE-FIREWALL"));
        run(&found.fix);
        assert_eq!(backend.saved(), healthy);
    });
}

#[test]
fn pods_of_unusual_names_are_each_named() {
    sandbox(|| {
        healthy_node(Nft);
        let pods = [Peer::routed("pod-a", 0), Peer::routed("pod-b", 1)];
        let rig = Rig { pods, outside: Peer::outside(), guest: Peer::routed("eth1", 7) };
        Nft.real("iptables -P FORWARD DROP");
        rig.is_cut_off_by("from pod-a, pod-b to each other");
    });
}

/// doctor fails with a summary that has all of `words`, and the command that it gives shows a drop.
#[track_caller]
fn names_and_traces(words: &[&str]) {
    let Found { summary, fix } = finds("forward-path", "fail");
    assert!(words.iter().all(|word| summary.contains(word)), "{summary}");
    sh(fix.lines().next().unwrap().split_once(": ").unwrap().1).assert().code(1);
}

#[test]
fn the_nodes_own_ports_and_its_probes_are_followed() {
    on_each_backend(|backend| {
        let (Rig { pods: [pod, _], .. }, host) = (node(backend), Peer::host("192.0.2.1"));
        let replies = "-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT";
        backend.restore("ip", "filter", &format!(":INPUT DROP\n{replies}"));
        // Nothing listens yet.
        finds("forward-path", "ok");
        for (port, name) in [(6443, "to the API server"), (10250, "to kubelet")] {
            host.serve(port);
            assert!(!pod.dials(next_port(), (host.address, port).into(), Protocol::Tcp, BRIEF));
            names_and_traces(&["DROP policy of INPUT", name]);
            backend.real(&format!("iptables -A INPUT -p tcp --dport {port} -j ACCEPT"));
        }
        backend.real("iptables -I INPUT -i cali+ -p tcp --dport 10250 -j DROP");
        assert!(finds("forward-path", "ok").summary.contains("looks meant"));
        backend.real("iptables -A OUTPUT -o cali+ -m conntrack --ctstate NEW -j REJECT");
        host.is_cut_off_from(&pod);
        names_and_traces(&["OUTPUT", "from kubelet"]);
    });
}

#[test]
fn a_service_must_be_translated_and_carried() {
    on_each_backend(|backend| {
        let Rig { pods: [pod, _], outside, .. } = node(backend);
        backend.restore("ip", "nat", ":KUBE-SERVICES -\n:KUBE-SVC-API -\n-A KUBE-SVC-API -p tcp -j DNAT --to 192.0.2.2:6443
-A KUBE-SERVICES -d 10.96.0.1 -p tcp --dport 443 -m comment --comment default/kubernetes:https -j KUBE-SVC-API");
        outside.serve(6443);
        let dials =
            |wait| pod.dials(next_port(), "10.96.0.1:443".parse().unwrap(), Protocol::Tcp, wait);
        assert!(!dials(BRIEF));
        assert!(finds("forward-path", "fail").summary.contains("never meet kube-proxy's rules"));
        backend.restore("ip", "nat", "-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES");
        assert!(dials(PATIENT));
        finds("forward-path", "ok");
        backend.real("iptables -I FORWARD -p tcp --dport 6443 -j DROP");
        names_and_traces(&["rule 1 of FORWARD", "10.96.0.1:443"]);
    });
}

#[test]
fn a_tunnels_port_counts_once_there_is_another_node() {
    sandbox(|| {
        node(Nft);
        run("ip link add flannel.1 up type vxlan id 1 dstport 8472 dev eth0 nolearning");
        Nft.real("iptables -A INPUT -i eth0 -j DROP");
        finds("forward-path", "ok");
        run("bridge fdb add 02:00:00:00:00:09 dev flannel.1 dst 192.0.2.2");
        names_and_traces(&["INPUT", "192.0.2.1:8472"]);
        Nft.real("iptables -I INPUT -s 192.0.2.2 -p udp --dport 8472 -j ACCEPT");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_tunnel_must_also_send_and_be_up() {
    on_each_backend(|backend| {
        let Rig { pods: [pod, _], outside, guest } = node(backend);
        let (remote, host) = (outside.behind_vxlan(), Peer::host("192.0.2.1"));
        let allowed = "-A OUTPUT -o cali+ -j ACCEPT\n-A OUTPUT -o lo -j ACCEPT";
        backend.restore("ip", "filter", &format!(":OUTPUT DROP\n{allowed}"));
        pod.is_cut_off_from(&remote);
        names_and_traces(&["DROP policy of OUTPUT", "to other nodes from the tunnel flannel.1"]);
        fixes("forward-path", "fail");
        pod.reaches(&remote);
        host.is_cut_off_from(&outside);
        host.is_cut_off_from(&guest);
        outside.serve(8473);
        assert!(!host.dials(next_port(), (outside.address, 8473).into(), Protocol::Udp, 4 * BRIEF));
        sh("iptables-shim trace --udp 192.0.2.1 198.51.100.1:8472").assert().code(1);

        run("ip link set flannel.1 down");
        pod.is_cut_off_from(&remote);
        assert!(advises("forward-path", "warn").summary.starts_with("flannel.1 is down"));
    });
}

#[test]
fn the_clusters_dns_must_answer_whatever_other_services_do() {
    on_each_backend(|backend| {
        let Rig { pods: [pod, dns], outside, .. } = node(backend);
        backend.restore("ip", "nat", ":KUBE-SERVICES -\n:KUBE-SVC-WEB -\n:KUBE-SVC-DNS -\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES
-A KUBE-SERVICES -d 10.96.0.20 -p tcp --dport 80 -j KUBE-SVC-WEB\n-A KUBE-SVC-WEB -j DNAT --to 192.0.2.2
-A KUBE-SERVICES -d 10.96.0.53 -p udp --dport 53 -m comment --comment corp/dns:udp -j KUBE-SVC-WEB
-A KUBE-SERVICES -d 10.96.0.10 -p udp --dport 53 -m comment --comment kube-system/kube-dns:dns -j KUBE-SVC-DNS\n-A KUBE-SVC-DNS -j DNAT --to 10.1.1.2
-A POSTROUTING -s 10.1.1.2 -d 10.1.1.2 -j MASQUERADE");
        dns.serve(53);
        // An operator may keep pods from any other DNS server.
        backend.real("iptables -A FORWARD -d 192.0.2.2 -p udp -j REJECT");
        let asks =
            |wait| pod.dials(next_port(), "10.96.0.10:53".parse().unwrap(), Protocol::Udp, wait);
        for (rule, words) in [
            ("FORWARD -p udp --dport 53 -j DROP", "Remove or narrow this rule"),
            ("PREROUTING -t raw -p udp --dport 53 -j NOTRACK", "A NOTRACK rule"),
        ] {
            assert!(asks(PATIENT));
            finds("forward-path", "ok");
            backend.real(&format!("iptables -I {rule}"));
            assert!(!asks(4 * BRIEF));
            pod.reaches(&outside);
            let Found { summary, fix } = advises("forward-path", "fail");
            assert!(
                summary.contains("the cluster's DNS") && fix.contains(words),
                "{summary}\n{fix}"
            );
            backend.real(&format!("iptables -D {rule}"));
        }
        // A network policy may keep pods from it.
        backend.restore(
            "ip",
            "filter",
            ":cali-tw -\n-I FORWARD -j cali-tw\n-A cali-tw -p udp -j DROP",
        );
        assert!(!asks(4 * BRIEF));
        finds("forward-path", "ok");
    });
}

#[test]
fn a_bridge_that_is_down_or_shadowed_by_a_route_is_named() {
    sandbox(|| {
        healthy_node(Nft);
        let (pod, outside) = (Peer::bridged("cni0", 0, 1), Peer::outside());
        for (damage, repair, words) in [
            ("link set cni0 down", "link set cni0 up", "cni0 is down"),
            (
                "route add 10.2.0.0/25 via 192.0.2.2",
                "route delete 10.2.0.0/25",
                "leads out of eth0",
            ),
        ] {
            run(&format!("ip {damage}"));
            pod.is_cut_off_from(&outside);
            names_and_traces(&[words]);
            run(&format!("ip {repair}"));
            pod.reaches(&outside);
            finds("forward-path", "ok");
        }
    });
}

#[test]
fn dockers_guard_is_not_blamed_for_a_lost_ipv6_masquerade() {
    on_each_backend(|backend| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let outside = Peer::outside().with_ipv6("2001:db8");
        let container = Peer::bridged("docker0", 0, 1).in_ipv6("docker0", "fd00:d", 2);
        run("ip route add default via 2001:db8::2");
        backend.restore("ip6", "raw", "-A PREROUTING -d fd00:d::2 ! -i docker0 -j DROP");
        backend.restore("ip6", "nat", ":DOCKER -\n-A POSTROUTING -s fd00:d::/64 -j MASQUERADE");
        container.reaches(&outside);
        finds("forward-path", "ok");
        backend.real("ip6tables -t nat -F POSTROUTING");
        container.is_cut_off_from(&outside);
        names_and_traces(&["no rule masquerades IPv6"]);
        backend.real("ip6tables -t raw -I PREROUTING -i eth0 -d fd00:d::/64 -j DROP");
        assert!(advises("forward-path", "fail").fix.contains("-d fd00:d::/64 -i eth0 -j DROP"));
        backend.real("ip6tables -t raw -D PREROUTING 1");
        assert_eq!(run_fix(&finds("forward-path", "fail").fix).trim(), "systemctl restart docker");
    });
}

#[test]
fn a_spare_default_route_hides_no_dead_uplink() {
    sandbox(|| {
        let Rig { pods: [pod, _], outside, .. } = node(Nft);
        let internet = outside.also_at("198.51.100.1/32");
        Peer::routed("eth1", 8);
        run("ip route add default via 10.1.8.2 metric 200");
        Nft.restore("ip", "filter", ":FORWARD DROP\n-A FORWARD -i cali+ ! -o eth0 -j ACCEPT");
        pod.is_cut_off_from(&internet);
        names_and_traces(&["out of eth0"]);
        Nft.real("iptables -P FORWARD ACCEPT");
        pod.reaches(&internet);
        run("ip -n eth0 link set peer down");
        eventually("the carrier to go", || run("ip link show eth0").contains("NO-CARRIER"));
        names_and_traces(&["eth0 has no carrier"]);
    });
}

#[test]
fn pods_need_a_masquerade_only_where_something_shows_that_they_should_have_one() {
    on_each_backend(|backend| {
        node(backend);
        let is_missed = |rules: &str, address: &str| {
            backend.restore("ip", "nat", &format!("-F\n{rules}"));
            let summary = advises("forward-path", "fail").summary;
            assert!(
                summary.starts_with("no rule masquerades") && summary.contains(address),
                "{summary}"
            );
        };
        is_missed("-A POSTROUTING -s 10.1.0.0/16 -o ens3 -j MASQUERADE", "10.1.0.2");
        is_missed(
            ":CNI-A -\n-A CNI-A -j MASQUERADE\n-A POSTROUTING -s 10.1.0.2 -j CNI-A",
            "10.1.1.2",
        );
        is_missed(":FLANNEL-POSTRTG -", "10.1.0.2");
        backend.real("iptables -t nat -A POSTROUTING -j MASQUERADE");
        finds("forward-path", "ok");
        backend.real("iptables -t nat -I POSTROUTING -o eth0 -j SNAT --to 192.0.2.99");
        assert!(
            advises("forward-path", "warn")
                .summary
                .contains("192.0.2.99, which this host does not")
        );
    });
}

#[test]
fn a_published_port_may_be_restricted_but_not_dead() {
    on_each_backend(|backend| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let (outside, container) = (Peer::outside(), Peer::bridged("docker0", 0, 1));
        container.serve(80);
        let dials = |wait| {
            outside.dials(next_port(), "192.0.2.1:8080".parse().unwrap(), Protocol::Tcp, wait)
        };
        let rules = include_str!("rulesets/docker-ufw.rules");
        let reset = || {
            _ = sh(&format!("{} iptables-restore", backend.binary()))
                .write_stdin(rules)
                .assert()
                .success()
        };
        reset();
        assert!(dials(PATIENT));
        finds("forward-path", "ok");

        let replies = "-A DOCKER-USER -m conntrack --ctstate ESTABLISHED -j RETURN";
        for office in [
            "-A DOCKER-USER -i eth0 ! -s 198.51.100.0/24 -j DROP",
            "-A DOCKER-USER -i docker0 -j RETURN\n-A DOCKER-USER -s 198.51.100.0/24 -j RETURN\n-A DOCKER-USER -j DROP",
        ] {
            backend.restore("ip", "filter", &format!("-F DOCKER-USER\n{replies}\n{office}"));
            assert!(!dials(BRIEF));
            finds("forward-path", "ok");
        }
        for (damage, words) in [
            ("-D DOCKER 1", ["of DOCKER in ip filter", "8080/tcp"]),
            (
                "-t nat -I DOCKER -p tcp --dport 8080 -j DNAT --to 10.2.0.9:80",
                ["10.2.0.9", "no container"],
            ),
            (
                "-t nat -I DOCKER -p tcp --dport 8080 -j DNAT --to 172.18.0.9:80",
                ["172.18.0.9", "no container"],
            ),
        ] {
            reset();
            backend.real(&format!("iptables {damage}"));
            assert!(!dials(BRIEF));
            names_and_traces(&words);
        }
        // An operator may send the port to a closed INPUT, but Docker's own jump must be there.
        reset();
        backend.real("iptables -t nat -I PREROUTING -i eth0 -j RETURN");
        finds("forward-path", "ok");
        backend.real("iptables -t nat -F PREROUTING");
        assert!(!dials(BRIEF));
        names_and_traces(&["8080/tcp", "never meet Docker's nat rules"]);
        // Docker 28's guard drops the reply, but what is wrong is the missing masquerade.
        reset();
        backend.real("iptables -t raw -A PREROUTING -d 10.2.0.2 ! -i docker0 -j DROP");
        backend.real("iptables -t nat -F POSTROUTING");
        container.is_cut_off_from(&outside);
        names_and_traces(&["no rule masquerades"]);
        reset();
        backend.real("iptables -t nat -I PREROUTING -i docker0 -p tcp -j REDIRECT --to-ports 80");
        assert!(finds("forward-path", "warn").summary.contains("where nothing listens"));
        Peer::host("10.2.0.1").serve(80);
        backend.real("iptables -I INPUT -i docker0 -j ACCEPT");
        finds("forward-path", "ok");
        reset();
        Peer::bridged("br-0123456789ab", 1, 1);
        backend.restore(
            "ip",
            "filter",
            "-A FORWARD -i br-0123456789ab -j ACCEPT\n-A FORWARD -o br-0123456789ab -j ACCEPT",
        );
        run("ip link set docker0 down");
        names_and_traces(&["docker0 is down"]);
        run("ip link set docker0 up && ip address flush dev docker0");
        let found = finds("forward-path", "fail");
        assert_eq!(run_fix(&found.fix).trim(), "systemctl restart docker", "{}", found.summary);
    });
}

#[test]
fn a_pod_that_a_policy_denies_hides_no_fault_of_the_others() {
    sandbox(|| {
        let rig = node(Nft);
        Nft.restore(
            "ip",
            "filter",
            ":FORWARD DROP\n:cali-fw -\n-A FORWARD -j cali-fw\n-A cali-fw -i calia -j DROP",
        );
        rig.is_cut_off_by("(10.1.1.2 to 10.1.0.2:80)");
    });
}

#[test]
fn firewalld_2_names_interfaces_in_every_zones_last_rule() {
    sandbox(|| {
        let rig = node(Nft);
        run(
            "nft 'table inet firewalld { chain filter_FORWARD { type filter hook forward priority 10; oifname eth0 reject; }; }'",
        );
        rig.is_cut_off_by("inet firewalld");
    });
}

#[test]
fn no_fix_opens_for_every_pod_what_a_rule_opens_for_one() {
    sandbox(|| {
        let Rig { pods: [allowed, denied], outside, .. } = node(Nft);
        run("nft 'table inet filter { chain forward { type filter hook forward priority 0; policy drop;
                ct state established accept; oifname \"cali*\" accept; iifname calia accept; }; }'");
        allowed.reaches(&outside);
        denied.is_cut_off_from(&outside);
        run(json("iptables-shim doctor --format json --only forward-path")["checks"][0]["fix"]
            .as_str()
            .unwrap());
        denied.is_cut_off_from(&outside);
    });
}
