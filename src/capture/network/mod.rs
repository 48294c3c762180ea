//! Interfaces, routes, sockets, and what else acts on packets outside the rules.

pub mod links;
pub mod routes;
pub mod sockets;
pub mod unmodelled;

pub use links::{require_sysctls, sysctl, topology};
