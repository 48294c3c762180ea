//! The host's name servers.

use std::net::IpAddr;

use super::{Captured, Machine, shim};

/// Those in resolv.conf.
pub fn name_servers(machine: &Machine) -> Captured<Vec<IpAddr>> {
    let keep = |file: &[u8]| {
        let text = String::from_utf8_lossy(file);
        let values = text.lines().filter_map(|line| line.strip_prefix("nameserver"));
        Vec::from_iter(values.filter_map(|rest| rest.split_whitespace().next())).join("\n").into()
    };
    let root = shim::files_root(machine)?;
    let kept = machine.file_part_under(&root, "/etc/resolv.conf", "name-servers", keep)?;
    let kept = kept.unwrap_or_default();
    Ok(String::from_utf8_lossy(&kept).lines().filter_map(|line| line.parse().ok()).collect())
}
