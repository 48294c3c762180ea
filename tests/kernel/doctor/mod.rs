//! `doctor`: each check on a healthy and on a broken node, and its fix where one can be run.

mod image;
mod network;
mod non_root;
mod output;
mod rules;

use serde_json::Value;

use crate::support::*;

fn healthy_node(backend: Backend) {
    backend.kubelet();
    backend.rules(5);
    run("sysctl -w net.ipv4.ip_forward=1");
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
    let report = json(&format!("{prefix} {SHIM} doctor --format json"));
    let check =
        report["checks"].as_array().unwrap().iter().find(|check| check["id"] == id).unwrap();
    assert_eq!(check["status"], status, "{check:#}");
    assert_eq!(kernel_state(), before);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let found = Found { summary: text(&check["summary"]), fix: text(&check["fix"]) };
    assert_eq!(found.fix.is_empty(), !matches!(status, "warn" | "fail"), "{check:#}");
    sh("sh -n").write_stdin(&*found.fix).assert().success();
    found
}

/// The check has this status until its own fix is run.
#[track_caller]
fn fixes(id: &str, status: &str) -> Found {
    let found = finds(id, status);
    run(&found.fix);
    finds(id, "ok");
    found
}
