//! The kubelet and the dockerd of this network namespace, as far as their processes are visible.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::exec::host_root;

#[derive(Default)]
pub struct Daemons {
    pub has_kubelet: bool,
    /// dockerd's command line.
    pub dockerd: Option<Vec<String>>,
    /// Its daemon.json, or null.
    docker_config: Value,
}

impl Daemons {
    /// `root` is the host's root. Its /proc shows the host's processes even to a container.
    pub fn find(root: &Path) -> Self {
        let own_network = fs::read_link("/proc/self/ns/net").ok();
        let mut found = Self::default();
        let roots = [Path::new("/proc"), &root.join("proc")];
        let entries = roots.into_iter().flat_map(fs::read_dir).flatten();
        for process in entries.filter_map(|entry| Some(entry.ok()?.path())) {
            let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
            let words = |file| read(file).split('\0').map(String::from).collect();
            // Daemons in containers, as in kind or Docker in Docker, have networks of their own.
            let is_here = || fs::read_link(process.join("ns/net")).ok() == own_network;
            match read("comm").trim_end() {
                "kubelet" if is_here() => found.has_kubelet = true,
                "dockerd" if is_here() => found.dockerd = Some(words("cmdline")),
                _ => {}
            }
        }
        let path = found.docker_flag("config-file").unwrap_or("/etc/docker/daemon.json");
        let config = host_root::read(root, path).unwrap_or_default();
        Self { docker_config: serde_json::from_slice(&config).unwrap_or_default(), ..found }
    }

    /// Whether Docker is told not to do something that it does by default, such as `iptables`.
    pub fn docker_disables(&self, setting: &str) -> bool {
        // These are the spellings that Go's flags take.
        let flag = self.docker_flag(setting);
        self.docker_config[setting] == false
            || matches!(flag, Some("false" | "False" | "FALSE" | "f" | "F" | "0"))
    }

    pub fn docker_uses_nftables(&self) -> bool {
        let setting = "firewall-backend";
        self.docker_config[setting] == "nftables" || self.docker_flag(setting) == Some("nftables")
    }

    /// The value in dockerd's `--name=value` or `--name value`.
    fn docker_flag(&self, name: &str) -> Option<&str> {
        let words = self.dockerd.as_ref()?;
        words.iter().enumerate().rev().find_map(|(index, word)| {
            match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => words.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }
}
