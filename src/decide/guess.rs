//! The guess, for a namespace whose rules say nothing, and whether a backend works.

use super::{Decision, Evidence, Fact, Reason};
use crate::model::Backend::{Legacy, Nft};
use crate::model::Confidence::Guess;
use crate::model::{Backend, Family, Lack, TABLE_NAMES, Table};

/// The preferred backend, unless the other works better.
pub fn guess<H: Evidence>(host: &H) -> Fact<Decision, H> {
    let (preferred, reason) = match firewalld_flushed_legacy(host)? {
        true => (Legacy, Reason::Firewalld),
        false => preference_by_modules(host)?,
    };
    Ok(match cause_to_pass_over(host, preferred)? {
        None => Decision::new(preferred, reason, Guess),
        Some(lack) => passing_over(preferred, lack),
    })
}

/// Anything that uses iptables-nft soon loads `nft_compat`. A native firewall does not.
pub fn preference_by_modules<H: Evidence>(host: &H) -> Fact<(Backend, Reason), H> {
    let is_legacy = host.has_legacy_module()? && host.has_nft_compat()? == Some(false);
    Ok(if is_legacy { (Legacy, Reason::Kernel) } else { (Nft, Reason::Default) })
}

/// firewalld flushes every table of the iptables that the host has, and so registers all five.
/// Other programs' probes leave fewer.
fn firewalld_flushed_legacy<H: Evidence>(host: &H) -> Fact<bool, H> {
    let registered = host.tables(Legacy)?;
    Ok(TABLE_NAMES.iter().all(|name| registered.contains(&Table::new(Family::Ip, name)))
        && host.tables(Nft)?.is_empty()
        && host.has_firewalld()?)
}

/// The guess of the other backend, where `preferred` lacks something.
pub fn passing_over(preferred: Backend, lack: Lack) -> Decision {
    let is_due_to_the_kernel = preferred == Nft && lack != Lack::Binary;
    let reason = if is_due_to_the_kernel { Reason::Kernel } else { Reason::Default };
    Decision { passed_over: Some(lack), ..Decision::new(preferred.other(), reason, Guess) }
}

/// What `preferred` lacks, if the other backend lacks less. The other is tried only when `preferred`
/// lacks something, so a host whose backend works never has the other's modules loaded.
pub fn cause_to_pass_over<H: Evidence>(host: &H, preferred: Backend) -> Fact<Option<Lack>, H> {
    if has_only_binary(host, preferred)? {
        return Ok(None);
    }
    if has_only_binary(host, preferred.other())? {
        return Ok(Some(Lack::Binary));
    }
    let lacks = |backend| match host.caller_lacks(backend)? {
        None => host.kernel_lacks(backend),
        lack => Ok(lack),
    };
    let Some(lack) = lacks(preferred)? else { return Ok(None) };
    let does_better =
        lacks(preferred.other())?.is_none_or(|others| others.severity() < lack.severity());
    Ok(does_better.then_some(lack))
}

/// With neither binary nothing can run, but `detect` should still describe the host. So a missing
/// binary counts only where the other is there.
pub fn has_only_binary<H: Evidence>(host: &H, backend: Backend) -> Fact<bool, H> {
    Ok(!host.has_binary(backend.other())? && host.has_binary(backend)?)
}

/// Whether another caller's guess serves this caller too. That caller has tried the kernel already.
pub fn caller_can_use<H: Evidence>(host: &H, backend: Backend) -> Fact<bool, H> {
    Ok(!has_only_binary(host, backend.other())? && host.caller_lacks(backend)?.is_none())
}
