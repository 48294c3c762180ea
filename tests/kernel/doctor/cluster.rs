//! A whole node with kube-proxy and flannel. Each test has it healthy first, and then breaks one thing.

use super::*;

const API: &str = "10.96.0.1:443";
const WEB: &str = "10.96.0.20:80";
const NODE_PORT: &str = "192.0.2.1:30080";

/// The API has two endpoints outside. `web` has the second pod, and a node port that keeps the client's address.
const NAT: &str = ":KUBE-SERVICES -\n:KUBE-NODEPORTS -\n:KUBE-MARK-MASQ -\n:KUBE-POSTROUTING -
:KUBE-SVC-API -\n:KUBE-SVC-WEB -\n:KUBE-EXT-WEB -\n:KUBE-SEP-WEB -\n:FLANNEL-POSTRTG -
-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES
-A POSTROUTING -j KUBE-POSTROUTING\n-A POSTROUTING -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -s 10.2.0.0/16 ! -d 10.2.0.0/16 -j MASQUERADE
-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000\n-A KUBE-POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE
-A KUBE-SERVICES -d 10.96.0.1 -p tcp --dport 443 -m comment --comment default/kubernetes:https -j KUBE-SVC-API
-A KUBE-SERVICES -d 10.96.0.20 -p tcp --dport 80 -m comment --comment default/web:http -j KUBE-SVC-WEB
-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
-A KUBE-NODEPORTS -p tcp --dport 30080 -j KUBE-EXT-WEB\n-A KUBE-EXT-WEB -j KUBE-SVC-WEB
-A KUBE-SVC-API -p tcp -m statistic --mode random --probability 0.5 -j DNAT --to 192.0.2.2:6443
-A KUBE-SVC-API -p tcp -j DNAT --to 192.0.2.3:6443
-A KUBE-SVC-WEB -j KUBE-SEP-WEB\n-A KUBE-SEP-WEB -s 10.2.0.3 -j KUBE-MARK-MASQ
-A KUBE-SEP-WEB -p tcp -j DNAT --to 10.2.0.3:8080";

const FILTER: &str = ":KUBE-FORWARD -\n:KUBE-EXTERNAL-SERVICES -\n-A FORWARD -j KUBE-FORWARD
-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
-A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT";

struct Worker {
    pods: [Peer; 3],
    outside: Peer,
    host: Peer,
}

impl Worker {
    fn new() -> Self {
        healthy_node(Nft);
        run("sysctl -w net.bridge.bridge-nf-call-iptables=1");
        let pods = [1, 2, 3].map(|number| Peer::bridged("cni0", 0, number));
        let outside = Peer::outside();
        run("ip -n eth0 route delete default && bridge link set dev port0-2 hairpin on
             mkdir /run/flannel
             printf 'FLANNEL_%s\\n' NETWORK=10.2.0.0/16 SUBNET=10.2.0.1/24 IPMASQ=true >/run/flannel/subnet.env");
        outside.serve(6443);
        outside.also_at("192.0.2.3/24").serve(6443);
        pods[1].serve(8080);
        Nft.restore("ip", "mangle", ":KUBE-PROXY-CANARY -");
        Nft.restore("ip", "nat", NAT);
        Nft.restore("ip", "filter", FILTER);
        Self { pods, outside, host: Peer::host("192.0.2.1") }
    }
}

#[track_caller]
fn connects(client: &Peer, server: &str) {
    assert!(client.dials(next_port(), server.parse().unwrap(), Protocol::Tcp, PATIENT), "{server}");
}

#[track_caller]
fn cannot_connect(client: &Peer, server: &str) {
    assert!(
        !client.dials(next_port(), server.parse().unwrap(), Protocol::Tcp, 4 * BRIEF),
        "{server}"
    );
}

#[test]
fn with_br_netfilter_the_last_line_says_what_was_walked_and_what_was_not() {
    sandbox(|| {
        let Worker { pods, outside, host } = Worker::new();
        for (client, server) in
            [(&pods[0], API), (&pods[1], WEB), (&host, API), (&outside, NODE_PORT)]
        {
            connects(client, server);
        }
        has_no_problem();
        let last_line = || run("iptables-shim doctor | tail -n 1");
        let line = last_line();
        assert!(
            line.contains(" for 3 pods, 2 services, 3 endpoints, 1 node port; not checked: "),
            "{line}"
        );
        assert!(!line.contains("tc filter") && line.contains("MTU"), "{line}");
        let coverage = &json("iptables-shim doctor --format json")["coverage"];
        assert!(
            line.starts_with(&format!("walked {} connections", coverage["connections"])),
            "{line}"
        );
        assert_eq!([&coverage["pods"], &coverage["node_ports"]], [3, 1]);

        run("tc qdisc add dev eth0 clsact && tc filter add dev eth0 egress u32 match u8 0 0");
        assert!(last_line().contains("not checked: a tc filter on eth0"), "{}", last_line());
        let line = run("iptables-shim doctor --only lock | tail -n 1");
        assert!(
            line.starts_with("walked 0 connections") && line.contains("checks left out"),
            "{line}"
        );
    });
}

#[test]
fn with_br_netfilter_each_pod_and_each_endpoint_counts() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        Nft.real("iptables -I FORWARD -d 192.0.2.3 -j DROP");
        connects(&pods[0], "192.0.2.2:6443");
        cannot_connect(&pods[0], "192.0.2.3:6443");
        names("fail", &["rule 1 of FORWARD", "endpoint 192.0.2.3:6443"]);

        Nft.real("iptables -R FORWARD 1 -s 10.2.0.4 -j DROP");
        pods[0].reaches(&outside);
        pods[2].is_cut_off_from(&outside);
        names("warn", &["10.2.0.4 to 10.96.0.1:443", "others like them pass"]);

        // A network policy may do the same.
        Nft.restore(
            "ip",
            "filter",
            ":KUBE-POD-FW-C -\n-A KUBE-POD-FW-C -j DROP\n-R FORWARD 1 -s 10.2.0.4 -j KUBE-POD-FW-C",
        );
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_groups_hide_no_pod_or_service_that_a_rule_tells_apart() {
    sandbox(|| {
        let Worker { pods, .. } = Worker::new();
        let service = |number: u32| {
            let host = format!("{}.{}", number / 250, 1 + number % 250);
            format!(
                ":KUBE-SVC-{number} -\n-I KUBE-SERVICES -d 10.97.{host} -p tcp --dport 80 -j KUBE-SVC-{number}
-A KUBE-SVC-{number} -p tcp -j DNAT --to 11.0.{host}:80\n"
            )
        };
        // In batches, which a socket's buffer in a user namespace can hold.
        for batch in 0..12 {
            Nft.restore(
                "ip",
                "nat",
                &String::from_iter((100 * batch..100 * batch + 100).map(service)),
            );
        }
        let walked = &json("iptables-shim doctor --only forward-path --format json")["coverage"];
        assert!(
            walked["services"] == 1202 && walked["connections"].as_u64() < Some(100),
            "{walked}"
        );
        finds("forward-path", "ok");
        run("ip route add blackhole 11.0.2.77");
        cannot_connect(&pods[0], "10.97.2.77:80");
        names("fail", &["10.97.2.77:80", "blackhole"]);
    });
}

#[test]
fn with_br_netfilter_a_node_port_and_a_hairpin_are_followed() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        Nft.real("iptables -A FORWARD -s 10.2.0.0/16 -j ACCEPT");
        Nft.real("iptables -P FORWARD DROP");
        cannot_connect(&outside, NODE_PORT);
        names("warn", &["DROP policy of FORWARD", "node port 30080/tcp"]);
        // It may be open to one office.
        Nft.real("iptables -A FORWARD -s 198.51.100.0/24 -j ACCEPT");
        names("ok", &["30080/tcp", "looks meant"]);

        run("bridge link set dev port0-2 hairpin off");
        connects(&pods[0], WEB);
        cannot_connect(&pods[1], WEB);
        assert!(names("warn", &["default/web:http", "hairpin"]).fix.contains("hairpinMode"));
    });
}

#[test]
fn with_br_netfilter_other_nodes_must_reach_kubelet_and_the_api_server() {
    sandbox(|| {
        let Worker { outside, host, .. } = Worker::new();
        let open = "-A INPUT -i lo -j ACCEPT\n-A INPUT -i cni0 -j ACCEPT\n-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT";
        Nft.restore("ip", "filter", &format!(":INPUT DROP\n{open}"));
        for (port, status, server) in
            [(10250, "warn", "to kubelet"), (6443, "fail", "to the API server")]
        {
            host.serve(port);
            cannot_connect(&outside, &format!("192.0.2.1:{port}"));
            names(status, &["from other nodes", server]);
            Nft.real(&format!("iptables -A INPUT -s 192.0.2.0/24 -p tcp --dport {port} -j ACCEPT"));
            connects(&outside, &format!("192.0.2.1:{port}"));
            finds("forward-path", "ok");
        }
    });
}

#[test]
fn with_br_netfilter_the_rule_ahead_of_kube_proxy_is_blamed() {
    sandbox(|| {
        let Worker { pods, host, .. } = Worker::new();
        for (rule, client) in [
            ("PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 3128", &pods[0]),
            ("PREROUTING -d 10.96.0.20 -j ACCEPT", &pods[0]),
            ("OUTPUT -d 10.96.0.0/16 -j RETURN", &host),
        ] {
            Nft.real(&format!("iptables -t nat -I {rule}"));
            cannot_connect(client, WEB);
            let fix =
                names("fail", &[&format!("rule 1 of {}", rule.split(' ').next().unwrap())]).fix;
            assert!(fix.contains("Remove or narrow") && !fix.contains("Restart"), "{fix}");
            Nft.real(&format!("iptables -t nat -D {rule}"));
        }
        // A proxy that runs is the operator's choice.
        Peer::host("10.2.0.1").serve(3128);
        Nft.real("iptables -t nat -I PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 3128");
        connects(&pods[0], WEB);
        finds("forward-path", "ok");

        Nft.real("iptables -t nat -F OUTPUT");
        cannot_connect(&host, API);
        assert!(names("fail", &["from the host", "never meet"]).fix.contains("Restart kube-proxy"));
    });
}

#[test]
fn with_br_netfilter_an_owner_that_runs_must_have_its_rules() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        let _kube_proxy = Daemon::start("kube-proxy", &[]);
        finds("flushed", "ok");
        Nft.real("iptables -t nat -D POSTROUTING -j KUBE-POSTROUTING");
        cannot_connect(&pods[1], WEB);
        assert!(finds("flushed", "fail").summary.contains("masquerade"));

        run("nft flush ruleset");
        Nft.kubelet();
        cannot_connect(&pods[0], WEB);
        assert!(finds("flushed", "fail").summary.contains("kube-proxy runs"));
        run(
            "nft 'table ip kube-proxy { chain services { }; chain nat-prerouting { type nat hook prerouting priority -100; jump services; }; }'",
        );
        finds("flushed", "ok");
        run("nft flush table ip kube-proxy");
        finds("flushed", "fail");

        pods[0].is_cut_off_from(&outside);
        names("fail", &["no rule masquerades"]);
        run("sed -i s/true/false/ /run/flannel/subnet.env");
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_a_node_that_flannel_has_no_route_to_is_named() {
    sandbox(|| {
        Worker::new();
        let remote = Peer::routed("flannel.1", 3).also_at("10.2.5.2/32");
        run("ip route add 10.2.5.0/24 via 10.1.3.2");
        Nft.real("iptables -t nat -R KUBE-SEP-WEB 2 -p tcp -j DNAT --to 10.2.5.2:8080");
        remote.serve(8080);
        connects(&Peer::host("192.0.2.1"), WEB);
        finds("forward-path", "ok");
        run("ip route delete 10.2.5.0/24");
        cannot_connect(&Peer::host("192.0.2.1"), WEB);
        names("warn", &["10.2.5.2, to whose node no route leads"]);
        trace::says(&format!("10.2.0.2 {WEB}"), 3, "no route leads to its node");
    });
}

#[test]
fn a_routed_pod_needs_its_route_and_its_link() {
    sandbox(|| {
        healthy_node(Nft);
        let pods = [Peer::routed("calia", 0), Peer::routed("calib", 1)];
        finds("forward-path", "ok");
        run("ip route delete 10.1.1.0/24");
        pods[0].is_cut_off_from(&pods[1]);
        names("warn", &["10.1.1.2 behind calib"]);
    });
}

#[test]
fn faults_in_a_row_are_fixed_in_one_round() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let pods = [Peer::routed("calia", 0), Peer::routed("calib", 1)];
        backend.real("iptables -t mangle -P FORWARD DROP");
        backend.real("iptables -A FORWARD -j REJECT");
        backend.real("iptables -P FORWARD DROP");
        run(
            "nft 'table inet site { chain pass { type filter hook forward priority 5; policy drop; }; }'",
        );
        let fix = fixes("forward-path", "fail").fix;
        assert_eq!(fix.matches("# Also, ").count(), 2, "{fix}");
        pods[0].reaches(&pods[1]);
    });
}

#[test]
fn with_br_netfilter_one_emptied_chain_of_kube_proxys_is_named() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        for (chain, client, server, words) in [
            ("KUBE-NODEPORTS", &outside, NODE_PORT, "lead to KUBE-EXT-WEB are gone"),
            ("KUBE-MARK-MASQ", &pods[1], WEB, "masquerade is gone"),
            ("KUBE-SERVICES", &pods[0], WEB, "no service answers"),
        ] {
            connects(client, server);
            finds("flushed", "ok");
            Nft.real(&format!("iptables -t nat -F {chain}"));
            cannot_connect(client, server);
            let summary = advises("flushed", "fail").summary;
            assert!(summary.contains(words), "{summary}");
            if chain == "KUBE-NODEPORTS" {
                run(
                    "ip link add kube-ipvs0 type bridge && ip address add 10.96.0.77/32 dev kube-ipvs0",
                );
                finds("flushed", "ok");
                run("ip link delete kube-ipvs0");
            } else if chain == "KUBE-SERVICES" {
                trace::says(&format!("10.2.0.2 {WEB}"), 3, "this node has rules for none");
            }
            Nft.restore("ip", "nat", &format!("-F\n{NAT}"));
        }
    });
}

#[test]
fn with_br_netfilter_a_services_external_address_is_followed() {
    sandbox(|| {
        let Worker { outside, .. } = Worker::new();
        Nft.real(
            "iptables -t nat -I KUBE-SERVICES -d 198.51.100.9 -p tcp --dport 80 -j KUBE-EXT-WEB",
        );
        run("ip -n eth0 route add 198.51.100.9 via 192.0.2.1");
        connects(&outside, "198.51.100.9:80");
        finds("forward-path", "ok");
        Nft.real("iptables -t raw -A PREROUTING -d 198.51.100.0/24 -j NOTRACK");
        cannot_connect(&outside, "198.51.100.9:80");
        names("fail", &["external address", "198.51.100.9:80"]);
    });
}

#[test]
fn with_br_netfilter_the_host_needs_a_route_to_its_services() {
    sandbox(|| {
        let Worker { pods, host, .. } = Worker::new();
        run("ip route add blackhole 10.96.0.0/12");
        connects(&pods[0], API);
        cannot_connect(&host, API);
        names("fail", &["from the host", "blackhole"]);
    });
}

#[test]
fn with_br_netfilter_kubelets_port_may_be_kept_for_the_nodes() {
    sandbox(|| {
        let Worker { pods, host, .. } = Worker::new();
        host.serve(10250);
        Nft.restore(
            "ip",
            "filter",
            ":INPUT DROP\n-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A INPUT -s 192.0.2.0/24 -p tcp --dport 10250 -j ACCEPT",
        );
        cannot_connect(&pods[0], "192.0.2.1:10250");
        names("ok", &["to kubelet", "looks meant"]);
        Nft.real("iptables -R INPUT 2 -s 192.0.2.0/24 -j ACCEPT");
        names("fail", &["to kubelet"]);
    });
}

#[test]
fn with_br_netfilter_a_network_managers_route_leads_to_no_other_node() {
    sandbox(|| {
        Worker::new();
        Nft.restore("ip", "filter", ":FORWARD DROP\n-A FORWARD -i cni0 -j ACCEPT\n-A FORWARD -d 10.2.0.3 -p tcp --dport 8080 -m conntrack --ctstate DNAT -j ACCEPT");
        run("ip route add 10.2.200.0/24 via 192.0.2.2 proto static");
        finds("forward-path", "ok");
        run("ip route replace 10.2.200.0/24 via 192.0.2.2 proto bird");
        names("fail", &["from other nodes over eth0"]);
    });
}

#[test]
fn with_br_netfilter_a_rule_for_a_port_alone_also_meets_the_pods() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        outside.serve(443);
        let _app = std::net::TcpListener::bind("0.0.0.0:8443").unwrap();
        for (rule, server, words) in [
            ("FORWARD 1 -p tcp --dport 8080 -j DROP", WEB, "default/web:http"),
            (
                "PREROUTING 2 -t nat -p tcp --dport 443 -j REDIRECT --to-ports 8443",
                "192.0.2.2:443",
                "names no interface",
            ),
        ] {
            Nft.real(&format!("iptables -I {rule}"));
            cannot_connect(&pods[0], server);
            names("warn", &[words]);
            let side = if rule.starts_with("FORWARD") { "-o" } else { "-i" };
            Nft.real(&format!("iptables -R {rule} {side} eth0"));
            connects(&pods[0], server);
            finds("forward-path", "ok");
        }
    });
}

#[test]
fn with_br_netfilter_the_clusters_dns_needs_the_nodes_name_server() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        private_etc();
        run("rm -f /etc/resolv.conf && echo nameserver 192.0.2.2 >/etc/resolv.conf");
        outside.serve(53);
        Nft.restore(
            "ip",
            "nat",
            ":KUBE-SVC-DNS -\n-I KUBE-SERVICES -d 10.96.0.10 -p udp --dport 53 -j KUBE-SVC-DNS
-A KUBE-SVC-DNS -s 10.2.0.3 -j KUBE-MARK-MASQ\n-A KUBE-SVC-DNS -p udp -j DNAT --to 10.2.0.3:53",
        );
        engines::dials(&pods[1], "192.0.2.2:53", Protocol::Udp, true);
        finds("forward-path", "ok");
        Nft.real("iptables -A FORWARD -o eth0 -p udp -j DROP");
        engines::dials(&pods[1], "192.0.2.2:53", Protocol::Udp, false);
        names("warn", &["to the node's name server"]);
    });
}

#[test]
fn with_br_netfilter_a_host_port_needs_its_jump() {
    sandbox(|| {
        let Worker { outside, .. } = Worker::new();
        Nft.restore("ip", "nat", ":CNI-HOSTPORT-DNAT -\n:CNI-DN-WEB -\n:CNI-DN-GONE -\n-A PREROUTING -j CNI-HOSTPORT-DNAT
-A CNI-HOSTPORT-DNAT -j CNI-DN-WEB\n-A CNI-DN-WEB -p tcp --dport 81 -j DNAT --to 10.2.0.3:8080
-A CNI-DN-GONE -p tcp --dport 82 -j DNAT --to 10.2.0.99:80");
        connects(&outside, "192.0.2.1:81");
        finds("forward-path", "ok");
        // portmap's `conditionsV4`.
        Nft.real("iptables -t nat -R CNI-HOSTPORT-DNAT 1 -s 192.0.2.0/24 -p tcp --dport 81 -j CNI-DN-WEB");
        finds("forward-path", "ok");
        Nft.real("iptables -t nat -D PREROUTING -j CNI-HOSTPORT-DNAT");
        cannot_connect(&outside, "192.0.2.1:81");
        assert!(
            names("fail", &["81/tcp", "never meet the CNI plugins'"])
                .fix
                .contains("Recreate the pod")
        );
    });
}

#[test]
fn with_br_netfilter_a_vpns_route_over_the_pods_is_not_accepted() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        Peer::routed("tailscale0", 5);
        run("ip route add 10.0.0.0/8 dev tailscale0 table 52 && ip rule add lookup 52");
        cannot_connect(&pods[0], API);
        cannot_connect(&outside, NODE_PORT);
        assert!(!names("fail", &["out of tailscale0, by the table 52"]).fix.contains("kube-proxy"));
        trace::says(&format!("10.2.0.2 {API}"), 1, "by the table 52");
        trace::says(&format!("192.0.2.2 {NODE_PORT}"), 3, "by the table 52");
    });
}

#[test]
fn with_br_netfilter_what_ends_on_the_node_needs_a_server_there() {
    sandbox(|| {
        let Worker { pods, host, .. } = Worker::new();
        Nft.restore("ip", "nat", ":ISTIO_OUTPUT -\n-I OUTPUT -p tcp -j ISTIO_OUTPUT\n-A ISTIO_OUTPUT -p tcp -j REDIRECT --to-ports 15001");
        cannot_connect(&host, API);
        names("fail", &["ISTIO_OUTPUT", "15001, where nothing listens"]);
        trace::says(&format!("192.0.2.1 {API}"), 3, "redirected to 127.0.0.1:15001");
        Nft.real("iptables -t nat -D OUTPUT 1");

        run("ip address add 192.0.2.3/32 dev eth0");
        cannot_connect(&pods[0], "192.0.2.3:6443");
        names("warn", &["end on this host at 192.0.2.3:6443"]);
        Peer::host("192.0.2.3").serve(6443);
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_the_rule_that_wipes_kube_proxys_mark_is_blamed() {
    sandbox(|| {
        let Worker { pods, .. } = Worker::new();
        Nft.real("iptables -t mangle -A POSTROUTING -j MARK --set-mark 10");
        cannot_connect(&pods[1], WEB);
        let fix =
            names("warn", &["rule 1 of POSTROUTING in ip mangle", "from their masquerade"]).fix;
        assert!(!fix.contains("Restart"), "{fix}");
        Nft.real("iptables -t mangle -R POSTROUTING 1 -j MARK --set-mark 10/0xff");
        connects(&pods[1], WEB);
        finds("forward-path", "ok");
        Nft.real("iptables -t nat -F KUBE-POSTROUTING");
        names("warn", &["no rule masquerades"]);
    });
}

#[test]
fn with_br_netfilter_a_node_needs_its_loopback_and_its_local_table() {
    sandbox(|| {
        let Worker { host, .. } = Worker::new();
        let own = Peer::host("127.0.0.1");
        own.serve(10248);
        connects(&own, "127.0.0.1:10248");
        finds("forward-path", "ok");
        Nft.real("iptables -A INPUT -m conntrack --ctstate NEW -j DROP");
        cannot_connect(&own, "127.0.0.1:10248");
        names("fail", &["to its own loopback"]);

        Nft.real("iptables -F INPUT");
        run("ip rule add fwmark 9 lookup 9 && ip rule delete priority 0");
        cannot_connect(&host, API);
        names("warn", &["no rule of `ip rule` looks up the local table"]);
        run("ip rule add priority 0 lookup local");
        connects(&host, API);
    });
}

#[test]
fn with_br_netfilter_kube_proxy_must_run_beside_kubelet() {
    sandbox(|| {
        Worker::new();
        let _kubelet = Daemon::start("kubelet", &[]);
        assert!(advises("flushed", "warn").summary.contains("kube-proxy does not"));
        let _kube_proxy = Daemon::start("kube-proxy", &[]);
        finds("flushed", "ok");
    });
}

#[test]
fn with_br_netfilter_the_host_must_reach_each_port_that_endpoints_have() {
    sandbox(|| {
        let Worker { host, .. } = Worker::new();
        Nft.restore(
            "ip",
            "nat",
            ":KUBE-SVC-OLD -\n-A KUBE-SVC-OLD -p tcp -j DNAT --to 192.0.2.2:80
-I KUBE-SERVICES -d 10.96.0.21 -p tcp --dport 80 -j KUBE-SVC-OLD",
        );
        Nft.restore(
            "ip",
            "filter",
            ":OUTPUT DROP\n-A OUTPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A OUTPUT -p tcp -m multiport --dports 80,6443 -j ACCEPT",
        );
        cannot_connect(&host, WEB);
        names("warn", &["DROP policy of OUTPUT", "default/web:http"]);
        Nft.real("iptables -A OUTPUT -d 10.2.0.0/24 -j ACCEPT");
        connects(&host, WEB);
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_a_network_policy_needs_its_program() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        Nft.restore(
            "ip",
            "filter",
            ":KUBE-POD-FW-C -\n-A KUBE-POD-FW-C -j DROP\n-I FORWARD -s 10.2.0.4 -j KUBE-POD-FW-C",
        );
        pods[2].is_cut_off_from(&outside);
        let _kubelet = Daemon::start("kubelet", &[]);
        names("warn", &["a network policy of kube-router's, which does not run"]);
        let _kube_router = Daemon::start("kube-router", &[]);
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_a_masquerade_of_loopback_is_blamed_and_not_kubelets_guard() {
    sandbox(|| {
        Worker::new();
        let own = Peer::host("127.0.0.1");
        own.serve(10248);
        Nft.real("iptables -A INPUT ! -s 127.0.0.0/8 -d 127.0.0.0/8 -j DROP");
        Nft.real("iptables -t nat -A POSTROUTING -j MASQUERADE");
        cannot_connect(&own, "127.0.0.1:10248");
        assert!(
            names("fail", &["to its own loopback"]).fix.contains("-A POSTROUTING -j MASQUERADE")
        );
        Nft.real("iptables -t nat -R POSTROUTING 3 ! -o lo -j MASQUERADE");
        connects(&own, "127.0.0.1:10248");
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_node_ports_need_an_address_that_the_node_has() {
    sandbox(|| {
        let Worker { outside, .. } = Worker::new();
        Nft.real("iptables -t nat -R KUBE-SERVICES 3 -d 192.0.2.77 -j KUBE-NODEPORTS");
        cannot_connect(&outside, NODE_PORT);
        names("fail", &["node port 30080/tcp"]);
        Nft.real("iptables -t nat -R KUBE-SERVICES 3 -d 127.0.0.1 -j KUBE-NODEPORTS");
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_a_service_must_not_take_a_port_that_the_node_serves() {
    sandbox(|| {
        Worker::new();
        Nft.real("iptables -t nat -I KUBE-SERVICES -d 192.0.2.1 -p tcp --dport 22 -j KUBE-EXT-WEB");
        finds("forward-path", "ok");
        Peer::host("0.0.0.0").serve(22);
        names("warn", &["takes 192.0.2.1:22"]);
        run("ip address add 192.0.2.50/32 dev eth0");
        Nft.real(
            "iptables -t nat -R KUBE-SERVICES 1 -d 192.0.2.50 -p tcp --dport 22 -j KUBE-EXT-WEB",
        );
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_pods_need_the_nodes_dns_cache() {
    sandbox(|| {
        let Worker { pods, .. } = Worker::new();
        run(
            "ip link add nodelocaldns type bridge && ip address add 169.254.20.10/32 dev nodelocaldns",
        );
        Peer::host("169.254.20.10").serve(53);
        Nft.real("iptables -t mangle -A PREROUTING -d 169.254.169.254 -j DROP");
        engines::dials(&pods[0], "169.254.20.10:53", Protocol::Udp, true);
        finds("forward-path", "ok");
        Nft.real("iptables -t mangle -R PREROUTING 1 -d 169.254.0.0/16 -j DROP");
        engines::dials(&pods[0], "169.254.20.10:53", Protocol::Udp, false);
        names("fail", &["to the node's DNS cache"]);
    });
}

#[test]
fn with_br_netfilter_a_silent_gateway_is_excused_only_as_another_node() {
    sandbox(|| {
        let Worker { pods, .. } = Worker::new();
        run("ip route add 10.2.7.0/24 via 192.0.2.254");
        cannot_connect(&pods[0], "10.2.7.2:80");
        finds("forward-path", "ok");
        run("ip route add 172.18.0.0/16 via 192.0.2.254 proto bird");
        Nft.real("iptables -t nat -R KUBE-SEP-WEB 2 -p tcp -j DNAT --to 172.18.0.5:8080");
        finds("forward-path", "ok");
        Nft.real("iptables -t nat -R KUBE-SEP-WEB 2 -p tcp -j DNAT --to 10.2.0.3:8080");
        run("ip route replace 172.18.0.0/16 via 192.0.2.254");
        names("warn", &["172.18.", "the gateway 192.0.2.254 on eth0 does not answer"]);
    });
}

#[test]
fn with_br_netfilter_a_tunnel_needs_its_routes_and_a_pod_an_address_of_its_own() {
    sandbox(|| {
        Worker::new();
        run(
            "ip link add flannel.1 up type vxlan id 1 dstport 8472 && ip address add 10.2.0.0/32 dev flannel.1",
        );
        finds("forward-path", "ok");
        run("bridge fdb add 02:00:00:00:00:07 dev flannel.1 dst 192.0.2.2 permanent");
        names("warn", &["flannel.1 leads to 192.0.2.2, but no route"]);
        run("ip route add 10.2.7.0/24 via 192.0.2.2");
        finds("forward-path", "ok");
        run("ip link delete flannel.1");

        Peer::routed("calia", 7).also_at("10.2.0.4/32");
        Nft.real("iptables -t nat -A POSTROUTING -s 10.1.7.0/24 -o eth0 -j MASQUERADE");
        finds("forward-path", "ok");
        run("ip route add 10.2.0.4 dev calia");
        let report = run("iptables-shim doctor --only forward-path || :");
        assert!(report.contains("two pods have 10.2.0.4, on cni0 and on calia"), "{report}");
    });
}

#[test]
fn with_br_netfilter_any_masquerade_will_do_for_a_pod_that_has_lost_its_own() {
    sandbox(|| {
        let Worker { pods, outside, .. } = Worker::new();
        let setting = host_root(Nft);
        let record = serde_json::json!({
            "kind": "cniCacheV1",
            "containerId": "0123456789abcdef",
            "config": run(r#"printf %s '{"plugins": [{"type": "bridge", "ipMasq": true}]}' | base64 -w0"#),
            "networkName": "pods",
            "result": { "interfaces": [{ "name": "cni0" }, { "name": "port0-1" }] },
        });
        run("mkdir -p host/var/lib/cni/results");
        std::fs::write("host/var/lib/cni/results/pods-0123-eth0", record.to_string()).unwrap();
        pods[0].reaches(&outside);
        finds_with(setting, "flushed", "ok");
        Nft.real("iptables -t nat -F FLANNEL-POSTRTG");
        pods[0].is_cut_off_from(&outside);
        assert!(finds_with(setting, "flushed", "fail").summary.contains("masquerade rules"));
    });
}
