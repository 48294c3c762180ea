//! A UDP sender that never pauses keeps its entry, and with it the translation from before a change.

use super::{Explanation, Tried};
use crate::capture::network::attempts::{Attempt, Progress};
use crate::doctor::Fix;
use crate::doctor::owners::docker;
use crate::ruleset::Effect;
use crate::walk::{UDP, Verdict};

/// A sender that goes on keeps its entry's idle time under this.
const SECONDS_IN_USE: u64 = 20;

/// One question and its answer are over, however young their entry is.
pub fn is_in_use(attempt: &Attempt) -> bool {
    attempt.protocol == UDP
        && attempt.idle < SECONDS_IN_USE
        && (attempt.progress != Progress::Answered || attempt.is_stream)
}

pub(super) fn explanation(tried: &Tried) -> Option<Explanation> {
    let Tried { judge, attempt, walk, .. } = tried;
    if !is_in_use(attempt) || walk.verdict != Verdict::Accept || attempt.is_translated_as(walk) {
        return None;
    }
    let effect = effect(tried)?;
    // A service has other endpoints, and a translation may have a range of addresses.
    let ways = judge.walker.walk_every_way(&tried.sample);
    judge.spend(ways.iter().map(|way| way.work).sum());
    let (address, port) = (attempt.asked.ip(), attempt.asked.port());
    (!ways.iter().any(|way| attempt.is_translated_as(way))).then(|| Explanation {
        reason: format!("an old entry in conntrack keeps it {effect}"),
        fix: Fix::new()
            .note("This deletes the entries for that port, so that the rules decide anew:")
            .suggest([format!("conntrack -D -p udp --orig-dst {address} --orig-port-dst {port}")]),
    })
}

/// What the entry does to the connection, if that is harmful.
fn effect(Tried { judge, attempt, walk, home, .. }: &Tried) -> Option<String> {
    let &&Attempt { progress, client, asked, server, new_source, .. } = attempt;
    let topology = judge.walker.topology;
    let is_unanswered = progress != Progress::Answered;
    let now = walk.server(asked);
    let is_dockers =
        walk.rule_with(Effect::Dnat).is_some_and(|at| docker::publishes(at.table, at.chain));
    if server == now {
        let is_lost =
            is_unanswered || new_source.is_some_and(|old| !topology.routing.is_local(old));
        let old = new_source.unwrap_or(client.ip());
        (is_lost && home.is_some())
            .then(|| format!("leaving from {old}, as the rules no longer do"))
    } else if server == asked {
        let has_proxy = is_dockers && judge.node.daemons.docker_has_proxy();
        (is_unanswered && !has_proxy).then(|| format!("from its translation to {now}"))
    } else {
        let is_gone =
            judge.walker.link_to(server.ip()).is_some_and(|link| topology.lacks(link, server.ip()));
        let is_replaced = is_dockers && server.ip() != now.ip();
        // With no translation left, nothing would take it.
        (now != asked && (is_gone || is_replaced))
            .then(|| format!("going to {server}, and not to {now}"))
    }
}
