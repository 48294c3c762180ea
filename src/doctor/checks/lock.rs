//! `lock`: a process that keeps the xtables lock, so that every iptables-legacy call waits or fails.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use procfs::LockType;
use procfs::process::{Process, all_processes};

use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Error, Finding, Node, Result};
use crate::model::{Backend, text};
use crate::os::files;

/// Longer than a large iptables-restore takes, and most of the five seconds that kube-proxy waits.
const TOO_LONG: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);

pub fn check(node: &Node) -> Result<Finding> {
    if node.backend()? == Backend::Nft {
        return Ok(Finding::skip("iptables-nft takes no lock"));
    }
    let (path, start) = (node.locator.lock_path(), Instant::now());
    let shown = text::path(&path);
    if path.is_dir() {
        let path = quote_path(&path);
        return Ok(Finding::fail(format!("{shown} is a directory, so iptables-legacy cannot lock it"))
            .note("A bind mount whose source is absent makes one: `docker -v`, or a hostPath without type: FileOrCreate.")
            .note("Run this on the host, and then restart the containers that mount it:")
            .run([format!("rmdir {path} && install -m 600 /dev/null {path}")]));
    }
    if !path.is_file() {
        return Ok(Finding::ok(format!("there is no {shown} to hold")));
    }
    while is_held(&path).map_err(|errno| Error::Lock(path.clone(), errno))? {
        if start.elapsed() >= TOO_LONG {
            return Ok(name_the_holder(&path));
        }
        std::thread::sleep(POLL);
    }
    Ok(Finding::ok(format!("nobody keeps {shown}")))
}

fn name_the_holder(path: &Path) -> Finding {
    let held = format!("has held {} for {} seconds or more", text::path(path), TOO_LONG.as_secs());
    let outcome = format!("{held}, so iptables calls wait or fail");
    let Some(pid) = holder(path) else {
        return Finding::fail(format!("a process outside this PID namespace {outcome}"))
            .note("Run doctor on the host, or with the host's PID namespace, to have it named.");
    };
    let read = |name| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let name = text::printable(read("comm").trim_ascii_end());
    // A restore of a very large table is slow, but it ends.
    let is_working = name.contains("tables")
        && files::lines(&read("status")).any(|line| line.starts_with(b"State:\tR"));
    Finding::problem(!is_working, format!("process {pid} ({name}) {outcome}"))
        .note("Never delete the file: two programs would then overwrite each other's rules.")
        .note(format!(
            "See what the process is doing. If it is stuck, `kill {pid}` frees the lock."
        ))
        .run([format!("ps -o pid,ppid,stat,etime,args -p {pid}")])
}

/// /proc/locks leaves out holders in other PID namespaces, so this tries the lock. It never waits,
/// and lets go at once.
fn is_held(path: &Path) -> nix::Result<bool> {
    match Flock::lock(File::from(files::open(path)?), FlockArg::LockSharedNonblock) {
        Ok(_) => Ok(false),
        Err((_, Errno::EWOULDBLOCK)) => Ok(true),
        Err((_, errno)) => Err(errno),
    }
}

fn holder(path: &Path) -> Option<i32> {
    let file = path.metadata().ok()?;
    let has_it_open = |process: &Process| {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter();
        let mut opened = descriptors.flatten().flatten().flat_map(|open| open.path().metadata());
        opened.any(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
    };
    // The holder is listed before those who wait. The device there can differ from stat's, as on
    // overlayfs, so the open file confirms the match.
    let locks = procfs::locks().unwrap_or_default().into_iter();
    let listed = locks.filter(|lock| lock.inode == file.ino() && lock.lock_type == LockType::FLock);
    // A lock outlives the process that took it if another shares the descriptor, as after `flock 9`.
    let everyone = all_processes().into_iter().flatten().flatten();
    let mut candidates = listed.filter_map(|lock| Process::new(lock.pid?).ok()).chain(everyone);
    Some(candidates.find(has_it_open)?.pid)
}
