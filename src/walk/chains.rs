//! A packet's way through one base chain, and the chains that it jumps to.

use std::mem;

use super::matches::NoValue;
use super::{Branch, Cause, Packet, Run, Stop};
use crate::ruleset::{Effect, Place, Queue, Rule, RuleVerdict, Statement, TableRules};

/// The kernel refuses a loop, but rules that change while they are read can show one.
const DEEPEST_JUMP: usize = 256;
/// Running a rule takes about as long as so many tests that fail.
const WORK_OF_A_MATCH: usize = 20;
/// A chain that takes less work than this is quicker to walk again than to remember.
const WORTH_REMEMBERING: usize = 200;

/// What the tests before a rule's first action say.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Fail,
    Unsure,
    Pass,
}

/// The branches in one chain.
struct InChain<'b> {
    /// Those that go on to the next rule.
    open: Vec<Branch>,
    returned: Vec<Branch>,
    /// Those that have left the base chain.
    accepted: &'b mut Vec<Branch>,
}

impl<'a> Run<'_, 'a> {
    /// The branches that a base chain lets pass.
    pub fn base_chain(&mut self, place: Place<'a>, branches: Vec<Branch>) -> Vec<Branch> {
        self.unchanged_by.clear();
        let drops = place.chain.policy_is_drop
            && !self.walker.is_removed(place.chain)
            && !self.walker.is_skipped(place);
        let mut accepted = Vec::new();
        for mut branch in self.chain(place, branches, &mut accepted) {
            if drops {
                self.record(&mut branch, Some(place), "");
                self.drop(branch, place, &mut accepted);
            } else {
                self.merge(&mut accepted, branch);
            }
        }
        accepted
    }

    fn drop(&mut self, branch: Branch, place: Place, accepted: &mut Vec<Branch>) {
        if self.walker.is_made_to_accept(place) {
            return self.merge(accepted, branch);
        }
        self.end(branch, Stop::drop(Cause::Rule, place.to_string()));
    }

    /// A chain's rules, or why the walk cannot enter it.
    fn enter(&mut self, place: Place<'a>) -> Result<&'a [Rule], Stop> {
        if self.depth > DEEPEST_JUMP {
            return Err(Stop::limit(format!("jumps loop, or nest more than {DEEPEST_JUMP} deep")));
        }
        self.note_entered(place);
        self.walker.rules(place).map_err(|error| Stop::unknown(error.to_string()))
    }

    fn stop_all(&mut self, branches: Vec<Branch>, stop: &Stop) {
        branches.into_iter().for_each(|branch| self.end(branch, stop.clone()));
    }

    /// The branches that return from a chain. Those that it accepts are added to `accepted`.
    fn chain(
        &mut self,
        at: Place<'a>,
        open: Vec<Branch>,
        accepted: &mut Vec<Branch>,
    ) -> Vec<Branch> {
        if self.walker.is_removed(at.chain) {
            return open;
        }
        let rules = match self.enter(at) {
            Ok(rules) => self.walker.with_insertions(at.chain, rules),
            Err(stop) => {
                self.stop_all(open, &stop);
                return Vec::new();
            }
        };
        let mut branches = InChain { open, returned: Vec::new(), accepted };
        // The verdict of the last rule that was followed, if it could not be judged for any open branch.
        // Each branch has then been followed to that verdict, so more such rules in a row are skipped.
        let mut explored = None;
        for (index, rule) in rules.enumerate() {
            self.work += branches.open.len();
            if let Err(stop) = self.require_budget() {
                self.stop_all(mem::take(&mut branches.open), &stop);
                break;
            }
            let outcome = |branch: &Branch| self.try_tests(rule, &branch.packet, at.table);
            let likeliest = branches.open.iter().map(outcome).max().unwrap_or(Outcome::Fail);
            if likeliest == Outcome::Fail || is_idle(rule) {
                continue;
            }
            let place = Place { rule: Some((index, rule)), ..at };
            let is_guess = likeliest == Outcome::Unsure && is_only_a_verdict(rule);
            if is_guess && explored == Some(rule.verdict) || self.walker.is_skipped(place) {
                continue;
            }
            let is_for_all =
                is_guess && branches.open.iter().all(|one| outcome(one) == Outcome::Unsure);
            explored = is_for_all.then_some(rule.verdict);
            for branch in mem::take(&mut branches.open) {
                self.work += WORK_OF_A_MATCH;
                if let Some((branch, verdict)) = self.rule(place, rule, branch, &mut branches.open)
                {
                    self.follow(verdict, place, branch, &mut branches);
                }
            }
            if branches.open.is_empty() {
                break;
            }
        }
        let InChain { open, mut returned, .. } = branches;
        open.into_iter().for_each(|branch| self.merge(&mut returned, branch));
        returned
    }

    /// Takes a branch where the verdict of the rule at `place` sends it.
    fn follow(&mut self, verdict: RuleVerdict, place: Place<'a>, branch: Branch, to: &mut InChain) {
        match verdict {
            RuleVerdict::Continue => self.merge(&mut to.open, branch),
            RuleVerdict::Accept => self.merge(to.accepted, branch),
            RuleVerdict::Return => self.merge(&mut to.returned, branch),
            RuleVerdict::Drop | RuleVerdict::Reject(_) => self.drop(branch, place, to.accepted),
            RuleVerdict::Unknown => match self.unread_queue(place) {
                Some(Queue { has_bypass: true, .. }) => self.merge(to.accepted, branch),
                Some(Queue { first, .. }) => {
                    let reason =
                        format!("{place} sends it to queue {first}, which no program reads");
                    self.end(branch, Stop::drop(Cause::UnreadQueue, reason));
                }
                None => {
                    self.end(branch, Stop::unknown(format!("what {place} does is not modelled")))
                }
            },
            RuleVerdict::Goto(target) => {
                for branch in self.jump(place.table, target, branch, to.accepted) {
                    self.merge(&mut to.returned, branch);
                }
            }
            RuleVerdict::Jump(target) => {
                for mut branch in self.jump(place.table, target, branch, to.accepted) {
                    self.retract_idle_jump(&mut branch);
                    self.merge(&mut to.open, branch);
                }
            }
        }
    }

    /// The queue to which a rule sends a packet, if it is certain that nothing reads it.
    fn unread_queue(&self, place: Place) -> Option<Queue> {
        let (_, rule) = place.rule.filter(|_| !self.is_in_nat)?;
        let Statement::Queue(queue) = *rule.statements.last()? else { return None };
        let in_use = self.walker.deferred.queues_in_use().ok()?;
        (!in_use.iter().any(|&number| queue.includes(number))).then_some(queue)
    }

    /// As `chain`, for the chain with the index `to`. A chain that has returned a packet unchanged is
    /// not walked with it again, or chains that each jump to the next twice would take exponential time.
    fn jump(
        &mut self,
        table: &'a TableRules,
        to: u32,
        branch: Branch,
        accepted: &mut Vec<Branch>,
    ) -> Vec<Branch> {
        let known = self.unchanged_by.get(&to).map_or(&[][..], Vec::as_slice);
        self.work += known.len();
        if known.contains(&branch.packet) {
            return vec![branch];
        }
        let before = branch.clone();
        let work_before = self.work;
        self.depth += 1;
        let returned =
            self.chain(Place::of(table, &table.chains[to as usize]), vec![branch], accepted);
        self.depth -= 1;
        let is_unchanged =
            |only: &Branch| only.packet == before.packet && only.doubts == before.doubts;
        if self.work - work_before > WORTH_REMEMBERING
            && matches!(&returned[..], [only] if is_unchanged(only))
        {
            self.unchanged_by.entry(to).or_default().push(before.packet);
        }
        returned
    }

    /// Most rules end here.
    fn try_tests(&self, rule: &Rule, packet: &Packet, table: &TableRules) -> Outcome {
        let mut outcome = Outcome::Pass;
        for (test, is_negated) in rule.statements.iter().map_while(Statement::test) {
            match self.passes(test, packet, table) {
                Ok(passes) if passes != is_negated => {}
                Ok(_) | Err(NoValue::Absent) => return Outcome::Fail,
                // A load balancer's choice is made when the rule runs.
                Err(NoValue::Unknown) if self.is_in_nat && test.choices().is_some() => {}
                Err(NoValue::Unknown) => outcome = Outcome::Unsure,
            }
        }
        outcome
    }
}

/// Whether it changes nothing, as a rule that only logs or counts.
fn is_idle(rule: &Rule) -> bool {
    rule.verdict == RuleVerdict::Continue && rule.effect() == Effect::None
}

/// Whether all that it does is to accept, drop or return a packet.
fn is_only_a_verdict(rule: &Rule) -> bool {
    let is_plain = |one: &Statement| one.test().is_some_and(|(test, _)| test.choices().is_none());
    rule.target().is_none() && rule.statements.iter().all(is_plain)
}
