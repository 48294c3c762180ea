//! A host with the wrapper, and bundles for it. The runtime is the real crun.

use std::fs;

use assert_cmd::assert::Assert;
use serde_json::{Value, json};

use crate::support::*;

pub const WRAPPER: &str = "/usr/sbin/iptables-shim-crun";
/// The flags that keep crun in the sandbox.
pub const FLAGS: &str = "--root /run/work/state --cgroup-manager disabled";
pub const BANNED: &str = "192.0.2.7";
pub const BAN: &str = "iptables -w 1 -A INPUT -s 192.0.2.7 -j DROP";

/// A node whose kubelet and own iptables use `backend`.
pub fn node(backend: Backend) {
    backend.kubelet();
    idle_host(backend);
}

/// A host without rules, so that only its link shows its backend.
pub fn idle_host(backend: Backend) {
    // This hides the machine's cgroups, and crun refuses a mix of their versions.
    run("mount -t tmpfs -o ro tmpfs /sys/fs/cgroup");
    let is_static = !run(&format!("readelf --program-headers {SHIM}")).contains("INTERP");
    assert!(is_static, "these tests need a static shim: use scripts/test, or set SHIM");
    relink(WRAPPER, SHIM);
    for name in NAMES {
        relink(&format!("/usr/sbin/{name}"), &backend.binary());
    }
}

/// The bundle /run/work/app: busybox and this machine's iptables, in the host's network, with
/// NET_ADMIN and NET_RAW.
pub struct Bundle {
    pub config: Value,
}

impl Bundle {
    /// Its `iptables` leads to `linked`.
    pub fn new(linked: Backend, script: &str) -> Self {
        run(&format!(
            r#"rm -rf app; mkdir -p app/rootfs; cd app/rootfs
            mkdir -p usr/sbin usr/bin proc run dev etc; ln -s usr/sbin sbin; ln -s usr/bin bin
            cp /bin/busybox usr/bin/
            for name in sh sleep ln cat grep mount env; do ln -s busybox usr/bin/$name; done
            cp -a /usr/sbin/xtables-*-multi /usr/sbin/ip*tables-legacy* /usr/sbin/ip*tables-nft* usr/sbin/
            for name in {names}; do ln -s /usr/sbin/xtables-{linked}-multi usr/sbin/$name; done
            libraries=$(ldd /bin/busybox /usr/sbin/xtables-*-multi 2>/dev/null | grep -oE '\s/\S+' | sort -u)
            cp -rL --parents /usr/lib/*/xtables $libraries ."#,
            names = NAMES.join(" ")
        ));
        let mount = |at, kind| json!({ "destination": at, "type": kind, "source": kind });
        let config = json!({
            "ociVersion": "1.0.2",
            "root": { "path": "rootfs" },
            "process": {
                "args": ["sh", "-ec", script],
                "cwd": "/",
                "env": ["PATH=/usr/sbin:/usr/bin"],
                "user": { "uid": 0, "gid": 0 },
            },
            "mounts": [mount("/proc", "proc"), mount("/dev", "tmpfs"), mount("/run", "tmpfs")],
            "linux": { "namespaces": [{ "type": "mount" }, { "type": "pid" }] },
        });
        Self { config }.capabilities(&["NET_ADMIN", "NET_RAW"])
    }

    pub fn capabilities(self, names: &[&str]) -> Self {
        let set: Vec<_> = names.iter().map(|name| format!("CAP_{name}")).collect();
        self.set(
            "process/capabilities",
            json!({ "bounding": set, "effective": set, "permitted": set }),
        )
    }

    pub fn own_network(self) -> Self {
        self.push("linux/namespaces", json!({ "type": "network" }))
    }

    pub fn variable(self, entry: &str) -> Self {
        self.push("process/env", entry.into())
    }

    pub fn bind(self, source: &str, destination: &str, option: &str) -> Self {
        let options = ["rbind", option];
        let mount = json!({ "destination": destination, "type": "bind", "source": source, "options": options });
        self.push("mounts", mount)
    }

    /// Runs a script in the image's root.
    pub fn change_image(self, script: &str) -> Self {
        run(&format!("cd app/rootfs; {script}"));
        self
    }

    /// `path` is of keys in config.json, with slashes between them.
    pub fn set(mut self, path: &str, value: Value) -> Self {
        *self.entry(path) = value;
        self
    }

    pub fn push(mut self, path: &str, value: Value) -> Self {
        self.entry(path).as_array_mut().unwrap().push(value);
        self
    }

    fn entry(&mut self, path: &str) -> &mut Value {
        path.split('/').fold(&mut self.config, |value, key| &mut value[key])
    }

    /// Returns the text that it wrote.
    pub fn write(&self) -> String {
        let text = format!("{:#}\n", self.config);
        fs::write("app/config.json", &text).unwrap();
        text
    }

    /// Runs it to its end through the wrapper, with nothing for the log. Returns its output.
    #[track_caller]
    pub fn runs(&self) -> String {
        self.write();
        let ended = start().success().stderr("");
        assert_eq!(log(), "");
        String::from_utf8_lossy(&ended.get_output().stdout).into()
    }

    /// It succeeds, its bundle stays as it was, and the log holds `reason`. An empty one means no log.
    #[track_caller]
    pub fn is_left_alone(&self, reason: &str) {
        let before = self.write();
        start().success();
        assert_eq!(config_text(), before);
        assert!(log().contains(reason) && log().is_empty() == reason.is_empty(), "{}", log());
    }

    /// As `is_left_alone`, where the real crun would need more of this machine.
    #[track_caller]
    pub fn would_be_left_alone(&self, reason: &str) {
        let before = self.write();
        script("/run/work/fake/crun", "");
        start_with("PATH=/run/work/fake").success();
        assert_eq!(config_text(), before);
        assert!(log().contains(reason), "{}", log());
    }
}

/// Runs the bundle as it is on disk.
pub fn start() -> Assert {
    start_with("")
}

pub fn start_with(prefix: &str) -> Assert {
    let log = "--log /run/work/log --log-format json";
    sh(&format!("rm -f log; {prefix} {WRAPPER} {FLAGS} {log} run --bundle app app")).assert()
}

pub fn config_text() -> String {
    fs::read_to_string("app/config.json").unwrap()
}

/// The wrapper's messages in the runtime's log, each of whose lines must be JSON.
pub fn log() -> String {
    let text = fs::read_to_string("log").unwrap_or_default();
    let entries = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let messages = entries.map(|entry| entry["msg"].as_str().unwrap().to_owned());
    messages.filter(|message| message.starts_with("iptables-shim: ")).collect()
}

#[track_caller]
pub fn ban_is_only_in(backend: Backend) {
    assert!(backend.saved().contains(BANNED));
    assert!(!backend.other().saved().contains(BANNED));
}
