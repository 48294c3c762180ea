//! The shim against the real kernel and the real iptables. Each test has a throwaway host of its own.
//!
//! Tests that need a second user are ignored by default; `scripts/test` runs them when it is root.

mod alternatives;
mod cache;
mod choice;
mod cli;
mod counts;
mod doctor;
mod drop_in;
mod entrypoint;
mod exec;
mod faults;
mod guess;
mod install;
mod locate;
mod old_record;
mod parsers;
mod pin;
mod steady;
mod support;
mod users;
mod watch;
