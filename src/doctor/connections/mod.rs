//! The connections that this host must carry for its pods and containers, and whether it does.
//!
//! `plan` lists them, `judge` gives one connection's fate, `policy` tells an intended drop from a fault,
//! `translation` finds faults in NAT, and `assessment` gathers the faults of all. `optional` says what
//! counts for a connection that the host need not carry, and `recent` judges those that were really tried.

mod allow_list;
mod assessment;
mod fault;
mod judge;
mod limits;
mod masquerade;
mod optional;
mod plan;
mod policy;
pub mod recent;
mod sentence;
mod slip;
mod translation;

use std::net::IpAddr;

use crate::capture::Captured;
use crate::doctor::Node;
use crate::doctor::fixes::shell::quote;
use crate::doctor::networks::{Network, NetworkKind};
use crate::model::Family;
use crate::ruleset::{Interface, Route};
use crate::walk::{self, Connection, HostChange, Verdict, Walker};
pub use assessment::{Assessment, Denial};
pub use fault::{Fault, Flaw};
pub use judge::{Judge, MOST_WORK};
pub use plan::{Plan, published_ports};
pub use policy::{is_aimed, overlooks};
use slip::Slip;

/// What a connection is for. It starts at a member of the network, unless that is said otherwise.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    ApiServer,
    /// The cluster's DNS service.
    Dns,
    NodeLocalDns,
    /// The name server that a container's engine gives it, or that the cluster's DNS asks.
    EngineDns,
    /// Another member of the same network.
    Neighbour,
    /// To or from a pod on another node, through a tunnel's interface.
    Overlay,
    /// The same by a plain route, which may lead to something other than pods.
    OtherNode,
    Outside,
    Service,
    /// The pod itself, through a service that it is an endpoint of.
    Hairpin,
    Kubelet,
    /// A port that the host serves on the network's bridge alone.
    HostPort,
    FromKubelet,
    HostToApiServer,
    HostToService,
    HostToContainer,
    /// From the host to the internet, or to its name server.
    HostToOutside,
    /// From a node to its own servers on loopback, such as those that kubelet probes.
    Loopback,
    /// From the host to a container whose port is published on loopback alone.
    LoopbackPort,
    NodesToApiServer,
    NodesToKubelet,
    /// The overlay's own packets, to or from another node.
    Tunnel,
    /// From the outside to a node port, or to a service's external address.
    NodePort,
    /// From the outside to a published port.
    Published,
    /// The same, by an uplink whose default route a VPN's has replaced.
    PublishedBesideVpn,
    /// The same, by another interface or from the neighbours there.
    OtherEntrance,
    /// From the outside to a port that an operator's own rule forwards.
    Forward,
}

impl Goal {
    /// Whether kube-proxy's rules take the connection, unless it is for an address of the host's.
    fn is_by_service(self) -> bool {
        use Goal::*;
        matches!(
            self,
            ApiServer | Dns | Service | Hairpin | HostToApiServer | HostToService | NodePort
        )
    }

    /// Whether a host has a requirement for each of many ports or services.
    fn is_one_of_many(self) -> bool {
        use Goal::*;
        matches!(
            self,
            Service | Hairpin | NodePort | Published | PublishedBesideVpn | LoopbackPort | HostPort
        ) || matches!(self, HostToService | Forward)
    }
}

/// One kind of connection that the host must carry.
pub struct Requirement<'a> {
    pub goal: Goal,
    pub network: &'a Network,
    pub family: Family,
    /// What follows the word "connections" in a summary, such as "from cni0 to the API server".
    pub phrase: String,
    /// One for each member, or each far end. All of them must pass.
    pub cases: Vec<Case<'a>>,
}

/// The connection of one member, or to one far end, or one stretch of a proxied connection.
pub struct Case<'a> {
    /// They differ in what the case is not about, such as the port or the other end. One that passes
    /// is enough, so that a rule about that decides nothing.
    pub samples: Vec<Connection<'a>>,
    /// It leads to a service, and must pass to each of its endpoints.
    pub is_for_each_endpoint: bool,
}

impl<'a> Case<'a> {
    fn any_of(samples: impl IntoIterator<Item = Connection<'a>>) -> Self {
        Self { samples: samples.into_iter().collect(), is_for_each_endpoint: false }
    }

    fn to_each_endpoint(samples: impl IntoIterator<Item = Connection<'a>>) -> Self {
        Self { is_for_each_endpoint: true, ..Self::any_of(samples) }
    }
}

impl Requirement<'_> {
    /// No cluster or container works without it, so a rule that singles it out is a fault too.
    pub fn is_vital(&self) -> bool {
        use Goal::*;
        match self.goal {
            // Docker's containers may be kept from each other by design.
            Neighbour => self.network.kind == NetworkKind::Pods,
            ApiServer | Dns | NodeLocalDns | EngineDns | Overlay | FromKubelet | Tunnel => true,
            HostToApiServer | NodesToApiServer | NodesToKubelet | Loopback => true,
            _ => false,
        }
    }

    /// Such as "IPv6 connections from cni0 to each other".
    pub fn subject(&self) -> String {
        let family = if self.family == Family::Ip6 { "IPv6 " } else { "" };
        format!("{family}connections {}", self.phrase)
    }
}

/// An address behind `interface`: one on the internet if it leads there, or else a neighbour's.
fn visitor(walker: &Walker, interface: &Interface, family: Family) -> Option<IpAddr> {
    let outside = walk::outside(family);
    match walker.route_to(outside) {
        Some(route) if route.interface == interface.index => Some(outside),
        // A blackhole or an `ip rule` overrides its default route, which the walk will show.
        None if interface.routes(family).any(Route::is_main_default) => Some(outside),
        _ => interface.routes(family).find_map(|route| walker.topology.hosts_in(route).next()),
    }
}

/// The command that shows a connection's steps.
pub fn trace_command(sample: &Connection) -> String {
    let Connection { protocol, source, mut destination, input, .. } = *sample;
    let mut options = match protocol {
        walk::TCP => String::new(),
        walk::UDP => " --udp".into(),
        _ => " --ipip".into(),
    };
    options.extend(input.map(|input| format!(" --interface {}", quote(&input.name))));
    destination.set_port(destination.port().max(1));
    // A shell would take brackets for a pattern.
    let quote = if destination.is_ipv6() { "'" } else { "" };
    let client = if source.port() == walk::CLIENT_PORT {
        source.ip().to_string()
    } else {
        format!("{quote}{source}{quote}")
    };
    format!("iptables-shim trace{options} {client} {quote}{destination}{quote}")
}

/// A sentence about a connection of a pod or container that works now and would not after `changes`,
/// if there is one.
pub fn broken_by<'a>(node: &'a Node<'a>, changes: &[HostChange<'a>]) -> Captured<Option<String>> {
    let judge = Judge::new(node)?;
    // Turning bridge netfilter on makes a pod's way to itself depend on hairpin mode. That is no reason
    // to leave every other pod without its services.
    let counts = |requirement: &&Requirement| {
        requirement.goal != Goal::Hairpin && requirement.network.kind != NetworkKind::Guests
    };
    for requirement in Plan::new(node, &judge.walker)?.requirements.iter().filter(counts) {
        let now = judge.for_goal(requirement.goal);
        let changed = now.with(changes);
        for sample in requirement.cases.iter().flat_map(|case| &case.samples) {
            if judge.is_exhausted() {
                return Ok(Some("some of this host's very many connections might die".into()));
            }
            let before = now.walk(sample);
            let after = changed.walk(sample);
            let mut ends = before.translated.iter().zip(after.translated);
            let loses_nat = ends.any(|(before, after)| before.is_some() && after.is_none());
            let fate = match (before.verdict, after.verdict) {
                (Verdict::Drop, _) => continue,
                _ if after.cause == walk::Cause::Hairpin => continue,
                (_, Verdict::Drop) => format!("be dropped by {}", after.reason),
                (Verdict::Accept, Verdict::Unknown) => format!("be in doubt: {}", after.reason),
                _ if loses_nat => "lose their address translation".into(),
                _ => continue,
            };
            return Ok(Some(format!("{} would {fate}", requirement.subject())));
        }
    }
    Ok(None)
}
