//! The shim against the real kernel and the real iptables. Each test has a throwaway host of its own.
//!
//! A plain `cargo test` reports all of them as ignored. `scripts/test` runs them, as does
//! `cargo test --test kernel -- --include-ignored FILTER`. One that needs a second user, and so root,
//! carries `#[ignore = "needs root, for a second user"]`, which `scripts/test` goes by.
//! `scripts/test-proxy` runs those that need no subcommand on the build without the CLI.

// Some helpers serve only the tests of subcommands.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// Replaces `#[test]` in every module.
#[macro_use]
extern crate ignored_by_default;

#[cfg(feature = "cli")]
mod alternatives;
mod cache;
mod choice;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod containers;
#[cfg(feature = "cli")]
mod counts;
#[cfg(feature = "cli")]
mod doctor;
#[cfg(feature = "cli")]
mod drop_in;
#[cfg(feature = "cli")]
mod engines;
#[cfg(feature = "cli")]
mod entrypoint;
mod exec;
mod faults;
mod guess;
#[cfg(feature = "cli")]
mod install;
mod locate;
mod mounted;
#[cfg(feature = "cli")]
mod old_record;
#[cfg(feature = "cli")]
mod parsers;
#[cfg(feature = "cli")]
mod pin;
mod replay;
mod sizes;
mod steady;
mod strangers;
mod support;
#[cfg(feature = "cli")]
mod takeover;
mod users;
#[cfg(feature = "cli")]
mod watch;
#[cfg(feature = "cli")]
mod wrapper;
