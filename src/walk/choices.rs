//! The places where the kernel picks one of several ways for a whole connection: a load balancer's
//! rule, a range of addresses to translate to, or a route with several next hops.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::{Cause, Connection, Verdict, Walk, Walker};

/// How many ways of one connection are followed.
const MOST_WAYS: usize = 1000;
/// All of them together may cost as much as so many walks may.
const BUDGETS: usize = 5;

/// A rule or a route, by its address in memory.
type Fork = usize;

/// The ways that one walk takes.
#[derive(Default)]
pub(super) struct Choices {
    given: BTreeMap<Fork, u16>,
    /// The other forks that it has met, with their number of ways. There it takes the first.
    met: RefCell<Vec<(Fork, u16)>>,
}

impl Choices {
    /// Which of `count` ways to take at `fork`.
    pub fn pick<T>(&self, fork: &T, count: u16) -> u16 {
        let fork = std::ptr::from_ref(fork).addr();
        if let Some(&way) = self.given.get(&fork) {
            return way;
        }
        let mut met = self.met.borrow_mut();
        if count > 1 && !met.contains(&(fork, count)) {
            met.push((fork, count));
        }
        0
    }

    /// The choices of the walks that part from this one, the last first.
    fn alternatives(self) -> Vec<Self> {
        let mut given = self.given;
        let mut all = Vec::new();
        for (fork, count) in self.met.into_inner() {
            for way in (1..count).take(MOST_WAYS).rev() {
                given.insert(fork, way);
                all.push(Self { given: given.clone(), ..Self::default() });
            }
            given.insert(fork, 0);
        }
        all
    }
}

impl<'a> Walker<'a> {
    /// A walk for each endpoint of a service, and for each other way that ends differently. There is
    /// at least one. If there are too many, the last has `Cause::Limit`.
    pub fn walk_each(&self, connection: &Connection) -> Vec<Walk<'a>> {
        let mut walks: Vec<Walk> = Vec::new();
        let mut ahead = vec![Choices::default()];
        let mut work = 0;
        let mut ways = 0;
        while let Some(choices) = ahead.pop() {
            let mut walk = self.walk_by(connection, &choices);
            work += walk.work;
            ways += 1;
            ahead.extend(choices.alternatives());
            let most_work = self.most_work.saturating_mul(BUDGETS);
            if !ahead.is_empty() && (ways > MOST_WAYS || work > most_work) {
                let limit = format!("{MOST_WAYS} ways, or {most_work} tests against a rule");
                walk.verdict = Verdict::Unknown;
                walk.cause = Cause::Limit;
                walk.reason =
                    format!("following every endpoint takes more than the limit of {limit}");
            }
            if walk.cause == Cause::Limit {
                walks.push(walk);
                break;
            }
            let fate = |walk: &Walk| (walk.server(connection.destination), walk.verdict);
            match walks.iter_mut().find(|other| fate(other) == fate(&walk)) {
                Some(same) => same.work += walk.work,
                None => walks.push(walk),
            }
        }
        walks
    }
}
