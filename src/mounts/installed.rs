//! What an operator has set up on the host for the mounts: CDI specs, and the lock file's creation.

use std::path::PathBuf;

use serde_json::Value;

use super::formats::CDI_KIND;
use crate::exec::Root;
use crate::exec::lock::LOCK;
use crate::os::files;

/// Creates the xtables lock now and at every boot. An engine starts no container while a source is
/// absent, and iptables-legacy creates the lock only when it first runs.
pub const CREATE_LOCK: &str = "echo 'f /run/xtables.lock 0600' >/etc/tmpfiles.d/iptables-shim.conf && systemd-tmpfiles --create iptables-shim.conf";

/// An installed CDI spec that keeps containers from starting.
pub struct StaleSpec {
    pub path: PathBuf,
    /// The sources that it names and the host lacks.
    pub gone: Vec<PathBuf>,
}

pub fn stale_spec(root: &Root) -> Option<StaleSpec> {
    host_files(root, ["/etc/cdi", "/var/run/cdi"]).find_map(|(path, text)| {
        // Engines pass over other names, such as a backup's.
        path.extension().filter(|&extension| extension == "json" || extension == "yaml")?;
        let spec: Value = serde_json::from_slice(&text).ok()?;
        let mounts = spec["devices"][0]["containerEdits"]["mounts"].as_array()?;
        let sources = mounts.iter().filter_map(|mount| mount["hostPath"].as_str());
        let is_gone = |source: &&str| matches!(root.lookup(source), Ok(None));
        let mut gone: Vec<_> = sources.filter(is_gone).map(PathBuf::from).collect();
        gone.dedup();
        (spec["kind"] == CDI_KIND && !gone.is_empty()).then_some(StaleSpec { path, gone })
    })
}

/// Whether the xtables lock exists, and tmpfiles.d will create it again after a boot.
pub fn lock_persists(root: &Root) -> bool {
    let creates_lock =
        |line: &[u8]| line.starts_with(b"f") && files::words(line).nth(1) == Some(LOCK.as_bytes());
    matches!(root.lookup(LOCK), Ok(Some(_)))
        && host_files(root, ["/etc/tmpfiles.d", "/usr/lib/tmpfiles.d"])
            .any(|(_, text)| files::lines(&text).any(creates_lock))
}

/// The path and contents of each regular file that can be read in these directories of the host's.
fn host_files(root: &Root, directories: [&str; 2]) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    directories.into_iter().filter_map(|name| root.lookup(name).ok()?).flat_map(move |directory| {
        let entries = directory.path.read_dir().into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            let file = root.lookup(directory.name.join(entry.file_name())).ok()??;
            let text = file.path.is_file().then(|| std::fs::read(&file.path))?.ok()?;
            Some((file.name, text))
        })
    })
}
