//! The path of a container's connection through the forward hook, in every table of both backends.
//!
//! `packet` says whether a rule matches, `walk` follows the chains, and `flows` chooses which
//! connections to follow.

pub mod flows;
pub mod packet;
pub mod walk;
