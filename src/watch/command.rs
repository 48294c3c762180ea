//! The command that runs after a flush, never two at a time.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::{Duration, Instant};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::FLUSHED;
use crate::model::{Backend, text};
use crate::os;
use crate::os::signals::Signals;

/// How long a running command gets to end after SIGTERM. Container runtimes allow ten seconds.
const GRACE: Duration = Duration::from_secs(3);

pub struct FlushCommand<'a> {
    command: &'a [OsString],
    running: Option<Pid>,
    /// A flush that the command has yet to be started for.
    waiting: Option<Backend>,
}

impl<'a> FlushCommand<'a> {
    pub fn new(command: &'a [OsString]) -> Self {
        Self { command, running: None, waiting: None }
    }

    pub fn request(&mut self, backend: Backend) {
        self.waiting = (!self.command.is_empty()).then_some(backend);
    }

    /// Reaps what has ended, and starts the command if it is due and free to run.
    pub fn tend(&mut self) {
        if self.is_running() {
            return;
        }
        match self.waiting.take().map(|backend| self.spawn(backend)) {
            Some(Ok(child)) => self.running = Some(child),
            Some(Err(errno)) => self.complain(format!("could not be started: {}", errno.desc())),
            None => {}
        }
    }

    /// Ends the command, if it is running.
    pub fn stop(&mut self, signals: &Signals) -> nix::Result<()> {
        let deadline = Instant::now() + GRACE;
        _ = self.running.map(|child| kill(child, Signal::SIGTERM));
        while self.is_running() && Instant::now() < deadline {
            signals.wait_for_stop(deadline)?;
        }
        _ = self.running.map(|child| kill(child, Signal::SIGKILL));
        Ok(())
    }

    /// Reaps every child that has ended. As PID 1, that includes other processes' orphans.
    fn is_running(&mut self) -> bool {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return self.running.is_some(),
                Ok(ended) if ended.pid() == self.running => self.note_end(ended),
                // An orphan, or a child that was reaped though its signal has no name.
                Ok(_) | Err(nix::Error::EINVAL) => {}
                // No child at all.
                Err(_) => {
                    self.running = None;
                    return false;
                }
            }
        }
    }

    fn note_end(&mut self, ended: WaitStatus) {
        self.running = None;
        match ended {
            WaitStatus::Exited(_, code @ 1..) => self.complain(format!("ended with status {code}")),
            WaitStatus::Signaled(_, signal, _) => self.complain(format!("was ended by {signal}")),
            _ => {}
        }
    }

    fn complain(&self, outcome: String) {
        os::say(&format_args!("{} {outcome}", text::printable(self.command[0].as_bytes())));
    }

    /// `std::process::Command` would pass on this process's blocked signals.
    fn spawn(&self, backend: Backend) -> nix::Result<Pid> {
        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK)?;
        // Its output goes to stderr, so that stdout holds nothing but events.
        let mut actions = PosixSpawnFileActions::init()?;
        actions.add_dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO)?;

        let event = [("IPTABLES_SHIM_EVENT", FLUSHED), ("IPTABLES_SHIM_BACKEND", backend.name())];
        let mut variables: Vec<_> = std::env::vars_os().collect();
        variables.retain(|(name, _)| event.iter().all(|(own, _)| name != own));
        variables.extend(event.map(|(name, value)| (name.into(), value.into())));
        let entries = variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref()));
        let arguments = c_strings(self.command.iter().cloned());
        posix_spawnp(&arguments[0], &actions, &attributes, &arguments, &c_strings(entries))
    }
}

/// These came from C strings, so none holds a NUL.
fn c_strings(strings: impl Iterator<Item = OsString>) -> Vec<CString> {
    strings.map(|string| CString::new(string.into_vec()).unwrap_or_default()).collect()
}
