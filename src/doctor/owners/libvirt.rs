//! libvirt, and the other managers of virtual machines and system containers.

use super::{Owner, begins};
use crate::ruleset::Interface;

pub const OWNER: Owner = Owner { chains: &["LIBVIRT_"], ..Owner::named("libvirt") };

/// Whether it is a bridge of LXC, LXD or Incus. They name its ports as the CNI bridge plugin does.
pub fn is_system_container_bridge(interface: &[u8]) -> bool {
    begins(interface, &["lxc", "lxd", "incus"])
}

/// Whether a bridge's port leads to a virtual machine or a system container that runs.
pub fn is_guest(bridge: &Interface, port: &Interface) -> bool {
    let is_for_guests =
        begins(&bridge.name, &["virbr", "vmbr"]) || is_system_container_bridge(&bridge.name);
    let is_tap = port.kind == b"tun" || begins(&port.name, &["vnet", "tap"]);
    port.has_carrier && (is_tap || is_for_guests && port.leads_to_namespace)
}
