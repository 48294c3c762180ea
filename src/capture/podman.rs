//! The networks that root has made with podman, and netavark's choice of a firewall.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Captured, Key, Machine, host_files, own_container, shim, unless_forbidden};

const NETWORKS: &str = "/etc/containers/networks";
const FIREWALL_DRIVER: &str = "/run/containers/networks/firewall/firewall-driver";

#[derive(Serialize, Deserialize)]
pub struct PodmanNetwork {
    pub bridge: String,
    pub is_internal: bool,
    pub has_dns: bool,
    /// The bridge is the user's own, and netavark writes no rules for it.
    pub is_unmanaged: bool,
    /// The user has asked for a network without masquerade.
    pub is_routed: bool,
}

/// The bridged ones. The default network has no file.
pub fn networks(machine: &Machine) -> Captured<Vec<PodmanNetwork>> {
    let Some(directory) = machine.resolve(&shim::files_root(machine)?, NETWORKS)? else {
        return Ok(Vec::new());
    };
    let keep = |file: &[u8]| serde_json::to_vec(&parse(file)).unwrap_or_default();
    let mut all = Vec::new();
    for path in unless_forbidden(machine.files_in(&directory))?.unwrap_or_default() {
        let kept = unless_forbidden(machine.file_part(path, "podman-network", keep))?;
        let Some(kept) = kept else { continue };
        // The directory also holds a lock file, and networks of other drivers.
        all.extend(machine.parse_fact::<Option<PodmanNetwork>>(Key::new("podman-network"), &kept)?);
    }
    Ok(all)
}

/// Whether the host's definitions are in sight, so that a network without one has none.
pub fn shows_networks(machine: &Machine) -> Captured<bool> {
    Ok(match shim::host_root(machine)? {
        Some(root) => host_files::require_shown(machine, &root, NETWORKS).is_ok(),
        None => !own_container::confinement(machine)?.is_run_by_an_engine,
    })
}

fn parse(file: &[u8]) -> Option<PodmanNetwork> {
    let network: Value = serde_json::from_slice(file).ok()?;
    let bridge = network["network_interface"].as_str().filter(|_| network["driver"] == "bridge")?;
    Some(PodmanNetwork {
        bridge: bridge.into(),
        is_internal: network["internal"] == true,
        has_dns: network["dns_enabled"] == true,
        is_unmanaged: network["options"]["mode"] == "unmanaged",
        is_routed: network["options"]["snat_ipv4"] == "false",
    })
}

/// Whether netavark has been told to write no rules at all.
pub fn has_no_firewall(machine: &Machine) -> Captured<bool> {
    let Some(path) = machine.resolve(&shim::files_root(machine)?, FIREWALL_DRIVER)? else {
        return Ok(false);
    };
    let driver = unless_forbidden(machine.file(&*path))?;
    Ok(driver.is_some_and(|driver| driver.trim_ascii() == b"none"))
}
