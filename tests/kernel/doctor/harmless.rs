//! What was denied for other reasons is still denied after a fix, and what flowed still flows.

use std::fs::File;
use std::net::{SocketAddrV6, TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn6, sockopt,
};

use super::*;

/// Moves the calling thread to the namespace behind this link.
fn enter(link: &str) {
    setns(File::open(format!("/run/netns/{link}")).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
}

/// Has the outside advertise itself as an IPv6 router, for half an hour.
fn advertise_route() {
    enter("eth0");
    let raw = socket::socket(
        AddressFamily::Inet6,
        SockType::Raw,
        SockFlag::empty(),
        SockProtocol::IcmpV6,
    )
    .unwrap();
    socket::setsockopt(&raw, sockopt::Ipv6MulticastHops, &255).unwrap();
    let all_nodes =
        SocketAddrV6::new("ff02::1".parse().unwrap(), 0, 0, if_nametoindex("peer").unwrap());
    let advertisement = [134, 0, 0, 0, 64, 0, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0];
    // This fails until the link has its link-local address, and the caller tries again.
    _ = socket::sendto(
        raw.as_raw_fd(),
        &advertisement,
        &SockaddrIn6::from(all_nodes),
        MsgFlags::empty(),
    );
}

/// Two pods, the outside, and a management network that is none of the pods' business.
fn peers(backend: Backend, pods: [&str; 2]) -> [Peer; 4] {
    healthy_node(backend);
    [Peer::routed(pods[0], 0), Peer::routed(pods[1], 1), Peer::outside(), Peer::routed("eth1", 7)]
}

#[test]
fn an_operators_ban_in_docker_user_is_no_fault() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let (outside, container) = (Peer::outside(), Peer::bridged("docker0", 0, 1));
        Nft.restore(
            "ip",
            "filter",
            ":DOCKER-USER -\n-A FORWARD -j DOCKER-USER
-A DOCKER-USER -o eth0 -m conntrack --ctstate NEW -j REJECT",
        );
        container.is_cut_off_from(&outside);
        finds("forward-path", "ok");
    });
}

#[test]
fn an_operators_chain_is_not_taken_for_a_network_plugins() {
    on_each_backend(|backend| {
        let [a, _, _, management] = peers(backend, ["calia", "calib"]);
        backend.other().restore(
            "ip",
            "filter",
            ":AWS-BLOCK -\n-A FORWARD -j AWS-BLOCK\n-A AWS-BLOCK -o eth1 -j DROP",
        );
        run(&finds("split-rules", "warn").fix);
        a.is_cut_off_from(&management);
    });
}

#[test]
fn forwarding_that_is_set_for_each_interface_stays_so() {
    sandbox(|| {
        let [_, b, outside, management] = peers(Nft, ["calia", "calib"]);
        run(
            "sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.calia.forwarding=1 net.ipv4.conf.eth0.forwarding=1",
        );
        fixes("forwarding", "fail");
        b.reaches(&outside);
        management.is_cut_off_from(&outside);
    });
}

#[test]
fn a_spare_default_route_does_not_hide_a_closed_uplink() {
    sandbox(|| {
        let [a, _, outside, _] = peers(Nft, ["calia", "calib"]);
        run(
            "ip route add default via 10.1.7.2 metric 600 && sysctl -w net.ipv4.conf.eth0.forwarding=0",
        );
        a.is_cut_off_from(&outside);
        assert!(finds("forwarding", "fail").summary.contains("eth0"));
    });
}

#[test]
fn dockers_drop_policy_shows_in_a_preflight() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let _peers = (Peer::outside(), Peer::bridged("docker0", 0, 1));
        Nft.restore("ip", "filter", ":FORWARD DROP\n:DOCKER -\n-A FORWARD -o docker0 -j DOCKER\n-A FORWARD -i docker0 -j ACCEPT\n-A FORWARD -o docker0 -j ACCEPT");
        Nft.restore("ip", "nat", ":DOCKER -\n-A PREROUTING -j DOCKER");
        Nft.real("iptables -t nat -A POSTROUTING -j MASQUERADE");
        sh("iptables-shim doctor --strict --only flushed,forward-path").assert().success();
        sh("iptables-shim doctor --strict --only forward-path --for kubernetes").assert().code(1);
        refuses("iptables-shim doctor --only lock --skip lock", 2, "no check");
    });
}

/// Their listing is larger than a pipe, and it holds the xtables lock until it ends.
#[test]
fn thousands_of_stray_chains_are_removed_without_a_deadlock() {
    sandbox(|| {
        healthy_node(Nft);
        Nft.restore("ip", "nat", ":KUBE-SERVICES -\n-A OUTPUT -j KUBE-SERVICES");
        let chains: String =
            (0..8000).map(|number| format!(":KUBE-SEP-{number:016} -\n")).collect();
        sh("xtables-legacy-multi iptables-restore")
            .write_stdin(format!(
                "*nat\n:KUBE-SERVICES -\n{chains}-A OUTPUT -j KUBE-SERVICES\nCOMMIT\n"
            ))
            .assert()
            .success();
        sh("timeout 60 sh -e").write_stdin(finds("split-rules", "fail").fix).assert().success();
        assert!(!Legacy.saved().contains("KUBE-"));
    });
}

/// Runs the fix of every check, and returns its calls to the daemons' own tools.
#[track_caller]
fn run_all_fixes() -> String {
    private_etc();
    let report = json("iptables-shim doctor --format json");
    let checks = report["checks"].as_array().unwrap();
    assert!(
        checks.iter().any(|check| check["status"] == "fail" || check["status"] == "warn"),
        "{report:#}"
    );
    run_fix(&checks.iter().map(|check| check["fix"].as_str().unwrap()).collect::<String>())
}

/// A container on docker0, one on a second network, and the outside.
fn docker_host(backend: Backend) -> [Peer; 3] {
    run("sysctl -w net.ipv4.ip_forward=1");
    let peers =
        [Peer::bridged("docker0", 0, 1), Peer::bridged("br-0123456789ab", 1, 1), Peer::outside()];
    backend.restore(
        "ip",
        "filter",
        ":FORWARD DROP\n:DOCKER -\n:DOCKER-USER -\n-A FORWARD -j DOCKER-USER
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT\n-A FORWARD -o docker0 -j DOCKER
-A FORWARD -i docker0 -o eth0 -j ACCEPT\n-A FORWARD -i br-0123456789ab -o eth0 -j ACCEPT",
    );
    backend.restore(
        "ip",
        "nat",
        ":DOCKER -\n-A PREROUTING -j DOCKER\n-A POSTROUTING -s 10.2.0.0/16 -o eth0 -j MASQUERADE",
    );
    peers[0].reaches(&peers[2]);
    peers
}

#[test]
fn after_a_flush_docker_is_restarted_and_an_internal_network_stays_closed() {
    on_each_backend(|backend| {
        let [_, internal, outside] = docker_host(backend);
        backend.real("iptables -F");
        assert!(run_all_fixes().contains("systemctl restart docker"));
        internal.is_cut_off_from(&outside);
    });
}

#[test]
fn an_operators_ban_on_egress_stays() {
    on_each_backend(|backend| {
        let [container, _, outside] = docker_host(backend);
        backend.restore("ip", "filter", "-A DOCKER-USER -m conntrack --ctstate NEW -j REJECT");
        // Whether or not doctor takes the ban for a fault, this gives it something to fix.
        backend.other().rules(1);
        run_all_fixes();
        container.is_cut_off_from(&outside);
    });
}

#[test]
fn pods_are_not_admitted_to_the_management_network() {
    on_each_backend(|backend| {
        let [a, b, _, management] = peers(backend, ["calia", "calib"]);
        backend.restore("ip", "filter", ":FORWARD DROP\n-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT\n-A FORWARD -i cali+ -o cali+ -j ACCEPT");
        run_all_fixes();
        a.reaches(&b);
        a.is_cut_off_from(&management);
    });
}

#[test]
fn ipv6_does_not_join_networks_that_ipv4_keeps_apart() {
    on_each_backend(|backend| {
        let [first, mut second, outside] = docker_host(backend);
        outside.with_ipv6("2001:db8");
        run("ip route add default via 2001:db8::2");
        first.is_cut_off_from(&second);
        for (bridge, port, prefix) in
            [("docker0", "port0-1", "fd00:a"), ("br-0123456789ab", "port1-1", "fd00:b")]
        {
            run(&format!(
                "ip address add {prefix}::1/64 dev {bridge} nodad && ip -n {port} address add {prefix}::2/64 dev peer nodad
                 ip -n {port} route add default via {prefix}::1 && sysctl -w net.ipv6.conf.all.forwarding=1"
            ));
        }
        second.address = "fd00:b::2".parse().unwrap();
        first.reaches(&second);
        backend.real("ip6tables -P FORWARD DROP");
        run_all_fixes();
        first.is_cut_off_from(&second);
    });
}

#[test]
fn no_rule_is_written_for_docker_in_a_family_where_it_has_none() {
    on_each_backend(|backend| {
        let [_, internal, outside] = docker_host(backend);
        backend.real("iptables -R FORWARD 5 -i br-0123456789ab ! -o br-0123456789ab -j DROP");
        internal.is_cut_off_from(&outside);
        let internal = internal.in_ipv6("br-0123456789ab", "fd00:b", 2);
        let outside = outside.with_ipv6("2001:db8");
        run("ip route add default via 2001:db8::2");
        internal.reaches(&outside);
        let replies = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT";
        backend.restore("ip6", "filter", &format!(":FORWARD DROP\n{replies}"));
        run_all_fixes();
        internal.is_cut_off_from(&outside);
    });
}

#[test]
fn one_of_several_api_servers_is_not_admitted_alone() {
    on_each_backend(|backend| {
        let _peers = peers(backend, ["calia", "calib"]);
        backend.restore("ip", "nat", ":KUBE-SERVICES -\n:KUBE-SVC-API -\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES
-A KUBE-SVC-API -p tcp -m statistic --mode random --probability 0.5 -j DNAT --to 192.0.2.2:6443
-A KUBE-SVC-API -p tcp -j DNAT --to 192.0.2.3:6443
-A KUBE-SERVICES -d 10.96.0.1 -p tcp --dport 443 -m comment --comment default/kubernetes:https -j KUBE-SVC-API");
        let replies = "-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT";
        for rules in [":FORWARD DROP", ":ufw-user-forward -"] {
            backend.restore("ip", "filter", &format!("{rules}\n{replies}"));
            let Found { summary, fix } = finds("forward-path", "fail");
            let mut commands = fix.lines().filter(|line| !line.starts_with('#'));
            assert!(
                summary.contains("the API server") && !commands.any(|line| line.contains("6443")),
                "{fix}"
            );
        }
    });
}

#[test]
fn no_host_becomes_a_router_between_its_networks() {
    sandbox(|| {
        let ([_, _, outside], management) = (docker_host(Nft), Peer::routed("eth1", 7));
        Nft.real("iptables -P FORWARD ACCEPT");
        run("sysctl -w net.ipv4.ip_forward=0");
        assert_eq!(run_fix(&finds("forwarding", "fail").fix), "systemctl restart docker\n");
        Nft.kubelet();
        run_all_fixes();
        outside.is_cut_off_from(&management);
    });
}

#[test]
fn an_advertised_default_route_stays() {
    sandbox(|| {
        healthy_node(Nft);
        let _peers = (Peer::routed("calia", 0).with_ipv6("fd00:a"), Peer::outside());
        run("sysctl -w net.ipv6.conf.all.forwarding=0 net.ipv6.conf.eth0.accept_ra=1");
        let has_route = || run("ip -6 route show default").contains("proto ra");
        eventually("the advertised route", || {
            std::thread::spawn(advertise_route).join().unwrap();
            has_route()
        });
        assert!(finds("forwarding", "fail").fix.contains("accept_ra=2"));
        run_all_fixes();
        assert!(has_route());
        // The advice is right.
        run("sysctl -w net.ipv6.conf.eth0.accept_ra=2 net.ipv6.conf.all.forwarding=1");
        assert!(has_route());
    });
}

#[test]
fn with_br_netfilter_working_pods_are_not_sent_into_a_firewall() {
    on_each_backend(|backend| {
        healthy_node(backend);
        run("sysctl -w net.bridge.bridge-nf-call-iptables=0");
        let pods = [1, 2].map(|number| Peer::bridged("cni0", 1, number));
        backend.restore(
            "ip",
            "filter",
            ":FORWARD DROP\n:ufw-before-forward -\n-A FORWARD -j ufw-before-forward",
        );
        finds("bridge-netfilter", "fail");
        run_all_fixes();
        pods[0].reaches(&pods[1]);
        // Nor into one that the walker cannot judge.
        backend.real("iptables -A FORWARD -m length --length 1 -j ACCEPT");
        run_fix(&finds("bridge-netfilter", "fail").fix);
        pods[0].reaches(&pods[1]);
    });
}

#[test]
fn a_running_plugins_only_masquerade_and_kube_proxys_only_rules_stay() {
    on_each_backend(|backend| {
        let [a, _, outside, _] = peers(backend, ["calia", "calib"]);
        run("ip -n eth0 route delete default");
        backend.other().restore("ip", "nat", ":FLANNEL-POSTRTG -\n:KUBE-SERVICES -\n-A POSTROUTING -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -o eth0 -j MASQUERADE\n-A PREROUTING -j KUBE-SERVICES\n-A KUBE-SERVICES -d 10.96.0.1 -j DNAT --to 10.1.1.2");
        // A flush has left an empty copy in the host's backend.
        backend.restore(
            "ip",
            "nat",
            ":FLANNEL-POSTRTG -\n-A POSTROUTING -j FLANNEL-POSTRTG\n:KUBE-SERVICES -",
        );
        run_all_fixes();
        a.reaches(&outside);
        let service = std::thread::spawn(|| {
            enter("calib");
            let _endpoint = TcpListener::bind("10.1.1.2:80").unwrap();
            enter("calia");
            TcpStream::connect_timeout(&"10.96.0.1:80".parse().unwrap(), PATIENT)
        });
        service.join().unwrap().unwrap();
    });
}

#[test]
fn a_network_policy_that_only_the_strays_hold_stays_in_force() {
    on_each_backend(|backend| {
        let [a, b, outside, _] = peers(backend, ["calia", "calib"]);
        let plugins = ":KUBE-FORWARD -\n:KUBE-ROUTER-FORWARD -\n-A FORWARD -j KUBE-FORWARD
-A FORWARD -j KUBE-ROUTER-FORWARD\n-A KUBE-ROUTER-FORWARD -m mark --mark 1 -j ACCEPT";
        backend.restore("ip", "filter", plugins);
        backend.other().restore("ip", "filter", &format!(
            "{plugins}\n:KUBE-POD-FW-B -\n-A KUBE-ROUTER-FORWARD -o calib -j KUBE-POD-FW-B\n-A KUBE-POD-FW-B -j REJECT"
        ));
        run_all_fixes();
        assert!(!backend.other().saved().contains("KUBE-FORWARD"));
        a.reaches(&outside);
        a.is_cut_off_from(&b);
    });
}

#[test]
fn strays_stay_while_the_copy_in_the_hosts_backend_is_stale() {
    on_each_backend(|backend| {
        let [a, _, outside, _] = peers(backend, ["calia", "calib"]);
        run("ip -n eth0 route delete default");
        for (copy, range) in [(backend, "10.9.0.0/16"), (backend.other(), "10.1.0.0/16")] {
            copy.restore("ip", "nat", &format!(
                ":FLANNEL-POSTRTG -\n-A POSTROUTING -j FLANNEL-POSTRTG\n-A FLANNEL-POSTRTG -s {range} -o eth0 -j MASQUERADE"
            ));
        }
        let before = kernel_state();
        run_fix(&finds("split-rules", "fail").fix);
        assert_eq!(kernel_state(), before);
        backend.real("iptables -t nat -R FLANNEL-POSTRTG 1 -s 10.1.0.0/16 -o eth0 -j MASQUERADE");
        fixes("split-rules", "fail");
        a.reaches(&outside);
    });
}

#[test]
fn podmans_internal_network_stays_closed() {
    sandbox(|| {
        let ([_, _, outside], internal) = (docker_host(Nft), Peer::bridged("podman1", 5, 1));
        Nft.real("iptables -P FORWARD ACCEPT");
        run("sysctl -w net.ipv4.conf.podman1.forwarding=0");
        internal.is_cut_off_from(&outside);
        has_no_problem();
    });
}

#[test]
fn ufw_is_not_told_to_open_all_that_lies_behind_the_uplink() {
    sandbox(|| {
        let _peers = peers(Nft, ["calia", "calib"]);
        Nft.restore(
            "ip",
            "filter",
            ":FORWARD DROP\n:ufw-user-forward -\n-A FORWARD -j ufw-user-forward",
        );
        Nft.restore("ip", "nat", ":KUBE-SERVICES -\n:KUBE-SVC-API -\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES
-A KUBE-SVC-API -p tcp -j DNAT --to 192.0.2.2:6443
-A KUBE-SERVICES -d 10.96.0.1 -p tcp --dport 443 -m comment --comment default/kubernetes:https -j KUBE-SVC-API");
        assert_eq!(
            run_fix(&finds("forward-path", "fail").fix),
            "ufw route allow in on cali+ out on eth0 to 192.0.2.2 port 6443 proto tcp\nufw route allow in on cali+ out on cali+\n"
        );
        for admitted in ["-o cali+", "-p tcp --dport 6443"] {
            Nft.real(&format!("iptables -A ufw-user-forward {admitted} -j ACCEPT"));
        }
        let found = finds("forward-path", "fail");
        assert!(
            found.fix.contains("#   ufw route allow in on cali+ out on eth0\n"),
            "{}",
            found.fix
        );
        assert_eq!(run_fix(&found.fix), "");
    });
}

#[test]
fn docker_is_not_restarted_for_its_leftovers_in_the_other_backend() {
    sandbox(|| {
        let [container, _, outside] = docker_host(Nft);
        reaches("iptables", Nft);
        Legacy.restore("ip", "filter", ":FORWARD DROP\n:DOCKER -\n-A FORWARD -o docker0 -j DOCKER");
        container.is_cut_off_from(&outside);
        let fix = finds_with(host_root(Nft), "forward-path", "fail").fix;
        assert!(fix.contains("left in legacy") && run_fix(&fix).is_empty(), "{fix}");
    });
}

#[test]
fn firewalld_is_given_the_bridge_that_a_published_port_leads_to() {
    sandbox(|| {
        let _peers = docker_host(Nft);
        Nft.real("iptables -A FORWARD -j ACCEPT");
        Nft.real("iptables -t nat -A DOCKER -p tcp --dport 8080 -j DNAT --to 10.2.0.2:80");
        run(
            "nft 'table inet firewalld { chain filter_FORWARD { type filter hook forward priority 10; ct status dnat reject; }; }'",
        );
        let fix = finds("forward-path", "fail").fix;
        assert!(fix.contains("\nfirewall-cmd --zone=docker --change-interface=docker0\n"), "{fix}");

        // Without Docker's rules, the bridge's zone is all that confines its containers.
        let _dockerd = Daemon::start("dockerd", &["--iptables=false"]);
        run(
            "nft 'flush ruleset; table inet firewalld { chain filter_FORWARD { type filter hook forward priority 10; reject; }; }'",
        );
        let fix = finds("forward-path", "fail").fix;
        assert!(fix.lines().all(|line| line.starts_with('#')), "{fix}");
    });
}

#[test]
fn docker_is_not_restarted_for_a_masquerade_that_another_rule_skips() {
    on_each_backend(|backend| {
        let [container, _, outside] = docker_host(backend);
        for verdict in ["ACCEPT", "RETURN"] {
            backend.real(&format!("iptables -t nat -I POSTROUTING -s 10.2.0.0/16 -j {verdict}"));
            container.reaches(&outside);
            has_no_problem();
        }
        backend.real("iptables -t nat -I POSTROUTING -o eth0 -j ACCEPT");
        finds("forward-path", "fail");
        backend.real("iptables -t raw -A PREROUTING -j NOTRACK");
        container.is_cut_off_from(&outside);
        let fix = finds("forward-path", "fail").fix;
        assert!(fix.contains("NOTRACK") && run_fix(&fix).is_empty(), "{fix}");
    });
}
