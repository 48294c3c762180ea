//! `trace` against real connections: over random rulesets in both backends and native nftables, and
//! over imitations of real programs' rules.
//!
//! SHIM_TEST_SEED and SHIM_TEST_ROUNDS choose other rulesets than the usual ones. SHIM_TEST_REPORT
//! names a file for the count of each verdict.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;

use super::exchange::{Dial, Servers};
use super::*;

const PORTS: [u16; 2] = [80, 8080];
/// Indexes among the `peers`.
const POD_A: usize = 0;
const POD_B: usize = 1;
const POD_C: usize = 2;
const POD_D: usize = 3;
const OUTSIDE: usize = 4;
const SERVICE: usize = 5;
const HOST: usize = 6;

/// `trace`'s exit statuses.
const ACCEPT: i32 = 0;
const DROP: i32 = 1;
const UNKNOWN: i32 = 3;

/// Matches, for iptables and for nft. IP stands for the family, and the other capitals for `NAMES`.
const MATCHES: [(&str, &str); 50] = [
    ("-i calia", "iifname calia"),
    ("-i calib", "iif calib"),
    ("-i cali+", "iifname \"cali*\""),
    ("! -i cali+", "iifname != { calia, calib }"),
    ("-i eth0", "iif { eth0, lo }"),
    ("-i cni0", "iifname cni0"),
    ("! -i lo", "iifname != lo"),
    ("-o calia", "oif calia"),
    ("-o cali+", "oifname { calia, calib }"),
    ("! -o eth0", "oifname != eth0"),
    ("-o cni0", "oifname \"cn*\""),
    ("-s NET_A", "IP saddr NET_A"),
    ("! -s NET_B", "IP saddr != NET_B"),
    ("-s PODS", "IP saddr { NET_A, NET_B }"),
    ("-d NET_B", "IP daddr NET_B"),
    ("! -d PODS", "IP daddr != PODS"),
    ("-d SERVICE", "IP daddr SERVICE"),
    ("-s POD_A -d POD_B", "IP saddr POD_A IP daddr POD_B"),
    ("-m iprange --dst-range POD_A-POD_B", "IP daddr POD_A-POD_B"),
    ("-p tcp", "meta l4proto tcp"),
    ("! -p udp", "meta l4proto { tcp, sctp }"),
    ("-p tcp --dport 80", "tcp dport 80"),
    ("-p udp ! --dport 81:9000", "udp dport != 81-9000"),
    ("-p tcp --sport 80 --dport 1024:", "tcp sport 80 tcp dport > 1023"),
    ("-p tcp -m multiport --ports 22,8000:8080", "th dport { 22, 8000-8080 }"),
    ("-p udp -m multiport ! --sports 80,81", "udp sport < 8080"),
    ("-p tcp --syn", "tcp flags & (syn | ack) == syn"),
    ("-m conntrack --ctstate RELATED,ESTABLISHED", "ct state established,related"),
    ("-m state --state NEW", "ct state new"),
    ("-m conntrack ! --ctstate INVALID,UNTRACKED", "ct state != { invalid, untracked }"),
    ("-m conntrack --ctstate DNAT", "ct status dnat"),
    ("-m conntrack --ctstate SNAT", "ct status snat"),
    ("-m conntrack --ctdir REPLY", "ct direction reply"),
    ("-m conntrack --ctorigdst SERVICE", "ct original IP daddr SERVICE"),
    (
        "-m conntrack --ctproto tcp --ctorigdstport 8080",
        "meta l4proto tcp ct original proto-dst 8080",
    ),
    ("-m mark --mark 1/1", "meta mark & 1 == 1"),
    ("-m mark ! --mark 2", "meta mark != 2"),
    ("-m connmark --mark 2/2", "ct mark & 2 != 0"),
    ("-m mark --mark 0/3", "meta mark 1-2"),
    ("-m addrtype --dst-type LOCAL", "fib daddr type local"),
    ("-m addrtype ! --src-type LOCAL", "fib saddr type != local"),
    ("-m set --match-set nets-IP src", "IP saddr @nets"),
    ("-m set ! --match-set nets-IP dst", "IP daddr != @nets"),
    ("-m set --match-set ports-IP dst,dst", "IP daddr . meta l4proto . th dport @ports"),
    ("-m physdev --physdev-is-bridged", "IP saddr . th dport { NET_A . 1-100, PODS_NOT . 8080 }"),
    ("-m physdev --physdev-in port0-1", "IP saddr POD_C"),
    ("-m physdev ! --physdev-in port0+", "iifname != cni0"),
    ("-m devgroup --dst-group 5", "oifgroup 5"),
    ("-m devgroup ! --dst-group 6/2", "iifgroup != 1-5"),
    ("-m length --length 1:9", "meta length 9"),
];

const MARKS: [(&str, &str); 6] = [
    ("-j MARK --or-mark 1", "meta mark set meta mark | 1"),
    ("-j MARK --set-mark 2", "meta mark set 2"),
    ("-j MARK --xor-mark 3", "meta mark set IP saddr map { POD_A : 1, POD_B : 2 }"),
    ("-j CONNMARK --save-mark", "ct mark set meta mark"),
    ("-j CONNMARK --restore-mark", "meta mark set ct mark"),
    ("-j CONNMARK --or-mark 2", "ct mark set 2"),
];
const DNAT: [(&str, &str); 6] = [
    ("-j DNAT --to POD_B", "dnat IP to POD_B"),
    ("-j DNAT --to POD_C", "dnat IP to IP saddr map { POD_A : POD_C, POD_D : POD_C }"),
    ("-p tcp -j DNAT --to [POD_A]:80", "meta l4proto tcp dnat IP to [POD_A]:80"),
    ("-p udp -j DNAT --to [POD_D]:8080", "meta l4proto udp dnat IP to [POD_D]:8080"),
    ("-d POD_A -j NETMAP --to NET_B", "IP daddr POD_A dnat IP prefix to NET_B"),
    ("-p tcp -j REDIRECT --to-ports 80", "meta l4proto tcp redirect to :80"),
];
const SNAT: [(&str, &str); 2] =
    [("-j MASQUERADE", "masquerade"), ("-j SNAT --to UPLINK", "snat IP to UPLINK")];

/// Settings of routing and bridging, each with the command that takes it back. FAMILY is `-4` or `-6`.
const SETTINGS: [(&str, &str); 7] = [
    ("true", "true"),
    (
        "bridge link set dev port0-1 isolated on && bridge link set dev port0-2 isolated on",
        "bridge link set dev port0-1 isolated off && bridge link set dev port0-2 isolated off",
    ),
    ("bridge link set dev port0-2 state 0", "bridge link set dev port0-2 state 3"),
    ("ip FAMILY rule add priority 9 tos 0x10 prohibit", "ip FAMILY rule delete priority 9"),
    (
        "ip FAMILY rule add priority 9 iif calia ipproto tcp dport 8080 blackhole",
        "ip FAMILY rule delete priority 9",
    ),
    ("ip FAMILY rule add priority 9 fwmark 1/1 unreachable", "ip FAMILY rule delete priority 9"),
    ("sysctl -w net.ipv4.conf.all.rp_filter=1", "sysctl -w net.ipv4.conf.all.rp_filter=0"),
];

const NAMES: [(&str, [&str; 2]); 10] = [
    ("PODS_NOT", ["192.0.2.0/24", "2001:db8::/64"]),
    ("PODS", ["10.0.0.0/14", "fd00::/16"]),
    ("NET_A", ["10.1.0.0/24", "fd00:a::/64"]),
    ("NET_B", ["10.1.1.0/24", "fd00:b::/64"]),
    ("POD_A", ["10.1.0.2", "fd00:a::2"]),
    ("POD_B", ["10.1.1.2", "fd00:b::2"]),
    ("POD_C", ["10.2.0.2", "fd00:c::2"]),
    ("POD_D", ["10.2.0.3", "fd00:c::3"]),
    ("UPLINK", ["192.0.2.1", "2001:db8::1"]),
    ("SERVICE", ["10.96.0.10", "fd96::10"]),
];

/// iptables' tables, each with its built-in chains.
const TABLES: [(&str, &[&str]); 4] = [
    ("raw", &["PREROUTING", "OUTPUT"]),
    ("mangle", &["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"]),
    ("nat", &["PREROUTING", "OUTPUT", "POSTROUTING"]),
    ("filter", &["INPUT", "FORWARD", "OUTPUT"]),
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    fn spelled(&mut self, pairs: &[(&'static str, &'static str)], is_native: bool) -> &'static str {
        let (iptables, nft) = *self.pick(pairs);
        if is_native { nft } else { iptables }
    }

    /// A rule for a chain of `hook`, which may jump to `deeper`.
    fn rule(&mut self, table: &str, hook: &str, deeper: Option<&str>, is_native: bool) -> String {
        let verdict =
            |name: &str| if is_native { name.to_lowercase() } else { format!("-j {name}") };
        let action = match (self.below(10), table, deeper) {
            (0 | 1, _, Some(chain)) if is_native => match self.below(3) {
                0 => format!("ct state vmap {{ new : jump {chain}, established : return }}"),
                _ => format!("{} {chain}", self.pick(&["jump", "goto"])),
            },
            (0 | 1, _, Some(chain)) => format!("{} {chain}", self.pick(&["-j", "-g"])),
            (2, ..) => verdict("RETURN"),
            (3, ..) => verdict("ACCEPT"),
            (4, "raw", _) => verdict("NOTRACK"),
            (4, "filter", _) if hook != "PREROUTING" && hook != "POSTROUTING" => verdict("REJECT"),
            (4..=7, "nat", _) => {
                self.spelled(if hook == "POSTROUTING" { &SNAT } else { &DNAT }, is_native).into()
            }
            (5, ..) | (6 | 7, "filter", _) => verdict("DROP"),
            (8, "mangle", _) if !is_native => "-j TOS --set-tos 0x10".into(),
            _ => self.spelled(&MARKS, is_native).into(),
        };
        let mut parts = vec![action];
        // Each option may come once, and only where its interface exists.
        let options = |text: &str| {
            let is_option = |word: &&str| {
                ["-i", "-o", "-s", "-d", "-p", "conntrack", "mark", "set", "addrtype", "physdev"]
                    .contains(word)
            };
            text.replace("l4proto", "-p")
                .replace("tcp", "-p")
                .replace("udp", "-p")
                .split(' ')
                .filter(is_option)
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let absent = match hook {
            _ if is_native => "",
            "PREROUTING" | "INPUT" => "-o",
            "OUTPUT" | "POSTROUTING" => "-i",
            _ => "",
        };
        let count = 1 + self.below(2);
        while parts.len() <= count {
            let candidate = self.spelled(&MATCHES, is_native);
            let taken = options(&parts.join(" "));
            let clashes =
                options(candidate).iter().any(|option| option == absent || taken.contains(option));
            let needs_output = ["physdev", "devgroup"].iter().any(|name| candidate.contains(name));
            if !clashes && (!needs_output || ["FORWARD", "POSTROUTING"].contains(&hook)) {
                parts.insert(0, candidate.into());
            }
        }
        parts.join(" ")
    }

    /// A base chain and two chains below it, as names with their rules.
    fn chains(&mut self, table: &str, hook: &str, is_native: bool) -> [(String, Vec<String>); 3] {
        let names = [hook.into(), format!("{hook}-1"), format!("{hook}-2")];
        std::array::from_fn(|depth| {
            let deeper = names.get(depth + 1).map(String::as_str);
            let mut rules: Vec<_> =
                (0..self.below(5)).map(|_| self.rule(table, hook, deeper, is_native)).collect();
            // Neighbour discovery must go on.
            if depth == 0 {
                rules.insert(
                    0,
                    if is_native { "meta l4proto 58 accept" } else { "-p 58 -j ACCEPT" }.into(),
                );
            }
            (names[depth].clone(), rules)
        })
    }

    /// Input for iptables-restore.
    fn iptables(&mut self) -> String {
        let mut text = String::new();
        for (table, hooks) in TABLES {
            let mut heads = String::new();
            let mut lines = String::new();
            for hook in hooks {
                let is_used = self.below(4) == 0;
                let drops = is_used && table == "filter" && self.below(6) == 0;
                heads += &format!(
                    ":{hook} {}\n:{hook}-1 -\n:{hook}-2 -\n",
                    if drops { "DROP" } else { "ACCEPT" }
                );
                for (name, rules) in self.chains(table, hook, false).iter().filter(|_| is_used) {
                    lines.extend(rules.iter().map(|rule| format!("-A {name} {rule}\n")));
                }
            }
            text += &format!("*{table}\n{heads}{lines}COMMIT\n");
        }
        text
    }

    /// Input for nft: tables with one base chain each.
    fn native(&mut self) -> String {
        let mut text = String::from("flush ruleset\n");
        for number in 0..self.below(4) {
            let (table, hooks) = *self.pick(&TABLES);
            let hook = *self.pick(hooks);
            let (kind, priorities) = match table {
                "nat" => ("nat", &[-110, -100, -90, 100, 110][..]),
                "raw" => ("filter", &[-310, -300, -250][..]),
                _ => ("filter", &[-160, -110, -90, -1, 0, 10, 110][..]),
            };
            text += &format!(
                "table {} t{number} {{\nset nets {{ typeof IP saddr; flags interval; elements = {{ NET_A, POD_C }}; }}
                 set ports {{ type ADDRESS . inet_proto . inet_service; elements = {{ POD_B . tcp . 80, SERVICE . udp . 8080 }}; }}\n",
                self.pick(&["inet", "IP"])
            );
            for (name, rules) in self.chains(table, hook, true).iter().rev() {
                let policy =
                    if table == "filter" && self.below(6) == 0 { "drop" } else { "accept" };
                let head = format!(
                    "type {kind} hook {} priority {}; policy {policy}",
                    hook.to_lowercase(),
                    self.pick(priorities)
                );
                text += &format!(
                    "chain {name} {{\n{}\n{}\n}}\n",
                    if name == hook { &head } else { "" },
                    rules.join("\n")
                );
            }
            text += "}\n";
        }
        text
    }
}

fn in_family(text: &str, family: usize) -> String {
    let text = NAMES
        .iter()
        .fold(text.to_owned(), |text, (name, values)| text.replace(name, values[family]));
    let text = text
        .replace("FAMILY", ["-4", "-6"][family])
        .replace("ADDRESS", ["ipv4_addr", "ipv6_addr"][family])
        .replace("IP", ["ip", "ip6"][family]);
    if family == 0 { text.replace(['[', ']'], "") } else { text }
}

fn feed(command: &str, input: &str) {
    let output = sh(command).write_stdin(input).output().unwrap();
    assert!(output.status.success(), "{}\n{input}", String::from_utf8_lossy(&output.stderr));
}

/// For each family: two routed pods, two on a bridge, the outside, the outside again at the service's
/// address, and this host at each of its addresses.
fn peers(bridge: &str) -> [Vec<Peer>; 2] {
    run("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
    let mut ipv4 = vec![
        Peer::routed("calia", 0),
        Peer::routed("calib", 1),
        Peer::bridged(bridge, 0, 1),
        Peer::bridged(bridge, 0, 2),
        Peer::outside(),
    ];
    let links = [
        ("calia", "fd00:a", 2),
        ("calib", "fd00:b", 2),
        (bridge, "fd00:c", 2),
        (bridge, "fd00:c", 3),
        ("eth0", "2001:db8", 2),
    ];
    let mut ipv6: Vec<_> = ipv4
        .iter()
        .zip(links)
        .map(|(peer, (link, prefix, host))| peer.in_ipv6(link, prefix, host))
        .collect();
    run("ip route add default via 2001:db8::2");
    ipv4.push(ipv4[OUTSIDE].also_at("10.96.0.10/32"));
    run("ip -n eth0 address add fd96::10/128 dev peer nodad");
    ipv6.push(ipv6[OUTSIDE].also_at("fd96::10/128"));
    ipv4.extend(["192.0.2.1", "10.1.0.1", "10.1.1.1", "10.2.0.1", "127.0.0.1"].map(Peer::host));
    ipv6.extend(["2001:db8::1", "fd00:a::1", "fd00:b::1", "fd00:c::1", "::1"].map(Peer::host));
    // A port must send a packet back for a pod that reaches itself through a service.
    run("for port in port0-1 port0-2; do ip link set $port type bridge_slave hairpin on; done");
    run(&format!("ip link set calia group 5 && ip link set {bridge} group 6"));
    [ipv4, ipv6]
}

struct Lab {
    peers: [Vec<Peer>; 2],
    servers: Servers,
    /// The status of each `trace`.
    verdicts: Vec<i32>,
}

impl Lab {
    fn new() -> Self {
        let peers = peers("cni0");
        let servers = Servers::new(peers.iter().flatten(), &PORTS);
        Self { peers, servers, verdicts: Vec::new() }
    }

    /// Gives `trace`'s status. Unless that is `UNKNOWN`, a real connection has the same fate.
    fn compare(
        &mut self,
        family: usize,
        [client, server]: [usize; 2],
        port: u16,
        protocol: Protocol,
        context: &str,
    ) -> i32 {
        let client = &self.peers[family][client];
        let source = SocketAddr::new(client.address, next_port());
        let server = SocketAddr::new(self.peers[family][server].address, port);
        let option = if let Protocol::Udp = protocol { "--udp" } else { "" };
        let output =
            sh(&format!("iptables-shim trace {option} '{source}' '{server}'")).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let verdict = output.status.code().filter(|code| [ACCEPT, DROP, UNKNOWN].contains(code));
        let verdict = verdict.unwrap_or_else(|| panic!("{said}"));
        if verdict != UNKNOWN {
            let dial = Dial { client, source, server, protocol };
            assert_eq!(
                self.servers.answer(&dial, verdict == ACCEPT),
                verdict == ACCEPT,
                "{context}\n{said}"
            );
        }
        self.verdicts.push(verdict);
        verdict
    }

    fn random(&mut self, random: &mut Random, family: usize, context: &str) {
        let client = *random.pick(&[POD_A, POD_B, POD_C, POD_D, OUTSIDE, HOST]);
        // The later peers are this host's other addresses, which only a redirect leads to.
        let server = *random.pick(&[POD_A, POD_B, POD_C, POD_D, OUTSIDE, SERVICE, HOST]);
        // The outside has the service's address itself.
        if client == HOST || client != server && [client, server] != [OUTSIDE, SERVICE] {
            let protocol = *random.pick(&[Protocol::Tcp, Protocol::Udp]);
            self.compare(family, [client, server], *random.pick(&PORTS), protocol, context);
        }
    }

    /// Writes the counts down, and gives the percentage of `unknown`.
    fn report(&self, what: &str) -> usize {
        let count = |wanted| self.verdicts.iter().filter(|&&verdict| verdict == wanted).count();
        let [accept, drop, unknown] = [ACCEPT, DROP, UNKNOWN].map(count);
        let line = format!("{what}: {accept} accept, {drop} drop, {unknown} unknown\n");
        if let Some(path) = std::env::var_os("SHIM_TEST_REPORT") {
            let file = File::options().create(true).append(true).open(path);
            file.unwrap().write_all(line.as_bytes()).unwrap();
        }
        assert!(accept > 0 && drop > 0, "{line}");
        100 * unknown / (accept + drop + unknown)
    }
}

#[test]
fn with_br_netfilter_the_verdict_is_a_real_connections_fate_under_random_rules() {
    sandbox(|| {
        let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
        let first = setting("SHIM_TEST_SEED", 1);
        let rounds = setting("SHIM_TEST_ROUNDS", 40);
        let mut lab = Lab::new();
        for family in 0..2 {
            let inet = ["inet", "inet6"][family];
            let sets = format!(
                "create nets-IP hash:net family {inet}\nadd nets-IP PODS\nadd nets-IP NET_B nomatch
                 create ports-IP hash:ip,port family {inet}\nadd ports-IP POD_B,tcp:80\nadd ports-IP SERVICE,udp:8080\n"
            );
            feed("ipset restore", &in_family(&sets, family));
        }
        for seed in first..first + rounds {
            let mut random = Random(seed);
            let family = usize::from(seed % 3 == 0);
            let filters_bridges = random.below(3).min(1);
            let ip = ["ip", "ip6"][family];
            let (change, undo) = *random.pick(&SETTINGS);
            let change = format!(
                "sysctl -w net.bridge.bridge-nf-call-{ip}tables={filters_bridges} && {change}"
            );
            run(&in_family(&change, family));
            let inputs = [random.native(), random.iptables(), random.iptables()]
                .map(|text| in_family(&text, family));
            feed("nft -f -", &inputs[0]);
            for (backend, input) in Backend::BOTH.iter().zip(&inputs[1..]) {
                feed(&format!("{} {ip}tables-restore", backend.binary()), input);
            }
            let context = format!("seed {seed}: {change}\n{}", inputs.join("\n"));
            (0..16).for_each(|_| lab.random(&mut random, family, &context));
            run(&in_family(undo, family));
        }
        assert!(lab.report("random rules") < 5);
    });
}

#[test]
fn with_br_netfilter_few_verdicts_are_unknown_under_real_programs_rules() {
    on_each_backend(|backend| {
        let mut lab = Lab::new();
        let mut random = Random(1);
        run("sysctl -w net.bridge.bridge-nf-call-iptables=1");
        let kube_proxy =
            include_str!("rulesets/kube-proxy.rules").replace("-p udp --dport 53 ", "").replace(
                "-p udp -j DNAT --to-destination 10.2.0.3:53",
                "-j DNAT --to-destination 10.2.0.3",
            );
        let docker = include_str!("rulesets/docker-ufw.rules").replace("docker0", "cni0");
        for (tables, native) in [
            (&[&*kube_proxy, include_str!("rulesets/k3s-flannel.rules")][..], ""),
            (&[&*kube_proxy, include_str!("rulesets/calico.rules")], ""),
            (&[&*kube_proxy], include_str!("rulesets/firewalld.nft")),
            (&[&*docker], ""),
            (&[], include_str!("rulesets/kube-proxy.nft")),
        ] {
            feed("nft -f -", &format!("flush ruleset\n{native}"));
            feed(
                &format!("{} iptables-restore", backend.binary()),
                "*raw\nCOMMIT\n*nat\nCOMMIT\n*filter\n:INPUT ACCEPT\n:FORWARD ACCEPT\nCOMMIT\n",
            );
            tables.iter().for_each(|rules| {
                feed(&format!("{} iptables-restore --noflush", backend.binary()), rules)
            });
            let context = kernel_state();
            (0..30).for_each(|_| lab.random(&mut random, 0, &context));
        }
        assert!(lab.report("real programs' rules") < 5);
    });
}

#[test]
fn settings_of_routing_and_bridging_decide_as_they_do_in_the_kernel() {
    let tos = "iptables -t mangle -A PREROUTING -p tcp --dport 80 -j DSCP --set-dscp 4";
    let no_forwarding = "sysctl -w net.ipv6.conf.all.forwarding=0";
    let by_source = "ip -6 route add blackhole fd00:b::2 from";
    let masquerade = "iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to 10.1.1.2
        iptables -t nat -A POSTROUTING -j MASQUERADE";
    let between = "ip xfrm policy add src 10.1.0.2 dst 10.1.1.2 dir out action block";
    let two_hops = "ip route add 10.96.0.10 nexthop via 192.0.2.2 nexthop via 10.1.1.2";
    let forced =
        "for link in calia calib; do sysctl -w net.ipv6.conf.$link.force_forwarding=1; done";
    let can_force = std::path::Path::new("/proc/sys/net/ipv6/conf/all/force_forwarding").exists();
    let forced = if can_force {
        (forced, 1, [POD_A, POD_B], ACCEPT)
    } else {
        ("true", 1, [POD_A, POD_B], DROP)
    };
    sandbox(|| {
        let mut lab = Lab::new();
        // Each change stays, so none may bear on a later row.
        for (change, family, ends, verdict) in [
            ("bridge link set dev port0-1 isolated on", 0, [POD_C, POD_D], ACCEPT),
            ("bridge link set dev port0-2 isolated on", 0, [POD_C, POD_D], DROP),
            ("true", 0, [POD_C, OUTSIDE], ACCEPT),
            ("bridge link set dev port0-1 state 2", 0, [POD_C, OUTSIDE], DROP),
            ("bridge link set dev port0-2 bcast_flood off", 0, [POD_A, POD_D], UNKNOWN),
            ("ip rule add uidrange 0-0 dport 81 prohibit", 0, [HOST, POD_A], ACCEPT),
            (tos, 0, [POD_A, OUTSIDE], ACCEPT),
            ("ip route add unreachable 192.0.2.2 tos 0x10", 0, [POD_A, OUTSIDE], DROP),
            ("ip rule add tun_id 7 prohibit", 0, [POD_A, POD_B], ACCEPT),
            (&format!("{by_source} fd00:c::/64"), 1, [POD_A, POD_B], ACCEPT),
            (&format!("{by_source} 2001:db8::/64"), 1, [OUTSIDE, POD_B], DROP),
            (no_forwarding, 1, [POD_A, POD_B], DROP),
            forced,
            (
                &format!("{two_hops} && iptables -A FORWARD -d 10.96.0.10 -o calib -j DROP"),
                0,
                [POD_A, SERVICE],
                UNKNOWN,
            ),
            (masquerade, 0, [POD_A, SERVICE], ACCEPT),
            (between, 0, [POD_A, SERVICE], UNKNOWN),
            (
                "ip xfrm policy flush && sysctl -w net.ipv4.conf.all.rp_filter=2",
                0,
                [POD_B, HOST],
                ACCEPT,
            ),
            (
                "ip address flush dev calib && ip route add 10.1.1.2 via 192.0.2.2",
                0,
                [POD_B, HOST],
                DROP,
            ),
            ("ip xfrm policy setdefault in block", 0, [POD_A, HOST], UNKNOWN),
        ] {
            run(change);
            assert_eq!(lab.compare(family, ends, 80, Protocol::Tcp, change), verdict, "{change}");
        }
    });
}
