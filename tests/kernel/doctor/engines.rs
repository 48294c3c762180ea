//! Hosts of Docker and podman, and what shares those hosts: virtual machines, a VPN and fail2ban.

use super::*;

pub const PUBLISHED: &str = "192.0.2.1:8080";

/// A container whose port 80 is published as 8080, and the outside.
pub fn docker_host() -> [Peer; 2] {
    private_etc();
    run(
        "sysctl -w net.ipv4.ip_forward=1 && rm -f /etc/resolv.conf && echo nameserver 192.0.2.2 >/etc/resolv.conf",
    );
    let peers = [Peer::bridged("docker0", 0, 1), Peer::outside()];
    peers[0].serve(80);
    let rules = include_str!("rulesets/docker-ufw.rules");
    sh("xtables-nft-multi iptables-restore").write_stdin(rules).assert().success();
    peers
}

pub fn dials(client: &Peer, server: &str, protocol: Protocol, works: bool) {
    let wait = if works { PATIENT } else { 4 * BRIEF };
    assert_eq!(
        client.dials(next_port(), server.parse().unwrap(), protocol, wait),
        works,
        "{server}"
    );
}

#[test]
fn a_ban_must_be_on_the_way_to_its_published_port() {
    sandbox(|| {
        let [_, outside] = docker_host();
        finds("bans", "skip");
        let jail = |name, port| {
            format!(
                ":{name} -\n-A {name} -s 192.0.2.2 -j REJECT\n-I INPUT -p tcp -m multiport --dports {port} -j {name}"
            )
        };
        Nft.restore("ip", "filter", &jail("f2b-sshd", 22));
        finds("bans", "ok");
        Nft.restore("ip", "filter", &jail("f2b-web", 8080));
        dials(&outside, PUBLISHED, Protocol::Tcp, true);
        let Found { summary, fix } = advises("bans", "warn");
        assert!(summary.contains("f2b-web for the port 8080/tcp") && fix.contains("DOCKER-USER"));
        Nft.real("iptables -I DOCKER-USER -p tcp --dport 80 -j f2b-web");
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        finds("bans", "ok");

        run("nft 'table inet f2b-table { set addr-set-web { type ipv4_addr; }
            chain f2b-chain { type filter hook input priority -1; tcp dport { 443, 8080 } ip saddr @addr-set-web reject; }; }'
            xtables-nft-multi iptables -F DOCKER-USER && xtables-nft-multi iptables -D INPUT 1");
        assert!(finds("bans", "warn").summary.contains("addr-set-web"));
    });
}

#[test]
fn dockers_containers_need_their_name_server_unless_they_are_kept_in() {
    sandbox(|| {
        let [container, outside] = docker_host();
        outside.serve(53);
        dials(&container, "192.0.2.2:53", Protocol::Udp, true);
        finds("forward-path", "ok");
        Nft.real("iptables -A DOCKER-USER -p udp -j DROP");
        dials(&container, "192.0.2.2:53", Protocol::Udp, false);
        assert!(finds("forward-path", "warn").summary.contains("to their DNS server"));
        run("echo nameserver 127.0.0.53 >/etc/resolv.conf && mkdir -p /run/systemd/resolve
             echo nameserver 192.0.2.2 >/run/systemd/resolve/resolv.conf");
        assert!(finds("forward-path", "warn").summary.contains("192.0.2.2:53"));
        Nft.real("iptables -A DOCKER-USER -o eth0 -m conntrack --ctstate NEW -j DROP");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_vpn_must_not_take_a_published_ports_replies() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let visitor = outside.also_at("198.51.100.7/32");
        Peer::routed("wg0", 5);
        run("ip route add default via 10.1.5.2 table 51820 && ip rule add priority 20 lookup 51820
             ip rule add priority 10 lookup main suppress_prefixlength 0");
        dials(&visitor, PUBLISHED, Protocol::Tcp, false);
        let summary = advises("forward-path", "warn").summary;
        assert!(summary.contains("8080/tcp") && summary.contains("out of wg0"), "{summary}");
        trace::says(
            &format!("--interface eth0 198.51.100.7 {PUBLISHED}"),
            3,
            "replies leave by wg0",
        );

        trace::says(&format!("198.51.100.7 {PUBLISHED}"), 3, "replies leave by wg0");

        // The advice is right.
        Nft.restore(
            "ip",
            "mangle",
            "-A PREROUTING -i eth0 -m conntrack --ctstate NEW -j CONNMARK --set-mark 7
-A PREROUTING -j CONNMARK --restore-mark",
        );
        run("ip rule add priority 15 fwmark 7 lookup main");
        dials(&visitor, PUBLISHED, Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn with_br_netfilter_dockers_policy_must_not_cut_virtual_machines_off() {
    sandbox(|| {
        docker_host();
        run("sysctl -w net.bridge.bridge-nf-call-iptables=0");
        let guests = [1, 2].map(|number| Peer::bridged("vmbr0", 9, number));
        guests[0].reaches(&guests[1]);
        finds("forward-path", "ok");
        run("sysctl -w net.bridge.bridge-nf-call-iptables=1");
        guests[0].is_cut_off_from(&guests[1]);
        assert!(advises("forward-path", "fail").summary.contains("from vmbr0 to each other"));
        // A firewall that has rules for the bridge means what it does to it.
        Nft.real("iptables -A FORWARD -i vmbr0 -p tcp --dport 22 -j ACCEPT");
        finds("forward-path", "ok");
        run("bridge link set dev port9-1 flood off");
        let line = run("iptables-shim doctor | tail -n 1");
        assert!(line.contains("from vmbr0 to each other, which cannot be judged"), "{line}");
    });
}

#[test]
fn a_bridge_of_any_name_counts_under_dockers_nftables_backend() {
    sandbox(|| {
        private_etc();
        run("sysctl -w net.ipv4.ip_forward=1");
        let container = Peer::bridged("shop", 0, 1);
        let outside = Peer::outside();
        run("ip -n eth0 route delete default
             nft 'table ip docker-bridges { chain filter-forward-in__shop { }
                chain nat-POSTROUTING { type nat hook postrouting priority 100; ip saddr 10.2.0.0/24 masquerade; }; }'");
        container.reaches(&outside);
        assert!(finds("forward-path", "ok").summary.contains("shop"));
        run("nft flush table ip docker-bridges");
        container.is_cut_off_from(&outside);
        assert!(finds("forward-path", "fail").summary.contains("no rule masquerades"));
        finds("flushed", "fail");
    });
}

#[test]
fn a_masquerade_that_is_there_is_not_said_to_be_gone() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Nft.real("iptables -t nat -F PREROUTING");
        container.reaches(&outside);
        let summary = finds("flushed", "fail").summary;
        assert!(
            summary.contains("no published ports") && !summary.contains("masquerade"),
            "{summary}"
        );
    });
}

#[test]
fn podmans_networks_need_their_masquerade_and_their_dns_server() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let setting = host_root(Nft);
        let container = Peer::bridged("shop", 0, 1);
        let outside = Peer::outside();
        let define = |more: &str| {
            let network = format!(
                r#"{{"driver": "bridge", "network_interface": "shop", "dns_enabled": true{more}}}"#
            );
            std::fs::write("host/etc/containers/networks/shop.json", network).unwrap();
        };
        run("ip -n eth0 route delete default && mkdir -p host/etc/containers/networks");
        define(r#", "internal": true"#);
        Peer::host("10.2.0.1").serve(53);
        finds_with(setting, "forward-path", "ok");

        define("");
        container.is_cut_off_from(&outside);
        assert!(finds_with(setting, "forward-path", "fail").fix.contains("podman network reload"));
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE");
        finds_with(setting, "forward-path", "ok");

        Nft.real("iptables -P INPUT DROP");
        dials(&container, "10.2.0.1:53", Protocol::Udp, false);
        let found = finds_with(setting, "forward-path", "fail");
        assert!(found.summary.contains("to their DNS server"), "{}", found.summary);
        run(&found.fix);
        dials(&container, "10.2.0.1:53", Protocol::Udp, true);
    });
}

#[test]
fn ports_that_are_left_unwalked_make_the_status_unknown() {
    sandbox(|| {
        docker_host();
        let publish = |port| format!("-A DOCKER -p tcp --dport {port} -j DNAT --to 10.2.0.2:80\n");
        let rules = String::from_iter((10_000..19_000).map(publish));
        sh("xtables-legacy-multi iptables-restore")
            .write_stdin(format!("*nat\n:DOCKER -\n-A PREROUTING -j DOCKER\n{rules}COMMIT\n"))
            .assert()
            .success();
        run("nft flush ruleset");
        Legacy.real("iptables -t nat -A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE");
        let report = run("iptables-shim doctor --only forward-path");
        assert!(
            report.starts_with("unknown forward-path") && report.contains("within the limit of"),
            "{report}"
        );
    });
}

#[test]
fn a_route_through_a_gateway_on_a_bridge_adds_no_virtual_machine() {
    sandbox(|| {
        docker_host();
        // Like taps, these ports show no address at their far end.
        run("[ ! -d /proc/sys/net/bridge ] || sysctl -w net.bridge.bridge-nf-call-iptables=0
             ip link add vmbr0 up type bridge; ip address add 10.9.0.1/24 dev vmbr0
             for port in 1 2; do
                 ip link add vnet$port up master vmbr0 type veth peer name far$port; ip link set far$port up
             done
             ip route add 10.8.0.0/24 via 10.9.0.5");
        assert!(finds("forward-path", "ok").summary.contains("vmbr0"));
    });
}

#[test]
fn a_podman_network_whose_definition_is_out_of_sight_needs_no_masquerade() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let _container = Peer::bridged("podman1", 0, 1);
        let _outside = Peer::outside();
        let setting = host_root(Nft);
        run("ip -n eth0 route delete default");
        finds_with(setting, "forward-path", "fail");
        run("mount --bind host/usr host/usr");
        assert!(finds_with(setting, "forward-path", "ok").summary.contains("podman1"));
    });
}

#[test]
fn a_queue_that_no_program_reads_is_a_drop_unless_it_has_a_bypass() {
    on_each_backend(|backend| {
        let [container, outside] = docker_host();
        let rule = "FORWARD 1 -j NFQUEUE --queue-num 3";
        backend.real(&format!("iptables -t mangle -I {rule}"));
        container.is_cut_off_from(&outside);
        let summary = advises("forward-path", "fail").summary;
        assert!(summary.contains("queue 3, which no program reads"), "{summary}");
        backend.real(&format!("iptables -t mangle -R {rule} --queue-bypass"));
        container.reaches(&outside);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_reply_must_be_in_its_requests_conntrack_zone() {
    on_each_backend(|backend| {
        let [container, outside] = docker_host();
        backend.real("iptables -t raw -A PREROUTING -i docker0 -j CT --ctevents new");
        // The first choice holds.
        backend.real("iptables -t raw -A PREROUTING -i docker0 -j CT --zone 5");
        container.reaches(&outside);
        trace::says("10.2.0.2 192.0.2.2:80", 0, "accept");
        backend.real("iptables -t raw -D PREROUTING 1");
        container.is_cut_off_from(&outside);
        trace::says("10.2.0.2 192.0.2.2:80", 1, "-j CT --zone 5");
        assert!(names("fail", &["after rule 1 of PREROUTING in ip raw"]).fix.contains("--zone 5"));
        run(
            "nft 'table ip z { chain p { type filter hook prerouting priority -310; iifname eth0 ct zone set 5; }; }'",
        );
        container.reaches(&outside);
        trace::says("10.2.0.2 192.0.2.2:80", 0, "ct zone set 5");
        run("nft 'flush table ip z; add rule ip z p iifname eth0 ct reply zone set 5'");
        trace::says("10.2.0.2 192.0.2.2:80", 3, "not modelled");
    });
}

#[test]
fn a_packet_needs_a_ttl_and_room_for_its_data() {
    on_each_backend(|backend| {
        let [container, outside] = docker_host();
        backend.real("iptables -t mangle -A PREROUTING -i docker0 -j TTL --ttl-set 2");
        container.reaches(&outside);
        trace::says("10.2.0.2 192.0.2.2:80", 0, "-j TTL --ttl-set 2");
        names("warn", &["ends at the gateway 192.0.2.2"]);
        run(
            "nft 'table ip t { chain p { type filter hook prerouting priority 0; ip ttl set 1; }; }'",
        );
        container.is_cut_off_from(&outside);
        names("fail", &["TTL of 1 ends on this host", "after rule 1 of p in ip t"]);
        run("nft delete table ip t");
        backend.real("iptables -t mangle -R PREROUTING 1 -j TTL --ttl-set 1");
        backend.real("iptables -t mangle -A PREROUTING -j TTL --ttl-inc 5");
        container.reaches(&outside);
        trace::says("10.2.0.2 192.0.2.2:80", 0, "-j TTL --ttl-inc ...");
        backend.real("iptables -t mangle -D PREROUTING 2");

        for (matches, passes) in [
            ("-i docker0 -m ttl --ttl-lt 64", true),
            ("-i docker0 -m ttl --ttl-gt 63", false),
            ("-m length --length 0:20", true),
        ] {
            backend.real(&format!("iptables -t mangle -R PREROUTING 1 {matches} -j DROP"));
            engines::dials(&outside, PUBLISHED, Protocol::Tcp, passes);
            trace::says("10.2.0.2 192.0.2.2:80", 3, &matches[matches.find("-m").unwrap()..]);
            finds("forward-path", if passes { "ok" } else { "fail" });
        }
        backend.real("iptables -t mangle -R PREROUTING 1 -m length --length 1000:65535 -j DROP");
        names("fail", &["rule 1 of PREROUTING in ip mangle"]);
    });
}

#[test]
fn a_limit_that_has_dropped_packets_is_named() {
    on_each_backend(|backend| {
        let [container, outside] = docker_host();
        for (limit, is_reached) in [
            ("-m connlimit --connlimit-above 500 --connlimit-mask 0", false),
            ("-m connlimit --connlimit-above 0 --connlimit-mask 0", true),
            ("-m quota ! --quota 1", true),
        ] {
            backend.real("iptables -t mangle -F FORWARD");
            backend.real(&format!("iptables -t mangle -A FORWARD -i docker0 {limit} -j DROP"));
            finds("forward-path", "unknown");
            if is_reached {
                container.is_cut_off_from(&outside);
                names("warn", &["subject to a limit", "rule 1 of FORWARD in ip mangle"]);
            } else {
                container.reaches(&outside);
                finds("forward-path", "unknown");
            }
        }
        for (rate, status) in [("1/hour", "warn"), ("10/second", "unknown")] {
            let limit = format!("-A FORWARD -p tcp --syn -m limit --limit {rate} -j ACCEPT");
            let counted = "-A FORWARD -p tcp --syn -c 9 540 -j DROP";
            backend.restore("ip", "mangle", &format!("-F FORWARD\n{limit}\n{counted}"));
            finds("forward-path", status);
        }
        backend.real("iptables -t mangle -D FORWARD 2");
        // One visitor's excess says nothing of the others.
        backend.real(
            "iptables -t mangle -R FORWARD 1 -p tcp --syn -m connlimit --connlimit-above 0 -j DROP",
        );
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        finds("forward-path", "unknown");
        // No visitor comes to these ports, and a limit on one for mail may well be meant.
        for (port, status) in [(25, "ok"), (443, "warn")] {
            let limit = format!("-p tcp --dport {port} -m connlimit --connlimit-above 0 -j DROP");
            backend.real(&format!("iptables -t mangle -R FORWARD 1 {limit}"));
            owns_up_to(&format!(
                "to the port {port}/tcp outside, since `-m connlimit ...` cannot be judged"
            ));
            dials(&container, &format!("192.0.2.2:{port}"), Protocol::Tcp, false);
            finds("forward-path", status);
        }
    });
}

#[test]
fn a_chain_must_let_arp_pass() {
    sandbox(|| {
        let [container, outside] = docker_host();
        for (table, rule) in [
            (
                "arp a { chain c { type filter hook input priority 0;",
                "arp daddr ip 10.2.0.1 accept; iifname eth0 accept",
            ),
            ("bridge a { chain c { type filter hook input priority 0;", "ether type arp accept"),
        ] {
            let load = |rule: &str| {
                run(&format!("nft 'table {table} policy drop; {rule}; meta l4proto tcp accept; meta l4proto udp accept; }}; }}'
                              ip -n port0-1 neighbour flush all && ip neighbour flush dev docker0"))
            };
            load("counter");
            container.is_cut_off_from(&outside);
            names("warn", &["it needs ARP on", "the DROP policy of c"]);
            load("arp operation reply accept");
            trace::says("10.2.0.2 192.0.2.2:80", 3, "it needs ARP on");
            load(rule);
            container.reaches(&outside);
            finds("forward-path", "ok");
            run(&format!("nft delete table {}", table.split(" {").next().unwrap()));
        }
    });
}

#[test]
fn a_source_translation_needs_an_outer_address_and_enough_ports() {
    sandbox(|| {
        docker_host();
        Nft.real(
            "iptables -t nat -I POSTROUTING -o eth0 -p tcp -j SNAT --to 192.0.2.1:20000-60000",
        );
        finds("forward-path", "ok");
        for (to, words) in
            [("192.0.2.1:20000-20001", "only 2 source ports"), ("10.2.0.1", "an inner network's")]
        {
            Nft.real(&format!("iptables -t nat -R POSTROUTING 1 -o eth0 -p tcp -j SNAT --to {to}"));
            names("warn", &[words]);
        }
    });
}

#[test]
fn a_published_port_must_lead_to_its_own_container() {
    sandbox(|| {
        let [_, outside] = docker_host();
        Peer::bridged("docker0", 0, 2);
        let _dockerd = dockerd_with_a_port("0.0.0.0", 8080);
        let forward = "-p tcp -i eth0 --dport 8080 -j DNAT --to";
        Nft.real(&format!("iptables -t nat -I PREROUTING {forward} 10.2.0.2:80"));
        dials(&outside, PUBLISHED, Protocol::Tcp, true);
        finds("forward-path", "ok");
        Nft.real(&format!("iptables -t nat -R PREROUTING 1 {forward} 10.2.0.3:80"));
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        names("warn", &["to 10.2.0.3:80, ahead of Docker's nat rules"]);

        Nft.real("iptables -t nat -I DOCKER -p tcp --dport 8080 -j DNAT --to 10.2.0.3:80");
        assert!(finds("flushed", "fail").summary.contains("8080 leads to 10.2.0.3:80"));
    });
}

#[test]
fn a_port_on_loopback_and_a_name_server_on_the_host_need_their_listeners() {
    sandbox(|| {
        docker_host();
        let _dockerd = dockerd_with_a_port("127.0.0.1", 8081);
        Nft.real(
            "iptables -t nat -A DOCKER -d 127.0.0.1 -p tcp --dport 8081 -j DNAT --to 10.2.0.2:80",
        );
        assert!(
            names("warn", &["127.0.0.1:8081, where nothing listens"]).fix.contains("docker-proxy")
        );
        Peer::host("127.0.0.1").serve(8081);
        finds("forward-path", "ok");

        Nft.real("iptables -I INPUT -i docker0 -j ACCEPT");
        run("echo nameserver 10.2.0.1 >/etc/resolv.conf");
        names("warn", &["10.2.0.1:53, where nothing listens"]);
        Peer::host("10.2.0.1").serve(53);
        finds("forward-path", "ok");
    });
}

#[test]
fn conntrack_must_not_forget_a_connection_at_once() {
    sandbox(|| {
        docker_host();
        run("sysctl -w net.netfilter.nf_conntrack_tcp_timeout_established=600");
        finds("conntrack", "ok");
        run("sysctl -w net.netfilter.nf_conntrack_tcp_timeout_established=5");
        assert!(
            advises("conntrack", "warn").summary.contains("idle TCP connection after 5 seconds")
        );
    });
}

#[test]
fn a_published_port_whose_translation_is_gone_is_named() {
    sandbox(|| {
        let [_, outside] = docker_host();
        finds("flushed", "ok");
        Nft.real("iptables -t nat -F DOCKER");
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        assert!(advises("flushed", "warn").summary.contains("publishes 10.2.0.2:80 is gone"));
        // A routed network has neither translation.
        Nft.real("iptables -t nat -R POSTROUTING 1 -s 10.0.0.0/8 -o wg0 -j MASQUERADE");
        finds("flushed", "ok");
    });
}

#[test]
fn a_host_must_reach_only_the_ports_that_are_published_on_its_loopback() {
    sandbox(|| {
        docker_host();
        let host = Peer::host("10.2.0.1");
        dials(&host, "10.2.0.2:80", Protocol::Tcp, true);
        Nft.real("iptables -P OUTPUT DROP");
        dials(&host, "10.2.0.2:80", Protocol::Tcp, false);
        assert!(finds("forward-path", "ok").summary.contains("from the host to docker0"));
        Nft.real(
            "iptables -t nat -A DOCKER -d 127.0.0.1 -p tcp --dport 8081 -j DNAT --to 10.2.0.2:80",
        );
        assert!(advises("forward-path", "fail").summary.contains("8081, published on loopback"));
        Nft.real("iptables -A OUTPUT -o docker0 -j ACCEPT");
        assert!(advises("forward-path", "fail").fix.contains("the traffic of lo "));
        Nft.real("iptables -A OUTPUT -o lo -j ACCEPT");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_jail_for_every_port_is_not_about_a_published_one() {
    sandbox(|| {
        docker_host();
        let jail = ":f2b-sshd -\n-I INPUT -p tcp -m multiport --dports 0:65535 -j f2b-sshd";
        Nft.restore("ip", "filter", jail);
        finds("bans", "skip");
    });
}

#[test]
fn podmans_list_of_ports_must_lead_to_each() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        Peer::bridged("podman0", 0, 1).serve(80);
        let outside = Peer::outside();
        Nft.restore("ip", "nat", ":NETAVARK-HOSTPORT-DNAT -\n:NETAVARK-DN-A -
-A PREROUTING -j NETAVARK-HOSTPORT-DNAT\n-A NETAVARK-HOSTPORT-DNAT -p tcp --dport 8080 -j NETAVARK-DN-A
-A NETAVARK-DN-A -p tcp --dport 8080 -j DNAT --to 10.2.0.2:80\n-A POSTROUTING -s 10.2.0.0/24 -j MASQUERADE");
        dials(&outside, PUBLISHED, Protocol::Tcp, true);
        finds("forward-path", "ok");
        Nft.real("iptables -t nat -F NETAVARK-HOSTPORT-DNAT");
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        assert!(finds("forward-path", "fail").fix.contains("podman network reload"));
    });
}

/// dockerd runs, and has a record of the container `web`, whose port 80 it has published.
pub fn dockerd_with_a_port(host_ip: &str, host_port: u16) -> Daemon {
    let record = serde_json::json!({
        "Name": "/web",
        "State": { "Running": true },
        "NetworkSettings": {
            "Networks": { "bridge": { "IPAddress": "10.2.0.2" } },
            "Ports": { "80/tcp": [{ "HostIp": host_ip, "HostPort": host_port.to_string() }], "81/tcp": null },
        },
    });
    run("mkdir -p /run/data/containers/a");
    std::fs::write("/run/data/containers/a/config.v2.json", record.to_string()).unwrap();
    Daemon::start("dockerd", &["--data-root", "/run/data"])
}

#[test]
fn restored_rules_must_lead_to_the_containers_that_docker_has_now() {
    sandbox(|| {
        docker_host();
        Peer::bridged("docker0", 0, 2);
        let _dockerd = dockerd_with_a_port("0.0.0.0", 8080);
        finds("flushed", "ok");
        Nft.real("iptables -t nat -R DOCKER 1 -p tcp --dport 8080 -j DNAT --to 10.2.0.3:80");
        let summary = finds("flushed", "fail").summary;
        assert!(
            summary.contains("for web") && summary.contains("8080 leads to 10.2.0.3:80"),
            "{summary}"
        );
        Nft.real("iptables -D DOCKER 1");
        Peer::bridged("docker_gwbridge", 3, 1);
        Nft.real("iptables -t nat -R DOCKER 1 -p tcp --dport 8080 -j DNAT --to 10.2.3.2:80");
        finds("flushed", "ok");
        Nft.real("iptables -t nat -F DOCKER");
        assert!(finds("flushed", "warn").summary.contains("publishes 10.2.0.2:80 is gone"));
    });
}

#[test]
fn trace_follows_dockers_proxy_to_the_container() {
    sandbox(|| {
        docker_host();
        let _dockerd = dockerd_with_a_port("127.0.0.1", 8081);
        trace::says("127.0.0.1 127.0.0.1:8081", 0, "accept");
        Nft.real("iptables -A OUTPUT -o docker0 -j DROP");
        trace::says("127.0.0.1 127.0.0.1:8081", 1, "on docker-proxy's way");
        trace::says("127.0.0.1 127.0.0.1:8082", 0, "accept");
        run("echo '{\"userland-proxy\": false}' >/etc/docker/daemon.json");
        trace::says("127.0.0.1 127.0.0.1:8081", 1, "Docker runs no proxy");
    });
}

#[test]
fn a_port_forward_must_leave_the_containers_own_connections_alone() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let client = Peer::bridged("docker0", 0, 2);
        outside.serve(25);
        let forward = "PREROUTING 1 -p tcp --dport 25 -j DNAT --to 10.2.0.2:2525";
        Nft.real(&format!("iptables -t nat -I {forward}"));
        dials(&client, "192.0.2.2:25", Protocol::Tcp, false);
        assert!(advises("forward-path", "warn").summary.contains("names no interface or address"));
        Nft.real(&format!("iptables -t nat -R {forward} -i eth0"));
        Nft.real("iptables -A DOCKER-USER -p tcp --dport 2525 -j ACCEPT");
        dials(&client, "192.0.2.2:25", Protocol::Tcp, true);
        finds("forward-path", "ok");

        Nft.real(
            "iptables -t nat -I PREROUTING -i eth0 -p tcp --dport 8080 -j DNAT --to 198.51.100.9",
        );
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        assert!(advises("forward-path", "warn").summary.contains("ahead of Docker's nat rules"));
    });
}

#[test]
fn a_filter_for_bogons_is_not_aimed_at_the_containers() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Nft.real("iptables -t nat -F DOCKER");
        Nft.real("iptables -t raw -A PREROUTING -s 10.0.0.0/8 -j DROP");
        container.is_cut_off_from(&outside);
        assert!(advises("forward-path", "warn").summary.contains("PREROUTING in ip raw"));
        Nft.real("iptables -t raw -R PREROUTING 1 -s 10.2.0.0/24 -j DROP");
        finds("forward-path", "ok");
    });
}

#[test]
fn docker_must_keep_its_rule_for_replies() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Nft.real("iptables -F DOCKER-CT");
        container.is_cut_off_from(&outside);
        assert!(finds("forward-path", "fail").summary.contains("drops the replies"));
    });
}

#[test]
fn a_notrack_is_blamed_and_not_dockers_guard() {
    sandbox(|| {
        let [container, outside] = docker_host();
        outside.serve(53);
        Nft.real("iptables -t raw -A PREROUTING -d 10.2.0.2 ! -i docker0 -j DROP");
        dials(&container, "192.0.2.2:53", Protocol::Udp, true);
        Nft.real("iptables -t raw -A PREROUTING -p udp --dport 53 -j NOTRACK");
        dials(&container, "192.0.2.2:53", Protocol::Udp, false);
        let fix = advises("forward-path", "warn").fix;
        assert!(fix.contains("-j NOTRACK") && !fix.contains("-j DROP"), "{fix}");
        trace::says("--udp 10.2.0.2 192.0.2.2:53", 1, "That may be the fault, and not the rule.");
    });
}

#[test]
fn a_server_on_the_bridge_alone_is_for_the_containers() {
    sandbox(|| {
        let [container, _] = docker_host();
        Peer::host("0.0.0.0").serve(5000);
        finds("forward-path", "ok");
        Peer::host("10.2.0.1").serve(5432);
        dials(&container, "10.2.0.1:5432", Protocol::Tcp, false);
        assert!(advises("forward-path", "warn").summary.contains("the host's port 5432"));
        Nft.real("iptables -A ufw-user-input -i docker0 -p tcp --dport 5432 -j ACCEPT");
        dials(&container, "10.2.0.1:5432", Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_drop_by_chance_is_named() {
    sandbox(|| {
        docker_host();
        Nft.real("iptables -I FORWARD -m statistic --mode random --probability 0.5 -j DROP");
        assert!(advises("forward-path", "warn").summary.contains("may die: `-m statistic"));
    });
}

#[test]
fn with_br_netfilter_a_transparent_proxy_needs_a_listener_and_no_masquerade() {
    sandbox(|| {
        let [container, outside] = docker_host();
        run("sysctl -w net.bridge.bridge-nf-call-iptables=0
             ip rule add fwmark 1 table 100 && ip route add local default dev lo table 100");
        Nft.real("iptables -t mangle -A PREROUTING -i docker0 -p tcp -m conntrack --ctdir ORIGINAL -j TPROXY --on-port 7893 --tproxy-mark 1");
        Nft.real("iptables -I INPUT -i docker0 -j ACCEPT");
        container.is_cut_off_from(&outside);
        assert!(
            advises("forward-path", "fail").summary.contains("to port 7893, where nothing listens")
        );
        Peer::host("0.0.0.0").serve(7893);
        finds("forward-path", "ok");
        run("sysctl -w net.bridge.bridge-nf-call-iptables=1");
        assert!(advises("forward-path", "warn").summary.contains("bridge netfilter on docker0"));
    });
}

#[test]
fn dockers_policy_must_not_cut_off_a_lan_that_the_host_masquerades() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let laptop = Peer::routed("eth1", 7);
        Nft.real("iptables -t nat -A POSTROUTING -s 10.1.7.0/24 -o docker0 -j MASQUERADE");
        finds("forward-path", "ok");
        Nft.real("iptables -t nat -A POSTROUTING -s 10.1.7.0/24 -j MASQUERADE");
        laptop.is_cut_off_from(&outside);
        assert!(advises("forward-path", "warn").summary.contains("from eth1 out of eth0"));
        Nft.real("iptables -A DOCKER-USER -i eth1 -j ACCEPT");
        laptop.reaches(&outside);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_masquerade_of_the_operators_own_is_not_restored_by_docker() {
    sandbox(|| {
        docker_host();
        run("nft flush ruleset && echo '{\"iptables\": false}' >/etc/docker/daemon.json");
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.0.0/24 -o ens3 -j MASQUERADE");
        assert_eq!(run_fix(&finds("forward-path", "fail").fix), "");
    });
}

#[test]
fn without_dockers_proxy_the_host_needs_the_translation_too() {
    sandbox(|| {
        docker_host();
        let host = Peer::host("192.0.2.1");
        run("echo '{\"userland-proxy\": false}' >/etc/docker/daemon.json");
        dials(&host, PUBLISHED, Protocol::Tcp, false);
        assert!(finds("forward-path", "fail").summary.contains("never meet Docker's nat rules"));
        let proxy = Daemon::start("docker-proxy", &[]);
        finds("forward-path", "ok");
        drop(proxy);
        Nft.real("iptables -t nat -A OUTPUT -m addrtype --dst-type LOCAL -j DOCKER");
        dials(&host, PUBLISHED, Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_ports_address_must_be_the_hosts_unless_it_floats() {
    sandbox(|| {
        docker_host();
        let _dockerd = dockerd_with_a_port("192.0.2.11", 8080);
        assert!(advises("forward-path", "warn").summary.contains("192.0.2.11:8080"));
        run("sysctl -w net.ipv4.ip_nonlocal_bind=1");
        finds("forward-path", "ok");
    });
}

#[test]
fn dockers_resolver_asks_from_the_host() {
    sandbox(|| {
        docker_host();
        run("ip link set docker0 down && ip link set docker0 name docker1 up");
        Nft.restore("ip", "filter", "-I FORWARD -j ACCEPT");
        Nft.real("iptables -t nat -F DOCKER");
        Nft.real("iptables -I FORWARD -p udp -j DROP");
        finds("forward-path", "ok");
        Nft.real("iptables -I OUTPUT -p udp -j DROP");
        assert!(finds("forward-path", "warn").summary.contains("192.0.2.1 to 192.0.2.2:53"));
        // What systemd-resolved asks is its own affair.
        run("echo nameserver 127.0.0.53 >/etc/resolv.conf && mkdir -p /run/systemd/resolve
             echo nameserver 192.0.2.2 >/run/systemd/resolve/resolv.conf");
        Nft.real("iptables -R OUTPUT 1 -o eth0 -p udp -j DROP");
        finds("forward-path", "ok");
    });
}

#[test]
fn a_port_that_docker_has_left_unpublished_is_named() {
    sandbox(|| {
        docker_host();
        let _dockerd = dockerd_with_a_port("0.0.0.0", 8080);
        let ask_for = |port: &str| {
            let settings =
                serde_json::json!({ "PortBindings": { port: [{ "HostPort": "8080" }] } });
            std::fs::write("/run/data/containers/a/hostconfig.json", settings.to_string()).unwrap();
        };
        ask_for("80/tcp");
        finds("forward-path", "ok");
        ask_for("81/tcp");
        names("warn", &["asked to publish the port 81/tcp of web"]);
    });
}

#[test]
fn a_firewall_that_admits_one_bridge_has_chosen_no_ports_and_the_advice_names_the_other() {
    sandbox(|| {
        let [_, outside] = docker_host();
        Peer::bridged("docker0", 0, 2);
        Peer::bridged("docker1", 4, 1).serve(80);
        Nft.real("iptables -t nat -A DOCKER -p tcp --dport 8443 -j DNAT --to 10.2.4.2:80");
        Nft.real("iptables -t nat -A POSTROUTING -s 10.2.4.0/24 -o eth0 -j MASQUERADE");
        Nft.restore(
            "ip",
            "filter",
            "-A DOCKER-USER -i docker1 -j ACCEPT\n-A DOCKER-USER -o docker1 -j ACCEPT",
        );
        run(
            "nft 'table inet fw { chain f { type filter hook forward priority 5; policy drop;
            ct state established accept; iifname \"docker*\" accept; oifname docker0 accept; }; }'",
        );
        dials(&outside, "192.0.2.1:8443", Protocol::Tcp, false);
        assert!(names("warn", &["8443/tcp", "may be meant"]).fix.contains("traffic of docker1"));
        run("nft add rule inet fw f oifname docker1 tcp dport 443 accept");
        finds("forward-path", "ok");

        Nft.real(
            "iptables -t nat -A DOCKER -d 127.0.0.1 -p tcp --dport 81 -j DNAT --to 10.2.4.2:80",
        );
        Nft.restore("ip", "filter", ":OUTPUT DROP\n-A OUTPUT -o lo -j ACCEPT");
        assert!(names("fail", &["81, published on loopback"]).fix.contains("traffic of docker1"));
    });
}

#[test]
fn a_redirect_for_a_web_server_must_leave_the_containers_alone() {
    sandbox(|| {
        docker_host();
        Nft.real("iptables -I INPUT -j ACCEPT");
        for (port, status) in [(3000, "warn"), (3129, "ok")] {
            Peer::host("0.0.0.0").serve(port);
            Nft.real(&format!(
                "iptables -t nat -I PREROUTING -p tcp --dport 443 -j REDIRECT --to-ports {port}"
            ));
            finds("forward-path", status);
        }
    });
}
