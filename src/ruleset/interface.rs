//! A network interface, with its addresses, routes and settings.

use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;

use super::{Route, Span, family_of, link_names};
use crate::model::{Family, text};

#[derive(Clone, Copy)]
pub struct Address {
    pub ip: IpAddr,
    pub subnet: Span,
    pub interface: u32,
}

/// A neighbour on a VXLAN tunnel.
#[derive(Clone)]
pub struct TunnelNeighbour {
    pub ip: IpAddr,
    /// Where the forwarding database sends its packets.
    pub far_ends: Rc<[IpAddr]>,
}

#[derive(Clone, Copy, Default)]
pub struct BridgePort {
    pub state: PortState,
    /// It sends a packet back the way that it came.
    pub is_hairpin: bool,
    /// It exchanges no packet with other isolated ports.
    pub is_isolated: bool,
    /// The name of a setting that may stop a packet, and that is not modelled.
    pub unmodelled: Option<&'static str>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum PortState {
    #[default]
    Forwarding,
    /// STP blocks it, because another port leads the same way.
    Blocking,
    /// It is disabled, listening or learning.
    Stopped,
}

#[derive(Clone, Default)]
pub struct Interface {
    pub index: u32,
    pub name: Vec<u8>,
    /// `bridge`, `veth` and so on. Empty for hardware.
    pub kind: Vec<u8>,
    /// The index of the bridge or bond that it is a port of.
    pub master: Option<u32>,
    pub group: u32,
    /// It is one end of a veth or the like, and the other end is in another namespace.
    pub leads_to_namespace: bool,
    pub is_up: bool,
    pub has_carrier: bool,
    /// It finds its neighbours by asking for them, as Ethernet does.
    pub has_discovery: bool,
    pub is_promiscuous: bool,
    /// Its settings as a bridge's port.
    pub port: BridgePort,
    /// As a bridge, it keeps VLANs apart.
    pub filters_vlans: bool,
    pub has_xdp: bool,
    /// The kind of its root qdisc.
    pub qdisc: Vec<u8>,
    /// These five are the sysctls under `net.ipv4.conf.NAME`, as they apply together with `all`.
    pub forwarding: bool,
    pub rp_filter: u32,
    pub accept_local: bool,
    pub src_valid_mark: bool,
    pub route_localnet: bool,
    /// `force_forwarding` and `disable_ipv6`, under `net.ipv6.conf.NAME`.
    pub forces_ipv6_forwarding: bool,
    pub is_ipv6_disabled: bool,
    /// `arp_ignore`, as it applies together with `all`.
    pub arp_ignore: u32,
    /// It has an IPv4 address, of any scope.
    pub has_ipv4: bool,
    /// The UDP port of a VXLAN tunnel.
    pub tunnel_port: Option<u16>,
    /// The address that a VXLAN tunnel is bound to, and its far ends.
    pub tunnel_source: Option<IpAddr>,
    pub far_ends: Vec<IpAddr>,
    pub tunnel_neighbours: Vec<TunnelNeighbour>,
    /// Its addresses of global scope, the primary ones first.
    pub addresses: Vec<Address>,
    /// The addresses on the other end, if that is in a namespace that this caller may look into.
    pub peer_addresses: Vec<IpAddr>,
    /// The hosts that have answered on it.
    pub neighbours: Vec<IpAddr>,
    /// Those of them that an operator has entered, and that are never asked.
    pub permanent_neighbours: Vec<IpAddr>,
    /// The hosts that were asked for on it, and have not answered.
    pub silent_neighbours: Vec<IpAddr>,
    /// The namespaces on it whose permanent neighbour entry is not their hardware address.
    pub misaddressed_neighbours: Vec<IpAddr>,
    /// The id of the other end's namespace, and its index there.
    pub peer: Option<(u32, u32)>,
    /// By family, a bridge's own switch, which does for that bridge what the sysctl does for all.
    pub calls_iptables: [bool; 2],
    /// The routes along which packets can be forwarded through it.
    pub routes: Vec<Route>,
}

impl Interface {
    pub fn is_bridge(&self) -> bool {
        self.kind == b"bridge"
    }

    pub fn is_tunnel(&self) -> bool {
        const KINDS: &str =
            "vxlan ipip geneve gre ip6gre erspan ip6erspan ip6tnl sit bareudp wireguard";
        link_names::begins(&self.kind, KINDS)
    }

    /// The outer addresses at which a VXLAN or IP-in-IP tunnel may end.
    pub fn all_far_ends(&self) -> Vec<IpAddr> {
        let gateways = self.routes.iter().filter_map(|route| route.gateway);
        let gateways = gateways.filter(|_| self.kind == b"ipip");
        let mut all = Vec::from_iter(self.far_ends.iter().copied().chain(gateways));
        all.sort_unstable();
        all.dedup();
        all
    }

    pub fn tunnel_neighbour(&self, ip: IpAddr) -> Option<&TunnelNeighbour> {
        self.tunnel_neighbours.iter().find(|neighbour| neighbour.ip == ip)
    }

    /// The setting by which it answers no neighbour that asks for one of its IPv4 addresses.
    pub fn refuses_arp(&self) -> Option<&'static str> {
        const IGNORE_ALL: u32 = 8;
        match self.has_discovery {
            _ if !self.has_ipv4 => None,
            true => (self.arp_ignore == IGNORE_ALL).then_some("arp_ignore is 8"),
            false => self.is_bridge().then_some("ARP is off"),
        }
    }

    /// The routes along which packets can be forwarded through it.
    pub fn routes(&self, family: Family) -> impl Iterator<Item = &Route> + Clone {
        self.routes.iter().filter(move |route| route.family == family)
    }

    pub fn is_routed(&self, family: Family) -> bool {
        self.routes(family).next().is_some()
    }

    pub fn is_routed_at_all(&self) -> bool {
        !self.routes.is_empty()
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.ip == address)
    }

    /// Whether `address` is in the subnet of one of its own. That holds even while it is down.
    pub fn is_in_subnet(&self, address: IpAddr) -> bool {
        self.addresses(family_of(address)).any(|own| own.subnet.has(address))
    }

    /// Whether it is meant to be the router of a namespace on one of its ports that has `address`.
    pub fn is_router_of(&self, address: IpAddr) -> bool {
        self.is_in_subnet(address) || address.is_ipv4() && self.is_bare_docker0()
    }

    /// Docker always gives docker0 an IPv4 address, and network managers are known to take it away.
    pub fn is_bare_docker0(&self) -> bool {
        self.name == b"docker0" && self.addresses(Family::Ip).next().is_none()
    }

    pub fn has_default_route(&self, family: Family) -> bool {
        self.routes(family).any(Route::is_default)
    }

    pub fn addresses(&self, family: Family) -> impl Iterator<Item = &Address> + Clone {
        self.addresses.iter().filter(move |address| family_of(address.ip) == family)
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&text::printable(&self.name))
    }
}
