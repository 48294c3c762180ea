//! The types that every other directory shares. Nothing here does I/O.

pub mod backend;
pub mod bytes;
pub mod claim;
pub mod markers;
pub mod tables;
pub mod text;
pub mod tool;
