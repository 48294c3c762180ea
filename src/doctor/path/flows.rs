//! The connections that a network's members need, and whether all of one kind are dropped.

use super::packet::{Packet, Side, Values};
use super::walk::{Stop, Walker};
use crate::doctor::networks::{Kind, Network};
use crate::doctor::node::Node;
use crate::doctor::owners;
use crate::doctor::snapshot::interfaces::Interface;
use crate::model::tables::Family;
use crate::netfilter::Probed;

/// Members are followed in at most this many groups, so that the time does not grow with them.
const MOST_GROUPS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Outside,
    /// Another member of the same network.
    Neighbour,
    /// A pod on another node, through an overlay.
    Overlay,
}

/// The connections from one network to one kind of destination.
pub struct Flow<'a> {
    pub network: &'a Network,
    pub family: Family,
    pub goal: Goal,
    /// The interfaces that they leave by. Empty for `Neighbour`.
    pub exits: Vec<&'a Interface>,
    pub from: Side,
    pub to: Side,
    /// The network has no other flow.
    is_alone: bool,
}

/// The flows of a network, in a family that it has routes for.
pub fn of<'a>(node: &'a Node, network: &'a Network, family: Family) -> Probed<Vec<Flow<'a>>> {
    let members = network.routed(family);
    if members.is_empty() {
        return Ok(Vec::new());
    }
    let from = Side::new(&members, family);
    let flow = |goal, exits, to| Flow {
        network,
        family,
        goal,
        exits,
        from: from.clone(),
        to,
        is_alone: false,
    };
    let mut flows = Vec::new();

    let uplinks = node.uplinks(family)?;
    if !uplinks.is_empty() {
        let mut to = Side::new(&uplinks, family);
        if uplinks.iter().any(|uplink| uplink.has_default_route(family)) {
            let is_inner =
                |one: &&Interface| uplinks.iter().all(|uplink| uplink.index != one.index);
            let inner =
                node.interfaces()?.iter().filter(is_inner).flat_map(|one| one.routes(family));
            to.addresses = Values::except(inner.map(|route| route.destination).collect());
        }
        flows.push(flow(Goal::Outside, uplinks, to));
    }
    // Docker's containers may be kept from each other by design, so that counts only as a last resort.
    let needs_neighbours = network.kind == Kind::Pods || flows.is_empty();
    let is_filtered = network.bridge().map_or(Ok(true), |bridge| node.filters(bridge, family))?;
    if needs_neighbours && is_filtered && network.size > 1 && !network.may_bypass {
        flows.push(flow(Goal::Neighbour, Vec::new(), from.clone()));
    }
    let is_overlay = |one: &&Interface| owners::is_overlay(&one.name) && one.is_routed(family);
    let overlays: Vec<_> = node.interfaces()?.iter().filter(is_overlay).collect();
    if network.kind == Kind::Pods && !overlays.is_empty() {
        let to = Side::new(&overlays, family);
        flows.push(flow(Goal::Overlay, overlays, to));
    }
    if let [only] = &mut flows[..] {
        only.is_alone = true;
    }
    Ok(flows)
}

impl Flow<'_> {
    /// What drops the flow, if it is certain that no member gets a connection through.
    pub fn stop<'w>(&self, walker: &Walker<'w>) -> Option<Stop<'w>> {
        let whole = connection(walker, self.family, &self.from, &self.to, |_| true);
        let members = self.network.routed(self.family);
        if whole.is_some() || members.len() < 2 || self.network.may_bypass {
            return whole;
        }
        // Rules that name single members leave the whole undecided, so take the members in groups.
        let groups: Vec<_> = members.chunks(members.len().div_ceil(MOST_GROUPS)).collect();
        let sides: Vec<_> = groups.iter().map(|group| Side::new(group, self.family)).collect();
        // A rule that denies one pod also drops its replies to the others. With no other flow to show
        // that those others are well, that would pass for a rule against all of them.
        let counts: fn(&Stop) -> bool = match self.goal {
            Goal::Neighbour if self.is_alone => |stop| !stop.is_aimed,
            _ => |_| true,
        };
        let mut found: Option<Stop> = None;
        for (index, from) in sides.iter().enumerate() {
            let mut goals = vec![&self.to];
            if self.goal == Goal::Neighbour {
                goals = sides.iter().collect();
                if groups[index].len() == 1 {
                    goals.remove(index);
                }
            }
            for to in goals {
                let stop = connection(walker, self.family, from, to, counts)?;
                found = found.filter(|earlier| !earlier.is_aimed).or(Some(stop));
            }
        }
        found
    }

    /// How the summary ends "connections from cni0".
    pub fn describe_goal(&self) -> String {
        let exits = || crate::doctor::words::list(self.exits.iter().map(|exit| &*exit.name));
        match self.goal {
            Goal::Outside => format!("out of {}", exits()),
            Goal::Neighbour => "to each other".into(),
            Goal::Overlay => format!("to other nodes over {}", exits()),
        }
    }
}

/// What drops both TCP and UDP, on the way out or, if `counts` says so, on the way back.
pub fn connection<'w>(
    walker: &Walker<'w>,
    family: Family,
    from: &Side,
    to: &Side,
    counts: fn(&Stop) -> bool,
) -> Option<Stop<'w>> {
    let stop =
        |request| walker.stop(request).or_else(|| walker.stop(request.reply()).filter(counts));
    let [tcp, udp] = Packet::requests(family, from, to);
    stop(tcp).filter(|_| stop(udp).is_some())
}
