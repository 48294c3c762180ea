//! The names of services and containers, as arguments and beside addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Error, Result, services};
use crate::capture::Machine;
use crate::capture::network::names::{self, NamedContainer};
use crate::model::Family;
use crate::model::text::printable;
use crate::ruleset::family_of;
use crate::walk::Walker;

/// One end of a connection, as the user gave it.
#[derive(Clone)]
pub enum Party {
    Address(IpAddr),
    /// `NAME` or `NAMESPACE/NAME`.
    Name(String),
}

/// The addresses of the client and the server, in one family. IPv4 comes first.
pub fn resolve(
    machine: &Machine,
    walker: &Walker,
    client: &Party,
    server: &Party,
) -> Result<[IpAddr; 2]> {
    let clients = addresses(machine, None, client)?;
    let servers = addresses(machine, Some(walker), server)?;
    let in_family = |family| {
        let first = |all: &[IpAddr]| all.iter().copied().find(|&ip| family_of(ip) == family);
        Some([first(&clients)?, first(&servers)?])
    };
    Family::BOTH
        .into_iter()
        .find_map(in_family)
        .ok_or(Error::MixedFamilies([clients[0], servers[0]]))
}

/// There is at least one. With a `walker`, a service comes before a container of the same name.
fn addresses(machine: &Machine, walker: Option<&Walker>, party: &Party) -> Result<Vec<IpAddr>> {
    let wanted = match party {
        Party::Address(address) => return Ok(vec![*address]),
        Party::Name(name) => name,
    };
    let is_wanted = |name: &str| {
        name == wanted || name.split_once('/').is_some_and(|(_, short)| short == wanted)
    };
    let mut found = Vec::new();
    if let Some(walker) = walker {
        for family in Family::BOTH {
            let mut all = services::all(walker, family)?;
            all.sort_by_key(|service| !service.is_cluster_ip);
            let named = all.iter().map(|service| (printable(service.name), service.address));
            found.extend(named.filter(|(name, _)| is_wanted(name)));
        }
    }
    if found.is_empty() {
        for container in names::containers(machine)?.iter().filter(|one| is_wanted(&title(one))) {
            found.extend(container.addresses.iter().map(|&address| (title(container), address)));
        }
    }
    let names = BTreeSet::from_iter(found.iter().map(|(name, _)| name.as_str()));
    match names.len() {
        0 => Err(Error::NoSuchName(wanted.clone())),
        1 => Ok(found.iter().map(|&(_, address)| address).collect()),
        _ => Err(Error::AmbiguousName(wanted.clone(), Vec::from_iter(names).join(", "))),
    }
}

/// Names only adorn a report, so one that cannot be read is left out.
pub fn of(machine: &Machine, walker: &Walker, addresses: &[IpAddr]) -> BTreeMap<IpAddr, String> {
    let mut names = BTreeMap::new();
    let is_attached =
        |ip| walker.topology.interfaces.iter().any(|one| one.peer_addresses.contains(ip));
    if addresses.iter().any(is_attached) {
        for container in names::containers(machine).unwrap_or_default() {
            let own = container.addresses.iter().filter(|ip| addresses.contains(ip));
            names.extend(own.map(|&address| (address, title(&container))));
        }
    }
    for service in services::all(walker, family_of(addresses[0])).unwrap_or_default() {
        if service.is_cluster_ip && !service.name.is_empty() && addresses.contains(&service.address)
        {
            names.insert(service.address, printable(service.name));
        }
    }
    names
}

fn title(container: &NamedContainer) -> String {
    let namespace = container.namespace.as_ref().map(|namespace| format!("{namespace}/"));
    printable((namespace.unwrap_or_default() + &container.name).as_bytes())
}
