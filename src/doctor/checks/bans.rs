//! `bans`: a jail of fail2ban's that cannot act. It bans in INPUT, and a published port is forwarded.

use crate::doctor::connections::{Goal, Judge, published_ports};
use crate::doctor::owners::fail2ban::{self, Jail};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::Family;
use crate::ruleset::protocol_name;
use crate::walk::Verdict;

pub fn check(node: &Node) -> Result<Finding> {
    let judge = Judge::new(node)?;
    let mut has_jail = false;
    let mut idle = Vec::new();
    for family in Family::BOTH {
        let jails = fail2ban::jails(&judge.walker, family);
        if jails.is_empty() {
            continue;
        }
        has_jail = true;
        let mut ports = published_ports(node, &judge.walker, family)?;
        ports.retain(|requirement| requirement.goal == Goal::Published);
        for sample in ports.iter().flat_map(|port| &port.cases).flat_map(|case| &case.samples) {
            let port = sample.destination.port();
            let guards = |jail: &&Jail| jail.guards(sample.protocol, port);
            for jail in jails.iter().filter(guards).take_while(|_| !judge.is_exhausted()) {
                let walk = judge.walk(sample);
                let is_met = walk.entered.iter().any(|&place| jail.is_in(&judge.walker, place));
                let protocol = protocol_name(sample.protocol);
                let about = format!("{} for the port {port}/{protocol}", jail.name());
                if walk.verdict == Verdict::Accept && !is_met && !idle.contains(&about) {
                    idle.push(about);
                }
            }
        }
    }
    if idle.is_empty() {
        return Ok(match has_jail {
            true if judge.is_exhausted() => Finding::unknown("there are too many published ports"),
            true => Finding::ok("no published port goes past a jail of fail2ban's"),
            false => Finding::skip("fail2ban has no jail for a port"),
        });
    }
    let summary = format!(
        "a published port is forwarded and never meets INPUT, so fail2ban's bans do nothing in {}",
        words::some_of(idle)
    );
    Ok(Finding::warn(summary).with(fail2ban::move_jail(node.runs_docker()?)))
}
