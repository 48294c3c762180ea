//! An OCI bundle's `config.json`: reading what the wrapper needs, and changing nothing but the mounts.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::sys::stat::stat;
use nix::sys::statvfs::{FsFlags, statvfs};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tempfile::NamedTempFile;

use super::confinement::{self, Seccomp};
use super::container::Volume;
use super::error::{Error, at};
use super::{Container, OPT_OUT_ANNOTATION};
use crate::os::files;

#[derive(Clone)]
pub struct Bundle {
    /// Of the bundle, to which the root's path may be relative.
    directory: PathBuf,
    path: PathBuf,
    text: String,
}

// Engines written in Go leave out an empty list, or write it as `null`.
#[derive(Deserialize)]
struct Config {
    root: RootDirectory,
    process: Option<Process>,
    mounts: Option<Vec<Mount>>,
    annotations: Option<HashMap<String, String>>,
    linux: Option<Linux>,
}

#[derive(Deserialize)]
struct RootDirectory {
    path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Process {
    args: Option<Vec<String>>,
    cwd: PathBuf,
    env: Option<Vec<String>>,
    no_new_privileges: bool,
    user: User,
    capabilities: Option<Capabilities>,
    apparmor_profile: String,
    selinux_label: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    uid: u32,
}

#[derive(Default, Deserialize)]
struct Capabilities {
    bounding: Option<Vec<String>>,
    ambient: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Mount {
    pub destination: PathBuf,
    #[serde(rename = "type")]
    pub kind: String,
    pub source: PathBuf,
    pub options: Option<Vec<String>>,
}

impl Mount {
    pub(super) fn has_option(&self, wanted: &[&str]) -> bool {
        self.options.iter().flatten().any(|option| wanted.contains(&option.as_str()))
    }

    pub(super) fn is_bind(&self) -> bool {
        self.kind == "bind" || self.has_option(&["bind", "rbind"])
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Linux {
    namespaces: Option<Vec<Namespace>>,
    uid_mappings: Option<Vec<IdMapping>>,
    resources: Option<Resources>,
    seccomp: Option<Seccomp>,
}

#[derive(Deserialize)]
struct Namespace {
    #[serde(rename = "type")]
    kind: String,
    /// Empty for a new namespace.
    #[serde(default)]
    path: String,
}

#[derive(Deserialize)]
struct IdMapping {
    #[serde(rename = "containerID")]
    container_id: u32,
    #[serde(rename = "hostID")]
    host_id: u32,
}

#[derive(Deserialize)]
struct Resources {
    devices: Option<Vec<DeviceRule>>,
}

#[derive(Deserialize)]
struct DeviceRule {
    allow: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// The list of mounts, as a slice of the file's text.
#[derive(Deserialize)]
struct RawMounts<'a> {
    #[serde(borrow)]
    mounts: &'a RawValue,
}

impl Bundle {
    /// `config` is the path of a `config.json`, in its bundle.
    pub fn read(config: &Path) -> Result<Self, Error> {
        Self::read_in(config.parent().unwrap_or(config), config)
    }

    pub(super) fn read_in(directory: &Path, config: &Path) -> Result<Self, Error> {
        let text = fs::read_to_string(config).map_err(at(config))?;
        Ok(Self { directory: directory.into(), path: config.into(), text })
    }

    /// False for most containers, which this tells without parsing.
    pub(super) fn mentions_net_admin(&self) -> bool {
        self.text.contains("NET_ADMIN")
    }

    fn parse<'a, T: Deserialize<'a>>(&self, text: &'a str) -> Result<T, Error> {
        serde_json::from_str(text).map_err(|error| Error::Config(self.path.clone(), error))
    }

    pub fn container(&self) -> Result<Container, Error> {
        let config: Config = self.parse(&self.text)?;
        let process = config.process.unwrap_or_default();
        let linux = config.linux.unwrap_or_default();
        let mounts = config.mounts.unwrap_or_default();
        let capabilities = process.capabilities.unwrap_or_default();
        let holds = |set: &Option<Vec<String>>, name| set.iter().flatten().any(|held| held == name);
        let is_proc = |mount: &Mount| mount.destination == Path::new("/proc");
        let root = self.directory.join(config.root.path);
        let filesystem = statvfs(&root).map_err(at(&root))?;
        let volume = |mount: &Mount| Volume {
            source: self.directory.join(&mount.source),
            destination: mount.destination.clone(),
        };
        // Without sudo, such a user can only raise its own capabilities, as setpriv does.
        let stays_user = process.no_new_privileges || holds(&capabilities.ambient, "CAP_NET_ADMIN");
        Ok(Container {
            root: root.canonicalize().map_err(at(&root))?,
            command: process.args.unwrap_or_default(),
            working_directory: process.cwd,
            environment: process.env.unwrap_or_default(),
            annotation: config.annotations.and_then(|mut all| all.remove(OPT_OUT_ANNOTATION)),
            in_hosts_network: linux.is_in_hosts_network()?,
            has_net_admin: holds(&capabilities.bounding, "CAP_NET_ADMIN"),
            has_net_raw: holds(&capabilities.bounding, "CAP_NET_RAW"),
            has_sys_admin: holds(&capabilities.bounding, "CAP_SYS_ADMIN"),
            is_privileged: linux.allows_every_device(),
            writes_as_user: process.user.uid != 0 && stays_user,
            root_uid: linux.root_uid()?,
            shares_mount_namespace: linux.namespace("mount").is_none_or(|own| !own.path.is_empty()),
            lacks_proc: !mounts.iter().any(is_proc),
            is_on_read_only_disk: filesystem.flags().contains(FsFlags::ST_RDONLY),
            volumes: mounts.iter().filter(|mount| mount.is_bind()).map(volume).collect(),
            mounts: mounts.into_iter().map(|mount| mount.destination).collect(),
            confinement: confinement::by_selinux(&process.selinux_label)
                .or_else(|| confinement::by_apparmor(&process.apparmor_profile))
                .or_else(|| linux.seccomp?.confinement()),
        })
    }

    pub(super) fn mounts(&self) -> Result<Vec<Mount>, Error> {
        Ok(self.parse::<Config>(&self.text)?.mounts.unwrap_or_default())
    }

    /// Puts mounts before and after the bundle's own, of which it keeps those that `keeps` accepts.
    /// Those, and all the rest of the file, keep their text.
    pub(super) fn edit_mounts(
        &mut self,
        before: &[Mount],
        keeps: impl Fn(&Mount) -> bool,
        after: &[Mount],
    ) -> Result<(), Error> {
        let to_json = |mount| {
            serde_json::to_string(mount).map_err(|error| Error::Config(self.path.clone(), error))
        };
        let list = self.parse::<RawMounts>(&self.text)?.mounts.get();
        let mut entries = before.iter().map(to_json).collect::<Result<Vec<_>, _>>()?;
        for entry in self.parse::<Vec<&RawValue>>(list)? {
            if keeps(&self.parse(entry.get())?) {
                entries.push(entry.get().into());
            }
        }
        for mount in after {
            entries.push(to_json(mount)?);
        }
        let start = list.as_ptr().addr() - self.text.as_ptr().addr();
        self.text.replace_range(start..start + list.len(), &format!("[{}]", entries.join(",")));
        Ok(())
    }

    /// Replaces the file atomically, with the same owner and mode. Unlike `os::atomic`, it does not wait
    /// for the disk: after a crash, the engine writes the file again.
    pub(super) fn write(&self) -> Result<(), Error> {
        let replace = || {
            files::check_size_limit(self.text.len())?;
            let path = self.path.canonicalize()?;
            let old = path.metadata()?;
            let mut new = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            new.write_all(self.text.as_bytes())?;
            fchown(&new, Some(old.uid()), Some(old.gid()))?;
            new.as_file().set_permissions(old.permissions())?;
            new.persist(&path)?;
            std::io::Result::Ok(())
        };
        replace().map_err(at(&self.path))
    }
}

impl Linux {
    fn namespace(&self, kind: &str) -> Option<&Namespace> {
        self.namespaces.iter().flatten().find(|namespace| namespace.kind == kind)
    }

    /// Kubernetes gives a hostNetwork pod the path of the host's namespace.
    fn is_in_hosts_network(&self) -> Result<bool, Error> {
        let Some(network) = self.namespace("network") else { return Ok(true) };
        if network.path.is_empty() {
            return Ok(false);
        }
        let status = |path: &str| stat(path).map_err(at(path.as_ref()));
        Ok(files::is_same(&status(&network.path)?, &status("/proc/self/ns/net")?))
    }

    /// A namespace that is joined by its path may come without mappings. Its process has them.
    fn root_uid(&self) -> Result<Option<u32>, Error> {
        let Some(user) = self.namespace("user") else { return Ok(None) };
        let of_root = self.uid_mappings.iter().flatten().find(|range| range.container_id == 0);
        let of_process = || {
            let process = user.path.strip_suffix("/ns/user")?;
            let map = fs::read_to_string(format!("{process}/uid_map")).ok()?;
            let rest = map.lines().find_map(|line| line.trim_start().strip_prefix("0 "))?;
            rest.split_whitespace().next()?.parse().ok()
        };
        of_root
            .map(|range| range.host_id)
            .or_else(of_process)
            .map(Some)
            .ok_or(Error::UnknownRootUser)
    }

    /// The last rule for all kinds of device counts.
    fn allows_every_device(&self) -> bool {
        let rules = self.resources.iter().flat_map(|resources| resources.devices.iter().flatten());
        let is_for_all = |rule: &&DeviceRule| matches!(rule.kind.as_deref(), None | Some("" | "a"));
        rules.rev().find(is_for_all).is_some_and(|rule| rule.allow)
    }
}
