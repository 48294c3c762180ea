//! Each firewall command that `forward-path` prints is run. The dead connection must live, all that
//! worked must still work, and all else that was denied must still be denied.

use std::collections::BTreeSet;

use super::*;

const REPLIES: &str = "-m conntrack --ctstate ESTABLISHED -j ACCEPT";

const EACH_OTHER_AND_THE_INTERNET: [&str; 4] =
    ["a>b:22", "b>a:22", "a>internet:22", "b>internet:22"];

/// A node's two pods, a virtual machine, the internet, a private network behind the same uplink,
/// and the node itself.
struct Site(Vec<(&'static str, Peer)>);

impl Site {
    fn new(backend: Backend) -> Self {
        healthy_node(backend);
        let outside = Peer::outside();
        let site = Self(vec![
            ("a", Peer::routed("calia", 0)),
            ("b", Peer::routed("calib", 1)),
            ("vm", Peer::routed("vnet0", 7)),
            ("internet", outside.also_at("198.51.100.1/32")),
            ("private", outside.also_at("192.168.7.1/32")),
            ("node", Peer::host("192.0.2.1")),
        ]);
        site.0.iter().for_each(|(_, peer)| peer.serve(22));
        site.0[5].1.serve(6443);
        site
    }

    /// The connections that work, such as `a>node:22`. Those that are `expected` get time to.
    fn working(&self, expected: &BTreeSet<String>) -> BTreeSet<String> {
        let servers = || self.0.iter().map(|server| (server, 22)).chain([(&self.0[5], 6443)]);
        std::thread::scope(|scope| {
            let mut tries = Vec::new();
            for (from, client) in &self.0 {
                for ((to, server), port) in servers().filter(|((to, _), _)| to != from) {
                    let name = format!("{from}>{to}:{port}");
                    let wait = if expected.contains(&name) { PATIENT } else { 6 * BRIEF };
                    let address = (server.address, port).into();
                    tries.push(scope.spawn(move || {
                        client.dials(next_port(), address, Protocol::Tcp, wait).then_some(name)
                    }));
                }
            }
            tries.into_iter().filter_map(|one| one.join().unwrap()).collect()
        })
    }

    /// doctor's fix for the connections in `phrase` opens exactly `opened`.
    #[track_caller]
    fn fix_opens(&self, phrase: &str, opened: &[&str]) {
        let found = finds("forward-path", "fail");
        assert!(found.summary.contains(phrase), "{}", found.summary);
        let mut wanted = self.working(&BTreeSet::new());
        assert!(opened.iter().all(|name| wanted.insert((*name).into())), "{wanted:?}");
        run(&found.fix);
        assert_eq!(self.working(&wanted), wanted, "{}", found.fix);
    }

    #[track_caller]
    fn is_repaired_in_one_round(&self) {
        let api = ["a>node:6443", "b>node:6443"];
        self.fix_opens("to the API server", &[&api[..], &EACH_OTHER_AND_THE_INTERNET].concat());
        finds("forward-path", "ok");
    }
}

#[test]
fn past_a_policy_and_a_blanket_reject() {
    on_each_backend(|backend| {
        let site = Site::new(backend);
        backend.restore(
            "ip",
            "filter",
            &format!(":INPUT DROP\n-A INPUT {REPLIES}\n-A FORWARD {REPLIES}\n-A FORWARD -j REJECT"),
        );
        site.is_repaired_in_one_round();
    });
}

#[test]
fn past_a_native_firewall() {
    sandbox(|| {
        let site = Site::new(Nft);
        run("nft 'table inet site {
            chain input { type filter hook input priority 0; ct state established accept; reject; }
            chain forward { type filter hook forward priority 0; policy drop; ct state established accept; }; }'");
        site.is_repaired_in_one_round();
    });
}

#[test]
fn one_for_the_api_server_does_not_make_the_firewall_look_like_an_allow_list() {
    on_each_backend(|backend| {
        let site = Site::new(backend);
        backend.restore("ip", "nat", ":KUBE-SERVICES -\n:KUBE-SVC-API -\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES
-A KUBE-SVC-API -p tcp -j DNAT --to 192.168.7.1:22
-A KUBE-SERVICES -d 10.96.0.1 -p tcp --dport 443 -m comment --comment default/kubernetes:https -j KUBE-SVC-API");
        backend.restore("ip", "filter", &format!(":FORWARD DROP\n-A FORWARD {REPLIES}"));
        let api = ["a>private:22", "b>private:22"];
        site.fix_opens("to the API server", &[&api[..], &EACH_OTHER_AND_THE_INTERNET].concat());
    });
}

#[test]
fn for_replies_alone() {
    on_each_backend(|backend| {
        let site = Site::new(backend);
        backend.restore("ip", "filter", ":FORWARD DROP\n-A FORWARD -i cali+ ! -o vnet0 -j ACCEPT");
        site.fix_opens(
            "the replies",
            &["a>internet:22", "b>internet:22", "a>private:22", "b>private:22"],
        );
    });
}

#[test]
fn for_a_tunnel_only_from_the_nodes_subnet() {
    sandbox(|| {
        let site = Site::new(Nft);
        // The tunnel is down, so that a server can have its port.
        run(
            "ip link add flannel.1 type vxlan id 1 dstport 8472 && bridge fdb add 02:00:00:00:00:09 dev flannel.1 dst 192.0.2.2",
        );
        Nft.restore(
            "ip",
            "filter",
            &format!(":INPUT DROP\n-A INPUT {REPLIES}\n-A INPUT -i cali+ -j ACCEPT"),
        );
        let [(_, internet), _, (_, node)] = &site.0[3..] else { unreachable!() };
        node.serve(8472);
        site.fix_opens("the tunnel flannel.1", &[]);
        let dials = |peer: &Peer, wait| {
            peer.dials(next_port(), (node.address, 8472).into(), Protocol::Udp, wait)
        };
        assert!(dials(&internet.also_at("192.0.2.2/24"), PATIENT) && !dials(internet, 4 * BRIEF));
    });
}

#[test]
fn none_that_would_skip_a_policy_or_not_be_enough() {
    on_each_backend(|backend| {
        Site::new(backend);
        for rules in [
            ":cali-FORWARD -\n-A cali-FORWARD -i calib -j DROP\n-A FORWARD -j REJECT\n-A FORWARD -j cali-FORWARD",
            "-A FORWARD -s 10.1.0.0/16 -d 10.1.0.0/16 -j DROP",
            // The replies would die next.
            "-A FORWARD -i cali+ -o cali+ -j ACCEPT\n-A FORWARD -j DROP",
        ] {
            backend.restore("ip", "filter", &format!("-F FORWARD\n{rules}"));
            advises("forward-path", "fail");
        }
    });
}

#[test]
fn one_whose_rule_has_moved_changes_nothing() {
    on_each_backend(|backend| {
        Site::new(backend);
        backend.real("iptables -A FORWARD -j REJECT");
        let fix = finds("forward-path", "fail").fix;
        backend.real("iptables -I FORWARD -i vnet0 -j ACCEPT");
        let before = kernel_state();
        sh(&fix).assert().failure();
        assert_eq!(kernel_state(), before);
    });
}

#[test]
fn none_that_lets_out_what_a_firewall_keeps_in() {
    on_each_backend(|backend| {
        Site::new(backend);
        let inside = format!(
            ":FORWARD DROP\n-F FORWARD\n-A FORWARD {REPLIES}\n-A FORWARD -o cali+ -j ACCEPT"
        );
        // A kill switch, while its VPN is down.
        backend.restore("ip", "filter", &format!("{inside}\n-A FORWARD -i cali+ -o wg0 -j ACCEPT"));
        advises("forward-path", "fail");
        backend.restore(
            "ip",
            "filter",
            &format!("{inside}\n-A FORWARD -p tcp --dport 22 -j ACCEPT"),
        );
        assert!(finds("forward-path", "ok").summary.contains("looks meant"));
    });
}
