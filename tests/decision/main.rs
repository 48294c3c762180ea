//! The decision against made-up hosts: a table of cases, and every state of a model host judged by
//! ground truth. `tests/kernel/replay.rs` holds the same model to the real kernel.

mod fake;
mod judge;
mod table;
mod world;
