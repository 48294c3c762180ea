//! Turning one poll after another into events.

use std::time::{Duration, Instant};

use super::{Vital, Vitals};
use crate::model::Backend;

pub const FLUSHED: &str = "flushed";

/// A reload clears one table after another. Losses this close together are one flush.
const ONE_FLUSH: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Flushed(Vital),
    Restored(Vital),
    BackendChanged,
    Split,
}

impl Event {
    /// The stable name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flushed(_) => FLUSHED,
            Self::Restored(_) => "restored",
            Self::BackendChanged => "backend-changed",
            Self::Split => "split",
        }
    }

    pub fn summary(self, backend: Backend) -> String {
        let other = backend.other();
        match self {
            Self::Flushed(vital) => format!("{} are gone from {backend}", vital.name()),
            Self::Restored(vital) => format!("{} are back in {backend}", vital.name()),
            Self::BackendChanged => format!("calls now go to {backend}, not {other}"),
            Self::Split => format!("the host uses {backend}, and {other} holds rules too"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Poll {
    /// Where a call would go.
    pub backend: Backend,
    /// Indexed by `Backend`.
    pub vitals: [Vitals; 2],
    pub is_split: bool,
}

pub struct Tracker {
    last: Poll,
    /// The last flush, until its vital is restored.
    flush: Option<Flush>,
}

#[derive(Clone, Copy)]
struct Flush {
    /// The first that it removed.
    vital: Vital,
    backend: Backend,
    start: Instant,
}

impl Tracker {
    /// `kubelet_was_in` is the backend where the cache last saw kubelet's chains. If they are not there
    /// now, the first poll reports a flush.
    pub fn new(first: Poll, kubelet_was_in: Option<Backend>) -> Self {
        let mut last = Poll { is_split: false, ..first };
        if let Some(backend) = kubelet_was_in.filter(|&backend| backend == first.backend) {
            let chains = &mut last.vitals[backend as usize].0[Vital::KubeletChains as usize];
            *chains = (*chains).max(1);
        }
        Self { last, flush: None }
    }

    /// The events since the last poll, each with the backend that it is about.
    pub fn advance(&mut self, now: Poll, time: Instant) -> Vec<(Event, Backend)> {
        let last = std::mem::replace(&mut self.last, now);
        let change = |vital: Vital, backend: Backend| {
            now.vitals[backend as usize].of(vital).cmp(&last.vitals[backend as usize].of(vital))
        };
        let grown = |vital| Backend::BOTH.into_iter().find(|&side| change(vital, side).is_gt());
        // Losing one family's chains is a flush too. Chains that moved to the other backend are not.
        let has_moved = [Vital::KubeletChains, Vital::DockerChains].into_iter().any(|vital| {
            grown(vital) == Some(last.backend.other()) && change(vital, last.backend).is_lt()
        });
        let lost = Vital::ALL.into_iter().filter(|_| !has_moved).find_map(|vital| {
            let backend = if vital == Vital::NativeTables { Backend::Nft } else { last.backend };
            let is_needed = last.vitals[backend as usize].needs(vital);
            (is_needed && change(vital, backend).is_lt()).then_some((vital, backend))
        });

        let mut events = Vec::new();
        let restored = self.flush.and_then(|Flush { vital, .. }| Some((vital, grown(vital)?)));
        if let Some((vital, backend)) = restored {
            self.flush = None;
            events.push((Event::Restored(vital), backend));
        }
        let recent = self.flush.filter(|flush| time - flush.start < ONE_FLUSH);
        let goes_on = |backend, vital| {
            recent.is_some_and(|flush| flush.backend == backend || flush.vital != vital)
        };
        if let Some((vital, backend)) = lost.filter(|&(vital, backend)| !goes_on(backend, vital)) {
            self.flush = Some(Flush { vital, backend, start: time });
            events.push((Event::Flushed(vital), backend));
        }
        let has_changed = now.backend != last.backend;
        events.extend(has_changed.then_some((Event::BackendChanged, now.backend)));
        events.extend((now.is_split && !last.is_split).then_some((Event::Split, now.backend)));
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Backend::{Legacy, Nft};

    /// The events of polls that are a second apart.
    fn events_of(kubelet_was_in: Option<Backend>, polls: Vec<Poll>) -> Vec<&'static str> {
        let mut tracker = Tracker::new(polls[0], kubelet_was_in);
        let start = Instant::now();
        let times = (0..).map(|second| start + Duration::from_secs(second));
        let events =
            polls.into_iter().zip(times).flat_map(|(poll, time)| tracker.advance(poll, time));
        events.map(|(event, _)| event.name()).collect()
    }

    /// Each poll has its backend, and how many of kubelet's chains legacy and nft hold.
    fn events(
        kubelet_was_in: Option<Backend>,
        polls: &[(Backend, [usize; 2])],
    ) -> Vec<&'static str> {
        let poll = |&(backend, chains): &(Backend, [usize; 2])| Poll {
            backend,
            vitals: chains.map(|chains| Vitals([chains, 0, 0, 0, 0])),
            is_split: false,
        };
        events_of(kubelet_was_in, polls.iter().map(poll).collect())
    }

    fn events_in_legacy(polls: &[[usize; 5]]) -> Vec<&'static str> {
        let poll = |&vitals| Poll {
            backend: Legacy,
            vitals: [Vitals(vitals), Vitals::default()],
            is_split: false,
        };
        events_of(None, polls.iter().map(poll).collect())
    }

    #[test]
    fn a_flush_that_spans_several_polls_is_one_event() {
        let polls = [4, 2, 0, 0, 2, 4, 0].map(|chains| (Legacy, [chains, 0]));
        assert_eq!(events(None, &polls), ["flushed", "restored", "flushed"]);
        let one_table_at_a_time = [[4, 2, 1, 1, 0], [4, 2, 0, 1, 0], [0, 2, 0, 1, 0], [0; 5]];
        assert_eq!(events_in_legacy(&one_table_at_a_time), ["flushed"]);
    }

    #[test]
    fn nat_and_filter_matter_only_under_kubelet_or_docker() {
        assert!(events_in_legacy(&[[0, 0, 1, 1, 0], [0; 5]]).is_empty());
        assert_eq!(events_in_legacy(&[[4, 0, 0, 1, 0], [4, 0, 0, 0, 0]]), ["flushed"]);
        assert_eq!(events_in_legacy(&[[0, 2, 0, 1, 0], [0, 2, 0, 0, 0]]), ["flushed"]);
    }

    #[test]
    fn an_earlier_loss_does_not_hide_a_later_flush() {
        let polls = [4, 2, 2, 2, 2, 2, 0].map(|chains| (Legacy, [chains, 0]));
        assert_eq!(events(None, &polls), ["flushed", "flushed"]);
        let polls = [(Nft, [4, 4]), (Legacy, [4, 0]), (Legacy, [0, 0])];
        assert_eq!(events(None, &polls), ["flushed", "backend-changed", "flushed"]);
    }

    #[test]
    fn kubelet_arriving_or_moving_is_no_flush() {
        assert!(events(None, &[(Nft, [0, 0]), (Nft, [0, 4])]).is_empty());
        assert_eq!(events(None, &[(Legacy, [4, 0]), (Nft, [0, 4])]), ["backend-changed"]);
    }

    #[test]
    fn a_stale_hint_does_not_hide_a_flush() {
        assert_eq!(
            events(None, &[(Legacy, [4, 1]), (Nft, [0, 1])]),
            ["flushed", "backend-changed"]
        );
    }

    #[test]
    fn a_flush_before_the_start_is_reported() {
        assert_eq!(events(Some(Legacy), &[(Legacy, [0, 0])]), ["flushed"]);
        assert!(events(Some(Legacy), &[(Legacy, [4, 0])]).is_empty());
    }
}
