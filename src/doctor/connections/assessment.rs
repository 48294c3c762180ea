//! Walking all that a host must carry, and gathering what dies.
//!
//! After a rule has dropped a connection, the walk is made again as if that were fixed. So one run
//! finds every fault on the way.

use std::ptr;

use super::fault::{MAY_BE_MEANT, OTHERS_PASS, UNSAID};
use super::judge::Fate;
use super::{Case, Fault, Flaw, Goal, Judge, Plan, Requirement, Slip};
use super::{allow_list, is_aimed, optional, policy};
use crate::capture::{Captured, if_captured};
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{docker, kube_proxy};
use crate::ruleset::Place;
use crate::walk::{Cause, HostChange, Leg};

/// How many faults in a row one connection is followed past.
const MOST_ROUNDS: usize = 6;
const MOST_DENIALS: usize = 1000;

pub struct Assessment<'r, 'a> {
    /// One for each group of connections that die alike.
    pub faults: Vec<(&'r Requirement<'a>, Fault<'a>)>,
    /// The drops that look meant, each with the first connection that meets it.
    pub denials: Vec<Denial<'r, 'a>>,
    /// The requirements whose fate cannot be told, and why.
    pub unknown: Vec<(&'r Requirement<'a>, String)>,
    /// The same for the optional ones, once for each reason.
    pub doubts: Vec<(&'r Requirement<'a>, String)>,
    /// The requirements of which some connection passes.
    carried: Vec<&'r Requirement<'a>>,
    pub walked_connections: usize,
    pub denied_connections: usize,
    /// How many requirements were left when the limit on work was reached.
    pub unwalked: usize,
    /// The same for the optional ones.
    pub unwalked_optional: usize,
    /// It looks for slips, within an allowance of its own.
    proofreader: Judge<'a>,
}

pub struct Denial<'r, 'a> {
    pub requirement: &'r Requirement<'a>,
    pub reason: String,
    pub is_optional: bool,
    /// A network policy or an engine's isolation gives it, and no rule of an operator's.
    pub is_owners: bool,
}

impl<'r, 'a> Assessment<'r, 'a> {
    pub fn of(judge: &Judge<'a>, plan: &'r Plan<'a>) -> Captured<Self> {
        let mut assessment = Self {
            faults: Vec::new(),
            denials: Vec::new(),
            unknown: Vec::new(),
            doubts: Vec::new(),
            carried: Vec::new(),
            walked_connections: 0,
            denied_connections: 0,
            unwalked: 0,
            unwalked_optional: 0,
            proofreader: judge.aside(),
        };
        for requirement in &plan.requirements {
            if assessment.is_needed(requirement) {
                assessment.assess(&judge.for_goal(requirement.goal), requirement)?;
            }
        }
        assessment.excuse_chosen_ports();
        let aside = judge.aside();
        for requirement in &plan.optional {
            let judge = aside.for_goal(requirement.goal);
            let is_walked = !judge.is_exhausted()
                && if_captured(assessment.assess_optional(&judge, requirement))?.is_some();
            assessment.unwalked_optional += usize::from(!is_walked);
        }
        // What is certain comes first.
        assessment.faults.sort_by_key(|(_, fault)| fault.doubt.is_some());
        Ok(assessment)
    }

    /// A pod or a container of Docker's that is kept from the outside needs no name server there either.
    fn is_needed(&self, requirement: &Requirement) -> bool {
        let is_way_out = |other: &&Requirement| {
            other.goal == Goal::Outside
                && other.family == requirement.family
                && ptr::eq(other.network, requirement.network)
        };
        requirement.goal != Goal::EngineDns
            || requirement.network.kind == NetworkKind::Podman
            || self.carried.iter().any(is_way_out)
    }

    fn assess(&mut self, judge: &Judge<'a>, requirement: &'r Requirement<'a>) -> Captured<()> {
        let mut fates = Vec::new();
        for case in &requirement.cases {
            if judge.is_exhausted() {
                self.unwalked += 1;
                break;
            }
            fates.extend(judge.fates(requirement, case)?.into_iter().map(|fate| (case, fate)));
        }
        self.walked_connections += fates.len();
        let some_pass = fates.iter().any(|(_, fate)| match fate {
            Fate::Denied(_, walk) => walk.leg() == Leg::Reply,
            fate => matches!(fate, Fate::Carried),
        });
        if fates.iter().any(|(_, fate)| matches!(fate, Fate::Carried)) {
            self.carried.push(requirement);
        }

        let mut found = Vec::new();
        let mut fixes = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let dead = self.sift(&judge.with(&fixes), requirement, fates, some_pass)?;
            let mut blocked = Vec::new();
            for (case, fault) in dead {
                let fix = as_if_fixed(&fault);
                fixes.extend(fix);
                blocked.extend(fix.and(Some(case)));
                found.push((fault, fix.and(Some(fixes.len()))));
            }
            fates = Vec::new();
            let fixed = judge.with(&fixes);
            for case in blocked {
                let again = fixed.fates(requirement, case)?.into_iter();
                let still_dead = again.filter(|fate| matches!(fate, Fate::Dead(_)));
                fates.extend(still_dead.map(|fate| (case, fate)));
            }
        }
        for (mut fault, own_number) in found {
            let others = (1..).zip(&fixes).filter(|&(number, _)| Some(number) != own_number);
            fault.other_fixes = others.map(|(_, &fix)| fix).collect();
            self.add(requirement, fault);
        }
        Ok(())
    }

    fn assess_optional(
        &mut self,
        judge: &Judge<'a>,
        requirement: &'r Requirement<'a>,
    ) -> Captured<()> {
        for case in &requirement.cases {
            for fate in judge.fates(requirement, case)? {
                self.walked_connections += 1;
                let (mut fault, is_meant) = match fate {
                    Fate::Carried => continue,
                    Fate::Unknown(walk) => {
                        let is_new = self.doubts.iter().all(|(_, reason)| *reason != walk.reason);
                        self.doubts.extend(is_new.then_some((requirement, walk.reason)));
                        continue;
                    }
                    Fate::Denied(sample, walk) => (Fault::new(Flaw::Dropped, &sample, walk), true),
                    Fate::Dead(fault) => (fault, false),
                };
                fault.is_optional = true;
                if self.faults.iter().any(|(_, known)| known.is_like(&fault)) {
                    continue;
                }
                if !is_meant && optional::is_fault(judge, requirement, &fault)? {
                    fault.doubt = fault.usual_doubt(judge, requirement).or(Some(UNSAID));
                    self.faults.push((requirement, fault));
                } else if matches!(fault.walk.cause, Cause::Rule | Cause::NullRoute) {
                    self.deny(requirement, fault);
                }
            }
        }
        Ok(())
    }

    /// Records the fates that are no fault. Returns one of each group of the others, with its case.
    fn sift<'c>(
        &mut self,
        judge: &Judge<'a>,
        requirement: &'r Requirement<'a>,
        fates: Vec<(&'c Case<'a>, Fate<'a>)>,
        some_pass: bool,
    ) -> Captured<Vec<(&'c Case<'a>, Fault<'a>)>> {
        let mut faults = Vec::<(&Case, Fault)>::new();
        let mut by_allow_list = Vec::<Fault>::new();
        for (case, fate) in fates {
            let mut fault = match fate {
                Fate::Carried => continue,
                Fate::Unknown(walk) => {
                    if self.unknown.last().is_none_or(|(last, _)| !ptr::eq(*last, requirement)) {
                        self.unknown.push((requirement, walk.reason));
                    }
                    continue;
                }
                // Nobody means a service to fail for a share of its connections.
                Fate::Denied(sample, walk)
                    if case.is_for_each_endpoint
                        && some_pass
                        && !policy::is_owners_policy(judge, requirement, &walk) =>
                {
                    Fault { doubt: Some(OTHERS_PASS), ..Fault::new(Flaw::Dropped, &sample, walk) }
                }
                Fate::Denied(sample, walk) => {
                    self.deny(requirement, Fault::new(Flaw::Dropped, &sample, walk));
                    continue;
                }
                Fate::Dead(fault) => fault,
            };
            if faults.iter().any(|(_, known)| known.is_like(&fault)) {
                continue;
            }
            // A rule that stops some members and not others tells them apart. Engines' users do that.
            let has_members = !case.is_for_each_endpoint && requirement.goal != Goal::LoopbackPort;
            let is_selective = some_pass && has_members && fault.dropped_by().is_some();
            let is_by_choice = is_selective && requirement.network.kind != NetworkKind::Pods;
            if is_by_choice
                || by_allow_list.iter().any(|known| known.is_like(&fault))
                || policy::is_denied_anyway(judge, requirement, &fault)
            {
                self.deny(requirement, fault);
                continue;
            }
            if allow_list::admits_others(judge, requirement, &fault)? {
                by_allow_list.push(fault.clone());
                self.deny(requirement, fault);
                continue;
            }
            let may_be_meant = is_selective && (is_aimed(&fault.walk) || !requirement.is_vital());
            let doubt = fault.usual_doubt(judge, requirement).or(fault.doubt);
            fault.doubt = doubt.or(may_be_meant.then_some(OTHERS_PASS));
            fault.is_selective = is_selective;
            fault.slip = Slip::of(&self.proofreader, requirement, &fault);
            faults.push((case, fault));
        }
        Ok(faults)
    }

    /// Records a drop that looks meant, unless there is a sign that it is not.
    fn deny(&mut self, requirement: &'r Requirement<'a>, mut fault: Fault<'a>) {
        fault.slip = fault.slip.take().or_else(|| Slip::of(&self.proofreader, requirement, &fault));
        if fault.slip.is_some() {
            return self
                .add(requirement, Fault { doubt: Some(UNSAID), is_optional: true, ..fault });
        }
        self.denied_connections += usize::from(!fault.is_optional) * (1 + fault.alike);
        let is_known = |known: &Denial| known.reason == fault.walk.reason;
        if self.denials.len() < MOST_DENIALS && !self.denials.iter().any(is_known) {
            self.denials.push(Denial {
                requirement,
                is_optional: fault.is_optional,
                is_owners: policy::is_owners_policy(&self.proofreader, requirement, &fault.walk),
                reason: fault.walk.reason,
            });
        }
    }

    /// Ports or services that die alike are reported once.
    fn add(&mut self, requirement: &'r Requirement<'a>, fault: Fault<'a>) {
        let is_same_kind = |other: &Requirement| {
            let is_sibling = other.goal == requirement.goal && other.family == requirement.family;
            ptr::eq(other, requirement) || is_sibling && requirement.goal.is_one_of_many()
        };
        let mut faults = self.faults.iter_mut();
        match faults.find(|(other, known)| is_same_kind(other) && known.is_like(&fault)) {
            Some((other, known)) => known.alike += usize::from(!ptr::eq(*other, requirement)),
            None => self.faults.push((requirement, fault)),
        }
    }

    /// An operator whose firewall admits some ports or services has chosen what else may pass.
    fn excuse_chosen_ports(&mut self) {
        for (requirement, mut fault) in std::mem::take(&mut self.faults) {
            // Each family has a firewall of its own.
            let admits = |goal| {
                self.carried
                    .iter()
                    .any(|other| other.goal == goal && other.family == requirement.family)
            };
            let drop = fault.dropped_by().filter(|_| fault.walk.leg() == Leg::Request);
            let is_other_firewall = |drop: Place| {
                requirement.goal == Goal::Published && !docker::has_ports_chain(drop.table)
            };
            let is_chosen = drop.is_some_and(|drop| match requirement.goal {
                Goal::Published => {
                    admits(Goal::Published)
                        && is_other_firewall(drop)
                        && policy::chooses_servers(&self.proofreader, &fault.walk)
                }
                Goal::NodePort => {
                    admits(Goal::NodePort) && !kube_proxy::OWNER.has_chains_in(drop.table)
                }
                _ => false,
            });
            let may_be_chosen = drop.is_some_and(|drop| {
                admits(Goal::Published)
                    && (docker::is_user_chain(drop.chain) || is_other_firewall(drop))
                    || admits(Goal::Service) && requirement.goal == Goal::Service
            });
            if is_chosen {
                self.deny(requirement, fault);
            } else {
                fault.doubt = fault.doubt.or(may_be_chosen.then_some(MAY_BE_MEANT));
                self.faults.push((requirement, fault));
            }
        }
    }
}

/// What the remedy for a drop does. It takes away a rule that singles the connection out, and admits
/// the connection ahead of any other.
fn as_if_fixed<'a>(fault: &Fault<'a>) -> Option<HostChange<'a>> {
    let place = fault.dropped_by()?;
    let is_removed = docker::is_user_chain(place.chain)
        || is_aimed(&fault.walk) && !docker::is_ports_chain(place.chain);
    Some(if is_removed { HostChange::Skip(place) } else { HostChange::Accept(place) })
}
