//! The connections that this host must carry for its pods and containers, and whether it does.

mod allow_list;
mod duties;
mod fate;
mod judge;
mod masquerade;
mod services;

use std::net::IpAddr;

use super::networks::{Kind, Network};
use super::snapshot::Interface;
use super::walk::{CLIENT_PORT, Change, Connection, Verdict, Walker};
use super::{Node, walk};
use crate::model::Family;
use crate::netfilter::Probed;
pub use {duties::all, fate::Fate, judge::*};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    ApiServer,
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
    /// Another node's packets for the overlay's own port.
    Tunnel,
    /// From the outside to a published port.
    Published,
}

/// One kind of connection that the host must carry.
pub struct Duty<'a> {
    pub goal: Goal,
    pub network: &'a Network,
    pub family: Family,
    /// What follows the word "connections" in a summary, such as "from cni0 to the API server".
    pub phrase: String,
    /// A few examples, between different members and to different ports. One that passes is enough.
    pub samples: Vec<Connection<'a>>,
}

impl Duty<'_> {
    /// No cluster works without it, so a rule that singles it out is a fault too.
    pub fn is_vital(&self) -> bool {
        // Docker's containers may be kept from each other by design.
        self.goal == Goal::Neighbour && self.network.kind == Kind::Pods
            || matches!(
                self.goal,
                Goal::ApiServer | Goal::Overlay | Goal::FromKubelet | Goal::Tunnel
            )
    }
}

fn connection(protocol: u8, source: IpAddr, destination: IpAddr, port: u16) -> Connection<'static> {
    let (source, destination) = ((source, CLIENT_PORT).into(), (destination, port).into());
    Connection { protocol, source, destination, input: None, is_one_way: false }
}

/// An address behind `interface`: one on the internet if it leads there, or else a neighbour's.
fn visitor(walker: &Walker, interface: &Interface, family: Family) -> Option<IpAddr> {
    let outside = walk::outside(family);
    match walker.route_to(outside) {
        Some(route) if route.interface == interface.index => Some(outside),
        _ => interface.routes(family).find_map(|route| walker.topology.hosts_in(route).next()),
    }
}

/// The interface of the route that is in use for the internet, whatever others have a higher metric.
pub fn uplink<'a>(
    node: &'a Node,
    walker: &Walker<'a>,
    family: Family,
) -> Probed<Option<&'a Interface>> {
    let route = walker.route_to(walk::outside(family));
    let in_use = route.and_then(|route| walker.topology.interface(route.interface));
    Ok(in_use.or(node.uplinks(family)?.first().copied()))
}

/// The walker for duties. It takes forwarding to be on, which `forwarding` checks.
pub fn walker<'a>(node: &'a Node) -> Probed<Walker<'a>> {
    Ok(node.walker()?.with(&[Change::Forwarding]))
}

/// A sentence about a connection that works now and would not after `changes`, if there is one.
pub fn broken_by(node: &Node, changes: &[Change]) -> Probed<Option<String>> {
    let now = walker(node)?;
    let then = now.clone().with(changes);
    for duty in all(node, &now)? {
        for sample in &duty.samples {
            let (before, after) = (now.walk(sample), then.walk(sample));
            let lost =
                |end: usize| before.translated[end].is_some() && after.translated[end].is_none();
            let fate = match (before.verdict, after.verdict) {
                (Verdict::Drop, _) => continue,
                (_, Verdict::Drop) => format!("be dropped by {}", after.reason),
                (Verdict::Accept, Verdict::Unknown) => format!("be in doubt: {}", after.reason),
                _ if lost(0) || lost(1) => "lose their address translation".into(),
                _ => continue,
            };
            return Ok(Some(format!("connections {} would {fate}", duty.phrase)));
        }
    }
    Ok(None)
}
