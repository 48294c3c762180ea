//! Finding the system calls that a command makes, and tampering with one of them.

use std::collections::HashMap;
use std::process::Output;

use super::sh;

#[derive(Debug)]
pub struct Call {
    pub name: String,
    /// 1 for the first call of this name.
    pub nth: usize,
    pub line: String,
}

/// The calls of `command` up to its exit or its exec, from the first that mentions `start`.
pub fn calls(command: &str, start: &str) -> Vec<Call> {
    sh(&format!("strace -qq -b execve -o /run/trace {command}")).output().unwrap();
    let mut seen = HashMap::new();
    let trace = std::fs::read_to_string("/run/trace").unwrap();
    let all = trace.lines().filter_map(|line| {
        let name = line.split_once('(')?.0;
        let nth = *seen.entry(name).and_modify(|nth| *nth += 1).or_insert(1);
        Some(Call { name: name.into(), nth, line: line.into() })
    });
    let is_runtimes = |call: &Call| {
        matches!(
            &*call.name,
            "execve" | "exit_group" | "brk" | "mmap" | "munmap" | "getpid" | "geteuid" | "fcntl"
        )
    };
    let calls: Vec<_> = all
        .skip(1)
        .skip_while(|call| !call.line.contains(start))
        .filter(|call| !is_runtimes(call))
        .collect();
    assert!(calls.len() > 5, "{trace}");
    calls
}

impl Call {
    /// Runs `command` with `action`, such as `error=ENOMEM`, done to this call. With `and_later`
    /// it is done to every later call of the same name too.
    pub fn tamper(&self, command: &str, action: &str, and_later: bool) -> Output {
        let Self { name, nth, .. } = self;
        let inject =
            format!("inject={name}:{action}:when={nth}{}", if and_later { "+" } else { "" });
        sh(&format!("exec strace -qq -b execve -o /dev/null -e {inject} {command}"))
            .output()
            .unwrap()
    }
}
