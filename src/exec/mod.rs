//! Finding the real binary, in the image or in the host's root, and becoming it.

pub mod elf;
mod error;
pub mod host_root;
pub mod hosts;
mod kind;
pub mod libraries;
pub mod locate;
pub mod lock;
pub mod mounted;
mod program;
mod root;

pub use error::{Error, Unusable, Usable};
pub use host_root::HostRoot;
pub use kind::{FileKind, is_shim};
pub use locate::{Locator, SearchSettings};
pub use program::Program;
pub use root::{Entry, MOST_LINKS, Root};
