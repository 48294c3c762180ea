//! `privileges`: whether this process could write the host's rules safely, and can see the host's root
//! where it was told to.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::stat;
use nix::unistd::{AccessFlags, eaccess};
use procfs::FromRead;
use procfs::process::MountInfos;

use crate::doctor::commands::quote;
use crate::doctor::snapshot::container;
use crate::doctor::{Finding, Node, Result};
use crate::exec::host_root::{self, HostRoot};
use crate::exec::hosts::LOCK;
use crate::model::{Backend, text};
use crate::os::{files, privilege};

/// What a host's /run holds and a container's own does not.
const SIGNS_OF_HOSTS_RUN: [&str; 4] =
    ["systemd/system", "udev/control", "openrc/softlevel", "containerd"];

pub fn check(node: &Node) -> Result<Finding> {
    if !privilege::may_see_rules() {
        return Ok(grant(Finding::fail(
            "no CAP_NET_ADMIN, so rules can be neither read nor written",
        )));
    }
    if let HostRoot::Mistyped(root) = node.locator.host_root()? {
        let summary = format!(
            "IPTABLES_SHIM_HOST_ROOT names {}, which is not a directory, so the host's root is not visible",
            text::path(root)
        );
        return Ok(Finding::fail(summary)
            .note("Correct the variable, or mount the host's root there, read-only."));
    }
    if node.backend()? == Backend::Nft {
        return Ok(Finding::ok("has CAP_NET_ADMIN"));
    }
    if !privilege::has(privilege::NET_RAW) {
        return Ok(grant(Finding::fail("no CAP_NET_RAW, which iptables-legacy needs")));
    }

    let lock = node.locator.lock_path();
    if lock.is_dir() {
        // `lock` reports that.
        return Ok(Finding::ok("has CAP_NET_ADMIN and CAP_NET_RAW"));
    }
    let (shown, directory) = (text::path(&lock), lock.with_file_name("."));
    // iptables opens an existing lock file for reading only.
    let opened = lock.is_file().then(|| File::open(&lock).map_err(|error| error.kind()));
    if matches!(opened, Some(Err(ErrorKind::PermissionDenied))) {
        return Ok(unreadable(&lock));
    }
    let writable = eaccess(if lock.exists() { &lock } else { &directory }, AccessFlags::W_OK);
    let problem = match (opened, writable) {
        // `mounts` shows the lock read-only, and has the host create it at boot.
        (Some(Ok(_)), Err(Errno::EROFS)) if host_root::mount() != host_root::Mount::Trusted => {
            Some(Finding::warn(format!(
                "the lock file {shown} is read-only; iptables-legacy works only while it exists"
            )))
        }
        (Some(Ok(_)), _) | (None, Ok(())) => None,
        _ => Some(Finding::fail(format!(
            "iptables-legacy cannot open or create its lock file {shown}"
        ))),
    };
    if let Some(finding) = problem {
        let [directory, lock] = [directory.components().as_path(), &lock]
            .map(|path| quote(path.as_os_str().as_bytes()));
        return Ok(share(finding).note("Otherwise, as root:").run([format!(
            "mkdir -p {directory} && touch {lock} && chown {} {lock}",
            nix::unistd::geteuid()
        )]));
    }
    if is_guest_on_hosts_rules(node)? && !is_shared(&lock, node.host.root()?)? {
        return Ok(share(Finding::warn(format!(
            "{shown} is not the host's lock file, so this container and the host can overwrite each other's rules"
        ))));
    }
    Ok(Finding::ok("has CAP_NET_ADMIN, CAP_NET_RAW and the lock file"))
}

fn grant(finding: Finding) -> Finding {
    finding
        .note("Run as root. Docker and podman: --cap-add NET_ADMIN --cap-add NET_RAW")
        .note("Kubernetes: securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}")
        .note("Any other user loses those at exec. docs/examples/non-root.yaml keeps them.")
}

/// iptables-legacy creates its lock file with mode 0600, so mounting the host's is not enough for a
/// user other than root. The fix admits one group, since whoever can read the lock can hold it.
fn unreadable(lock: &Path) -> Finding {
    let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let (shown, lock) = (text::path(lock), quote(lock.as_os_str().as_bytes()));
    Finding::fail(format!(
        "user {user} may not read the lock file {shown}, which iptables-legacy needs"
    ))
    .note("Give the process CAP_DAC_OVERRIDE, as docs/examples/non-root.yaml does.")
    .note("Otherwise, as root on the host, after every boot:")
    .run([format!("chgrp {group} {lock} && chmod g+r {lock}")])
}

fn share(finding: Finding) -> Finding {
    finding
        .note(format!("Mount the host's lock file. Docker and podman: --volume {LOCK}:{LOCK}"))
        .note(format!("Kubernetes: a volume with hostPath: {{path: {LOCK}, type: FileOrCreate}}"))
}

/// Whether this is a container that shares the host's rules, and so must share its lock.
/// A container that is itself a node, as in kind or k3d, has no other host to share a lock with.
fn is_guest_on_hosts_rules(node: &Node) -> Result<bool> {
    let root = node.host.root()?;
    if !container::is_containerized(root) {
        return Ok(false);
    }
    let has_markers =
        node.kubelet_chains(Backend::Legacy)? > 0 || node.host.has_daemon(Backend::Legacy)?;
    Ok(container::is_on_machines_network()
        || has_markers && (root.is_some() || container::is_pod()))
}

fn is_shared(lock: &Path, host_root: Option<&Path>) -> Result<bool> {
    let own = stat(lock).ok();
    if let Some(hosts) =
        host_root.map(|root| host_root::resolve(root, Path::new(LOCK))).transpose()?.flatten()
    {
        return Ok(own
            .zip(stat(&hosts).ok())
            .is_some_and(|(own, hosts)| files::is_same(&own, &hosts)));
    }
    let Ok(lock) = lock.canonicalize() else { return Ok(false) };
    let mounts = MountInfos::from_file("/proc/self/mountinfo");
    let is_mounted =
        mounts.is_ok_and(|mounts| mounts.iter().any(|mount| mount.mount_point == lock));
    Ok(is_mounted || SIGNS_OF_HOSTS_RUN.iter().any(|sign| lock.with_file_name(sign).exists()))
}
