//! One netfilter hook: the base chains of every table, conntrack and NAT, in order of priority.

use super::{Branch, Cause, Run, Stop};
use crate::ruleset::hook::{FORWARD, INGRESS, OUTPUT, PREROUTING};
use crate::ruleset::{BaseChainType, End, Interface, Place, nat_end, nat_priority};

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

    /// Stages of equal priority run in the reverse of the order in which they were registered,
    /// which no dump shows. So each gets a turn at being first, with the others in both orders.
    fn in_order(
        &mut self,
        mut stages: Vec<(i32, Stage<'a>)>,
        mut branches: Vec<Branch>,
    ) -> Vec<Branch> {
        while let Some(next) = stages.iter().map(|&(priority, _)| priority).min() {
            let mut tied = stages.clone();
            tied.retain(|&(priority, _)| priority == next);
            stages.retain(|&(priority, _)| priority != next);
            let before = std::mem::take(&mut branches);
            let count = tied.len();
            for turn in 0..if count > 2 { 2 * count } else { count } {
                let mut order: Vec<_> = tied.iter().map(|&(_, stage)| stage).collect();
                order.rotate_left(turn % count);
                if turn >= count {
                    order[1..].reverse();
                }
                let mut open = before.clone();
                for branch in open.iter_mut().filter(|_| turn > 0) {
                    let names = order.iter().map(Stage::name).collect::<Vec<_>>().join(" and ");
                    let doubt = "which share a priority, is not known";
                    self.assume(
                        branch,
                        None,
                        Cause::Order,
                        format!("the order of {names}, {doubt}"),
                    );
                }
                for stage in order {
                    open = if open.is_empty() { open } else { self.stage(stage, open) };
                }
                open.into_iter().for_each(|branch| self.merge(&mut branches, branch));
            }
        }
        branches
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

    /// Chains of the netdev and bridge families, and ingress chains, see a packet on devices that
    /// the walker does not follow. If one of them may drop or mark it, the verdict is unknown.
    pub fn below_ip(&mut self, branch: &Branch, interface: &'a Interface) {
        self.below_ip = Some(interface);
        let applies = |base: &&Place| match base.table.family.into() {
            libc::NFPROTO_BRIDGE => interface.is_bridge(),
            family => family == libc::NFPROTO_NETDEV || base.chain.hook == Some(INGRESS),
        };
        for &base in self.walker.bases.iter().filter(applies) {
            let mut copy = branch.clone();
            let name = base.chain_name();
            let doubt = format!("{name} may see it, and its devices are not modelled");
            self.assume(&mut copy, None, Cause::NotModelled, doubt);
            let passed = self.base_chain(base, vec![copy]).into_iter();
            for after in passed.filter(|after| after.packet != branch.packet) {
                self.end(after, Stop::unknown(format!("{name} may change it")));
            }
        }
        self.below_ip = None;
    }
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
