//! `trace` and the matches and targets that depend on more than the packet.

use std::net::TcpListener;
use std::os::fd::AsRawFd;

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, sockopt};

use super::trace::{pods, says};
use super::*;

#[test]
fn recent_is_judged_by_its_list() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        let new = "-A FORWARD -m conntrack --ctstate NEW -m recent";
        let limit = format!("{new} --update --seconds 600 --hitcount 3 --name ssh -j DROP");
        backend.restore("ip", "filter", &format!("{new} --set --name ssh\n{limit}"));
        for _ in 0..2 {
            says("10.1.0.2 10.1.1.2:80", 0, "accept");
            a.reaches(&b);
        }
        says("10.1.0.2 10.1.1.2:80", 1, &limit);
        a.is_cut_off_from(&b);
        says("10.1.0.3 10.1.1.2:80", 0, "accept");
    });
}

#[test]
fn owner_is_judged_by_the_uid_that_is_given() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        let host = Peer::host("10.1.1.1");
        backend.real("iptables -t mangle -A POSTROUTING -o calib -m owner --uid-owner 0 -j DROP");
        host.is_cut_off_from(&b);
        says("--uid 0 10.1.1.1 10.1.1.2:80", 1, "-m owner --uid-owner 0 -j DROP");
        says("--uid 1000 10.1.1.1 10.1.1.2:80", 0, "accept");
        says("10.1.1.1 10.1.1.2:80", 3, "the socket's user is not known");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        run(
            "nft 'table ip site { chain out { type filter hook output priority 5; meta skuid 0 drop; }; }'",
        );
        says("--uid 0 10.1.0.1 10.1.0.2:80", 1, "meta skuid 0 drop");
        says("--uid 7 10.1.0.1 10.1.0.2:80", 0, "accept");
    });
}

#[test]
fn devgroup_is_judged_by_the_interfaces_groups() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        let rule = "-A FORWARD -m devgroup --src-group 0x5 -j DROP";
        backend.restore("ip", "filter", rule);
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        run("ip link set calia group 5");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, rule);
        let rule = "-A FORWARD -o calib -m devgroup ! --dst-group 0x6/0x2 -j DROP";
        backend.restore("ip", "filter", &format!("-F FORWARD\n{rule}"));
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "-m devgroup ! --dst-group 0x2/0x2 -j DROP");
        run("ip link set calib group 3");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        run("nft 'table ip site { chain through { type filter hook forward priority 5
            iifgroup 5 oifgroup 3 drop; }; }'");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "iifgroup 0x5 oifgroup 0x3 drop");
    });
}

#[test]
fn dscp_is_judged_by_what_earlier_rules_have_set() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        let set = |target: &str| {
            backend.restore("ip", "mangle", &format!("-F PREROUTING\n-A PREROUTING -j {target}"));
        };
        let rule = "-A FORWARD -m dscp --dscp 0x2e -j DROP";
        backend.restore("ip", "filter", rule);
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        // The second also sets a bit of ECN, which the match ignores.
        for target in ["DSCP --set-dscp-class EF", "TOS --set-tos 0xba"] {
            set(target);
            a.is_cut_off_from(&b);
            says("10.1.0.2 10.1.1.2:80", 1, rule);
        }
        let rule = "-A FORWARD -m dscp ! --dscp 0x2e -j DROP";
        backend.restore("ip", "filter", &format!("-F FORWARD\n{rule}"));
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        set("DSCP --set-dscp 0x2f");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, rule);
        // What nft sets it to is not modelled.
        run("nft 'table ip site { chain through { type filter hook forward priority -5
            ip dscp set ef; }; }'");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 3, "cannot be judged");
    });
}

#[test]
fn a_rate_gives_the_fate_under_it_and_over_it() {
    on_each_backend(|backend| {
        pods();
        for rules in [
            "-A FORWARD -m limit --limit 1/s -j ACCEPT\n-A FORWARD -j DROP",
            "-A FORWARD -m hashlimit --hashlimit-above 1/s --hashlimit-name all -j DROP",
        ] {
            backend.restore("ip", "filter", &format!("-F FORWARD\n{rules}"));
            let fates = "under the rate\n  accept: nothing on this host stops it\nover the rate\n  drop: the DROP";
            says("10.1.0.2 10.1.1.2:80", 3, fates);
        }
    });
}

#[test]
fn netmap_keeps_the_hosts_place_in_its_network() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        b.serve(80);
        let inward = "-A PREROUTING -d 10.7.0.0/24 -j NETMAP --to 10.1.1.0/24";
        backend.restore(
            "ip",
            "nat",
            &format!("{inward}\n-A POSTROUTING -j NETMAP --to 10.8.0.0/16"),
        );
        run("nft 'table ip site { chain in { type nat hook prerouting priority -110
            ip daddr 10.6.0.0/24 dnat ip prefix to 10.1.1.0/24; }; }'");
        for (server, rule) in
            [("10.7.0.2:80", inward), ("10.6.0.2:80", "dnat prefix to 10.1.1.0/24")]
        {
            assert!(a.dials(next_port(), server.parse().unwrap(), Protocol::Tcp, PATIENT));
            for text in [rule, "becomes 10.1.1.2:80", "becomes 10.8.0.2:50000"] {
                says(&format!("10.1.0.2 {server}"), 0, text);
            }
        }
    });
}

#[test]
fn tproxy_needs_a_socket_and_a_local_route() {
    on_each_backend(|backend| {
        let [a, b] = pods();
        backend.real("iptables -t mangle -A PREROUTING -i calia -p tcp -j TPROXY --on-port 3129 --tproxy-mark 1");
        run("ip route add local default dev lo table 100 && ip rule add fwmark 1 table 100");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "port 3129, where nothing listens");
        let proxy =
            socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)
                .unwrap();
        socket::setsockopt(&proxy, sockopt::IpTransparent, &true).unwrap();
        socket::bind(proxy.as_raw_fd(), &SockaddrIn::new(0, 0, 0, 0, 3129)).unwrap();
        socket::listen(&proxy, Backlog::MAXCONN).unwrap();
        let _proxy = TcpListener::from(proxy);
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "-j TPROXY --on-port 3129 --tproxy-mark 0x1/0xffffffff");
        run("ip rule delete fwmark 1");
        a.is_cut_off_from(&b);
        says("10.1.0.2 10.1.1.2:80", 1, "no route delivers it to this host");
    });
}

#[test]
#[ignore = "needs root, to ask for BPF programs"]
fn an_interface_that_only_has_a_plugins_name_changes_nothing() {
    sandbox(|| {
        let [a, b] = pods();
        run("ip link add cilium_host up type veth peer name cilium_net");
        a.reaches(&b);
        says("10.1.0.2 10.1.1.2:80", 0, "accept");
        run("tc qdisc add dev cilium_host clsact
             tc filter add dev cilium_host egress bpf direct-action bytecode '1,6 0 0 0'");
        says("10.1.0.2 10.1.1.2:80", 3, "the network plugin's BPF");
    });
}
