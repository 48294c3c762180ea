//! What a link's name tells of how packets cross it. Network plugins give theirs fixed prefixes.

use super::Interface;

/// How network plugins begin the names of the links that they route to single pods.
pub const POD_LINKS: &str = "cali lxc eni azv gke veth";
const OVERLAYS: &str = "flannel vxlan.calico vxlan-v6.calico wireguard.cali wg-v6.cali tunl0";

/// Whether `name` begins with one of the words in `prefixes`.
pub fn begins(name: &[u8], prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Whether an interface shows that the network plugin may forward with BPF, past netfilter.
pub fn is_bpf_datapath(interface: &[u8]) -> bool {
    begins(interface, "cilium_host bpfin.cali")
}

/// Whether it is a pod's link, and one that only a route can lead to. Cilium's need none.
pub fn needs_route(interface: &[u8]) -> bool {
    begins(interface, POD_LINKS) && !begins(interface, "lxc")
}

/// Whether it is a tunnel to the pods of other nodes.
pub fn is_overlay(interface: &Interface) -> bool {
    let is_kube_routers = begins(&interface.name, "tun-") && interface.kind == b"ipip";
    begins(&interface.name, OVERLAYS) || is_kube_routers
}

pub fn is_flannels(interface: &Interface) -> bool {
    begins(&interface.name, "flannel")
}

pub fn is_vpn(interface: &Interface) -> bool {
    let has_kind = matches!(&interface.kind[..], b"tun" | b"wireguard");
    (has_kind || begins(&interface.name, "wg tun")) && !is_overlay(interface)
}
