//! Mounting the shim and the host's iptables into a container whose image stays as it is.

mod error;
pub mod formats;
pub mod installed;
mod plan;

pub use error::Error;
pub use plan::{Kind, Plan};
