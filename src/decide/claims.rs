//! Step 3: how long calls keep going to the backend that earlier ones were sent to.

use super::{Decision, Doubt, Evidence, Reason, guess};
use crate::model::claim::Confidence::{Guess, Inferred, Observed};
use crate::model::claim::{Claim, Source};
use crate::netfilter::Probed;

/// How many seconds a claim outlasts its backend's rules, so that a client's own `-F` does not
/// move the client.
pub const GRACE: u64 = 60;

/// The decision to stay with `claim`, or `None` if it has ended.
pub fn follow(host: &impl Evidence, claim: Claim) -> Probed<Option<Decision>> {
    let Claim { backend, source, confidence } = claim;
    let other = backend.other();
    let host_has_moved =
        || -> Probed<bool> { Ok(host.host_link()? == Some(other) && !host.is_empty(other)?) };
    let lasts: Probed<bool> = match source {
        // It lasts for the boot, which bridges a firewall reload. The first test is the cheapest.
        Source::Kubelet | Source::Unsearched => {
            Ok(host.tables(other)?.is_empty() || !host.is_empty(backend)? || !host_has_moved()?)
        }
        _ if !host.is_empty(backend)? => {
            // A guess that broke a tie is still one while both backends hold rules.
            let is_tie = source != Source::Guess && confidence == Guess && !host.is_empty(other)?;
            let confidence = if is_tie { Guess } else { Inferred };
            let renewed =
                Claim { backend, source: Source::Rules { seen: host.now()? }, confidence };
            return Ok(Some(Decision { claim: Some(renewed), ..recall(renewed) }));
        }
        Source::Rules { seen } => Ok(host.now()?.abs_diff(seen) <= GRACE && !host_has_moved()?),
        Source::Guess => Ok(host.is_empty(other)? && guess::caller_can_use(host, backend)?),
    };
    Ok(lasts?.then(|| recall(claim)))
}

/// The decision that a claim stands for. Being cached never raises its confidence.
pub fn recall(Claim { backend, source, confidence }: Claim) -> Decision {
    let doubt = (source == Source::Kubelet && confidence < Observed).then_some(Doubt::CachedDoubt);
    Decision { doubt, ..Decision::new(backend, Reason::Remembered, confidence.min(Inferred)) }
}
