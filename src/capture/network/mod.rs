//! Interfaces, routes, sockets, and what else acts on packets outside the rules.

pub mod attempts;
pub mod conntrack;
pub mod links;
pub mod names;
mod neighbours;
pub mod routes;
pub mod sockets;
mod topology;
pub mod unmodelled;

pub use topology::{has_rp_filter_dropped, require_sysctls, sysctl, topology};
