//! Choosing the connections: real addresses where the host shows them, and plausible ones where not.

use std::net::IpAddr;

use super::{Duty, Goal, connection, services, uplink, visitor};
use crate::doctor::networks::{Kind, Member, Network};
use crate::doctor::snapshot::{Route, Span, from_address};
use crate::doctor::walk::{Connection, TCP, UDP, Walker};
use crate::doctor::{Node, networks, owners};
use crate::model::Family;
use crate::model::text::printable;
use crate::netfilter::Probed;

/// How many of a network's members are tried, so that the time does not grow with their number.
const SAMPLES: usize = 4;
const API_PORT: u16 = 6443;
const KUBELET_PORT: u16 = 10250;

/// The duties to one network, in one family.
struct Planner<'w, 'a> {
    node: &'a Node<'a>,
    walker: &'w Walker<'a>,
    network: &'a Network,
    family: Family,
    members: Vec<Member<'a>>,
    name: String,
    duties: Vec<Duty<'a>>,
}

/// An empty network counts only while there is nothing else to go by.
pub fn all<'a>(node: &'a Node<'a>, walker: &Walker<'a>) -> Probed<Vec<Duty<'a>>> {
    let (networks, topology) = (node.networks()?, walker.topology);
    let any_is_used = networks.iter().any(|network| network.size > 0);
    let mut duties = Vec::new();
    for family in Family::BOTH {
        for network in networks.iter().filter(|network| network.size > 0 || !any_is_used) {
            let all = network.hosts(topology, family);
            let members: Vec<_> =
                all.iter().copied().step_by(all.len().div_ceil(SAMPLES).max(1)).collect();
            if members.is_empty() {
                continue;
            }
            let name = networks::names(&[network]);
            let mut planner = Planner { node, walker, network, family, members, name, duties };
            if network.kind == Kind::Pods {
                planner.api_server()?;
            }
            planner.neighbours();
            if !network.is_internal {
                planner.outside()?;
            }
            if network.kind == Kind::Pods {
                planner.other_nodes();
                planner.services()?;
                planner.kubelet()?;
                planner.tunnels();
            }
            duties = planner.duties;
        }
        duties.extend(services::published(node, walker, family)?);
    }
    Ok(duties)
}

impl<'a> Planner<'_, 'a> {
    fn add(&mut self, goal: Goal, phrase: String, samples: Vec<Connection<'a>>) {
        let Self { network, family, .. } = *self;
        let duty = Duty { goal, network, family, phrase, samples };
        self.duties.extend((!duty.samples.is_empty()).then_some(duty));
    }

    /// Each member with a port. Two ports take turns, so that a rule about one of them decides nothing.
    fn turns(&self, ports: [u16; 2]) -> impl Iterator<Item = (Member<'a>, u16)> {
        self.members
            .iter()
            .copied()
            .cycle()
            .zip(ports.into_iter().cycle())
            .take(self.members.len().max(2))
    }

    fn sent_by(member: Member<'a>, protocol: u8, to: IpAddr, port: u16) -> Connection<'a> {
        Connection { input: Some(member.link), ..connection(protocol, member.address, to, port) }
    }

    fn sent_to(&self, address: IpAddr, ports: [u16; 2]) -> Vec<Connection<'a>> {
        let mut samples: Vec<_> = self
            .turns(ports)
            .map(|(member, port)| Self::sent_by(member, TCP, address, port))
            .collect();
        samples.dedup_by_key(|sample| (sample.source, sample.destination));
        samples
    }

    /// To a port of the node's own, if something listens there.
    fn sent_to_listener(&self, port: u16) -> Probed<Vec<Connection<'a>>> {
        let uplinks = self.node.uplinks(self.family)?;
        let own = uplinks
            .iter()
            .flat_map(|uplink| uplink.addresses(self.family))
            .map(|address| address.ip);
        let own = own.chain(self.walker.source_for(self.members[0].address)).next();
        let address = services::listener(self.family, port, own);
        Ok(address.map(|address| self.sent_to(address, [port; 2])).unwrap_or_default())
    }

    fn api_server(&mut self) -> Probed<()> {
        let services = services::cluster_ips(self.node, self.walker, self.family)?;
        let samples = match services.iter().find(|service| service.is_api) {
            Some(api) => self.sent_to(api.address.ip(), [api.address.port(); 2]),
            None => self.sent_to_listener(API_PORT)?,
        };
        self.add(Goal::ApiServer, format!("from {} to the API server", self.name), samples);
        Ok(())
    }

    fn neighbours(&mut self) {
        let pairs = self.turns([80, 8080]).zip(self.members.iter().cycle().skip(1));
        let samples = pairs
            .filter(|((from, _), to)| from.address != to.address)
            .map(|((from, port), to)| Self::sent_by(from, TCP, to.address, port));
        self.add(Goal::Neighbour, format!("from {} to each other", self.name), samples.collect());
    }

    fn outside(&mut self) -> Probed<()> {
        let Some(uplink) = uplink(self.node, self.walker, self.family)? else { return Ok(()) };
        if let Some(address) = visitor(self.walker, uplink, self.family) {
            let phrase = format!("from {} out of {}", self.name, printable(&uplink.name));
            self.add(Goal::Outside, phrase, self.sent_to(address, [443, 80]));
        }
        Ok(())
    }

    fn other_nodes(&mut self) {
        let (topology, own) = (self.walker.topology, self.members[0].address);
        // Without a tunnel, a route to another node's pods can only be told by its likeness to this one's.
        let cluster = Span::around(from_address(own), if own.is_ipv4() { 16 } else { 48 });
        for link in &topology.interfaces {
            let is_overlay = owners::is_overlay(&link.name);
            let is_remote = |route: &&Route| {
                !route.destination.has(own)
                    && (is_overlay
                        || route.gateway.is_some() && route.destination.overlaps(cluster))
            };
            let mut routes = link.routes(self.family).filter(is_remote);
            let Some(remote) = routes.find_map(|route| topology.hosts_in(route).next()) else {
                continue;
            };
            let (name, over) = (self.name.clone(), printable(&link.name));
            let goal = if is_overlay { Goal::Overlay } else { Goal::OtherNode };
            let outbound = self.sent_to(remote, [80, 8080]);
            let inbound = self
                .turns([80, 8080])
                .map(|(to, port)| connection(TCP, remote, to.address, port))
                .collect();
            self.add(goal, format!("from {name} to other nodes over {over}"), outbound);
            self.add(goal, format!("from other nodes over {over} to {name}"), inbound);
        }
    }

    fn services(&mut self) -> Probed<()> {
        let services = services::cluster_ips(self.node, self.walker, self.family)?;
        let pairs =
            services.iter().filter(|service| !service.is_api).zip(self.members.iter().cycle());
        let samples = pairs.take(SAMPLES).map(|(service, &member)| {
            Self::sent_by(member, service.protocol, service.address.ip(), service.address.port())
        });
        self.add(Goal::Service, format!("from {} to services", self.name), samples.collect());
        Ok(())
    }

    fn kubelet(&mut self) -> Probed<()> {
        let samples = self.sent_to_listener(KUBELET_PORT)?;
        self.add(Goal::Kubelet, format!("from {} to kubelet", self.name), samples);
        let probes = self.turns([80, 8080]).filter_map(|(member, port)| {
            Some(connection(TCP, self.walker.source_for(member.address)?, member.address, port))
        });
        self.add(Goal::FromKubelet, format!("from kubelet to {}", self.name), probes.collect());
        Ok(())
    }

    /// A tunnel has far ends only once the cluster has another node.
    fn tunnels(&mut self) {
        for tunnel in
            self.walker.topology.interfaces.iter().filter(|one| owners::is_overlay(&one.name))
        {
            let (protocol, port) = match tunnel.tunnel_port {
                Some(port) => (UDP, port),
                None if tunnel.kind == b"ipip" => (libc::IPPROTO_IPIP as u8, 0),
                None => continue,
            };
            let gateways = tunnel.routes(self.family).filter_map(|route| route.gateway);
            let is_beyond = |peer: &IpAddr| {
                let route = self.walker.route_to(*peer).filter(|route| route.family == self.family);
                route.is_some_and(|route| route.interface != tunnel.index)
            };
            let peers = tunnel
                .neighbours
                .iter()
                .copied()
                .chain(gateways.filter(|_| port == 0))
                .filter(is_beyond);
            let samples = peers.take(SAMPLES).filter_map(|peer| {
                Some(Connection {
                    is_one_way: true,
                    ..connection(protocol, peer, self.walker.source_for(peer)?, port)
                })
            });
            let phrase = format!("from other nodes to the tunnel {}", printable(&tunnel.name));
            self.add(Goal::Tunnel, phrase, samples.collect());
        }
    }
}
