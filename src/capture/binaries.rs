//! Where the real iptables and the shim are, and which of them the commands in PATH lead to.

use std::path::{Path, PathBuf};

use nix::sys::stat::stat;
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, SavedPath};
use crate::exec::mounted::{self, Mounted};
use crate::exec::{Error, Locator, Program, Root, host_root, hosts, is_shim, locate};
use crate::install::{self, search_path};
use crate::model::{Backend, Tool, multi};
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

pub fn real_binary(
    machine: &Machine,
    backend: Backend,
) -> Captured<Result<RealBinary, NoRealBinary>> {
    machine.fact(Key::about("real-binary", backend.name()), |live| {
        Ok(match Program::find(live.locator, Tool::IPTABLES, backend) {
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
        let real = hosts::find(&Root::new(root), Tool::IPTABLES, Backend::Nft).ok().flatten();
        Ok(Some(SavedPath::new(real.map_or(binary, |real| real.path))))
    })
}

/// The root whose binaries come before the image's, if the host's are preferred.
pub fn preferred_root(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("preferred-root"), |live| {
        Ok(live.locator.preferred_root().ok().flatten().map(|root| SavedPath::new(root.path)))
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
        let reached = |tool: Tool| {
            let mut links = directories.iter().map(|directory| directory.join(tool.to_string()));
            links.find(|link| link.symlink_metadata().is_ok())
        };
        let is_a_shim = |link: &PathBuf| {
            stat(link).is_ok_and(|file| live.locator.is_the_shim(&file)) || is_shim(link)
        };
        let describe = |link: PathBuf| CommandInPath {
            end: link.canonicalize().ok().map(SavedPath::new),
            leads_to: locate::leads_to(&link),
            path: SavedPath::new(link),
        };
        let links = Tool::all().filter(|tool| !tool.is_optional()).filter_map(reached);
        Ok(links.filter(|link| !is_a_shim(link)).map(describe).collect())
    })
}

pub fn has_iptables_in_path(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("has-iptables-in-path"), |_| {
        Ok(search_path::directories().iter().any(|directory| directory.join("iptables").exists()))
    })
}

/// A multi binary that `install` had taken the place of, and that a package manager has put back.
pub fn overwritten_binary(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("overwritten-binary"), |live| {
        let Ok(directory) = install::installed_directory(live.locator) else { return Ok(None) };
        let is_overwritten = |path: &PathBuf| {
            let was_kept = multi::kept_path(path).is_some_and(|kept| kept.exists());
            was_kept && path.is_file() && !is_shim(path)
        };
        let mut paths = multi::NAMES.into_iter().map(|name| directory.join(name));
        Ok(paths.find(is_overwritten).map(SavedPath::new))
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
    machine.fact(Key::new("shadowed-install"), |live| Ok(find_shadowed_install(live.locator)))
}

/// A bundle's directory is left out, since its own program puts it in PATH.
fn find_shadowed_install(locator: &Locator) -> Option<ShadowedInstall> {
    let (shim, _) = install::own_place(locator).ok()?;
    let directory = install::installed_directory(locator).ok()?.canonicalize().ok()?;
    let is_systems =
        SYSTEM_DIRECTORIES.iter().chain(&["/"]).any(|known| directory == Path::new(known));
    let is_installed = directory.join("iptables").canonicalize().is_ok_and(|end| end == shim);
    let miss = search_path::miss(&directory, shim).filter(|_| is_systems && is_installed)?;
    let ahead = miss.found.as_ref().filter(|found| found.is_absolute())?.parent()?;
    Some(ShadowedInstall { summary: miss.to_string(), ahead: SavedPath::new(ahead) })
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
        Ok(SYSTEM_DIRECTORIES.iter().any(|directory| Path::new(directory).join(name).exists()))
    })
}
