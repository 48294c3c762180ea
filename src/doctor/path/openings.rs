//! The rules that admit containers, as commands for iptables, nft and firewalld.

use super::walk::Stop;
use crate::doctor::commands::{BLANKET_VERDICT, quote};
use crate::doctor::nft_commands::Match;
use crate::doctor::snapshot::ruleset::{Rule, Verdict};
use crate::doctor::{commands, nft_commands};
use crate::model::tables::Family;

/// A filter for one line of `iptables -S`. It prints what a rule of its own needs to DROP or REJECT
/// in the same way, and fails for any other rule.
const VERDICT: &str = r"sed -nE 's/.* (-j (DROP|REJECT)( --reject-with [a-z0-9-]+)?)$/\1/p' | sed 's/.*tcp-reset/-p tcp &/' | grep .";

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
pub struct Opening {
    pub family: Family,
    pub from: Option<Selector>,
    pub to: Option<Selector>,
    pub is_reply: bool,
}

/// An ACCEPT ahead of a drop would also carry packets past the rules behind that drop, such as a
/// network policy's. Where there are such rules, the containers are exempted from the drop.
pub fn needs_exemption(stop: &Stop) -> bool {
    let chain = &stop.table.chains[stop.chain];
    let Some([drop, behind @ ..]) = stop.rule.map(|place| &chain.rules[place..]) else {
        return false;
    };
    let may_deny = |rule: &Rule| !matches!(rule.verdict, Verdict::Accept | Verdict::Continue);
    drop.verdict != Verdict::Return
        && (chain.hook.is_none() || behind.iter().any(may_deny))
        && stop.is_iptables()
        && !stop.is_firewalld()
}

/// Whether a new rule at this place could admit only the traffic that the drop there stops.
///
/// It could not in a chain that several rules lead to, such as a LOGDROP that INPUT uses too. Nor
/// could it in nftables ahead of rules that deny some traffic, since an accept would skip them.
pub fn is_safe(stop: &Stop) -> bool {
    let chains = &stop.table.chains;
    let may_deny_some = |rule: &Rule| match rule.verdict {
        Verdict::Drop | Verdict::Reject => !rule.conditions.is_empty(),
        verdict => matches!(verdict, Verdict::Jump(_) | Verdict::Goto(_) | Verdict::Unknown),
    };
    let is_drop =
        stop.rule.is_some_and(|place| chains[stop.chain].rules[place].verdict != Verdict::Return);
    let (mut chain, mut place) = (stop.chain, stop.rule);
    // Up through the callers, to the base chain. The kernel allows no loop.
    loop {
        let behind = place.map_or(&[][..], |place| &chains[chain].rules[place + 1..]);
        if is_drop && !stop.is_iptables() && behind.iter().any(may_deny_some) {
            return false;
        }
        let mut callers = chains.iter().enumerate().flat_map(|(index, caller)| {
            let jumps = caller
                .rules
                .iter()
                .enumerate()
                .filter(move |(_, rule)| rule.target() == Some(chain));
            jumps.map(move |(place, _)| (index, Some(place)))
        });
        match (callers.next(), callers.next()) {
            (None, _) => return true,
            (Some(caller), None) => (chain, place) = caller,
            _ => return false,
        }
    }
}

/// `number` sets this site's helper chain apart from the others'.
pub fn with_iptables(stop: &Stop, openings: &[Opening], number: usize) -> Vec<String> {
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
    let is_blanket = stop.table.chains[stop.chain].rules[place - 1].conditions.is_empty();
    let verdict = if is_blanket { BLANKET_VERDICT } else { VERDICT };
    let mut all =
        vec![format!("verdict=$({listed} | {verdict})"), format!("{iptables} -N {helper}")];
    all.extend(rules(format!("-A {helper}"), "RETURN"));
    all.push(format!("{iptables} -A {helper} $verdict"));
    if is_blanket {
        all.push(format!("{iptables} -R {chain} {place} -j {helper}"));
        return all;
    }
    // The rule keeps its conditions, which only iptables-restore reads back as they are listed. The
    // listing must end first, since both take the xtables lock.
    let (table, family) = (stop.table, stop.table.family_name());
    all.push(format!(
        r"rule=$({listed} | sed -E 's/^-A ([^ ]+)(.*) -j .*/-R \1 {place}\2 -j {helper}/')"
    ));
    all.push(format!(
        r#"printf '*%s\n%s\nCOMMIT\n' {} "$rule" | {family}tables-{}-restore -w --noflush"#,
        quote(&table.name),
        table.backend
    ));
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
pub fn with_nft(stop: &Stop, opening: &Opening) -> String {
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
pub fn bind_to_zone(selector: &Selector, family: Family) -> [String; 2] {
    let change = match selector {
        Selector::DockerBridge(name) => {
            format!("--zone=docker --change-interface={}", quote(name))
        }
        Selector::Interface(name) => format!("--zone=trusted --change-interface={}", quote(name)),
        Selector::PodRange => format!("--zone=trusted --add-source=\"{}\"", pod_range(family)),
    };
    ["", " --permanent"].map(|when| format!("firewall-cmd{when} {change}"))
}
