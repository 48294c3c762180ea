//! Polling the host again and again, cheaply.

use std::time::Instant;

use super::{Poll, Vitals};
use crate::decide::Evidence;
use crate::model::Backend::{self, Legacy, Nft};
use crate::netfilter::Probed;
use crate::netfilter::legacy::blob::Shape;
use crate::proxy::Host;

/// A poll of rules that look unchanged is repeated only after this many times its own duration. It
/// is repeated all the same, since a legacy table can change and keep its size.
const REST: u32 = 100;

/// Polls the host's backend and vitals. It follows the cache as a call would, and never writes it.
pub struct Poller<'a> {
    host: Host<'a>,
    /// The last poll, what the rules looked like then, and when to repeat it.
    last: Option<(Poll, Stamp, Instant)>,
}

/// Cheap signs of change: the number of the last nft commit, the sizes of the legacy tables, and
/// the cached backend.
type Stamp = (Option<u32>, Vec<Option<Shape>>, Option<Backend>);

impl<'a> Poller<'a> {
    pub fn new(host: Host<'a>) -> Self {
        Self { host, last: None }
    }

    pub fn poll(&mut self) -> Probed<Poll> {
        self.host.refresh(true);
        let (host, stamp, start) = (&self.host, self.stamp()?, Instant::now());
        match &self.last {
            Some((poll, last, due)) if *last == stamp && start < *due => return Ok(*poll),
            _ => {}
        }
        let backend = host.decide_despite_bad_root()?.backend;
        let vitals = [Vitals::read(host, Legacy)?, Vitals::read(host, Nft)?];
        let poll = Poll { backend, vitals, is_split: host.rules(backend.other())?.count(0)? > 0 };
        self.last = Some((poll, stamp, start + start.elapsed() * REST));
        Ok(poll)
    }

    fn stamp(&self) -> Probed<Stamp> {
        let (nft, legacy) = (self.host.nft()?, self.host.legacy()?);
        let generation = nft.is_active().then(|| nft.client().generation()).transpose()?;
        let shapes = self.host.tables(Legacy)?.into_iter().map(|table| legacy.shape(table));
        Ok((generation, shapes.collect(), self.host.claim()?.map(|claim| claim.backend)))
    }
}
