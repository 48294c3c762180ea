//! The names that the binary answers to.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::stat;

use crate::model::tool::Tool;
use crate::os::{files, sys};

#[derive(Debug, PartialEq, Eq)]
pub enum Invocation {
    Proxy(Tool),
    K3sDetect,
    K3sSetMode,
    Manage,
}

impl Invocation {
    /// Goes by the base name of the first argument, as the real binaries do.
    pub fn of(arguments: &[&CStr]) -> Self {
        let path = arguments.first().map_or(&[][..], |first| first.to_bytes());
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        match name {
            b"iptables-detect.sh" => Self::K3sDetect,
            b"xtables-set-mode.sh" => Self::K3sSetMode,
            _ => Tool::named(name).map_or(Self::Manage, Self::Proxy),
        }
    }
}

/// The path by which the caller named the shim: the shim's own file, or a link to it.
///
/// That is the path given to exec, unless that path is a script such as a rules file that starts with
/// `#!/usr/sbin/iptables-restore`. The kernel then passes the script's path as an argument, and the
/// path from the `#!` line as `argv[0]`.
pub fn called_link(arguments: &[&CStr]) -> Option<PathBuf> {
    let as_path = |argument: &&CStr| PathBuf::from(OsStr::from_bytes(argument.to_bytes()));
    let (executed, (first, rest)) = (sys::exec_path()?, arguments.split_first()?);
    if rest.iter().all(|argument| argument.to_bytes() != executed.as_os_str().as_bytes()) {
        return Some(executed.into());
    }
    // An ordinary call can have that path among its arguments too. Its `argv[0]` may be a bare name,
    // which must not be taken for a file in the working directory.
    let named = Some(as_path(first)).filter(|path| path.parent() != Some(Path::new("")))?;
    files::is_same(&stat(&named).ok()?, &stat("/proc/self/exe").ok()?).then_some(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_base_name_selects_proxy_mode() {
        let iptables = Invocation::Proxy(Tool::IPTABLES);
        assert_eq!(Invocation::of(&[c"/caf\xe9/iptables", c"install"]), iptables);
        for name in [c"", c"iptables-shim", c"my-iptables", c"iptables.old", c"/iptables/x"] {
            assert_eq!(Invocation::of(&[name]), Invocation::Manage, "{name:?}");
        }
        assert_eq!(Invocation::of(&[]), Invocation::Manage);
    }
}
