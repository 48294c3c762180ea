//! `privileges`: whether this process could write the host's rules safely, and can see the host's root
//! where it was told to.

use std::path::Path;

use super::lock::{hosts_lock, is_shared, path_on_host};
use crate::capture::binaries::{self, HostMount};
use crate::capture::lock::{self, HOSTS_LOCK, LockAccess, LockFile};
use crate::capture::{Machine, own_container, shim};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result};
use crate::model::markers::{self, Owner, Sighting};
use crate::model::{Backend, text};

const HAS_ALL: &str = "has CAP_NET_ADMIN, CAP_NET_RAW and the lock file";

pub fn check(node: &Node) -> Result<Finding> {
    if !shim::has_net_admin(node.machine)? {
        return Ok(grant("no CAP_NET_ADMIN, so rules can be neither read nor written"));
    }
    if let Some(root) = shim::mistyped_host_root(node.machine)? {
        let root = text::path(&root);
        return Ok(Finding::fail(format!("IPTABLES_SHIM_HOST_ROOT names {root}, which is not a directory, so the host's root is not visible"))
            .note("Correct the variable, or mount the host's programs below that directory, read-only."));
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
        let on_host = path_on_host(node.machine, &lock)?.unwrap_or(lock.clone());
        return Ok(unreadable(&lock, &on_host, user, group));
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
        let make =
            format!("mkdir -p {directory} && (umask 077 && touch {lock}) && chown {user} {lock}");
        let finding = share(Finding::problem(!is_usable, summary));
        return Ok(finding.note("Otherwise, as root:").run([make]));
    }
    if is_shared(node.machine, &lock)? {
        return Ok(Finding::ok(HAS_ALL));
    }
    let own = format!("user {user} may not open the host's lock file, and takes {shown}");
    let harm = "so this container and the host can overwrite each other's rules";
    Ok(match (is_guest_on_hosts_rules(node)?, is_hosts_lock_forbidden(node.machine)?) {
        (true, true) => Finding::warn(format!("{own}, {harm}"))
            .note("Run as root under a rootful engine, or add CAP_DAC_OVERRIDE as docs/examples/non-root.yaml does."),
        (true, false) => share(Finding::warn(format!("{shown} is not the host's lock file, {harm}"))),
        (false, true) => Finding::ok(format!("{own}, which is right in a network of its own")),
        (false, false) => Finding::ok(HAS_ALL),
    })
}

fn grant(lack: &str) -> Finding {
    Finding::fail(lack)
        .note("Run as root. Docker and podman: --cap-add NET_ADMIN --cap-add NET_RAW")
        .note("Kubernetes: securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}")
        .note("Any other user loses those at exec. docs/examples/non-root.yaml keeps them.")
}

/// iptables-legacy creates its lock file with mode 0600, so mounting the host's is not enough for a
/// user other than root. The fix admits one group, since whoever can read the lock can hold it.
fn unreadable(lock: &Path, on_host: &Path, user: u32, group: u32) -> Finding {
    let shown = text::path(lock);
    let lock = quote_path(on_host);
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
fn is_guest_on_hosts_rules(node: &Node) -> Result<bool> {
    let confinement = own_container::confinement(node.machine)?;
    if !confinement.is_containerized {
        return Ok(false);
    }
    if confinement.is_on_machines_network {
        return Ok(true);
    }
    // The host may itself be a container. Its network then shows by its daemons' chains.
    let sees_host = shim::host_root(node.machine)?.is_some();
    if !sees_host && !confinement.is_run_by_an_engine {
        return Ok(false);
    }
    let daemons = shim::sightings(node.machine, Backend::Legacy, markers::DAEMONS)?;
    // Docker writes to a container's own nat table, and VPN images run ufw in theirs.
    let is_hosts =
        |Sighting { marker, .. }: &Sighting| marker.table != "nat" && marker.owner != Owner::Ufw;
    Ok(node.kubelet_chains(Backend::Legacy)? > 0 || daemons.iter().any(is_hosts))
}

fn is_hosts_lock_forbidden(machine: &Machine) -> Result<bool> {
    let Some(lock) = hosts_lock(machine)? else { return Ok(false) };
    Ok(lock::access(machine, &lock)?.is_forbidden)
}
