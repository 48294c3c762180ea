//! The xtables lock: where it is, who holds it, and what this caller may do with it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};
use procfs::{FromRead, LockType, Locks};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, ReadError, SavedPath, direct, host_files, refusal};
pub use crate::exec::lock::LOCK as HOSTS_LOCK;
use crate::model::{text, try_any};
use crate::os::files;

const POLL: Duration = Duration::from_millis(20);

/// What the /run of a host holds, or that of a container that is itself a node, and another's does not.
const SIGNS_OF_HOSTS_RUN: [&str; 6] = [
    "systemd/system",
    "udev/control",
    "openrc/softlevel",
    "containerd/io.containerd.runtime.v2.task",
    "k3s/containerd",
    "docker.pid",
];

/// The file that iptables-legacy locks when it is run through the shim.
#[derive(Serialize, Deserialize)]
pub struct LockFile {
    pub path: SavedPath,
    pub is_directory: bool,
    pub is_file: bool,
    pub is_readable_by_all: bool,
}

pub fn lock_file(machine: &Machine) -> Captured<LockFile> {
    machine.fact(Key::new("lock-file"), |live| {
        let path = live.locator.lock_path();
        let status = direct::status(&path)?;
        Ok(LockFile {
            is_directory: status.as_ref().is_some_and(Metadata::is_dir),
            is_file: status.as_ref().is_some_and(Metadata::is_file),
            is_readable_by_all: status.is_some_and(|file| file.mode() & libc::S_IROTH != 0),
            path: SavedPath::new(path),
        })
    })
}

/// What this caller may do with a lock file.
#[derive(Serialize, Deserialize)]
pub struct LockAccess {
    pub user: u32,
    pub group: u32,
    /// It exists, and its mode keeps the caller out.
    pub is_forbidden: bool,
    /// The caller can open it, or create it.
    pub is_usable: bool,
    pub is_read_only: bool,
}

pub fn access(machine: &Machine, lock: &Path) -> Captured<LockAccess> {
    machine.fact(Key::about_path("lock-access", lock), |_| {
        // iptables opens an existing lock file for reading only.
        let can_open = direct::is_file(lock)?.then(|| is_allowed(lock, files::open(lock)));
        let can_open = can_open.transpose()?;
        let directory = lock.with_file_name(".");
        let written = if direct::exists(lock)? { lock } else { &directory };
        let writing = eaccess(written, AccessFlags::W_OK);
        let can_write = is_allowed(written, writing)?;
        Ok(LockAccess {
            user: geteuid().as_raw(),
            group: getegid().as_raw(),
            is_forbidden: can_open == Some(false),
            is_read_only: can_open == Some(true) && writing == Err(Errno::EROFS),
            is_usable: can_open.unwrap_or(can_write),
        })
    })
}

/// Whether a call on `path` has succeeded. One that fails for a cause other than the path is an error.
fn is_allowed<T>(path: &Path, outcome: nix::Result<T>) -> Captured<bool> {
    match outcome {
        Ok(_) => Ok(true),
        Err(errno) if errno == Errno::EROFS || direct::is_unseen(errno) => Ok(false),
        Err(errno) => Err(refusal(path)(errno.into())),
    }
}

/// Whether a lock file is the host's, for a container that cannot compare the two.
pub fn looks_like_the_hosts(machine: &Machine, lock: &Path) -> Captured<bool> {
    machine.fact(Key::about_path("lock-looks-like-the-hosts", lock), |_| {
        let Some(lock) = direct::canonical(lock)? else { return Ok(false) };
        let device = |path: &Path| Captured::Ok(direct::status(path)?.map(|file| file.dev()));
        let own_device = device(&lock)?;
        let is_beside = |sign| Captured::Ok(device(&lock.with_file_name(sign))? == own_device);
        let mounts = host_files::own_mounts()?;
        // The source's path within its filesystem, which for /run is usually a tmpfs.
        let is_from_run = |source: &str| source == "/xtables.lock" || source.ends_with(HOSTS_LOCK);
        Ok(try_any(SIGNS_OF_HOSTS_RUN, is_beside)?
            || mounts.iter().any(|mount| mount.mount_point == lock && is_from_run(&mount.root)))
    })
}

/// Whether the lock is held at every poll for so long.
pub fn is_held_for(machine: &Machine, lock: &Path, time: Duration) -> Captured<bool> {
    machine.fact(Key::about_path("lock-is-kept", lock), |_| {
        let start = Instant::now();
        let failure =
            |errno: Errno| ReadError::Failed(format!("{}: {}", text::path(lock), errno.desc()));
        while is_held(lock).map_err(failure)? {
            if start.elapsed() >= time {
                return Ok(true);
            }
            std::thread::sleep(POLL);
        }
        Ok(false)
    })
}

#[derive(Serialize, Deserialize)]
pub struct LockHolder {
    pub pid: i32,
    /// Its `comm`.
    pub name: Vec<u8>,
    /// It has a CPU, or is waiting for one.
    pub is_running: bool,
}

/// `None` if no process that this caller can see has the lock open.
pub fn holder(machine: &Machine, lock: &Path) -> Captured<Option<LockHolder>> {
    machine.fact(Key::about_path("lock-holder", lock), |_| {
        let Some(pid) = holders_pid(lock)? else { return Ok(None) };
        let name = direct::read(format!("/proc/{pid}/comm"))?;
        let status = direct::read(format!("/proc/{pid}/status"))?;
        // It may have ended since.
        let Some((name, status)) = name.zip(status) else { return Ok(None) };
        let name = name.trim_ascii_end().into();
        let is_running = files::lines(&status).any(|line| line.starts_with(b"State:\tR"));
        Ok(Some(LockHolder { pid, name, is_running }))
    })
}

/// /proc/locks leaves out holders in other PID namespaces, so this tries the lock. It never waits,
/// and lets go at once.
fn is_held(path: &Path) -> nix::Result<bool> {
    // Closing the file lets go. nix's guard would panic if an unlock failed.
    match flock(files::open(path)?, FlockOperation::NonBlockingLockShared) {
        Ok(()) => Ok(false),
        Err(rustix::io::Errno::WOULDBLOCK) => Ok(true),
        Err(errno) => Err(Errno::from_raw(errno.raw_os_error())),
    }
}

fn holders_pid(path: &Path) -> Captured<Option<i32>> {
    let Some(file) = direct::status(path)? else { return Ok(None) };
    // The holder is listed before those who wait. The device there can differ from stat's, as on
    // overlayfs, so the open file confirms the match.
    let Locks(locks) = Locks::from_read(&direct::read("/proc/locks")?.unwrap_or_default()[..])?;
    let listed = locks.iter().filter(|lock| lock.inode == file.ino());
    let listed = listed.filter(|lock| lock.lock_type == LockType::FLock);
    // A lock outlives the process that took it if another shares the descriptor, as after `flock 9`.
    let everyone = direct::processes(Path::new("/proc"))?.into_iter().map(|(pid, _)| pid);
    for pid in listed.filter_map(|lock| lock.pid).chain(everyone) {
        if has_open(pid, &file)? {
            return Ok(Some(pid));
        }
    }
    Ok(None)
}

fn has_open(pid: i32, file: &Metadata) -> Captured<bool> {
    let descriptors = direct::entries(format!("/proc/{pid}/fd").as_ref())?;
    // The lock itself has a status. One that fails, as on a dead NFS mount, is another file's.
    let mut opened = descriptors.iter().filter_map(|descriptor| descriptor.metadata().ok());
    Ok(opened.any(|other| other.dev() == file.dev() && other.ino() == file.ino()))
}
