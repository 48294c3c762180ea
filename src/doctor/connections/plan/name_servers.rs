//! The connections to the name servers outside a network. Each is asked in turn, so one that answers is
//! enough.

use std::net::IpAddr;

use super::Planner;
use crate::capture::{Captured, resolver};
use crate::doctor::connections::{Case, Goal};
use crate::doctor::networks::{Member, NetworkKind};
use crate::doctor::owners::docker::{self, NameServer};
use crate::doctor::owners::kube_proxy::Services;
use crate::doctor::owners::{DNS_PORT, podman};
use crate::ruleset::{Route, family_of};
use crate::walk::{Connection, UDP};

const NODE_LOCAL_DNS: &str = "nodelocaldns";

impl<'a> Planner<'_, 'a> {
    pub(super) fn engine_dns(&mut self) -> Captured<()> {
        let mut servers = match (self.network.kind, self.network.bridge()) {
            (NetworkKind::Podman, Some(bridge)) => {
                let direct = |address| NameServer { address, is_asked_by_host: false };
                podman::name_servers(self.node, bridge)?.into_iter().map(direct).collect()
            }
            (NetworkKind::Docker, _) => {
                self.or_left_out(docker::name_servers(self.node, &self.network.patterns[0]))
            }
            _ => Vec::new(),
        };
        if servers.iter().any(|server| server.address.is_loopback()) {
            self.plan.coverage.leave_out("the name servers behind the one on loopback");
        }
        // A host without a default route is off line itself, whatever its resolv.conf still names.
        let uplink = self.node.uplink(self.family)?;
        let is_on_line =
            uplink.is_some_and(|link| link.routes(self.family).any(Route::is_main_default));
        servers.retain(|&NameServer { address, .. }| {
            family_of(address) == self.family
                && (is_on_line || self.walker.route_to(address).is_some())
        });
        let own = self.node_address()?;
        let ask = |member: Member<'a>, server: &NameServer| match server.is_asked_by_host {
            true => {
                let source = self.walker.source_for(server.address).or(own)?;
                Some(Connection::new(UDP, source, server.address, DNS_PORT))
            }
            false => Some(member.dials(UDP, server.address, DNS_PORT)),
        };
        let cases = self.for_each_member(|member| {
            Vec::from_iter(servers.iter().filter_map(|server| ask(member, server)))
        });
        self.add(Goal::EngineDns, format!("from {} to their DNS server", self.name), cases);
        Ok(())
    }

    /// By default, the cluster's DNS passes other names on to the servers in its node's resolv.conf.
    pub(super) fn upstream_dns(&mut self, services: &Services) {
        let endpoints = services.cluster_dns().map_or(&[][..], |dns| dns.endpoints());
        let serves = |pod: &Member| endpoints.iter().any(|endpoint| endpoint.ip() == pod.address);
        let pods = Vec::from_iter(self.members.iter().copied().filter(serves));
        if pods.is_empty() {
            return;
        }
        let mut servers: Vec<IpAddr> =
            self.or_left_out(resolver::name_servers_without_stub(self.node.machine));
        servers.retain(|&server| {
            family_of(server) == self.family
                && !server.is_loopback()
                && self.walker.route_to(server).is_some()
        });
        let ask =
            |pod: Member<'a>| Case::any_of(servers.iter().map(|&to| pod.dials(UDP, to, DNS_PORT)));
        let cases = Vec::from_iter(pods.into_iter().map(ask));
        self.add(Goal::EngineDns, "from the cluster's DNS to the node's name server".into(), cases);
    }

    /// NodeLocal DNSCache serves the pods at the addresses of a link of its own.
    pub(super) fn node_local_dns(&mut self) -> Captured<()> {
        let Some(link) = self.walker.topology.named(NODE_LOCAL_DNS.as_bytes()) else {
            return Ok(());
        };
        for own in link.addresses(self.family) {
            if self.node.is_listening(UDP, (own.ip, DNS_PORT).into())? {
                let cases = self.for_each_member(|pod| [pod.dials(UDP, own.ip, DNS_PORT)]);
                self.add(
                    Goal::NodeLocalDns,
                    format!("from {} to the node's DNS cache", self.name),
                    cases,
                );
            }
        }
        Ok(())
    }

    /// A container with narrow mounts does not see the host's settings, and can judge all else.
    fn or_left_out<T>(&mut self, servers: Captured<Vec<T>>) -> Vec<T> {
        servers.unwrap_or_else(|error| {
            self.plan.coverage.leave_out(format!("containers' DNS, since {error}"));
            Vec::new()
        })
    }
}
