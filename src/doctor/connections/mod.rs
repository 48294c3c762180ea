//! The connections that this host must carry for its pods and containers, and whether it does.

mod allow_list;
mod duties;
pub mod judge;
mod masquerade;
mod services;

use super::networks::Network;
use super::node::Node;
use super::walk::{Change, Connection, Verdict, Walker};
use crate::model::tables::Family;
use crate::netfilter::Probed;
pub use duties::all;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    ApiServer,
    /// Another member of the same network.
    Neighbour,
    /// To or from a pod on another node.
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

/// One kind of connection.
pub struct Duty<'a> {
    pub goal: Goal,
    pub network: &'a Network,
    pub family: Family,
    /// It continues "connections": "from cni0 to the API server".
    pub phrase: String,
    /// A few examples, between different members and to different ports. One that passes is enough.
    pub samples: Vec<Connection<'a>>,
    /// No cluster works without it, so a rule that singles it out is a fault too.
    pub is_vital: bool,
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
                _ if lost(0) || lost(1) => "lose their address translation".into(),
                _ => continue,
            };
            return Ok(Some(format!("connections {} would {fate}", duty.phrase)));
        }
    }
    Ok(None)
}
