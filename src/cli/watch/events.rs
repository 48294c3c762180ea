//! Turning one poll after another into events.

use std::time::{Duration, Instant};

use crate::backend::Backend;

/// A reload clears one family after the other. Losses this close together are one flush.
const ONE_FLUSH: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Flushed,
    Restored,
    BackendChanged,
    Split,
}

impl Event {
    /// The stable name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flushed => "flushed",
            Self::Restored => "restored",
            Self::BackendChanged => "backend-changed",
            Self::Split => "split",
        }
    }

    pub fn summary(self, backend: Backend) -> String {
        match self {
            Self::Flushed => format!("kubelet's chains are gone from {backend}"),
            Self::Restored => format!("kubelet's chains are back in {backend}"),
            Self::BackendChanged => format!("calls now go to {backend}, not {}", backend.other()),
            Self::Split => {
                format!("the host uses {backend}, and {} holds rules too", backend.other())
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Poll {
    pub backend: Backend,
    /// How many of kubelet's chains legacy and nft hold.
    pub kubelet_chains: [usize; 2],
    pub is_split: bool,
}

pub struct Tracker {
    last: Poll,
    /// The last flush, until the chains come back.
    flush: Option<(Backend, Instant)>,
}

impl Tracker {
    /// `kubelet_was_in` is the cache's word, so that a flush just before the start is noticed.
    pub fn new(first: Poll, kubelet_was_in: Option<Backend>) -> Self {
        let mut last = Poll { is_split: false, ..first };
        if let Some(backend) = kubelet_was_in.filter(|&backend| backend == first.backend) {
            let chains = &mut last.kubelet_chains[backend as usize];
            *chains = (*chains).max(1);
        }
        Self { last, flush: None }
    }

    /// The events since the last poll, each with the backend that it is about.
    pub fn advance(&mut self, now: Poll, time: Instant) -> Vec<(Event, Backend)> {
        let last = std::mem::replace(&mut self.last, now);
        let change = |backend: Backend| {
            now.kubelet_chains[backend as usize].cmp(&last.kubelet_chains[backend as usize])
        };
        let grown = Backend::BOTH.into_iter().find(|&backend| change(backend).is_gt());
        let mut events = Vec::new();
        let goes_on = self
            .flush
            .is_some_and(|(backend, start)| backend == last.backend && time - start < ONE_FLUSH);
        // Losing one family's chains is a flush too. Chains that moved to the other backend are not.
        match grown {
            None if !goes_on && change(last.backend).is_lt() => {
                self.flush = Some((last.backend, time));
                events.push((Event::Flushed, last.backend));
            }
            Some(backend) if self.flush.is_some() => {
                self.flush = None;
                events.push((Event::Restored, backend));
            }
            _ => {}
        }
        events
            .extend((now.backend != last.backend).then_some((Event::BackendChanged, now.backend)));
        events.extend((now.is_split && !last.is_split).then_some((Event::Split, now.backend)));
        events
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;
    use Backend::{Legacy, Nft};

    fn events(kubelet_was_in: Option<Backend>, polls: &[(Backend, [usize; 2])]) -> Vec<Event> {
        let polls = polls.iter().map(|&(backend, kubelet_chains)| Poll {
            backend,
            kubelet_chains,
            is_split: false,
        });
        let mut tracker = Tracker::new(polls.clone().next().unwrap(), kubelet_was_in);
        let start = Instant::now();
        let times = (0..).map(|second| start + Duration::from_secs(second));
        polls
            .zip(times)
            .flat_map(|(poll, time)| tracker.advance(poll, time))
            .map(|(event, _)| event)
            .collect()
    }

    #[test]
    fn a_flush_that_spans_several_polls_is_one_event() {
        let polls = [4, 2, 0, 0, 2, 4, 0].map(|chains| (Legacy, [chains, 0]));
        assert_eq!(events(None, &polls), [Flushed, Restored, Flushed]);
    }

    #[test]
    fn an_earlier_loss_does_not_hide_a_later_flush() {
        let polls = [4, 2, 2, 2, 2, 2, 0].map(|chains| (Legacy, [chains, 0]));
        assert_eq!(events(None, &polls), [Flushed, Flushed]);
        let polls = [(Nft, [4, 4]), (Legacy, [4, 0]), (Legacy, [0, 0])];
        assert_eq!(events(None, &polls), [Flushed, BackendChanged, Flushed]);
    }

    #[test]
    fn kubelet_arriving_or_moving_is_no_flush() {
        assert_eq!(events(None, &[(Nft, [0, 0]), (Nft, [0, 4])]), []);
        assert_eq!(events(None, &[(Legacy, [4, 0]), (Nft, [0, 4])]), [BackendChanged]);
    }

    #[test]
    fn a_stale_hint_does_not_hide_a_flush() {
        assert_eq!(events(None, &[(Legacy, [4, 1]), (Nft, [0, 1])]), [Flushed, BackendChanged]);
    }

    #[test]
    fn a_flush_before_the_start_is_reported() {
        assert_eq!(events(Some(Legacy), &[(Legacy, [0, 0])]), [Flushed]);
        assert_eq!(events(Some(Legacy), &[(Legacy, [4, 0])]), []);
    }
}
