//! The connections that conntrack has lately seen fail.
//!
//! Rules alone do not tell which servers the containers need, nor whether the network routes a reply back.
//! A connection that was tried tells both. One is a warning only if something on this host explains it.

mod silence;

use std::collections::HashSet;
use std::net::IpAddr;

use super::{Judge, policy, trace_command};
use crate::capture::Captured;
use crate::capture::network::attempts::{self, Attempt, Progress};
use crate::doctor::owners::{self, DNS_PORT, docker};
use crate::doctor::{Finding, Fix};
use crate::ruleset::{Effect, End, Field, Interface, Place, Span, Test, family_of, protocol_name};
use crate::walk::{Cause, Connection, Leg, UDP, Verdict, Walk};

/// How many different connections are walked.
const MOST_WALKS: usize = 200;
const MOST_PROBLEMS: usize = 3;
/// A sender that goes on keeps its entry's idle time under this.
const SECONDS_IN_USE: u64 = 10;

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
    all: &'t [Attempt],
    attempt: &'t Attempt,
    sample: Connection<'a>,
    /// The link of its client, if that is a pod or a container.
    home: Option<&'a Interface>,
    walk: Walk<'a>,
}

pub fn problems(judge: &Judge) -> Captured<Vec<Finding>> {
    // BPF routes and translates in its own way.
    if judge.node.networks()?.iter().any(|network| network.may_bypass) {
        return Ok(Vec::new());
    }
    let all = attempts::recent(judge.node.machine)?;
    let mut seen = HashSet::new();
    let mut walks = 0;
    let mut fixes = Vec::new();
    let mut problems = Vec::new();
    for attempt in &all {
        if walks == MOST_WALKS || problems.len() == MOST_PROBLEMS || judge.is_exhausted() {
            break;
        }
        let Some(sample) = sample(judge, attempt) else { continue };
        let Attempt { progress, protocol, asked, server, new_source, .. } = *attempt;
        let input = sample.input.map(|link| link.index);
        if !seen.insert((progress, protocol, input, asked, server, new_source)) {
            continue;
        }
        walks += 1;
        let home = judge.home(attempt.client.ip());
        let tried = Tried { judge, all: &all, attempt, sample, home, walk: judge.walk(&sample) };
        let Some(Explanation { reason, fix }) = tried.explanation()? else { continue };
        if !fixes.contains(&fix) {
            fixes.push(fix.clone());
            let steps = format!("To see each step: {}", trace_command(&sample));
            problems.push(
                Finding::warn(format!("{}: {reason}", tried.subject())).note(steps).with(fix),
            );
        }
    }
    Ok(problems)
}

/// The attempt as a connection to walk, if a pod or a container has a part in it.
fn sample<'a>(judge: &Judge<'a>, attempt: &Attempt) -> Option<Connection<'a>> {
    let topology = judge.walker.topology;
    let &Attempt { protocol, client, asked, server, .. } = attempt;
    let home = judge.home(client.ip());
    // An entry for UDP may lack the translation that it should have.
    let may_be_translated = protocol == UDP && attempt.idle < SECONDS_IN_USE;
    let is_for_host = || topology.routing.is_local(asked.ip());
    if home.is_none() && server == asked && !(may_be_translated && is_for_host()) {
        return None;
    }
    // A visitor comes in by the interface whose address it asks for.
    let is_visitor = home.is_none() && !topology.routing.is_local(client.ip());
    let owner = |link: &&Interface| {
        is_visitor
            && link.has_default_route(family_of(client.ip()))
            && link.addresses.iter().any(|own| own.ip == asked.ip())
    };
    let input = home.or(topology.interfaces.iter().find(owner));
    Some(Connection { protocol, source: client, destination: asked, input, is_one_way: false })
}

impl Tried<'_, '_> {
    fn subject(&self) -> String {
        let &Attempt { progress, protocol, client, asked, .. } = self.attempt;
        let fate = match progress {
            Progress::Unanswered | Progress::HalfOpen => "has failed",
            Progress::Waiting | Progress::Answered => "cannot go on",
        };
        let protocol = protocol_name(protocol).to_uppercase();
        format!("a recent {protocol} connection from {} to {asked} {fate}", client.ip())
    }

    fn explanation(&self) -> Captured<Option<Explanation>> {
        let Attempt { progress, protocol, asked, .. } = *self.attempt;
        let has_failed = matches!(progress, Progress::Unanswered | Progress::HalfOpen);
        // Conntrack sees an answer before any filter does.
        let needs_reply = has_failed || protocol == UDP && asked.port() == DNS_PORT;
        if let Some(stale) = self.stale_entry()? {
            return Ok(Some(stale));
        }
        Ok(match (self.walk.verdict, self.walk.cause) {
            _ if self.was_outside() => Some(self.hidden_server()),
            (Verdict::Drop, Cause::NoRoute) if progress == Progress::Answered => {
                Some(Explanation::new(
                    format!("it was answered, and now {}", self.walk.reason),
                    "A route has gone. See `ip route`, and whatever sets it up.",
                ))
            }
            _ if !self.is_translated_as_before(&self.walk) => None,
            (Verdict::Accept, _) if has_failed => silence::explanation(self)?,
            (Verdict::Drop, _) if needs_reply => self.loss(),
            _ => None,
        })
    }

    fn is_translated_as_before(&self, walk: &Walk) -> bool {
        let new_source = walk.translated[End::Source as usize].map(|source| source.ip());
        walk.server(self.attempt.asked) == self.attempt.server
            && new_source.filter(|&ip| ip != self.attempt.client.ip()) == self.attempt.new_source
    }

    /// The entry shows that the first packet has passed the rules, so only a later death counts.
    fn loss(&self) -> Option<Explanation> {
        let Self { walk, .. } = self;
        let reason = &walk.reason;
        let is_request = walk.leg() == Leg::Request;
        match (walk.cause, walk.place()) {
            (Cause::Rule, _) if is_request => None,
            (Cause::Rule, Some(drop))
                if self.home.is_some() && docker::is_guard(drop, walk.family) =>
            {
                Some(silence::not_masqueraded(self))
            }
            (Cause::Rule, Some(drop)) => (!self.is_ban(drop)).then(|| {
                let advice = "Accept the packets of established connections ahead of that drop.";
                Explanation::new(format!("{reason} drops its later packets"), advice)
            }),
            (Cause::NoCarrier, _) if self.judge.home(self.attempt.server.ip()).is_none() => {
                Some(Explanation::new(reason.clone(), "Bring that link up, or remove its routes."))
            }
            (Cause::Routing | Cause::NoRoute | Cause::Untranslated, _) if !is_request => {
                let advice = "See `ip route show table all`, `ip rule`, and the link's rp_filter.";
                Some(Explanation::new(format!("its reply dies: {reason}"), advice))
            }
            _ => None,
        }
    }

    /// Whether a drop is a network policy's, or for a party that an operator wants nothing to do with.
    fn is_ban(&self, drop: Place) -> bool {
        let far =
            if self.home.is_some() { self.attempt.server.ip() } else { self.attempt.client.ip() };
        let is_near = is_private(far)
            || self.judge.walker.route_to(far).is_some_and(|route| !route.is_default());
        let is_range_of_ours = |span: &Span| is_near && *span != Span::host(far);
        let names_party = |(test, is_negated): (&Test, bool)| {
            let is_address = |field| matches!(field, Field::Source | Field::Destination);
            let spans = [test.spans(Field::Source), test.spans(Field::Destination)].concat();
            let is_list =
                spans.is_empty() && test.reads(&is_address) || matches!(test, Test::Recent(_));
            !is_negated
                && (is_list || spans.iter().any(|span| span.has(far) && !is_range_of_ours(span)))
        };
        let is_between_members = self.judge.home(far).is_some();
        owners::is_policy(drop.table, drop.chain, true)
            || is_between_members && policy::is_aimed(&self.walk)
            || self.walk.stack().any(|at| at.has(|rule| rule.tests().any(names_party)))
    }

    /// Whether its server has answered from outside, at an address that now leads to nothing on this host.
    fn was_outside(&self) -> bool {
        let topology = self.judge.walker.topology;
        let &Attempt { progress, protocol, asked, server, new_source, .. } = self.attempt;
        let is_inner = |link: &Interface| link.is_bridge() && topology.lacks(link, server.ip());
        let is_unserved = || self.judge.node.is_listening(protocol, server) == Ok(false);
        let has_left_by_uplink = new_source.is_some_and(|source| {
            let mut uplinks =
                topology.interfaces.iter().filter(|link| link.has_default_route(self.walk.family));
            uplinks.any(|link| link.addresses.iter().any(|own| own.ip == source))
        });
        progress == Progress::Answered
            && asked == server
            && has_left_by_uplink
            && self.walk.translated[End::Destination as usize].is_none()
            && match topology.routing.is_local(server.ip()) {
                true => is_unserved(),
                false => self.judge.walker.link_to(server.ip()).is_some_and(is_inner),
            }
    }

    fn hidden_server(&self) -> Explanation {
        let server = self.attempt.server.ip();
        let topology = self.judge.walker.topology;
        let place = match self
            .judge
            .walker
            .link_to(server)
            .filter(|_| !topology.routing.is_local(server))
        {
            Some(bridge) => format!("the subnet of {bridge} hides it"),
            None => "this host takes that address for its own".into(),
        };
        Explanation::new(
            format!("the server has answered from outside, and now {place}"),
            "Use another address here, or another subnet.",
        )
    }

    /// A UDP sender that never pauses keeps its entry, and with it the translation from before a change.
    fn stale_entry(&self) -> Captured<Option<Explanation>> {
        let Self { judge, attempt, walk, .. } = self;
        let &&Attempt { progress, protocol, asked, server, new_source, idle, .. } = attempt;
        let is_in_use = protocol == UDP && idle < SECONDS_IN_USE;
        if !is_in_use || walk.verdict != Verdict::Accept || self.is_translated_as_before(walk) {
            return Ok(None);
        }
        let topology = judge.walker.topology;
        let is_gone =
            |ip: IpAddr| judge.walker.link_to(ip).is_some_and(|link| topology.lacks(link, ip));
        let is_unanswered = progress != Progress::Answered;
        let now = walk.server(asked);
        let is_dockers =
            walk.rule_with(Effect::Dnat).is_some_and(|at| docker::publishes(at.table, at.chain));
        let what = if server == asked && now != asked {
            let has_proxy = is_dockers && judge.node.daemons.docker_has_proxy();
            (is_unanswered && !has_proxy).then(|| format!("from its translation to {now}"))
        } else if server != now {
            // A service's other endpoints are as good as this one.
            let is_replaced = is_dockers && server.ip() != now.ip();
            (is_gone(server.ip()) || is_replaced)
                .then(|| format!("going to {server}, and not to {now}"))
        } else {
            let is_lost = new_source.map_or(is_unanswered, |source| {
                !topology.routing.is_local(source) || is_unanswered && !walk.has_other_endpoints()
            });
            let old = new_source.unwrap_or(attempt.client.ip());
            (is_lost && self.home.is_some())
                .then(|| format!("leaving from {old}, as the rules no longer do"))
        };
        let deletion = format!(
            "conntrack -D -p udp --orig-dst {} --orig-port-dst {}",
            asked.ip(),
            asked.port()
        );
        Ok(what.map(|what| Explanation {
            reason: format!("an old entry in conntrack keeps it {what}"),
            fix: Fix::new()
                .note("This deletes the entries for that port, so that the rules decide anew:")
                .suggest([deletion]),
        }))
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
