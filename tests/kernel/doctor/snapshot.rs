//! No verdict rests on two generations of the rules, or on a read that failed.

use std::collections::HashSet;
use std::process::{Command, Output, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::*;
use crate::support::strace::{self, Call};

const TRACE: &str = "/usr/sbin/iptables-shim trace 10.1.0.2 10.1.1.2:80";
const DOCTOR: &str = "/usr/sbin/iptables-shim doctor --format json";

/// The first system call that is the shim's own looks for its mounts.
const START: &str = "/.iptables-shim";

fn node_with_pods(backend: Backend) -> [Peer; 2] {
    healthy_node(backend);
    [Peer::routed("calia", 0), Peer::routed("calib", 1)]
}

/// A script that has mangle set this mark, and filter accept no other. The rules for any one mark pass
/// every packet, and half of one mark's with half of another's pass none. All are of one size.
fn rules_for(backend: Backend, mark: u8) -> String {
    format!(
        "{} iptables-restore --noflush <<'END'
*mangle\n-F FORWARD\n-A FORWARD -j MARK --set-mark {mark}\nCOMMIT
*filter\n:FORWARD DROP\n-F FORWARD\n-A FORWARD -m mark --mark {mark} -j ACCEPT\nCOMMIT\nEND\n",
        backend.binary()
    )
}

/// The same in one native transaction, with the mark in a set. Its chains are read late by doctor too.
fn native_rules_for(mark: u8) -> String {
    format!(
        "nft 'table ip kube-proxy; delete table ip kube-proxy; table ip kube-proxy {{
            set passing {{ type mark; elements = {{ {mark} }}; }}
            chain marking {{ type filter hook forward priority -1; meta mark set {mark}; }}
            chain judging {{ type filter hook forward priority 1; meta mark != @passing drop; }}
        }}'"
    )
}

/// Runs `command`, and holds it at `call` while the script `change` runs.
fn overtaken(command: &str, call: &Call, change: &str) -> Output {
    use std::os::unix::process::CommandExt;
    std::fs::write("held", "").unwrap();
    let inject = format!("inject={}:signal=STOP:when={}", call.name, call.nth);
    let child = Command::new("strace")
        .args(["-qq", "-o", "held", "-e", "status=none", "-e", &inject])
        .args(command.split(' '))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let is_held = || std::fs::read_to_string("held").unwrap().contains("stopped by SIGSTOP");
    eventually("the command to stop", is_held);
    run(change);
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGCONT).unwrap();
    child.wait_with_output().unwrap()
}

/// `command` succeeds, whichever of its requests for rules a change comes after.
fn survives_a_change_anywhere(command: &str, rules_for: impl Fn(u8) -> String) {
    run(&rules_for(1));
    let is_about_rules = |call: &Call| {
        call.name == "getsockopt" || call.name == "sendto" && call.line.contains("NFNL_SUBSYS_")
    };
    let calls = Vec::from_iter(strace::calls(command, START).into_iter().filter(is_about_rules));
    assert!(calls.len() > 5, "{calls:?}");
    for (call, mark) in calls.iter().zip([2, 1].into_iter().cycle()) {
        let output = overtaken(command, call, &rules_for(mark));
        assert!(output.status.success(), "a change at {call:?}: {output:?}");
    }
}

#[test]
fn a_change_between_any_two_reads_leaves_the_verdict_right() {
    on_each_backend(|backend| {
        node_with_pods(backend);
        survives_a_change_anywhere(TRACE, |mark| rules_for(backend, mark));
    });
}

#[test]
fn chains_and_sets_that_are_read_late_are_of_the_same_generation() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=1");
        let pods = [Peer::routed("calia", 0), Peer::routed("calib", 1)];
        survives_a_change_anywhere(TRACE, native_rules_for);
        pods[0].reaches(&pods[1]);
    });
}

#[test]
fn rules_that_never_rest_give_no_verdict_no_fix_and_no_capture() {
    sandbox(|| {
        node_with_pods(Nft);
        Nft.real("iptables -P FORWARD DROP");
        finds("forward-path", "fail");
        let commits = "while :; do nft 'table ip busy; delete table ip busy'; done";
        let hold = "strace -qq -o /dev/null -e trace=sendto -e inject=sendto:delay_exit=50ms";
        let mut committer = Command::new("sh").args(["-c", commits]).spawn().unwrap();
        let doctor = format!("{hold} {DOCTOR} --only forward-path,flushed,split-rules");
        let commands = [doctor, format!("{hold} {TRACE}"), format!("{hold} {SHIM} capture file")];
        let [doctor, trace, capture] = std::thread::scope(|scope| {
            let start = |command| scope.spawn(move || sh(command).output().unwrap());
            commands.each_ref().map(|command| start(command)).map(|run| run.join().unwrap())
        });
        committer.kill().unwrap();
        committer.wait().unwrap();

        assert_eq!(doctor.status.code(), Some(2), "{doctor:?}");
        let report: Value = serde_json::from_slice(&doctor.stdout).unwrap();
        for check in report["checks"].as_array().unwrap() {
            assert_eq!([&check["status"], &check["fix"]], ["unknown", ""], "{check}");
            assert!(check["summary"].as_str().unwrap().contains("kept changing"), "{check}");
        }
        for output in [trace, capture] {
            assert_eq!(output.status.code(), Some(4), "{output:?}");
            assert!(
                String::from_utf8_lossy(&output.stderr).contains("kept changing"),
                "{output:?}"
            );
        }
        run("test ! -e file");
    });
}

/// A host on which each kind of read decides something: taking any for empty changes a result.
fn faulty_node(backend: Backend) {
    node_with_pods(backend);
    // Reading the symbols would take a thousand calls, and most of each run.
    run("mount --bind /dev/null /proc/kallsyms");
    backend.other().rules(2);
    backend.real("iptables -A FORWARD -s 10.1.1.2 -p udp -j DROP");
    run("ip rule add from 10.1.0.2 to 10.1.1.2 blackhole");
}

/// The system calls that have been made to fail, without their addresses.
type Failed = HashSet<String>;

/// The output of `command` with each of its system calls failing in turn. Of the calls with the same
/// arguments and result, the first stands for all, and so do the first two of a run of reads.
fn with_each_fault(command: &str, failed: &mut Failed) -> Vec<(Call, Output)> {
    // The standard library aborts without random numbers, and nothing heeds a failure to close.
    let is_skipped = |call: &Call| matches!(&*call.name, "getrandom" | "close");
    let mut reads_in_a_row = 0;
    let mut calls = strace::calls(command, START);
    calls.retain(|call| {
        reads_in_a_row = if call.name == "read" { reads_in_a_row + 1 } else { 0 };
        let words = call.line.split([' ', '=']).filter(|word| !word.starts_with("0x7"));
        !is_skipped(call) && reads_in_a_row <= 2 && failed.insert(words.collect())
    });
    let errors = ["ENOMEM", "EMFILE", "ENOBUFS"].into_iter().cycle();
    let fail = |(call, errno): (Call, &str)| {
        let output = call.tamper(command, &format!("error={errno}"), false);
        (call, output)
    };
    calls.into_iter().zip(errors).map(fail).collect()
}

fn is_an_error(output: &Output, status: i32) -> bool {
    output.status.code() == Some(status) && output.stderr.starts_with(b"iptables-shim: ")
}

#[test]
fn trace_gives_its_verdict_or_none_whichever_system_call_fails() {
    on_each_backend(|backend| {
        faulty_node(backend);
        let right = sh(TRACE).assert().code(1).get_output().clone();
        let mut stops = 0;
        for (call, output) in with_each_fault(TRACE, &mut Failed::new()) {
            if output == right {
                continue;
            }
            let is_unknown = output.status.code() == Some(3);
            assert!(is_unknown || is_an_error(&output, 4), "{call:?}: {output:?}");
            stops += 1;
        }
        assert!(stops > 10, "only {stops} faults reached trace");
    });
}

#[test]
fn doctor_gives_each_finding_or_unknown_whichever_system_call_fails() {
    sandbox(|| {
        faulty_node(Legacy);
        let mut failed = Failed::new();
        let mut wrong = Vec::new();
        let mut unknowns = 0;
        // The slow checks run alone, so that the faults in the others' calls do not pay for them.
        for checks in ["--skip binaries,kernel", "--only binaries", "--only kernel"] {
            let command = format!("{DOCTOR} {checks}");
            let right = json(&command);
            for (call, output) in with_each_fault(&command, &mut failed) {
                let Ok(report) = serde_json::from_slice::<Value>(&output.stdout) else {
                    wrong.extend(
                        (!is_an_error(&output, 2)).then(|| format!("{call:?}: {output:?}")),
                    );
                    continue;
                };
                let checks = report["checks"].as_array().unwrap();
                for (check, right) in checks.iter().zip(right["checks"].as_array().unwrap()) {
                    // A finding that stands may have lost a detail, such as the name of a culprit.
                    if check["status"] == right["status"] {
                        continue;
                    } else if check["status"] == "unknown" && check["fix"] == "" {
                        unknowns += 1;
                    } else {
                        wrong.push(format!("{}: {check}", call.line));
                    }
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
        assert!(unknowns > 10, "only {unknowns} faults reached a check");
    });
}

#[test]
fn an_error_never_has_the_status_of_a_verdict() {
    sandbox(|| {
        node_with_pods(Nft);
        refuses(&format!("{TRACE} >/dev/full"), 4, "cannot write the output");
        refuses(&format!("{DOCTOR} >/dev/full"), 2, "cannot write the output");
    });
}
