//! The xtables lock: where it is, who holds it, and what this caller may do with it.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};
use procfs::process::{MountInfos, Process, all_processes};
use procfs::{FromRead, LockType};
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, ReadError, SavedPath};
pub use crate::exec::lock::LOCK as HOSTS_LOCK;
use crate::model::text;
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
        Ok(LockFile {
            is_directory: path.is_dir(),
            is_file: path.is_file(),
            is_readable_by_all: path.metadata().is_ok_and(|file| file.mode() & libc::S_IROTH != 0),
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
        let opened = lock.is_file().then(|| File::open(lock).map_err(|error| error.kind()));
        let directory = lock.with_file_name(".");
        let writable = eaccess(if lock.exists() { lock } else { &directory }, AccessFlags::W_OK);
        Ok(LockAccess {
            user: geteuid().as_raw(),
            group: getegid().as_raw(),
            is_forbidden: matches!(opened, Some(Err(ErrorKind::PermissionDenied))),
            is_read_only: matches!((&opened, writable), (Some(Ok(_)), Err(Errno::EROFS))),
            is_usable: opened.map_or(writable.is_ok(), |file| file.is_ok()),
        })
    })
}

/// Whether a lock file is the host's, for a container that cannot compare the two.
pub fn looks_like_the_hosts(machine: &Machine, lock: &Path) -> Captured<bool> {
    machine.fact(Key::about_path("lock-looks-like-the-hosts", lock), |_| {
        let Ok(lock) = lock.canonicalize() else { return Ok(false) };
        let device = |path: &Path| path.metadata().map(|file| file.dev()).ok();
        let is_beside = |sign: &&str| device(&lock.with_file_name(sign)) == device(&lock);
        let mounts = MountInfos::from_file("/proc/self/mountinfo");
        let mounts = mounts.map_err(|error| ReadError::Failed(error.to_string()))?;
        // The source's path within its filesystem, which for /run is usually a tmpfs.
        let is_from_run = |source: &str| source == "/xtables.lock" || source.ends_with(HOSTS_LOCK);
        Ok(SIGNS_OF_HOSTS_RUN.iter().any(is_beside)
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
        let Some(pid) = holders_pid(lock) else { return Ok(None) };
        let read = |name| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let name = read("comm").trim_ascii_end().into();
        let is_running = files::lines(&read("status")).any(|line| line.starts_with(b"State:\tR"));
        Ok(Some(LockHolder { pid, name, is_running }))
    })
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

fn holders_pid(path: &Path) -> Option<i32> {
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
