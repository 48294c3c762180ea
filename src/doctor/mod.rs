//! Diagnosis: what keeps this node's rules from working, and what fixes it.

pub(crate) mod checks;
mod commands;
pub(crate) mod diagnosis;
mod error;
pub(crate) mod finding;
mod networks;
pub(crate) mod node;
mod owners;
mod path;
mod real;
mod remedy;
pub mod snapshot;
mod strays;
mod version;
pub(crate) mod watch;
mod words;
