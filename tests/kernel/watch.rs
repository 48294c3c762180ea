//! `watch`.

use std::fs::{File, read_to_string};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::cache::reloaded_legacy_host;
use crate::support::*;

struct Watcher {
    child: Child,
    pid: i32,
}

impl Watcher {
    /// Starts `watch` as PID 1 of a namespace of its own, and waits for its first poll.
    fn start(arguments: &str) -> Self {
        let child = Command::new("sh")
            .args([
                "-c",
                &format!(
                    "exec unshare --pid --fork iptables-shim watch --interval 0.02 {arguments}"
                ),
            ])
            .stdout(File::create("events").unwrap())
            .stderr(File::create("errors").unwrap())
            .spawn()
            .unwrap();
        eventually("watch to start", || !children(child.id() as i32).is_empty());
        let pid = children(child.id() as i32)[0];
        eventually("the first poll", || {
            let number = read_to_string(format!("/proc/{pid}/syscall")).unwrap();
            number.split(' ').next() == Some(&libc::SYS_ppoll.to_string())
        });
        Self { child, pid }
    }

    fn stop(mut self) {
        kill(Pid::from_raw(self.pid), Signal::SIGTERM).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

fn children(parent: i32) -> Vec<i32> {
    let found = run(&format!("grep -ls '^PPid:.{parent}$' /proc/[0-9]*/status | cut -d/ -f3"));
    found.lines().map(|pid| pid.parse().unwrap()).collect()
}

fn text_of(file: &str) -> String {
    read_to_string(file).unwrap_or_default()
}

#[track_caller]
fn wait_for_events(wanted: &[&str]) {
    eventually(&format!("{wanted:?}"), || text_of("events").matches('\n').count() >= wanted.len());
    let events = text_of("events");
    let name =
        |line| serde_json::from_str::<Value>(line).unwrap()["event"].as_str().unwrap().to_owned();
    assert_eq!(events.lines().map(name).collect::<Vec<_>>(), wanted);
}

/// Removes the hint in one step, so that no poll falls in the middle.
fn drop_hint(backend: Backend) {
    backend.real("iptables -t mangle -X");
}

#[test]
fn each_event_is_one_line() {
    on_each_backend(|backend| {
        backend.hint();
        reaches("iptables", backend);
        let cache = run("cat /run/iptables-shim/*");
        let watcher = Watcher::start(
            "--json -- sh -c 'echo $IPTABLES_SHIM_EVENT $IPTABLES_SHIM_BACKEND \"$0\"' '$(x) y'",
        );
        backend.other().rules(2);
        wait_for_events(&["split"]);
        drop_hint(backend);
        wait_for_events(&["split", "flushed"]);
        eventually("the command", || !text_of("errors").is_empty());
        backend.other().hint();
        wait_for_events(&["split", "flushed", "restored", "backend-changed"]);
        watcher.stop();
        assert_eq!(text_of("errors"), format!("flushed {backend} $(x) y\n"));
        assert_eq!(run("cat /run/iptables-shim/*"), cache);
    });
}

#[test]
fn it_reports_the_backend_that_calls_use() {
    sandbox(|| {
        run("iptables -N MINE");
        let watcher = Watcher::start("--json");
        Legacy.restore("ip", "filter", ":DOCKER -\n-A DOCKER");
        wait_for_events(&["split"]);
        reaches("iptables", Nft);
        run("iptables-shim forget");
        wait_for_events(&["split", "backend-changed"]);
        reaches("iptables", Legacy);
        watcher.stop();
    });
}

#[test]
fn it_sees_a_change_that_leaves_a_legacy_table_the_same_size() {
    sandbox(|| {
        Legacy.hint();
        let watcher = Watcher::start("--json");
        Legacy.real("iptables -t mangle -E KUBE-IPTABLES-HINT OTHER");
        wait_for_events(&["flushed"]);
        watcher.stop();
    });
}

#[test]
fn it_sees_kubelets_chains_go_from_behind_a_long_mangle_chain() {
    sandbox(|| {
        let rules = "-A PREROUTING -m comment --comment x\n".repeat(30_000);
        sh("xtables-legacy-multi iptables-restore")
            .write_stdin(format!("*mangle\n:KUBE-IPTABLES-HINT -\n{rules}COMMIT\n"))
            .assert()
            .success();
        let watcher = Watcher::start("--json");
        Legacy.real("iptables -t mangle -X");
        wait_for_events(&["flushed"]);
        watcher.stop();
        assert_eq!(text_of("errors"), "");
    });
}

#[test]
fn it_sees_nat_flushed_while_mangle_is_not() {
    on_each_backend(|backend| {
        let services = ":KUBE-SERVICES -\n-A PREROUTING -j KUBE-SERVICES";
        backend.kubelet();
        backend.restore("ip", "nat", services);
        let watcher = Watcher::start("--json");
        backend.real("iptables -t nat -F");
        wait_for_events(&["flushed"]);
        backend.restore("ip", "nat", services);
        wait_for_events(&["flushed", "restored"]);
        watcher.stop();
        assert!(text_of("events").contains(&format!("the nat rules are gone from {backend}")));
    });
}

#[test]
fn it_sees_dockers_rules_flushed() {
    on_each_backend(|backend| {
        let docker = ":DOCKER -\n:DOCKER-USER -\n-A FORWARD -j DOCKER-USER";
        backend.restore("ip", "filter", docker);
        backend.real("iptables -t raw -N KEEPS-THE-BACKEND");
        let watcher = Watcher::start("--json");
        backend.real("iptables -F");
        wait_for_events(&["flushed"]);
        backend.restore("ip", "filter", docker);
        wait_for_events(&["flushed", "restored"]);
        run(&format!("printf '*filter\\nCOMMIT\\n' | {} iptables-restore", backend.binary()));
        wait_for_events(&["flushed", "restored", "flushed"]);
        watcher.stop();
    });
}

#[test]
fn it_sees_an_nftables_only_node_flushed() {
    sandbox(|| {
        run("nft add table ip kube-proxy");
        let watcher = Watcher::start("--json");
        run("nft flush ruleset");
        wait_for_events(&["flushed"]);
        watcher.stop();
    });
}

#[test]
fn a_flush_before_the_start_is_reported_in_text() {
    sandbox(|| {
        reloaded_legacy_host();
        Watcher::start("").stop();
        assert!(text_of("events").contains("Z flushed: kubelet's chains are gone from legacy\n"));
    });
}

#[test]
fn commands_never_overlap_and_no_flush_is_lost() {
    sandbox(|| {
        Nft.hint();
        run("mkfifo gate");
        let watcher =
            Watcher::start("--json -- sh -c 'echo start >>log; cat gate; echo end >>log; exit 3'");
        let mut events = Vec::new();
        for _ in 0..3 {
            drop_hint(Nft);
            events.push("flushed");
            wait_for_events(&events);
            Nft.hint();
            events.push("restored");
            wait_for_events(&events);
        }
        for runs in 1..=2 {
            run(": >gate");
            eventually("the command to end", || {
                text_of("errors").matches("ended with status 3").count() == runs
            });
        }
        watcher.stop();
        assert_eq!(text_of("log"), "start\nend\nstart\nend\n");
    });
}

#[test]
fn it_survives_a_command_that_cannot_start() {
    sandbox(|| {
        Nft.hint();
        let watcher = Watcher::start("--json -- ./missing");
        drop_hint(Nft);
        eventually("the complaint", || {
            text_of("errors").contains("./missing could not be started")
        });
        Nft.hint();
        wait_for_events(&["flushed", "restored"]);
        watcher.stop();
    });
}

#[test]
fn it_reaps_orphans() {
    sandbox(|| {
        Nft.hint();
        let watcher = Watcher::start("-- sh -c '(sleep 0.1; touch orphan-ended) &'");
        drop_hint(Nft);
        eventually("the orphan to be reaped", || {
            std::fs::exists("orphan-ended").unwrap() && children(watcher.pid).is_empty()
        });
        watcher.stop();
    });
}

#[test]
fn sigterm_reaches_the_command() {
    sandbox(|| {
        Nft.hint();
        script(
            "command",
            "trap 'echo ended >>log; exit' TERM; echo started >log; sleep 100 & wait",
        );
        let watcher = Watcher::start("-- ./command");
        drop_hint(Nft);
        eventually("the command", || text_of("log") == "started\n");
        watcher.stop();
        assert_eq!(text_of("log"), "started\nended\n");
    });
}

#[test]
fn bad_input_is_refused_at_once() {
    sandbox(|| {
        for interval in ["0", "-1", "nan", "inf", "1e30", "soon"] {
            sh(&format!("iptables-shim watch --interval={interval}")).assert().code(2);
        }
        refuses(&format!("{WITHOUT_NET_ADMIN} iptables-shim watch"), 4, "lacks CAP_NET_ADMIN\n");
    });
}

#[test]
fn a_vpns_masquerade_does_not_end_a_flush() {
    on_each_backend(|backend| {
        let docker = ":DOCKER -\n-A PREROUTING -j DOCKER";
        backend.restore("ip", "filter", ":DOCKER -");
        backend.restore("ip", "nat", docker);
        let watcher = Watcher::start("--json");
        backend.real("iptables -t nat -F");
        wait_for_events(&["flushed"]);
        backend.restore("ip", "nat", "-A POSTROUTING -s 10.8.0.0/24 -j MASQUERADE\n-A PREROUTING -p udp -j DNAT --to 10.8.0.2");
        // This event shows that a poll has seen the VPN's rules.
        backend.other().rules(1);
        wait_for_events(&["flushed", "split"]);
        backend.restore("ip", "nat", docker);
        wait_for_events(&["flushed", "split", "restored"]);
        watcher.stop();
    });
}

#[test]
fn it_sees_a_nodes_filter_table_flushed() {
    on_each_backend(|backend| {
        backend.kubelet();
        backend.restore("ip", "filter", ":KUBE-FIREWALL -\n-A INPUT -j KUBE-FIREWALL");
        let watcher = Watcher::start("--json");
        backend.real("iptables -F");
        wait_for_events(&["flushed"]);
        watcher.stop();
        assert!(text_of("events").contains("the filter rules are gone"));
    });
}
