//! `lock`: a process that keeps the xtables lock, or a user who could, so that every iptables-legacy call waits or fails.

use std::path::Path;
use std::time::Duration;

use crate::capture::lock::{self, HOSTS_LOCK, LockFile, LockHolder};
use crate::capture::{Machine, SavedPath, own_container, shim, unless_forbidden};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result};
use crate::model::{Backend, text};

/// Longer than a large iptables-restore takes, and most of the five seconds that kube-proxy waits.
const TOO_LONG: Duration = Duration::from_secs(3);

pub fn check(node: &Node) -> Result<Finding> {
    if node.backend()? == Backend::Nft {
        return Ok(Finding::skip("iptables-nft takes no lock"));
    }
    let LockFile { path, is_directory, is_file, is_readable_by_all } =
        lock::lock_file(node.machine)?;
    let shown = text::path(&path);
    let on_host = path_on_host(node.machine, &path)?;
    if is_directory {
        let path = quote_path(&on_host.unwrap_or(path));
        return Ok(Finding::fail(format!("{shown} is a directory, so iptables-legacy cannot lock it"))
            .note("A bind mount whose source is absent makes one: `docker -v`, or a hostPath without type: FileOrCreate.")
            .note("Run this on the host, and then restart the containers that mount it:")
            .run([format!("rmdir {path} && install -m 600 /dev/null {path}")]));
    }
    if !is_file {
        return Ok(Finding::ok(format!("there is no {shown} to hold")));
    }
    if lock::is_held_for(node.machine, &path, TOO_LONG)? {
        return Ok(name_the_holder(&shown, lock::holder(node.machine, &path)?));
    }
    if let Some(on_host) = on_host.filter(|_| is_readable_by_all) {
        return Ok(open_to_all(&on_host));
    }
    Ok(Finding::ok(format!("nobody keeps {shown}")))
}

/// `touch` makes such a file. iptables itself gives it mode 0600.
fn open_to_all(lock: &Path) -> Finding {
    let harm = "and so can hold it and stall every iptables-legacy call";
    Finding::warn(format!("any user can read {}, {harm}", text::path(lock)))
        .note("A container that mounts it and is not root then needs CAP_DAC_OVERRIDE. Run this on the host:")
        .run([format!("chmod o-rwx {}", quote_path(lock))])
}

/// What the host calls this lock, for a fix that is run there. `None` for a container's own.
pub(super) fn path_on_host(machine: &Machine, lock: &Path) -> Result<Option<SavedPath>> {
    let confinement = own_container::confinement(machine)?;
    let is_container = match shim::host_root(machine)? {
        Some(_) => confinement.is_containerized,
        None => confinement.is_run_by_an_engine,
    };
    if !is_container {
        return Ok(Some(SavedPath::new(lock)));
    }
    Ok(is_shared(machine, lock)?.then(|| SavedPath::new(HOSTS_LOCK)))
}

/// The host's lock as this process reaches it, where that is visible.
pub(super) fn hosts_lock(machine: &Machine) -> Result<Option<SavedPath>> {
    let Some(root) = shim::host_root(machine)? else { return Ok(None) };
    Ok(machine.resolve(&root, HOSTS_LOCK)?)
}

/// Whether `lock` is the host's.
pub(super) fn is_shared(machine: &Machine, lock: &Path) -> Result<bool> {
    let Some(hosts) = hosts_lock(machine)? else {
        return Ok(lock::looks_like_the_hosts(machine, lock)?);
    };
    let status = |path: &Path| unless_forbidden(machine.status(path));
    let both = status(lock)?.zip(status(&hosts)?);
    Ok(both.is_some_and(|(own, hosts)| own.is_same(hosts)))
}

fn name_the_holder(lock: &str, holder: Option<LockHolder>) -> Finding {
    let held = format!("has held {lock} for {} seconds or more", TOO_LONG.as_secs());
    let outcome = format!("{held}, so iptables calls wait or fail");
    let Some(LockHolder { pid, name, is_running }) = holder else {
        return Finding::fail(format!("a process outside this PID namespace {outcome}"))
            .note("Run doctor on the host, or with the host's PID namespace, to have it named.");
    };
    let name = text::printable(&name);
    // A restore of a very large table is slow, but it ends.
    let is_working = name.contains("tables") && is_running;
    Finding::problem(!is_working, format!("process {pid} ({name}) {outcome}"))
        .note("Never delete the file: two programs would then overwrite each other's rules.")
        .note(format!(
            "See what the process is doing. If it is stuck, `kill {pid}` frees the lock."
        ))
        .run([format!("ps -o pid,ppid,stat,etime,args -p {pid}")])
}
