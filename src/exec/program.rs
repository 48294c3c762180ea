//! The real binary, and the exec that becomes it.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::{execv, execve};

use super::libraries::Loading;
use super::{Error, FileKind, Locator, Root, Unusable, Usable, hosts, lock};
use crate::model::{Backend, Tool, multi};
use crate::os::sys;

/// Prefixes of the environment entries that would make a host's binary load the image's files.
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
    launcher: Vec<OsString>,
    /// What is added to the environment.
    variables: Vec<(&'static str, PathBuf)>,
}

impl Program {
    /// What serves `tool` on a host that uses `backend`.
    pub fn find(locator: &Locator, tool: Tool, backend: Backend) -> Result<Self, Error> {
        Self::find_exactly(locator, tool, locator.variant(tool, backend)?)
    }

    /// What serves `tool` in `backend`, and in no other.
    pub fn find_exactly(locator: &Locator, tool: Tool, backend: Backend) -> Result<Self, Error> {
        let images = || {
            let binary = locator.find_exactly(tool, backend)?;
            Ok(Self { tool, binary, is_hosts: false, launcher: Vec::new(), variables: Vec::new() })
        };
        let Some(root) = locator.lending_root()? else { return images() };
        let needs_hosts =
            locator.preferred_root()?.is_some() || !locator.image_has(tool, backend)?;
        let hosts = if needs_hosts { hosts::find(&root, tool, backend)? } else { None };
        let mut program = match hosts {
            Some(binary) => Self::of_host(&root, tool, binary.path)?,
            None if locator.image_has(tool, backend)? => images()?,
            None if hosts::find(&root, tool.base(), backend)?.is_none() => images()?,
            None => return Err(Unusable::OnlyAScript(tool, backend).into()),
        };
        if backend == Backend::Legacy {
            program.variables.extend(lock::to_name(&root)?.map(|lock| ("XTABLES_LOCKFILE", lock)));
        }
        Ok(program)
    }

    fn of_host(root: &Root, tool: Tool, binary: PathBuf) -> Usable<Self> {
        let loading = Loading::plan(root, &binary)?;
        let mut launcher = loading.command()?;
        if !launcher.is_empty() {
            launcher.push(binary.clone().into());
            // The loader passes the binary's path as argv[0]. Under a name that is no tool's, a multi
            // binary takes the tool's name as its first argument.
            if multi::name_of(&binary).is_some() {
                launcher.push(tool.to_string().into());
            }
        }
        // Where the host has no extensions, its binary must still not find the image's.
        let extensions = hosts::extensions(root, &loading.directories)?
            .map_or_else(|| root.path.join("usr/lib/xtables"), |directory| directory.path);
        let variables = vec![("XTABLES_LIBDIR", extensions)];
        Ok(Self { tool, binary, is_hosts: true, launcher, variables })
    }

    /// Reads the binary, and fails if it is a copy of the shim or a script.
    pub fn require_real(&self) -> Result<(), Error> {
        let path = self.binary.clone();
        match FileKind::of(&path) {
            Ok(FileKind::Real) => Ok(()),
            Ok(FileKind::Shim | FileKind::Script) => Err(Error::Impostor(path)),
            Err(errno) => Err(Error::NotExecutable { path, errno }),
        }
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
