//! The connections with the cluster's other nodes: their pods, the overlay's own packets, and the ports
//! that this node serves them.

use std::net::IpAddr;

use super::{INNER_PORTS, Planner};
use crate::capture::Captured;
use crate::doctor::connections::{Case, Goal};
use crate::doctor::networks::{self, Member};
use crate::doctor::owners::kube_proxy::Services;
use crate::doctor::owners::kubelet;
use crate::doctor::words;
use crate::ruleset::link_names::is_overlay;
use crate::ruleset::{Interface, Route, family_of};
use crate::walk::{Connection, TCP};

/// How many other nodes try a port of this one's.
const MOST_PEERS: usize = 4;

impl<'a> Planner<'_, 'a> {
    /// Each member with one other node, and each other node with a few members.
    pub(super) fn pods_of_other_nodes(&mut self) {
        for link in &self.walker.topology.interfaces {
            let fars = Vec::from_iter(
                self.routes_to_pods(link).filter_map(|route| self.pod_behind(route)),
            );
            let fars = self.likeness.representatives(&fars, |&far| self.likeness.of_address(far));
            let cases = |dial: fn(Member<'a>, IpAddr, u16) -> Connection<'a>| {
                let mut cases = self.for_each_member(|member| {
                    let turns = fars.iter().cycle().zip(INNER_PORTS);
                    turns.map(move |(&far, port)| dial(member, far, port))
                });
                cases.extend(fars.iter().filter(|_| fars.len() > 1).map(|&far| {
                    let ports = move |member| INNER_PORTS.map(|port| dial(member, far, port));
                    Case::any_of(self.clients().flat_map(ports))
                }));
                cases
            };
            let outbound = cases(|member, far, port| member.dials(TCP, far, port));
            let inbound =
                cases(|member, far, port| Connection::new(TCP, far, member.address, port));
            let goal = if is_overlay(link) { Goal::Overlay } else { Goal::OtherNode };
            self.add(goal, format!("from {} to other nodes over {link}", self.name), outbound);
            self.add(goal, format!("from other nodes over {link} to {}", self.name), inbound);
        }
    }

    /// Without a tunnel, a route to another node's pods can only be told by its likeness to this one's.
    fn routes_to_pods(&self, link: &'a Interface) -> impl Iterator<Item = &'a Route> + use<'a> {
        let own = self.members[0].address;
        let cluster = networks::cluster_around(own);
        let is_alike = move |route: &Route| {
            route.gateway.is_some()
                && !route.is_configured
                && route.destination.overlaps(cluster)
                && !route.destination.has(own)
        };
        link.routes(self.family).filter(move |route| is_overlay(link) || is_alike(route))
    }

    fn pod_behind(&self, route: &Route) -> Option<IpAddr> {
        let is_beyond =
            |&far: &IpAddr| self.walker.link_to(far).is_none_or(|by| !self.network.has(by.index));
        // WireGuard has one route for the whole cluster, this node's pods included.
        match route.destination.has(self.members[0].address) {
            true if route.is_default() => None,
            true => Some(route.destination.middle(route.family)).filter(is_beyond),
            false => self.walker.topology.hosts_in(route).find(is_beyond),
        }
    }

    /// The outer packets from and to each far end. A tunnel has those only once there is another node.
    pub(super) fn tunnels(&mut self) {
        let mut unfollowed = Vec::new();
        for tunnel in self.walker.topology.interfaces.iter().filter(|one| is_overlay(one)) {
            let far_ends = self.far_ends(tunnel);
            let mut inbound = Vec::new();
            let mut outbound = Vec::new();
            for far in
                self.likeness.representatives(&far_ends, |&far| self.likeness.of_address(far))
            {
                let Some([from_far, to_far]) = self.walker.outer_packets(tunnel, far) else {
                    continue;
                };
                inbound.push(Case::any_of([from_far]));
                outbound.push(Case::any_of([to_far]));
            }
            self.add(Goal::Tunnel, format!("from other nodes to the tunnel {tunnel}"), inbound);
            self.add(Goal::Tunnel, format!("to other nodes from the tunnel {tunnel}"), outbound);
            let is_followed = tunnel.tunnel_port.is_some() || !far_ends.is_empty();
            if !is_followed && tunnel.is_routed(self.family) {
                unfollowed.push(tunnel);
            }
        }
        if !unfollowed.is_empty() {
            self.plan
                .coverage
                .leave_out(format!("the outer packets of {}", words::some_of(unfollowed)));
        }
    }

    fn far_ends(&self, tunnel: &Interface) -> Vec<IpAddr> {
        let mut all = tunnel.all_far_ends();
        all.retain(|&far| family_of(far) == self.family);
        all
    }

    /// The API server comes to kubelet, and every kubelet to the API server. A node may use another
    /// address for that than the one that is known here, so one that passes is enough.
    pub(super) fn other_nodes_to_host(&mut self, services: &Services) -> Captured<()> {
        let peers = self.peers(services);
        if peers.is_empty() {
            self.plan.coverage.leave_out("connections from other nodes, since none is known");
        }
        for (goal, port, server) in [
            (Goal::NodesToApiServer, kubelet::API_SERVER_PORT, "the API server"),
            (Goal::NodesToKubelet, kubelet::PORT, "kubelet"),
        ] {
            let mut samples = Vec::new();
            for &peer in peers.iter().take(MOST_PEERS) {
                let own = self.listener(port, self.walker.source_for(peer))?;
                samples.extend(own.map(|own| Connection::new(TCP, peer, own.ip(), port)));
            }
            self.add(goal, format!("from other nodes to {server}"), [Case::any_of(samples)]);
        }
        Ok(())
    }

    /// Addresses of other nodes: the API servers, the tunnels' far ends, and the routers of pods.
    fn peers(&self, services: &Services) -> Vec<IpAddr> {
        let topology = self.walker.topology;
        let api_servers = services.api_server().into_iter().flat_map(|api| api.endpoints());
        let mut peers = Vec::from_iter(api_servers.map(|server| server.ip()));
        for link in &topology.interfaces {
            match is_overlay(link) {
                true => peers.extend(self.far_ends(link)),
                false => peers.extend(self.routes_to_pods(link).filter_map(|route| route.gateway)),
            }
        }
        peers.retain(|&peer| family_of(peer) == self.family && !topology.routing.is_local(peer));
        peers
    }
}
