//! Polling the host again and again, cheaply.

use super::events::Poll;
use crate::backend::Backend::{self, Legacy, Nft};
use crate::decide::{Detail, Evidence, Remembered};
use crate::error::Probed;
use crate::host::Host;

/// It keeps a cache of its own and never writes the one on disk.
pub struct Poller<'a> {
    host: Host<'a>,
    remembered: Option<Remembered>,
    last: Option<(u64, Poll)>,
}

impl<'a> Poller<'a> {
    pub fn new(host: Host<'a>) -> Self {
        let remembered = host.remembered().ok().flatten();
        Self { host, remembered, last: None }
    }

    pub fn kubelet_was_in(&self) -> Option<Backend> {
        match self.remembered {
            Some(Remembered::Kubelet(backend)) => Some(backend),
            _ => None,
        }
    }

    pub fn poll(&mut self) -> Probed<Poll> {
        self.host.refresh(self.remembered);
        let host = &self.host;
        let stamp = host.stamp()?;
        if let Some((_, poll)) = self.last.filter(|&(last, _)| last == stamp) {
            return Ok(poll);
        }
        let decision = host.decide(Detail::Backend)?;
        let poll = Poll {
            backend: decision.backend,
            kubelet_chains: [host.kubelet_chains(Legacy)?, host.kubelet_chains(Nft)?],
            is_split: host.rules(decision.backend.other())?.has_rules()?,
        };
        self.remembered = decision.remember.or(self.remembered);
        self.last = Some((stamp, poll));
        Ok(poll)
    }
}
