//! Faults in a connection's address translation: one that is missing, stale, or somebody else's.

use super::{Flaw, Goal, Judge, Requirement, masquerade, policy};
use crate::capture::Captured;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, docker, flannel, kube_proxy, podman};
use crate::ruleset::{Chain, Effect, Field, Place, Rule, from_port, hook};
use crate::walk::{Cause, Connection, HostChange, Leg, Verdict, Walk};

impl<'a> Judge<'a> {
    /// A translation that is missing or wrong. A drop that follows from it is not at fault.
    pub(super) fn flaw_in_translation(
        &self,
        requirement: &Requirement<'a>,
        sample: &Connection<'a>,
        walk: &Walk<'a>,
    ) -> Captured<Option<Flaw<'a>>> {
        if let Some(place) = self.stale_dnat(requirement, walk) {
            return Ok(Some(Flaw::StaleDnat(place)));
        }
        if requirement.network.may_bypass || walk.proxy().is_some() {
            return Ok(None);
        }
        if requirement.goal == Goal::Published && self.is_misrouted(walk) {
            return Ok(Some(Flaw::Misrouted));
        }
        if let Some(place) = self.diversion(requirement, sample, walk)? {
            return Ok(Some(Flaw::Diverted(place)));
        }
        if self.lacks_dnat(requirement, sample, walk) {
            return Ok(Some(Flaw::NoDnat));
        }
        if self.is_unserved(requirement, sample, walk)? {
            return Ok(Some(Flaw::NoListener));
        }
        // Its masquerade gives the pod another source than its own address.
        let is_bare_hairpin = requirement.goal == Goal::Hairpin
            && walk.cause == Cause::Routing
            && walk.translated[0].is_none()
            && requirement.network.has(walk.links[1]);
        if is_bare_hairpin {
            return Ok(Some(Flaw::NoMasquerade));
        }
        if requirement.goal == Goal::Forward
            && walk.verdict == Verdict::Accept
            && walk.turns_back_unmasked()
        {
            return Ok(Some(Flaw::NoMasquerade));
        }
        let endpoint = walk.translated[1].filter(|_| requirement.goal.is_by_service());
        if endpoint.is_some_and(|endpoint| {
            flannel::lacks_route(self.node, self.walker.topology, endpoint.ip())
        }) {
            return Ok(Some(Flaw::NoRoute));
        }
        let has_left = walk.verdict == Verdict::Accept
            || walk.cause == Cause::Rule && walk.leg() != Leg::Request;
        let is_outward = match requirement.goal {
            // A name server may be on a network that routes to the containers.
            Goal::EngineDns => {
                walk.is_untracked()
                    && !self.walker.topology.routing.is_local(sample.destination.ip())
            }
            goal => goal == Goal::Outside,
        };
        match is_outward && has_left {
            true => masquerade::flaw(self, requirement, sample, walk),
            false => Ok(None),
        }
    }

    /// Whether a connection that pods or containers need ends on this host, where nothing takes it.
    fn is_unserved(
        &self,
        requirement: &Requirement,
        sample: &Connection,
        walk: &Walk,
    ) -> Captured<bool> {
        let server = walk.server(sample.destination);
        let mut published = self.node.docker_ports().iter().flatten();
        let needs_server = match requirement.goal {
            Goal::ApiServer | Goal::Dns => true,
            // podman starts its own only for the containers that need it.
            Goal::EngineDns => {
                requirement.network.kind != NetworkKind::Podman && !server.ip().is_loopback()
            }
            Goal::LoopbackPort => published.any(|port| port.on_host == server),
            _ => false,
        };
        Ok(needs_server
            && walk.verdict == Verdict::Accept
            && self.walker.topology.routing.is_local(server.ip())
            && !self.node.is_listening(sample.protocol, server)?)
    }

    /// The port to which iptables' TPROXY hands a packet, if nothing listens there.
    pub(super) fn dead_proxy(&self, sample: &Connection, walk: &Walk) -> Captured<Option<u16>> {
        let is_sure = walk.verdict != Verdict::Unknown || walk.cause == Cause::LostSocket;
        let Some(proxy) = walk.proxy().filter(|proxy| proxy.is_target && is_sure) else {
            return Ok(None);
        };
        let port = proxy.port_for(sample.destination.port());
        let listens =
            self.node.listeners(sample.protocol)?.iter().any(|socket| socket.port() == port);
        Ok((!listens).then_some(port))
    }

    /// Whether a first packet that is translated to a container's address is routed to another link.
    fn is_misrouted(&self, walk: &Walk) -> bool {
        let [_, output] = walk.links;
        let homes = walk.translated[1].map(|server| self.walker.topology.homes(server.ip()));
        let homes = homes.unwrap_or_default();
        walk.leg() == Leg::Request
            && output != 0
            && homes.iter().any(|home| home.is_bridge())
            && homes.iter().all(|home| home.index != output)
    }

    /// The rule that translates the destination to an address that is gone.
    fn stale_dnat(&self, requirement: &Requirement, walk: &Walk<'a>) -> Option<Place<'a>> {
        let server = walk.translated[1]?.ip();
        let place = walk.rule_with(Effect::Dnat)?;
        let topology = self.walker.topology;
        let route = self.walker.route_to(server);
        let is_direct = route.is_some_and(|route| route.gateway.is_none());
        let is_absent = self.walker.link_to(server).is_some_and(|on| topology.lacks(on, server));
        // A service may lead anywhere, but a published port leads to a container of this host's.
        let is_astray = requirement.goal == Goal::Published
            && owners::publisher(place.table, place.chain).is_some()
            && route.is_none_or(|route| route.is_default())
            && !topology.interfaces.iter().any(|one| one.is_in_subnet(server));
        let exists = topology.routing.is_local(server)
            || topology.interfaces.iter().any(|one| one.peer_addresses.contains(&server));
        (!exists && (is_direct && is_absent || is_astray)).then_some(place)
    }

    /// Somebody else's rule that takes the connection to a closed port of the host's, away from its
    /// service or container, or to a server here when it is for the outside.
    fn diversion(
        &self,
        requirement: &Requirement,
        sample: &Connection,
        walk: &Walk<'a>,
    ) -> Captured<Option<Place<'a>>> {
        let is_publishers = |place: &Place| {
            kube_proxy::owns(*place) || owners::publisher(place.table, place.chain).is_some()
        };
        let Some(place) = walk.rule_with(Effect::Dnat).filter(|place| !is_publishers(place)) else {
            return Ok(None);
        };
        let server = walk.server(sample.destination);
        let topology = self.walker.topology;
        let is_member = !topology.homes(server.ip()).is_empty();
        let is_lost = match requirement.goal {
            Goal::Outside
                if place.chain.hook.is_some()
                    && place.has(|rule| {
                        policy::is_careless_forward(self.walker.topology, rule, walk.family)
                    }) =>
            {
                true
            }
            _ if topology.routing.is_local(server.ip()) => {
                !self.node.is_listening(sample.protocol, server)?
            }
            _ if owners::of_chain(place.chain).is_some() => false,
            Goal::Published if is_member => {
                let owners = self.with(&[HostChange::Skip(place)]).walk(sample);
                owners.translated[1].is_some_and(|own| own != server)
            }
            Goal::Published => true,
            goal => goal.is_by_service(),
        };
        Ok(is_lost.then_some(place))
    }

    /// Whether it has passed the nat chains without the translation that its owner has a rule for.
    fn lacks_dnat(&self, requirement: &Requirement, sample: &Connection, walk: &Walk) -> bool {
        let is_past_nat = walk.verdict == Verdict::Accept
            || walk.leg() != Leg::Request
            || matches!(walk.hook(), Some(hook::INPUT | hook::FORWARD | hook::POSTROUTING));
        if walk.translated[1].is_some() || !is_past_nat {
            return false;
        }
        // An operator who keeps packets from a published port on purpose puts a rule ahead of the jump.
        let has_jump_to = |is_target: fn(&Chain) -> bool| {
            let mut nat = walk.entered.iter().filter(|place| place.table.name != b"filter");
            nat.any(|place| place.table.targets(place.chain).any(is_target))
        };
        // A jump that names the port, and is not taken, has a condition of the operator's.
        let port = from_port(sample.destination.port());
        let names_port =
            |rule: &Rule| rule.asks(Field::DestinationPort).iter().any(|span| span.contains(port));
        let is_for_host = self.walker.topology.routing.is_local(sample.destination.ip());
        match (requirement.goal, requirement.network.kind) {
            (Goal::Published | Goal::HostToContainer | Goal::LoopbackPort, NetworkKind::Docker)
                if !self.node.daemons.docker_has_proxy() =>
            {
                is_for_host
            }
            // While INPUT is open, Docker's proxy serves the port all the same.
            (Goal::Published, NetworkKind::Docker) => {
                walk.verdict == Verdict::Drop
                    && !self.walker.tables.iter().any(|table| docker::is_native(table))
                    && !has_jump_to(docker::is_ports_chain)
            }
            (Goal::Published, NetworkKind::Podman | NetworkKind::Pods) => {
                !has_jump_to(podman::is_ports_chain)
                    || walk.entered.iter().any(|place| {
                        podman::is_ports_chain(place.chain)
                            && !place.chain.rules.iter().any(names_port)
                    })
            }
            (Goal::NodePort, _) => true,
            (goal, _) => goal.is_by_service() && !is_for_host,
        }
    }
}
