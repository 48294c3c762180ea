//! What this host serves: cluster IPs and published ports.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use super::{DNS, Goal, Requirement, visitor};
use crate::capture::Captured;
use crate::capture::rules::nft::KUBE_PROXY;
use crate::doctor::Node;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, cni_plugins, docker, kube_proxy, podman};
use crate::model::Family;
use crate::ruleset::{Chain, Effect, Element, Field, Rule, RuleVerdict, TableRules, address};
use crate::ruleset::{number, protocol_name, to_address, to_port};
use crate::walk::{Connection, TCP, UDP, Walker};

pub struct Service {
    pub protocol: u8,
    pub address: SocketAddr,
    pub goal: Goal,
}

impl Service {
    /// `name` is `NAMESPACE/NAME`, and then a colon or a slash.
    fn new(name: &[u8], protocol: u8, address: SocketAddr) -> Self {
        // Users run DNS servers of their own too, and may keep pods from those.
        let is_clusters =
            name.is_empty() || owners::begins(name, &["kube-system/", "openshift-dns/"]);
        let goal = match (protocol, address.port()) {
            _ if owners::begins(name, &["default/kubernetes:", "default/kubernetes/"]) => {
                Goal::ApiServer
            }
            (UDP, DNS) if is_clusters => Goal::Dns,
            _ => Goal::Service,
        };
        Self { protocol, address, goal }
    }
}

/// The address of the first service that is for `goal`.
pub fn find(services: &[Service], goal: Goal) -> Option<SocketAddr> {
    services.iter().find(|service| service.goal == goal).map(|service| service.address)
}

/// The protocol and the port that a rule asks for, if a walk can follow them.
fn port_of(rule: &Rule) -> Option<(u8, u16)> {
    let protocol = rule.asks(Field::Protocol).first()?.first.to_be_bytes()[0];
    let port = to_port(rule.asks(Field::DestinationPort).first()?.first);
    [TCP, UDP].contains(&protocol).then_some((protocol, port))
}

fn destination_of(rule: &Rule, family: Family) -> Option<IpAddr> {
    rule.asks(Field::Destination).first().map(|span| to_address(family, span.first))
}

/// The services that kube-proxy has endpoints for, in its iptables mode or its nftables mode.
pub fn cluster_ips(node: &Node, walker: &Walker, family: Family) -> Captured<Vec<Service>> {
    let chain = node.table(family, "nat")?.and_then(|table| table.chain(kube_proxy::SERVICES));
    let from_rule = |rule: &Rule| {
        let (protocol, port) = port_of(rule).filter(|_| rule.target().is_some())?;
        Some(Service::new(&rule.comment, protocol, (destination_of(rule, family)?, port).into()))
    };
    let mut all = Vec::from_iter(chain.iter().flat_map(|chain| &chain.rules).filter_map(from_rule));

    let native = walker.tables.iter().filter(|table| table.name == KUBE_PROXY.as_bytes());
    for table in native.filter(|table| table.sees(family)) {
        // The key is an address, a protocol and a port. The chain is named `service-HASH-NAMESPACE/NAME/...`.
        let from_element = |element: &Element| {
            let (ip, rest) = element.first.split_last_chunk::<8>()?;
            let RuleVerdict::Goto(chain) = element.verdict()? else { return None };
            let name = table.chains[chain as usize].name.splitn(3, |&byte| byte == b'-').nth(2)?;
            let address = (address(ip), to_port(number(&rest[4..]))).into();
            [TCP, UDP].contains(&rest[0]).then(|| Service::new(name, rest[0], address))
        };
        let map = walker.deferred.set(table, b"service-ips").ok();
        all.extend(map.iter().flat_map(|map| &map.elements).filter_map(from_element));
    }
    Ok(all)
}

/// Whose published ports a chain holds, if anybody's.
pub fn publisher(table: &TableRules, chain: &Chain) -> Option<NetworkKind> {
    if docker::publishes(table, chain) {
        Some(NetworkKind::Docker)
    } else if podman::publishes(table, chain) {
        Some(NetworkKind::Podman)
    } else {
        cni_plugins::publishes(chain).then_some(NetworkKind::Pods)
    }
}

/// One requirement for each port that a container engine has published.
pub fn published<'a>(
    node: &'a Node,
    walker: &Walker<'a>,
    family: Family,
) -> Captured<Vec<Requirement<'a>>> {
    let (topology, networks, backend) = (walker.topology, node.networks()?, node.backend()?);
    let uplink = node.uplink(family)?;
    // The connection from outside that a rule translates.
    let visit = |rule: &Rule| {
        let (protocol, port) = port_of(rule).filter(|_| rule.effect() == Effect::Dnat)?;
        let own = number(&[family.number()]);
        let (link, ip) = match destination_of(rule, family) {
            _ if !rule.asks(Field::Family).iter().all(|span| span.contains(own)) => return None,
            None => (uplink?, uplink?.addresses(family).next()?.ip),
            Some(ip) => (topology.interface(topology.routing.local(ip)?.interface)?, ip),
        };
        let is_inner = ip.is_loopback() || networks.iter().any(|network| network.has(link.index));
        let source = visitor(walker, link, family).filter(|_| !is_inner)?;
        Some(Connection { input: Some(link), ..Connection::new(protocol, source, ip, port) })
    };
    // Docker may run in the other backend. If it has chains in both, those there are left over.
    let has_docker = docker::has_chains(node, "nat")?;
    let is_live = |table: &&&TableRules| {
        let is_dockers_only = || !has_docker && docker::has_ports_chain(table);
        table.backend == backend || table.iptables().is_none() || is_dockers_only()
    };
    let (mut requirements, mut seen) = (Vec::new(), HashSet::new());
    for table in walker.tables.iter().filter(|table| table.sees(family)).filter(is_live) {
        for chain in &table.chains {
            let Some(kind) = publisher(table, chain) else { continue };
            // podman 3 publishes its ports with the CNI plugins.
            let of_kind = |kind| networks.iter().filter(move |network| network.kind == kind);
            let all = of_kind(kind)
                .chain(of_kind(NetworkKind::Podman).filter(|_| kind == NetworkKind::Pods));
            let Some(network) = all.max_by_key(|network| network.size) else { continue };
            let samples = chain.rules.iter().filter_map(visit);
            for sample in samples.filter(|one| seen.insert((one.protocol, one.destination))) {
                let (port, protocol) = (sample.destination.port(), protocol_name(sample.protocol));
                let phrase = format!("from outside to the published port {port}/{protocol}");
                let samples = vec![sample];
                requirements.push(Requirement {
                    goal: Goal::Published,
                    network,
                    family,
                    phrase,
                    samples,
                });
            }
        }
    }
    Ok(requirements)
}
