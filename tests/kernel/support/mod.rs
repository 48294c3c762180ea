//! What the tests share.

mod rules;
mod sandbox;
pub mod strace;

use std::time::{Duration, Instant};

use predicates::prelude::*;
use predicates::str::{contains, ends_with, starts_with};
pub use rules::Backend::{self, Legacy, Nft};
pub use rules::{host_root, kernel_state};
pub use sandbox::MACHINES_DPKG;
pub use sandbox::{make_private, make_read_only, on_each_backend, sandbox};
use serde_json::Value;

pub const SHIM: &str = "/usr/sbin/iptables-shim";
pub const NAMES: [&str; 6] = [
    "iptables",
    "iptables-save",
    "iptables-restore",
    "ip6tables",
    "ip6tables-save",
    "ip6tables-restore",
];

/// Prefixes that run a command with less privilege.
pub const WITHOUT_NET_ADMIN: &str = "setpriv --bounding-set=-net_admin";
pub const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
pub const NOBODY_WITH_CAPS: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups \
    --inh-caps=+net_admin,+net_raw --ambient-caps=+net_admin,+net_raw";

/// A shell script. The time limit only turns a hang into a failure.
pub fn sh(script: &str) -> assert_cmd::Command {
    let mut command = assert_cmd::Command::new("sh");
    command.args(["-ec", script]).timeout(Duration::from_secs(120));
    command
}

/// The output of a script that must succeed.
#[track_caller]
pub fn run(script: &str) -> String {
    String::from_utf8_lossy(&sh(script).assert().success().get_output().stdout).into()
}

#[track_caller]
pub fn json(script: &str) -> Value {
    let output = sh(script).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"))
}

/// `command` reaches the backend's real binary, and the shim says nothing.
#[track_caller]
pub fn reaches(command: &str, backend: Backend) {
    sh(&format!("{command} --version"))
        .assert()
        .success()
        .stderr("")
        .stdout(ends_with(backend.label()));
}

/// `explain` gives this backend and reason, and a call after it agrees.
#[track_caller]
pub fn decides(backend: Backend, reason: &str) {
    decides_with("", backend, reason);
}

#[track_caller]
pub fn decides_with(prefix: &str, backend: Backend, reason: &str) {
    // The build without the CLI has no `explain`.
    if cfg!(feature = "cli") {
        let explained = json(&format!("{prefix} iptables-shim explain --json"));
        let wanted = [&backend.to_string(), reason];
        assert_eq!([&explained["backend"], &explained["reason"]], wanted, "{explained:#}");
    }
    reaches(&format!("{prefix} iptables"), backend);
}

#[track_caller]
pub fn confidence(prefix: &str) -> String {
    json(&format!("{prefix} iptables-shim explain --json"))["confidence"].as_str().unwrap().into()
}

/// Clears the cache, as `iptables-shim forget` does.
pub fn forget() {
    run("rm -rf /run/iptables-shim /dev/shm/*");
}

/// The script fails with one line that kube-proxy cannot take for an answer of iptables'.
#[track_caller]
pub fn refuses(script: &str, status: i32, message: &str) {
    let misleads =
        predicate::str::is_match(r"v[0-9]+\.[0-9]|No such file|does not exist|\n.").unwrap();
    let line = starts_with("iptables-shim: ").and(contains(message)).and(misleads.not());
    sh(script).assert().code(status).stdout("").stderr(line);
}

pub fn relink(link: &str, target: &str) {
    _ = std::fs::remove_file(link);
    std::os::unix::fs::symlink(target, link).unwrap();
}

pub fn script(path: &str, body: &str) {
    std::fs::write("/run/script", format!("#!/bin/sh\n{body}\n")).unwrap();
    run(&format!(
        "mkdir -p $(dirname {path}) && rm -f {path} && install -m 755 /run/script {path}"
    ));
}

/// Takes a backend's binary out of the image, under all of its names.
pub fn remove_binary(backend: Backend) {
    run(&format!("rm {} /usr/sbin/ip*tables-{backend}*", backend.binary()));
}

/// The six names in `directory` all end at `file`.
#[track_caller]
pub fn all_lead_to(directory: &str, file: &str) {
    for name in NAMES {
        let end = std::fs::canonicalize(format!("{directory}/{name}")).ok();
        assert_eq!(end, std::fs::canonicalize(file).ok().or(Some(file.into())), "{name}");
    }
}

/// Every iptables file in these directories: its kind, where it points and, for a small file, its text.
pub fn listing(directories: &str) -> String {
    run(&format!(
        "find {directories} -name '*tables*' -printf '%p %y %m %l\\n' -type f -size -2k -exec cat {{}} ';' | cat -v | sort"
    ))
}

#[track_caller]
pub fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
