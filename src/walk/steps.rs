//! The record of a walk: the branches that are still open, their steps, and how they end.

use std::net::SocketAddr;

use super::{IPS_NAT, Link, Packet, Walker};
use crate::model::Family;
use crate::ruleset::{Effect, End, Interface, Place, Statement};

/// How many different packets the matches that cannot be judged may leave at one point.
const MOST_BRANCHES: usize = 32;
pub(super) const FIRST_ENDPOINT: &str = "of several endpoints, the first is followed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Accept,
    Drop,
    Unknown,
}

/// Which of a connection's packets is being followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Leg {
    Request,
    Reply,
    /// The packets after the first in each direction.
    Established,
    /// The outer packets of a tunnel that carries it.
    Tunnel,
}

/// What ended a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Delivered,
    /// A rule or a policy.
    Rule,
    Routing,
    NoCarrier,
    /// Nothing on the link has the destination's address.
    NoSuchHost,
    /// A translation was not undone on the way back.
    Untranslated,
    /// The order of two chains that share a priority decides.
    Order,
    NotModelled,
}

#[derive(Clone)]
pub struct WalkStep<'a> {
    pub leg: Leg,
    pub hook: Option<u32>,
    /// How many jumps lie between it and its base chain.
    pub depth: usize,
    pub place: Option<Place<'a>>,
    /// What happened, if there is no place, or else a remark on it.
    pub note: String,
}

#[derive(Clone)]
pub struct Walk<'a> {
    pub verdict: Verdict,
    pub cause: Cause,
    pub reason: String,
    pub family: Family,
    pub steps: Vec<WalkStep<'a>>,
    /// Every chain that it entered, or may have.
    pub entered: Vec<Place<'a>>,
    /// Every interface that a packet passed through, or may have, with its source and destination there.
    pub crossed: Vec<(&'a Interface, [SocketAddr; 2])>,
    /// What the connection's source and destination were translated to.
    pub translated: [Option<SocketAddr>; 2],
    /// The indexes of the interfaces that the last packet came in by and was to leave by, or 0.
    pub links: [u32; 2],
    /// How many rules were tried.
    pub work: usize,
}

/// One of the things that may have happened to the packet so far.
#[derive(Clone)]
pub(super) struct Branch {
    pub packet: Packet,
    /// Its latest step in `Run::steps`.
    pub last: Option<usize>,
    /// How many assumptions it rests on, and the step of the latest.
    doubts: (usize, Option<usize>),
}

pub(super) struct Stop {
    verdict: Verdict,
    cause: Cause,
    reason: String,
}

/// A walk in progress.
pub(super) struct Run<'w, 'a> {
    pub walker: &'w Walker<'a>,
    pub leg: Leg,
    pub hook: Option<u32>,
    pub depth: usize,
    pub is_in_nat: bool,
    /// The interface that the connection's first packet came in by.
    pub client: Link,
    /// In a chain of the bridge or netdev family, the interface that the packet is on or under.
    pub below_ip: Option<&'a Interface>,
    pub work: usize,
    pub entered: Vec<Place<'a>>,
    pub crossed: Vec<(&'a Interface, [SocketAddr; 2])>,
    /// The steps of all branches, each with the index of the one before it.
    steps: Vec<(WalkStep<'a>, Option<usize>)>,
    /// For each verdict, the branch to it that assumes least.
    ended: [Option<(Branch, Stop)>; 3],
}

impl Branch {
    pub fn new(packet: Packet) -> Self {
        Self { packet, last: None, doubts: (0, None) }
    }
}

impl Stop {
    pub fn drop(cause: Cause, reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Drop, cause, reason: reason.into() }
    }

    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Unknown, cause: Cause::NotModelled, reason: reason.into() }
    }
}

impl<'w, 'a> Run<'w, 'a> {
    pub fn new(walker: &'w Walker<'a>) -> Self {
        Self {
            walker,
            leg: Leg::Request,
            hook: None,
            depth: 0,
            is_in_nat: false,
            client: Link::NONE,
            below_ip: None,
            work: 0,
            entered: Vec::new(),
            crossed: Vec::new(),
            steps: Vec::new(),
            ended: [None, None, None],
        }
    }

    pub fn record(
        &mut self,
        branch: &mut Branch,
        place: Option<Place<'a>>,
        note: impl Into<String>,
    ) {
        let Self { leg, hook, depth, .. } = *self;
        self.steps.push((WalkStep { leg, hook, depth, place, note: note.into() }, branch.last));
        branch.last = Some(self.steps.len() - 1);
    }

    /// Takes back the step of a jump to a chain that has returned without doing anything.
    pub fn retract_idle_jump(&self, branch: &mut Branch) {
        let last = branch.last.map(|index| &self.steps[index]);
        if let Some((_, before)) = last.filter(|(step, _)| step.depth == self.depth) {
            branch.last = *before;
        }
    }

    /// Records that `branch` goes on under an assumption. `doubt` says what is not known.
    pub fn assume(&mut self, branch: &mut Branch, place: Option<Place<'a>>, doubt: String) {
        self.record(branch, place, doubt);
        branch.doubts = (branch.doubts.0 + 1, branch.last);
    }

    /// Adds `branch` to `branches`, where of two with the same packet only one need go on.
    pub fn merge(&mut self, branches: &mut Vec<Branch>, branch: Branch) {
        match branches.iter().position(|other| other.packet == branch.packet) {
            Some(same) if branch.doubts.0 < branches[same].doubts.0 => branches[same] = branch,
            Some(_) => {}
            None if branches.len() < MOST_BRANCHES => branches.push(branch),
            None => self.end(branch, Stop::unknown("too many matches cannot be judged")),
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
        if !matches!(stop.cause, Cause::Rule | Cause::Delivered) {
            self.record(&mut branch, None, &*stop.reason);
        }
        let best = &mut self.ended[stop.verdict as usize];
        if best.as_ref().is_none_or(|(other, _)| branch.doubts.0 < other.doubts.0) {
            *best = Some((branch, stop));
        }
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
        let most_doubtful = ends.clone().max_by_key(|(branch, _)| branch.doubts.0);
        let (branch, stop) = most_doubtful.expect("every branch ends");
        // If branches disagree, the walk is shown up to the assumption that parts them.
        let doubt = branch.doubts.1.filter(|_| ends.count() > 1);
        let indexes = std::iter::successors(doubt.or(branch.last), |&index| self.steps[index].1);
        let mut steps: Vec<_> = indexes.map(|index| self.steps[index].0.clone()).collect();
        steps.reverse();
        let (verdict, cause, reason) = match doubt.map(|index| &self.steps[index].0) {
            Some(WalkStep { place, note, hook, .. }) => {
                let is_order = place.is_none() && hook.is_some();
                let cause = if is_order { Cause::Order } else { Cause::NotModelled };
                let place = place.map(|place| format!(", in {place}")).unwrap_or_default();
                (Verdict::Unknown, cause, format!("{note}{place}"))
            }
            None => (stop.verdict, stop.cause, stop.reason.clone()),
        };
        let translated = [End::Source, End::Destination].map(|end| {
            let entry = branch.packet.entry.as_ref();
            let entry = entry.filter(|entry| entry.status & IPS_NAT[end as usize] != 0);
            entry.map(|entry| entry.tuples[1][1 - end as usize])
        });
        let family = branch.packet.family();
        let links = [branch.packet.input.index, branch.packet.output.index];
        let Self { entered, crossed, work, .. } = self;
        Walk { verdict, cause, reason, family, steps, entered, crossed, translated, links, work }
    }
}

impl<'a> Walk<'a> {
    pub fn leg(&self) -> Leg {
        self.steps.last().map_or(Leg::Request, |step| step.leg)
    }

    /// Where the connection leads, given the destination that it asked for.
    pub fn server(&self, asked: SocketAddr) -> SocketAddr {
        self.translated[1].unwrap_or(asked)
    }

    pub fn hook(&self) -> Option<u32> {
        self.steps.last()?.hook
    }

    /// The rules and policies that acted on the connection.
    pub fn places(&self) -> impl Iterator<Item = Place<'a>> {
        self.steps.iter().filter_map(|step| step.place)
    }

    /// The first rule that had this effect on the connection.
    pub fn rule_with(&self, effect: Effect) -> Option<Place<'a>> {
        self.places().find(|place| place.has(|rule| rule.effect() == effect))
    }

    /// Whether it shows the way to only one of a service's endpoints.
    pub fn has_other_endpoints(&self) -> bool {
        self.steps.iter().any(|step| step.note == FIRST_ENDPOINT)
    }

    /// Whether a rule kept its first packet from conntrack, and so from the nat chains.
    pub fn is_untracked(&self) -> bool {
        let request = self.steps.iter().filter(|step| step.leg == Leg::Request);
        let mut rules = request.filter_map(|step| step.place?.rule);
        rules.any(|(_, rule)| rule.statements.contains(&Statement::Untrack))
    }

    /// The rule or policy that gave the verdict, unless the connection is accepted.
    pub fn place(&self) -> Option<Place<'a>> {
        self.stack().next()
    }

    /// That place, and then the jumps that led to it, back to the base chain.
    pub fn stack(&self) -> impl Iterator<Item = Place<'a>> {
        let mut depth = if self.verdict == Verdict::Accept { 0 } else { usize::MAX };
        let outer = self.steps.iter().rev().filter(move |step| {
            let is_outer = step.depth < depth;
            depth = depth.min(step.depth);
            is_outer
        });
        outer.map_while(|step| step.place)
    }
}
