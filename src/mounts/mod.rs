//! Mounting the shim and the host's iptables into a container whose image stays as it is.

mod error;
pub mod formats;
pub mod installed;
mod plan;
mod workload;

pub use error::Error;
pub use plan::{Kind, Plan, SHIM, below_mount, heeds_lock_variable, hosts_programs};
pub use workload::Workload;
