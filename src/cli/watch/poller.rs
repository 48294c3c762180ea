//! Looking at the host again and again, cheaply.

use super::events::Look;
use crate::backend::Backend::{self, Legacy, Nft};
use crate::decide::{Detail, Evidence, Remembered};
use crate::error::Probed;
use crate::host::Host;

/// It keeps a memory of its own and never writes the one on disk.
pub struct Poller<'a> {
    host: Host<'a>,
    remembered: Option<Remembered>,
    last: Option<(u64, Look)>,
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

    pub fn look(&mut self) -> Probed<Look> {
        self.host.refresh(self.remembered);
        let host = &self.host;
        let stamp = host.stamp()?;
        if let Some((_, look)) = self.last.filter(|&(last, _)| last == stamp) {
            return Ok(look);
        }
        let decision = host.decide(Detail::Backend)?;
        let look = Look {
            backend: decision.backend,
            kubelet_chains: [host.kubelet_chains(Legacy)?, host.kubelet_chains(Nft)?],
            is_split: host.rules(decision.backend.other())?.has_rules()?,
        };
        self.remembered = decision.remember.or(self.remembered);
        self.last = Some((stamp, look));
        Ok(look)
    }
}
