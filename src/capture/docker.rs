//! The ports that Docker has published, from its records of its containers.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::daemons::Daemons;
use super::{Captured, Key, Machine, direct, host_files, shim};
use crate::walk::{TCP, UDP};

#[derive(Serialize, Deserialize)]
pub struct PublishedPort {
    pub container: String,
    pub protocol: u8,
    /// Its address may be unspecified.
    pub on_host: SocketAddr,
    /// At each of the container's IPv4 addresses. The port leads to one of them.
    pub in_container: Vec<SocketAddr>,
}

/// Those of the running containers, if dockerd runs in this network namespace.
pub fn published_ports(machine: &Machine, daemons: &Daemons) -> Captured<Vec<PublishedPort>> {
    if !daemons.is_running("dockerd")? {
        return Ok(Vec::new());
    }
    let root = shim::files_root(machine)?;
    let path = daemons.docker_data_root()?.join("containers");
    let Some(directory) = machine.resolve(&root, &path)? else {
        return host_files::require_shown(machine, &root, &path).map(|()| Vec::new());
    };
    // A record also holds the container's environment.
    machine.fact(Key::new("docker-ports"), |_| {
        let mut all = Vec::new();
        for container in direct::entries(&directory)? {
            let record = direct::read(container.join("config.v2.json"))?.unwrap_or_default();
            all.extend(ports_in(&serde_json::from_slice(&record).unwrap_or_default()));
        }
        all.sort_by_key(|port| (port.on_host, port.protocol));
        Ok(all)
    })
}

fn ports_in(record: &Value) -> Vec<PublishedPort> {
    let settings = &record["NetworkSettings"];
    let networks = settings["Networks"].as_object().into_iter().flat_map(|all| all.values());
    let addresses = Vec::<IpAddr>::from_iter(networks.filter_map(|one| parsed(&one["IPAddress"])));
    let published = |name: &str, binding: &Value| {
        let (port, protocol) = name.split_once('/')?;
        let port = port.parse().ok()?;
        Some(PublishedPort {
            container: record["Name"].as_str()?.trim_start_matches('/').into(),
            protocol: [("tcp", TCP), ("udp", UDP)].iter().find(|known| known.0 == protocol)?.1,
            on_host: SocketAddr::new(parsed(&binding["HostIp"])?, parsed(&binding["HostPort"])?),
            in_container: addresses.iter().map(|&ip| SocketAddr::new(ip, port)).collect(),
        })
    };
    let mut all = Vec::new();
    let ports = settings["Ports"].as_object().filter(|_| record["State"]["Running"] == true);
    for (name, bindings) in ports.into_iter().flatten() {
        all.extend(
            bindings.as_array().into_iter().flatten().filter_map(|one| published(name, one)),
        );
    }
    all
}

fn parsed<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}
