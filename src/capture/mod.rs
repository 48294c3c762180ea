//! Every read that a diagnosis makes, and the decoders of the replies.

mod bytes;
pub mod cni;
pub mod daemons;
pub mod iptables;
pub mod kernel;
pub mod network;
pub mod own_container;
pub mod rules;
