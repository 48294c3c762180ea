//! The connections that kube-proxy's rules take: to cluster IPs, node ports and external addresses.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use super::Planner;
use crate::capture::Captured;
use crate::doctor::connections::{Case, Goal, visitor};
use crate::doctor::networks::Member;
use crate::doctor::owners::kube_proxy::{MOST_NATIVE_SERVICES, Service, Services};
use crate::doctor::owners::kubelet::API_SERVER_PORT;
use crate::model::Family;
use crate::model::text::printable;
use crate::ruleset::protocol_name;
use crate::walk::{Connection, TCP};

/// A pod's way to itself takes a walk to each endpoint of its service. In a service with more than this,
/// it is walked only for each kind of link.
const MOST_HAIRPINS_OF_A_SERVICE: usize = 8;
const MOST_SERVICES_OF_THE_HOST: usize = 8;

fn dial<'a>(member: Member<'a>, service: &Service) -> Connection<'a> {
    member.dials(service.protocol, service.address.ip(), service.address.port())
}

/// A service is closed to the outside on purpose if it admits only some clients, or if its traffic policy
/// is `Local` and this node has no endpoint.
fn is_open(service: &&Service) -> bool {
    service.is_damaged || !service.endpoints().is_empty()
}

impl<'a> Planner<'_, 'a> {
    /// Returns whether the cluster has its API in this family. Its service has only one.
    pub(super) fn api_server(&mut self, services: &Services) -> Captured<bool> {
        let phrase = format!("from {} to the API server", self.name);
        if let Some(api) = services.api_server() {
            self.add(Goal::ApiServer, phrase, self.for_all(api));
            return Ok(true);
        }
        let other = if self.family == Family::Ip { Family::Ip6 } else { Family::Ip };
        if Services::read(self.node, self.walker, other)?.api_server().is_some() {
            return Ok(false);
        }
        if let Some(api) = self.listener(API_SERVER_PORT, self.node_address()?)? {
            let cases = self.for_each_member(|pod| [pod.dials(TCP, api.ip(), api.port())]);
            self.add(Goal::ApiServer, phrase, cases);
        }
        Ok(self.family == Family::Ip || !self.network.is_routed(Family::Ip))
    }

    pub(super) fn cluster_dns(&mut self, services: &Services) {
        if let Some(dns) = services.cluster_dns() {
            let phrase = format!("from {} to the cluster's DNS", self.name);
            self.add(Goal::Dns, phrase, self.for_all(dns));
        }
    }

    /// To each endpoint of a service that every pod needs, and from each pod.
    fn for_all(&self, service: &Service) -> Vec<Case<'a>> {
        let mut cases = vec![self.to_each_endpoint(service)];
        if self.members.len() > 1 {
            cases.extend(self.for_each_member(|pod| [dial(pod, service)]));
        }
        cases
    }

    fn to_each_endpoint(&self, service: &Service) -> Case<'a> {
        Case::to_each_endpoint(self.clients().map(|pod| dial(pod, service)))
    }

    pub(super) fn cluster_ips(&mut self, services: &Services, wants_all: bool) {
        let is_ordinary = |one: &&Service| !one.is_api_server() && !one.is_cluster_dns();
        let ordinary = services.cluster_ips.iter().filter(is_ordinary);
        let most = if wants_all { usize::MAX } else { 1 };
        for service in self.distinct(ordinary.take(most).collect()) {
            let phrase = format!("from {} to {}", self.name, title(service));
            self.add(Goal::Service, phrase, [self.to_each_endpoint(service)]);
        }
    }

    /// Enough of `services` to cover each way in which the host treats a service and an endpoint.
    fn distinct<'s, 'n>(&self, mut services: Vec<&'s Service<'n>>) -> Vec<&'s Service<'n>> {
        let walks = services.iter().map(|service| service.endpoints().len().max(1)).sum();
        if self.likeness.can_afford(walks) {
            return services;
        }
        // A large service is walked only for what no small one covers.
        services.sort_by_key(|service| service.endpoints().len());
        let mut seen = HashSet::new();
        services.retain(|service| {
            let own = (service.protocol, self.likeness.of_socket(service.address));
            let mut is_new = seen.insert((own, None));
            for &endpoint in service.endpoints() {
                is_new |= seen.insert((own, Some(self.likeness.of_endpoint(endpoint))));
            }
            is_new || service.is_damaged
        });
        services
    }

    /// Each pod that is an endpoint, through the smallest of its services.
    pub(super) fn hairpins(&mut self, services: &Services) {
        let pods = self.members.iter().filter(|pod| pod.is_real);
        let mut smallest =
            HashMap::<IpAddr, Option<&Service>>::from_iter(pods.map(|pod| (pod.address, None)));
        for service in &services.cluster_ips {
            for endpoint in service.endpoints() {
                let Some(known) = smallest.get_mut(&endpoint.ip()) else { continue };
                if known.is_none_or(|known| service.endpoints().len() < known.endpoints().len()) {
                    *known = Some(service);
                }
            }
        }
        let served =
            self.members.iter().filter_map(|&pod| Some((pod, (*smallest.get(&pod.address)?)?)));
        let served = Vec::from_iter(served);
        let mut seen = HashSet::new();
        for (pod, service) in
            self.likeness.representatives(&served, |(pod, _)| self.likeness.of_member(pod))
        {
            let is_small = service.endpoints().len() <= MOST_HAIRPINS_OF_A_SERVICE;
            if is_small || seen.insert(self.likeness.of_link(&pod)) {
                let phrase = format!("from a pod to itself through {}, by hairpin", title(service));
                self.add(Goal::Hairpin, phrase, [Case::to_each_endpoint([dial(pod, service)])]);
            }
        }
    }

    /// Pods on the host's network use the API's service, and often others.
    pub(super) fn host_to_services(&mut self, services: &Services) -> Captured<()> {
        let mut others =
            Vec::from_iter(services.cluster_ips.iter().filter(|one| !one.is_api_server()));
        others.sort_by_key(|service| (!service.is_cluster_dns(), service.endpoints().len()));
        // The smallest for each port that endpoints have, since the host's firewall sees that one.
        let mut ports = HashSet::new();
        others.retain(|one| {
            ports.insert((one.protocol, one.endpoints().first().map(SocketAddr::port)))
        });
        let count =
            (1..MOST_SERVICES_OF_THE_HOST).take_while(|&count| self.likeness.can_afford(count + 1));
        others.truncate(1 + count.count());
        let api = services.api_server().map(|api| (Goal::HostToApiServer, api));
        for (goal, service) in
            api.into_iter().chain(others.into_iter().map(|one| (Goal::HostToService, one)))
        {
            let Service { protocol, address, .. } = service;
            // The host needs a route even to an address that will be translated. The walk shows its lack.
            let source = self.walker.source_for(address.ip()).or(self.node_address()?);
            let Some(source) = source else { continue };
            let sample = Connection::new(*protocol, source, address.ip(), address.port());
            let phrase = format!("from the host to {}", title(service));
            self.add(goal, phrase, [Case::to_each_endpoint([sample])]);
        }
        Ok(())
    }

    pub(super) fn node_ports(&mut self, services: &Services) -> Captured<()> {
        let ports = self.distinct(services.node_ports.iter().filter(is_open).collect());
        if ports.is_empty() {
            return Ok(());
        }
        // If the node has none of the addresses that the rules name, the walk will show that.
        let routing = &self.walker.topology.routing;
        let is_restricted = services.node_addresses.iter().any(|&own| routing.is_local(own));
        let serves = |ip: &IpAddr| !is_restricted || services.node_addresses.contains(ip);
        let mut links = self
            .node
            .uplink(self.family)?
            .into_iter()
            .chain(self.node.outer_interfaces(&|_| true)?);
        let entrance = links.find_map(|link| {
            let own = link.addresses(self.family).map(|own| own.ip).find(serves)?;
            Some((link, visitor(self.walker, link, self.family)?, own))
        });
        let Some((link, client, own)) = entrance else {
            self.plan.coverage.leave_out("node ports, which no outside address serves");
            return Ok(());
        };
        for Service { protocol, address, .. } in ports {
            let port = address.port();
            let sample =
                Connection { input: Some(link), ..Connection::new(*protocol, client, own, port) };
            let phrase =
                format!("from outside to the node port {port}/{}", protocol_name(*protocol));
            self.add(Goal::NodePort, phrase, [Case::to_each_endpoint([sample])]);
        }
        let read = services.node_ports.iter().filter(|port| port.endpoints.is_some());
        self.plan.coverage.node_ports = self.plan.coverage.node_ports.max(read.count());
        Ok(())
    }

    /// Those of load balancers too. One that is in no interface's subnet is reached by the uplink.
    pub(super) fn external_addresses(&mut self, services: &Services) -> Captured<()> {
        let uplink = self.node.uplink(self.family)?;
        let outer = self.node.outer_interfaces(&|_| true)?;
        for service in self.distinct(services.external.iter().filter(is_open).collect()) {
            let Service { protocol, address, .. } = *service;
            let link =
                outer.iter().copied().find(|link| link.is_in_subnet(address.ip())).or(uplink);
            let client = link.and_then(|link| visitor(self.walker, link, self.family));
            let Some(client) = client.filter(|&client| client != address.ip()) else {
                self.plan.coverage.leave_out(format!("the external address {address}"));
                continue;
            };
            let sample = Connection::new(protocol, client, address.ip(), address.port());
            let phrase = format!("from outside to the external address of {}", title(service));
            let case = Case::to_each_endpoint([Connection { input: link, ..sample }]);
            self.add(Goal::NodePort, phrase, [case]);
        }
        Ok(())
    }

    pub(super) fn count_services(&mut self, services: &Services) {
        let coverage = &mut self.plan.coverage;
        coverage.services += services.cluster_ips.len();
        coverage.endpoints +=
            services.cluster_ips.iter().map(|one| one.endpoints().len()).sum::<usize>();
        if services.cluster_ips.is_empty() && self.family == Family::Ip {
            coverage.leave_out("IPv4 services, for which kube-proxy's rules name no endpoint");
        }
        if services.cluster_ips.iter().any(|service| service.endpoints.is_none()) {
            coverage.leave_out(format!("the endpoints of all but {MOST_NATIVE_SERVICES} services"));
        }
        if services.external.iter().any(|service| !is_open(&service)) {
            coverage.leave_out("external addresses that are not open to all");
        }
        if services.has_sctp {
            coverage.leave_out("SCTP");
        }
    }
}

fn title(service: &Service) -> String {
    match service.name {
        [] => format!("the service {}", service.address),
        name => format!("the service {}", printable(name)),
    }
}
