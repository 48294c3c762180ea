//! Firewalls that drop what their own rules were written to admit, each beside one that is right.

use super::engines::{PUBLISHED, dials, docker_host, dockerd_with_a_port};
use super::*;

/// Makes these the operator's rules, after one for established connections.
fn user_rules(rules: &[&str]) {
    let rules = String::from_iter(rules.iter().map(|rule| format!("\n-A DOCKER-USER {rule}")));
    let first = "-F DOCKER-USER\n-A DOCKER-USER -m conntrack --ctstate ESTABLISHED -j RETURN";
    Nft.restore("ip", "filter", &format!("{first}{rules}"));
}

/// The outside is cut off from the published port, and the finding has these words and changes nothing.
#[track_caller]
fn slips(outside: &Peer, rules: &[&str], words: &str) {
    user_rules(rules);
    dials(outside, PUBLISHED, Protocol::Tcp, false);
    let summary = advises("forward-path", "warn").summary;
    assert!(summary.contains(words), "{summary}");
}

#[track_caller]
fn is_policy(rules: &[&str]) {
    user_rules(rules);
    finds("forward-path", "ok");
    owns_up_to("whether these drops are meant: the DROP in rule");
}

const CLOSE: &str = "-i eth0 -j DROP";

#[test]
fn an_allow_list_that_cannot_admit_what_it_names_is_named() {
    sandbox(|| {
        let [_, outside] = docker_host();
        run("ipset create office hash:net && ipset add office 198.51.100.0/24");
        Nft.real("iptables -A DOCKER-USER -m conntrack --ctstate ESTABLISHED -j RETURN");
        Nft.real("iptables -A DOCKER-USER -i eth0 -m set ! --match-set office src -j DROP");
        finds("forward-path", "ok");
        run("ipset flush office");
        assert!(
            advises("forward-path", "warn").summary.contains("the set that it lets pass is empty")
        );

        run("ipset create knocked hash:ip timeout 60");
        Nft.real("iptables -R DOCKER-USER 2 -i eth0 -m set ! --match-set knocked src -j DROP");
        finds("forward-path", "ok");

        Nft.real("iptables -R DOCKER-USER 2 -i eth0 -j DROP");
        Nft.real("iptables -I DOCKER-USER -p udp --dport 8080 -j RETURN");
        Nft.real("iptables -I DOCKER-USER -o eth0 -p tcp --dport 8080 -j RETURN");
        finds("forward-path", "ok");
        Nft.real("iptables -I DOCKER-USER -p tcp --dport 8080 -j RETURN");
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        assert!(
            advises("forward-path", "warn")
                .summary
                .contains("admits the port 8080, but by then it is 80")
        );
        Nft.real("iptables -R DOCKER-USER 1 -p tcp -m conntrack --ctorigdstport 8080 -j RETURN");
        dials(&outside, PUBLISHED, Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn an_exception_must_stand_ahead_of_its_drop() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let office = "-s 192.0.2.2 -j RETURN";
        is_policy(&[office, CLOSE]);
        slips(&outside, &[CLOSE, office], "the exception in rule 3 stands behind it");
        slips(&outside, &[CLOSE, "-p tcp --dport 80 -j RETURN"], "stands behind it");
        let port = "-i eth0 -p tcp -m conntrack --ctorigdstport 8080 --ctdir ORIGINAL";
        slips(&outside, &[&format!("{port} -j DROP"), &format!("{port} {office}")], "behind it");
        // These come by other interfaces, or are wider than the drop.
        is_policy(&[CLOSE, "-s 10.2.0.0/24 -j RETURN", "-j RETURN"]);
        is_policy(&[CLOSE, "-p tcp --dport 80 -j RETURN", "-i eth1 -j DROP"]);
        is_policy(&["-i eth0 -p tcp --dport 80 -j DROP", office]);
    });
}

#[test]
fn a_rule_must_name_the_interface_and_the_addresses_of_today() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let rest = "-d 10.2.0.0/24 -j DROP";
        slips(
            &outside,
            &["-i ens3 -p tcp --dport 80 -j RETURN", rest],
            "on ens3, which does not exist",
        );
        is_policy(&["-i wg0 -p tcp --dport 80 -j RETURN", rest]);
        is_policy(&["-i eth1 -j RETURN", CLOSE]);
        is_policy(&["-o br-+ -j RETURN", rest]);

        let to = |address| format!("-d {address} -p tcp --dport 80 -j RETURN");
        slips(&outside, &[&to("10.2.0.9"), CLOSE], "10.2.0.9, which no container has");
        slips(&outside, &["-d 192.0.2.1 -j RETURN", CLOSE], "but by then that is 10.2.0.2");
        Peer::bridged("docker0", 0, 2);
        is_policy(&[&to("10.2.0.3"), CLOSE]);
        let _dockerd = dockerd_with_a_port("0.0.0.0", 8080);
        slips(&outside, &[&to("10.2.0.3"), CLOSE], "10.2.0.3, which publishes no port");
    });
}

#[test]
fn a_rule_must_have_the_ports_protocol_and_somebody_in_its_set() {
    sandbox(|| {
        let [_, outside] = docker_host();
        slips(&outside, &["-p udp --dport 80 -j RETURN", CLOSE], "only in the other protocol");
        is_policy(&["-p udp --dport 51820 -j RETURN", CLOSE]);

        run("ipset create office hash:net");
        let office = "-m set --match-set office src -j RETURN";
        slips(&outside, &[office, CLOSE], "lets pass is empty");
        is_policy(&[office, "-s 198.51.100.0/24 -j RETURN", CLOSE]);
    });
}

#[test]
fn a_guard_for_visitors_must_leave_the_containers_way_to_the_web_alone() {
    sandbox(|| {
        let [container, outside] = docker_host();
        outside.serve(443);
        for rules in [
            &["! -s 198.51.100.0/24 -j DROP"][..],
            &["-o eth0 ! -s 198.51.100.0/24 -j DROP"],
            &["-s 198.51.100.0/24 -p tcp --dport 443 -j RETURN", "-p tcp --dport 443 -j DROP"],
        ] {
            user_rules(rules);
            dials(&container, "192.0.2.2:443", Protocol::Tcp, false);
            names("warn", &["looks meant for visitors"]);
        }
        is_policy(&["-i eth0 ! -s 198.51.100.0/24 -j DROP"]);
        is_policy(&["-p tcp --dport 443 -j DROP"]);
        Peer::routed("eth1", 7);
        is_policy(&["-o eth0 ! -s 10.1.7.0/24 -j DROP"]);
    });
}

#[test]
fn an_allow_list_must_let_somebody_through() {
    sandbox(|| {
        let [_, outside] = docker_host();
        let all_but = |source| format!("-i eth0 ! -s {source} -j DROP");
        let [office, partner] = ["192.0.2.2", "198.51.100.0/24"].map(all_but);
        slips(&outside, &[&office, &partner], "so nobody gets through");
        is_policy(&[&all_but("192.0.2.0/24"), &office]);
        is_policy(&[&office, "-i eth0 -p tcp --dport 80 -j DROP"]);

        let guard = "DOCKER-USER 1 ! -s 192.0.2.2 -p tcp -m conntrack --ctorigdstport 8080";
        user_rules(&[]);
        Nft.real(&format!("iptables -R {guard} -j DROP"));
        dials(&outside, PUBLISHED, Protocol::Tcp, false);
        names("warn", &["those that it excepts lose their replies"]);
        Nft.real(&format!("iptables -R {guard} --ctdir ORIGINAL -j DROP"));
        dials(&outside, PUBLISHED, Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_kill_switch_needs_its_vpn() {
    sandbox(|| {
        let [container, outside] = docker_host();
        user_rules(&["-s 10.2.0.0/24 ! -o wg0 -j DROP"]);
        container.is_cut_off_from(&outside);
        names("warn", &["it spares only wg0, which does not exist"]);
        Peer::routed("wg0", 5);
        finds("forward-path", "ok");
    });
}

#[test]
fn a_guard_against_guessing_must_name_its_port() {
    sandbox(|| {
        let [container, outside] = docker_host();
        Peer::bridged("docker0", 0, 2);
        outside.serve(443);
        let guard = |port: &str| {
            let list = format!("-p tcp {port} -m recent --name SSH");
            user_rules(&[
                &format!("{list} --set"),
                &format!("{list} --update --hitcount 3 -j DROP"),
            ]);
        };
        guard("");
        for works in [true, true, false] {
            dials(&container, "192.0.2.2:443", Protocol::Tcp, works);
        }
        names("warn", &["its `recent` list counts all of their connections"]);
        guard("--dport 22");
        dials(&container, "192.0.2.2:443", Protocol::Tcp, true);
        finds("forward-path", "ok");
    });
}

#[test]
fn iptables_wildcard_is_no_wildcard_to_nft() {
    sandbox(|| {
        let [container, outside] = docker_host();
        let load = |name| {
            run(&format!(
                "nft 'table ip fw; delete table ip fw; table ip fw {{ chain f {{ type filter hook forward priority 5;
                    iifname \"{name}\" accept; ip saddr 10.2.0.0/24 ct state new drop; }}; }}'"
            ))
        };
        load("docker+");
        container.is_cut_off_from(&outside);
        names("warn", &["admits them on docker+, which does not exist"]);
        load("docker*");
        container.reaches(&outside);
        finds("forward-path", "ok");
    });
}
