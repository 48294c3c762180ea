//! The places where the kernel picks one of several ways for a whole connection: a load balancer's
//! rule, a range of addresses or ports to translate to, or a route with several next hops.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;

use super::{Cause, Connection, Verdict, Walk, Walker};

/// How many ways of one connection are followed.
const MOST_WAYS: usize = 1000;
/// All of them together may cost as much as so many walks may.
const BUDGETS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fork {
    /// The address in memory of the rule, range or route.
    place: usize,
    ways: u16,
}

/// The ways that one walk takes.
#[derive(Default)]
pub(super) struct Choices {
    taken: RefCell<HashMap<Fork, u16>>,
    /// The forks, in the order in which they were met.
    met: RefCell<Vec<Fork>>,
}

impl Choices {
    /// Which of so many `ways` to take at `place`. At a new fork, that is the first.
    pub fn pick<T>(&self, place: &T, ways: u16) -> u16 {
        if ways <= 1 {
            return 0;
        }
        let fork = Fork { place: std::ptr::from_ref(place).addr(), ways };
        *self.taken.borrow_mut().entry(fork).or_insert_with(|| {
            self.met.borrow_mut().push(fork);
            0
        })
    }

    /// Moves on to the next way at the last fork that has one. False if none has.
    fn advance(&mut self) -> bool {
        let taken = self.taken.get_mut();
        let met = self.met.get_mut();
        while let Some(fork) = met.pop() {
            let next = taken.remove(&fork).unwrap_or(0) + 1;
            if next < fork.ways {
                taken.insert(fork, next);
                met.push(fork);
                return true;
            }
        }
        false
    }
}

impl<'a> Walker<'a> {
    /// A walk for each endpoint of a service, and for each other way that ends differently.
    pub fn walk_each(&self, connection: &Connection) -> Vec<Walk<'a>> {
        one_for_each_fate(self.walk_every_way(connection), connection.destination)
    }

    /// There is at least one. If there are too many, the last has `Cause::Limit`.
    pub fn walk_every_way(&self, connection: &Connection) -> Vec<Walk<'a>> {
        let most_work = self.most_work.saturating_mul(BUDGETS);
        let mut walks = Vec::new();
        let mut choices = Choices::default();
        let mut work = 0;
        loop {
            let mut walk = self.walk_by(connection, &choices);
            work += walk.work;
            let has_more = choices.advance();
            if has_more && (walks.len() >= MOST_WAYS || work > most_work) {
                let limit = format!("{MOST_WAYS} ways, or {most_work} tests against a rule");
                walk.verdict = Verdict::Unknown;
                walk.cause = Cause::Limit;
                walk.reason =
                    format!("following every endpoint takes more than the limit of {limit}");
            }
            let is_last = !has_more || walk.cause == Cause::Limit;
            walks.push(walk);
            if is_last {
                return walks;
            }
        }
    }
}

/// The first of the walks that have the same server and verdict, with the work of them all.
pub fn one_for_each_fate(all: Vec<Walk<'_>>, asked: SocketAddr) -> Vec<Walk<'_>> {
    let fate = |walk: &Walk| (walk.server(asked), walk.verdict, walk.cause == Cause::Limit);
    let mut walks: Vec<Walk> = Vec::new();
    for walk in all {
        match walks.iter_mut().find(|other| fate(other) == fate(&walk)) {
            Some(same) => same.work += walk.work,
            None => walks.push(walk),
        }
    }
    walks
}
