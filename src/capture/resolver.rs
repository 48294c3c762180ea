//! The host's name servers.

use std::net::{IpAddr, Ipv4Addr};

use super::{Captured, Machine, shim};

const SYSTEMD_STUB: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53));

/// Those in resolv.conf.
pub fn name_servers(machine: &Machine) -> Captured<Vec<IpAddr>> {
    listed_in(machine, "/etc/resolv.conf")
}

/// The same, for a namespace that cannot reach systemd-resolved's stub, and is given the servers behind it.
pub fn name_servers_without_stub(machine: &Machine) -> Captured<Vec<IpAddr>> {
    let servers = name_servers(machine)?;
    if servers != [SYSTEMD_STUB] {
        return Ok(servers);
    }
    let behind = listed_in(machine, "/run/systemd/resolve/resolv.conf")?;
    Ok(if behind.is_empty() { servers } else { behind })
}

fn listed_in(machine: &Machine, path: &str) -> Captured<Vec<IpAddr>> {
    let keep = |file: &[u8]| {
        let text = String::from_utf8_lossy(file);
        let values = text.lines().filter_map(|line| line.strip_prefix("nameserver"));
        Vec::from_iter(values.filter_map(|rest| rest.split_whitespace().next())).join("\n").into()
    };
    let root = shim::files_root(machine)?;
    let kept = machine.file_part_under(&root, path, "name-servers", keep)?;
    let kept = kept.unwrap_or_default();
    Ok(String::from_utf8_lossy(&kept).lines().filter_map(|line| line.parse().ok()).collect())
}
