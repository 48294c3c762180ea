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
    last: Option<LastPoll>,
}

struct LastPoll {
    poll: Poll,
    stamp: Stamp,
    /// When to repeat it even if the stamp is the same.
    due: Instant,
}

/// Cheap signs of change.
#[derive(PartialEq)]
struct Stamp {
    nft_generation: Option<u32>,
    legacy_shapes: Vec<Option<Shape>>,
    cached_backend: Option<Backend>,
}

impl<'a> Poller<'a> {
    pub fn new(host: Host<'a>) -> Self {
        Self { host, last: None }
    }

    pub fn poll(&mut self) -> Probed<Poll> {
        self.host.refresh(true);
        let host = &self.host;
        let stamp = self.stamp()?;
        let start = Instant::now();
        let is_fresh = |last: &&LastPoll| last.stamp == stamp && start < last.due;
        if let Some(last) = self.last.as_ref().filter(is_fresh) {
            return Ok(last.poll);
        }
        let backend = host.decide_despite_bad_root()?.backend;
        let vitals = [Vitals::read(host, Legacy)?, Vitals::read(host, Nft)?];
        let poll = Poll { backend, vitals, is_split: host.rules(backend.other())?.count(0)? > 0 };
        self.last = Some(LastPoll { poll, stamp, due: start + start.elapsed() * REST });
        Ok(poll)
    }

    fn stamp(&self) -> Probed<Stamp> {
        let nft = self.host.nft()?;
        let legacy = self.host.legacy()?;
        let tables = self.host.tables(Legacy)?;
        Ok(Stamp {
            nft_generation: nft.is_active().then(|| nft.client().generation()).transpose()?,
            legacy_shapes: tables.into_iter().map(|table| legacy.shape(table)).collect(),
            cached_backend: self.host.claim()?.map(|claim| claim.backend),
        })
    }
}
