//! flannel, on its own or built into k3s. The CNI bridge plugin makes its pods' bridge.

use std::net::IpAddr;

use super::Owner;
use crate::capture::flannel::Lease;
use crate::doctor::Node;
use crate::ruleset::Topology;

pub const OWNER: Owner = Owner {
    chains: &["FLANNEL-"],
    masquerade_chains: &["FLANNEL-POSTRTG"],
    serves_pods: true,
    ..Owner::named("flannel")
};

/// Whether flannel is set to masquerade a pod.
pub fn masquerades(node: &Node, pod: IpAddr) -> bool {
    lease(node, pod).is_some_and(|lease| lease.masquerades && lease.subnet.has(pod))
}

pub fn lacks_route(node: &Node, topology: &Topology, pod: IpAddr) -> bool {
    lease(node, pod).is_some_and(|lease| lease.lacks_route(topology, pod))
}

/// A lease that cannot be read shows nothing, and the last line of the report says so.
fn lease<'a>(node: &'a Node, pod: IpAddr) -> Option<&'a Lease> {
    node.flannel_lease().as_ref().ok()?.as_ref().filter(|_| pod.is_ipv4())
}
