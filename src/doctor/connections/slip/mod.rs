//! Signs that a drop which looks meant is not what its author wanted.

mod near_miss;
mod scope;

use std::ptr;

use super::plan::OUTER_PORTS;
use super::{Fault, Goal, Judge, Requirement, policy};
use crate::doctor::{Fix, owners};
use crate::ruleset::{End, Field, Place, Rule, RuleVerdict, Test};
use crate::walk::{self, Packet};

/// The fields that say who connects to what.
const PARTIES: [Field; 3] = [Field::Source, Field::Destination, Field::DestinationPort];

#[derive(Clone)]
pub struct Slip {
    /// A clause that says what is amiss.
    pub reason: String,
    advice: &'static str,
}

/// A first packet that a rule or a policy has dropped.
struct Refusal<'r, 'a> {
    judge: &'r Judge<'a>,
    fault: &'r Fault<'a>,
    drop: Place<'a>,
    packet: &'r Packet,
}

impl Slip {
    pub fn of<'a>(judge: &Judge<'a>, requirement: &Requirement, fault: &Fault<'a>) -> Option<Self> {
        let drop = fault.dropped_by().filter(|_| !judge.is_exhausted())?;
        if policy::is_owners_policy(judge, requirement, &fault.walk) {
            return Self::left_over(judge, fault);
        } else if !fault.is_refused() {
            return None;
        }
        let refusal = Refusal { judge, fault, drop, packet: &fault.walk.packet };
        let is_inward =
            matches!(requirement.goal, Goal::Published | Goal::NodePort | Goal::Forward);
        refusal
            .idle_exception()
            .or_else(|| refusal.allowing_rules().find_map(|allow| refusal.near_miss(allow)))
            .or_else(|| refusal.shadowed_rule())
            .or_else(|| refusal.guard_for_visitors())
            .or_else(|| refusal.counts_everything())
            .or_else(|| is_inward.then(|| refusal.admits_nobody())?)
    }

    /// A network policy that no program keeps up drops the pods that have come since.
    fn left_over(judge: &Judge, fault: &Fault) -> Option<Self> {
        let mut owners = fault.walk.stack().filter_map(|at| owners::of_chain(at.chain));
        let owner = owners.find(|owner| !owner.policy_chains.is_empty())?;
        (owner.has_stopped(judge.node) == Ok(true)).then(|| Self {
            reason: format!("that is a network policy of {}'s, which does not run", owner.name),
            advice: "Start that program again. If it is gone for good, remove its chains, as a reboot does.",
        })
    }

    pub fn remedy(&self) -> Fix {
        Fix::new().note(self.advice)
    }
}

impl<'a> Refusal<'_, 'a> {
    /// The operator's rules ahead of the drop that would have saved a packet which they matched.
    fn allowing_rules(&self) -> impl Iterator<Item = Place<'a>> {
        let walk = &self.fault.walk;
        let saves = |at: &Place| match at.rule.map(|(_, rule)| rule.verdict) {
            Some(RuleVerdict::Return) => walk.stack().any(|on| ptr::eq(on.chain, at.chain)),
            verdict => verdict == Some(RuleVerdict::Accept),
        };
        let ahead = policy::rules_ahead(self.judge, walk).inspect(|_| self.judge.spend(1));
        let ahead = ahead.take_while(|_| !self.judge.is_exhausted());
        ahead.filter(saves).filter(|at| owners::is_operators(at.table, at.chain))
    }

    fn is_from_member(&self) -> bool {
        self.judge.home(self.packet.address(End::Source)).is_some()
    }

    /// Whether a pod or a container has sent it to a web server on the internet.
    fn is_to_web(&self) -> bool {
        let server = self.packet.ends[End::Destination as usize];
        self.is_from_member()
            && server.ip() == walk::outside(self.packet.family())
            && OUTER_PORTS.contains(&server.port())
    }

    fn failed_tests<'r>(&self, rule: &'r Rule, packet: &Packet) -> Vec<(&'r Test, bool)> {
        self.judge.spend(rule.statements.len());
        self.judge.walker.failed_tests(rule, self.drop.table, packet)
    }
}
