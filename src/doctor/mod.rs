//! Diagnosis: what keeps this node's rules from working, and what fixes it.

mod admit;
pub(crate) mod checks;
mod commands;
mod connections;
pub(crate) mod diagnosis;
pub(crate) mod error;
pub(crate) mod finding;
mod networks;
pub(crate) mod node;
mod owners;
mod real;
mod remedy;
pub mod snapshot;
mod strays;
pub(crate) mod trace;
mod version;
pub(crate) mod walk;
pub(crate) mod watch;
mod words;
