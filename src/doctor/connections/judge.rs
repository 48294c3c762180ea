//! Telling a fault from a policy.
//!
//! A rule that singles traffic out is taken to be intended, and so are a network policy and an allow
//! list. A rule or a chain's policy that drops whatever is left is not.

use std::cell::Cell;

use super::{Goal, Requirement, allow_list, masquerade, services};
use crate::capture::Captured;
use crate::doctor::Node;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, docker, firewalld, kube_proxy};
use crate::model::Backend;
use crate::ruleset::{Effect, Field, Place, TableRules, Test, hook};
use crate::walk::{Cause, Connection, HostChange, Leg, Verdict, Walk, Walker};

/// How many rules may be tried in all, which takes about a second. Thousands of published ports
/// would otherwise take time in the square of their number.
pub const MOST_WORK: usize = 30_000_000;

pub enum Fate<'a> {
    Carried,
    /// It is dropped on purpose.
    Denied(Walk<'a>),
    Unknown(Walk<'a>),
    Dead(Fault<'a>),
}

pub struct Fault<'a> {
    pub flaw: Flaw<'a>,
    pub sample: Connection<'a>,
    pub walk: Walk<'a>,
}

#[derive(Clone, Copy)]
pub enum Flaw<'a> {
    /// The walk says by what.
    Dropped,
    NoMasquerade,
    /// A service's address or a published port is not translated.
    NoDnat,
    /// This rule translates it to an address that no container has.
    StaleDnat(Place<'a>),
    /// This rule gives it a source address that is not the host's.
    StaleSnat(Place<'a>),
    /// Two chains share a priority, and it dies in one of their orders.
    Order,
}

pub struct Judge<'a> {
    pub node: &'a Node<'a>,
    pub walker: Walker<'a>,
    backend: Backend,
    /// How many rules have been tried.
    work: Cell<usize>,
}

impl<'a> Judge<'a> {
    pub fn new(node: &'a Node<'a>) -> Captured<Self> {
        // Forwarding is taken to be on, since it has a check of its own.
        let walker = node.walker()?.with(&[HostChange::Forwarding]);
        Ok(Self { node, walker, backend: node.backend()?, work: Cell::new(0) })
    }

    pub fn walk(&self, sample: &Connection, changes: &[HostChange<'a>]) -> Walk<'a> {
        let walk = self.walker.clone().with(changes).walk(sample);
        // A walk takes as long as some hundreds of rules, even if it meets none.
        self.work.set(self.work.get() + walk.work + 1000);
        walk
    }

    pub fn is_exhausted(&self) -> bool {
        self.work.get() >= MOST_WORK
    }

    /// Whether a table is native or in the host's backend, and so not left over.
    pub fn is_live(&self, table: &TableRules) -> bool {
        table.backend == self.backend || table.iptables().is_none()
    }

    /// One sample that passes is enough. One that is denied on purpose says nothing of the others.
    pub fn fate(&self, requirement: &Requirement<'a>) -> Captured<Fate<'a>> {
        let (mut dead, mut denied, mut unknown) = (None, None, None);
        for sample in &requirement.samples {
            let client = sample.source.ip();
            match self.fate_of(requirement, sample)? {
                fate @ (Fate::Carried | Fate::Dead(Fault { flaw: Flaw::NoMasquerade, .. })) => {
                    return Ok(fate);
                }
                Fate::Dead(fault) => dead = dead.or(Some(fault)),
                // This request passed, so the rule is against its receiver and not against all.
                Fate::Denied(walk) if walk.leg() == Leg::Reply => return Ok(Fate::Denied(walk)),
                fate @ Fate::Denied(_) => denied = Some(fate),
                // A pod that is a service's endpoint need not reach itself through it.
                Fate::Unknown(walk) if walk.server(sample.destination).ip() == client => {}
                fate @ Fate::Unknown(_) => unknown = unknown.or(Some(fate)),
            }
        }
        if let Some(unknown) = unknown {
            return Ok(unknown);
        }
        let Some(fault) = dead else { return Ok(denied.unwrap_or(Fate::Carried)) };
        let is_meant = matches!(fault.flaw, Flaw::Dropped)
            && (allow_list::admits_others(self, requirement, &fault)?
                || self.is_denied_anyway(requirement, &fault));
        Ok(if is_meant { Fate::Denied(fault.walk) } else { Fate::Dead(fault) })
    }

    fn fate_of(
        &self,
        requirement: &Requirement<'a>,
        sample: &Connection<'a>,
    ) -> Captured<Fate<'a>> {
        let walk = self.walk(sample, &[]);
        // Without its masquerade a reply may be dropped too, by a rule that is not at fault.
        let has_left = walk.verdict == Verdict::Accept
            || walk.cause == Cause::Rule && walk.leg() != Leg::Request;
        if requirement.goal == Goal::Outside && has_left && !requirement.network.may_bypass {
            if let Some(fault) = masquerade::check(self, requirement, sample, &walk)? {
                return Ok(Fate::Dead(fault));
            }
        }
        let stale =
            self.stale_dnat(requirement, &walk).filter(|_| walk.verdict != Verdict::Unknown);
        if let Some(place) = stale {
            return Ok(Fate::Dead(Fault { flaw: Flaw::StaleDnat(place), sample: *sample, walk }));
        }
        let goes_to_proxy = requirement.goal == Goal::Published
            && walk.translated[1].is_none()
            && walk.hook() != Some(hook::PREROUTING);
        let flaw = match (walk.verdict, walk.cause) {
            (Verdict::Unknown, Cause::Order) => Flaw::Order,
            (Verdict::Unknown, _) => return Ok(Fate::Unknown(walk)),
            // Without Docker's translation the port goes to its proxy. A closed INPUT is a policy.
            (Verdict::Drop, _) if goes_to_proxy && self.lacks_jump(requirement, &walk) => {
                Flaw::NoDnat
            }
            _ if goes_to_proxy => return Ok(Fate::Carried),
            (_, Cause::Rule) if self.is_meant(requirement, &walk) => return Ok(Fate::Denied(walk)),
            (_, Cause::Rule) => Flaw::Dropped,
            // BPF routes and translates in its own way.
            _ if requirement.network.may_bypass => return Ok(Fate::Carried),
            // `bridge-netfilter` reports the replies that pass no hook.
            (_, Cause::Untranslated) if walk.links[0] == walk.links[1] => return Ok(Fate::Carried),
            // A link is also down while its container starts, or on a laptop that is off line.
            (_, Cause::NoCarrier) if !self.has_spare_uplink(requirement, &walk)? => {
                return Ok(Fate::Carried);
            }
            (Verdict::Drop, _) => Flaw::Dropped,
            _ if self.is_untranslated(requirement, sample, &walk) => Flaw::NoDnat,
            _ => return Ok(Fate::Carried),
        };
        Ok(Fate::Dead(Fault { flaw, sample: *sample, walk }))
    }

    fn is_policy(&self, requirement: &Requirement, walk: &Walk) -> bool {
        // `DOCKER` drops what goes to unpublished ports, so for a published one it has lost a rule.
        let is_unpublished = requirement.goal == Goal::Published && ends_in_dockers_ports(walk);
        let is_policy = |at: Place| owners::is_policy(at.table, at.chain, self.is_live(at.table));
        !is_unpublished && walk.stack().any(is_policy)
    }

    fn is_meant(&self, requirement: &Requirement, walk: &Walk) -> bool {
        let names_port = |at: Place| at.has(|rule| !rule.asks(Field::DestinationPort).is_empty());
        self.is_policy(requirement, walk)
            || match (requirement.goal, walk.leg()) {
                // A rule that denies one member also drops its replies to the others.
                (Goal::Neighbour, Leg::Reply) => is_aimed(walk),
                // Nobody means to let a request pass and then drop the rest of its connection.
                (_, Leg::Reply | Leg::Established) => false,
                _ if requirement.is_vital() || ends_in_dockers_ports(walk) => false,
                (Goal::Kubelet, _) => walk.stack().any(names_port),
                _ => is_aimed(walk),
            }
    }

    /// Whether a policy would stop it even without the chain that drops it, as on an internal network.
    fn is_denied_anyway(&self, requirement: &Requirement, fault: &Fault<'a>) -> bool {
        let Some(base) = fault.walk.stack().last() else { return false };
        let without = [HostChange::Without(base.chain)];
        requirement
            .samples
            .iter()
            .all(|sample| self.is_policy(requirement, &self.walk(sample, &without)))
    }

    /// The rule that translates the destination to an address that is gone.
    fn stale_dnat(&self, requirement: &Requirement, walk: &Walk<'a>) -> Option<Place<'a>> {
        let (server, place) = (walk.translated[1]?.ip(), walk.rule_with(Effect::Dnat)?);
        let (topology, route) = (self.walker.topology, self.walker.route_to(server));
        let is_direct = route.is_some_and(|route| route.gateway.is_none());
        let is_absent = self.walker.link_to(server).is_some_and(|on| topology.lacks(on, server));
        // A service may lead anywhere, but a published port leads to a container of this host's.
        let is_astray = requirement.goal == Goal::Published
            && services::publisher(place.table, place.chain).is_some()
            && route.is_none_or(|route| route.is_default())
            && !topology.interfaces.iter().any(|one| one.is_in_subnet(server));
        let exists = topology.routing.is_local(server)
            || topology.interfaces.iter().any(|one| one.peer_addresses.contains(&server));
        (!exists && (is_direct && is_absent || is_astray)).then_some(place)
    }

    fn has_spare_uplink(&self, requirement: &Requirement, walk: &Walk) -> Captured<bool> {
        let uplinks = self.node.uplinks(requirement.family)?;
        Ok(uplinks.iter().any(|uplink| uplink.index == walk.links[1])
            && uplinks.iter().any(|uplink| uplink.has_carrier))
    }

    /// Whether PREROUTING has lost its jump to Docker's translations. An operator who keeps packets
    /// from them on purpose puts a rule ahead of that jump.
    fn lacks_jump(&self, requirement: &Requirement, walk: &Walk) -> bool {
        let has_jump = |&Place { table, chain, .. }: &Place| {
            table.name == b"nat" && table.targets(chain).any(docker::is_ports_chain)
        };
        let is_native = self.walker.tables.iter().any(|table| docker::is_native(table));
        requirement.network.kind == NetworkKind::Docker
            && !is_native
            && !walk.entered.iter().any(has_jump)
    }

    /// Whether a connection to a service passes without ever meeting kube-proxy's rules.
    fn is_untranslated(&self, requirement: &Requirement, sample: &Connection, walk: &Walk) -> bool {
        matches!(requirement.goal, Goal::Service | Goal::ApiServer | Goal::Dns)
            && !self.walker.topology.routing.is_local(sample.destination.ip())
            && (walk.is_untracked() || !walk.entered.iter().copied().any(kube_proxy::is_entrance))
    }
}

/// Whether the dropping rule, or a jump that led to it, picks an address, a port or an interface.
pub fn is_aimed(walk: &Walk) -> bool {
    // firewalld picks every zone by its interfaces, the default one too.
    let is_zoned = walk.place().is_some_and(|place| firewalld::runs_in(place.table));
    let picks = |(test, is_negated): (&Test, bool)| {
        test.reads(&|field| match field {
            Field::Source | Field::Destination | Field::DestinationPort => true,
            _ => field.is_interface() && !is_negated && !is_zoned,
        })
    };
    let depth = if is_zoned { 1 } else { usize::MAX };
    walk.stack().take(depth).any(|place| place.has(|rule| rule.tests().any(picks)))
}

fn ends_in_dockers_ports(walk: &Walk) -> bool {
    walk.place().is_some_and(|place| docker::is_ports_chain(place.chain))
}
