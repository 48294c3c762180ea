//! `ipv6-parity`: containers' IPv6 traffic is dropped on the way through, while IPv4 is let pass.
//!
//! `forward-path` follows the IPv6 that containers have. This also covers what they have yet to get.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::NO_CONTAINERS;
use crate::capture::Captured;
use crate::doctor::connections::is_aimed;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, docker};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::Family;
use crate::ruleset::{Field, Rule, RuleVerdict, forwarding_sysctl};
use crate::walk::{self, Verdict};

/// How many of the source ranges in the rules are tried.
const MOST_RANGES: usize = 4;

/// Containers whose two families are to be compared.
struct Candidate {
    kind: NetworkKind,
    /// The interface that their packets come in by, which need not exist yet.
    link: Vec<u8>,
    /// One of them, in each family that they have.
    addresses: [Option<IpAddr>; 2],
}

pub fn check(node: &Node) -> Result<Finding> {
    if node.sysctl(forwarding_sysctl(Family::Ip6))?.unwrap_or(0) == 0 {
        return Ok(Finding::skip("IPv6 is not forwarded"));
    }
    if !node.is_kubernetes()? && !node.is_docker()? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    let mut candidates = candidates(node)?;
    // Where some of Docker's networks have IPv6, those without it are that way by design.
    if candidates.iter().any(|one| one.addresses[1].is_some()) {
        candidates.retain(|one| one.addresses[1].is_some() || one.kind != NetworkKind::Docker);
    }

    let walker = node.walker()?;
    let mut shut = Vec::new();
    let mut first = None;
    for Candidate { link, addresses, .. } in &candidates {
        let walks = |family: Family, usual: IpAddr| -> Captured<Vec<_>> {
            // Without an address to go by, any range that a rule names may be theirs.
            let mut sources = vec![addresses[family as usize].unwrap_or(usual)];
            if addresses[family as usize].is_none() {
                let ranges = accepting(node, family)?.flat_map(|rule| rule.asks(Field::Source));
                sources.extend(ranges.take(MOST_RANGES).map(|range| range.middle(family)));
            }
            let walk = |source| walker.forward([source, walk::outside(family)], link);
            Ok(sources.into_iter().map(walk).collect())
        };
        let ipv4 = walks(Family::Ip, Ipv4Addr::new(172, 17, 0, 2).into())?;
        let walks = walks(Family::Ip6, Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).into())?;
        if ipv4.iter().any(|walk| walk.verdict == Verdict::Accept)
            && walks.iter().all(|walk| walk.verdict == Verdict::Drop && !is_aimed(walk))
        {
            first = first.or(walks[0].place());
            shut.push(link.as_slice());
        }
    }
    shut.dedup();
    let Some(stop) = first else { return Ok(Finding::ok("forwarded IPv6 is treated like IPv4")) };
    let shut = words::list(shut);
    Ok(Finding::warn(format!("IPv6 from {shut} meets {stop}, while their IPv4 passes"))
        .note("Have whatever admits their IPv4 do the same for IPv6.")
        .note_if(node.is_docker()?, "Docker does so with \"ip6tables\": true in daemon.json.")
        .note("Accepting all of their IPv6 would join networks that IPv4 keeps apart."))
}

/// The filter rules that accept, or that jump and so may.
fn accepting<'a>(node: &'a Node, family: Family) -> Captured<impl Iterator<Item = &'a Rule>> {
    let tables = node.all_tables()?.into_iter().filter(move |table| table.sees(family));
    let rules = tables.filter(|table| table.name != b"nat").flat_map(|table| table.rules());
    Ok(rules.filter(|rule| rule.verdict == RuleVerdict::Accept || rule.target().is_some()))
}

fn candidates(node: &Node) -> Captured<Vec<Candidate>> {
    let topology = node.topology()?;
    let mut all = Vec::new();
    for network in node.networks()? {
        let hosts = Family::BOTH.map(|family| network.members(topology, family).first().copied());
        let link = hosts[0].map_or(&network.links[0], |host| host.link).name.clone();
        let addresses = hosts.map(|host| Some(host?.address));
        all.push(Candidate { kind: network.kind, link, addresses });
    }
    // Then those that IPv4's rules provide for, though they have no interface yet.
    let lacks_pods = node.is_kubernetes()? && all.iter().all(|one| one.kind != NetworkKind::Pods);
    let mut ranges = 0;
    for rule in accepting(node, Family::Ip)? {
        let source = rule.asks(Field::Source).first().map(|range| range.middle(Family::Ip));
        let (kind, link) = match rule.asks(Field::Input).first().map(|span| span.to_pattern()) {
            Some(name) if all.iter().any(|known| known.link == name) => continue,
            Some(name) if docker::is_bridge(&name) => (NetworkKind::Docker, name),
            Some(name) if owners::is_pod_bridge(&name) => (NetworkKind::Pods, name),
            None if lacks_pods && source.is_some() && ranges < MOST_RANGES => {
                ranges += 1;
                (NetworkKind::Pods, b"pods".into())
            }
            _ => continue,
        };
        all.push(Candidate { kind, link, addresses: [source, None] });
    }
    Ok(all)
}
