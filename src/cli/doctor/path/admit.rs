//! The commands that let containers' connections past whatever drops them.
//!
//! No policy is changed and nothing is put ahead of the rule that drops, so whatever else is
//! allowed or denied stays so.

use super::flows::{Flow, Goal};
use super::packet::{Packet, Side};
use super::walk::{Skip, Stop, Walker};
use crate::cli::doctor::commands::{self, BLANKET_VERDICT, quote};
use crate::cli::doctor::finding::Finding;
use crate::cli::doctor::nft_commands::{self, Match};
use crate::inspect::interfaces::Interface;
use crate::inspect::ruleset::{Rule, TableRules, Verdict};
use crate::tables::Family;

/// What a new rule knows the containers by.
#[derive(Clone, PartialEq)]
pub enum Selector {
    /// A name, in which a final `+` is a wildcard.
    Interface(Vec<u8>),
    /// The name of a bridge of Docker's.
    DockerBridge(Vec<u8>),
    /// The pods' addresses, which the operator gives in a variable.
    PodRange,
}

/// The traffic that one new rule admits.
#[derive(Clone, PartialEq)]
struct Opening {
    family: Family,
    from: Option<Selector>,
    to: Option<Selector>,
    is_reply: bool,
}

/// Where new rules go, and for what.
struct Site<'a> {
    stop: Stop<'a>,
    openings: Vec<Opening>,
}

pub struct Plan<'a, 'w> {
    walker: &'w Walker<'a>,
    /// Later rules first, so that no new rule changes the number of one that is still to come.
    sites: Vec<Site<'a>>,
    /// Plans for one table alone, as it would be without some of its rules.
    pub without: Option<(&'a TableRules, Skip<'w>)>,
}

impl<'a, 'w> Plan<'a, 'w> {
    pub fn new(walker: &'w Walker<'a>) -> Self {
        Self { walker, sites: Vec::new(), without: None }
    }

    pub fn add_flow(&mut self, flow: &Flow) {
        for pattern in &flow.network.patterns {
            let members = flow.network.selector(pattern);
            self.add(flow.family, &flow.from, &flow.to, &members);
            // Pods on other nodes connect to these too.
            for overlay in flow.exits.iter().filter(|_| flow.goal == Goal::Overlay) {
                let (from, to) = (Selector::Interface(overlay.name.clone()), members.clone());
                let inward = Opening {
                    family: flow.family,
                    from: Some(from),
                    to: Some(to),
                    is_reply: false,
                };
                for packet in Packet::requests(flow.family, &flow.to, &flow.from) {
                    self.open(packet, &inward);
                }
            }
        }
    }

    /// Admits connections out of `from`, and their replies.
    pub fn add(&mut self, family: Family, from: &Side, to: &Side, members: &Selector) {
        let outward = Opening { family, from: Some(members.clone()), to: None, is_reply: false };
        let back = Opening { family, from: None, to: Some(members.clone()), is_reply: true };
        for packet in Packet::requests(family, from, to) {
            self.open(packet, &outward);
            self.open(packet.reply(), &back);
        }
    }

    /// Admits what stays on a bridge, and nothing that leaves it.
    pub fn add_bridged(&mut self, family: Family, bridge: &Interface) {
        let (side, name) = (Side::new(&[bridge], family), Selector::Interface(bridge.name.clone()));
        let opening = Opening { family, from: Some(name.clone()), to: Some(name), is_reply: false };
        for packet in Packet::requests(family, &side, &side) {
            self.open(packet, &opening);
            self.open(packet.reply(), &opening);
        }
    }

    fn open(&mut self, packet: Packet, opening: &Opening) {
        let (walker, without) = (self.walker, self.without);
        for &(table, base) in &walker.hooks {
            if without.is_some_and(|(only, _)| !std::ptr::eq(only, table)) {
                continue;
            }
            // Past an exemption the packet goes on, and may meet another drop.
            let mut exempt = Vec::new();
            loop {
                let skip = |chain, rule| {
                    exempt.contains(&(chain, Some(rule)))
                        || without.is_some_and(|(_, skip)| skip(chain, rule))
                };
                let Some(stop) = walker.stop_in(table, base, packet, &skip) else { break };
                let stop = Stop { chain: stop.last.0, rule: stop.last.1, ..stop };
                self.record(stop, opening);
                if !needs_exemption(&stop) {
                    break;
                }
                exempt.push((stop.chain, stop.rule));
            }
        }
    }

    fn record(&mut self, stop: Stop<'a>, opening: &Opening) {
        let place =
            self.sites.iter().position(|site| site.stop.is_at(&stop)).unwrap_or_else(|| {
                let place = self.sites.partition_point(|site| site.stop.rule > stop.rule);
                self.sites.insert(place, Site { stop, openings: Vec::new() });
                place
            });
        if !self.sites[place].openings.contains(opening) {
            self.sites[place].openings.push(opening.clone());
        }
    }

    /// Every command, in order. Each is meant to run only if the one before it has succeeded.
    pub fn commands(&self) -> Vec<String> {
        let (mut all, mut zones) = (Vec::new(), Vec::new());
        for (number, Site { stop, openings }) in self.sites.iter().enumerate() {
            if stop.is_firewalld() {
                // firewalld lets replies through by itself.
                for opening in openings {
                    let bind =
                        opening.from.iter().flat_map(|from| bind_to_zone(from, opening.family));
                    zones.extend(
                        bind.filter(|command| !zones.contains(command)).collect::<Vec<_>>(),
                    );
                }
            } else if stop.is_iptables() {
                all.extend(with_iptables(stop, openings, number));
            } else {
                all.extend(openings.iter().map(|opening| with_nft(stop, opening)));
            }
        }
        all.extend(zones);
        all
    }

    /// Adds the commands to a finding's fix, with what the operator should know about them.
    pub fn write(&self, mut finding: Finding) -> Finding {
        if self.sites.is_empty() {
            return finding.note("Rules that name single pods or containers do this. Delete those that are not meant.");
        }
        let stops = || self.sites.iter().map(|site| &site.stop);
        if stops().any(|stop| !stop.is_firewalld()) {
            finding = finding.note(
                "This admits the containers' own connections until a reboot or a reload, so add the same to the host's firewall settings.",
            );
        }
        if stops().any(|stop| stop.table.chains.iter().any(|chain| chain.name.starts_with(b"ufw")))
        {
            finding = finding.note("With ufw that is: ufw route allow in on INTERFACE");
        }
        finding.run_all(self.commands())
    }
}

/// An ACCEPT ahead of a blanket drop would also carry packets past the rules behind that drop, such
/// as a network policy's. Where there are such rules, the containers are exempted from the drop.
fn needs_exemption(stop: &Stop) -> bool {
    let chain = &stop.table.chains[stop.chain];
    let Some([drop, behind @ ..]) = stop.rule.map(|place| &chain.rules[place..]) else {
        return false;
    };
    let may_deny = |rule: &Rule| !matches!(rule.verdict, Verdict::Accept | Verdict::Continue);
    drop.conditions.is_empty()
        && drop.verdict != Verdict::Return
        && (chain.hook.is_none() || behind.iter().any(may_deny))
        && stop.is_iptables()
        && !stop.is_firewalld()
}

/// `number` sets this site's helper chain apart from the others'.
fn with_iptables(stop: &Stop, openings: &[Opening], number: usize) -> Vec<String> {
    let iptables = commands::in_table(stop.table);
    let chain = quote(&stop.table.chains[stop.chain].name);
    let rules = |action: String, verdict: &str| -> Vec<String> {
        let rule =
            |opening| format!("{iptables} {action}{} -j {verdict}", iptables_matches(opening));
        openings.iter().map(rule).collect()
    };
    let Some(place) = stop.rule.map(|place| place + 1) else {
        return rules(format!("-A {chain}"), "ACCEPT");
    };
    // Other programs add rules too, so first make sure that the number still leads to such a rule.
    let listed = format!("{iptables} -S {chain} {place}");
    if !needs_exemption(stop) {
        let check = format!("{listed} | grep -Eq -- '-j (DROP|REJECT|RETURN)'");
        return [vec![check], rules(format!("-I {chain} {place}"), "ACCEPT")].concat();
    }
    // The number of chains only grows with each fix, so an earlier fix's helper has another name.
    let helper = format!("EXEMPT-CONTAINERS-{}", stop.table.chains.len() + number);
    let mut all =
        vec![format!("verdict=$({listed} | {BLANKET_VERDICT})"), format!("{iptables} -N {helper}")];
    all.extend(rules(format!("-A {helper}"), "RETURN"));
    all.push(format!("{iptables} -A {helper} $verdict"));
    all.push(format!("{iptables} -R {chain} {place} -j {helper}"));
    all
}

fn pod_range(family: Family) -> &'static str {
    match family {
        Family::Ip => "${POD_CIDR:?set POD_CIDR to the pod range}",
        Family::Ip6 => "${POD_CIDR6:?set POD_CIDR6 to the IPv6 pod range}",
    }
}

fn iptables_matches(opening: &Opening) -> String {
    let mut text = String::new();
    for (selector, interface, address) in [(&opening.from, "-i", "-s"), (&opening.to, "-o", "-d")] {
        match selector {
            Some(Selector::Interface(name) | Selector::DockerBridge(name)) => {
                text += &format!(" {interface} {}", quote(name))
            }
            Some(Selector::PodRange) => {
                text += &format!(" {address} \"{}\"", pod_range(opening.family))
            }
            None => {}
        }
    }
    text + if opening.is_reply { " -m conntrack --ctstate RELATED,ESTABLISHED" } else { "" }
}

/// An accept in a native chain does not carry a packet past other base chains, so it is enough.
fn with_nft(stop: &Stop, opening: &Opening) -> String {
    let chain = &stop.table.chains[stop.chain];
    let mut matches = Vec::new();
    for (selector, interface, address) in
        [(&opening.from, "iifname", "saddr"), (&opening.to, "oifname", "daddr")]
    {
        match selector {
            Some(Selector::Interface(name) | Selector::DockerBridge(name)) => {
                matches.push(Match::Interface(interface, name))
            }
            Some(Selector::PodRange) => {
                matches.push(Match::Address(opening.family, address, pod_range(opening.family)))
            }
            None => {}
        }
    }
    matches.extend(opening.is_reply.then_some(Match::Replies));
    nft_commands::accept(
        stop.table,
        chain,
        stop.rule.map(|place| chain.rules[place].handle),
        &matches,
    )
}

/// Docker refuses to start if one of its bridges is in another zone than `docker`.
fn bind_to_zone(selector: &Selector, family: Family) -> [String; 2] {
    let change = match selector {
        Selector::DockerBridge(name) => {
            format!("--zone=docker --change-interface={}", quote(name))
        }
        Selector::Interface(name) => format!("--zone=trusted --change-interface={}", quote(name)),
        Selector::PodRange => format!("--zone=trusted --add-source=\"{}\"", pod_range(family)),
    };
    ["", " --permanent"].map(|when| format!("firewall-cmd{when} {change}"))
}
