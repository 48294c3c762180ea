//! The names that the binary answers to.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::stat;

use crate::model::{Backend, Tool};
use crate::os::{files, sys};

/// The short names that a multi binary takes as its first argument.
const ALIASES: [(&str, &str); 7] = [
    ("main4", "iptables"),
    ("save4", "iptables-save"),
    ("restore4", "iptables-restore"),
    ("main6", "ip6tables"),
    ("save6", "ip6tables-save"),
    ("restore6", "ip6tables-restore"),
    ("xml", "iptables-xml"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Invocation {
    Proxy(Call),
    /// A multi binary's name, without a tool of that binary's after it.
    NoTool,
    K3sDetect,
    K3sSetMode,
    /// The wrapper around a container runtime.
    Runtime,
    Manage,
}

/// A call under one of iptables' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub tool: Tool,
    /// The backend that the name demands, as `iptables-legacy` does.
    pub backend: Option<Backend>,
    /// Whether a multi binary's name comes first, so that the tool's name is the second argument.
    pub through_multi: bool,
}

impl Invocation {
    /// Goes by the base name of the first argument, as the real binaries do.
    pub fn of(arguments: &[&CStr]) -> Self {
        let name = |index: usize| {
            let path = arguments.get(index).map_or(&[][..], |word| word.to_bytes());
            path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
        };
        match name(0) {
            b"iptables-detect.sh" => Self::K3sDetect,
            b"xtables-set-mode.sh" => Self::K3sSetMode,
            b"iptables-shim-runc" | b"iptables-shim-crun" => Self::Runtime,
            b"xtables-legacy-multi" => Self::of_multi(Some(Backend::Legacy), name(1)),
            b"xtables-nft-multi" => Self::of_multi(Some(Backend::Nft), name(1)),
            // iptables 1.6 had one backend, so a caller of this name has not chosen one.
            b"xtables-multi" => Self::of_multi(None, name(1)),
            other => Tool::parse(other).map_or(Self::Manage, |(tool, backend)| {
                Self::Proxy(Call { tool, backend, through_multi: false })
            }),
        }
    }

    fn of_multi(own: Option<Backend>, name: &[u8]) -> Self {
        let alias = ALIASES.iter().find(|(alias, _)| alias.as_bytes() == name);
        let full_name = alias.map_or(name, |(_, full)| full.as_bytes());
        let Some((tool, named)) = Tool::parse(full_name) else { return Self::NoTool };
        let call = Call { tool, backend: own.or(named), through_multi: true };
        if named.is_none() || named == call.backend { Self::Proxy(call) } else { Self::NoTool }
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
        let iptables =
            Invocation::Proxy(Call { tool: Tool::IPTABLES, backend: None, through_multi: false });
        assert_eq!(Invocation::of(&[c"/caf\xe9/iptables", c"install"]), iptables);
        for name in [c"", c"iptables-shim", c"my-iptables", c"iptables.old", c"/iptables/x"] {
            assert_eq!(Invocation::of(&[name]), Invocation::Manage, "{name:?}");
        }
        assert_eq!(Invocation::of(&[]), Invocation::Manage);
    }
}
