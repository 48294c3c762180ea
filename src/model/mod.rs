//! The types that every other directory shares. Nothing here does I/O.

mod backend;
mod bytes;
mod claim;
pub mod markers;
pub mod multi;
mod tables;
pub mod text;
mod tool;

pub use {backend::*, bytes::*, claim::*, tables::*, tool::*};

/// `Iterator::any`, for a test that can fail. It stops at the first pass or failure.
pub fn try_any<T, E>(
    items: impl IntoIterator<Item = T>,
    test: impl Fn(T) -> Result<bool, E>,
) -> Result<bool, E> {
    items.into_iter().map(test).find(|outcome| !matches!(outcome, Ok(false))).unwrap_or(Ok(false))
}
