//! `forward-path`: a connection that this host must carry for its pods or containers, and does not.

use std::net::Ipv4Addr;

use crate::capture::Captured;
use crate::doctor::connections::{self, Fate, Fault, Flaw, Goal, Judge, Requirement};
use crate::doctor::fixes::remedy;
use crate::doctor::fixes::shell::quote;
use crate::doctor::networks::{self, Network, NetworkKind};
use crate::doctor::owners::{docker, firewalld, kubelet};
use crate::doctor::{Finding, Node, Result, Role, Status, words};
use crate::model::{Backend, Family};
use crate::ruleset::{Route, link_names};
use crate::walk::{self, Cause, Connection, Leg};

pub fn check(node: &Node) -> Result<Finding> {
    if let Some(finding) = bare_drop(node)? {
        return Ok(finding);
    }
    let judge = Judge::new(node)?;
    let requirements = connections::all(node, &judge.walker)?;
    let mut fates = Vec::new();
    for requirement in requirements.iter().take_while(|_| !judge.is_exhausted()) {
        fates.push((requirement, judge.fate(requirement)?));
    }
    let carried = fates.iter().filter(|(_, fate)| matches!(fate, Fate::Carried));
    let admits_ports =
        carried.map(|(requirement, _)| requirement.goal).any(|goal| goal == Goal::Published);
    let mut faults = Vec::new();
    for (requirement, fate) in &fates {
        let Fate::Dead(fault @ Fault { flaw, walk, .. }) = fate else { continue };
        // An operator who admits some published ports has chosen what else may pass.
        let is_chosen = admits_ports && matches!((flaw, walk.leg()), (Flaw::Dropped, Leg::Request));
        match walk.place().filter(|_| is_chosen) {
            Some(at)
                if requirement.goal == Goal::Published && !docker::has_ports_chain(at.table) => {}
            Some(at) if docker::is_user_chain(at.chain) => {
                faults.push((*requirement, fault, Some(", which may be meant")));
            }
            _ => faults.push((*requirement, fault, doubt(&judge, requirement, fault))),
        }
    }
    if !faults.is_empty() {
        let first_certain = faults.iter().position(|(.., doubt)| doubt.is_none());
        let (requirement, fault, doubt) = faults.remove(first_certain.unwrap_or(0));
        let over = |requirement: &Requirement| {
            if requirement.family == Family::Ip6 { " in IPv6" } else { "" }
        };
        let others =
            faults.iter().map(|(requirement, ..)| requirement.phrase.clone() + over(requirement));
        let also = format!("Also dead: connections {}.", words::some_of(others));
        let finding = report(requirement, fault, doubt).note_if(!faults.is_empty(), also);
        return Ok(finding.with(remedy::for_fault(&judge, requirement, fault)?));
    }
    let has_pods =
        requirements.iter().any(|requirement| requirement.network.kind == NetworkKind::Pods);
    // Its routes have gone with it, so no connection to another node is left to follow.
    let mut tunnels = node.interfaces()?.iter().filter(|one| link_names::is_overlay(one));
    let down = tunnels.find(|tunnel| !tunnel.is_up && !tunnel.addresses.is_empty());
    if let Some(tunnel) = down.filter(|_| has_pods) {
        return Ok(Finding::warn(format!("{tunnel} is down, so no pod reaches another node through it"))
            .note("Restart the network plugin on this node. If it no longer uses this interface, delete it."));
    }

    // That Docker's containers pass says nothing of the pods that are to come.
    if requirements.is_empty() || node.role == Some(Role::Kubernetes) && !has_pods {
        return without_networks(&judge);
    }
    node.require_whole(Backend::Legacy)?;
    for (Requirement { phrase, .. }, fate) in &fates {
        if let Fate::Unknown(walk) = fate {
            let summary = format!("cannot tell whether connections {phrase} pass: {}", walk.reason);
            return Ok(Finding::new(Status::Unknown, summary));
        }
    }
    if fates.len() < requirements.len() {
        let summary = format!(
            "only {} of {} kinds of connection were walked, within the limit of {} rules to try",
            fates.len(),
            requirements.len(),
            connections::MOST_WORK,
        );
        return Ok(Finding::new(Status::Unknown, summary));
    }
    let is_followed = |one: &&Network| {
        requirements.iter().any(|requirement| std::ptr::eq(requirement.network, *one))
    };
    let networks: Vec<_> = node.networks()?.iter().filter(is_followed).collect();
    let mut summary = format!("no fault in the connections of {}", networks::names(&networks));
    summary.extend(fates.iter().find_map(|(Requirement { phrase, .. }, fate)| match fate {
        Fate::Denied(by) => Some(format!("; those {phrase} meet {}, which looks meant", by.reason)),
        _ => None,
    }));
    Ok(Finding::ok(summary))
}

/// Why a fault is only worth a warning, as the end of its summary.
fn doubt(judge: &Judge, requirement: &Requirement, fault: &Fault) -> Option<&'static str> {
    match (requirement.goal, fault.flaw) {
        _ if requirement.network.may_bypass => {
            Some(", unless the network plugin forwards them with BPF")
        }
        _ if requirement.network.size == 0 => Some("; nothing is attached there yet"),
        (Goal::Overlay, _) if may_be_alone(judge, requirement, &fault.sample) => {
            Some(", if the cluster has other nodes")
        }
        (Goal::Service | Goal::Dns, Flaw::StaleDnat(_)) => {
            Some(", unless kube-proxy is about to catch up")
        }
        (_, Flaw::StaleSnat(_)) => {
            Some(", so replies come back only if the network routes them here")
        }
        (_, Flaw::Order) => Some(""),
        _ => None,
    }
}

/// Whether an overlay's route covers both ends. A route for the whole cluster is there even if the
/// cluster has no other node.
fn may_be_alone(judge: &Judge, requirement: &Requirement, sample: &Connection) -> bool {
    let ends = [sample.source, sample.destination];
    let has_both = |route: &Route| ends.iter().all(|end| route.destination.has(end.ip()));
    let tunnels = judge.walker.topology.interfaces.iter().filter(|one| link_names::is_overlay(one));
    tunnels.flat_map(|tunnel| tunnel.routes(requirement.family)).any(has_both)
}

fn report(
    requirement: &Requirement,
    Fault { flaw, sample, walk }: &Fault,
    doubt: Option<&str>,
) -> Finding {
    let (ipv6, from) =
        (if requirement.family == Family::Ip6 { "IPv6 " } else { "" }, sample.source.ip());
    let these =
        format!("{ipv6}connections {} ({from} to {})", requirement.phrase, sample.destination);
    let source = walk.translated[0].unwrap_or(sample.source).ip();
    let (server, reason) = (walk.server(sample.destination).ip(), &walk.reason);
    let whose = if requirement.goal == Goal::Published { "Docker's nat" } else { "kube-proxy's" };
    let summary = match flaw {
        Flaw::NoMasquerade => {
            format!("no rule masquerades {these}, so no reply finds its way back")
        }
        Flaw::NoDnat => format!("{these} never meet {whose} rules"),
        Flaw::StaleDnat(by) => {
            format!("{by} sends {these} to {server}, which no container here has")
        }
        Flaw::StaleSnat(by) => {
            format!("{by} gives {these} the source {source}, which this host does not have")
        }
        Flaw::Order => format!("{these} may die: {reason}"),
        Flaw::Dropped if walk.cause != Cause::Rule => format!("{these} die: {reason}"),
        Flaw::Dropped if walk.leg() == Leg::Reply => {
            format!("{reason} drops the replies to {these}")
        }
        Flaw::Dropped => format!("{reason} drops {these}"),
    };
    Finding::problem(doubt.is_none(), summary + doubt.unwrap_or(""))
        .note(format!("To see each step: {}", trace_command(sample)))
}

fn trace_command(sample: &Connection) -> String {
    let Connection { protocol, source, mut destination, input, .. } = *sample;
    let mut options = match protocol {
        walk::TCP => String::new(),
        walk::UDP => " --udp".into(),
        _ => " --ipip".into(),
    };
    options.extend(input.map(|input| format!(" --interface {}", quote(&input.name))));
    destination.set_port(destination.port().max(1));
    // A shell would take brackets for a pattern.
    let quote = if destination.is_ipv6() { "'" } else { "" };
    format!("iptables-shim trace{options} {} {quote}{destination}{quote}", source.ip())
}

/// Before anything runs, only what drops everybody's connections can be told.
fn without_networks(judge: &Judge) -> Result<Finding> {
    let node = judge.node;
    if node.role.is_none() {
        return Ok(Finding::skip("no pod or container has a connection to follow"));
    }
    let ends = [Ipv4Addr::new(10, 244, 0, 2).into(), walk::outside(Family::Ip)];
    let bridge = if node.is_kubernetes()? { "cni0" } else { docker::DEFAULT_BRIDGE };
    let walk = judge.walker.forward(ends, bridge.as_bytes());
    let Some(place) = walk.place().filter(|_| walk.verdict == walk::Verdict::Drop) else {
        node.require_whole(Backend::Legacy)?;
        return Ok(Finding::ok("forwarded connections may pass"));
    };
    let summary =
        format!("{place} drops forwarded connections that nothing has accepted before it");
    let finding = Finding::warn(summary);
    if node.is_kubernetes()? {
        return Ok(finding.with(remedy::for_future_pods(place)));
    }
    // Docker puts its own rules first in its own backend, and firewalld gives it a zone.
    let is_handled = firewalld::runs_in(place.table)
        || place.is_iptables() && place.table.backend == node.backend()?;
    Ok(match is_handled {
        true => Finding::ok("Docker will accept its own containers' connections"),
        false => finding.note("Docker's rules will not overrule it. Run doctor again once Docker has made its bridge."),
    })
}

/// kubelet's "DROP if marked", after an old iptables-nft has saved and restored it without the mark.
fn bare_drop(node: &Node) -> Captured<Option<Finding>> {
    let mut finding: Option<Finding> = None;
    for table in node.all_tables()? {
        let Some((own, place)) = table.iptables().zip(kubelet::bare_drops(table).pop()) else {
            continue;
        };
        let name = place.chain_name();
        let found = finding.take().unwrap_or_else(|| {
            Finding::fail(format!("{name} holds a DROP without a condition, which cuts the node itself off"))
                .note("An iptables-nft of 1.8.7 or older has rewritten the rule. Upgrade that image, or this comes back.")
        });
        finding = Some(found.with(kubelet::delete_bare_drops(table, own.family)));
    }
    Ok(finding)
}
