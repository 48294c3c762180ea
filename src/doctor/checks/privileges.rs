//! `privileges`: whether this process could write the host's rules safely, and can see the host's root
//! where it was told to.

use std::path::Path;

use crate::capture::binaries::{self, HostMount};
use crate::capture::lock::{self, HOSTS_LOCK, LockAccess, LockFile};
use crate::capture::{Machine, own_container, shim, unless_forbidden};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result};
use crate::model::{Backend, markers, text};

/// What a host's /run holds and a container's own does not.
const SIGNS_OF_HOSTS_RUN: [&str; 4] =
    ["systemd/system", "udev/control", "openrc/softlevel", "containerd"];

pub fn check(node: &Node) -> Result<Finding> {
    if !shim::has_net_admin(node.machine)? {
        return Ok(grant("no CAP_NET_ADMIN, so rules can be neither read nor written"));
    }
    if let Some(root) = shim::mistyped_host_root(node.machine)? {
        let root = text::path(&root);
        return Ok(Finding::fail(format!("IPTABLES_SHIM_HOST_ROOT names {root}, which is not a directory, so the host's root is not visible"))
            .note("Correct the variable, or mount the host's root there, read-only."));
    }
    if node.backend()? == Backend::Nft {
        return Ok(Finding::ok("has CAP_NET_ADMIN"));
    }
    if !shim::has_net_raw(node.machine)? {
        return Ok(grant("no CAP_NET_RAW, which iptables-legacy needs"));
    }

    let LockFile { path: lock, is_directory, .. } = lock::lock_file(node.machine)?;
    if is_directory {
        // `lock` reports that.
        return Ok(Finding::ok("has CAP_NET_ADMIN and CAP_NET_RAW"));
    }
    let shown = text::path(&lock);
    let directory = lock.with_file_name(".");
    let LockAccess { user, group, is_forbidden, is_usable, is_read_only } =
        lock::access(node.machine, &lock)?;
    if is_forbidden {
        return Ok(unreadable(&lock, user, group));
    }
    // `mounts` shows the lock read-only, and has the host create it at boot.
    if !is_usable || is_read_only && binaries::host_mount(node.machine)? != HostMount::Trusted {
        let summary = match is_usable {
            true => format!(
                "the lock file {shown} is read-only; iptables-legacy works only while it exists"
            ),
            false => format!("iptables-legacy cannot open or create its lock file {shown}"),
        };
        let [directory, lock] = [directory.components().as_path(), &lock].map(quote_path);
        let make = format!("mkdir -p {directory} && touch {lock} && chown {user} {lock}");
        let finding = share(Finding::problem(!is_usable, summary));
        return Ok(finding.note("Otherwise, as root:").run([make]));
    }
    if is_guest_on_hosts_rules(node)? && !is_shared(node.machine, &lock)? {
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
fn unreadable(lock: &Path, user: u32, group: u32) -> Finding {
    let shown = text::path(lock);
    let lock = quote_path(lock);
    Finding::fail(format!(
        "user {user} may not read the lock file {shown}, which iptables-legacy needs"
    ))
    .note("Give the process CAP_DAC_OVERRIDE, as docs/examples/non-root.yaml does.")
    .note("Otherwise, as root on the host, after every boot:")
    .run([format!("chgrp {group} {lock} && chmod g+r {lock}")])
}

fn share(finding: Finding) -> Finding {
    finding
        .note(format!(
            "Mount the host's lock file. Docker and podman: --volume {HOSTS_LOCK}:{HOSTS_LOCK}"
        ))
        .note(format!(
            "Kubernetes: a volume with hostPath: {{path: {HOSTS_LOCK}, type: FileOrCreate}}"
        ))
}

/// Whether this is a container that shares the host's rules, and so must share its lock.
/// A container that is itself a node, as in kind or k3d, has no other host to share a lock with.
fn is_guest_on_hosts_rules(node: &Node) -> Result<bool> {
    let confinement = own_container::confinement(node.machine)?;
    if !confinement.is_containerized {
        return Ok(false);
    }
    let has_markers = node.kubelet_chains(Backend::Legacy)? > 0
        || !shim::sightings(node.machine, Backend::Legacy, markers::DAEMONS)?.is_empty();
    let sees_host = shim::host_root(node.machine)?.is_some();
    Ok(confinement.is_on_machines_network || has_markers && (sees_host || confinement.is_pod))
}

fn is_shared(machine: &Machine, lock: &Path) -> Result<bool> {
    let status = |path: &Path| unless_forbidden(machine.status(path));
    let hosts = shim::host_root(machine)?.map(|root| machine.resolve(&root, HOSTS_LOCK));
    if let Some(hosts) = hosts.transpose()?.flatten() {
        let both = status(lock)?.zip(status(&hosts)?);
        return Ok(both.is_some_and(|(own, hosts)| own.is_same(hosts)));
    }
    let Some(lock) = unless_forbidden(machine.canonical(lock))? else { return Ok(false) };
    for sign in SIGNS_OF_HOSTS_RUN {
        if status(&lock.with_file_name(sign))?.is_some() {
            return Ok(true);
        }
    }
    Ok(lock::is_mount_point(machine, &lock)?)
}
