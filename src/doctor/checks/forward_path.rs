//! `forward-path`: a rule or policy, in either backend or in native nftables, that drops the
//! connections of pods or containers.

use crate::doctor::commands::BLANKET_VERDICT;
use crate::doctor::error::Result;
use crate::doctor::finding::{Finding, Status};
use crate::doctor::networks::{Kind, Network};
use crate::doctor::node::{Node, Role};
use crate::doctor::path::flows;
use crate::doctor::path::flows::Flow;
use crate::doctor::path::packet::Side;
use crate::doctor::path::walk::{Stop, Walker};
use crate::doctor::remedy::Dropped;
use crate::doctor::snapshot::ruleset::{Rule, Verdict};
use crate::doctor::{commands, networks};
use crate::model::backend::Backend;
use crate::model::tables::Family;
use crate::netfilter::Probed;

/// A network's flows in one family, each with what drops it.
struct Fate<'a>(Vec<(Flow<'a>, Option<Stop<'a>>)>);

pub fn check(node: &Node) -> Result<Finding> {
    if let Some(finding) = bare_drop(node)? {
        return Ok(finding);
    }
    let walker = node.walker()?;
    let mut fates = Vec::new();
    for network in node.networks()? {
        for family in Family::BOTH {
            let flows = flows::of(node, network, family)?;
            let fate: Vec<_> = flows
                .into_iter()
                .map(|flow| {
                    let stop = flow.stop(&walker);
                    (flow, stop)
                })
                .collect();
            fates.extend((!fate.is_empty()).then_some(Fate(fate)));
        }
    }
    // An empty network matters only while there is nothing else to go by.
    if fates.iter().any(|fate| fate.network().size > 0) {
        fates.retain(|fate| fate.network().size > 0);
    }
    if fates.is_empty() {
        return without_networks(node, &walker);
    }

    // Rules that shut one of several container networks by name are taken to be meant.
    let is_meant = |network: &Network| {
        let is_open = |fate: &Fate| fate.network().kind == network.kind && !fate.is_shut();
        network.kind != Kind::Pods && fates.iter().any(is_open)
    };
    let mut faults = Vec::new();
    for fate in &fates {
        for (flow, stop) in &fate.0 {
            let is_fault = |stop: &Stop| {
                !stop.is_aimed
                    || fate.is_shut() && !is_meant(flow.network) && !is_operators(flow, stop)
            };
            if let Some(stop) = stop.filter(is_fault) {
                faults.push((flow, stop));
            }
        }
    }
    let is_certain = |flow: &Flow| flow.network.size > 0 && !flow.network.may_bypass;
    let Some((flow, stop)) = faults.iter().find(|(flow, _)| is_certain(flow)).or(faults.first())
    else {
        // That Docker's containers pass says nothing of the pods that are to come.
        if node.role == Some(Role::Kubernetes)
            && fates.iter().all(|fate| fate.network().kind != Kind::Pods)
        {
            return without_networks(node, &walker);
        }
        node.require_whole(Backend::Legacy)?;
        let names = names(fates.iter().map(Fate::network).collect());
        return Ok(Finding::ok(
            match fates.iter().flat_map(|fate| &fate.0).find_map(|(_, stop)| *stop) {
                Some(stop) => format!(
                    "connections from {names} may pass, but for those that {stop} singles out"
                ),
                None => format!("connections from {names} may pass"),
            },
        ));
    };

    let alike = faults.iter().filter(|(_, other)| other.is_at(stop)).map(|(flow, _)| flow.network);
    let summary = format!(
        "{stop} drops {}connections from {} {}{}",
        if flow.family == Family::Ip6 { "IPv6 " } else { "" },
        names(alike.collect()),
        flow.describe_goal(),
        match flow.network {
            Network { may_bypass: true, .. } =>
                ", unless the network plugin forwards them with BPF",
            Network { size: 0, .. } => "; nothing is attached there yet",
            _ => "",
        }
    );
    let finding = Finding::new(if is_certain(flow) { Status::Fail } else { Status::Warn }, summary);
    let (kind, input) = (flow.network.kind, flow.network.patterns.first().map(Vec::as_slice));
    let output = flow.exits.first().map(|exit| &*exit.name).or(input);
    let (table, chain) = (stop.table, &stop.table.chains[stop.chain]);
    Ok(Dropped { table, chain, kind, input, output }.advise(finding))
}

/// DOCKER-USER is where an operator restricts Docker's containers on purpose.
fn is_operators(flow: &Flow, stop: &Stop) -> bool {
    flow.network.kind == Kind::Docker && stop.table.chains[stop.chain].name == b"DOCKER-USER"
}

impl<'a> Fate<'a> {
    fn network(&self) -> &'a Network {
        self.0[0].0.network
    }

    fn is_shut(&self) -> bool {
        self.0.iter().all(|(_, stop)| stop.is_some())
    }
}

fn names(mut networks: Vec<&Network>) -> String {
    networks.dedup_by(|one, other| std::ptr::eq(*one, *other));
    networks::names(&networks)
}

/// Before anything runs, only what drops everybody's connections can be told.
fn without_networks(node: &Node, walker: &Walker) -> Result<Finding> {
    if node.role.is_none() {
        return Ok(Finding::skip("no pod or container has a connection to follow"));
    }
    let anyone = Side::unnamed();
    let Some(stop) = flows::connection(walker, Family::Ip, &anyone, &anyone, |_| true) else {
        node.require_whole(Backend::Legacy)?;
        return Ok(Finding::ok("forwarded connections may pass"));
    };
    let finding = Finding::warn(format!(
        "{stop} drops forwarded connections that nothing has accepted before it"
    ));
    if !node.is_kubernetes()? {
        // Docker puts its own rules first in its own backend, and firewalld gives it a zone.
        let is_handled =
            stop.is_firewalld() || stop.is_iptables() && stop.table.backend == node.backend()?;
        return Ok(match is_handled {
            true => Finding::ok("Docker will accept its own containers' connections"),
            false => finding.note("Docker's rules will not overrule it. Run doctor again once Docker has made its bridge."),
        });
    }
    let (table, chain) = (stop.table, &stop.table.chains[stop.chain]);
    Ok(Dropped { table, chain, kind: Kind::Pods, input: None, output: None }.advise(finding))
}

/// kubelet's "DROP if marked", after an old iptables-nft has saved and restored it without the mark.
fn bare_drop(node: &Node) -> Probed<Option<Finding>> {
    const CHAIN: &str = "KUBE-FIREWALL";
    let is_bare = |rule: &Rule| rule.verdict == Verdict::Drop && rule.conditions.is_empty();
    let mut finding: Option<Finding> = None;
    for table in node.all_tables()? {
        let (Some(own), Some(chain)) = (table.iptables(), table.chain(CHAIN)) else { continue };
        if !chain.rules.iter().any(is_bare) || !table.has_jump_to(CHAIN) {
            continue;
        }
        let (iptables, mut deletions) = (commands::in_table(table), Vec::new());
        for place in (1..=chain.rules.len()).rev().filter(|place| is_bare(&chain.rules[place - 1]))
        {
            deletions.push(format!("{iptables} -S {CHAIN} {place} | {BLANKET_VERDICT}"));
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
