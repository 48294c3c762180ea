//! Choosing the connections: real addresses where the host shows them, and plausible ones where not.

use std::net::{IpAddr, SocketAddr};

use super::services::{self, Service};
use super::{API_PORT, Goal, Requirement, visitor};
use crate::capture::Captured;
use crate::capture::network::sockets;
use crate::doctor::Node;
use crate::doctor::networks::{self, Member, Network, NetworkKind};
use crate::doctor::owners::kubelet;
use crate::model::Family;
use crate::ruleset::{Route, Span, family_of, from_address, link_names};
use crate::walk::{Connection, TCP, UDP, Walker};

/// How many of a network's members are tried, so that the time does not grow with their number.
const SAMPLES: usize = 4;

/// The requirements to one network, in one family.
struct Planner<'w, 'a> {
    node: &'a Node<'a>,
    walker: &'w Walker<'a>,
    network: &'a Network,
    family: Family,
    members: Vec<Member<'a>>,
    name: String,
    requirements: Vec<Requirement<'a>>,
}

/// An empty network counts only while there is nothing else to go by.
pub fn all<'a>(node: &'a Node<'a>, walker: &Walker<'a>) -> Captured<Vec<Requirement<'a>>> {
    let (networks, topology) = (node.networks()?, walker.topology);
    let any_is_used = networks.iter().any(|network| network.size > 0);
    let mut requirements = Vec::new();
    for family in Family::BOTH {
        for network in networks.iter().filter(|network| network.size > 0 || !any_is_used) {
            let all = network.members(topology, family);
            let step = all.len().div_ceil(SAMPLES).max(1);
            let members = Vec::from_iter(all.into_iter().step_by(step));
            if members.is_empty() {
                continue;
            }
            let name = networks::names(&[network]);
            let mut planner =
                Planner { node, walker, network, family, members, name, requirements };
            planner.plan()?;
            requirements = planner.requirements;
        }
        requirements.extend(services::published(node, walker, family)?);
    }
    Ok(requirements)
}

impl<'a> Planner<'_, 'a> {
    /// In the order in which faults are reported.
    fn plan(&mut self) -> Captured<()> {
        let (name, has_pods) = (self.name.clone(), self.network.kind == NetworkKind::Pods);
        let mut services = Vec::new();
        if has_pods {
            services = services::cluster_ips(self.node, self.walker, self.family)?;
            let samples = self.sent_to(TCP, self.api_server(&services)?);
            self.add(Goal::ApiServer, format!("from {name} to the API server"), samples);
        }
        let pairs = self.turns([80, 8080]).zip(self.members.iter().cycle().skip(1));
        let pairs = pairs.filter(|((from, _), to)| from.address != to.address);
        let samples = pairs.map(|((from, port), to)| from.dials(TCP, to.address, port)).collect();
        self.add(Goal::Neighbour, format!("from {name} to each other"), samples);

        let uplink = self.node.uplink(self.family)?.filter(|_| !self.network.is_internal);
        if let Some(uplink) = uplink {
            let far = visitor(self.walker, uplink, self.family);
            let samples = far.map(|far| self.sent_to_ports(far, [443, 80])).unwrap_or_default();
            self.add(Goal::Outside, format!("from {name} out of {uplink}"), samples);
        }
        if !has_pods {
            return Ok(());
        }
        self.other_nodes();
        let samples = self.sent_to(UDP, services::find(&services, Goal::Dns));
        self.add(Goal::Dns, format!("from {name} to the cluster's DNS"), samples);

        let others = services.iter().filter(|service| service.goal != Goal::ApiServer);
        let pairs = others.zip(self.members.iter().cycle());
        let samples = pairs.take(SAMPLES).map(|(service, member)| {
            member.dials(service.protocol, service.address.ip(), service.address.port())
        });
        self.add(Goal::Service, format!("from {name} to services"), samples.collect());

        let samples = self.sent_to(TCP, self.listener(kubelet::PORT)?);
        self.add(Goal::Kubelet, format!("from {name} to kubelet"), samples);
        let probes = self.turns([80, 8080]).filter_map(|(Member { address, .. }, port)| {
            Some(Connection::new(TCP, self.walker.source_for(address)?, address, port))
        });
        self.add(Goal::FromKubelet, format!("from kubelet to {name}"), probes.collect());

        // A tunnel has far ends only once the cluster has another node.
        for tunnel in
            self.walker.topology.interfaces.iter().filter(|one| link_names::is_overlay(one))
        {
            let phrases = ["from other nodes to the tunnel", "to other nodes from the tunnel"];
            for (mut outer, phrase) in self.walker.outer_packets(tunnel).into_iter().zip(phrases) {
                outer.retain(|packet| family_of(packet.source.ip()) == self.family);
                self.add(Goal::Tunnel, format!("{phrase} {tunnel}"), outer);
            }
        }
        Ok(())
    }

    /// Its service has only one family, and pods do not use the other.
    fn api_server(&self, services: &[Service]) -> Captured<Option<SocketAddr>> {
        if let Some(api) = services::find(services, Goal::ApiServer) {
            return Ok(Some(api));
        }
        let other = if self.family == Family::Ip { Family::Ip6 } else { Family::Ip };
        let others = services::cluster_ips(self.node, self.walker, other)?;
        Ok(self.listener(API_PORT)?.filter(|_| services::find(&others, Goal::ApiServer).is_none()))
    }

    fn other_nodes(&mut self) {
        let (topology, own) = (self.walker.topology, self.members[0].address);
        // Without a tunnel, a route to another node's pods can only be told by its likeness to this one's.
        let cluster = Span::around(from_address(own), if own.is_ipv4() { 16 } else { 48 });
        let is_alike = |one: &Route| {
            one.gateway.is_some() && one.destination.overlaps(cluster) && !one.destination.has(own)
        };
        // WireGuard has one route for the whole cluster, this node's pods included.
        let hosts = |one: &'a Route| {
            let is_whole = one.destination.has(own);
            let middle =
                (is_whole && !one.is_default()).then(|| one.destination.middle(one.family));
            topology.hosts_in(one).filter(move |_| !is_whole).chain(middle)
        };
        for link in &topology.interfaces {
            let goal = if link_names::is_overlay(link) { Goal::Overlay } else { Goal::OtherNode };
            let routes =
                link.routes(self.family).filter(|one| goal == Goal::Overlay || is_alike(one));
            let is_beyond = |&far: &IpAddr| {
                self.walker.link_to(far).is_none_or(|by| !self.network.has(by.index))
            };
            let Some(far) = routes.flat_map(hosts).find(is_beyond) else { continue };
            let (name, outbound) = (self.name.clone(), self.sent_to_ports(far, [80, 8080]));
            let inbound = |(to, port): (Member, u16)| Connection::new(TCP, far, to.address, port);
            let inbound = self.turns([80, 8080]).map(inbound).collect();
            self.add(goal, format!("from {name} to other nodes over {link}"), outbound);
            self.add(goal, format!("from other nodes over {link} to {name}"), inbound);
        }
    }

    fn add(&mut self, goal: Goal, phrase: String, samples: Vec<Connection<'a>>) {
        let Self { network, family, .. } = *self;
        let requirement = Requirement { goal, network, family, phrase, samples };
        self.requirements.extend((!requirement.samples.is_empty()).then_some(requirement));
    }

    /// Each member with a port. Two ports take turns, so that a rule about one of them decides nothing.
    fn turns(&self, ports: [u16; 2]) -> impl Iterator<Item = (Member<'a>, u16)> {
        let members = self.members.iter().copied().cycle();
        members.zip(ports.into_iter().cycle()).take(self.members.len().max(2))
    }

    fn sent_to_ports(&self, address: IpAddr, ports: [u16; 2]) -> Vec<Connection<'a>> {
        self.turns(ports).map(|(member, port)| member.dials(TCP, address, port)).collect()
    }

    /// One from each member, if there is such a server.
    fn sent_to(&self, protocol: u8, server: Option<SocketAddr>) -> Vec<Connection<'a>> {
        let dial = |member: &Member<'a>| Some(member.dials(protocol, server?.ip(), server?.port()));
        self.members.iter().filter_map(dial).collect()
    }

    /// Where pods reach a TCP port of the node's own, if something listens there.
    fn listener(&self, port: u16) -> Captured<Option<SocketAddr>> {
        let uplinks = self.node.uplinks(self.family)?;
        let own = uplinks.iter().flat_map(|uplink| uplink.addresses(self.family)).next();
        let own = own.map(|own| own.ip).or(self.walker.source_for(self.members[0].address));
        let listeners = sockets::listeners(self.node.machine)?.into_iter();
        Ok(listeners.filter(|socket| socket.port() == port).find_map(|socket| {
            let (bound, is_family) = (socket.ip(), family_of(socket.ip()) == self.family);
            match bound.is_unspecified() {
                true => Some((own.filter(|_| is_family || bound.is_ipv6())?, port).into()),
                false => (is_family && !bound.is_loopback()).then_some(socket),
            }
        }))
    }
}
