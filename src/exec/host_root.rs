//! The host's files, as seen from a container.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::stat::{self, SFlag};

use crate::os;
use crate::os::files;
use crate::os::files::SYSTEM_DIRECTORIES;

/// The kernel gives the initial PID namespace this fixed inode number.
const INITIAL_PID_NAMESPACE: &str = "pid:[4026531836]";

/// As many symlinks as the kernel follows in one path.
const MOST_LINKS: usize = 40;

pub enum HostRoot {
    Visible(PathBuf),
    Unseen,
    /// `IPTABLES_SHIM_HOST_ROOT` names this path, which is no directory.
    Mistyped(PathBuf),
}

/// The host's root: the one that was set, or that of the real PID 1.
pub fn find(setting: Option<&Path>) -> os::Result<HostRoot> {
    let Some(root) = setting else {
        return Ok(of_first_process()?.map_or(HostRoot::Unseen, HostRoot::Visible));
    };
    Ok(match files::optional(root, stat::stat(root))? {
        Some(status) if files::is_kind(&status, SFlag::S_IFDIR) => HostRoot::Visible(root.into()),
        _ => HostRoot::Mistyped(root.into()),
    })
}

fn of_first_process() -> os::Result<Option<PathBuf>> {
    let namespace = Path::new("/proc/self/ns/pid");
    if files::visible(namespace, readlink(namespace))?.is_none_or(|id| id != INITIAL_PID_NAMESPACE)
    {
        return Ok(None);
    }
    let root = Path::new("/proc/1/root");
    match stat::stat(root) {
        // How /proc mounted with hidepid=1 refuses.
        Err(Errno::EPERM) => Ok(None),
        status => Ok(files::visible(root, status)?.map(|_| root.into())),
    }
}

/// The file that the host's `iptables` command ends at.
pub fn iptables(root: &Path) -> os::Result<Option<PathBuf>> {
    for directory in SYSTEM_DIRECTORIES {
        if let Some(binary) = resolve(root, &Path::new(directory).join("iptables"))? {
            return Ok(Some(binary));
        }
    }
    Ok(None)
}

/// As `follow`, for a path that the caller may be forbidden to see.
pub fn resolve(root: &Path, path: &Path) -> os::Result<Option<PathBuf>> {
    follow(root, path).or_else(|(path, errno)| files::visible(&path, Err(errno)))
}

/// Follows `path` as if `root` were `/`. The kernel would take an absolute link back into the
/// container's own files. An error names the file that could not be read.
pub fn follow(root: &Path, path: &Path) -> Result<Option<PathBuf>, (PathBuf, Errno)> {
    let mut inside = PathBuf::new();
    let mut ahead: Vec<OsString> = steps_in_reverse(path).collect();
    let mut links = 0;
    while let Some(step) = ahead.pop() {
        if step == ".." {
            inside.pop();
            continue;
        }
        let here = root.join(&inside).join(&step);
        match readlink(&here).map(PathBuf::from) {
            // Not a link.
            Err(Errno::EINVAL) => inside.push(step),
            Ok(target) if links < MOST_LINKS => {
                links += 1;
                if target.is_absolute() {
                    inside.clear();
                }
                ahead.extend(steps_in_reverse(&target));
            }
            Err(errno) if !files::leads_nowhere(errno) => return Err((here, errno)),
            _ => return Ok(None),
        }
    }
    Ok(Some(root.join(inside)))
}

fn steps_in_reverse(path: &Path) -> impl Iterator<Item = OsString> {
    path.components()
        .rev()
        .filter(|step| matches!(step, Component::Normal(_) | Component::ParentDir))
        .map(|step| step.as_os_str().into())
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
