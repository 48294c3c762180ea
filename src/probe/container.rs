//! Whether this process runs in a container. It never affects the choice of backend.

use std::path::Path;

use nix::sys::stat::stat;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use crate::files;

/// What Docker, podman and Kubernetes leave in a container.
const MARKER_FILES: [&str; 3] =
    ["/.dockerenv", "/run/.containerenv", "/var/run/secrets/kubernetes.io"];
const MARKER_VARIABLES: [&str; 2] = ["container", "KUBERNETES_SERVICE_HOST"];

/// `host_root` is the host's root where it is visible, and then it settles the question.
pub fn is_containerized(host_root: Option<&Path>) -> bool {
    if let (Some(Ok(host)), Ok(own)) = (host_root.map(stat), stat("/")) {
        return !files::is_same(&host, &own);
    }
    MARKER_FILES.iter().any(|path| Path::new(path).exists())
        || MARKER_VARIABLES.iter().any(|name| std::env::var_os(name).is_some())
        || statfs("/").is_ok_and(|root| root.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
}
