//! `forwarding`: the switches without which no packet crosses the node.

use super::NO_CONTAINERS;
use crate::doctor::fixes::shell::{quote, set_sysctl};
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::owners::docker;
use crate::doctor::{Finding, Node, Result, Role, words};
use crate::model::Family;
use crate::ruleset::{Interface, forwarding_sysctl, link_names};

pub fn check(node: &Node) -> Result<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    let in_use = node.networks()?.iter().filter(|network| network.size > 0 && !network.is_internal);
    let is_podmans = |one: &Network| one.kind == NetworkKind::Podman && one.is_routed(Family::Ip);
    if !is_kubernetes && !node.runs_docker()? && !in_use.clone().any(is_podmans) {
        return match node.role {
            Some(Role::Docker) => before_docker_starts(node),
            _ => Ok(Finding::skip(NO_CONTAINERS)),
        };
    }
    let whose = if is_kubernetes { "pods'" } else { "containers'" };
    let needed = interfaces(node, in_use.collect())?;
    let (open, mut shut): (Vec<_>, Vec<_>) = needed.into_iter().partition(|one| one.forwarding);
    let mut off = Vec::new();
    for &family in node.families()? {
        // IPv4 goes by the switch of the interface that a packet arrives on, which ip_forward only sets.
        // Where some are on without it, the operator has chosen which interfaces may forward.
        let is_on_anyway = family == Family::Ip && !open.is_empty();
        if node.sysctl(forwarding_sysctl(family))? == Some(0) && !is_on_anyway {
            off.push(forwarding_sysctl(family));
        }
    }
    let is_ipv4_off = off.contains(&forwarding_sysctl(Family::Ip));
    shut.retain(|_| !is_ipv4_off);
    let mut causes: Vec<_> = off.iter().map(|sysctl| format!("{sysctl} is 0")).collect();
    if !shut.is_empty() {
        causes.push(format!("IPv4 forwarding is off on {}", words::some_of(&shut)));
    }
    if causes.is_empty() {
        let families = if node.families()?.len() == 1 { "IPv4 is" } else { "IPv4 and IPv6 are" };
        return Ok(Finding::ok(format!("{families} forwarded")));
    }

    let causes = causes.join(" and ");
    let finding = Finding::fail(format!("{causes}, so {whose} traffic cannot cross the node"));
    if !is_kubernetes && is_ipv4_off && node.runs_docker()? {
        return docker_remedy(node, finding);
    }
    // Setting ip_forward also turns on the switch that keeps an internal network closed.
    let is_own =
        |one: &Network| one.kind == NetworkKind::Pods || !is_kubernetes && !one.is_internal;
    let others = node.outer_interfaces(&is_own)?;
    let is_other = |one: &&Interface| others.iter().any(|other| other.index == one.index);
    let mut is_safe = others.len() < 2 || off.is_empty() && !shut.iter().any(is_other);
    let others = words::some_of(&others);
    let mut finding = finding
        .note_if(!shut.is_empty(), "A network manager may turn it off again. With systemd-networkd, set IPv4Forwarding=yes.")
        .note_if(!is_safe, format!("This also makes the node a router between {others}, so first have its firewall keep those apart."));
    let switch_on = |one: &&Interface| {
        format!("echo 1 > /proc/sys/net/ipv4/conf/{}/forwarding", quote(&one.name))
    };
    finding = finding.run_if(is_safe, shut.iter().map(switch_on));
    for sysctl in off {
        if sysctl == forwarding_sysctl(Family::Ip6) {
            is_safe = false;
            finding = finding
                .note("With IPv6 forwarding on, the kernel deletes the default routes that routers have advertised.")
                .note("First set net.ipv6.conf.UPLINK.accept_ra=2 wherever it is 1.");
        }
        finding = finding.run_if(is_safe, set_sysctl(sysctl, 1));
    }
    Ok(finding)
}

fn before_docker_starts(node: &Node) -> Result<Finding> {
    let sysctl = forwarding_sysctl(Family::Ip);
    if node.sysctl(sysctl)? != Some(0) {
        return Ok(Finding::ok("IPv4 is forwarded"));
    }
    if docker::turns_forwarding_on(node)? {
        return Ok(Finding::skip(format!(
            "{sysctl} is 0; Docker turns it on when it starts, unless it is given --firewall-backend=nftables"
        )));
    }
    let docker = "Docker, as it is configured, needs it on and will not turn it on";
    docker_remedy(node, Finding::fail(format!("{sysctl} is 0, and {docker}")))
}

/// When Docker turns forwarding on, it also sets FORWARD's policy to DROP. The sysctl alone would make
/// the host a router between all of its networks.
fn docker_remedy(node: &Node, finding: Finding) -> Result<Finding> {
    // Where Docker's settings are out of sight, the cautious advice is the one to give.
    let writes_rules = docker::writes_rules(node) == Ok(true);
    if writes_rules && docker::turns_forwarding_on(node)? {
        let finding = finding.note("Docker turns forwarding on when it starts.");
        return Ok(finding.with(docker::restart()));
    }
    Ok(finding
        .note("With these settings, Docker leaves that to the operator. First have the host's firewall drop")
        .note("what it should not route between its other networks. Then:")
        .suggest(set_sysctl(forwarding_sysctl(Family::Ip), 1)))
}

/// The interfaces that containers' IPv4 packets and their replies arrive on.
fn interfaces<'a>(node: &'a Node, networks: Vec<&'a Network>) -> Result<Vec<&'a Interface>> {
    let by_netfilter = networks.into_iter().filter(|network| !network.may_bypass);
    let links = by_netfilter.flat_map(|network| &network.links);
    let mut needed = Vec::from_iter(links.filter(|link| link.is_routed(Family::Ip)));
    if needed.is_empty() {
        return Ok(needed);
    }
    let is_overlay = |one: &&Interface| link_names::is_overlay(one) && one.is_routed(Family::Ip);
    needed.extend(node.interfaces()?.iter().filter(is_overlay));
    // Replies need the uplink that is in use. A second one, as for management, may be closed on purpose.
    needed.extend(node.uplink(Family::Ip)?);
    Ok(needed)
}
