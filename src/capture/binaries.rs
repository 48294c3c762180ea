//! Where the real iptables and the shim are, and which of them the commands in PATH lead to.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, ReadError, SavedPath, direct, refusal};
use crate::exec::mounted::{self, Mounted};
use crate::exec::{Error, FileKind, Locator, Program, Root, Unusable, host_root, hosts};
use crate::install::{self, search_path};
use crate::model::{Backend, Tool, multi, try_any};
use crate::mounts::installed;
use crate::os::files::SYSTEM_DIRECTORIES;
pub use installed::CREATE_LOCK;

/// The binary that a call of `iptables` runs.
#[derive(Serialize, Deserialize)]
pub struct RealBinary {
    pub path: SavedPath,
    pub is_hosts: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NoRealBinary {
    pub cause: String,
    /// The image's own is absent or not executable. Otherwise the host's is at fault.
    pub is_images_fault: bool,
}

/// The program that a call would run, or why it has none. A search that fails gives neither.
pub(super) fn find(
    locator: &Locator,
    tool: Tool,
    backend: Backend,
) -> Captured<Result<Program, Error>> {
    match Program::find(locator, tool, backend) {
        Err(Error::Search(error)) => Err(error.into()),
        Err(Error::HostsUnusable(cause)) if is_failed_read(&cause) => {
            Err(ReadError::Failed(cause.to_string()))
        }
        found => Ok(found),
    }
}

fn is_failed_read(cause: &Unusable) -> bool {
    matches!(cause, Unusable::File(_, errno) if !direct::is_unseen(*errno))
}

/// A file that is no program, or that this caller may not read, is not known to be one.
fn is_shim(path: &Path) -> Captured<bool> {
    match FileKind::of(path) {
        Ok(kind) => Ok(kind == FileKind::Shim),
        Err(Errno::ENOEXEC | Errno::EISDIR) => Ok(false),
        Err(errno) if direct::is_unseen(errno) => Ok(false),
        Err(errno) => Err(refusal(path)(errno.into())),
    }
}

pub fn real_binary(
    machine: &Machine,
    backend: Backend,
) -> Captured<Result<RealBinary, NoRealBinary>> {
    machine.fact(Key::about("real-binary", backend.name()), |live| {
        Ok(match find(live.locator, Tool::IPTABLES, backend)? {
            Ok(program) => {
                Ok(RealBinary { path: SavedPath::new(program.binary), is_hosts: program.is_hosts })
            }
            Err(error) => Err(NoRealBinary {
                cause: error.to_string(),
                is_images_fault: matches!(
                    error,
                    Error::NoBinary { .. } | Error::NotExecutable { .. }
                ),
            }),
        })
    })
}

/// The file that the host's own `iptables` ends at, or its nft binary if that is a wrapper or a shim.
/// `None` if it has none, or its root is not visible.
pub fn hosts_iptables(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("hosts-iptables"), |live| {
        let Some(root) = live.host.root()? else { return Ok(None) };
        let Some(binary) = host_root::iptables(root)? else { return Ok(None) };
        if Backend::of_binary(&binary).is_some() {
            return Ok(Some(SavedPath::new(binary)));
        }
        match hosts::find(&Root::new(root), Tool::IPTABLES, Backend::Nft) {
            Ok(Some(real)) => Ok(Some(SavedPath::new(real.path))),
            Err(cause) if is_failed_read(&cause) => Err(ReadError::Failed(cause.to_string())),
            _ => Ok(Some(SavedPath::new(binary))),
        }
    })
}

/// The root whose binaries come before the image's, if the host's are preferred.
pub fn preferred_root(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("preferred-root"), |live| match live.locator.preferred_root() {
        Ok(root) => Ok(root.map(|root| SavedPath::new(root.path))),
        Err(Error::Search(error)) => Err(error.into()),
        // A setting names no root. `real_binary` reports that.
        Err(_) => Ok(None),
    })
}

/// The shim's own file.
pub fn own_path(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("own-path"), |live| Ok(live.locator.own_path().map(SavedPath::new)))
}

/// The state of the directory in which `iptables-shim mounts` puts the host's programs.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum HostMount {
    Absent,
    Trusted,
    /// Another user could have made it, or only the image's own binaries are mounted.
    Unusable,
}

pub fn host_mount(machine: &Machine) -> Captured<HostMount> {
    machine.fact(Key::new("host-mount"), |_| {
        Ok(match mounted::find() {
            Ok(Mounted { host: false, image: false }) => HostMount::Absent,
            Ok(Mounted { host: true, .. }) => HostMount::Trusted,
            _ => HostMount::Unusable,
        })
    })
}

/// One of the six names, where a caller would find it.
#[derive(Serialize, Deserialize)]
pub struct CommandInPath {
    pub path: SavedPath,
    /// The file that it ends at. `None` for a link that leads nowhere.
    pub end: Option<SavedPath>,
    /// The backend of the real binary that it is a link to.
    pub leads_to: Option<Backend>,
    /// Whether `install` or `pin` has been run on its directory.
    pub is_beside_record: bool,
}

/// Those that are not a shim. The shim can be mounted over a file with a real binary's name.
pub fn commands_in_path(machine: &Machine) -> Captured<Vec<CommandInPath>> {
    machine.fact(Key::new("commands-in-path"), |live| {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut directories = Vec::from_iter(std::env::split_paths(&path));
        // The fix installs into the directory of the link that is found, and may be run from anywhere.
        directories.retain(|directory| directory.is_absolute());
        directories.extend(live.locator.own_path().and_then(Path::parent).map(PathBuf::from));
        directories.extend(SYSTEM_DIRECTORIES.map(PathBuf::from));
        let mut commands = Vec::new();
        for tool in Tool::all().filter(|tool| !tool.is_optional()) {
            commands.extend(command_in(&directories, tool, live.locator)?);
        }
        Ok(commands)
    })
}

/// The first entry with the tool's name, unless that is a shim.
fn command_in(
    directories: &[PathBuf],
    tool: Tool,
    locator: &Locator,
) -> Captured<Option<CommandInPath>> {
    for path in directories.iter().map(|directory| directory.join(tool.to_string())) {
        let Some(entry) = direct::visible(&path, path.symlink_metadata())? else { continue };
        let end = direct::canonical(&path)?;
        let is_this_shim = end.is_some() && end.as_deref() == locator.own_path();
        if is_this_shim || is_shim(&path)? {
            return Ok(None);
        }
        let leads_to = end.as_deref().filter(|_| entry.is_symlink()).and_then(Backend::of_binary);
        let end = end.map(SavedPath::new);
        let is_beside_record = direct::exists(path.with_file_name(install::RECORD_NAME))?;
        let path = SavedPath::new(path);
        return Ok(Some(CommandInPath { path, end, leads_to, is_beside_record }));
    }
    Ok(None)
}

pub fn has_iptables_in_path(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("has-iptables-in-path"), |_| {
        try_any(search_path::directories(), |directory| direct::exists(directory.join("iptables")))
    })
}

/// A multi binary that `install` had taken the place of, and that a package manager has put back.
pub fn overwritten_binary(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("overwritten-binary"), |live| {
        let Ok(directory) = install::installed_directory(live.locator) else { return Ok(None) };
        for path in multi::NAMES.map(|name| directory.join(name)) {
            let was_kept = multi::kept_path(&path).map_or(Ok(false), direct::exists)?;
            if was_kept && direct::is_file(&path)? && !is_shim(&path)? {
                return Ok(Some(SavedPath::new(path)));
            }
        }
        Ok(None)
    })
}

/// An install in one system directory, such as an unmerged /sbin, behind another's `iptables` in PATH.
#[derive(Serialize, Deserialize)]
pub struct ShadowedInstall {
    pub summary: String,
    /// The directory that comes first.
    pub ahead: SavedPath,
}

pub fn shadowed_install(machine: &Machine) -> Captured<Option<ShadowedInstall>> {
    machine.fact(Key::new("shadowed-install"), |live| find_shadowed_install(live.locator))
}

/// A bundle's directory is left out, since its own program puts it in PATH.
fn find_shadowed_install(locator: &Locator) -> Captured<Option<ShadowedInstall>> {
    let Some(shim) = locator.own_path() else { return Ok(None) };
    let Ok(directory) = install::installed_directory(locator) else { return Ok(None) };
    let Some(directory) = direct::canonical(directory)? else { return Ok(None) };
    let is_systems =
        SYSTEM_DIRECTORIES.iter().chain(&["/"]).any(|known| directory == Path::new(known));
    let is_installed = direct::canonical(&directory.join("iptables"))?.as_deref() == Some(shim);
    if !is_systems || !is_installed {
        return Ok(None);
    }
    Ok(search_path::miss(&directory, shim).and_then(|miss| {
        let ahead = miss.found.as_ref().filter(|found| found.is_absolute())?.parent()?;
        Some(ShadowedInstall { summary: miss.to_string(), ahead: SavedPath::new(ahead) })
    }))
}

/// An installed CDI spec that keeps containers from starting.
#[derive(Serialize, Deserialize)]
pub struct BrokenCdiSpec {
    pub path: SavedPath,
    /// The sources that it names and the host lacks.
    pub gone: Vec<SavedPath>,
}

pub fn broken_cdi_spec(machine: &Machine) -> Captured<Option<BrokenCdiSpec>> {
    machine.fact(Key::new("broken-cdi-spec"), |live| {
        Ok(installed::stale_spec(&Root::new(live.files_root()?)).map(|spec| BrokenCdiSpec {
            path: SavedPath::new(spec.path),
            gone: spec.gone.into_iter().map(SavedPath::new).collect(),
        }))
    })
}

/// Whether one of the system's directories holds a program, such as a package manager.
pub fn has_program(machine: &Machine, name: &str) -> Captured<bool> {
    machine.fact(Key::about("has-program", name), |_| {
        try_any(SYSTEM_DIRECTORIES, |directory| direct::exists(Path::new(directory).join(name)))
    })
}
