//! libvirt, and the other managers of virtual machines and system containers.

use super::{Owner, begins};

pub const OWNER: Owner = Owner { chains: &["LIBVIRT_"], ..Owner::named("libvirt") };

/// Whether it is a bridge of LXC, LXD or Incus. They name its ports as the CNI bridge plugin does.
pub fn is_system_container_bridge(interface: &[u8]) -> bool {
    begins(interface, &["lxc", "lxd", "incus"])
}
