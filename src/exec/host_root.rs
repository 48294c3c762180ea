//! The host's files, as seen from a container.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{self, SFlag};

use super::Root;
use crate::os::{self, files};

/// The kernel gives the initial PID namespace this fixed inode number.
pub const INITIAL_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Root's usual PATH on a host, and then that of NixOS.
pub const PATH: [&str; 7] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
    "/run/current-system/sw/bin",
];

pub enum HostRoot {
    Visible(PathBuf),
    Unseen,
    /// `IPTABLES_SHIM_HOST_ROOT` names this path, which is no directory.
    Mistyped(PathBuf),
}

/// The host's root: the one that was set, or that of the real PID 1.
pub fn find(setting: Option<&Path>) -> os::Result<HostRoot> {
    let Some(root) = setting else { return of_first_process() };
    Ok(match files::optional(root, stat::stat(root))? {
        Some(status) if files::is_kind(&status, SFlag::S_IFDIR) => HostRoot::Visible(root.into()),
        _ => HostRoot::Mistyped(root.into()),
    })
}

fn of_first_process() -> os::Result<HostRoot> {
    let namespace = Path::new("/proc/self/ns/pid");
    let id = files::visible(namespace, files::read_link(namespace))?;
    if id.is_none_or(|id| id.as_os_str() != INITIAL_PID_NAMESPACE) {
        return Ok(HostRoot::Unseen);
    }
    let root = Path::new("/proc/1/root");
    let status = stat::stat(root);
    // EPERM is how /proc mounted with hidepid=1 refuses.
    let is_visible = status.err() != Some(Errno::EPERM) && files::visible(root, status)?.is_some();
    Ok(if is_visible { HostRoot::Visible(root.into()) } else { HostRoot::Unseen })
}

/// The file that the first `iptables` in root's PATH on the host ends at.
pub fn iptables(root: &Path) -> os::Result<Option<PathBuf>> {
    let root = Root::new(root);
    let follow = |directory| follow_visible(&root, &Path::new(directory).join("iptables"));
    PATH.iter().find_map(|directory| follow(directory).transpose()).transpose()
}

/// Where a path of the host's ends, as this process can open it. `None` if it is absent or forbidden.
pub fn resolve(root: &Path, path: &Path) -> os::Result<Option<PathBuf>> {
    follow_visible(&Root::new(root), path)
}

fn follow_visible(root: &Root, path: &Path) -> os::Result<Option<PathBuf>> {
    root.follow(path).or_else(|(path, errno)| files::visible(&path, Err(errno)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where `iptables` ends in a root that has these links and /usr/bin/real.
    fn follow(links: &[(&str, &str)]) -> Option<PathBuf> {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("usr/bin")).unwrap();
        std::fs::write(root.path().join("usr/bin/real"), "").unwrap();
        for (link, target) in links {
            let link = root.path().join(link);
            std::fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(target, link).unwrap();
        }
        let binary = iptables(root.path()).unwrap()?;
        Some(binary.strip_prefix(root.path()).unwrap().into())
    }

    #[test]
    fn links_resolve_inside_the_root() {
        for links in [
            &[
                ("usr/sbin/iptables", "/etc/alternatives/x"),
                ("etc/alternatives/x", "/usr/bin/real"),
            ][..],
            &[("usr/sbin", "/usr/bin"), ("usr/bin/iptables", "./real")],
            &[("usr/local/sbin/iptables", "/usr/bin/real"), ("usr/sbin/iptables", "/usr/bin")],
            &[("run/current-system", "/nix/a"), ("nix/a/sw/bin/iptables", "/usr/bin/real")],
            &[("sbin/iptables", "../../../../../usr/bin/real")],
        ] {
            assert_eq!(follow(links), Some("usr/bin/real".into()), "{links:?}");
        }
    }

    #[test]
    fn a_loop_or_a_file_outside_the_root_leads_nowhere() {
        assert_eq!(follow(&[("usr/sbin/iptables", "iptables")]), None);
        assert_eq!(follow(&[("usr/sbin/iptables", "/bin/sh")]), None);
    }
}
