//! Every read that a diagnosis makes, and the decoders of the replies.
//!
//! A read is a [`Key`] and a closure that asks the running host. [`Machine`] hands both to its
//! [`Source`], which may run the closure, record what it gives, or answer from a record instead. So:
//!
//! - Touch the system only inside such a closure. Decode outside it, so that a saved reply takes the
//!   same way as a live one.
//! - A reply may be posted in public. Have the closure keep only what a check uses of a process's
//!   arguments, its environment or a configuration file, and drop any key.
//! - Keys and replies are stored data. A new question, or a new form of reply, takes a new key.
//! - A read that fails is an error, never an empty answer. `direct` has the file access for that.
//! - A capture holds what `doctor` and `containers` read. Add any other read to `everything`.

pub mod binaries;
mod bytes;
pub mod cni;
pub mod containers;
pub mod daemons;
mod direct;
pub mod docker;
pub mod engines;
mod error;
pub mod everything;
mod files;
pub mod flannel;
mod generation;
pub mod host_files;
pub mod iptables;
pub mod kernel;
pub mod lock;
mod machine;
mod netlink;
pub mod network;
pub mod own_container;
pub mod podman;
pub mod record;
pub mod resolver;
pub mod rules;
pub mod shim;
mod source;

use direct::{open, refusal};
pub use generation::on_one_generation;
pub use {error::*, files::*, machine::*, source::*};
