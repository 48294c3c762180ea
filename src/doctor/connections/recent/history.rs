//! What the other recent connections say of one that has failed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use crate::capture::network::attempts::{Attempt, Progress};
use crate::doctor::connections::Judge;

/// The index of an interface, and the gateway there.
pub type Way = Option<(u32, Option<IpAddr>)>;

pub struct History<'h, 'a> {
    judge: &'h Judge<'a>,
    pub unanswered: Vec<&'h Attempt>,
    /// Those that were answered, and whose client has not failed to reach the same server since.
    working: Vec<&'h Attempt>,
    /// By what a client asked for, the latest that was answered.
    answered: HashMap<SocketAddr, &'h Attempt>,
    ways: RefCell<HashMap<IpAddr, Way>>,
}

impl<'h, 'a> History<'h, 'a> {
    /// `all` has the latest first.
    pub fn new(judge: &'h Judge<'a>, all: &'h [Attempt]) -> Self {
        let with = |progress| all.iter().filter(move |one| one.progress == progress);
        let failures = all.iter().rev().filter(|one| one.has_failed());
        let failed = HashMap::<_, _>::from_iter(
            failures.map(|one| ((one.client.ip(), one.asked), one.idle)),
        );
        let still_works = |one: &&Attempt| {
            failed.get(&(one.client.ip(), one.asked)).is_none_or(|&idle| idle > one.idle)
        };
        Self {
            judge,
            unanswered: with(Progress::Unanswered).collect(),
            working: with(Progress::Answered).filter(still_works).collect(),
            answered: with(Progress::Answered).rev().map(|one| (one.asked, one)).collect(),
            ways: RefCell::default(),
        }
    }

    /// The same destination's last answer, to any client.
    pub fn last_answer(&self, attempt: &Attempt) -> Option<&Attempt> {
        self.answered.get(&attempt.asked).copied()
    }

    /// Whether a connection that `is_alike` works, or might if there were time to look at all.
    pub fn any_works(&self, is_alike: impl Fn(&Attempt) -> bool) -> bool {
        self.working.iter().any(|one| {
            self.judge.spend(1);
            self.judge.is_exhausted() || is_alike(one)
        })
    }

    /// How this host's own packets get to an address.
    pub fn way_to(&self, address: IpAddr) -> Way {
        let walker = &self.judge.walker;
        *self.ways.borrow_mut().entry(address).or_insert_with(|| {
            self.judge.spend(walker.topology.routing.routes.len());
            walker.route_to(address).map(|route| (route.interface, route.gateway))
        })
    }
}
