//! `watch`: a line for each event, and a command after each flush.

use std::ffi::OsString;
use std::time::{Duration, Instant, SystemTime};

use super::{Error, seconds};
use crate::exec::Locator;
use crate::model::Backend;
use crate::netfilter::require_net_admin;
use crate::os::signals::Signals;
use crate::proxy::{Host, Settings};
use crate::watch::{Event, FlushCommand, Poller, Tracker};
use crate::{os, proxy};

#[derive(clap::Args)]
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

#[derive(serde::Serialize)]
struct Line {
    time: String,
    event: &'static str,
    backend: Backend,
    summary: String,
}

fn parse_interval(typed: &str) -> Result<Duration, &'static str> {
    let interval = seconds::parse(typed).ok().filter(|interval| interval.as_millis() >= 10);
    interval.ok_or("give a number of seconds from 0.01 to 86400")
}

impl Watch {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<(), Error> {
        let signals = Signals::catch().map_err(Error::Signals)?;
        require_net_admin().map_err(Error::CouldNotWatch)?;
        let host = Host::new(settings, locator);
        // A mistyped IPTABLES_SHIM_HOST_ROOT stops `watch` where it would stop a call.
        if let Err(error @ proxy::Error::Exec(_)) = host.decide() {
            return Err(error.into());
        }
        let kubelet_was_in = host.kubelet_was_in().map_err(Error::CouldNotWatch)?;
        let mut poller = Poller::new(host);
        let first = poller.poll().map_err(Error::CouldNotWatch)?;
        let mut tracker = Tracker::new(first, kubelet_was_in);
        let mut after_flush = FlushCommand::new(&self.command);
        let mut due = Instant::now();
        let mut last_error = None;
        loop {
            if Instant::now() >= due {
                let poll = poller.poll();
                let events = poll.iter().flat_map(|&poll| tracker.advance(poll, Instant::now()));
                for (event, backend) in events {
                    super::print(&self.line(event, backend))?;
                    if matches!(event, Event::Flushed(_)) {
                        after_flush.request(backend);
                    }
                }
                // A poll that failed is no event. It is reported once, until one succeeds.
                let error = poll.err();
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    os::say(&format_args!("could not probe, and will try again: {error}"));
                }
                due = Instant::now() + self.interval;
                last_error = error;
            }
            after_flush.tend();
            if signals.wait_for_stop(due).map_err(Error::Signals)?.is_some() {
                return after_flush.stop(&signals).map_err(Error::Signals);
            }
        }
    }

    fn line(&self, event: Event, backend: Backend) -> String {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let line = Line { time, event: event.name(), backend, summary: event.summary(backend) };
        match self.json {
            true => serde_json::to_string(&line).unwrap_or_default() + "\n",
            false => format!("{} {}: {}\n", line.time, line.event, line.summary),
        }
    }
}
