//! Whether this process runs in a container. It never affects the choice of backend.

use std::path::Path;

use nix::sys::stat::stat;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine};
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
            is_containerized: is_containerized(live.host.root()?),
            is_run_by_an_engine: is_run_by_an_engine(),
            is_pod: is_pod(),
            is_on_machines_network: is_on_machines_network(),
        })
    })
}

/// `host_root` is the host's root where it is visible, and then it settles the question.
pub fn is_containerized(host_root: Option<&Path>) -> bool {
    if let (Some(Ok(host)), Ok(own)) = (host_root.map(stat), stat("/")) {
        return !files::is_same(&host, &own);
    }
    Path::new("/.dockerenv").exists() || is_run_by_an_engine()
}

/// As `is_containerized`, but without trusting `/.dockerenv`, which stays in a VM's disk that was
/// exported from Docker. Docker also shows by its mount on `/etc/hostname`.
pub fn is_run_by_an_engine() -> bool {
    let mounts = files::read("/proc/self/mountinfo").ok().flatten().unwrap_or_default();
    is_pod()
        || files::lines(&mounts).any(|line| files::words(line).nth(4) == Some(b"/etc/hostname"))
        || Path::new("/run/.containerenv").exists()
        || std::env::var_os("container").is_some()
        || statfs("/").is_ok_and(|root| root.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
}

pub fn is_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        || Path::new("/var/run/secrets/kubernetes.io").exists()
}

/// Only the machine's first network namespace has this sysctl.
pub fn is_on_machines_network() -> bool {
    Path::new("/proc/sys/net/core/netdev_max_backlog").exists()
}
