//! Finding the real binary, in the image or in the host's root, and becoming it.

pub mod elf;
mod error;
pub mod host_root;
pub mod hosts;
pub mod libraries;
pub mod locate;
mod program;
mod root;

pub use error::{Error, Unusable, Usable};
pub use host_root::{HostRoot, Mount};
pub use locate::{Locator, SearchSettings};
pub use program::Program;
pub use root::{Entry, MOST_LINKS, Root};
