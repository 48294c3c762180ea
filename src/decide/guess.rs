//! The last steps of the detection order, for a namespace whose rules say nothing.

use super::{Decision, Evidence, Reason};
use crate::backend::Backend::{self, Legacy, Nft};
use crate::error::{ProbeError, Probed};

pub fn guess(host: &impl Evidence) -> Probed<Decision> {
    guess_with(host, |answer, _| answer)
}

/// A guess in which a question that fails counts as giving no sign.
pub fn guess_blind(host: &impl Evidence) -> Probed<Decision> {
    guess_with(host, |answer, no_sign| match answer {
        Err(ProbeError::NoHostRoot(_)) => answer,
        _ => answer.or(Ok(no_sign)),
    })
}

fn guess_with(
    host: &impl Evidence,
    ask: fn(Probed<bool>, bool) -> Probed<bool>,
) -> Probed<Decision> {
    // With neither binary nothing can run, but `detect` should still describe the host.
    let in_image = |backend: Backend| -> Probed<bool> {
        Ok(ask(host.image_has(backend), true)? || !ask(host.image_has(backend.other()), true)?)
    };
    let in_kernel = |backend: Backend| ask(host.kernel_has(backend), true);
    let usable =
        |backend: Backend| -> Probed<bool> { Ok(in_image(backend)? && in_kernel(backend)?) };

    for backend in Backend::BOTH {
        if ask(host.host_link().map(|link| link == Some(backend)), false)? && usable(backend)? {
            return Ok(Decision::new(backend, Reason::HostLink));
        }
    }
    Ok(if ask(host.firewalld_flushed_legacy(), false)? && usable(Legacy)? {
        Decision::new(Legacy, Reason::Firewalld)
    } else if ask(host.only_legacy_modules(), false)? && usable(Legacy)? {
        Decision::new(Legacy, Reason::Kernel)
    } else if !in_image(Nft)? {
        Decision::new(Legacy, Reason::Default)
    } else if in_image(Legacy)? && !in_kernel(Nft)? {
        Decision::new(Legacy, Reason::Kernel)
    } else {
        Decision::new(Nft, Reason::Default)
    })
}
