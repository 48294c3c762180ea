//! Keeping a directory bounded, by removing the claims of namespaces that have ended.
//!
//! Nothing tells the shim when a namespace ends, and a client may be silent for weeks between a ban
//! and its unban. But the kernel numbers namespaces and the files of /proc from one pool, lowest free
//! number first. So a namespace has ended if something else has its inode number, and the claims that
//! remain are bounded by how much was alive at one time.

use nix::dir::Dir;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use super::directory::{Directory, UNFINISHED};
use super::key::{self, NO_ID};
use super::name::{ClaimName, is_numbered};

/// Up to this many files, only the cheapest test is worth its time.
const FEW_FILES: usize = 64;

/// A file that is unfinished after this many seconds was left by a writer that was killed.
const LONGEST_WRITE: u64 = 60;

/// Runs once a namespace's first claim has been written, under the name `new`.
pub fn prune(directory: &Directory, new: ClaimName) -> Option<()> {
    let names = directory.names().ok()?;
    let is_crowded = names.len() > FEW_FILES;
    let mut reused = if is_crowded { inodes_in_proc() } else { Vec::new() };
    reused.push(new.inode);
    // Only a disk keeps the claims of earlier boots.
    let booted = match is_crowded && !directory.is_in_memory().ok()? {
        true => Some(key::time_of_boot().ok()?),
        false => None,
    };
    let predates = |name, time| directory.written(name).is_some_and(|written| written < time);
    for name in &names {
        let is_unwanted = match ClaimName::parse(name) {
            Some(claim) if claim.cookie == new.cookie && claim.inode == new.inode => false,
            Some(claim) => {
                let is_id_unknown = claim.boot == NO_ID || new.boot == NO_ID;
                let has_same_id = claim.boot == new.boot && !is_id_unknown;
                let has_ended = (has_same_id || is_id_unknown) && reused.contains(&claim.inode);
                has_ended || !has_same_id && booted.is_some_and(|booted| predates(name, booted))
            }
            None => {
                is_numbered(name, UNFINISHED)
                    && predates(name, key::now().saturating_sub(LONGEST_WRITE))
            }
        };
        if is_unwanted {
            // A file that cannot be removed must not keep the others.
            _ = directory.remove(name);
        }
    }
    Some(())
}

/// The inode numbers of this namespace's files in /proc, which took the next free ones after its own.
fn inodes_in_proc() -> Vec<u64> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let entries = Dir::open("/proc/self/net", flags, Mode::empty()).into_iter().flatten();
    let files =
        entries.map_while(Result::ok).filter(|entry| entry.file_name().to_bytes()[0] != b'.');
    files.map(|entry| entry.ino()).collect()
}
