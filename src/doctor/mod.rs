//! Diagnosis: what keeps this node's rules from working, and what fixes it.

mod asked;
pub(crate) mod checks;
mod connections;
mod coverage;
mod diagnosis;
mod error;
mod finding;
mod fixes;
mod networks;
mod node;
mod owners;
mod words;

pub(crate) use {coverage::Coverage, diagnosis::*, error::*, finding::*, fixes::Fix, node::*};
