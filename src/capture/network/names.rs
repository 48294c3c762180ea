//! The addresses of the running containers, by the names that their engines give them.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::capture::{Captured, Key, Machine, containers, direct};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct NamedContainer {
    /// Its pod's name, if it is in one.
    pub name: String,
    pub namespace: Option<String>,
    pub addresses: Vec<IpAddr>,
}

/// Those that have a network namespace other than the caller's. A pod comes once.
pub fn containers(machine: &Machine) -> Captured<Vec<NamedContainer>> {
    machine.fact(Key::new("container-addresses"), |_| {
        let namespace_of =
            |process: &str| direct::network_namespace(&Path::new("/proc").join(process));
        let mut seen = vec![namespace_of("self")?];
        let mut all = Vec::new();
        for (pid, identity) in containers::running()? {
            let network = namespace_of(&pid.to_string())?;
            let is_in_known_pod = identity.pod.is_some() && seen.contains(&network);
            if network.is_none() || network == seen[0] || is_in_known_pod {
                continue;
            }
            seen.push(network);
            let name = identity.pod.unwrap_or(identity.name);
            all.push(NamedContainer {
                name,
                namespace: identity.namespace,
                addresses: addresses(pid)?,
            });
        }
        Ok(all)
    })
}

/// The addresses in a process's network namespace that another host can reach.
fn addresses(pid: u32) -> Captured<Vec<IpAddr>> {
    let read = |name| {
        let bytes = direct::read(format!("/proc/{pid}/net/{name}"))?.unwrap_or_default();
        Captured::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let mut all = Vec::new();
    // A line such as `|-- 10.42.0.2`, and below it `/32 host LOCAL`.
    let mut leaf = None;
    for line in read("fib_trie")?.lines().map(str::trim) {
        match line.strip_prefix("|-- ") {
            Some(address) => leaf = address.parse::<IpAddr>().ok(),
            None if line == "/32 host LOCAL" => all.extend(leaf),
            None => {}
        }
    }
    for line in read("if_inet6")?.lines() {
        let bits = line.split(' ').next().and_then(|hex| u128::from_str_radix(hex, 16).ok());
        all.extend(
            bits.map(Ipv6Addr::from).filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6),
        );
    }
    all.retain(|address| !address.is_loopback());
    all.sort_unstable();
    all.dedup();
    Ok(all)
}
