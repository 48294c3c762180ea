//! Steps 4 to 6: what the rules say where kubelet has no chains.

use super::{Decision, Evidence, Reason, doubt_of_view, more};
use crate::model::backend::Backend;
use crate::model::backend::Backend::{Legacy, Nft};
use crate::model::claim::Confidence::{Inferred, Observed};
use crate::netfilter::Probed;

/// `None` if both backends are empty, or tie.
pub fn weigh(host: &impl Evidence) -> Probed<Option<Decision>> {
    let (backend, reason, is_clear) = match (host.is_empty(Legacy)?, host.is_empty(Nft)?) {
        (true, true) => return Ok(None),
        // An empty backend has no daemon and loses the count, so the other wins unread.
        (true, false) => (Nft, Reason::RuleCount, true),
        (false, true) => (Legacy, Reason::RuleCount, true),
        (false, false) => {
            if let Some(backend) = more(host.has_daemon(Legacy)?, host.has_daemon(Nft)?) {
                (backend, Reason::HostDaemon, true)
            } else if let Some(backend) = host.host_link()? {
                (backend, Reason::HostLink, false)
            } else if let Some(backend) = count(host)? {
                (backend, Reason::RuleCount, false)
            } else {
                return Ok(None);
            }
        }
    };
    let doubt = doubt_of_view(host)?;
    let link_agrees = || host.host_link().is_ok_and(|link| link != Some(backend.other()));
    let confidence = if is_clear && doubt.is_none() && link_agrees() { Observed } else { Inferred };
    Ok(Some(Decision { doubt, ..Decision::new(backend, reason, confidence) }))
}

/// The backend with more rules or, if neither has any, more chains. It reads no more than it
/// takes to know the winner.
fn count(host: &impl Evidence) -> Probed<Option<Backend>> {
    let nft = host.rule_bounds(Nft)?;
    if nft.least > host.rule_bounds(Legacy)?.most {
        return Ok(Some(Nft));
    }
    let legacy = host.count_rules(Legacy, nft.most)?;
    Ok(if legacy > nft.most {
        Some(Legacy)
    } else if legacy < nft.least {
        Some(Nft)
    } else {
        match more(legacy, host.count_rules(Nft, legacy)?) {
            None if legacy == 0 => more(host.user_chains(Legacy)?, host.user_chains(Nft)?),
            winner => winner,
        }
    })
}
