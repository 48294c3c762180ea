//! `watch`: a line for each event, and a command after each flush.

mod clock;
mod events;
mod hook;
mod poller;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use clap::Args;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::Serialize;

use super::Error;
use crate::backend::Backend;
use crate::error::ProbeError;
use crate::host::Host;
use crate::locate::Locator;
use crate::probe::privilege;
use crate::settings::Settings;
use crate::text;
use events::{Event, Tracker};
use hook::Hook;
use poller::Poller;

/// How long a running command gets to end after SIGTERM. Container runtimes allow ten seconds.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Watch {
    /// The time between polls
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_interval)]
    interval: Duration,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Run this after each flush, with IPTABLES_SHIM_EVENT and IPTABLES_SHIM_BACKEND set
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Line {
    time: String,
    event: &'static str,
    backend: Backend,
    summary: String,
}

/// Read as a JSON number, since that parser is in the binary already and `f64`'s own is 20 kB.
fn parse_interval(typed: &str) -> Result<Duration, &'static str> {
    let number = format!("{}{typed}", if typed.starts_with('.') { "0" } else { "" });
    let seconds = serde_json::from_slice(number.as_bytes())
        .ok()
        .filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.01 to 86400")
}

impl Watch {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<(), Error> {
        let signals = Signals::catch()?;
        privilege::require().map_err(could_not_start)?;
        let mut poller = Poller::new(Host::new(settings, locator));
        let kubelet_was_in = poller.kubelet_was_in();
        let mut tracker = Tracker::new(poller.poll().map_err(could_not_start)?, kubelet_was_in);
        let mut hook = Hook::new(&self.command);
        let (mut due, mut last_error) = (Instant::now(), None);
        loop {
            if Instant::now() >= due {
                let poll = poller.poll();
                for (event, backend) in
                    poll.iter().flat_map(|&poll| tracker.advance(poll, Instant::now()))
                {
                    super::print(&self.line(event, backend))?;
                    if event == Event::Flushed {
                        hook.request(backend);
                    }
                }
                // A poll that failed is no event. It is reported once, until one succeeds.
                let error = poll.err();
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    text::say(&format_args!("could not probe, and will try again: {error}"));
                }
                (due, last_error) = (Instant::now() + self.interval, error);
            }
            hook.tend();
            if signals.wait_until(due)?.is_some_and(|signal| signal != Signal::SIGCHLD) {
                return stop(&mut hook, &signals);
            }
        }
    }

    fn line(&self, event: Event, backend: Backend) -> String {
        let line = Line {
            time: clock::now(),
            event: event.name(),
            backend,
            summary: event.summary(backend),
        };
        match self.json {
            true => serde_json::to_string(&line).unwrap_or_default() + "\n",
            false => format!("{} {}: {}\n", line.time, line.event, line.summary),
        }
    }
}

fn could_not_start(error: ProbeError) -> Error {
    match error {
        ProbeError::NoHostRoot(_) => error.into(),
        cause => Error::CouldNotWatch(cause),
    }
}

fn stop(hook: &mut Hook, signals: &Signals) -> Result<(), Error> {
    let deadline = Instant::now() + GRACE;
    hook.signal(Signal::SIGTERM);
    while hook.is_running() && Instant::now() < deadline {
        signals.wait_until(deadline)?;
    }
    hook.signal(Signal::SIGKILL);
    Ok(())
}

/// Signals, taken from a descriptor. That reaches PID 1 too, which has no default actions.
struct Signals(SignalFd);

impl Signals {
    fn catch() -> Result<Self, Error> {
        let set: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD].into_iter().collect();
        let open = |()| SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        set.thread_block().and_then(open).map(Self).map_err(Error::Signals)
    }

    fn wait_until(&self, deadline: Instant) -> Result<Option<Signal>, Error> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        match ppoll(
            &mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)],
            Some(timeout.into()),
            None,
        ) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(errno) => return Err(Error::Signals(errno)),
        }
        let caught = self.0.read_signal().map_err(Error::Signals)?;
        Ok(caught.and_then(|info| Signal::try_from(info.ssi_signo as i32).ok()))
    }
}
