//! `ipv6-parity`: containers' IPv6 traffic is dropped on the way through, while IPv4 is let pass.
//!
//! `forward-path` follows the IPv6 that containers have. This also covers what they have yet to get.

use super::NO_CONTAINERS;
use crate::doctor::finding::Finding;
use crate::doctor::networks::Kind;
use crate::doctor::node::{Node, forwarding_sysctl};
use crate::doctor::path::admit::Plan;
use crate::doctor::path::flows;
use crate::doctor::path::openings::Selector;
use crate::doctor::path::packet::Side;
use crate::doctor::path::walk::Stop;
use crate::doctor::snapshot::condition::Field;
use crate::doctor::snapshot::ruleset::Verdict;
use crate::doctor::{owners, words};
use crate::model::tables::Family;
use crate::netfilter::Probed;

/// Containers whose two families are to be compared.
struct Candidate {
    selectors: Vec<Selector>,
    /// For IPv4, and for IPv6.
    sides: [Side; 2],
    has_ipv6: bool,
}

pub fn check(node: &Node) -> Probed<Finding> {
    if node.sysctl(forwarding_sysctl(Family::Ip6))?.unwrap_or(0) == 0 {
        return Ok(Finding::skip("IPv6 is not forwarded"));
    }
    if !node.is_kubernetes()? && !node.is_docker()? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    let mut candidates = candidates(node)?;
    // Where some of Docker's networks have IPv6, those without it are that way by design.
    if candidates.iter().any(|one| one.has_ipv6) {
        candidates
            .retain(|one| one.has_ipv6 || !matches!(one.selectors[0], Selector::DockerBridge(_)));
    }

    let (walker, anywhere) = (node.walker()?, Side::unnamed());
    let (mut plan, mut shut, mut first) = (Plan::new(&walker), Vec::new(), None);
    for Candidate { selectors, sides, .. } in &candidates {
        let stop = |family: Family| {
            // A reply is left out for IPv4, whose rules may let it in by the uplink's name.
            let counts: fn(&Stop) -> bool = if family == Family::Ip { |_| false } else { |_| true };
            flows::connection(&walker, family, &sides[family as usize], &anywhere, counts)
        };
        if let (None, Some(stop)) =
            (stop(Family::Ip), stop(Family::Ip6).filter(|stop| !stop.is_aimed))
        {
            plan.add(Family::Ip6, &sides[Family::Ip6 as usize], &anywhere, selectors);
            first = first.or(Some(stop));
            shut.extend(selectors.iter().map(|selector| match selector {
                Selector::Interface(name) | Selector::DockerBridge(name) => &name[..],
                Selector::PodRange => b"pods",
            }));
        }
    }
    Ok(match first {
        None => Finding::ok("forwarded IPv6 is treated like IPv4"),
        Some(stop) => plan.write(Finding::warn(format!(
            "IPv6 from {} meets {stop}, without the accept rules that IPv4 has",
            words::list(shut)
        ))),
    })
}

fn candidates(node: &Node) -> Probed<Vec<Candidate>> {
    let mut all = Vec::new();
    let networks = node.networks()?;
    for network in networks {
        let members = Vec::from_iter(&network.members);
        let has_ipv6 = node.has_ipv6(network)?;
        all.push(Candidate {
            selectors: network.selectors(),
            sides: Family::BOTH.map(|family| Side::new(&members, family)),
            has_ipv6,
        });
    }
    // Then those that IPv4's rules provide for, though they have no interface yet.
    let lacks_pods =
        node.is_kubernetes()? && networks.iter().all(|network| network.kind != Kind::Pods);
    for table in
        node.all_tables()?.iter().filter(|table| table.sees(Family::Ip) && table.name != b"nat")
    {
        for rule in
            table.rules().filter(|rule| rule.verdict == Verdict::Accept || rule.target().is_some())
        {
            let name = rule.asks(Field::Input).first().map(|span| span.to_pattern());
            let (selector, side) = match name {
                Some(name) if owners::is_docker_bridge(&name) => {
                    (Selector::DockerBridge(name.clone()), Side::named(&name))
                }
                Some(name) if owners::is_pod_bridge(&name) => {
                    (Selector::Interface(name.clone()), Side::named(&name))
                }
                None if lacks_pods && !rule.asks(Field::Source).is_empty() => {
                    (Selector::PodRange, Side::unnamed())
                }
                _ => continue,
            };
            if all.iter().all(|known| !known.selectors.contains(&selector)) {
                all.push(Candidate {
                    selectors: vec![selector],
                    sides: [side.clone(), side],
                    has_ipv6: false,
                });
            }
        }
    }
    Ok(all)
}
