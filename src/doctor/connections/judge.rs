//! The fate of one connection: what its walk means for the pod or container that needs it.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use once_cell::unsync::OnceCell;

use super::{Case, Fault, Flaw, Goal, Requirement, limits, masquerade, policy};
use crate::capture::Captured;
use crate::doctor::Node;
use crate::doctor::networks::{self, NetworkKind};
use crate::doctor::owners::kube_proxy;
use crate::model::{Backend, Family};
use crate::ruleset::{Chain, Interface, Route, TableRules, hook, link_names};
use crate::walk::{Cause, Connection, HostChange, Leg, Verdict, Walk, Walker};

/// How many rules may be tried in all, which takes about a second. Thousands of published ports
/// would otherwise take time in the square of their number.
pub const MOST_WORK: usize = 30_000_000;
const MOST_WORK_ASIDE: usize = 3_000_000;
/// A walk takes as long as so many rules, even if it meets none.
pub(super) const WORK_OF_A_WALK: usize = 1000;
/// The daemons on a host run as root.
const ROOT: u32 = 0;

pub enum Fate<'a> {
    Carried,
    /// It is dropped on purpose.
    Denied(Connection<'a>, Walk<'a>),
    Unknown(Walk<'a>),
    Dead(Fault<'a>),
}

impl Fate<'_> {
    /// Of the fates of a case's samples, the one with the lowest rank stands. 0 settles it.
    fn rank(&self) -> u8 {
        match self {
            Self::Carried | Self::Dead(Fault { flaw: Flaw::NoMasquerade, .. }) => 0,
            // This request passed, so the rule is against its receiver and not against all.
            Self::Denied(_, walk) if walk.leg() == Leg::Reply => 0,
            Self::Unknown(_) => 1,
            Self::Dead(_) => 2,
            // One that is denied on purpose says nothing of the others.
            Self::Denied(..) => 3,
        }
    }
}

#[derive(Clone)]
pub struct Judge<'a> {
    pub node: &'a Node<'a>,
    pub walker: Walker<'a>,
    backend: Backend,
    /// kube-proxy's lists of services, where they act on nothing else.
    service_lists: Vec<&'a Chain>,
    /// How many rules have been tried, by this judge and by those made from it.
    work: Rc<Cell<usize>>,
    /// By family.
    masquerade_signs: Rc<[OnceCell<masquerade::Signs>; 2]>,
}

impl<'a> Judge<'a> {
    pub fn new(node: &'a Node<'a>) -> Captured<Self> {
        // Forwarding is taken to be on, since it has a check of its own.
        let mut walker = node.walker()?.with(&[HostChange::Forwarding]);
        walker.uid = Some(ROOT);
        walker.assumes_usual_packets = true;
        let tables = walker.tables.iter().copied();
        let service_lists = tables.filter_map(kube_proxy::plain_services_chain).collect();
        Ok(Self {
            node,
            walker,
            backend: node.backend()?,
            service_lists,
            work: Rc::default(),
            masquerade_signs: Rc::default(),
        })
    }

    /// A judge of the host as it would be after `changes`.
    pub fn with(&self, changes: &[HostChange<'a>]) -> Self {
        Self { walker: self.walker.clone().with(changes), ..self.clone() }
    }

    /// A judge that spends no work on the services' rules, if `goal` has nothing to do with those.
    pub fn for_goal(&self, goal: Goal) -> Self {
        use Goal::*;
        let is_unrelated = matches!(
            goal,
            Neighbour
                | Overlay
                | OtherNode
                | Outside
                | Kubelet
                | FromKubelet
                | Tunnel
                | HostToOutside
        );
        let lists = self.service_lists.iter().filter(|_| is_unrelated);
        self.with(&Vec::from_iter(lists.map(|&chain| HostChange::Without(chain))))
    }

    pub fn walk(&self, sample: &Connection) -> Walk<'a> {
        self.charge(self.walker.walk(sample))
    }

    fn charge(&self, walk: Walk<'a>) -> Walk<'a> {
        self.spend(walk.work + WORK_OF_A_WALK);
        walk
    }

    pub(super) fn spend(&self, rules: usize) {
        self.work.set(self.work.get() + rules);
    }

    /// A judge for what is only worth a look, with a smaller allowance of its own.
    pub fn aside(&self) -> Self {
        Self { work: Rc::new(Cell::new(MOST_WORK - MOST_WORK_ASIDE)), ..self.clone() }
    }

    pub fn is_exhausted(&self) -> bool {
        self.work.get() >= MOST_WORK
    }

    /// The link of the pod or container that has an address. An uplink may lead to a namespace too.
    pub(super) fn home(&self, address: IpAddr) -> Option<&'a Interface> {
        let networks = self.node.networks().unwrap_or_default();
        let is_members = |link: &&Interface| networks.iter().any(|one| one.has(link.index));
        self.walker.topology.homes(address).into_iter().find(is_members)
    }

    /// Whether a table is native or in the host's backend, and so not left over.
    pub fn is_live(&self, table: &TableRules) -> bool {
        table.backend == self.backend || table.iptables().is_none()
    }

    pub(super) fn masquerade_signs(&self, family: Family) -> Captured<&masquerade::Signs> {
        self.masquerade_signs[family as usize]
            .get_or_try_init(|| masquerade::Signs::of(self, family))
    }

    /// The fate of a case: one, or one for each endpoint of its service.
    pub(super) fn fates(
        &self,
        requirement: &Requirement<'a>,
        case: &Case<'a>,
    ) -> Captured<Vec<Fate<'a>>> {
        let is_outward = requirement.goal == Goal::Outside;
        let mut best = Vec::<(Option<SocketAddr>, Fate)>::new();
        for sample in &case.samples {
            for walk in self.walks(requirement, case, sample) {
                let endpoint = walk.translated[1].filter(|_| case.is_for_each_endpoint);
                let fate = self.fate(requirement, sample, walk)?;
                // Only the drop of a request can be meant for one port of the outside.
                if is_outward && matches!(&fate, Fate::Dead(fault) if !fault.is_refused()) {
                    return Ok(vec![fate]);
                }
                match best.iter_mut().find(|(known, _)| *known == endpoint) {
                    Some((_, known)) if fate.rank() < known.rank() => *known = fate,
                    Some(_) => {}
                    None => best.push((endpoint, fate)),
                }
            }
            if !is_outward && !best.is_empty() && best.iter().all(|(_, fate)| fate.rank() == 0) {
                break;
            }
        }
        // If another client has come as far as an endpoint, a drop before that is not about the service.
        let has_endpoint = best.iter().any(|(endpoint, _)| endpoint.is_some());
        best.retain(|(endpoint, fate)| {
            let is_drop =
                matches!(fate, Fate::Denied(..) | Fate::Dead(Fault { flaw: Flaw::Dropped, .. }));
            endpoint.is_some() || !has_endpoint || !is_drop
        });
        Ok(best.into_iter().map(|(_, fate)| fate).collect())
    }

    /// A pod's way to itself through a service counts for `Goal::Hairpin`, and nothing else does.
    fn walks(&self, requirement: &Requirement, case: &Case, sample: &Connection) -> Vec<Walk<'a>> {
        let has_several_gateways =
            || self.walker.route_to(sample.destination.ip()).is_some_and(|route| route.hops > 1);
        let takes_each_way = case.is_for_each_endpoint
            || requirement.goal == Goal::Outside && has_several_gateways();
        let mut walks = match takes_each_way {
            true => self.walker.walk_each(sample).into_iter().map(|one| self.charge(one)).collect(),
            false => vec![self.walk(sample)],
        };
        let client = sample.source.ip();
        let is_from_pod = sample.input.is_some_and(|link| requirement.network.has(link.index));
        let is_hairpin =
            |walk: &Walk| is_from_pod && walk.server(sample.destination).ip() == client;
        walks.retain(|walk| is_hairpin(walk) == (requirement.goal == Goal::Hairpin));
        walks
    }

    fn fate(
        &self,
        requirement: &Requirement<'a>,
        sample: &Connection<'a>,
        walk: Walk<'a>,
    ) -> Captured<Fate<'a>> {
        let dead = |flaw, walk| Ok(Fate::Dead(Fault::new(flaw, sample, walk)));
        if requirement.network.kind == NetworkKind::Guests {
            let is_cut_off =
                walk.cause == Cause::Rule && policy::overlooks(self, requirement, &walk);
            return match walk.verdict {
                _ if is_cut_off => dead(Flaw::Dropped, walk),
                Verdict::Unknown => Ok(Fate::Unknown(walk)),
                _ => Ok(Fate::Carried),
            };
        }
        if matches!(requirement.goal, Goal::PublishedBesideVpn | Goal::OtherEntrance) {
            return match flaw_beside_vpn(sample, &walk) {
                Some(flaw) => dead(flaw, walk),
                None => Ok(Fate::Carried),
            };
        }
        if let Some(port) = self.dead_proxy(sample, &walk)? {
            return dead(Flaw::NoProxy(port), walk);
        }
        match (walk.verdict, walk.cause) {
            (Verdict::Unknown, Cause::Arp) if self.is_peer_down(requirement, sample, &walk) => {
                return Ok(Fate::Carried);
            }
            (Verdict::Unknown, cause) if cause.is_risk() => {
                return dead(Flaw::AtRisk, walk);
            }
            (Verdict::Unknown, Cause::Rate) => {
                return match limits::reached_by(self, sample, &walk) {
                    Some(over) => dead(Flaw::OverLimit, over),
                    None => Ok(Fate::Unknown(walk)),
                };
            }
            (Verdict::Unknown, _) => return Ok(Fate::Unknown(walk)),
            _ => {}
        }
        if let Some(flaw) = self.flaw_in_translation(requirement, sample, &walk)? {
            return dead(flaw, walk);
        }
        // Without its translation a published port goes to Docker's proxy. A closed INPUT is a policy.
        let goes_to_proxy = requirement.goal == Goal::Published
            && walk.translated[1].is_none()
            && walk.hook() != Some(hook::PREROUTING);
        let is_fault = match walk.cause {
            _ if goes_to_proxy => false,
            Cause::Rule if policy::is_meant(self, requirement, &walk) => {
                return Ok(Fate::Denied(*sample, walk));
            }
            Cause::Rule => true,
            // BPF routes and translates in its own way.
            _ if requirement.network.may_bypass => false,
            // `bridge-netfilter` reports the replies that pass no hook.
            Cause::Untranslated if walk.links[0] == walk.links[1] => false,
            Cause::NoCarrier => self.is_lasting_outage(requirement, sample, &walk)?,
            _ => walk.verdict == Verdict::Drop,
        };
        if is_fault { dead(Flaw::Dropped, walk) } else { Ok(Fate::Carried) }
    }

    /// Whether the gateway that does not answer is another node, which is no fault of this one.
    fn is_peer_down(&self, requirement: &Requirement, sample: &Connection, walk: &Walk) -> bool {
        let Some(link) = self.walker.topology.interface(walk.links[1]) else { return false };
        let ends = [sample.source, walk.server(sample.destination)];
        let mut routes = ends.iter().filter_map(|end| self.walker.route_to(end.ip()));
        let links = requirement.network.links.iter();
        let Some(own) = links.flat_map(|link| link.routes(requirement.family)).next() else {
            return false;
        };
        let cluster = networks::cluster_around(own.destination.middle(own.family));
        let is_to_silent_peer = |route: &Route| {
            !route.is_default()
                && (route.is_learned || route.destination.overlaps(cluster))
                && route.gateway.is_some_and(|peer| link.silent_neighbours.contains(&peer))
        };
        requirement.network.kind == NetworkKind::Pods
            && requirement.goal != Goal::ApiServer
            && !link_names::is_overlay(link)
            && routes.any(is_to_silent_peer)
    }

    /// A link also lacks a carrier while its container starts, or on a laptop that is off line. That
    /// does not explain a container's link that was set down, or a dead uplink beside a live one.
    fn is_lasting_outage(
        &self,
        requirement: &Requirement,
        sample: &Connection,
        walk: &Walk,
    ) -> Captured<bool> {
        let ends = [sample.source.ip(), walk.server(sample.destination).ip()];
        let is_set_down = |link: &Interface| {
            !link.is_up && ends.iter().any(|end| link.peer_addresses.contains(end))
        };
        let uplinks = self.node.uplinks(requirement.family)?;
        Ok(self.walker.topology.interfaces.iter().any(is_set_down)
            || uplinks.iter().any(|uplink| uplink.index == walk.links[1])
                && uplinks.iter().any(|uplink| uplink.has_carrier))
    }
}

/// Only routing counts here. What the rules do to a published port is judged on the route in use.
fn flaw_beside_vpn<'a>(sample: &Connection, walk: &Walk) -> Option<Flaw<'a>> {
    let leaves_as_it_came = sample.input.is_some_and(|input| input.index == walk.links[1]);
    match walk.cause {
        _ if walk.translated[1].is_none() => None,
        cause if cause.is_routing() => Some(Flaw::Dropped),
        Cause::NoCarrier if walk.leg() == Leg::Reply && !leaves_as_it_came => Some(Flaw::Dropped),
        Cause::Delivered if !leaves_as_it_came => Some(Flaw::ReplyAstray),
        _ => None,
    }
}
