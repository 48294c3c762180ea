//! Signals, read from a descriptor. That works for PID 1 too, which ignores a signal that it does not catch.

use std::os::fd::AsFd;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub struct Signals {
    descriptor: SignalFd,
    callers_mask: SigSet,
}

impl Signals {
    /// Catches SIGTERM, SIGINT and SIGCHLD until the result is dropped.
    pub fn catch() -> nix::Result<Self> {
        let set: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD].into_iter().collect();
        let callers_mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self { descriptor: SignalFd::with_flags(&set, flags)?, callers_mask })
    }

    /// Waits until `deadline` or any of the signals, and returns one that asks to stop.
    pub fn wait_for_stop(&self, deadline: Instant) -> nix::Result<Option<Signal>> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let mut descriptors = [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut descriptors, Some(timeout.into()), None) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let caught = self.descriptor.read_signal()?;
        let signal = caught.and_then(|info| Signal::try_from(info.ssi_signo as i32).ok());
        Ok(signal.filter(|&signal| signal != Signal::SIGCHLD))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        _ = self.callers_mask.thread_set_mask();
    }
}
