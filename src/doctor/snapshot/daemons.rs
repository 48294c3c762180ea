//! The kubelet and the dockerd of this network namespace, as far as their processes are visible.

use std::path::Path;

use serde_json::Value;

use crate::exec::host_root;

pub struct Daemons {
    pub has_kubelet: bool,
    /// dockerd's command line.
    dockerd: Option<Vec<String>>,
    /// Its daemon.json, or null.
    docker_config: Value,
}

impl Daemons {
    /// `root` is the host's root. Its /proc shows the host's processes even to a container.
    pub fn find(root: &Path) -> Self {
        let own_network = std::fs::read_link("/proc/self/ns/net").ok();
        let mut found = Self { has_kubelet: false, dockerd: None, docker_config: Value::Null };
        for proc in [Path::new("/proc"), &root.join("proc")] {
            for entry in std::fs::read_dir(proc).into_iter().flatten().flatten() {
                let read =
                    |file| std::fs::read_to_string(entry.path().join(file)).unwrap_or_default();
                // Daemons in containers, as in kind or Docker in Docker, have networks of their own.
                let is_here =
                    || std::fs::read_link(entry.path().join("ns/net")).ok() == own_network;
                match read("comm").trim_end() {
                    "kubelet" if is_here() => found.has_kubelet = true,
                    "dockerd" if is_here() => {
                        found.dockerd =
                            Some(read("cmdline").split('\0').map(String::from).collect());
                    }
                    _ => {}
                }
            }
        }
        let path = found.docker_flag("config-file").unwrap_or("/etc/docker/daemon.json");
        let config = host_root::read(root, path).unwrap_or_default();
        Self { docker_config: serde_json::from_slice(&config).unwrap_or_default(), ..found }
    }

    pub fn sees_dockerd(&self) -> bool {
        self.dockerd.is_some()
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
