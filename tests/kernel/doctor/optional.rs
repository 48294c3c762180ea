//! Connections that a host may refuse, and must not lose by accident.

use super::engines::{dials, docker_host};
use super::*;

#[test]
fn the_last_line_names_each_drop_that_may_be_meant() {
    sandbox(|| {
        docker_host();
        Nft.real("iptables -A DOCKER-USER -i docker0 -p tcp --dport 25 -j REJECT");
        run("ip route add blackhole 198.51.100.0/24");
        Peer::host("0.0.0.0").serve(5432);
        finds("forward-path", "ok");
        owns_up_to(
            "rule 1 of DOCKER-USER in ip filter (nft) (connections from docker0 to the port 25/tcp",
        );
        owns_up_to("the route 198.51.100.0/24, which is a blackhole");
        owns_up_to("from docker0 to the host's port 5432");
    });
}

#[test]
fn a_port_that_a_rule_steers_must_get_somewhere() {
    sandbox(|| {
        let [container, outside] = docker_host();
        outside.serve(5432);
        let mark = "-i docker0 -p tcp --dport 5432 -j MARK --set-mark 7";
        Nft.real(&format!("iptables -t mangle -A PREROUTING {mark}"));
        run("ip rule add fwmark 7 table 7 && ip route add blackhole default metric 9 table 7
             ip route add default via 192.0.2.2 table 7");
        dials(&container, "192.0.2.2:5432", Protocol::Tcp, true);
        finds("forward-path", "ok");
        run("ip route delete default via 192.0.2.2 table 7");
        dials(&container, "192.0.2.2:5432", Protocol::Tcp, false);
        names(
            "warn",
            &["5432/tcp", "the default route of the table 7", "after rule 1 of PREROUTING"],
        );
        Nft.real("iptables -t mangle -R PREROUTING 1 -i docker0 -j MARK --set-mark 8");
        run("ip route add blackhole 198.51.100.0/24");
        finds("forward-path", "ok");

        run("ip rule add priority 5 ipproto tcp dport 5432 prohibit");
        finds("forward-path", "ok");
        owns_up_to("`ip rule` refuses 93.184.216.34, at the priority 5");
        run("ip rule delete priority 5");
        Nft.real("iptables -t nat -I PREROUTING -i docker0 -p tcp --dport 5432 -j REDIRECT --to-ports 6432");
        names("warn", &["10.2.0.1:6432, where nothing listens"]);
    });
}

#[test]
fn udp_needs_its_masquerade_too() {
    sandbox(|| {
        docker_host();
        Nft.real("iptables -t nat -R POSTROUTING 1 -s 10.2.0.0/24 -p tcp -j MASQUERADE");
        assert_eq!(run_fix(&names("warn", &["no rule masquerades", "443/udp"]).fix), "");
    });
}

#[test]
fn a_route_needs_a_gateway_that_answers() {
    sandbox(|| {
        let [container, outside] = docker_host();
        let server = outside.also_at("198.51.100.7/32");
        run("ip route add 198.51.100.0/24 via 192.0.2.2");
        container.reaches(&server);
        finds("forward-path", "ok");
        run("ip route replace 198.51.100.0/24 via 192.0.2.254");
        container.is_cut_off_from(&server);
        names("warn", &["the gateway 192.0.2.254 on eth0 does not answer"]);
    });
}

#[test]
fn an_operators_port_forward_must_arrive() {
    sandbox(|| {
        let [container, outside] = docker_host();
        container.serve(22);
        let forward = "PREROUTING 1 -i eth0 -p tcp --dport 2222 -j DNAT --to";
        Nft.real(&format!("iptables -t nat -I {forward} 10.2.0.2:22"));
        dials(&outside, "192.0.2.1:2222", Protocol::Tcp, false);
        let fix = names("warn", &["forwarded port 2222/tcp"]).fix;
        assert!(fix.contains("in DOCKER-USER") && run_fix(&fix).is_empty(), "{fix}");
        Nft.real("iptables -A DOCKER-USER -s 192.0.2.2 -p tcp --dport 22 -j ACCEPT");
        dials(&outside, "192.0.2.1:2222", Protocol::Tcp, true);
        finds("forward-path", "ok");
        Nft.real(&format!("iptables -t nat -R {forward} 10.2.0.9:22"));
        names("warn", &["10.2.0.9, which no container here has"]);
    });
}

#[test]
fn the_host_needs_the_replies_of_its_name_server() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let host = Peer::host("192.0.2.1");
        outside.serve(53);
        Nft.real("iptables -I INPUT -p udp -j DROP");
        dials(&host, "192.0.2.2:53", Protocol::Udp, false);
        names("warn", &["replies to connections from the host to its name server"]);
        Nft.real("iptables -D INPUT 1");
        Nft.real("iptables -I OUTPUT -p udp -j DROP");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_second_uplinks_visitors_count_once_rp_filter_has_dropped_one() {
    sandbox(|| {
        docker_host();
        let router = Peer::routed("eth1", 7);
        let visitor = router.also_at("198.51.100.7/32");
        dials(&router, "10.1.7.1:8080", Protocol::Tcp, true);
        run(
            "ip route add default via 10.1.7.2 metric 9 && sysctl -w net.ipv4.conf.eth1.rp_filter=1",
        );
        finds("forward-path", "ok");
        dials(&visitor, "10.1.7.1:8080", Protocol::Tcp, false);
        names("warn", &["over eth1 to the port 8080", "rp_filter refuses"]);
        run("sysctl -w net.ipv4.conf.eth1.rp_filter=2");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_forward_back_out_of_the_uplink_needs_a_masquerade() {
    sandbox(|| {
        docker_host();
        Nft.real("iptables -A DOCKER-USER -i eth0 -o eth0 -j ACCEPT");
        Nft.real(
            "iptables -t nat -I PREROUTING -i eth0 -p tcp --dport 5432 -j DNAT --to 198.51.100.9",
        );
        names("warn", &["no rule masquerades connections from outside to the forwarded port 5432"]);
        trace::says("93.184.216.34 192.0.2.1:5432", 3, "its replies miss this host");
        Nft.real("iptables -t nat -A POSTROUTING -d 198.51.100.9 -j MASQUERADE");
        finds("forward-path", "ok");
        trace::says("93.184.216.34 192.0.2.1:5432", 0, "accept");
    });
}

#[test]
fn an_unplugged_interface_must_not_take_the_neighbours_route() {
    sandbox(|| {
        let [_, outside] = docker_host();
        run(
            "ip link add eth1 up type veth peer name unplugged && ip address add 192.0.2.129/32 dev eth1",
        );
        finds("forward-path", "ok");
        run("ip route add 192.0.2.0/25 dev eth1");
        dials(&outside, engines::PUBLISHED, Protocol::Tcp, false);
        names("warn", &["over eth0 to the port 8080", "eth1 has no carrier"]);
    });
}

#[test]
fn a_firewall_without_state_must_admit_replies_to_every_local_port() {
    sandbox(|| {
        docker_host();
        Nft.restore("ip", "filter", "-F INPUT\n-A INPUT -i lo -j ACCEPT\n-A INPUT -p udp -j ACCEPT\n-A INPUT -i docker0 -j ACCEPT
-A INPUT -p tcp ! --syn --dport 32768:60999 -j ACCEPT");
        finds("forward-path", "ok");
        run("sysctl -w net.ipv4.ip_local_port_range='1024 60999'");
        let fix = names("warn", &["replies to connections from the host's port 1024"]).fix;
        assert!(fix.contains("trace 192.0.2.1:1024 "), "{fix}");
    });
}
