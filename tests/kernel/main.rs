//! The shim against the real kernel and the real iptables. Each test has a throwaway host of its own.
//!
//! Tests that need a second user are ignored by default; `scripts/test` runs them when it is root.
//! `scripts/test-proxy` runs those that need no subcommand on the build without the CLI.

// Some helpers serve only the tests of subcommands.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
mod alternatives;
mod cache;
mod choice;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod counts;
#[cfg(feature = "cli")]
mod doctor;
#[cfg(feature = "cli")]
mod drop_in;
#[cfg(feature = "cli")]
mod entrypoint;
mod exec;
mod faults;
mod guess;
#[cfg(feature = "cli")]
mod install;
mod locate;
#[cfg(feature = "cli")]
mod old_record;
#[cfg(feature = "cli")]
mod parsers;
#[cfg(feature = "cli")]
mod pin;
mod replay;
mod steady;
mod strangers;
mod support;
mod users;
#[cfg(feature = "cli")]
mod watch;
