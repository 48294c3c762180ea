//! What the wrapper's verdict on a container rests on. A bundle gives all of it, and /proc most.

use std::path::{Path, PathBuf};

/// Either of these, set to `0` or `false`, keeps the wrapper away from a container.
pub const OPT_OUT_ANNOTATION: &str = "iptables-shim.io/inject";
pub const OPT_OUT_VARIABLE: &str = "IPTABLES_SHIM_INJECT";

/// Each default is the value that gives the wrapper no cause for concern.
#[derive(Clone, Debug, Default)]
pub struct Container {
    /// Its root directory, as this process can open it.
    pub root: PathBuf,
    /// Its first program and that program's arguments.
    pub command: Vec<String>,
    pub working_directory: PathBuf,
    /// Entries of the form `NAME=value`.
    pub environment: Vec<String>,
    /// The value of [`OPT_OUT_ANNOTATION`].
    pub annotation: Option<String>,
    pub in_hosts_network: bool,
    /// These three are of its bounding set.
    pub has_net_admin: bool,
    pub has_net_raw: bool,
    pub has_sys_admin: bool,
    /// It may open every device, and so can write the host's disks anyway.
    pub is_privileged: bool,
    /// It runs as a user other than root, and either holds NET_ADMIN as that user or cannot become root.
    pub writes_as_user: bool,
    /// In a user namespace, the host's ID for its root user.
    pub root_uid: Option<u32>,
    /// Its mount points, other than `/`.
    pub mounts: Vec<PathBuf>,
    /// The bind mounts that `root` does not show yet, in the order in which they will be made.
    pub volumes: Vec<Volume>,
    /// Not even the runtime can write its root. An engine's read-only root becomes so only later.
    pub is_on_read_only_disk: bool,
    pub shares_mount_namespace: bool,
    pub lacks_proc: bool,
    /// What may forbid it to run the shim, such as "the AppArmor profile strict".
    pub confinement: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub source: PathBuf,
    pub destination: PathBuf,
}

impl Container {
    /// Runtimes let the last of several entries win.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.iter().rev().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    /// The directories of its PATH that are the same from any working directory.
    pub(super) fn search_path(&self) -> impl Iterator<Item = &Path> {
        let path = self.variable("PATH").unwrap_or_default();
        path.split(':').map(Path::new).filter(|directory| directory.is_absolute())
    }

    /// A value that means neither yes nor no opts out too: whoever set it wanted something other than
    /// the default.
    pub(super) fn has_opted_out(&self) -> bool {
        let is_yes = |value: &str| {
            let word = value.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
            matches!(word.as_str(), "" | "1" | "true" | "yes" | "on")
        };
        !self.variable(OPT_OUT_VARIABLE).into_iter().chain(self.annotation.as_deref()).all(is_yes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opt_out_is_read_as_people_type_it() {
        let opts_out = |value: &str| {
            let environment = vec![format!("{OPT_OUT_VARIABLE}={value}")];
            let by_variable = Container { environment, ..Container::default() };
            let annotated = Container { annotation: Some(value.into()), ..Container::default() };
            assert_eq!(by_variable.has_opted_out(), annotated.has_opted_out());
            annotated.has_opted_out()
        };
        for value in ["0", "false", "False", " no\r", "off", "\"0\"", "disabled"] {
            assert!(opts_out(value), "{value:?}");
        }
        for value in ["", "1", "TRUE", "'yes'"] {
            assert!(!opts_out(value), "{value:?}");
        }
    }
}
