//! Faults that only a connection which was really tried can tell from a choice.

use std::time::Duration;

use super::engines::{dials, docker_host};
use super::*;

const CORP: &str = "172.20.5.5:5432";

/// A Docker host, and a server outside that has no route to the containers.
fn with_a_server() -> [Peer; 2] {
    let [container, outside] = docker_host();
    run("ip -n eth0 route delete default");
    outside.also_at("172.20.5.5/32").serve(5432);
    dials(&container, CORP, Protocol::Tcp, true);
    [container, outside]
}

/// The connection fails, and has waited for longer than an answer takes.
fn tries_in_vain(client: &Peer, server: &str) {
    dials(client, server, Protocol::Tcp, false);
    std::thread::sleep(Duration::from_secs(1));
}

#[test]
fn an_exemption_from_the_masquerade_needs_a_route_back() {
    sandbox(|| {
        let [container, outside] = with_a_server();
        Nft.real("iptables -t nat -I POSTROUTING -d 172.16.0.0/12 -j ACCEPT");
        finds("forward-path", "ok");
        tries_in_vain(&container, CORP);
        names(
            "warn",
            &[CORP, "rule 1 of POSTROUTING in ip nat (nft) keeps it from its masquerade"],
        );
        let private =
            run("iptables-shim capture node.tgz >&2 && iptables-shim doctor --from node.tgz");
        assert!(
            private.contains("recent connections, since") && !private.contains(CORP),
            "{private}"
        );

        // Where another server answers, this one is just down.
        run("ip -n eth0 route add 10.2.0.0/24 via 192.0.2.1");
        container.reaches(&outside.also_at("172.20.6.6/32"));
        finds("forward-path", "ok");
    });
}

#[test]
fn a_source_address_needs_a_route_back() {
    sandbox(|| {
        let [container, _] = with_a_server();
        Nft.real("iptables -t nat -I POSTROUTING -o eth0 -j SNAT --to 203.0.113.80");
        tries_in_vain(&container, CORP);
        names("warn", &["the source 203.0.113.80, which is not eth0's"]);
        run("ip -n eth0 route add 203.0.113.80 via 192.0.2.1");
        dials(&container, CORP, Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn one_server_that_is_down_is_no_fault_unless_its_way_is_suspect() {
    sandbox(|| {
        let [container, outside] = with_a_server();
        let second = "198.51.100.7:80";
        outside.also_at("198.51.100.7/32").serve(80);
        run(
            "ip route add 198.51.100.0/24 via 192.0.2.3 && ip -n eth0 address add 192.0.2.3/24 dev peer",
        );
        dials(&container, second, Protocol::Tcp, true);
        run(
            "ip netns exec eth0 nft 'table ip t { chain c { type filter hook input priority 0; policy drop; }; }'",
        );
        let trace = format!("10.2.0.2 {CORP}");
        trace::says(&trace, 0, "accept");
        tries_in_vain(&container, CORP);
        finds("forward-path", "ok");
        owns_up_to(&format!("got no answer: 10.2.0.2 to {CORP}"));
        dials(&container, CORP, Protocol::Tcp, false);
        trace::says(&trace, 3, "has left and got no answer");

        run("ip route replace default via 192.0.2.254
             ip neighbour replace 192.0.2.254 lladdr 02:00:00:00:00:99 dev eth0 nud permanent");
        names("warn", &["the gateway's neighbour entry is permanent"]);

        run("ip route replace default via 192.0.2.3");
        tries_in_vain(&container, second);
        names("warn", &["out of eth0, by 192.0.2.3, and nothing that goes that way is answered"]);
    });
}

#[test]
fn a_server_that_has_answered_must_keep_its_route_and_its_address() {
    sandbox(|| {
        let [container, _] = with_a_server();
        for (change, undo, words) in [
            (
                "route delete default",
                "route add default via 192.0.2.2",
                "now no route leads to 172.20.5.5",
            ),
            (
                "address add 172.20.5.5 dev lo",
                "address delete 172.20.5.5/32 dev lo",
                "lo has 172.20.5.5/32 for its own",
            ),
            (
                "link add br-0123456789ab up type bridge && ip address add 172.20.0.1/16 dev br-0123456789ab",
                "link delete br-0123456789ab",
                "the subnet of br-0123456789ab hides it",
            ),
        ] {
            run(&format!("ip {change}"));
            dials(&container, CORP, Protocol::Tcp, false);
            names("warn", &[CORP, words]);
            run(&format!("ip {undo}"));
            finds("forward-path", "ok");
        }
    });
}

#[test]
fn a_dropped_reply_is_a_fault_unless_its_sender_is_banned() {
    sandbox(|| {
        let [container, _] = with_a_server();
        Nft.real("iptables -A DOCKER-USER -i eth0 -s 172.16.0.0/12 -j DROP");
        finds("forward-path", "ok");
        tries_in_vain(&container, CORP);
        names("warn", &[CORP, "rule 1 of DOCKER-USER"]);
        Nft.real("iptables -R DOCKER-USER 1 -s 172.20.5.5 -j DROP");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_udp_sender_must_not_be_held_to_an_old_translation() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let publish = |number: u8| {
            Peer::bridged("docker0", 0, number).serve(514);
            let to = format!("10.2.0.{}", number + 1);
            Nft.real(&format!(
                "iptables -t nat -I DOCKER -p udp --dport 514 -j DNAT --to {to}:514"
            ));
            Nft.real(&format!("iptables -I DOCKER -d {to} -p udp --dport 514 -j ACCEPT"));
        };
        let sends =
            |wait| outside.dials(5140, "192.0.2.1:514".parse().unwrap(), Protocol::Udp, wait);
        publish(2);
        assert!(sends(PATIENT));
        finds("forward-path", "ok");
        run("ip link delete port0-2");
        Nft.real("iptables -t nat -D DOCKER 1");
        publish(3);
        // That exchange is over, until the same socket sends again.
        finds("forward-path", "ok");
        std::thread::sleep(Duration::from_secs(2));
        assert!(!sends(BRIEF));
        let fix = names("warn", &["an old entry in conntrack", "not to 10.2.0.4:514"]).fix;
        run(fix.lines().last().unwrap().trim_start_matches('#'));
        assert!(sends(PATIENT));
        finds("forward-path", "ok");
    });
}

#[test]
fn a_visitors_replies_must_go_back_the_way_that_it_came() {
    sandbox(|| {
        docker_host();
        let visitor = Peer::routed("eth1", 7).also_at("198.51.100.7/32");
        run("sysctl -w net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth1.rp_filter=0");
        tries_in_vain(&visitor, "10.1.7.1:8080");
        names("warn", &["the address of eth1, but its replies leave by eth0"]);
        run("ip route add 198.51.100.0/24 via 10.1.7.2");
        dials(&visitor, "10.1.7.1:8080", Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn servers_that_never_answered_blame_neither_an_exemption_nor_a_route_nor_a_forward() {
    sandbox(|| {
        let [container, outside] = docker_host();
        run("ip route add 172.20.0.0/16 via 192.0.2.2");
        Nft.real("iptables -t nat -I POSTROUTING -d 172.16.0.0/12 -j RETURN");
        let machine = Peer::routed("eth1", 7);
        machine.inside(|| {
            run("nft 'table ip t { chain c { type filter hook input priority 0; policy drop; }; }'")
        });
        Nft.real("iptables -t nat -I PREROUTING -i eth0 -p tcp --dport 22 -j DNAT --to 10.1.7.2");
        Nft.real("iptables -A DOCKER-USER -o eth1 -j ACCEPT");
        dials(&outside, "192.0.2.1:22", Protocol::Tcp, false);
        dials(&container, "172.20.6.6:80", Protocol::Tcp, false);
        tries_in_vain(&container, CORP);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_range_of_source_addresses_leaves_no_entry_stale() {
    sandbox(|| {
        let [container, _] = docker_host();
        Nft.real("iptables -t nat -I POSTROUTING -o eth0 -j SNAT --to 203.0.113.1-203.0.113.200");
        for server in 1..5 {
            dials(&container, &format!("198.51.100.{server}:514"), Protocol::Udp, false);
        }
        finds("forward-path", "ok");
    });
}

#[test]
fn a_servers_route_needs_its_gateway_and_its_table_a_rule() {
    sandbox(|| {
        let [container, _] = docker_host();
        run("ip route add 172.20.0.0/16 via 192.0.2.2 table 52");
        finds("forward-path", "ok");
        tries_in_vain(&container, CORP);
        names("warn", &["172.20.0.0/16 of the table 52 is for its server"]);
        run("ip rule add lookup 52");
        finds("forward-path", "ok");

        run("ip route replace 172.20.0.0/16 dev eth0 table 52");
        tries_in_vain(&container, CORP);
        names("warn", &["172.20.5.5 sought on eth0 itself"]);
        trace::says("10.2.0.2 172.20.5.5:80", 3, "172.20.5.5 has not answered on eth0");
    });
}

#[test]
fn a_vpns_peer_and_the_host_itself_count_too() {
    sandbox(|| {
        let [_, outside] = with_a_server();
        outside.also_at("198.51.100.7/32").serve(443);
        let peer = Peer::routed("wg0", 5);
        Nft.restore(
            "ip",
            "filter",
            "-A DOCKER-USER -i wg0 -j ACCEPT\n-A DOCKER-USER -o wg0 -j ACCEPT",
        );
        tries_in_vain(&peer, "198.51.100.7:443");
        finds("forward-path", "ok");
        tries_in_vain(&peer, "198.51.100.8:443");
        names("warn", &["from 10.1.5.2", "no rule masquerades it"]);
        Nft.real("iptables -t nat -A POSTROUTING -s 10.1.5.0/24 -j MASQUERADE");
        finds("forward-path", "ok");

        Nft.real("iptables -t nat -A OUTPUT -d 172.20.5.5 -j DNAT --to 192.0.2.10");
        tries_in_vain(&Peer::host("192.0.2.1"), CORP);
        names("warn", &["rule 1 of OUTPUT", "192.0.2.10:5432, which does not answer"]);
    });
}
