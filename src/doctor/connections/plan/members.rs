//! The connections of each pod or container: to the others, to the outside, and to this host.

use std::net::IpAddr;

use super::{INNER_PORTS, OUTER_PORTS, Planner};
use crate::capture::Captured;
use crate::doctor::connections::{DNS_PORT, Goal, visitor};
use crate::doctor::networks::{Member, NetworkKind};
use crate::doctor::owners::{docker, kubelet, podman};
use crate::doctor::words;
use crate::ruleset::family_of;
use crate::walk::{Connection, TCP, UDP};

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
        let Some((uplink, far)) = uplink.zip(far) else {
            let family = words::version(self.family);
            self.plan
                .coverage
                .leave_out(format!("the way out in {family}, for which there is no route"));
            return Ok(());
        };
        let cases =
            self.for_each_member(|member| OUTER_PORTS.map(|port| member.dials(TCP, far, port)));
        self.add(Goal::Outside, format!("from {} out of {uplink}", self.name), cases);
        Ok(())
    }

    pub(super) fn kubelet(&mut self) -> Captured<()> {
        if let Some(kubelet) = self.listener(kubelet::PORT, self.node_address()?)? {
            let cases = self.for_each_member(|pod| [pod.dials(TCP, kubelet.ip(), kubelet.port())]);
            self.add(Goal::Kubelet, format!("from {} to kubelet", self.name), cases);
        }
        let probes = self.for_each_member(|Member { address, .. }| {
            let source = self.walker.source_for(address);
            INNER_PORTS
                .into_iter()
                .filter_map(move |port| Some(Connection::new(TCP, source?, address, port)))
        });
        self.add(Goal::FromKubelet, format!("from kubelet to {}", self.name), probes);
        Ok(())
    }

    /// A container asks each of its name servers in turn, so one that answers is enough.
    pub(super) fn engine_dns(&mut self) -> Captured<()> {
        let mut servers: Vec<IpAddr> = match (self.network.kind, self.network.bridge()) {
            (NetworkKind::Podman, Some(bridge)) => podman::name_servers(self.node, bridge)?,
            // A container with narrow mounts does not see Docker's settings, and can judge all else.
            (NetworkKind::Docker, _) => docker::name_servers(self.node).unwrap_or_else(|error| {
                self.plan.coverage.leave_out(format!("containers' DNS, since {error}"));
                Vec::new()
            }),
            _ => Vec::new(),
        };
        // Without a route to a server, the host is off line itself.
        servers.retain(|&server| {
            family_of(server) == self.family && self.walker.route_to(server).is_some()
        });
        let ask =
            |member: Member<'a>| servers.iter().map(move |&to| member.dials(UDP, to, DNS_PORT));
        let cases = self.for_each_member(ask);
        self.add(Goal::EngineDns, format!("from {} to their DNS server", self.name), cases);
        Ok(())
    }
}
