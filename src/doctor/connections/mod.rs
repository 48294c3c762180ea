//! The connections that this host must carry for its pods and containers, and whether it does.

mod allow_list;
mod judge;
mod masquerade;
mod planner;
mod services;

use std::net::IpAddr;

use crate::capture::Captured;
use crate::doctor::Node;
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::owners::kubelet::API_SERVER_PORT as API_PORT;
use crate::model::Family;
use crate::ruleset::Interface;
use crate::walk::{self, Connection, HostChange, Verdict, Walker};
pub use {judge::*, planner::all};

const DNS: u16 = 53;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    ApiServer,
    /// The cluster's DNS service.
    Dns,
    /// Another member of the same network.
    Neighbour,
    /// To or from a pod on another node, through a tunnel's interface.
    Overlay,
    /// The same by a plain route, which may lead to something other than pods.
    OtherNode,
    Outside,
    Service,
    Kubelet,
    FromKubelet,
    /// The overlay's own packets, to or from another node.
    Tunnel,
    /// From the outside to a published port.
    Published,
}

/// One kind of connection that the host must carry.
pub struct Requirement<'a> {
    pub goal: Goal,
    pub network: &'a Network,
    pub family: Family,
    /// What follows the word "connections" in a summary, such as "from cni0 to the API server".
    pub phrase: String,
    /// A few examples, between different members and to different ports. One that passes is enough.
    pub samples: Vec<Connection<'a>>,
}

impl Requirement<'_> {
    /// No cluster works without it, so a rule that singles it out is a fault too.
    pub fn is_vital(&self) -> bool {
        match self.goal {
            // Docker's containers may be kept from each other by design.
            Goal::Neighbour => self.network.kind == NetworkKind::Pods,
            Goal::ApiServer | Goal::Dns | Goal::Overlay | Goal::FromKubelet | Goal::Tunnel => true,
            _ => false,
        }
    }
}

/// An address behind `interface`: one on the internet if it leads there, or else a neighbour's.
fn visitor(walker: &Walker, interface: &Interface, family: Family) -> Option<IpAddr> {
    let outside = walk::outside(family);
    match walker.route_to(outside) {
        Some(route) if route.interface == interface.index => Some(outside),
        _ => interface.routes(family).find_map(|route| walker.topology.hosts_in(route).next()),
    }
}

/// A sentence about a connection that works now and would not after `changes`, if there is one.
pub fn broken_by<'a>(node: &'a Node<'a>, changes: &[HostChange<'a>]) -> Captured<Option<String>> {
    let judge = Judge::new(node)?;
    for requirement in all(node, &judge.walker)? {
        if judge.is_exhausted() {
            return Ok(Some("some of this host's very many connections might die".into()));
        }
        for sample in &requirement.samples {
            let (before, after) = (judge.walk(sample, &[]), judge.walk(sample, changes));
            let mut ends = before.translated.iter().zip(after.translated);
            let loses_nat = ends.any(|(before, after)| before.is_some() && after.is_none());
            let fate = match (before.verdict, after.verdict) {
                (Verdict::Drop, _) => continue,
                (_, Verdict::Drop) => format!("be dropped by {}", after.reason),
                (Verdict::Accept, Verdict::Unknown) => format!("be in doubt: {}", after.reason),
                _ if loses_nat => "lose their address translation".into(),
                _ => continue,
            };
            return Ok(Some(format!("connections {} would {fate}", requirement.phrase)));
        }
    }
    Ok(None)
}
