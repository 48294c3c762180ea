//! This namespace's interfaces, addresses and neighbours, over rtnetlink. /sys may show another
//! namespace's.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use super::routes::{self, Route, Routing, RoutingRule, native};
use super::sockets::{self, VirtualService};
use super::xtables::word;
use super::{Span, address, family_of, from_address, number, to_address, to_port};
use crate::model::{Family, text};
use crate::netfilter::netlink::{Attributes, MALFORMED, Netlink, push};
use crate::netfilter::{Probed, netlink};
use crate::os::files;

/// The sizes of `ifinfomsg`, `ifaddrmsg` and `ndmsg`.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const NEIGHBOUR_HEADER: usize = 12;
/// `IFLA_BR_NF_CALL_IPTABLES` and `IFLA_BR_NF_CALL_IP6TABLES`.
const CALLS_IPTABLES: [u16; 2] = [36, 37];
const IFLA_BRPORT_MODE: u16 = 4;
const IFLA_XDP_ATTACHED: u16 = 2;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_VXLAN_LOCAL6: u16 = 17;
const IFA_TARGET_NETNSID: u16 = 10;

#[derive(Clone, Copy)]
pub struct Address {
    pub ip: IpAddr,
    pub subnet: Span,
    pub interface: u32,
}

#[derive(Clone, Default)]
pub struct Interface {
    pub index: u32,
    pub name: Vec<u8>,
    /// `bridge`, `veth` and so on. Empty for hardware.
    pub kind: Vec<u8>,
    /// The index of the bridge or bond that it is a port of.
    pub master: Option<u32>,
    /// It is one end of a veth or the like, and the other end is in another namespace.
    pub leads_to_namespace: bool,
    pub is_up: bool,
    pub has_carrier: bool,
    /// It finds its neighbours by asking for them, as Ethernet does.
    pub has_discovery: bool,
    /// As a bridge's port, it sends a packet back the way that it came.
    pub is_hairpin: bool,
    pub has_xdp: bool,
    /// These five are the sysctls under `net.ipv4.conf.NAME`, as they apply together with `all`.
    pub forwarding: bool,
    pub rp_filter: u32,
    pub accept_local: bool,
    pub src_valid_mark: bool,
    pub route_localnet: bool,
    /// The UDP port of a VXLAN tunnel.
    pub tunnel_port: Option<u16>,
    /// The address that a VXLAN tunnel is bound to, and its far ends.
    pub tunnel_source: Option<IpAddr>,
    pub far_ends: Vec<IpAddr>,
    /// Its addresses of global scope, the primary ones first.
    pub addresses: Vec<Address>,
    /// The addresses on the other end, if that is in a namespace that this caller may look into.
    pub peer_addresses: Vec<IpAddr>,
    /// The hosts that have answered on it.
    pub neighbours: Vec<IpAddr>,
    /// The id of the other end's namespace, and its index there.
    peer: Option<(u32, u32)>,
    /// By family, a bridge's own switch, which does for that bridge what the sysctl does for all.
    pub calls_iptables: [bool; 2],
    routes: Vec<Route>,
}

/// All that decides where a packet goes, apart from the rules.
pub struct Topology {
    pub interfaces: Vec<Interface>,
    pub routing: Routing,
    pub forwards_ipv6: bool,
    /// br_netfilter's sysctl for each family, if it is loaded.
    pub bridges_call_iptables: [Option<u64>; 2],
    pub virtual_services: Vec<VirtualService>,
}

impl Interface {
    pub fn parse(body: &[u8]) -> Probed<Self> {
        let attributes = Attributes(body.get(LINK_HEADER..).ok_or(MALFORMED)?);
        let flags = word(body, 8).ok_or(MALFORMED)?;
        let info = attributes.nested(libc::IFLA_LINKINFO)?;
        let kind = info.string(libc::IFLA_INFO_KIND)?.unwrap_or_default();
        // An option's number means something else for each kind.
        let option = |of: &[u8], number| {
            if kind == of { info.nested(libc::IFLA_INFO_DATA)?.get(number) } else { Ok(None) }
        };
        let is_on = |value: Option<&[u8]>| value == Some(&[1]);
        let calls = |family: usize| option(b"bridge", CALLS_IPTABLES[family]).map(is_on);
        let source = option(b"vxlan", IFLA_VXLAN_LOCAL)?.or(option(b"vxlan", IFLA_VXLAN_LOCAL6)?);
        let namespace = native(attributes, libc::IFLA_LINK_NETNSID)?;
        let namespace = namespace.filter(|_| matches!(kind, b"veth" | b"netkit"));
        // `IFLA_INET_CONF` is an array of the `IPV4_DEVCONF_*` settings, which count from 1.
        let all = attributes.nested(libc::IFLA_AF_SPEC)?.nested(libc::AF_INET as u16)?.get(1)?;
        let setting = |number: usize| all.and_then(|all| word(all, 4 * (number - 1))).unwrap_or(0);
        Ok(Self {
            index: word(body, 4).ok_or(MALFORMED)?,
            name: attributes.string(libc::IFLA_IFNAME)?.ok_or(MALFORMED)?.into(),
            kind: kind.into(),
            master: native(attributes, libc::IFLA_MASTER)?,
            leads_to_namespace: namespace.is_some(),
            is_up: flags & libc::IFF_UP as u32 != 0,
            has_carrier: flags & libc::IFF_LOWER_UP as u32 != 0,
            has_discovery: flags & (libc::IFF_NOARP | libc::IFF_LOOPBACK) as u32 == 0,
            is_hairpin: is_on(info.nested(libc::IFLA_INFO_SLAVE_DATA)?.get(IFLA_BRPORT_MODE)?),
            has_xdp: attributes.nested(libc::IFLA_XDP)?.get(IFLA_XDP_ATTACHED)? > Some(&[0]),
            forwarding: setting(1) != 0,
            rp_filter: setting(8),
            accept_local: setting(23) != 0,
            src_valid_mark: setting(24) != 0,
            route_localnet: setting(26) != 0,
            tunnel_port: option(b"vxlan", IFLA_VXLAN_PORT)?.map(|port| to_port(number(port))),
            tunnel_source: source.map(address),
            peer: namespace.zip(native(attributes, libc::IFLA_LINK)?),
            calls_iptables: [calls(0)?, calls(1)?],
            ..Self::default()
        })
    }

    pub fn is_bridge(&self) -> bool {
        self.kind == b"bridge"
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

impl Address {
    /// `None` for an address that is not of global scope.
    pub fn parse(body: &[u8]) -> Probed<Option<Self>> {
        let (header, attributes) = body.split_at_checked(ADDRESS_HEADER).ok_or(MALFORMED)?;
        let attributes = Attributes(attributes);
        let is_wanted =
            header[3] == libc::RT_SCOPE_UNIVERSE && Family::from_number(header[0]).is_some();
        let bytes = attributes.get(libc::IFA_LOCAL)?.or(attributes.get(libc::IFA_ADDRESS)?);
        Ok(bytes.filter(|_| is_wanted).map(address).map(|ip| Self {
            ip,
            subnet: Span::around(from_address(ip), header[1].into()),
            interface: word(header, 4).unwrap_or(0),
        }))
    }
}

/// The neighbours that have answered or, for `AF_BRIDGE`, the far ends in the tunnels' forwarding
/// databases. Each comes with its interface's index.
fn neighbours(family: i32) -> Vec<(u32, IpAddr)> {
    let parse = |body: &[u8]| {
        let attributes = Attributes(body.get(NEIGHBOUR_HEADER..).ok_or(MALFORMED)?);
        let ip = attributes.get(libc::NDA_DST)?.map(address);
        let has_answered = attributes.get(libc::NDA_LLADDR)?.is_some();
        Ok(word(body, 4).zip(ip.filter(|ip| has_answered && !ip.is_multicast())))
    };
    let mut request = [0; LINK_HEADER];
    request[0] = family as u8;
    list(libc::RTM_GETNEIGH, &request, parse).unwrap_or_default()
}

/// `None` if the kernel does not have it.
pub fn sysctl(name: &str) -> Probed<Option<u64>> {
    let text = files::read(format!("/proc/sys/{}", name.replace('.', "/")))?;
    Ok(text.and_then(|text| String::from_utf8_lossy(text.trim_ascii()).parse().ok()))
}

pub fn forwarding_sysctl(family: Family) -> &'static str {
    ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"][family as usize]
}

pub fn bridge_sysctl(family: Family) -> String {
    format!("net.bridge.bridge-nf-call-{}tables", family.name())
}

type Parser<T> = fn(&[u8]) -> Probed<T>;

fn list<T: IntoIterator>(kind: u16, request: &[u8], parse: Parser<T>) -> Probed<Vec<T::Item>> {
    let what = "listing the interfaces and routes";
    netlink::list(SockProtocol::NetlinkRoute, kind, request, what, parse)
}

impl Topology {
    pub fn read() -> Probed<Self> {
        let link = |body: &[u8]| Interface::parse(body).map(Some);
        let mut interfaces = list(libc::RTM_GETLINK, &[0; LINK_HEADER], link)?;
        let routes = list(libc::RTM_GETROUTE, &[0; routes::HEADER], Route::parse)?;
        let places: HashMap<u32, usize> = interfaces.iter().map(|one| one.index).zip(0..).collect();
        let mut at = |index, add: &dyn Fn(&mut Interface)| {
            if let Some(&place) = places.get(&index) {
                add(&mut interfaces[place]);
            }
        };
        for route in routes.iter().filter(|route| route.is_forwarding()) {
            at(route.interface, &|one| one.routes.push(route.clone()));
        }
        for address in list(libc::RTM_GETADDR, &[0; ADDRESS_HEADER], Address::parse)? {
            at(address.interface, &|one| one.addresses.push(address));
        }
        // The kernel may lack any of the rest, and a walk can do without it.
        let rule = |body: &[u8]| RoutingRule::parse(body).map(Some);
        let rules = list(libc::RTM_GETRULE, &[0; routes::HEADER], rule).unwrap_or_default();
        for (index, ip) in neighbours(libc::AF_UNSPEC) {
            at(index, &|one| one.neighbours.push(ip));
        }
        for (index, ip) in neighbours(libc::AF_BRIDGE) {
            at(index, &|one| one.far_ends.push(ip));
        }
        let all = |name| Probed::Ok(sysctl(&format!("net.ipv4.conf.all.{name}"))?.unwrap_or(0));
        let (rp_filter, accept_local) = (all("rp_filter")?, all("accept_local")?);
        let (src_valid_mark, route_localnet) = (all("src_valid_mark")?, all("route_localnet")?);
        for one in &mut interfaces {
            one.rp_filter = one.rp_filter.max(rp_filter as u32);
            one.accept_local |= accept_local != 0;
            one.src_valid_mark |= src_valid_mark != 0;
            one.route_localnet |= route_localnet != 0;
        }
        read_peers(&mut interfaces);
        let [ip, ip6] = Family::BOTH.map(|family| sysctl(&bridge_sysctl(family)));
        Ok(Self {
            interfaces,
            routing: Routing { routes, rules },
            forwards_ipv6: sysctl(forwarding_sysctl(Family::Ip6))? > Some(0),
            bridges_call_iptables: [ip?, ip6?],
            virtual_services: sockets::virtual_services(),
        })
    }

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
        let (span, family) = (route.destination, route.family);
        let link = self.interface(route.interface).filter(|_| route.gateway.is_none());
        let known = link.map_or(&[][..], |link| &link.neighbours);
        let unit = if family == Family::Ip { 1 << 96 } else { 1 };
        let first = [2, 3, 1, 0].map(|nth| span.first.checked_add(nth * unit));
        let first = first.into_iter().flatten().map(move |value| to_address(family, value));
        let all = known.iter().copied().chain(first.filter(|one| !known.contains(one)));
        let inside = all.filter(move |&one| family_of(one) == family && span.has(one));
        inside.filter(|&one| self.routing.local(one).is_none() && !route.is_default())
    }

    pub fn ports(&self, bridge: &Interface) -> impl Iterator<Item = &Interface> + Clone {
        self.interfaces.iter().filter(|port| port.master == Some(bridge.index))
    }
}

/// Asks for the addresses on each veth's other end. Only a strict socket can, on Linux
/// 4.20 and later. Any other would give this namespace's addresses.
fn read_peers(interfaces: &mut [Interface]) {
    let mut netlink = Netlink::new(SockProtocol::NetlinkRoute);
    netlink.is_strict = true;
    for interface in interfaces {
        let Some((namespace, index)) = interface.peer else { continue };
        for family in Family::BOTH {
            let mut request = [[family.number(), 0, 0, 0], index.to_ne_bytes()].concat();
            push(&mut request, IFA_TARGET_NETNSID, &namespace.to_ne_bytes());
            let reply = netlink.dump(libc::RTM_GETADDR, &request, |all: &mut Vec<_>, body| {
                all.extend(Address::parse(body)?.map(|address| address.ip));
                Ok(ControlFlow::Continue(()))
            });
            interface.peer_addresses.extend(reply.into_iter().flatten().flatten());
        }
    }
}
