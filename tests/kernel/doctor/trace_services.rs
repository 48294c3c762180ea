//! `trace` and services: every endpoint, addresses that no rule translates, stale entries, and names.

use super::trace::{pods, says};
use super::*;

const SERVICES: &str = ":KUBE-SERVICES -\n:KUBE-SVC-DB -\n-A PREROUTING -j KUBE-SERVICES
-A KUBE-SERVICES -d 10.96.0.20 -p tcp --dport 80 -m comment --comment \"default/db:pg cluster IP\" -j KUBE-SVC-DB
-A KUBE-SVC-DB -p tcp -m statistic --mode random --probability 0.3 -j DNAT --to 10.1.1.2:80
-A KUBE-SVC-DB -p tcp -m statistic --mode nth --every 2 --packet 0 -j DNAT --to 10.1.1.3:80
-A KUBE-SVC-DB -p tcp -m statistic --mode nth --every 1 --packet 0 -j DNAT --to 10.1.1.4:80";

const NATIVE_SERVICES: &str = "table ip kube-proxy {
    chain service-ABC-default/db/tcp/pg {
        meta l4proto tcp dnat to numgen random mod 3 map { 0 : 10.1.1.2, 1 : 10.1.1.3, 2 : 10.1.1.4 }; }
    map service-ips { type ipv4_addr . inet_proto . inet_service : verdict
        elements = { 10.96.0.20 . tcp . 80 : goto service-ABC-default/db/tcp/pg }; }
    chain services { ip daddr . meta l4proto . th dport vmap @service-ips; }
    chain nat-prerouting { type nat hook prerouting priority -100; jump services; }; }";

fn with_each_kube_proxy(test: fn()) {
    pods();
    Peer::outside();
    Nft.restore("ip", "nat", SERVICES);
    test();
    run(&format!("nft 'flush ruleset; {NATIVE_SERVICES}'"));
    test();
}

#[test]
fn a_service_is_accepted_only_if_every_endpoint_is_reached() {
    sandbox(|| {
        with_each_kube_proxy(|| {
            says("10.1.0.2 10.96.0.20:80", 0, "  10.1.1.4:80  accept: ");
            Nft.real("iptables -A FORWARD -d 10.1.1.3 -j DROP");
            says(
                "10.1.0.2 10.96.0.20:80",
                3,
                "unknown: it dies for 1 of 3 endpoints, first 10.1.1.3:80: the DROP",
            );
            let traced = json("iptables-shim trace --json 10.1.0.2 10.96.0.20:80");
            let fates =
                traced["endpoints"].as_array().unwrap().iter().map(|one| one["verdict"].clone());
            assert_eq!(Vec::from_iter(fates), ["accept", "drop", "accept"]);
            Nft.real("iptables -A FORWARD -j DROP");
            says("10.1.0.2 10.96.0.20:80", 1, "drop: ");
        });
    });
}

#[test]
fn an_untranslated_address_among_the_services_is_in_doubt() {
    sandbox(|| {
        with_each_kube_proxy(|| {
            says("10.1.0.2 10.96.0.20:81", 3, "the address of the service default/db, but no rule");
            says("10.1.0.2 10.96.7.7:80", 3, "in the services' range");
            says("10.1.0.2 10.200.0.1:80", 0, "accept");
            run(
                "ip route replace 10.96.0.0/16 dev eth0 && ip route replace 10.96.8.0/24 via 192.0.2.2",
            );
            says("10.1.0.2 10.96.7.7:80", 3, "in the services' range");
            says("10.1.0.2 10.96.8.8:80", 0, "accept");
        });
    });
}

#[test]
fn a_service_is_known_by_its_name() {
    sandbox(|| {
        with_each_kube_proxy(|| {
            for name in ["default/db", "db"] {
                says(&format!("10.1.0.2 {name}:80"), 0, "> 10.96.0.20:80 (default/db) comes in");
            }
            let unknown = sh("iptables-shim trace 10.1.0.2 other/db:80").assert().code(2);
            unknown.stderr(predicates::str::contains(
                "\"other/db\" is not an IP address, nor the name",
            ));
        });
    });
}

#[test]
fn a_source_port_keeps_its_stale_entry() {
    sandbox(|| {
        let [a, b] = pods();
        let new = b.also_at("10.1.1.3/24");
        let dials =
            |port, wait| a.dials(port, "10.96.0.1:53".parse().unwrap(), Protocol::Udp, wait);
        [&b, &new].iter().for_each(|server| server.serve(53));
        run("sysctl -w net.netfilter.nf_conntrack_udp_timeout=600");
        Nft.real("iptables -t nat -A PREROUTING -d 10.96.0.1 -j DNAT --to 10.1.1.2");
        assert!(dials(5000, PATIENT));
        Nft.real("iptables -t nat -R PREROUTING 1 -d 10.96.0.1 -j DNAT --to 10.1.1.3");
        run("ip route add blackhole 10.1.1.2");
        assert!(!dials(5000, BRIEF));
        says("--udp 10.1.0.2:5000 10.96.0.1:53", 1, "Conntrack has an entry");
        says("--udp 10.1.0.2:5001 10.96.0.1:53", 0, "becomes 10.1.1.3:53");
        assert!(dials(5001, PATIENT));
    });
}

#[test]
fn with_br_netfilter_a_pod_reaches_itself_only_in_hairpin_mode() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1");
        let pod = Peer::bridged("cni0", 0, 1);
        pod.serve(80);
        Nft.restore(
            "ip",
            "nat",
            "-A PREROUTING -d 10.96.0.1 -j DNAT --to 10.2.0.2\n-A POSTROUTING -j MASQUERADE",
        );
        let dials =
            |wait| pod.dials(next_port(), "10.96.0.1:80".parse().unwrap(), Protocol::Tcp, wait);
        assert!(!dials(BRIEF));
        says("10.2.0.2 10.96.0.1:80", 1, "hairpin mode is off");
        run("ip link set cni0 promisc on");
        says("10.2.0.2 10.96.0.1:80", 3, "depends on the kernel");
        run("ip link set cni0 promisc off && ip link set port0-1 type bridge_slave hairpin on");
        assert!(dials(PATIENT));
        says("10.2.0.2 10.96.0.1:80", 0, "accept");
    });
}
