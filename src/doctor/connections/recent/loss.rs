//! A connection whose death a walk shows. Its entry proves that its first packet has passed the rules, so
//! a rule that drops it now is newer, and may be meant.

use super::{Explanation, Tried, is_private, silence};
use crate::capture::network::attempts::{Attempt, Progress};
use crate::doctor::connections::policy;
use crate::doctor::owners::{self, docker};
use crate::ruleset::{End, Field, Interface, Place, Span, Test};
use crate::walk::{Cause, Leg, Verdict};

pub(super) fn explanation(tried: &Tried) -> Option<Explanation> {
    let Tried { judge, attempt, walk, home, .. } = tried;
    if let Some(lost) = lost_server(tried).filter(|_| attempt.progress == Progress::Answered) {
        return Some(lost);
    }
    // Conntrack sees an answer before any filter does.
    let may_have_failed = attempt.has_failed() || attempt.is_dns();
    if walk.verdict != Verdict::Drop || !may_have_failed || !attempt.is_translated_as(walk) {
        return None;
    }
    let reason = &walk.reason;
    let is_request = walk.leg() == Leg::Request;
    match (walk.cause, walk.place()) {
        (Cause::Rule, _) if is_request => None,
        (Cause::Rule, Some(drop)) if home.is_some() && docker::is_guard(drop, walk.family) => {
            Some(silence::not_masqueraded(tried))
        }
        (Cause::Rule, Some(drop)) => (!is_ban(tried, drop)).then(|| {
            let advice = "Narrow that drop, or accept these packets ahead of it.";
            Explanation::new(format!("{reason} drops its later packets"), advice)
        }),
        (Cause::NoCarrier, _) if judge.home(walk.packet.address(End::Destination)).is_none() => {
            Some(Explanation::new(reason.clone(), "Bring that link up, or remove its routes."))
        }
        // `bridge-netfilter` reports the replies that pass no hook.
        (Cause::Untranslated, _) if walk.links[0] == walk.links[1] => None,
        (Cause::Routing | Cause::NoRoute | Cause::Untranslated, _) if !is_request => {
            let advice = "See `ip route show table all`, `ip rule`, and the link's rp_filter.";
            Some(Explanation::new(format!("its reply dies: {reason}"), advice))
        }
        _ => None,
    }
}

/// Whether a drop is a network policy's, or for a party that an operator wants nothing to do with. A
/// whole range nearby is more likely a guard against spoofing.
fn is_ban(Tried { judge, attempt, walk, home, .. }: &Tried, drop: Place) -> bool {
    let far = if home.is_some() { attempt.server.ip() } else { attempt.client.ip() };
    let is_near =
        is_private(far) || judge.walker.route_to(far).is_some_and(|route| !route.is_default());
    let bans = |span: &Span| span.has(far) && (!is_near || *span == Span::host(far));
    let names_party = |(test, is_negated): (&Test, bool)| {
        let is_address = |field| matches!(field, Field::Source | Field::Destination);
        let spans = [test.spans(Field::Source), test.spans(Field::Destination)].concat();
        let is_list =
            spans.is_empty() && test.reads(&is_address) || matches!(test, Test::Recent(_));
        !is_negated && (is_list || spans.iter().any(bans))
    };
    owners::is_policy(drop.table, drop.chain, true)
        || judge.home(far).is_some() && policy::is_aimed(walk)
        || walk.stack().any(|at| at.has(|rule| rule.tests().any(names_party)))
}

/// For a server that has answered from outside: its route is gone, or now ends on this host.
fn lost_server(Tried { judge, attempt, walk, .. }: &Tried) -> Option<Explanation> {
    let &&Attempt { protocol, asked, server, new_source, .. } = attempt;
    if walk.cause == Cause::NoRoute && judge.home(server.ip()).is_none() {
        let advice = "A route has gone. See `ip route`, and whatever sets it up.";
        return Some(Explanation::new(format!("it was answered, and now {}", walk.reason), advice));
    }
    let topology = judge.walker.topology;
    let is_uplink = |link: &Interface| link.has_default_route(walk.family);
    let has_left = topology
        .interfaces
        .iter()
        .any(|link| is_uplink(link) && new_source.is_some_and(|own| link.has_address(own)));
    if !has_left || asked != server || walk.translated[End::Destination as usize].is_some() {
        return None;
    }
    let link = judge.walker.link_to(server.ip())?;
    let place = match topology.routing.local(server.ip()) {
        Some(own) => (judge.node.is_listening(protocol, server) == Ok(false))
            .then(|| format!("{link} has {} for its own", own.destination.to_prefix(own.family))),
        None => (!is_uplink(link)
            && link.is_in_subnet(server.ip())
            && topology.lacks(link, server.ip()))
        .then(|| format!("the subnet of {link} hides it")),
    };
    let reason = format!("the server has answered from outside, and now {}", place?);
    Some(Explanation::new(reason, "Use another address here, or another subnet."))
}
