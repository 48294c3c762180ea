//! What the report's last line says of the walks, and of what they leave open.

use std::net::IpAddr;

use crate::capture::Captured;
use crate::doctor::connections::{Assessment, Denial, MOST_WORK, Plan};
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::{Coverage, Node, words};
use crate::ruleset::{Span, from_address};

pub fn coverage(node: &Node, plan: &Plan, assessment: &Assessment) -> Captured<Coverage> {
    let mut coverage = plan.coverage.clone();
    coverage.connections = assessment.walked_connections;
    coverage.denied = assessment.denied_connections;
    if !assessment.unknown.is_empty() {
        let unknown = assessment.unknown.iter().map(|(requirement, _)| requirement.subject());
        coverage.leave_out(format!("{}, which cannot be judged", words::some_of(unknown)));
    } else if let Some((requirement, reason)) = assessment.doubts.first() {
        coverage.leave_out(format!("{}, since {reason}", requirement.subject()));
    }
    if assessment.unwalked > 0 {
        coverage.leave_out(unwalked(assessment));
    }
    if assessment.unwalked_optional > 0 {
        let count = words::count(assessment.unwalked_optional, "connection");
        coverage.leave_out(format!("{count} that the host need not carry"));
    }
    let describe =
        |denial: &Denial| format!("{} ({})", denial.reason, denial.requirement.subject());
    let drops =
        words::some_of(assessment.denials.iter().filter(|one| !one.is_owners).map(describe));
    if !drops.is_empty() {
        coverage.leave_out(format!("whether these drops are meant: {drops}"));
    }
    leave_out_hidden_hosts(node, &mut coverage)?;
    if let Err(error) = coverage.leave_out_unmodelled(node, &plan.requirements) {
        coverage.leave_out(format!("tc, BPF and IPsec, since {error}"));
    }
    Ok(coverage)
}

pub fn unwalked(assessment: &Assessment) -> String {
    format!(
        "{} more kinds of connection within the limit of {MOST_WORK} rules to try",
        assessment.unwalked
    )
}

/// Notes an address that was asked for in vain on an engine's bridge, far from those in use. It may be a
/// host elsewhere that the subnet hides, or only a container that has ended.
fn leave_out_hidden_hosts(node: &Node, coverage: &mut Coverage) -> Captured<()> {
    const NEAR_BITS: u32 = 22;
    let topology = node.topology()?;
    let engines = node.networks()?.iter().filter(|network| network.kind != NetworkKind::Pods);
    for bridge in engines.filter_map(Network::bridge) {
        let members = topology.ports(bridge).flat_map(|port| &port.peer_addresses);
        let in_use = members.chain(bridge.addresses.iter().map(|own| &own.ip));
        let is_far = |&&address: &&IpAddr| {
            let near = Span::around(from_address(address), NEAR_BITS);
            address.is_ipv4() && !in_use.clone().any(|&known| near.has(known))
        };
        if let Some(address) = bridge.silent_neighbours.iter().find(is_far) {
            coverage.leave_out(format!(
                "whether the subnet of {bridge} hides {address}, which was asked for there in vain"
            ));
        }
    }
    Ok(())
}
