//! Signals, taken from a descriptor. That reaches PID 1 too, which has no default actions.

use std::os::fd::AsFd;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::Error;

pub struct Signals {
    descriptor: SignalFd,
    callers_mask: SigSet,
}

impl Signals {
    /// Catches SIGTERM, SIGINT and SIGCHLD until the result is dropped.
    pub fn catch() -> Result<Self, Error> {
        let set: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD].into_iter().collect();
        let open = |callers_mask| {
            let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
            Ok(Self { descriptor: SignalFd::with_flags(&set, flags)?, callers_mask })
        };
        set.thread_swap_mask(SigmaskHow::SIG_BLOCK).and_then(open).map_err(Error::Signals)
    }

    /// Waits until `deadline` or any of the signals, and returns one that asks to stop.
    pub fn wait_for_stop(&self, deadline: Instant) -> Result<Option<Signal>, Error> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let mut descriptors = [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut descriptors, Some(timeout.into()), None) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(errno) => return Err(Error::Signals(errno)),
        }
        let caught = self.descriptor.read_signal().map_err(Error::Signals)?;
        let signal = caught.and_then(|info| Signal::try_from(info.ssi_signo as i32).ok());
        Ok(signal.filter(|&signal| signal != Signal::SIGCHLD))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        _ = self.callers_mask.thread_set_mask();
    }
}
