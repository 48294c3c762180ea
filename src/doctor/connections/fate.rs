//! Telling a fault from a policy.
//!
//! A rule that singles traffic out is taken to be intended, and so are a network policy and an allow
//! list. A rule or a chain's policy that drops whatever is left is not.

use super::{Duty, Fault, Flaw, Goal, Judge, allow_list, is_aimed, masquerade, services};
use crate::doctor::networks::Kind;
use crate::doctor::owners;
use crate::doctor::snapshot::{Chain, Effect, Field, Interface, TableRules};
use crate::doctor::walk::{Cause, Change, Connection, Leg, Place, Verdict, Walk};
use crate::netfilter::Probed;

pub enum Fate<'a> {
    Carried,
    /// It is dropped on purpose.
    Denied(Walk<'a>),
    Unknown(Walk<'a>),
    Dead(Fault<'a>),
}

impl<'a> Judge<'a> {
    /// One sample that passes is enough. One that is denied on purpose says nothing of the others.
    pub fn fate(&self, duty: &Duty<'a>) -> Probed<Fate<'a>> {
        let (mut dead, mut denied) = (None, None);
        for sample in &duty.samples {
            match self.fate_of(duty, sample)? {
                fate @ (Fate::Carried | Fate::Unknown(_)) => return Ok(fate),
                fate @ Fate::Dead(Fault { flaw: Flaw::NoMasquerade, .. }) => return Ok(fate),
                Fate::Dead(fault) => dead = dead.or(Some(fault)),
                // This request passed, so the rule is against its receiver and not against all.
                Fate::Denied(walk) if walk.leg() == Leg::Reply => return Ok(Fate::Denied(walk)),
                fate => denied = Some(fate),
            }
        }
        let Some(fault) = dead else { return Ok(denied.unwrap_or(Fate::Carried)) };
        let is_meant = matches!(fault.flaw, Flaw::Dropped)
            && (allow_list::admits_others(self, duty, &fault)
                || self.is_denied_anyway(duty, &fault));
        Ok(if is_meant { Fate::Denied(fault.walk) } else { Fate::Dead(fault) })
    }

    fn fate_of(&self, duty: &Duty<'a>, sample: &Connection<'a>) -> Probed<Fate<'a>> {
        let walk = self.walk(sample, &[]);
        // Without its masquerade a reply may be dropped too, by a rule that is not at fault.
        let has_left = walk.verdict == Verdict::Accept
            || walk.cause == Cause::Rule && walk.leg() != Leg::Request;
        if duty.goal == Goal::Outside && has_left && !duty.network.may_bypass {
            if let Some(fault) = masquerade::check(self, duty, sample, &walk)? {
                return Ok(Fate::Dead(fault));
            }
        }
        let stale = self.stale_dnat(duty, &walk).filter(|_| walk.verdict != Verdict::Unknown);
        if let Some(flaw) = stale {
            return Ok(Fate::Dead(Fault { flaw, sample: *sample, walk }));
        }
        let flaw = match (walk.verdict, walk.cause) {
            (Verdict::Unknown, Cause::Order) => Flaw::Order,
            (Verdict::Unknown, _) => return Ok(Fate::Unknown(walk)),
            // Without Docker's translation the port goes to its proxy. A closed INPUT is a policy.
            _ if duty.goal == Goal::Published
                && walk.translated[1].is_none()
                && walk.hook() != Some(libc::NF_INET_PRE_ROUTING as u32) =>
            {
                if walk.verdict == Verdict::Accept || !self.lacks_jump_to_docker(duty, &walk) {
                    return Ok(Fate::Carried);
                }
                Flaw::NoDnat
            }
            (_, Cause::Rule) if self.is_meant(duty, &walk) => return Ok(Fate::Denied(walk)),
            (_, Cause::Rule) => Flaw::Dropped,
            // BPF routes and translates in its own way.
            _ if duty.network.may_bypass => return Ok(Fate::Carried),
            // `bridge-netfilter` reports the replies that pass no hook.
            (_, Cause::Untranslated) if walk.links[0] == walk.links[1] => return Ok(Fate::Carried),
            // A link is also down while its container starts, or on a laptop that is off line.
            (_, Cause::NoCarrier) if !self.has_spare_uplink(duty, &walk)? => {
                return Ok(Fate::Carried);
            }
            (Verdict::Drop, _) => Flaw::Dropped,
            _ if self.is_untranslated(duty, sample, &walk) => Flaw::NoDnat,
            _ => return Ok(Fate::Carried),
        };
        Ok(Fate::Dead(Fault { flaw, sample: *sample, walk }))
    }

    fn is_policy(&self, duty: &Duty, walk: &Walk) -> bool {
        // `DOCKER` drops what goes to unpublished ports, so for a published one it has lost a rule.
        let is_unpublished =
            |place: Place| duty.goal == Goal::Published && place.chain.name == b"DOCKER";
        !walk.place().is_some_and(is_unpublished)
            && walk.stack().any(|Place { table, chain, .. }| {
                owners::is_policy(table, chain, self.is_live(table))
            })
    }

    fn is_meant(&self, duty: &Duty, walk: &Walk) -> bool {
        let names_port = |place: Place| {
            place.rule.is_some_and(|(_, rule)| !rule.asks(Field::DestinationPort).is_empty())
        };
        let is_dockers = |place: Place| place.chain.name == b"DOCKER";
        self.is_policy(duty, walk)
            || match (duty.goal, walk.leg()) {
                // A rule that denies one member also drops its replies to the others.
                (Goal::Neighbour, Leg::Reply) => is_aimed(walk),
                // Nobody means to let a request pass and then drop the rest of its connection.
                (_, Leg::Reply | Leg::Established) => false,
                _ if duty.is_vital() || walk.place().is_some_and(is_dockers) => false,
                (Goal::Kubelet, _) => walk.stack().any(names_port),
                _ => is_aimed(walk),
            }
    }

    /// Whether a policy would stop it even without the chain that drops it, as on an internal network.
    fn is_denied_anyway(&self, duty: &Duty, fault: &Fault<'a>) -> bool {
        let Some(base) = fault.walk.stack().last() else { return false };
        let is_denied =
            |sample| self.is_policy(duty, &self.walk(sample, &[Change::Without(base.chain)]));
        duty.samples.iter().all(is_denied)
    }

    /// What is wrong, if the destination is translated to an address that is gone.
    fn stale_dnat(&self, duty: &Duty, walk: &Walk<'a>) -> Option<Flaw<'a>> {
        let (server, place) = (walk.translated[1]?.ip(), walk.rule_with(Effect::Dnat)?);
        let (topology, route) = (self.walker.topology, self.walker.route_to(server));
        // A link that is down keeps its address and loses its routes.
        let is_down = |one: &&Interface| {
            !one.is_routed(duty.family)
                && one.addresses(duty.family).any(|own| own.subnet.has(server))
        };
        if topology.routing.is_local(server) {
            return None;
        } else if let Some(link) = topology
            .interfaces
            .iter()
            .find(is_down)
            .filter(|_| route.is_none_or(|route| route.is_default()))
        {
            return Some(Flaw::Down(link));
        }
        let link = route
            .filter(|route| route.gateway.is_none())
            .and_then(|route| topology.interface(route.interface));
        // A service may lead anywhere, but a published port leads to a container of this host's.
        let is_published =
            duty.goal == Goal::Published && services::publisher(place.table, place.chain).is_some();
        let is_gone = link.is_some_and(|link| topology.lacks(link, server))
            || is_published && route.is_none_or(|route| route.is_default());
        is_gone.then_some(Flaw::StaleDnat(place))
    }

    fn has_spare_uplink(&self, duty: &Duty, walk: &Walk) -> Probed<bool> {
        let uplinks = self.node.uplinks(duty.family)?;
        Ok(uplinks.iter().any(|uplink| uplink.index == walk.links[1])
            && uplinks.iter().any(|uplink| uplink.has_carrier))
    }

    /// Whether PREROUTING has lost its jump to Docker's translations. An operator who keeps packets
    /// from them on purpose puts a rule ahead of that jump.
    fn lacks_jump_to_docker(&self, duty: &Duty, walk: &Walk) -> bool {
        let has_jump = |&(table, chain): &(&TableRules, &Chain)| {
            let mut targets = chain.rules.iter().filter_map(|rule| table.target(rule));
            table.name == b"nat" && targets.any(|to| to.name == b"DOCKER")
        };
        let is_native = self.walker.tables.iter().any(|table| table.name == b"docker-bridges");
        duty.network.kind == Kind::Docker && !is_native && !walk.entered.iter().any(has_jump)
    }

    /// Whether a connection to a service passes without ever meeting kube-proxy's rules.
    fn is_untranslated(&self, duty: &Duty, sample: &Connection, walk: &Walk) -> bool {
        let is_kube_proxys = |&(table, chain): &(&TableRules, &Chain)| {
            table.name == b"nat" && chain.name == b"KUBE-SERVICES" || chain.name == b"services"
        };
        matches!(duty.goal, Goal::Service | Goal::ApiServer)
            && !self.walker.topology.routing.is_local(sample.destination.ip())
            && !walk.entered.iter().any(is_kube_proxys)
    }
}
