//! flannel, on its own or built into k3s. The CNI bridge plugin makes its pods' bridge.

use std::net::IpAddr;

use super::{Owner, begins};
use crate::capture::flannel::Lease;
use crate::doctor::Node;
use crate::ruleset::{Interface, Route};
use crate::walk::Walker;

pub const OWNER: Owner = Owner {
    chains: &["FLANNEL-"],
    masquerade_chains: &["FLANNEL-POSTRTG"],
    serves_pods: true,
    ..Owner::named("flannel")
};

pub fn is_tunnel(interface: &Interface) -> bool {
    begins(&interface.name, &["flannel"])
}

/// Whether flannel is set to masquerade a pod.
pub fn masquerades(node: &Node, pod: IpAddr) -> bool {
    lease(node, pod).is_some_and(|lease| lease.masquerades && lease.subnet.has(pod))
}

/// Whether a pod of another node has no route but the default one. With a tunnel, flannel writes a
/// route for each node.
pub fn lacks_route(node: &Node, walker: &Walker, pod: IpAddr) -> bool {
    walker.topology.interfaces.iter().any(|link| is_tunnel(link) && link.is_up)
        && lease(node, pod).is_some_and(|lease| lease.network.has(pod) && !lease.subnet.has(pod))
        && walker.route_to(pod).is_some_and(Route::is_default)
}

/// A lease that cannot be read shows nothing, and the last line of the report says so.
fn lease<'a>(node: &'a Node, pod: IpAddr) -> Option<&'a Lease> {
    node.flannel_lease().as_ref().ok()?.as_ref().filter(|_| pod.is_ipv4())
}
