//! When a probe may leave a trace in the kernel. Other programs choose their backend by the
//! modules that are loaded and the tables that are registered.

use super::Evidence;
use crate::model::backend::Backend::{Legacy, Nft};
use crate::netfilter::Probed;

/// Whether a caller that cannot list the legacy tables reads them by name, which registers them.
/// It does not where a marker chain shows that the host uses nft, and nothing points to legacy.
pub fn may_read_hidden_tables(host: &impl Evidence) -> Probed<bool> {
    Ok(host.cached()?.is_some_and(|claim| claim.backend == Legacy)
        || host.host_link() == Ok(Some(Legacy))
        || host.kubelet_chains(Nft)? == 0 && !host.has_daemon(Nft)?)
}

/// Whether nf_tables may be asked at the risk of loading it. That is harmless if nothing points to
/// legacy, because nft will then win and the real binary will load it.
pub fn may_load_nft(host: &impl Evidence) -> Probed<bool> {
    let legacy_may_win = host.forced() == Some(Legacy)
        || host.legacy_is_hidden()?
        || !host.tables(Legacy)?.is_empty()
        || host.cached()?.is_some_and(|claim| claim.backend == Legacy)
        || host.has_legacy_module()?
        || host.host_link() == Ok(Some(Legacy))
        || !host.has_binary(Nft)?;
    Ok(!legacy_may_win)
}
