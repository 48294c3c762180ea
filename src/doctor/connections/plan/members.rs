//! The connections of each pod or container: to the others, to the outside, and to this host.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::{INNER_PORTS, OUTER_PORTS, Planner};
use crate::capture::network::sockets;
use crate::capture::{Captured, if_captured, resolver};
use crate::doctor::connections::{Case, Goal, visitor};
use crate::doctor::networks::Member;
use crate::doctor::owners::{DNS_PORT, kubelet};
use crate::doctor::words;
use crate::ruleset::family_of;
use crate::walk::{self, CLIENT_PORT, Connection, TCP, UDP, Verdict};

const MOST_SHARED_PORTS: usize = 16;

impl<'a> Planner<'_, 'a> {
    /// From each member, and to each.
    pub(super) fn neighbours(&mut self) {
        // The next two, each with a port of its own. In a network of two, that is the other one twice.
        let partners = |member: Member<'a>| {
            let is_other = move |other: &&Member| other.address != member.address;
            let position = self.members.iter().position(|one| one.address == member.address);
            let (before, after) = self.members.split_at(position.unwrap_or(0));
            after.iter().chain(before).filter(is_other).cycle().zip(INNER_PORTS)
        };
        let mut cases = self.for_each_member(|from| {
            partners(from).map(move |(to, port)| from.dials(TCP, to.address, port))
        });
        if self.members.len() > 2 {
            cases.extend(self.for_each_member(|to| {
                partners(to).map(move |(from, port)| from.dials(TCP, to.address, port))
            }));
        }
        self.add(Goal::Neighbour, format!("from {} to each other", self.name), cases);
    }

    pub(super) fn outside(&mut self) -> Captured<()> {
        if self.network.is_internal {
            return Ok(());
        }
        let uplink = self.node.uplink(self.family)?;
        let far = uplink.and_then(|uplink| visitor(self.walker, uplink, self.family));
        if far != Some(walk::outside(self.family)) {
            let family = words::version(self.family);
            let way = format!("the way to the internet in {family}");
            self.plan.coverage.leave_out(format!("{way}, since there is no default route"));
        }
        let Some((uplink, far)) = uplink.zip(far) else { return Ok(()) };
        let cases =
            self.for_each_member(|member| OUTER_PORTS.map(|port| member.dials(TCP, far, port)));
        self.leave_out_way_back(far);
        self.add(Goal::Outside, format!("from {} out of {uplink}", self.name), cases);
        Ok(())
    }

    /// Replies to any other source than this host's own address depend on the network outside.
    fn leave_out_way_back(&mut self, far: IpAddr) {
        let walk = self.walker.walk(&self.members[0].dials(TCP, far, OUTER_PORTS[0]));
        let target = match walk.translated {
            [None, None] if walk.verdict == Verdict::Accept => {
                format!("{}, which is not masqueraded", self.name)
            }
            [Some(source), _] if !self.walker.topology.routing.is_local(source.ip()) => {
                format!("{}, which this host does not have", source.ip())
            }
            _ => return,
        };
        self.plan.coverage.leave_out(format!("the way back to {target}"));
    }

    /// The host fetches images, and asks its name servers for Docker's resolver.
    pub(super) fn host_to_outside(&mut self) -> Captured<()> {
        // Whoever needs resolv.conf has said if it could not be read.
        let servers = resolver::name_servers_without_stub(self.node.machine).unwrap_or_default();
        let server =
            servers.into_iter().find(|&one| family_of(one) == self.family && !one.is_loopback());
        let web = self.walker.dials(TCP, (walk::outside(self.family), OUTER_PORTS[0]).into());
        // A firewall that keeps no state admits replies by their port.
        let range = if_captured(sockets::local_port_range(self.node.machine))?.flatten();
        for port in range.unwrap_or([CLIENT_PORT; 2]) {
            let from =
                |one: Connection<'a>| Connection { source: (one.source.ip(), port).into(), ..one };
            let phrase = format!("from the host's port {port} to the internet");
            self.add_optional(Goal::HostToOutside, phrase, web.map(from).as_slice());
        }
        let dns = server.and_then(|server| self.walker.dials(UDP, (server, DNS_PORT).into()));
        self.add_optional(
            Goal::HostToOutside,
            "from the host to its name server".into(),
            dns.as_slice(),
        );
        Ok(())
    }

    /// The ports that the host serves at all of its addresses, the published ones among them.
    pub(super) fn shared_host_ports(&mut self) -> Captured<()> {
        let Some(own) = self.node_address()? else { return Ok(()) };
        let sockets =
            self.node.listeners(TCP)?.iter().filter(|socket| socket.ip().is_unspecified());
        let ports = BTreeSet::from_iter(sockets.map(SocketAddr::port));
        if ports.len() > MOST_SHARED_PORTS {
            let most =
                format!("all but {MOST_SHARED_PORTS} of the ports that the host serves to all");
            self.plan.coverage.leave_out(format!("containers' way to {most}"));
        }
        for port in ports.into_iter().take(MOST_SHARED_PORTS) {
            let sample = self.members[0].dials(TCP, own, port);
            let phrase = format!("from {} to the host's port {port}", self.name);
            self.add_optional(Goal::HostPort, phrase, &[sample]);
        }
        Ok(())
    }

    /// A server that listens on the bridge's address, and on no other, is there for the members.
    pub(super) fn host_ports(&mut self) -> Captured<()> {
        let Some(bridge) = self.network.bridge() else { return Ok(()) };
        let sockets = self.node.listeners(TCP)?;
        for own in bridge.addresses(self.family) {
            for socket in sockets.iter().filter(|socket| socket.ip() == own.ip) {
                let port = socket.port();
                let is_elsewhere = |other: &SocketAddr| {
                    other.port() == port && other != socket && !other.ip().is_loopback()
                };
                let mut published = self.node.docker_ports().iter().flatten();
                let is_proxy = published.any(|published| published.on_host == *socket);
                if port != DNS_PORT && !is_proxy && !sockets.iter().any(is_elsewhere) {
                    let cases = self.for_each_member(|member| [member.dials(TCP, own.ip, port)]);
                    self.add(
                        Goal::HostPort,
                        format!("from {} to the host's port {port}", self.name),
                        cases,
                    );
                }
            }
        }
        Ok(())
    }

    pub(super) fn kubelet(&mut self) -> Captured<()> {
        if let Some(kubelet) = self.listener(kubelet::PORT, self.node_address()?)? {
            let cases = self.for_each_member(|pod| [pod.dials(TCP, kubelet.ip(), kubelet.port())]);
            self.add(Goal::Kubelet, format!("from {} to kubelet", self.name), cases);
        }
        self.host_to_members(Goal::FromKubelet, "kubelet");
        let sockets = self.node.listeners(TCP)?.iter();
        let own = sockets
            .filter(|socket| socket.ip().is_loopback() && family_of(socket.ip()) == self.family);
        let samples =
            own.take(INNER_PORTS.len()).map(|to| Connection::new(TCP, to.ip(), to.ip(), to.port()));
        self.add(
            Goal::Loopback,
            "from the host to its own loopback".into(),
            [Case::any_of(samples)],
        );
        Ok(())
    }

    /// `client` names the program on the host that connects.
    pub(super) fn host_to_members(&mut self, goal: Goal, client: &str) {
        let walker = self.walker;
        let cases = self.for_each_member(|Member { address, .. }| {
            INNER_PORTS
                .into_iter()
                .filter_map(move |port| walker.dials(TCP, (address, port).into()))
        });
        self.add(goal, format!("from {client} to {}", self.name), cases);
    }
}
