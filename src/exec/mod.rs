//! Finding the real binary, in the image or in the host's root, and becoming it.

pub mod elf;
mod error;
pub mod host_root;
pub mod hosts;
mod libraries;
pub mod locate;
mod program;

pub use error::Error;
pub use program::Program;
