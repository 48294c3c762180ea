//! Diagnosis: what keeps this node's rules from working, and what fixes it.

pub(crate) mod checks;
mod commands;
pub(crate) mod finding;
mod networks;
mod nft_commands;
pub(crate) mod node;
mod owners;
mod path;
mod real;
pub mod snapshot;
mod version;
pub(crate) mod watch;
mod words;

use clap::ValueEnum;

/// What the operator says that a machine is going to run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Kubernetes,
    Docker,
}
