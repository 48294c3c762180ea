//! The path of a container's connection through the forward hook, in every table of both backends.
//!
//! `packet` says whether a rule matches, `walk` follows the chains, `flows` chooses which
//! connections to follow, `admit` finds where rules must go to let them through, and `openings`
//! writes those rules as commands.

pub mod admit;
pub mod flows;
pub mod openings;
pub mod packet;
pub mod walk;
