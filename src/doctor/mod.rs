//! Diagnosis: what keeps this node's rules from working, and what fixes it.

mod admit;
pub(crate) mod checks;
mod commands;
mod connections;
mod diagnosis;
mod error;
mod finding;
mod networks;
mod node;
mod owners;
mod real;
mod remedy;
pub mod snapshot;
mod strays;
pub(crate) mod trace;
pub(crate) mod walk;
pub(crate) mod watch;
mod words;

pub(crate) use {diagnosis::*, error::*, finding::*, node::*, real::Version};
