//! Cilium. It can forward with BPF, past netfilter, and can take kube-proxy's place.

use super::Owner;
use crate::ruleset::Interface;

const HOST_LINK: &str = "cilium_host";

pub const OWNER: Owner = Owner {
    processes: &["cilium-agent"],
    chains: &["CILIUM_"],
    policy_chains: &["CILIUM_"],
    node_interfaces: &[HOST_LINK],
    serves_pods: true,
    ..Owner::named("Cilium")
};

/// All of its pods are routed through this link. It has a default route for Cilium's proxy, and is
/// no uplink for that.
pub fn is_host_link(interface: &Interface) -> bool {
    interface.name == HOST_LINK.as_bytes()
}
