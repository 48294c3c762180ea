//! `forward-path` against real packets, over random rulesets in both backends and native nftables.
//!
//! SHIM_TEST_SEED and SHIM_TEST_ROUNDS choose other rulesets than the usual ones.

use std::time::Duration;

use super::*;

/// Conditions that doctor evaluates, for iptables and for nft. A and B stand for the two pods'
/// subnets, PODS for both, and IP for the family.
const UNDERSTOOD: [(&str, &str); 24] = [
    ("-i calia", "iifname calia"),
    ("-i calib", "iif calib"),
    ("-i cali+", "iifname \"cali*\""),
    ("! -i cali+", "iifname != { calia, calib }"),
    ("-i eth0", "iif { eth0, lo }"),
    ("-i docker0", "iifname docker0"),
    ("-i cali", "iifname cali"),
    ("-o calia", "oif calia"),
    ("-o cali+", "oifname { calia, calib }"),
    ("! -o eth0", "oifname != eth0"),
    ("-o eth+", "oifname \"eth*\""),
    ("-s A", "IP saddr A"),
    ("! -s B", "IP saddr != B"),
    ("-s PODS", "IP saddr { A, B }"),
    ("-d B", "IP daddr B"),
    ("! -d PODS", "IP daddr != PODS"),
    ("-p tcp", "meta l4proto tcp"),
    ("! -p udp", "meta l4proto { tcp, sctp }"),
    ("-m conntrack --ctstate RELATED,ESTABLISHED", "ct state established,related"),
    ("-m conntrack ! --ctstate NEW", "ct state != new"),
    ("-m state --state NEW,INVALID", "ct state { new, invalid }"),
    ("-m conntrack --ctstate DNAT", "ct status dnat"),
    ("-m mark --mark 0x4000/0x4000", "meta mark & 0x4000 == 0x4000"),
    ("-m mark ! --mark 0x10", "meta mark != 0x10"),
];

/// Conditions that it cannot evaluate, some true of the test's packets and some false.
const OPAQUE: [(&str, &str); 5] = [
    ("-m length --length 0:1500", "meta length 0-1500"),
    ("-m length --length 9000", "meta length 9000"),
    ("-m addrtype --dst-type UNICAST", "fib daddr type unicast"),
    ("-m limit --limit 1000/s --limit-burst 1000", "IP saddr . IP daddr { A . B }"),
    ("-d SERVER", "IP daddr SERVER"),
];

/// The chains are numbered, and each leads only to later ones. The first is the base chain.
const CHAINS: usize = 3;

struct Generator {
    state: u64,
    /// Whether this round may use what doctor cannot evaluate.
    is_opaque: bool,
    /// Whether this round treats both pods alike.
    is_even: bool,
}

impl Generator {
    /// SplitMix64.
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    /// One rule, for iptables and for nft.
    fn rule(&mut self, chain: usize) -> [String; 2] {
        let mut parts: Vec<(String, String)> = Vec::new();
        for _ in 0..[0, 1, 1, 1, 2, 2][self.below(6)] {
            let pool: &[_] =
                if self.is_opaque && self.below(3) == 0 { &OPAQUE } else { &UNDERSTOOD };
            let (iptables, nft) = pool[self.below(pool.len())];
            // iptables takes each option once.
            let option = |text: &str| text.trim_start_matches("! ")[..2].to_owned();
            let is_uneven =
                ["calia", "calib", " A", " B"].iter().any(|pod| iptables.ends_with(pod));
            if parts.iter().all(|(known, _)| option(known) != option(iptables))
                && !(self.is_even && is_uneven)
            {
                parts.push((iptables.into(), nft.into()));
            }
        }
        let later = chain + 1 + self.below(CHAINS);
        parts.push(match self.below(12) {
            0..=2 => ("-j ACCEPT".into(), "accept".into()),
            3 => ("-j REJECT".into(), "reject".into()),
            4 => ("-j RETURN".into(), "return".into()),
            5 if self.is_opaque => {
                ("-j MARK --or-mark 0x4000".into(), "meta mark set 0x4000".into())
            }
            5 => (String::new(), "counter".into()),
            6 | 7 if later < CHAINS => (format!("-j C{later}"), format!("jump C{later}")),
            8 if later < CHAINS => (format!("-g C{later}"), format!("goto C{later}")),
            9 => (
                "-m comment --comment x -j DROP".into(),
                "oifname vmap { calia : accept, calib : accept, eth0 : drop }".into(),
            ),
            _ => ("-j DROP".into(), "drop".into()),
        });
        let (iptables, nft): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        [iptables.join(" "), nft.join(" ")]
    }

    /// A script that replaces all three rulesets.
    fn script(&mut self, family: &str) -> String {
        let mut script = "nft flush ruleset\n".to_owned();
        for home in ["legacy", "nft", "inet"] {
            let is_empty = self.below(2) == 0;
            let policy = if !is_empty && self.below(2) == 0 { "DROP" } else { "ACCEPT" };
            let mut iptables = format!("*filter\n:FORWARD {policy}\n:C1 -\n:C2 -\n");
            let mut nft = format!(
                "table inet own {{ chain C0 {{ type filter hook forward priority 5; policy {}; }}; chain C1 {{}}; chain C2 {{}}; }}\n",
                policy.to_lowercase()
            );
            for chain in (0..CHAINS).filter(|_| !is_empty) {
                for _ in 0..self.below(5) {
                    let [for_iptables, for_nft] = self.rule(chain);
                    iptables += &format!("-A {} {for_iptables}\n", ["FORWARD", "C1", "C2"][chain]);
                    nft += &format!("add rule inet own C{chain} {for_nft}\n");
                }
            }
            script += &match home {
                "inet" => format!("nft -f - <<END\n{nft}END\n"),
                _ => format!(
                    "xtables-{home}-multi {family}tables-restore <<END\n{iptables}COMMIT\nEND\n"
                ),
            };
        }
        script
    }
}

/// Whether any TCP or UDP connection between these pairs gets through.
fn any_connects(pairs: &[(&Peer, &Peer)], wait: Duration) -> bool {
    std::thread::scope(|scope| {
        let mut attempts = Vec::new();
        for &(client, server) in pairs {
            for protocol in [Protocol::Tcp, Protocol::Udp] {
                attempts.push(scope.spawn(move || client.connects(server, protocol, wait)));
            }
        }
        attempts.into_iter().any(|attempt| attempt.join().unwrap())
    })
}

/// For connections that should get through, which a busy machine may be slow to show.
fn eventually_connects(pairs: &[(&Peer, &Peer)]) -> bool {
    [BRIEF, 10 * BRIEF, PATIENT].into_iter().any(|wait| any_connects(pairs, wait))
}

fn compare(family: &str, [a, b, outside]: [Peer; 3], ranges: [&str; 3]) {
    let setting =
        |name: &str, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (seed, rounds) = (
        setting("SHIM_TEST_SEED", 1 + u64::from(family == "ip6")),
        setting("SHIM_TEST_ROUNDS", 120),
    );
    let (outward, inward) = ([(&a, &outside), (&b, &outside)], [(&a, &b), (&b, &a)]);
    outward.iter().chain(&inward).for_each(|(client, server)| client.reaches(server));

    let (mut failures, mut passes) = (0, 0);
    let mut generator = Generator { state: seed, is_opaque: false, is_even: false };
    for round in 0..rounds {
        (generator.is_even, generator.is_opaque) = (round % 3 == 1, round % 3 == 2);
        let server = outside.address.to_string();
        let spell = |word| match word {
            "A" | "B" | "PODS" => {
                ranges[["A", "B", "PODS"].iter().position(|&name| name == word).unwrap()]
            }
            "IP" => family,
            "SERVER" => &server,
            word => word,
        };
        let script = generator.script(family).replace("A,", "A ,");
        let script = script.split(' ').map(spell).collect::<Vec<_>>().join(" ");
        run(&script);
        let report =
            json("IPTABLES_MODE=nft iptables-shim doctor --format json --only forward-path");
        let check = &report["checks"][0];
        let context = format!("seed {seed}, round {round}:\n{script}{check:#}");

        if check["status"] == "fail" {
            failures += 1;
            let summary = check["summary"].as_str().unwrap();
            // An inet table drops both families, and doctor names the first.
            if summary.contains("IPv6") == (family == "ip6") {
                let named = if summary.contains("out of eth0") { &outward } else { &inward };
                assert!(
                    !any_connects(named, BRIEF),
                    "doctor fails, and a packet passes; {context}"
                );
            }
        } else {
            passes += 1;
            assert_eq!(check["status"], "ok", "{context}");
            let is_alive = generator.is_opaque || eventually_connects(&[outward, inward].concat());
            assert!(is_alive, "doctor passes, and every packet is dropped; {context}");
        }
    }
    assert!(
        failures > rounds / 5 && passes > rounds / 5,
        "{failures} failures and {passes} passes prove little"
    );
}

fn peers() -> [Peer; 3] {
    run("sysctl -w net.ipv4.ip_forward=1");
    [Peer::routed("calia", 0), Peer::routed("calib", 1), Peer::outside()]
}

#[test]
fn in_ipv4_doctor_fails_exactly_where_packets_are_dropped() {
    sandbox(|| compare("ip", peers(), ["10.1.0.0/24", "10.1.1.0/24", "10.1.0.0/23"]));
}

#[test]
fn in_ipv6_doctor_fails_exactly_where_packets_are_dropped() {
    sandbox(|| {
        let [a, b, outside] = peers();
        let peers =
            [a.with_ipv6("fd00:1:0:0"), b.with_ipv6("fd00:1:0:1"), outside.with_ipv6("2001:db8")];
        run("ip -4 address flush scope global && ip route add default via 2001:db8::2");
        compare("ip6", peers, ["fd00:1::/64", "fd00:1:0:1::/64", "fd00:1::/63"]);
    });
}
