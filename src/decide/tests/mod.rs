//! The decision against made-up hosts: a table of cases, random hosts against an oracle, and random
//! histories against the promise of steadiness.

mod fake;
mod histories;
mod oracle;
mod table;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
