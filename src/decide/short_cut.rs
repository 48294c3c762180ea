//! Ways to know the backend without reading a legacy table, which costs its whole size.
//! A property test holds each of them to the plain detection order.

use super::{Decision, Evidence, Reason, Remembered, guess, more};
use crate::backend::Backend::{Legacy, Nft};
use crate::error::Probed;

/// If kubelet was last seen in legacy and is not in nft now, then either its chains or the cache
/// say legacy.
pub fn kubelet_stays_in_legacy(host: &impl Evidence, chains_in_nft: usize) -> bool {
    chains_in_nft == 0 && host.remembered() == Ok(Some(Remembered::Kubelet(Legacy)))
}

/// The decision, where the daemons' chains cannot change it. Kubelet has been ruled out.
pub fn past_the_daemons(
    host: &impl Evidence,
    cache: Option<Remembered>,
) -> Probed<Option<Decision>> {
    match cache {
        // Only a daemon in the other backend alone overrules the cache.
        Some(Remembered::Rules(backend)) => {
            let stands = match backend {
                Legacy => !host.has_daemon(Nft)?,
                Nft => host.has_daemon(Nft)?,
            };
            Ok(stands.then(|| Decision::new(backend, Reason::Remembered)))
        }
        Some(Remembered::Tie(stamp)) if stamp == host.stamp()? => guess::guess(host).map(Some),
        // An empty backend has no daemon and loses the count.
        _ => {
            let in_use = more(!host.is_empty(Legacy)?, !host.is_empty(Nft)?);
            Ok(in_use.map(|backend| Decision::new(backend, Reason::RuleCount)))
        }
    }
}
