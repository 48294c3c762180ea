//! `IPTABLES_SHIM_PREFER=host`: the real binary in the host's root.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{self, SFlag};
use thiserror::Error;

use super::elf::{self, Elf};
use super::{Program, libraries};
use crate::exec::host_root;
use crate::model::backend::Backend;
use crate::model::text;
use crate::model::tool::Tool;
use crate::os::files;
use crate::os::files::SYSTEM_DIRECTORIES;

const LOCK: &str = "/run/xtables.lock";

/// Why a binary that the host has cannot be run from here.
#[derive(Debug, Error)]
pub enum Unusable {
    #[error("{}: {}", text::path(.0), crate::os::describe(*.1))]
    File(PathBuf, Errno),

    #[error("the host's root lacks {}", text::path(.0))]
    Missing(PathBuf),

    #[error("{} is an absolute link, which musl's loader would follow into this image", text::path(.0))]
    LinkLeavesRoot(PathBuf),

    #[error("its {1} {0} is a script or is missing, and this image has none")]
    OnlyAScript(Tool, Backend),

    #[error("this image's /etc/ld.so.preload would mix its libraries with the host's")]
    ImagePreloads,

    #[error("the loader cannot take a path with a colon, a semicolon or a dollar sign: {}", text::path(.0))]
    AwkwardPath(PathBuf),
}

/// Where the host's root is mounted.
#[derive(Clone, Copy)]
pub struct Root<'a>(pub &'a Path);

impl Root<'_> {
    /// The binary that serves `tool`. Wrappers and shims are passed over.
    pub fn find(self, tool: Tool, backend: Backend) -> Result<Option<PathBuf>, Unusable> {
        // First what the host itself runs under that name, wherever that is installed.
        let own = ["/usr/local/sbin"]
            .iter()
            .chain(&SYSTEM_DIRECTORIES)
            .map(|directory| format!("{directory}/{tool}"));
        let names = tool.real_names(backend);
        let usual = SYSTEM_DIRECTORIES
            .iter()
            .flat_map(|directory| names.iter().map(move |name| format!("{directory}/{name}")));
        for path in own.chain(usual) {
            let Some(file) = self.resolve(path.as_ref())? else { continue };
            if Backend::of_binary(&file) == Some(backend) && !is_wrapper(&file)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// How to run a binary that `find` gave.
    pub fn program(self, tool: Tool, binary: PathBuf) -> Result<Program, Unusable> {
        let mut elf = Self::read(&binary)?;
        let mut program = Program { is_hosts: true, ..Program::new(tool, binary) };
        let directories = match elf.loader.take() {
            None => ["usr/lib64", "usr/lib", "lib"].map(|name| self.0.join(name)).into(),
            Some(loader) => {
                let loading = libraries::plan(self, &program.binary, elf, loader.as_ref())?;
                program.launcher = loading.command;
                program.launcher.push(program.binary.clone().into());
                // The loader passes the binary's path as argv[0]. Under its own name, a multi
                // binary takes the tool's name as its first argument.
                if program.binary.to_string_lossy().ends_with("-multi") {
                    program.launcher.push(tool.to_string().into());
                }
                loading.directories
            }
        };
        let extensions = directories
            .iter()
            .find_map(|directory| self.resolve_again(&directory.join("xtables")).transpose())
            .transpose()?;
        // A binary with its extensions built in has no such directory, and must not find the image's.
        let extensions = extensions.unwrap_or_else(|| self.0.join("usr/lib/xtables"));
        program.variables.push(("XTABLES_LIBDIR", extensions));
        Ok(program)
    }

    /// The host's lock file, unless the caller has named or mounted one.
    pub fn lock(self) -> Result<Option<PathBuf>, Unusable> {
        let device = |path: &str| stat::stat(path).map(|status| status.st_dev);
        let is_mounted = device(LOCK).is_ok() && device(LOCK) != device("/run");
        if is_mounted || std::env::var_os("XTABLES_LOCKFILE").is_some_and(|path| !path.is_empty()) {
            return Ok(None);
        }
        self.resolve(LOCK.as_ref())
    }

    /// Where a path of the host's ends, as a path from here.
    pub(super) fn resolve(self, path: &Path) -> Result<Option<PathBuf>, Unusable> {
        host_root::follow(self.0, path).map_err(|(path, errno)| Unusable::File(path, errno))
    }

    /// The same for a path that already starts with the root.
    pub(super) fn resolve_again(self, path: &Path) -> Result<Option<PathBuf>, Unusable> {
        self.resolve(self.inside(path))
    }

    pub(super) fn inside(self, path: &Path) -> &Path {
        path.strip_prefix(self.0).unwrap_or(path)
    }

    pub(super) fn read(file: &Path) -> Result<Elf, Unusable> {
        open(file)
            .and_then(|opened| Elf::read(&opened))
            .map_err(|errno| Unusable::File(file.into(), errno))
    }
}

/// Opens only a regular file, since opening a device can have effects.
fn open(file: &Path) -> nix::Result<OwnedFd> {
    let is_regular = files::is_kind(&stat::stat(file)?, SFlag::S_IFREG);
    if is_regular { files::open(file) } else { Err(Errno::ENOEXEC) }
}

/// Whether a file with a real binary's name is a script, or any release of the shim.
fn is_wrapper(file: &Path) -> Result<bool, Unusable> {
    const SIGN: &[u8] = b"IPTABLES_SHIM_";
    let inspect = || {
        let opened = open(file)?;
        if elf::read_at(&opened, 0, 2)? == b"#!" {
            return Ok(true);
        }
        if Elf::read(&opened)?
            .libraries
            .iter()
            .any(|name| name.as_bytes().starts_with(b"libxtables"))
        {
            return Ok(false);
        }
        let mut offset = 0;
        loop {
            let piece = elf::read_at(&opened, offset, u64::MAX)?;
            if piece.len() < SIGN.len()
                || piece.windows(SIGN.len()).any(|at| at[0] == SIGN[0] && at == SIGN)
            {
                return Ok(piece.len() >= SIGN.len());
            }
            // The pieces overlap, in case the sign lies across two.
            offset += (piece.len() - SIGN.len() + 1) as u64;
        }
    };
    inspect().map_err(|errno| Unusable::File(file.into(), errno))
}
