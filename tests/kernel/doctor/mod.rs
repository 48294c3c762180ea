//! `doctor`: each check on a healthy and on a broken node, and its fix where one can be run.

mod accept_rule;
mod capture;
mod cluster;
mod differential;
mod engines;
mod exchange;
mod flushed;
mod forward_path;
mod harmless;
mod healthy;
mod image;
mod in_container;
mod limits;
mod links;
mod network;
mod non_root;
mod optional;
mod output;
mod recent;
mod rules;
mod slips;
mod snapshot;
mod strays;
mod trace;
mod trace_matches;
mod trace_services;
mod traffic;

use serde_json::Value;

use crate::support::*;
use traffic::*;

fn healthy_node(backend: Backend) {
    backend.kubelet();
    backend.rules(5);
    run("sysctl -w net.ipv4.ip_forward=1");
}

/// The fixes write their lasting settings under /etc, so that becomes a directory of links.
fn private_etc() {
    run("mkdir /run/etc-original && mount --rbind /etc /run/etc-original && mount -t tmpfs -o mode=755 tmpfs /etc
         ln -s /run/etc-original/* /etc/ && rm -f /etc/sysctl.d /etc/modules-load.d /etc/docker /etc/firewalld
         mkdir /etc/sysctl.d /etc/modules-load.d /etc/docker /etc/firewalld");
}

/// No check fails or warns.
#[track_caller]
fn has_no_problem() {
    // The number of tracked connections changes by itself.
    let options = "--strict --format json --skip conntrack";
    let live = run(&format!("iptables-shim doctor {options}"));
    a_capture_agrees("", options, &serde_json::from_str(&live).unwrap());
    run("iptables-shim doctor --strict --only conntrack");
}

/// With these options, doctor reports from a capture what it did `live`, but for a line before each fix.
#[track_caller]
fn a_capture_agrees(prefix: &str, options: &str, live: &Value) {
    const FILE: &str = "/dev/shm/agrees.tgz";
    let mut replayed = json(&format!(
        "trap 'rm -f {FILE}' EXIT
         ({prefix} {SHIM} capture --visitors {FILE}) >&2
         {SHIM} doctor {options} --from {FILE}"
    ));
    let caution =
        format!("# This is for the machine on which {FILE} was captured, not for this one.\n");
    for check in replayed["checks"].as_array_mut().unwrap() {
        if let Some(fix) = check["fix"].as_str().filter(|fix| !fix.is_empty()) {
            check["fix"] = fix.strip_prefix(&caution).expect("a caution").into();
        }
    }
    // An entry in conntrack comes to count as unanswered by itself.
    let mut live = live.clone();
    for report in [&mut replayed, &mut live] {
        let left_out = report["coverage"]["not_checked"].as_array_mut().unwrap();
        left_out.retain(|what| !what.as_str().unwrap().starts_with("why recent connections"));
    }
    assert_eq!(replayed, live, "the capture's report, and the live one");
}

struct Found {
    summary: String,
    fix: String,
}

#[track_caller]
fn finds(id: &str, status: &str) -> Found {
    finds_with("", id, status)
}

/// The check has this status, and doctor has changed nothing.
#[track_caller]
fn finds_with(prefix: &str, id: &str, status: &str) -> Found {
    let before = kernel_state();
    let options = format!("--format json --only {id}");
    let report = json(&format!("{prefix} {SHIM} doctor {options}"));
    let check =
        report["checks"].as_array().unwrap().iter().find(|check| check["id"] == id).unwrap();
    assert_eq!(check["status"], status, "{check:#}");
    assert_eq!(kernel_state(), before);
    if prefix != WITHOUT_NET_ADMIN {
        a_capture_agrees(prefix, &options, &report);
    }
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let found = Found { summary: text(&check["summary"]), fix: text(&check["fix"]) };
    assert_eq!(found.fix.is_empty(), !matches!(status, "warn" | "fail"), "{check:#}");
    sh("sh -n").write_stdin(&*found.fix).assert().success();
    found
}

/// `forward-path` has this status, and all of `words` in its summary.
#[track_caller]
fn names(status: &str, words: &[&str]) -> Found {
    let found = finds("forward-path", status);
    assert!(words.iter().all(|word| found.summary.contains(word)), "{}", found.summary);
    found
}

/// The last line has these words.
#[track_caller]
fn owns_up_to(words: &str) {
    let line = run("iptables-shim doctor | tail -n 1");
    assert!(line.contains(words), "{line}");
}

/// The check has this status until its own fix is run.
#[track_caller]
fn fixes(id: &str, status: &str) -> Found {
    let found = finds(id, status);
    run(&found.fix);
    finds(id, "ok");
    found
}

/// The check has this status, and running its fix changes no rule.
#[track_caller]
fn advises(id: &str, status: &str) -> Found {
    let (found, before) = (finds(id, status), kernel_state());
    run_fix(&found.fix);
    assert_eq!(kernel_state(), before);
    found
}

/// Runs a fix, and returns its calls to the programs that manage the machine's daemons. Those are
/// only recorded, since no daemon runs in the sandbox.
#[track_caller]
fn run_fix(fix: &str) -> String {
    let recorders = ["systemctl", "ufw", "modprobe"]
        .map(|name| format!("{name}() {{ echo {name} \"$@\" >>/run/calls; }}\n"));
    run(&format!(": >/run/calls\n{}{fix}", recorders.concat()));
    run("cat /run/calls")
}

/// A process of this name and with these arguments, which does nothing until it is dropped.
struct Daemon(std::process::Child);

impl Daemon {
    fn start(name: &str, arguments: &[&str]) -> Self {
        let path = format!("./bin/{name}");
        script(&path, "read -r _");
        let mut command = std::process::Command::new(path);
        Self(command.args(arguments).stdin(std::process::Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        _ = self.0.wait();
    }
}
