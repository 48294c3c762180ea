//! The real binary, and the exec that becomes it.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::{execv, execve};

use super::hosts::Unusable;
use crate::exec::Error;
use crate::exec::locate::Locator;
use crate::model::backend::Backend;
use crate::model::tool::Tool;
use crate::os::sys;

/// How the names of the variables begin that would steer a host's binary to the image's files.
const LOADER_VARIABLES: [&[u8]; 6] = [
    b"LD_",
    b"GLIBC_TUNABLES=",
    b"GCONV_PATH=",
    b"XTABLES_LIBDIR=",
    b"IPTABLES_LIB_DIR=",
    b"IP6TABLES_LIB_DIR=",
];

pub struct Program {
    pub tool: Tool,
    pub binary: PathBuf,
    pub is_hosts: bool,
    /// The words that take the place of `argv[0]`, if the binary is run through a loader.
    pub(super) launcher: Vec<OsString>,
    /// What is added to the environment.
    pub(super) variables: Vec<(&'static str, PathBuf)>,
}

impl Program {
    pub(super) fn new(tool: Tool, binary: PathBuf) -> Self {
        Self { tool, binary, is_hosts: false, launcher: Vec::new(), variables: Vec::new() }
    }

    /// What serves `tool` on a host that uses `backend`.
    pub fn find(locator: &Locator, tool: Tool, backend: Backend) -> Result<Self, Error> {
        let Some(root) = locator.preferred_root()? else {
            return Ok(Self::new(tool, locator.find(tool, backend)?));
        };
        // An optional tool falls back on the variant that is installed. Its -save and -restore must
        // follow it, or they would work on the other backend's rules.
        let is_absent = tool.is_optional()
            && root.find(tool.base(), backend)?.is_none()
            && !locator.image_has(tool.base(), backend)?;
        let backend = if is_absent { backend.other() } else { backend };
        let mut program = match root.find(tool, backend)? {
            Some(binary) => root.program(tool, binary)?,
            None if !locator.image_has(tool, backend)?
                && root.find(tool.base(), backend)?.is_some() =>
            {
                return Err(Unusable::OnlyAScript(tool, backend).into());
            }
            None => Self::new(tool, locator.find(tool, backend)?),
        };
        if backend == Backend::Legacy {
            program.variables.extend(root.lock()?.map(|lock| ("XTABLES_LOCKFILE", lock)));
        }
        Ok(program)
    }

    /// Becomes the program. It returns only on failure.
    pub fn exec(self, arguments: &[&CStr]) -> Error {
        // Every word comes from the kernel or from a C string, so none holds a NUL.
        let c_string = |word: &OsStr| CString::new(word.as_bytes()).unwrap_or_default();
        let file = c_string(self.file());
        let Err(errno) = if self.variables.is_empty() {
            execv(&file, arguments)
        } else {
            let mut words: Vec<_> = self.launcher.iter().map(|word| c_string(word)).collect();
            words.extend(arguments.iter().skip(words.len().min(1)).map(|&word| word.into()));
            let kept = sys::environment().filter(|entry| self.keeps(entry.to_bytes()));
            let added = self.variables.iter().map(|(name, value)| {
                c_string(&[name.as_ref(), value.as_os_str()].join("=".as_ref()))
            });
            execve(&file, &words, &added.chain(kept.map(CString::from)).collect::<Vec<_>>())
        };
        Error::NotExecutable { path: self.file().into(), errno }
    }

    /// The program as a child process, to which arguments may be added.
    #[cfg(feature = "cli")]
    pub fn command(&self) -> std::process::Command {
        use std::os::unix::process::CommandExt;
        let mut command = std::process::Command::new(self.file());
        match self.launcher.split_first() {
            Some((_, options)) => command.args(options),
            None => command.arg0(self.tool.to_string()),
        };
        for (name, _) in std::env::vars_os() {
            if !self.keeps(&[name.as_bytes(), b"="].concat()) {
                command.env_remove(name);
            }
        }
        command.envs(self.variables.iter().cloned());
        command
    }

    /// The file to exec: the loader if there is one, and else the binary.
    fn file(&self) -> &OsStr {
        self.launcher.first().map_or(self.binary.as_os_str(), |loader| loader)
    }

    /// Whether the program gets this entry of the caller's environment.
    fn keeps(&self, entry: &[u8]) -> bool {
        !(self.is_hosts && LOADER_VARIABLES.iter().any(|start| entry.starts_with(start)))
    }
}
