//! Whether this process runs in a container. It never affects the choice of backend.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, direct, refusal};
use crate::os::files;

/// The answers of the functions below, for a diagnosis.
#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub is_containerized: bool,
    pub is_run_by_an_engine: bool,
    pub is_pod: bool,
    pub is_on_machines_network: bool,
}

pub fn confinement(machine: &Machine) -> Captured<Confinement> {
    machine.fact(Key::new("confinement"), |live| {
        Ok(Confinement {
            is_containerized: is_containerized(live.host.root()?)?,
            is_run_by_an_engine: is_run_by_an_engine()?,
            is_pod: is_pod()?,
            is_on_machines_network: is_on_machines_network()?,
        })
    })
}

/// `host_root` is the host's root where it is visible, and then it settles the question.
pub fn is_containerized(host_root: Option<&Path>) -> Captured<bool> {
    if let Some(root) = host_root {
        let identity =
            |path: &Path| Captured::Ok(direct::status(path)?.map(|file| (file.dev(), file.ino())));
        if let Some(hosts) = identity(root)? {
            return Ok(Some(hosts) != identity(Path::new("/"))?);
        }
    }
    Ok(direct::exists("/.dockerenv")? || is_run_by_an_engine()?)
}

/// As `is_containerized`, but without trusting `/.dockerenv`, which stays in a VM's disk that was
/// exported from Docker. Docker also shows by its mount on `/etc/hostname`.
pub fn is_run_by_an_engine() -> Captured<bool> {
    const MOUNT_POINT_COLUMN: usize = 4;
    let mounts = direct::read("/proc/self/mountinfo")?.unwrap_or_default();
    let mut mount_points =
        files::lines(&mounts).filter_map(|line| files::words(line).nth(MOUNT_POINT_COLUMN));
    let root = Path::new("/");
    let filesystem = statfs(root).map_err(|errno| refusal(root)(errno.into()))?.filesystem_type();
    Ok(is_pod()?
        || mount_points.any(|point| point == b"/etc/hostname")
        || direct::exists("/run/.containerenv")?
        || std::env::var_os("container").is_some()
        || filesystem == OVERLAYFS_SUPER_MAGIC)
}

fn is_pod() -> Captured<bool> {
    Ok(std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        || direct::exists("/var/run/secrets/kubernetes.io")?)
}

/// Only the machine's first network namespace has this sysctl.
fn is_on_machines_network() -> Captured<bool> {
    direct::exists("/proc/sys/net/core/netdev_max_backlog")
}
