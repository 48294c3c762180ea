//! Interfaces, routes, sockets, and what else acts on packets outside the rules.

pub mod conntrack;
pub mod links;
pub mod names;
mod neighbours;
pub mod routes;
pub mod sockets;
mod topology;
pub mod unmodelled;

pub use topology::{require_sysctls, sysctl, topology};
