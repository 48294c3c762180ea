//! Diagnosis: what keeps this node's rules from working, and what fixes it.

pub(crate) mod checks;
mod connections;
mod diagnosis;
mod error;
mod finding;
mod fixes;
mod networks;
mod node;
mod owners;
mod words;

pub(crate) use {diagnosis::*, error::*, finding::*, fixes::Fix, node::*};
