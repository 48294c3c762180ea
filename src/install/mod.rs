//! The links that put the shim in iptables' place, and the record that undoes them.

pub mod alternatives;
mod change;
mod directory;
mod error;
mod linking;
pub mod mounts;
mod pinning;
mod place;
mod record;
mod removal;
pub mod search_path;

pub use error::Error;
pub use linking::{Options, install, uninstall};
pub use pinning::{pin, pin_on_first_use, pinned_backend};
pub use place::{installed_directory, own_place, recorded_directory};
