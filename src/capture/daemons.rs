//! The daemons of this network namespace, as far as their processes are visible, and their settings.
//!
//! Each setting is a read of its own, so that a capture holds no other argument or part of a file.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use once_cell::unsync::OnceCell;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Captured, Key, Live, Machine, direct, host_files};

pub struct Daemons<'a> {
    machine: &'a Machine<'a>,
    /// Only the reads' closures use it.
    processes: OnceCell<Vec<NamedProcess>>,
    /// It is asked for each port that is not translated.
    docker_has_proxy: OnceCell<bool>,
}

struct NamedProcess {
    name: String,
    /// Its directory in a /proc.
    directory: PathBuf,
}

/// One of dockerd's settings.
#[derive(Serialize, Deserialize)]
struct DockerSetting {
    /// Its value on the command line.
    flag: Option<String>,
    /// Its value in daemon.json, or null.
    configured: Value,
}

impl<'a> Daemons<'a> {
    pub fn new(machine: &'a Machine<'a>) -> Self {
        Self { machine, processes: OnceCell::new(), docker_has_proxy: OnceCell::new() }
    }

    /// `name` is a process's `comm`, such as `kubelet`.
    pub fn is_running(&self, name: &str) -> Captured<bool> {
        self.machine
            .fact(Key::about("is-running", name), |live| Ok(self.find(live, name)?.is_some()))
    }

    /// Whether Docker is told not to do something that it does by default, such as `iptables`.
    pub fn docker_disables(&self, name: &str) -> Captured<bool> {
        let DockerSetting { flag, configured } = self.docker_setting(name)?;
        // These are the spellings that Go's flags take.
        let is_off = matches!(flag.as_deref(), Some("false" | "False" | "FALSE" | "f" | "F" | "0"));
        Ok(is_off || configured == false)
    }

    /// Whether docker-proxy serves a published port that is not translated. It does by default, and until
    /// dockerd has been restarted with another setting.
    pub fn docker_has_proxy(&self) -> bool {
        *self.docker_has_proxy.get_or_init(|| {
            self.docker_disables("userland-proxy") != Ok(true)
                || self.is_running("docker-proxy") != Ok(false)
        })
    }

    pub fn docker_uses_nftables(&self) -> Captured<bool> {
        let DockerSetting { flag, configured } = self.docker_setting("firewall-backend")?;
        Ok(configured == "nftables" || flag.as_deref() == Some("nftables"))
    }

    /// The name servers that Docker is told to give its containers. Of several flags, only the last.
    pub fn docker_name_servers(&self) -> Captured<Vec<IpAddr>> {
        let DockerSetting { flag, configured } = self.docker_setting("dns")?;
        let listed = configured.as_array().into_iter().flatten().filter_map(Value::as_str);
        Ok(listed.chain(flag.as_deref()).filter_map(|server| server.parse().ok()).collect())
    }

    pub fn docker_data_root(&self) -> Captured<PathBuf> {
        let DockerSetting { flag, configured } = self.docker_setting("data-root")?;
        Ok(flag.as_deref().or(configured.as_str()).unwrap_or("/var/lib/docker").into())
    }

    fn docker_setting(&self, name: &str) -> Captured<DockerSetting> {
        self.machine.fact(Key::about("docker-setting", name), |live| {
            let command_line = match self.find(live, "dockerd")? {
                Some(process) => direct::read(process.join("cmdline"))?.unwrap_or_default(),
                None => Vec::new(),
            };
            let command_line = String::from_utf8_lossy(&command_line);
            let words = Vec::from_iter(command_line.split('\0'));
            let path = flag(&words, "config-file").unwrap_or("/etc/docker/daemon.json");
            let flag = flag(&words, name).map(String::from);
            let config = direct::read_under(live.files_root()?, path)?;
            // dockerd refuses a setting that is given in both ways.
            if config.is_none() && flag.is_none() {
                host_files::check_shown(live.files_root()?, Path::new(path))?;
            }
            // Nor does it start with a file that is not JSON, so such a file sets nothing.
            let config: Value =
                serde_json::from_slice(&config.unwrap_or_default()).unwrap_or_default();
            Ok(DockerSetting { flag, configured: config[name].clone() })
        })
    }

    /// The directory in /proc of a process with this name. Daemons in containers, as in kind or Docker in
    /// Docker, have networks of their own and do not count.
    pub(super) fn find(&self, live: &Live, name: &str) -> Captured<Option<&Path>> {
        let processes = self.processes.get_or_try_init(|| all_processes(live.files_root()?))?;
        for process in processes.iter().rev().filter(|process| process.name == name) {
            let own = direct::network_namespace(Path::new("/proc/self"))?;
            if direct::network_namespace(&process.directory)? == own {
                return Ok(Some(&process.directory));
            }
        }
        Ok(None)
    }
}

/// `root` is the host's root. Its /proc shows the host's processes even to a container.
fn all_processes(root: &Path) -> Captured<Vec<NamedProcess>> {
    let mut lists = vec![PathBuf::from("/proc"), root.join("proc")];
    lists.dedup();
    let mut all = Vec::new();
    for list in lists {
        for (_, directory) in direct::processes(&list)? {
            let Some(name) = direct::read(directory.join("comm"))? else { continue };
            let name = String::from_utf8_lossy(name.trim_ascii_end()).into();
            all.push(NamedProcess { name, directory });
        }
    }
    Ok(all)
}

/// The value in the last `--name=value` or `--name value`.
fn flag<'a>(words: &[&'a str], name: &str) -> Option<&'a str> {
    let value = words.iter().enumerate().rev().find_map(|(index, word)| {
        match word.strip_prefix("--")?.strip_prefix(name)? {
            "" => words.get(index + 1).copied(),
            rest => rest.strip_prefix('='),
        }
    });
    // After a switch comes the next flag, which may hold a secret.
    value.filter(|value| !value.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_gives_its_own_value_and_no_other_argument() {
        let words = [
            "dockerd",
            "--ip-masq=0",
            "--iptables",
            "--http-proxy=u:secret@h",
            "--config-file",
            "/c",
        ];
        assert_eq!(flag(&words, "ip-masq"), Some("0"));
        assert_eq!(flag(&words, "config-file"), Some("/c"));
        assert_eq!(flag(&words, "iptables"), None);
        assert_eq!(flag(&words, "ip"), None);
    }
}
