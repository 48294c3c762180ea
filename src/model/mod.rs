//! The types that every other directory shares. Nothing here does I/O.

mod backend;
mod bytes;
mod claim;
pub mod markers;
mod tables;
pub mod text;
mod tool;

pub use {backend::*, bytes::*, claim::*, tables::*, tool::*};
