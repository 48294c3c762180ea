//! What flannel has recorded of this node for its CNI plugin. k3s writes the same file.

use std::net::{IpAddr, Ipv4Addr};

use super::{Captured, Machine, shim};
use crate::ruleset::{Flow, Span, Topology, from_address, link_names};

pub const SUBNET_FILE: &str = "/run/flannel/subnet.env";
const NAMES: [&str; 3] = ["FLANNEL_NETWORK=", "FLANNEL_SUBNET=", "FLANNEL_IPMASQ="];

/// Its IPv4 settings.
pub struct Lease {
    /// The addresses of all pods in the cluster.
    pub network: Span,
    /// Those of this node's pods.
    pub subnet: Span,
    /// flannel runs with `--ip-masq`.
    pub masquerades: bool,
}

impl Lease {
    /// Whether a pod of another node has no route but the default one. With a tunnel, flannel writes a
    /// route for each node.
    pub fn lacks_route(&self, topology: &Topology, pod: IpAddr) -> bool {
        pod.is_ipv4()
            && self.network.has(pod)
            && !self.subnet.has(pod)
            && topology.interfaces.iter().any(|link| link_names::is_flannels(link) && link.is_up)
            && matches!(topology.routing.lookup(&Flow::to(pod)), Ok(Some(route)) if route.is_default())
    }
}

pub fn lease(machine: &Machine) -> Captured<Option<Lease>> {
    let keep = |file: &[u8]| {
        let text = String::from_utf8_lossy(file);
        let is_wanted = |line: &&str| NAMES.iter().any(|name| line.starts_with(name));
        Vec::from_iter(text.lines().filter(is_wanted)).join("\n").into_bytes()
    };
    let root = shim::files_root(machine)?;
    let kept = machine.file_part_under(&root, SUBNET_FILE, "flannel-lease", keep)?;
    Ok(kept.and_then(|kept| parse(&String::from_utf8_lossy(&kept))))
}

fn parse(text: &str) -> Option<Lease> {
    let value = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
    let range = |value: &str| {
        let (address, bits) = value.split_once('/')?;
        let address: Ipv4Addr = address.parse().ok()?;
        Some(Span::around(from_address(address.into()), bits.parse().ok()?))
    };
    let [network, subnet, masquerades] = NAMES.map(value);
    Some(Lease {
        network: range(network?)?,
        subnet: range(subnet?)?,
        masquerades: masquerades? == "true",
    })
}
