//! `forward-path`: a connection that this host must carry for its pods or containers, and does not.

use std::net::Ipv4Addr;

use crate::doctor::commands::quote;
use crate::doctor::connections::{Duty, Fate, Fault, Flaw, Goal, Judge};
use crate::doctor::networks::{Kind, Network};
use crate::doctor::snapshot::{Rule, Verdict};
use crate::doctor::walk::{Cause, Connection, Leg, UDP, spell};
use crate::doctor::{
    Finding, Node, Result, Role, Status, commands, connections, networks, owners, remedy, walk,
    words,
};
use crate::model::text::printable;
use crate::model::{Backend, Family};
use crate::netfilter::Probed;

/// How many rules may be tried in all, which takes about a second. Thousands of published ports
/// would otherwise take time in the square of their number.
const MOST_WORK: usize = 30_000_000;

pub fn check(node: &Node) -> Result<Finding> {
    if let Some(finding) = bare_drop(node)? {
        return Ok(finding);
    }
    let judge = Judge::new(node)?;
    let duties = connections::all(node, &judge.walker)?;
    let mut fates = Vec::new();
    for duty in duties.iter().take_while(|_| judge.work.get() < MOST_WORK) {
        fates.push((duty, judge.fate(duty)?));
    }
    let admits_ports = fates
        .iter()
        .any(|(duty, fate)| duty.goal == Goal::Published && matches!(fate, Fate::Carried));
    let mut faults = Vec::new();
    for (duty, fate) in &fates {
        let Fate::Dead(fault) = fate else { continue };
        // An operator who admits some published ports has chosen what else may pass.
        let chosen =
            fault.walk.place().filter(|_| admits_ports && fault.walk.leg() == Leg::Request);
        match (chosen, duty.goal, fault.flaw) {
            (Some(place), Goal::Published, Flaw::Dropped)
                if place.table.chain("DOCKER").is_none() => {}
            (Some(place), _, Flaw::Dropped) if place.chain.name == b"DOCKER-USER" => {
                faults.push((*duty, fault, Some(", which may be meant")));
            }
            _ => faults.push((*duty, fault, doubt(duty, fault))),
        }
    }
    if !faults.is_empty() {
        let first_certain = faults.iter().position(|(.., doubt)| doubt.is_none());
        let (duty, fault, doubt) = faults.remove(first_certain.unwrap_or(0));
        let mut finding = report(&judge, duty, fault, doubt);
        if !faults.is_empty() {
            let over = |duty: &Duty| if duty.family == Family::Ip6 { " in IPv6" } else { "" };
            let others = faults.iter().map(|(duty, ..)| duty.phrase.clone() + over(duty)).collect();
            finding = finding.note(format!("Also dead: connections {}.", words::some_of(others)));
        }
        return Ok(remedy::for_fault(finding, &judge, duty, fault)?);
    }

    // That Docker's containers pass says nothing of the pods that are to come.
    let has_pods = duties.iter().any(|duty| duty.network.kind == Kind::Pods);
    if duties.is_empty() || node.role == Some(Role::Kubernetes) && !has_pods {
        return without_networks(&judge);
    }
    node.require_whole(Backend::Legacy)?;
    let is_followed =
        |network: &&Network| duties.iter().any(|duty| std::ptr::eq(duty.network, *network));
    let networks: Vec<_> = node.networks()?.iter().filter(is_followed).collect();
    let mut summary = format!("no fault in the connections of {}", networks::names(&networks));
    let exception = |(duty, fate): &(&Duty, Fate)| match fate {
        Fate::Denied(walk) => {
            Some(format!("; those {} meet {}, which looks meant", duty.phrase, walk.reason))
        }
        Fate::Unknown(walk) => Some(format!("; for those {}, {}", duty.phrase, walk.reason)),
        _ => None,
    };
    summary.extend(fates.iter().find_map(exception));
    if fates.len() < duties.len() {
        summary += &format!("; {} of {} kinds were followed", fates.len(), duties.len());
    }
    Ok(Finding::ok(summary))
}

/// Why a fault is only worth a warning, as the end of its summary.
fn doubt(duty: &Duty, fault: &Fault) -> Option<&'static str> {
    match (duty.goal, fault.flaw) {
        _ if duty.network.may_bypass => Some(", unless the network plugin forwards them with BPF"),
        _ if duty.network.size == 0 => Some("; nothing is attached there yet"),
        (Goal::Service, Flaw::StaleDnat(_)) => Some(", unless kube-proxy is about to catch up"),
        (_, Flaw::StaleSnat(_)) => {
            Some(", so replies come back only if the network routes them here")
        }
        (_, Flaw::Order) => Some(""),
        _ => None,
    }
}

fn report(judge: &Judge, duty: &Duty, fault: &Fault, doubt: Option<&str>) -> Finding {
    let Fault { flaw, sample, walk } = fault;
    let (ipv6, from) = (if duty.family == Family::Ip6 { "IPv6 " } else { "" }, sample.source.ip());
    let connections =
        format!("{ipv6}connections {} ({from} to {})", duty.phrase, sample.destination);
    let mut summary = match (flaw, walk.cause, walk.leg()) {
        (Flaw::NoMasquerade, ..) => {
            format!("no rule masquerades {connections}, so no reply finds its way back")
        }
        (Flaw::NoDnat, ..) if duty.goal == Goal::Published => {
            format!("{connections} never meet Docker's nat rules")
        }
        (Flaw::NoDnat, ..) => format!("{connections} never meet kube-proxy's rules"),
        (Flaw::Down(link), ..) => format!("{connections} die: {} is down", printable(&link.name)),
        (Flaw::StaleDnat(place), ..) => {
            let server = walk.translated[1].unwrap_or(sample.destination).ip();
            format!("{place} sends {connections} to {server}, which no container here has")
        }
        (Flaw::StaleSnat(place), ..) => {
            let source = walk.translated[0].unwrap_or(sample.source).ip();
            format!(
                "{place} gives {connections} the source {source}, which this host does not have"
            )
        }
        (Flaw::Order, ..) => format!("{connections} may die: {}", walk.reason),
        (_, Cause::Rule, Leg::Reply) => {
            format!("{} drops the replies to {connections}", walk.reason)
        }
        (_, Cause::Rule, _) => format!("{} drops {connections}", walk.reason),
        _ => format!("{connections} die: {}", walk.reason),
    };
    summary.extend(doubt);
    Finding::new(if doubt.is_some() { Status::Warn } else { Status::Fail }, summary)
        .note(format!("To see each step: {}", trace_command(judge, sample)))
}

fn trace_command(judge: &Judge, sample: &Connection) -> String {
    let routed = judge.walker.route_to(sample.source.ip()).map(|route| route.interface);
    let input = sample.input.filter(|input| Some(input.index) != routed);
    let input =
        input.map(|input| format!(" --interface {}", quote(&input.name))).unwrap_or_default();
    let (protocol, mut destination) = (sample.protocol, sample.destination);
    let option = match protocol {
        walk::TCP => "",
        UDP => " --udp",
        _ => " --ipip",
    };
    destination.set_port(destination.port().max(1));
    // A shell would take brackets for a pattern.
    let quote = if destination.is_ipv6() { "'" } else { "" };
    format!("iptables-shim trace{option}{input} {} {quote}{destination}{quote}", sample.source.ip())
}

/// Before anything runs, only what drops everybody's connections can be told.
fn without_networks(judge: &Judge) -> Result<Finding> {
    let node = judge.node;
    if node.role.is_none() {
        return Ok(Finding::skip("no pod or container has a connection to follow"));
    }
    let ends = [Ipv4Addr::new(10, 244, 0, 2).into(), walk::outside(Family::Ip)];
    let walk = judge.walker.forward(ends, if node.is_kubernetes()? { b"cni0" } else { b"docker0" });
    let Some(place) = walk.place().filter(|_| walk.verdict == walk::Verdict::Drop) else {
        node.require_whole(Backend::Legacy)?;
        return Ok(Finding::ok("forwarded connections may pass"));
    };
    let finding = Finding::warn(format!(
        "{place} drops forwarded connections that nothing has accepted before it"
    ));
    if node.is_kubernetes()? {
        return Ok(remedy::for_future_pods(finding, place));
    }
    // Docker puts its own rules first in its own backend, and firewalld gives it a zone.
    let is_handled = owners::is_firewalld(place.table)
        || spell::is_iptables(place) && place.table.backend == node.backend()?;
    Ok(match is_handled {
        true => Finding::ok("Docker will accept its own containers' connections"),
        false => finding.note("Docker's rules will not overrule it. Run doctor again once Docker has made its bridge."),
    })
}

/// kubelet's "DROP if marked", after an old iptables-nft has saved and restored it without the mark.
fn bare_drop(node: &Node) -> Probed<Option<Finding>> {
    const CHAIN: &str = "KUBE-FIREWALL";
    // Rules move, so the fix makes sure that a number still is that of a bare DROP.
    const IS_BARE: &str = r#"grep -E '^-A [^ ]+ (-m comment --comment ("[^"]*"|[^ ]+) )?-j DROP$'"#;
    let is_bare = |rule: &Rule| rule.verdict == Verdict::Drop && rule.statements.is_empty();
    let mut finding: Option<Finding> = None;
    for table in node.all_tables()? {
        let (Some(own), Some(chain)) = (table.iptables(), table.chain(CHAIN)) else { continue };
        if !chain.rules.iter().any(is_bare) || !table.has_jump_to(CHAIN) {
            continue;
        }
        let (iptables, mut deletions) = (commands::in_table(table), Vec::new());
        for place in (1..=chain.rules.len()).rev().filter(|place| is_bare(&chain.rules[place - 1]))
        {
            deletions.push(format!("{iptables} -S {CHAIN} {place} | {IS_BARE}"));
            deletions.push(format!("{iptables} -D {CHAIN} {place}"));
        }
        let found = finding.take().unwrap_or_else(|| {
            Finding::fail(format!(
                "{CHAIN} in {table} ({}) holds a DROP without a condition, which cuts the node itself off",
                table.backend
            ))
            .note("An iptables-nft of 1.8.7 or older has rewritten the rule. Upgrade that image, or this comes back.")
        });
        finding = Some(found.run_after(commands::backup(own.family, table.backend), deletions));
    }
    Ok(finding)
}
