//! The commit hook that keeps the shim in place under Alpine's apk.
//!
//! apk has no diversions, so an upgrade writes over the links. It then runs each file in its directory
//! of hooks. Its `protected_paths.d` would keep the links too, but with the older binary behind them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::FlockArg;

use super::directory::Directory;
use super::place::resolves_to;
use super::{Error, Result};
use crate::model::multi;
use crate::os::files;

pub const HOOK: &str = "/etc/apk/commit_hooks.d/iptables-shim";
const HOOKS: &str = "/etc/apk/commit_hooks.d";
const HOOK_NAME: &str = "iptables-shim";
const DATABASE: &str = "/lib/apk/db/installed";

/// Whether a package of apk's has a multi binary in `directory`.
pub fn owns_binary_in(directory: &Path) -> Result<bool> {
    let database = match std::fs::read(DATABASE) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(false),
        database => database.map_err(Error::cannot("read", Path::new(DATABASE)))?,
    };
    // A line `F:DIRECTORY` is followed by a line `R:NAME` for each file there.
    let mut current = Path::new("");
    for line in files::lines(&database) {
        let value = Path::new(std::ffi::OsStr::from_bytes(line.get(2..).unwrap_or_default()));
        if line.starts_with(b"F:") {
            current = value;
        } else if line.starts_with(b"R:")
            && multi::name_of(value).is_some()
            && resolves_to(&Path::new("/").join(current), directory)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn write_hook(directory: &Path, shim: &Path) -> Result {
    std::fs::create_dir_all(HOOKS).map_err(Error::cannot("make", Path::new(HOOKS)))?;
    lock_hooks()?.write_file(HOOK_NAME, &hook(directory, shim), 0o755)
}

pub fn remove_hook() -> Result {
    if Path::new(HOOKS).exists() { lock_hooks()?.remove(HOOK_NAME) } else { Ok(()) }
}

fn lock_hooks() -> Result<Directory> {
    let hooks = Directory::lock(Path::new(HOOKS), FlockArg::LockExclusive)?;
    hooks.sweep()?;
    Ok(hooks)
}

/// It acts only when a real binary has arrived, and never fails apk's run: the newer binary works.
fn hook(directory: &Path, shim: &Path) -> Vec<u8> {
    let names = multi::NAMES.join(" ");
    let body = format!(
        r#"
[ "$1" = post-commit ] || exit 0
for name in {names}; do
    if [ -f "$directory/$name" ] && [ ! -L "$directory/$name" ]; then
        "$shim" install "$directory" || echo "iptables-shim: apk has replaced its links; run install again" >&2
        break
    fi
done
"#
    );
    let head = b"#!/bin/sh\n# Written by `iptables-shim install`, and removed by `uninstall`.\n";
    [&head[..], b"directory=", &quoted(directory), b"\nshim=", &quoted(shim), body.as_bytes()]
        .concat()
}

/// One word for the shell, whatever its bytes.
fn quoted(path: &Path) -> Vec<u8> {
    let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
