//! A walk in progress: the branches that are still open, their steps, and how they end.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use super::choices::Choices;
use super::{Cause, Leg, Link, Packet, Verdict, Walk, WalkStep, Walker};
use crate::ruleset::{Chain, End, Interface, Place};

/// How many different packets the matches that cannot be judged may leave at one point.
const MOST_BRANCHES: usize = 32;
/// This bounds a walk's memory, to about 40 MB.
const MOST_STEPS: usize = 200_000;

/// One of the things that may have happened to the packet so far.
#[derive(Clone)]
pub(super) struct Branch {
    pub packet: Packet,
    /// Its latest step in `Run::steps`.
    pub last: Option<usize>,
    /// How many assumptions it rests on.
    pub doubts: usize,
    latest_doubt: Option<Doubt>,
}

#[derive(Clone, Copy)]
struct Doubt {
    step: usize,
    cause: Cause,
}

#[derive(Clone)]
pub(super) struct Stop {
    verdict: Verdict,
    cause: Cause,
    reason: String,
}

struct RecordedStep<'a> {
    step: WalkStep<'a>,
    /// The index of the step before it in its branch.
    previous: Option<usize>,
}

pub(super) struct Run<'w, 'a> {
    pub walker: &'w Walker<'a>,
    pub choices: &'w Choices,
    pub leg: Leg,
    pub hook: Option<u32>,
    pub depth: usize,
    pub is_in_nat: bool,
    /// While a load balancer's rule runs, the way that this walk takes.
    pub choice: Option<u16>,
    pub is_balanced: bool,
    /// The interface that the connection's first packet came in by.
    pub client: Link,
    /// In a chain of the bridge or netdev family, the interface that the packet is on or under.
    pub below_ip: Option<&'a Interface>,
    pub work: usize,
    /// How many elements of sets have been tried. Each counts as much as a test against a rule.
    pub set_work: Cell<usize>,
    /// Under the current base chain: by a chain's index, the packets that it has returned unchanged.
    pub unchanged_by: HashMap<u32, Vec<Packet>>,
    pub crossed: Vec<(&'a Interface, [SocketAddr; 2])>,
    entered: Vec<Place<'a>>,
    entered_chains: HashSet<*const Chain>,
    /// The steps of all branches.
    steps: Vec<RecordedStep<'a>>,
    /// For each verdict, the branch to it that assumes least.
    ended: [Option<(Branch, Stop)>; 3],
}

impl Branch {
    pub fn new(packet: Packet) -> Self {
        Self { packet, last: None, doubts: 0, latest_doubt: None }
    }
}

impl Stop {
    pub fn drop(cause: Cause, reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Drop, cause, reason: reason.into() }
    }

    pub fn unknown(reason: impl Into<String>) -> Self {
        Self::doubt(Cause::NotModelled, reason.into())
    }

    pub fn doubt(cause: Cause, reason: String) -> Self {
        Self { verdict: Verdict::Unknown, cause, reason }
    }

    pub fn limit(reason: String) -> Self {
        Self::doubt(Cause::Limit, reason)
    }
}

impl<'w, 'a> Run<'w, 'a> {
    pub fn new(walker: &'w Walker<'a>, choices: &'w Choices) -> Self {
        Self {
            walker,
            choices,
            leg: Leg::Request,
            hook: None,
            depth: 0,
            is_in_nat: false,
            choice: None,
            is_balanced: false,
            client: Link::NONE,
            below_ip: None,
            work: 0,
            set_work: Cell::new(0),
            unchanged_by: HashMap::new(),
            crossed: Vec::new(),
            entered: Vec::new(),
            entered_chains: HashSet::new(),
            steps: Vec::new(),
            ended: [None, None, None],
        }
    }

    pub fn require_budget(&self) -> Result<(), Stop> {
        let limit = if self.work + self.set_work.get() > self.walker.most_work {
            format!("{} tests of a packet against a rule", self.walker.most_work)
        } else if self.steps.len() > MOST_STEPS {
            format!("{MOST_STEPS} steps")
        } else {
            return Ok(());
        };
        Err(Stop::limit(format!("following it takes more than the limit of {limit}")))
    }

    pub fn note_entered(&mut self, place: Place<'a>) {
        if self.entered_chains.insert(place.chain) {
            self.entered.push(place);
        }
    }

    pub fn record(
        &mut self,
        branch: &mut Branch,
        place: Option<Place<'a>>,
        note: impl Into<String>,
    ) {
        let Self { leg, hook, depth, .. } = *self;
        let step = WalkStep { leg, hook, depth, place, note: note.into() };
        let previous = branch.last.replace(self.steps.len());
        self.steps.push(RecordedStep { step, previous });
    }

    /// Takes back the step of a jump to a chain that has returned without doing anything.
    pub fn retract_idle_jump(&mut self, branch: &mut Branch) {
        let Some(last) = branch.last.filter(|&last| self.steps[last].step.depth == self.depth)
        else {
            return;
        };
        branch.last = self.steps[last].previous;
        // Another branch would have parted from it with a step of its own.
        let is_a_doubt = branch.latest_doubt.is_some_and(|doubt| doubt.step == last);
        if last + 1 == self.steps.len() && !is_a_doubt {
            self.steps.pop();
        }
    }

    /// Records that `branch` goes on under an assumption. `doubt` says what is not known.
    pub fn assume(
        &mut self,
        branch: &mut Branch,
        place: Option<Place<'a>>,
        cause: Cause,
        doubt: String,
    ) {
        branch.doubts += 1;
        branch.latest_doubt = Some(Doubt { step: self.steps.len(), cause });
        self.record(branch, place, doubt);
    }

    /// Adds `branch` to `branches`, where of two with the same packet only one need go on.
    pub fn merge(&mut self, branches: &mut Vec<Branch>, branch: Branch) {
        self.work += branches.len();
        match branches.iter().position(|other| other.packet == branch.packet) {
            Some(same) if branch.doubts < branches[same].doubts => branches[same] = branch,
            Some(_) => {}
            None if branches.len() < MOST_BRANCHES => branches.push(branch),
            None => {
                let limit = format!("more than the limit of {MOST_BRANCHES} different packets");
                self.end(
                    branch,
                    Stop::limit(format!("matches that cannot be judged leave {limit}")),
                );
            }
        }
    }

    /// The branches that `step` does not stop.
    pub fn each(
        &mut self,
        branches: Vec<Branch>,
        step: impl Fn(&mut Self, &mut Branch) -> Result<(), Stop>,
    ) -> Vec<Branch> {
        let mut open = Vec::new();
        for mut branch in branches {
            match step(self, &mut branch) {
                Ok(()) => self.merge(&mut open, branch),
                Err(stop) => self.end(branch, stop),
            }
        }
        open
    }

    pub fn end(&mut self, mut branch: Branch, stop: Stop) {
        // A limit comes first, since the walk is incomplete.
        let rank = |branch: &Branch, stop: &Stop| (stop.cause != Cause::Limit, branch.doubts);
        let best = &self.ended[stop.verdict as usize];
        if best.as_ref().is_some_and(|(other, by)| rank(other, by) <= rank(&branch, &stop)) {
            return;
        }
        if !matches!(stop.cause, Cause::Rule | Cause::Delivered) {
            self.record(&mut branch, None, &*stop.reason);
        }
        let verdict = stop.verdict;
        self.ended[verdict as usize] = Some((branch, stop));
    }

    pub fn accept(mut self, branches: Vec<Branch>) -> Walk<'a> {
        for branch in branches {
            let reason = "nothing on this host stops it".into();
            self.end(branch, Stop { verdict: Verdict::Accept, cause: Cause::Delivered, reason });
        }
        self.finish()
    }

    pub fn finish(self) -> Walk<'a> {
        let ends = self.ended.iter().flatten();
        let shown =
            ends.clone().max_by_key(|(branch, stop)| (stop.cause == Cause::Limit, branch.doubts));
        let (branch, stop) = shown.expect("every branch ends");
        // If branches disagree, the walk is shown up to the assumption that parts them.
        let doubt = branch.latest_doubt.filter(|_| ends.count() > 1 && stop.cause != Cause::Limit);
        let last = doubt.map(|doubt| doubt.step).or(branch.last);
        let indexes = std::iter::successors(last, |&index| self.steps[index].previous);
        let mut steps = Vec::from_iter(indexes.map(|index| self.steps[index].step.clone()));
        steps.reverse();
        let Stop { verdict, cause, reason } = match doubt {
            Some(Doubt { step, cause }) => {
                let WalkStep { place, note, .. } = &self.steps[step].step;
                let place = place.map(|place| format!(", in {place}")).unwrap_or_default();
                Stop { verdict: Verdict::Unknown, cause, reason: format!("{note}{place}") }
            }
            None => stop.clone(),
        };
        let packet = &branch.packet;
        let translation = |end| packet.entry.as_ref()?.translation(end);
        Walk {
            verdict,
            cause,
            reason,
            family: packet.family(),
            steps,
            translated: [End::Source, End::Destination].map(translation),
            links: [packet.input.index, packet.output.index],
            packet: packet.clone(),
            entered: self.entered,
            crossed: self.crossed,
            work: self.work + self.set_work.get(),
            is_balanced: self.is_balanced,
        }
    }
}
