//! One netfilter hook: the base chains of every table, conntrack and NAT, in order of priority.

use super::{Path, Run, Stop};
use crate::doctor::snapshot::legacy::nat_priority;
use crate::doctor::snapshot::{Chain, End, FORWARD_HOOK, TableRules};
use crate::model::text;
use crate::netfilter::nft::wire::ChainType;

pub const PREROUTING: u32 = libc::NF_INET_PRE_ROUTING as u32;
pub const INPUT: u32 = libc::NF_INET_LOCAL_IN as u32;
pub const OUTPUT: u32 = libc::NF_INET_LOCAL_OUT as u32;
pub const POSTROUTING: u32 = libc::NF_INET_POST_ROUTING as u32;
const INGRESS: u32 = 5;

#[derive(Clone, Copy)]
enum Stage<'a> {
    Chain(&'a TableRules, &'a Chain),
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
        if hook != FORWARD_HOOK {
            stages.push((nat_priority(hook), Stage::Nat));
        }
        self.hook = Some(hook);
        let paths = self.in_order(stages, paths);
        self.hook = None;
        paths
    }

    /// The hook's chains that can do something: either its nat chains, or all the others.
    fn base_chains(&self, hook: u32, path: &Path, is_nat: bool) -> Vec<(i32, Stage<'a>)> {
        let mut stages = Vec::new();
        for &(table, chain) in &self.walker.bases {
            let is_here = chain.hook == Some(hook) && table.sees(path.packet.family());
            let is_idle = || {
                !chain.policy_is_drop && self.walker.rules(table, chain).is_ok_and(<[_]>::is_empty)
            };
            if is_here && (chain.chain_type == ChainType::Nat) == is_nat && !is_idle() {
                stages.push((chain.priority, Stage::Chain(table, chain)));
            }
        }
        stages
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
                    let doubt =
                        format!("the order of {names}, which share a priority, is not known");
                    self.assume(path, None, doubt);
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
            Stage::Chain(table, chain) if chain.chain_type == ChainType::Nat => {
                let unbound: Vec<_>;
                (unbound, paths) = paths.into_iter().partition(|path| path.packet.is_unbound(end));
                if !unbound.is_empty() {
                    paths.extend(self.base_chain(table, chain, unbound));
                }
            }
            Stage::Chain(table, chain)
                if hook == OUTPUT && chain.chain_type == ChainType::Route =>
            {
                for path in std::mem::take(&mut paths) {
                    let mark = path.packet.mark;
                    for mut path in self.base_chain(table, chain, vec![path]) {
                        path.packet.needs_route |= path.packet.mark != mark;
                        self.merge(&mut paths, path);
                    }
                }
            }
            Stage::Chain(table, chain) => return self.base_chain(table, chain, paths),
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
    pub fn below_ip(&mut self, path: &Path, is_on_bridge: bool) {
        self.is_below_ip = true;
        for &(table, chain) in &self.walker.bases {
            let applies = match table.family.into() {
                libc::NFPROTO_BRIDGE => is_on_bridge,
                family => family == libc::NFPROTO_NETDEV || chain.hook == Some(INGRESS),
            };
            if applies {
                let mut copy = path.clone();
                let name = Stage::Chain(table, chain).name();
                let doubt = format!("{name} may see it, and its devices are not modelled");
                self.assume(&mut copy, None, doubt);
                for after in self.base_chain(table, chain, vec![copy]) {
                    if after.packet != path.packet {
                        self.end(after, Stop::unknown(format!("{name} may change it")));
                    }
                }
            }
        }
        self.is_below_ip = false;
    }
}

impl Stage<'_> {
    fn name(&self) -> String {
        match self {
            Self::Chain(table, chain) => {
                format!("{} in {table} ({})", text::printable(&chain.name), table.backend)
            }
            Self::Conntrack => "conntrack".into(),
            Self::Nat => "NAT".into(),
        }
    }
}
