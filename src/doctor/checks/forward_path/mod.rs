//! `forward-path`: a connection that this host must carry for its pods or containers, and does not.

mod last_line;
mod links;
mod ports;

use std::net::Ipv4Addr;
use std::ptr;

use crate::capture::Captured;
use crate::doctor::connections::{
    Assessment, Goal, Judge, Plan, Requirement, recent, trace_command,
};
use crate::doctor::fixes::remedy::{self, Remedies};
use crate::doctor::networks::{self, Network, NetworkKind};
use crate::doctor::owners::{docker, firewalld, kubelet};
use crate::doctor::{Finding, Fix, Node, Result, Role, Status, words};
use crate::model::{Backend, Family};
use crate::walk::{self, HostChange};

/// How many faults the fix deals with. On a host with more, most follow from the first few.
const MOST_FAULTS: usize = 24;
/// The address and the bridge of a pod that is yet to come.
const FUTURE_POD: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 2);
const FUTURE_BRIDGE: &str = "cni0";

pub fn check(node: &Node) -> Result<Finding> {
    let tables = node.all_tables()?;
    let bare_drops = tables.iter().flat_map(|table| kubelet::bare_drops(table));
    let judge = Judge::new(node)?.with(&Vec::from_iter(bare_drops.map(HostChange::Skip)));
    let plan = Plan::new(node, &judge.walker)?;
    let assessment = Assessment::of(&judge, &plan)?;
    let mut coverage = last_line::coverage(node, &plan, &assessment)?;

    let mut problems = Vec::from_iter(bare_drop(node)?);
    problems.extend(faults(&judge, &assessment)?);
    problems.extend(links::problems(node, plan.has_pods())?);
    problems.extend(ports::problems(node, &judge.walker)?);
    // A known fault explains the connections that have failed.
    if problems.is_empty() && !plan.requirements.is_empty() {
        match recent::problems(&judge.aside(), &mut coverage) {
            Ok(found) => problems.extend(found),
            Err(error) => coverage.leave_out(format!("recent connections, since {error}")),
        }
    }
    let finding = match Finding::merge(problems) {
        Some(finding) => finding,
        None => without_faults(&judge, &plan, &assessment)?,
    };
    Ok(Finding { coverage: Some(coverage), ..finding })
}

/// The summary describes the first fault and names the others. The fix deals with each in turn.
fn faults(judge: &Judge, assessment: &Assessment) -> Captured<Option<Finding>> {
    let [(requirement, first), others @ ..] = &assessment.faults[..] else { return Ok(None) };
    let mut summary = first.sentence(judge, requirement);
    let mut also = Vec::new();
    for (other, _) in others.iter().filter(|(other, _)| !ptr::eq(*other, *requirement)) {
        also.extend(Some(other.subject()).filter(|subject| !also.contains(subject)));
    }
    if !also.is_empty() {
        summary += &format!("; also affected: {}", words::some_of(also));
    }
    let mut remedies = Remedies::default();
    let mut fix = Fix::new()
        .note(format!("To see each step: {}", trace_command(&first.sample)))
        .and(remedies.for_fault(judge, requirement, first)?);
    for (requirement, fault) in others.iter().take(MOST_FAULTS - 1) {
        let heading = format!("Also, {}.", fault.sentence(judge, requirement));
        fix = fix.note(heading).and(remedies.for_fault(judge, requirement, fault)?);
    }
    let left = assessment.faults.len().saturating_sub(MOST_FAULTS);
    fix = fix.note_if(left > 0, format!("Then run doctor again for the other {left}."));
    Ok(Some(Finding::problem(first.doubt.is_none(), summary).with(fix)))
}

fn without_faults(judge: &Judge, plan: &Plan, assessment: &Assessment) -> Result<Finding> {
    let node = judge.node;
    // That Docker's containers pass says nothing of the pods that are to come.
    let has_only_guests =
        plan.requirements.iter().all(|one| one.network.kind == NetworkKind::Guests);
    let lacks_pods = node.role == Some(Role::Kubernetes) && !plan.has_pods();
    if node.role.is_some() && (has_only_guests || lacks_pods) {
        return before_anything_runs(judge);
    }
    if plan.requirements.is_empty() {
        return Ok(Finding::skip("no pod or container has a connection to follow"));
    }
    node.require_whole(Backend::Legacy)?;
    // Few pods need their way to themselves, a host may close or limit its own connections, and the bridges of
    // virtual machines often have VLANs. A doubt about those is left to the report's last line.
    let counts = |one: &Requirement| {
        !matches!(one.goal, Goal::Hairpin | Goal::HostToContainer | Goal::Loopback)
            && one.network.kind != NetworkKind::Guests
    };
    if let Some((requirement, reason)) = assessment.unknown.iter().find(|(one, _)| counts(one)) {
        let summary = format!("cannot tell whether {} pass: {reason}", requirement.subject());
        return Ok(Finding::new(Status::Unknown, summary));
    }
    if assessment.unwalked > 0 {
        return Ok(Finding::new(
            Status::Unknown,
            format!("could not walk {}", last_line::unwalked(assessment)),
        ));
    }
    let is_followed =
        |network: &&Network| plan.requirements.iter().any(|one| ptr::eq(one.network, *network));
    let all = node.networks()?.iter().chain(node.guest_networks()?);
    let names = networks::names(&Vec::from_iter(all.filter(is_followed)));
    let mut summary = format!("no fault in the connections of {names}");
    if let Some(denial) = assessment.denials.iter().find(|denial| !denial.is_optional) {
        let (phrase, reason) = (&denial.requirement.phrase, &denial.reason);
        summary += &format!("; those {phrase} meet {reason}, which looks meant");
    }
    Ok(Finding::ok(summary))
}

/// Only what drops everybody's connections can be told then.
fn before_anything_runs(judge: &Judge) -> Result<Finding> {
    let node = judge.node;
    let bridge = if node.is_kubernetes()? { FUTURE_BRIDGE } else { docker::DEFAULT_BRIDGE };
    let walk =
        judge.walker.forward([FUTURE_POD.into(), walk::outside(Family::Ip)], bridge.as_bytes());
    let Some(place) = walk.place().filter(|_| walk.verdict == walk::Verdict::Drop) else {
        node.require_whole(Backend::Legacy)?;
        return Ok(Finding::ok("forwarded connections may pass"));
    };
    let finding = Finding::warn(format!(
        "{place} drops forwarded connections that nothing has accepted before it"
    ));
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
