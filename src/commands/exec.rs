//! `exec`: decides once, for a command and everything that it starts.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use nix::unistd::execvpe;

use super::{Error, seconds};
use crate::exec::Locator;
use crate::os::signals::Signals;
use crate::os::{self, sys};
use crate::proxy::{Host, Settings};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Exec {
    /// First wait up to this long for an answer that is no guess
    #[arg(long, value_name = "SECONDS", value_parser = seconds::parse)]
    wait: Option<Duration>,
    /// The command to run, with IPTABLES_MODE set
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<Infallible, Error> {
        let mut host = Host::new(settings, locator);
        let waited_in_vain = match self.wait {
            Some(limit) if !wait(&mut host, limit)? => Some(limit),
            _ => None,
        };
        let decision = host.decide()?;
        let backend = host.commit(decision).backend;
        if let Some(limit) = waited_in_vain.map(seconds::format) {
            os::say(&format_args!(
                "waited {limit} s for the host's rules to show its backend; going on with a guess of {backend}"
            ));
        }

        // Neither the mode nor an argument that came from the kernel can hold a NUL.
        let c_string = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
        let mut environment: Vec<_> = sys::environment().map(CString::from).collect();
        environment.retain(|entry| !entry.to_bytes().starts_with(b"IPTABLES_MODE="));
        environment.push(c_string(format!("IPTABLES_MODE={backend}").as_bytes()));
        let arguments: Vec<_> = self.command.iter().map(|word| c_string(word.as_bytes())).collect();
        let Err(errno) = execvpe(&arguments[0], &arguments, &environment);
        Err(Error::CannotRun(self.command[0].clone().into(), errno))
    }
}

/// Polls until the answer is no guess. False if the time is up first. A probe that fails is tried again too.
fn wait(host: &mut Host, limit: Duration) -> Result<bool, Error> {
    let deadline = Instant::now() + limit;
    // PID 1 of a container would otherwise ignore the signal that asks it to stop.
    let signals = Signals::catch().map_err(Error::Signals)?;
    loop {
        host.refresh(false);
        if host.has_answer()? {
            return Ok(true);
        }
        if Instant::now() >= deadline {
            // The guess that is about to be made may try its backend.
            host.refresh(true);
            return Ok(false);
        }
        let next_poll = deadline.min(Instant::now() + POLL_INTERVAL);
        if let Some(signal) = signals.wait_for_stop(next_poll).map_err(Error::Signals)? {
            return Err(Error::Stopped(signal));
        }
    }
}
