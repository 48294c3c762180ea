//! `forwarding`: the switches without which no packet crosses the node.

use super::NO_CONTAINERS;
use crate::doctor::commands::{quote, set_sysctl};
use crate::doctor::finding::Finding;
use crate::doctor::node::{Node, forwarding_sysctl};
use crate::doctor::snapshot::interfaces::Interface;
use crate::doctor::{Role, owners, words};
use crate::model::tables::Family;
use crate::netfilter::Probed;

pub fn check(node: &Node) -> Probed<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.runs_docker()? {
        return Ok(match node.role {
            Some(Role::Docker) => Finding::skip("Docker turns forwarding on when it starts"),
            _ => Finding::skip(NO_CONTAINERS),
        });
    }
    let whose = if is_kubernetes { "pods'" } else { "containers'" };
    let (needed, shut) = interfaces(node)?;
    let mut off = Vec::new();
    for &family in node.families()? {
        // IPv4 goes by the switch of the interface that a packet arrives on, which ip_forward only sets.
        // Where some are on without it, the operator has chosen which interfaces may forward.
        let is_on_anyway = family == Family::Ip && needed > 1 && shut.len() < needed;
        if node.sysctl(forwarding_sysctl(family))? == Some(0) && !is_on_anyway {
            off.push(forwarding_sysctl(family));
        }
    }
    let shut = if off.contains(&forwarding_sysctl(Family::Ip)) { Vec::new() } else { shut };
    let mut causes: Vec<_> = off.iter().map(|sysctl| format!("{sysctl} is 0")).collect();
    if !shut.is_empty() {
        causes.push(format!(
            "IPv4 forwarding is off on {}",
            words::list(shut.iter().map(|one| &*one.name))
        ));
    }
    if causes.is_empty() {
        let families = if node.families()?.len() == 1 { "IPv4 is" } else { "IPv4 and IPv6 are" };
        return Ok(Finding::ok(format!("{families} forwarded")));
    }

    let mut finding = Finding::fail(format!(
        "{}, so {whose} traffic cannot cross the node",
        causes.join(" and ")
    ));
    if off.contains(&forwarding_sysctl(Family::Ip6)) {
        finding =
            finding.note("An uplink that relies on router advertisements needs accept_ra=2 first.");
    }
    if !shut.is_empty() {
        finding = finding.note("A network manager may turn it off again. With systemd-networkd, set IPv4Forwarding=yes.");
    }
    let switch_on = |one: &&Interface| format!("echo 1 > {}", quote(&switch_of(one)));
    Ok(finding
        .run(off.into_iter().flat_map(|sysctl| set_sysctl(sysctl, 1)))
        .run(shut.iter().map(switch_on)))
}

fn switch_of(interface: &Interface) -> Vec<u8> {
    [b"/proc/sys/net/ipv4/conf/", &*interface.name, b"/forwarding"].concat()
}

/// How many interfaces containers' IPv4 packets arrive on, and those of them that do not forward.
fn interfaces<'a>(node: &'a Node) -> Probed<(usize, Vec<&'a Interface>)> {
    let is_shut =
        |one: &Interface| -> Probed<_> { Ok(node.number_in(&switch_of(one))? == Some(0)) };
    let mut needed = Vec::new();
    for network in node.networks()?.iter().filter(|network| network.size > 0 && !network.may_bypass)
    {
        needed.extend(network.routed(Family::Ip));
    }
    if needed.is_empty() {
        return Ok((0, Vec::new()));
    }
    let is_overlay = |one: &&Interface| owners::is_overlay(&one.name) && one.is_routed(Family::Ip);
    needed.extend(node.interfaces()?.iter().filter(is_overlay));
    // Replies need one uplink. A second one, as for management, may be closed on purpose.
    let mut uplinks = node.uplinks(Family::Ip)?;
    // Among the main table's default routes, only those of the lowest metric are in use.
    let metric = |uplink: &Interface| {
        uplink
            .routes(Family::Ip)
            .filter(|route| route.is_default())
            .map(|route| route.metric)
            .min()
            .flatten()
    };
    if let Some(lowest) = uplinks.iter().map(|uplink| metric(uplink)).min().flatten() {
        uplinks.retain(|uplink| metric(uplink) == Some(lowest));
    }
    let mut open = None;
    for &uplink in &uplinks {
        open = open.or((!is_shut(uplink)?).then_some(uplink));
    }
    needed.extend(open.or(uplinks.first().copied()));

    let mut shut = Vec::new();
    for &one in &needed {
        shut.extend(is_shut(one)?.then_some(one));
    }
    Ok((needed.len(), shut))
}
