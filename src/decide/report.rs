//! The decision as it is shown to people, and as `pin` and `doctor` need it.

use super::{Decision, Evidence, Reason, decide, decide_heeding, kubelet};
use crate::model::claim::Source;
use crate::netfilter::Probed;

/// Where the next call goes, and the first step that says so.
pub fn next_call(host: &impl Evidence) -> Probed<Decision> {
    decide(host).map(|decision| name_first_step(host, decision))
}

/// Where the host's rules point, whichever way earlier calls went. Kubelet's cached answer still
/// counts, since a firewall reload removes its chains for up to a minute.
pub fn live(host: &impl Evidence) -> Probed<Decision> {
    let decision = decide_heeding(host, |claim| claim.source == Source::Kubelet)?;
    Ok(Decision { claim: None, ..name_first_step(host, decision) })
}

/// `decide` does not read a table that cannot change its answer, so an earlier step than the one
/// that it names may agree with it. This finds that step. The backend and the claim stay as they are.
fn name_first_step(host: &impl Evidence, decision: Decision) -> Decision {
    if matches!(decision.reason, Reason::Forced | Reason::Kubelet) {
        return decision;
    }
    let backend = decision.backend;
    match kubelet(host) {
        Ok(Some(Decision { backend: found, reason, confidence, doubt, .. }))
            if found == backend =>
        {
            Decision { reason, confidence, doubt, ..decision }
        }
        _ if decision.reason == Reason::RuleCount
            && host.has_daemon(backend.other()) == Ok(false)
            && host.has_daemon(backend) == Ok(true) =>
        {
            Decision { reason: Reason::HostDaemon, ..decision }
        }
        _ => decision,
    }
}
