//! The links that put the shim in iptables' place, and the record that undoes them.

mod alternatives;
mod apk;
mod binaries;
mod change;
mod directory;
mod dpkg;
mod error;
mod linking;
mod pinning;
mod place;
mod record;
mod removal;
pub mod search_path;
mod tools;

pub use error::{Error, Result};
pub use linking::Install;
pub use pinning::{Pin, parse_backend, pin_on_first_use, pinned_backend};
pub use place::{installed_directory, recorded_directory};
pub use record::FILE_NAME as RECORD_NAME;
pub use removal::Uninstall;

/// Does a command's work, unless this is a dry run. Returns its output only after it has succeeded.
fn finish(dry_run: bool, mut lines: Vec<String>, apply: impl Fn() -> Result) -> Result<String> {
    match dry_run {
        true => lines.push("dry run: nothing was changed".into()),
        false => apply()?,
    }
    Ok(lines.join("\n") + "\n")
}
