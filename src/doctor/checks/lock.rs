//! `lock`: a process that keeps the xtables lock, so that every iptables-legacy call waits or fails.

use std::time::Duration;

use crate::capture::lock::{self, LockFile, LockHolder};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result};
use crate::model::{Backend, text};

/// Longer than a large iptables-restore takes, and most of the five seconds that kube-proxy waits.
const TOO_LONG: Duration = Duration::from_secs(3);

pub fn check(node: &Node) -> Result<Finding> {
    if node.backend()? == Backend::Nft {
        return Ok(Finding::skip("iptables-nft takes no lock"));
    }
    let LockFile { path, is_directory, is_file } = lock::lock_file(node.machine)?;
    let shown = text::path(&path);
    if is_directory {
        let path = quote_path(&path);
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
    Ok(Finding::ok(format!("nobody keeps {shown}")))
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
