//! One netfilter hook: the base chains of every table, conntrack and NAT, in order of priority.

use super::{Branch, Cause, Run};
use crate::ruleset::hook::{FORWARD, OUTPUT, PREROUTING};
use crate::ruleset::{BaseChainType, End, Place, nat_end, nat_priority};

#[derive(Clone, Copy)]
enum Stage<'a> {
    Chain(Place<'a>),
    Conntrack,
    /// All nat chains run here, whatever their own priorities, which only order them among themselves.
    Nat,
}

impl<'a> Run<'_, 'a> {
    /// The branches that the hook lets pass.
    pub fn hook(&mut self, hook: u32, branches: Vec<Branch>) -> Vec<Branch> {
        let Some(first) = branches.first() else { return branches };
        let mut stages = self.base_chains(hook, first, false);
        if matches!(hook, PREROUTING | OUTPUT) {
            stages.push((libc::NF_IP_PRI_CONNTRACK, Stage::Conntrack));
        }
        if hook != FORWARD {
            stages.push((nat_priority(hook), Stage::Nat));
        }
        self.hook = Some(hook);
        let branches = self.in_order(stages, branches);
        self.hook = None;
        branches
    }

    /// The hook's chains that can do something: either its nat chains, or all the others.
    fn base_chains(&self, hook: u32, branch: &Branch, is_nat: bool) -> Vec<(i32, Stage<'a>)> {
        let acts = |&&base: &&Place<'a>| {
            base.chain.hook == Some(hook)
                && base.table.sees(branch.packet.family())
                && (base.chain.chain_type == BaseChainType::Nat) == is_nat
                && (base.chain.policy_is_drop || self.walker.rules(base) != Ok(&[]))
        };
        let bases = self.walker.bases.iter().filter(acts);
        bases.map(|&base| (base.chain.priority, Stage::Chain(base))).collect()
    }

    fn in_order(
        &mut self,
        mut stages: Vec<(i32, Stage<'a>)>,
        mut branches: Vec<Branch>,
    ) -> Vec<Branch> {
        stages.sort_by_key(|&(priority, _)| priority);
        for tied in stages.chunk_by(|one, other| one.0 == other.0) {
            let tied = Vec::from_iter(tied.iter().map(|&(_, stage)| stage));
            branches = self.in_any_order(&tied, &branches);
        }
        branches
    }

    /// Stages of equal priority run in the reverse of the order in which they were registered, which no
    /// dump shows. So each gets a turn at being first. If one then changes a packet, every order is tried.
    fn in_any_order(&mut self, tied: &[Stage<'a>], before: &[Branch]) -> Vec<Branch> {
        let is_new = |branch: &Branch| before.iter().all(|old| old.packet != branch.packet);
        let mut after = Vec::new();
        let mut has_changed = false;
        for turn in 0..(1..=tied.len()).fold(1, usize::saturating_mul) {
            if before.is_empty() || turn >= tied.len() && !has_changed {
                break;
            }
            let order = nth_order(tied, turn);
            let mut open = before.to_vec();
            if turn > 0 {
                if let Err(stop) = self.require_budget() {
                    open.into_iter().for_each(|branch| self.end(branch, stop.clone()));
                    return Vec::new();
                }
                let names = order.iter().map(Stage::name).collect::<Vec<_>>().join(" and ");
                let doubt = format!("the order of {names}, which share a priority, is not known");
                for branch in &mut open {
                    // The text is kept, so the budget must bound it too.
                    self.work += doubt.len();
                    self.assume(branch, None, Cause::Order, doubt.clone());
                }
            }
            for stage in order {
                open = if open.is_empty() { open } else { self.stage(stage, open) };
                has_changed |= tied.len() > 1 && open.iter().any(is_new);
            }
            open.into_iter().for_each(|branch| self.merge(&mut after, branch));
        }
        after
    }

    fn stage(&mut self, stage: Stage<'a>, mut branches: Vec<Branch>) -> Vec<Branch> {
        let hook = self.hook.unwrap_or(PREROUTING);
        let end = nat_end(hook);
        match stage {
            Stage::Conntrack => branches.iter_mut().for_each(|branch| branch.packet.track()),
            Stage::Nat => return self.nat(hook, end, branches),
            // Only a connection's first packet meets them, until one has translated it.
            Stage::Chain(base) if base.chain.chain_type == BaseChainType::Nat => {
                let unbound: Vec<_>;
                (unbound, branches) =
                    branches.into_iter().partition(|branch| branch.packet.is_unbound(end));
                if !unbound.is_empty() {
                    branches.extend(self.base_chain(base, unbound));
                }
            }
            Stage::Chain(base)
                if hook == OUTPUT && base.chain.chain_type == BaseChainType::Route =>
            {
                for branch in std::mem::take(&mut branches) {
                    let routed_by = |branch: &Branch| (branch.packet.mark, branch.packet.tos);
                    let before = routed_by(&branch);
                    for mut branch in self.base_chain(base, vec![branch]) {
                        branch.packet.needs_route |= routed_by(&branch) != before;
                        self.merge(&mut branches, branch);
                    }
                }
            }
            Stage::Chain(base) => return self.base_chain(base, branches),
        }
        branches
    }

    fn nat(&mut self, hook: u32, end: End, mut branches: Vec<Branch>) -> Vec<Branch> {
        if let Some(branch) = branches.iter().find(|branch| branch.packet.is_unbound(end)) {
            let chains = self.base_chains(hook, branch, true);
            self.is_in_nat = true;
            branches = self.in_order(chains, branches);
            self.is_in_nat = false;
        }
        self.each(branches, |run, branch| {
            let from = branch.packet.ends[end as usize];
            let to = branch.packet.translated(end);
            if branch.packet.is_unbound(end) {
                branch.packet.bind(end, from);
            }
            if from != to {
                branch.packet.ends[end as usize] = to;
                branch.packet.needs_route |= end == End::Destination;
                let end = if end == End::Source { "source" } else { "destination" };
                run.record(branch, None, format!("the {end} {from} becomes {to}"));
            }
            Ok(())
        })
    }
}

/// Each `number` below the count of all orders gives another. The first few each begin with another stage.
fn nth_order<'a>(stages: &[Stage<'a>], mut number: usize) -> Vec<Stage<'a>> {
    let mut order = stages.to_vec();
    for place in 0..order.len() {
        let left = order.len() - place;
        order[place..=place + number % left].rotate_right(1);
        number /= left;
    }
    order
}

impl Stage<'_> {
    fn name(&self) -> String {
        match self {
            Self::Chain(base) => base.chain_name(),
            Self::Conntrack => "conntrack".into(),
            Self::Nat => "NAT".into(),
        }
    }
}
