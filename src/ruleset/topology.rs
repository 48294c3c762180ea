//! A network namespace's interfaces, routes and forwarding settings, taken together.

use std::net::{IpAddr, SocketAddr};

use super::{Interface, Route, Routing, address_step, family_of, to_address};
use crate::model::Family;

/// All that decides where a packet goes, apart from the rules.
pub struct Topology {
    pub interfaces: Vec<Interface>,
    pub routing: Routing,
    pub forwards_ipv6: bool,
    /// br_netfilter's sysctl for each family, if it is loaded.
    pub bridges_call_iptables: [Option<u64>; 2],
    pub virtual_services: Vec<VirtualService>,
}

/// A service of IPVS.
pub enum VirtualService {
    /// An IP protocol number and an address. The port 0 stands for all.
    Address(u8, SocketAddr),
    Mark(u32),
}

pub fn forwarding_sysctl(family: Family) -> &'static str {
    ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"][family as usize]
}

pub fn bridge_sysctl(family: Family) -> String {
    format!("net.bridge.bridge-nf-call-{}tables", family.name())
}

impl Topology {
    pub fn named(&self, name: &[u8]) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    pub fn interface(&self, index: u32) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.index == index)
    }

    /// Rules see a packet from a bridge's port as coming from the bridge.
    pub fn as_rules_see<'a>(&'a self, interface: &'a Interface) -> &'a Interface {
        interface.master.and_then(|index| self.interface(index)).unwrap_or(interface)
    }

    /// The interfaces by which a namespace with this address is attached: a link of its own, or a
    /// bridge on which this host is its router.
    pub fn homes<'a>(&'a self, address: IpAddr) -> Vec<&'a Interface> {
        let links = self.interfaces.iter().filter(|one| one.peer_addresses.contains(&address));
        let home = |link: &'a Interface| {
            let seen = self.as_rules_see(link);
            (link.master.is_none() || seen.is_router_of(address)).then_some(seen)
        };
        links.filter_map(home).collect()
    }

    /// Whether it is certain that nothing on a bridge has `address`: every port leads to a
    /// namespace whose addresses are known.
    pub fn lacks(&self, bridge: &Interface, address: IpAddr) -> bool {
        let lacks = |port: &Interface| {
            !port.peer_addresses.is_empty() && !port.peer_addresses.contains(&address)
        };
        bridge.is_bridge() && self.ports(bridge).all(lacks)
    }

    /// Addresses of other hosts that a route leads to: the neighbours that have answered, and then
    /// its first few, of which the very first two are usually the network's and the router's.
    pub fn hosts_in(&self, route: &Route) -> impl Iterator<Item = IpAddr> {
        let span = route.destination;
        let family = route.family;
        let link = self.interface(route.interface).filter(|_| route.gateway.is_none());
        let known = link.map_or(&[][..], |link| &link.neighbours);
        let first = [2, 3, 1, 0].map(|nth| span.first.checked_add(nth * address_step(family)));
        let first = first.into_iter().flatten().map(move |value| to_address(family, value));
        let all = known.iter().copied().chain(first.filter(|one| !known.contains(one)));
        let inside = all.filter(move |&one| family_of(one) == family && span.has(one));
        inside.filter(|&one| self.routing.local(one).is_none() && !route.is_default())
    }

    pub fn ports(&self, bridge: &Interface) -> impl Iterator<Item = &Interface> + Clone {
        self.interfaces.iter().filter(|port| port.master == Some(bridge.index))
    }
}
