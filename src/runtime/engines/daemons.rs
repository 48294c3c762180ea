//! What an engine's own program tells: its version, and the flags that it runs with.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use procfs::process::Process;
use procfs::{Current, Uptime};

use super::wrapper::base_name;

pub struct Daemon {
    arguments: Vec<String>,
    pub started: Option<SystemTime>,
    /// The name of the program that started it.
    pub parent: String,
}

/// The host's processes of this program. One inside a container, as with kind, is not the host's.
pub fn running(program: &str) -> Vec<Daemon> {
    let pid_namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let own = pid_namespace("self");
    let describe = |process: Process| {
        let arguments = process.cmdline().ok()?;
        let is_it = base_name(arguments.first()?) == program
            && pid_namespace(&process.pid.to_string()) == own;
        is_it.then(|| Daemon {
            arguments,
            started: start_time(&process),
            parent: parent_name(&process).unwrap_or_default(),
        })
    };
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter_map(describe).collect()
}

fn parent_name(process: &Process) -> Option<String> {
    Some(Process::new(process.stat().ok()?.ppid).ok()?.stat().ok()?.comm)
}

fn start_time(process: &Process) -> Option<SystemTime> {
    let milliseconds = process.stat().ok()?.starttime * 1000 / procfs::ticks_per_second();
    let boot = SystemTime::now().checked_sub(Uptime::current().ok()?.uptime_duration())?;
    Some(boot + Duration::from_millis(milliseconds))
}

impl Daemon {
    /// The value of `--flag VALUE` or `--flag=VALUE`.
    pub fn flag(&self, flag: &str) -> Option<&str> {
        self.arguments.iter().enumerate().find_map(|(index, word)| {
            match word.strip_prefix(flag)? {
                "" => self.arguments.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }
}

/// The major and minor version that `program --version` prints.
pub fn version(program: &Path) -> Option<(u32, u32)> {
    let output = Command::new(program).arg("--version").output().ok()?;
    String::from_utf8_lossy(&output.stdout).split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    })
}
