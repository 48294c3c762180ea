//! `ipv6-parity`: containers' IPv6 traffic is dropped on the way through, while IPv4 is let pass.
//!
//! `forward-path` follows the IPv6 that containers have. This also covers what they have yet to get.

use super::NO_CONTAINERS;
use crate::doctor::error::Result;
use crate::doctor::finding::Finding;
use crate::doctor::networks::Kind;
use crate::doctor::node::{Node, forwarding_sysctl};
use crate::doctor::path::flows;
use crate::doctor::path::packet::Side;
use crate::doctor::path::walk::Stop;
use crate::doctor::snapshot::condition::Field;
use crate::doctor::snapshot::ruleset::Verdict;
use crate::doctor::{owners, words};
use crate::model::tables::Family;
use crate::netfilter::Probed;

/// Containers whose two families are to be compared.
struct Candidate {
    kind: Kind,
    names: Vec<Vec<u8>>,
    /// For IPv4, and for IPv6.
    sides: [Side; 2],
    has_ipv6: bool,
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
    if candidates.iter().any(|one| one.has_ipv6) {
        candidates.retain(|one| one.has_ipv6 || one.kind != Kind::Docker);
    }

    let (walker, anywhere) = (node.walker()?, Side::unnamed());
    let (mut shut, mut first) = (Vec::new(), None);
    for Candidate { names, sides, .. } in &candidates {
        let stop = |family: Family| {
            // A reply is left out for IPv4, whose rules may let it in by the uplink's name.
            let counts: fn(&Stop) -> bool = if family == Family::Ip { |_| false } else { |_| true };
            flows::connection(&walker, family, &sides[family as usize], &anywhere, counts)
        };
        if let (None, Some(stop)) =
            (stop(Family::Ip), stop(Family::Ip6).filter(|stop| !stop.is_aimed))
        {
            first = first.or(Some(stop));
            shut.extend(names.iter().map(Vec::as_slice));
        }
    }
    Ok(match first {
        None => Finding::ok("forwarded IPv6 is treated like IPv4"),
        Some(stop) => Finding::warn(format!(
            "IPv6 from {} meets {stop}, without the accept rules that IPv4 has",
            words::list(shut)
        ))
        .note("Have whatever admits their IPv4 do the same for IPv6. Docker does so with \"ip6tables\": true in daemon.json.")
        .note("Accepting all of their IPv6 would join networks that IPv4 keeps apart."),
    })
}

fn candidates(node: &Node) -> Probed<Vec<Candidate>> {
    let mut all = Vec::new();
    let networks = node.networks()?;
    for network in networks {
        let members = Vec::from_iter(&network.members);
        let has_ipv6 = node.has_ipv6(network)?;
        all.push(Candidate {
            kind: network.kind,
            names: network.patterns.clone(),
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
            let (kind, side, name) = match name {
                Some(name) if owners::is_docker_bridge(&name) => {
                    (Kind::Docker, Side::named(&name), name)
                }
                Some(name) if owners::is_pod_bridge(&name) => {
                    (Kind::Pods, Side::named(&name), name)
                }
                None if lacks_pods && !rule.asks(Field::Source).is_empty() => {
                    (Kind::Pods, Side::unnamed(), b"pods".into())
                }
                _ => continue,
            };
            if all.iter().all(|known| !known.names.contains(&name)) {
                all.push(Candidate {
                    kind,
                    names: vec![name],
                    sides: [side.clone(), side],
                    has_ipv6: false,
                });
            }
        }
    }
    Ok(all)
}
