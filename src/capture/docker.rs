//! The ports that Docker has published, from its records of its containers.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::daemons::Daemons;
use super::{Captured, Key, Machine, SavedPath, direct, host_files, shim};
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

/// A port that a running container was created to publish, and does not.
#[derive(Serialize, Deserialize)]
pub struct UnpublishedPort {
    pub container: String,
    /// Such as `80/tcp`.
    pub port: String,
    pub addresses: Vec<IpAddr>,
}

/// Those of the running containers.
pub fn published_ports(machine: &Machine, daemons: &Daemons) -> Captured<Vec<PublishedPort>> {
    let Some(directory) = records(machine, daemons)? else { return Ok(Vec::new()) };
    // A record also holds the container's environment.
    machine.fact(Key::new("docker-ports"), |_| {
        let mut all = Vec::new();
        for container in direct::entries(&directory)? {
            all.extend(ports_in(&json(container.join("config.v2.json"))?));
        }
        all.sort_by_key(|port| (port.on_host, port.protocol));
        Ok(all)
    })
}

pub fn unpublished_ports(machine: &Machine, daemons: &Daemons) -> Captured<Vec<UnpublishedPort>> {
    let Some(directory) = records(machine, daemons)? else { return Ok(Vec::new()) };
    machine.fact(Key::new("docker-unpublished-ports"), |_| {
        let mut all = Vec::new();
        for container in direct::entries(&directory)? {
            let record = json(container.join("config.v2.json"))?;
            let settings = json(container.join("hostconfig.json"))?;
            let asked = settings["PortBindings"].as_object().filter(|_| is_running(&record));
            let has_any = |bindings: &Value| bindings.get(0).is_some();
            for (port, _) in asked.into_iter().flatten().filter(|(_, bindings)| has_any(bindings)) {
                let lacks_it = !has_any(&record["NetworkSettings"]["Ports"][port]);
                let lost = |container| UnpublishedPort {
                    container,
                    port: port.clone(),
                    addresses: addresses(&record),
                };
                all.extend(name(&record).filter(|_| lacks_it).map(lost));
            }
        }
        all.sort_by_key(|one| (one.container.clone(), one.port.clone()));
        Ok(all)
    })
}

/// The directory of the containers' records, if dockerd runs in this network namespace.
fn records(machine: &Machine, daemons: &Daemons) -> Captured<Option<SavedPath>> {
    if !daemons.is_running("dockerd")? {
        return Ok(None);
    }
    let root = shim::files_root(machine)?;
    let path = daemons.docker_data_root()?.join("containers");
    match machine.resolve(&root, &path)? {
        None => host_files::require_shown(machine, &root, &path).map(|()| None),
        directory => Ok(directory),
    }
}

/// Null for a file that is gone, or half written.
fn json(path: PathBuf) -> Captured<Value> {
    Ok(serde_json::from_slice(&direct::read(path)?.unwrap_or_default()).unwrap_or_default())
}

fn is_running(record: &Value) -> bool {
    record["State"]["Running"] == true
}

fn name(record: &Value) -> Option<String> {
    Some(record["Name"].as_str()?.trim_start_matches('/').into())
}

fn addresses(record: &Value) -> Vec<IpAddr> {
    let networks = record["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
    networks.filter_map(|(_, network)| parsed(&network["IPAddress"])).collect()
}

fn ports_in(record: &Value) -> Vec<PublishedPort> {
    let settings = &record["NetworkSettings"];
    let addresses = addresses(record);
    let published = |key: &str, binding: &Value| {
        let (port, protocol) = key.split_once('/')?;
        let port = port.parse().ok()?;
        Some(PublishedPort {
            container: name(record)?,
            protocol: [("tcp", TCP), ("udp", UDP)].iter().find(|known| known.0 == protocol)?.1,
            on_host: SocketAddr::new(parsed(&binding["HostIp"])?, parsed(&binding["HostPort"])?),
            in_container: addresses.iter().map(|&ip| SocketAddr::new(ip, port)).collect(),
        })
    };
    let mut all = Vec::new();
    let ports = settings["Ports"].as_object().filter(|_| is_running(record));
    for (key, bindings) in ports.into_iter().flatten() {
        all.extend(bindings.as_array().into_iter().flatten().filter_map(|one| published(key, one)));
    }
    all
}

fn parsed<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}
