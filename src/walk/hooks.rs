//! One netfilter hook: the base chains of every table, conntrack and NAT, in order of priority.

use super::{Path, Run, Stop};
use crate::ruleset::hook::{FORWARD, INGRESS, OUTPUT, PREROUTING};
use crate::ruleset::{BaseChainType, End, Interface, Place, nat_priority};

#[derive(Clone, Copy)]
enum Stage<'a> {
    Chain(Place<'a>),
    Conntrack,
    /// All nat chains run here, whatever their own priorities, which only order them among themselves.
    Nat,
}

impl<'a> Run<'_, 'a> {
    /// The paths that the hook lets pass.
    pub fn hook(&mut self, hook: u32, paths: Vec<Path>) -> Vec<Path> {
        let Some(first) = paths.first() else { return paths };
        let mut stages = self.base_chains(hook, first, false);
        if matches!(hook, PREROUTING | OUTPUT) {
            stages.push((libc::NF_IP_PRI_CONNTRACK, Stage::Conntrack));
        }
        if hook != FORWARD {
            stages.push((nat_priority(hook), Stage::Nat));
        }
        self.hook = Some(hook);
        let paths = self.in_order(stages, paths);
        self.hook = None;
        paths
    }

    /// The hook's chains that can do something: either its nat chains, or all the others.
    fn base_chains(&self, hook: u32, path: &Path, is_nat: bool) -> Vec<(i32, Stage<'a>)> {
        let acts = |&&base: &&Place<'a>| {
            base.chain.hook == Some(hook)
                && base.table.sees(path.packet.family())
                && (base.chain.chain_type == BaseChainType::Nat) == is_nat
                && (base.chain.policy_is_drop || self.walker.rules(base) != Ok(&[]))
        };
        let bases = self.walker.bases.iter().filter(acts);
        bases.map(|&base| (base.chain.priority, Stage::Chain(base))).collect()
    }

    /// Stages of equal priority run in the reverse of the order in which they were registered,
    /// which no dump shows. So each gets a turn at being first, with the others in both orders.
    fn in_order(&mut self, mut stages: Vec<(i32, Stage<'a>)>, mut paths: Vec<Path>) -> Vec<Path> {
        while let Some(next) = stages.iter().map(|&(priority, _)| priority).min() {
            let tied: Vec<_>;
            (tied, stages) = stages.into_iter().partition(|&(priority, _)| priority == next);
            let (before, count) = (std::mem::take(&mut paths), tied.len());
            for turn in 0..if count > 2 { 2 * count } else { count } {
                let mut order: Vec<_> = tied.iter().map(|&(_, stage)| stage).collect();
                order.rotate_left(turn % count);
                if turn >= count {
                    order[1..].reverse();
                }
                let mut open = before.clone();
                for path in open.iter_mut().filter(|_| turn > 0) {
                    let names = order.iter().map(Stage::name).collect::<Vec<_>>().join(" and ");
                    let doubt = "which share a priority, is not known";
                    self.assume(path, None, format!("the order of {names}, {doubt}"));
                }
                for stage in order {
                    open = if open.is_empty() { open } else { self.stage(stage, open) };
                }
                open.into_iter().for_each(|path| self.merge(&mut paths, path));
            }
        }
        paths
    }

    fn stage(&mut self, stage: Stage<'a>, mut paths: Vec<Path>) -> Vec<Path> {
        let hook = self.hook.unwrap_or(PREROUTING);
        let end = if matches!(hook, PREROUTING | OUTPUT) { End::Destination } else { End::Source };
        match stage {
            Stage::Conntrack => paths.iter_mut().for_each(|path| path.packet.track()),
            Stage::Nat => return self.nat(hook, end, paths),
            // Only a connection's first packet meets them, until one has translated it.
            Stage::Chain(base) if base.chain.chain_type == BaseChainType::Nat => {
                let unbound: Vec<_>;
                (unbound, paths) = paths.into_iter().partition(|path| path.packet.is_unbound(end));
                if !unbound.is_empty() {
                    paths.extend(self.base_chain(base, unbound));
                }
            }
            Stage::Chain(base)
                if hook == OUTPUT && base.chain.chain_type == BaseChainType::Route =>
            {
                for path in std::mem::take(&mut paths) {
                    let mark = path.packet.mark;
                    for mut path in self.base_chain(base, vec![path]) {
                        path.packet.needs_route |= path.packet.mark != mark;
                        self.merge(&mut paths, path);
                    }
                }
            }
            Stage::Chain(base) => return self.base_chain(base, paths),
        }
        paths
    }

    fn nat(&mut self, hook: u32, end: End, mut paths: Vec<Path>) -> Vec<Path> {
        if let Some(path) = paths.iter().find(|path| path.packet.is_unbound(end)) {
            let chains = self.base_chains(hook, path, true);
            self.is_in_nat = true;
            paths = self.in_order(chains, paths);
            self.is_in_nat = false;
        }
        self.each(paths, |run, path| {
            let (from, to) = (path.packet.ends[end as usize], path.packet.translated(end));
            if path.packet.is_unbound(end) {
                path.packet.bind(end, from);
            }
            if from != to {
                path.packet.ends[end as usize] = to;
                path.packet.needs_route |= end == End::Destination;
                let end = if end == End::Source { "source" } else { "destination" };
                run.record(path, None, format!("the {end} {from} becomes {to}"));
            }
            Ok(())
        })
    }

    /// Chains of the netdev and bridge families, and ingress chains, see a packet on devices that
    /// the walker does not follow. If one of them may drop or mark it, the verdict is unknown.
    pub fn below_ip(&mut self, path: &Path, interface: &'a Interface) {
        self.below_ip = Some(interface);
        let applies = |base: &&Place| match base.table.family.into() {
            libc::NFPROTO_BRIDGE => interface.is_bridge(),
            family => family == libc::NFPROTO_NETDEV || base.chain.hook == Some(INGRESS),
        };
        for &base in self.walker.bases.iter().filter(applies) {
            let (mut copy, name) = (path.clone(), base.chain_name());
            let doubt = format!("{name} may see it, and its devices are not modelled");
            self.assume(&mut copy, None, doubt);
            let passed = self.base_chain(base, vec![copy]).into_iter();
            for after in passed.filter(|after| after.packet != path.packet) {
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
