//! The runtime wrapper, and the configuration that makes a container engine call it.
//!
//! Start at `wrapper.rs`. `verdict.rs` decides what a container gets, and `injection.rs` gives it that.

mod arguments;
mod bundle;
mod confinement;
mod container;
pub mod engines;
mod error;
mod image;
mod injection;
mod kernel;
mod reason;
pub mod record;
mod store;
pub mod tree;
mod verdict;
pub mod wrapper;

pub use bundle::Bundle;
pub use container::{Container, OPT_OUT_ANNOTATION, OPT_OUT_VARIABLE};
pub use error::Error;
pub use reason::Reason;
pub use verdict::{Injection, Verdict, judge};
