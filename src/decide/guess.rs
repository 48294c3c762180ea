//! Step 7: a guess, for a namespace whose rules say nothing.

use super::{Decision, Evidence, Reason};
use crate::model::backend::Backend;
use crate::model::backend::Backend::{Legacy, Nft};
use crate::model::claim::Confidence::Guess;
use crate::model::tables::{Family, Lack, TABLE_NAMES, Table};
use crate::netfilter::Probed;

/// The backend that the host shows signs of, unless only the other would work.
pub fn guess(host: &impl Evidence) -> Probed<Decision> {
    guess_with(host, false)
}

/// The same for a caller without privileges, to whom a probe that fails gives no sign.
pub fn guess_blind(host: &impl Evidence) -> Probed<Decision> {
    guess_with(host, true)
}

fn guess_with(host: &impl Evidence, is_blind: bool) -> Probed<Decision> {
    let (preferred, reason) = if let Some(backend) = or_no_sign(host.host_link(), is_blind)? {
        (backend, Reason::HostLink)
    } else if or_no_sign(firewalld_flushed_legacy(host), is_blind)? {
        (Legacy, Reason::Firewalld)
    } else if or_no_sign(only_legacy_modules(host), is_blind)? {
        (Legacy, Reason::Kernel)
    } else {
        (Nft, Reason::Default)
    };
    let passed_over = or_no_sign(cause_to_pass_over(host, preferred, is_blind), is_blind)?;
    let (backend, reason) = match (passed_over, preferred) {
        (None, _) => (preferred, reason),
        (Some(Lack::Binary), _) | (Some(_), Legacy) => (preferred.other(), Reason::Default),
        (Some(_), Nft) => (Legacy, Reason::Kernel),
    };
    Ok(Decision { passed_over, ..Decision::new(backend, reason, Guess) })
}

fn or_no_sign<T: Default>(answer: Probed<T>, is_blind: bool) -> Probed<T> {
    match answer {
        Err(error) if is_blind && error.is_failed_probe() => Ok(T::default()),
        answer => answer,
    }
}

/// firewalld flushes every table of the iptables that the host has, and so registers all five.
/// Other programs' probes leave fewer.
fn firewalld_flushed_legacy(host: &impl Evidence) -> Probed<bool> {
    let registered = host.tables(Legacy)?;
    Ok(TABLE_NAMES.iter().all(|name| registered.contains(&Table::new(Family::Ip, name)))
        && host.tables(Nft)?.is_empty()
        && host.has_firewalld()?)
}

/// Anything that uses iptables-nft soon loads `nft_compat`. A native firewall does not.
fn only_legacy_modules(host: &impl Evidence) -> Probed<bool> {
    Ok(host.has_legacy_module()? && host.has_nft_compat()? == Some(false))
}

/// What `preferred` lacks, if the other backend would do better. The other is tried only then, so
/// that a host whose backend works never has the other's modules loaded.
fn cause_to_pass_over(
    host: &impl Evidence,
    preferred: Backend,
    is_blind: bool,
) -> Probed<Option<Lack>> {
    match (host.has_binary(preferred)?, host.has_binary(preferred.other())?) {
        (true, false) => return Ok(None),
        (false, true) => return Ok(Some(Lack::Binary)),
        // With neither binary nothing can run, but `detect` should still describe the host.
        _ => {}
    }
    let Some(lack) = host.trial(preferred)? else { return Ok(None) };
    // A caller that can write no rule at all wants to hear of the host's backend.
    if is_blind && lack == Lack::NetRaw {
        return Ok(None);
    }
    let others = or_no_sign(host.trial(preferred.other()), is_blind)?;
    // Half a backend still serves a caller that needs no nat.
    let does_better = others.is_none_or(|others| lack.is_total() && !others.is_total());
    Ok(does_better.then_some(lack))
}

/// Whether a guess that another caller made would serve this one. The kernel was tried then.
pub fn caller_can_use(host: &impl Evidence, backend: Backend) -> Probed<bool> {
    Ok((backend == Nft || host.has_net_raw() || !host.may_write_rules())
        && (host.has_binary(backend)? || !host.has_binary(backend.other())?))
}
