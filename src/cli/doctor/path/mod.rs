//! The path of a container's connection through the forward hook, in every table of both backends.
//!
//! `packet` says whether a rule matches, `walk` follows the chains, `flows` chooses which
//! connections to follow, and `admit` writes the commands that let them through.

pub mod admit;
pub mod flows;
pub mod packet;
pub mod walk;
