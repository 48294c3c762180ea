//! The connections that conntrack has lately seen fail.
//!
//! Rules alone do not tell which servers the containers need, nor whether the network routes a reply back.
//! A connection that was tried tells both. One is a warning only if something on this host explains it:
//! an old entry (`stale`), a death that a walk shows (`loss`), or a way on which nothing is answered (`silence`).

mod history;
mod loss;
mod silence;
mod stale;

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use super::{Judge, trace_command};
use crate::capture::Captured;
use crate::capture::network::attempts::{self, Attempt, Progress};
use crate::doctor::{Coverage, Finding, Fix, words};
use crate::ruleset::{Interface, Span, family_of, link_names, number, protocol_name};
use crate::walk::{Connection, Verdict, Walk};
use history::History;

/// How many entries are looked at, and how many different connections among them are walked.
const MOST_ATTEMPTS: usize = 5000;
const MOST_WALKS: usize = 200;
const MOST_PROBLEMS: usize = 3;

/// What explains a failure.
struct Explanation {
    /// A clause.
    reason: String,
    fix: Fix,
}

impl Explanation {
    fn new(reason: String, advice: &str) -> Self {
        Self { reason, fix: Fix::new().note(advice) }
    }
}

/// One connection that was tried, and how it would fare now.
struct Tried<'t, 'a> {
    judge: &'t Judge<'a>,
    history: &'t History<'t, 'a>,
    attempt: &'t Attempt,
    sample: Connection<'a>,
    /// The link of its client, if that is a pod, a container or another machine that this host is the router of.
    home: Option<&'a Interface>,
    walk: Walk<'a>,
}

/// The failures that nothing here explains go into `coverage`.
pub fn problems(judge: &Judge, coverage: &mut Coverage) -> Captured<Vec<Finding>> {
    // BPF routes and translates in its own way.
    if judge.node.networks()?.iter().any(|network| network.may_bypass) {
        return Ok(Vec::new());
    }
    let all = attempts::recent(judge.node.machine)?;
    let history = &History::new(judge, &all);
    let mut walked = HashSet::new();
    let mut fixes = Vec::new();
    let mut problems = Vec::new();
    let mut unexplained = BTreeSet::new();
    for attempt in all.iter().take(MOST_ATTEMPTS) {
        if walked.len() == MOST_WALKS || problems.len() == MOST_PROBLEMS || judge.is_exhausted() {
            break;
        }
        let &Attempt { progress, protocol, client, asked, server, new_source, .. } = attempt;
        let home = judge.home(client.ip()).or_else(|| guests_link(judge, attempt));
        // A visitor's entry counts if it is translated, or should have been.
        let counts = home.is_some() || server != asked || stale::is_in_use(attempt);
        let kind = (progress, protocol, home.map(|link| link.index), asked, server, new_source);
        if !counts || !walked.insert(kind) {
            continue;
        }
        let input = home.or_else(|| entrance(judge, attempt));
        let sample =
            Connection { protocol, source: client, destination: asked, input, is_one_way: false };
        let tried = Tried { judge, history, attempt, sample, home, walk: judge.walk(&sample) };
        let Some(Explanation { reason, fix }) = tried.explanation()? else {
            let is_open = progress == Progress::Unanswered && home.is_some() && tried.is_silent();
            unexplained.extend(is_open.then(|| format!("{} to {asked}", client.ip())));
            continue;
        };
        if !fixes.contains(&fix) {
            fixes.push(fix.clone());
            let steps = format!("To see each step: {}", trace_command(&sample));
            problems.push(
                Finding::warn(format!("{}: {reason}", tried.subject())).note(steps).with(fix),
            );
        }
    }
    if !unexplained.is_empty() {
        let connections = words::some_of(unexplained);
        coverage.leave_out(format!("why recent connections left and got no answer: {connections}"));
    }
    Ok(problems)
}

/// The link of a virtual machine, a LAN or a VPN's peer, for a connection of theirs that has failed outside.
fn guests_link<'a>(judge: &Judge<'a>, attempt: &Attempt) -> Option<&'a Interface> {
    let &Attempt { progress, client, asked, server, .. } = attempt;
    let topology = judge.walker.topology;
    let is_its = |link: &&Interface| {
        link.is_in_subnet(client.ip())
            && !link.has_address(client.ip())
            && !link.has_default_route(family_of(client.ip()))
            && !link_names::is_overlay(link)
    };
    let is_outward = progress == Progress::Unanswered && asked == server && !is_private(asked.ip());
    topology.interfaces.iter().filter(|_| is_outward).find(is_its)
}

/// A visitor comes in by the uplink whose address it asks for.
fn entrance<'a>(
    judge: &Judge<'a>,
    &Attempt { client, asked, .. }: &Attempt,
) -> Option<&'a Interface> {
    let topology = judge.walker.topology;
    let is_asked = |link: &&Interface| {
        link.has_address(asked.ip()) && link.has_default_route(family_of(asked.ip()))
    };
    topology.interfaces.iter().find(is_asked).filter(|_| !topology.routing.is_local(client.ip()))
}

impl Tried<'_, '_> {
    fn subject(&self) -> String {
        let &Attempt { protocol, client, asked, .. } = self.attempt;
        let fate = if self.attempt.has_failed() { "has failed" } else { "cannot go on" };
        let protocol = protocol_name(protocol).to_uppercase();
        format!("a recent {protocol} connection from {} to {asked} {fate}", client.ip())
    }

    fn explanation(&self) -> Captured<Option<Explanation>> {
        let found = stale::explanation(self).or_else(|| loss::explanation(self));
        if found.is_none() && self.is_silent() { silence::explanation(self) } else { Ok(found) }
    }

    /// Whether it has failed, though this host lets it pass.
    fn is_silent(&self) -> bool {
        self.walk.verdict == Verdict::Accept
            && self.attempt.has_failed()
            && self.attempt.is_translated_as(&self.walk)
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // 100.64.0.0/10 is for networks behind a provider's NAT.
        IpAddr::V4(own) => own.is_private() || Span::around(number(&[100, 64]), 10).has(address),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
