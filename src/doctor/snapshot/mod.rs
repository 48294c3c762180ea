//! What only the subcommands read: whole rules, sets, interfaces, routes, pods, and signs of a
//! container.

pub(crate) mod cni;
mod condition;
pub(crate) mod container;
pub(crate) mod daemons;
mod interfaces;
pub mod ipset;
pub(crate) mod kernel;
pub mod legacy;
pub mod nft;
mod routes;
mod ruleset;
mod sets;
pub(crate) mod sockets;
mod statement;
pub(crate) mod unmodelled;
mod xtables;

use crate::model::Backend;
use crate::netfilter::{Probed, require_net_admin};
use crate::proxy::Host;
pub use {condition::*, interfaces::*, routes::*, ruleset::*, sets::*, statement::*};

/// One backend's tables. The chains of an nft table that `is_deferred` are read only on demand.
pub(crate) fn read(
    host: &Host,
    backend: Backend,
    is_deferred: fn(&[u8]) -> bool,
) -> Probed<Vec<ruleset::TableRules>> {
    require_net_admin()?;
    match backend {
        Backend::Legacy => legacy::read(host.legacy()?),
        Backend::Nft if host.nft()?.is_active() => nft::read(host.nft()?.client(), is_deferred),
        Backend::Nft => Ok(Vec::new()),
    }
}
