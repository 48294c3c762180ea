//! `privileges`: whether this process could write the host's rules safely, and can see the host's root
//! where it was told to.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::stat;
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};
use procfs::FromRead;
use procfs::process::MountInfos;

use crate::capture::own_container;
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result};
use crate::exec::host_root::{self, HostRoot};
use crate::exec::lock::LOCK;
use crate::model::{Backend, text};
use crate::os::{files, privilege};

/// What a host's /run holds and a container's own does not.
const SIGNS_OF_HOSTS_RUN: [&str; 4] =
    ["systemd/system", "udev/control", "openrc/softlevel", "containerd"];

pub fn check(node: &Node) -> Result<Finding> {
    if !privilege::may_see_rules() {
        return Ok(grant("no CAP_NET_ADMIN, so rules can be neither read nor written"));
    }
    if let HostRoot::Mistyped(root) = node.locator.host_root()? {
        let root = text::path(root);
        return Ok(Finding::fail(format!("IPTABLES_SHIM_HOST_ROOT names {root}, which is not a directory, so the host's root is not visible"))
            .note("Correct the variable, or mount the host's root there, read-only."));
    }
    if node.backend()? == Backend::Nft {
        return Ok(Finding::ok("has CAP_NET_ADMIN"));
    }
    if !privilege::has(privilege::NET_RAW) {
        return Ok(grant("no CAP_NET_RAW, which iptables-legacy needs"));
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
    let is_read_only = matches!((&opened, writable), (Some(Ok(_)), Err(Errno::EROFS)));
    let is_usable = opened.map_or(writable.is_ok(), |file| file.is_ok());
    // `mounts` shows the lock read-only, and has the host create it at boot.
    if !is_usable || is_read_only && !crate::exec::mounted::find().is_ok_and(|mounted| mounted.host)
    {
        let summary = match is_usable {
            true => format!(
                "the lock file {shown} is read-only; iptables-legacy works only while it exists"
            ),
            false => format!("iptables-legacy cannot open or create its lock file {shown}"),
        };
        let [directory, lock] = [directory.components().as_path(), &lock].map(quote_path);
        let make = format!("mkdir -p {directory} && touch {lock} && chown {} {lock}", geteuid());
        let finding = share(Finding::problem(!is_usable, summary));
        return Ok(finding.note("Otherwise, as root:").run([make]));
    }
    if is_guest_on_hosts_rules(node)? && !is_shared(&lock, node.host.root()?)? {
        let harm = "so this container and the host can overwrite each other's rules";
        return Ok(share(Finding::warn(format!("{shown} is not the host's lock file, {harm}"))));
    }
    Ok(Finding::ok("has CAP_NET_ADMIN, CAP_NET_RAW and the lock file"))
}

fn grant(lack: &str) -> Finding {
    Finding::fail(lack)
        .note("Run as root. Docker and podman: --cap-add NET_ADMIN --cap-add NET_RAW")
        .note("Kubernetes: securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}")
        .note("Any other user loses those at exec. docs/examples/non-root.yaml keeps them.")
}

/// iptables-legacy creates its lock file with mode 0600, so mounting the host's is not enough for a
/// user other than root. The fix admits one group, since whoever can read the lock can hold it.
fn unreadable(lock: &Path) -> Finding {
    let (user, shown, lock) = (geteuid(), text::path(lock), quote_path(lock));
    Finding::fail(format!(
        "user {user} may not read the lock file {shown}, which iptables-legacy needs"
    ))
    .note("Give the process CAP_DAC_OVERRIDE, as docs/examples/non-root.yaml does.")
    .note("Otherwise, as root on the host, after every boot:")
    .run([format!("chgrp {} {lock} && chmod g+r {lock}", getegid())])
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
    if !own_container::is_containerized(root) {
        return Ok(false);
    }
    let has_markers =
        node.kubelet_chains(Backend::Legacy)? > 0 || node.host.has_daemon(Backend::Legacy)?;
    Ok(own_container::is_on_machines_network()
        || has_markers && (root.is_some() || own_container::is_pod()))
}

fn is_shared(lock: &Path, host_root: Option<&Path>) -> Result<bool> {
    let hosts = host_root.map(|root| host_root::resolve(root, Path::new(LOCK))).transpose()?;
    if let Some(hosts) = hosts.flatten() {
        let both = stat(lock).ok().zip(stat(&hosts).ok());
        return Ok(both.is_some_and(|(own, hosts)| files::is_same(&own, &hosts)));
    }
    let Ok(lock) = lock.canonicalize() else { return Ok(false) };
    let mounts = MountInfos::from_file("/proc/self/mountinfo");
    let is_mounted = mounts.is_ok_and(|all| all.iter().any(|mount| mount.mount_point == lock));
    Ok(is_mounted || SIGNS_OF_HOSTS_RUN.iter().any(|sign| lock.with_file_name(sign).exists()))
}
