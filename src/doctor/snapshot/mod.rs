//! What only the subcommands read: whole rules, interfaces, routes, pods, and signs of a container.

pub(crate) mod cni;
pub mod condition;
pub(crate) mod container;
pub(crate) mod daemons;
pub mod interfaces;
pub(crate) mod kernel;
pub mod legacy;
pub mod nft;
pub mod routes;
pub mod ruleset;
mod xtables;
