//! This namespace's interfaces, addresses and neighbours, over rtnetlink. /sys may show another
//! namespace's.

use std::collections::HashMap;
use std::net::IpAddr;

use super::{routes, sockets};
use crate::capture::bytes::{native, word};
use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Machine, ReadError, optional};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED, push};
use crate::ruleset::{Address, Interface, Routing, Span, Topology, address, bridge_sysctl};
use crate::ruleset::{forwarding_sysctl, from_address, number, to_port};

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

pub fn parse_link(body: &[u8]) -> Probed<Interface> {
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
    Ok(Interface {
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
        ..Interface::default()
    })
}

/// `None` for an address that is not of global scope.
pub fn parse_address(body: &[u8]) -> Probed<Option<Address>> {
    let (header, attributes) = body.split_at_checked(ADDRESS_HEADER).ok_or(MALFORMED)?;
    let attributes = Attributes(attributes);
    let is_wanted =
        header[3] == libc::RT_SCOPE_UNIVERSE && Family::from_number(header[0]).is_some();
    let bytes = attributes.get(libc::IFA_LOCAL)?.or(attributes.get(libc::IFA_ADDRESS)?);
    Ok(bytes.filter(|_| is_wanted).map(address).map(|ip| Address {
        ip,
        subnet: Span::around(from_address(ip), header[1].into()),
        interface: word(header, 4).unwrap_or(0),
    }))
}

/// The neighbours that have answered or, for `AF_BRIDGE`, the far ends in the tunnels' forwarding
/// databases. Each comes with its interface's index.
fn neighbours(machine: &Machine, family: i32) -> Captured<Vec<(u32, IpAddr)>> {
    let parse = |body: &[u8]| {
        let attributes = Attributes(body.get(NEIGHBOUR_HEADER..).ok_or(MALFORMED)?);
        let ip = attributes.get(libc::NDA_DST)?.map(address);
        let has_answered = attributes.get(libc::NDA_LLADDR)?.is_some();
        Ok(word(body, 4).zip(ip.filter(|ip| has_answered && !ip.is_multicast())))
    };
    let mut request = [0; LINK_HEADER];
    request[0] = family as u8;
    unless_refused(list(machine, libc::RTM_GETNEIGH, &request, parse))
}

/// `None` if the kernel does not have it.
pub fn sysctl(machine: &Machine, name: &str) -> Captured<Option<u64>> {
    let text = machine.file(format!("/proc/sys/{}", name.replace('.', "/")))?;
    Ok(text.and_then(|text| String::from_utf8_lossy(text.trim_ascii()).parse().ok()))
}

/// A sysctl that is missing means something only if this passes.
pub fn require_sysctls(machine: &Machine) -> Captured<()> {
    if machine.exists("/proc/sys/net")? { Ok(()) } else { Err(crate::os::Error::NoProc.into()) }
}

type Parser<T> = fn(&[u8]) -> Probed<T>;

const WHAT: &str = "listing the interfaces and routes";

fn list<T: IntoIterator>(
    machine: &Machine,
    kind: u16,
    body: &[u8],
    parse: Parser<T>,
) -> Captured<Vec<T::Item>> {
    machine.list(&Request { protocol: Protocol::Route, kind, body, what: WHAT }, parse)
}

/// For a dump that a kernel may lack, and so refuse.
fn unless_refused<T>(dump: Captured<Vec<T>>) -> Captured<Vec<T>> {
    Ok(optional(dump, |_| true)?.unwrap_or_default())
}

pub fn topology(machine: &Machine) -> Captured<Topology> {
    let link = |body: &[u8]| parse_link(body).map(Some);
    let mut interfaces = list(machine, libc::RTM_GETLINK, &[0; LINK_HEADER], link)?;
    let routes = list(machine, libc::RTM_GETROUTE, &[0; routes::HEADER], routes::parse_route)?;
    let places: HashMap<u32, usize> = interfaces.iter().map(|one| one.index).zip(0..).collect();
    let mut at = |index, add: &dyn Fn(&mut Interface)| {
        if let Some(&place) = places.get(&index) {
            add(&mut interfaces[place]);
        }
    };
    for route in routes.iter().filter(|route| route.is_forwarding()) {
        at(route.interface, &|one| one.routes.push(route.clone()));
    }
    for address in list(machine, libc::RTM_GETADDR, &[0; ADDRESS_HEADER], parse_address)? {
        at(address.interface, &|one| one.addresses.push(address));
    }
    // The kernel may lack any of the rest, and a walk can do without it.
    let rule = |body: &[u8]| routes::parse_rule(body).map(Some);
    let rules = unless_refused(list(machine, libc::RTM_GETRULE, &[0; routes::HEADER], rule))?;
    for (index, ip) in neighbours(machine, libc::AF_UNSPEC)? {
        at(index, &|one| one.neighbours.push(ip));
    }
    for (index, ip) in neighbours(machine, libc::AF_BRIDGE)? {
        at(index, &|one| one.far_ends.push(ip));
    }
    let all =
        |name| Captured::Ok(sysctl(machine, &format!("net.ipv4.conf.all.{name}"))?.unwrap_or(0));
    let (rp_filter, accept_local) = (all("rp_filter")?, all("accept_local")?);
    let (src_valid_mark, route_localnet) = (all("src_valid_mark")?, all("route_localnet")?);
    for one in &mut interfaces {
        one.rp_filter = one.rp_filter.max(rp_filter as u32);
        one.accept_local |= accept_local != 0;
        one.src_valid_mark |= src_valid_mark != 0;
        one.route_localnet |= route_localnet != 0;
    }
    read_peers(machine, &mut interfaces)?;
    let [ip, ip6] = Family::BOTH.map(|family| sysctl(machine, &bridge_sysctl(family)));
    Ok(Topology {
        interfaces,
        routing: Routing { routes, rules },
        forwards_ipv6: sysctl(machine, forwarding_sysctl(Family::Ip6))? > Some(0),
        bridges_call_iptables: [ip?, ip6?],
        virtual_services: sockets::virtual_services(machine)?,
    })
}

/// Asks for the addresses on each veth's other end. Only a strict socket can, on Linux
/// 4.20 and later. Any other would give this namespace's addresses.
fn read_peers(machine: &Machine, interfaces: &mut [Interface]) -> Captured<()> {
    for interface in interfaces {
        let Some((namespace, index)) = interface.peer else { continue };
        for family in Family::BOTH {
            let mut body = [[family.number(), 0, 0, 0], index.to_ne_bytes()].concat();
            push(&mut body, IFA_TARGET_NETNSID, &namespace.to_ne_bytes());
            let request = Request {
                protocol: Protocol::StrictRoute,
                kind: libc::RTM_GETADDR,
                body: &body,
                what: WHAT,
            };
            match machine.list(&request, parse_address) {
                Ok(addresses) => {
                    interface.peer_addresses.extend(addresses.iter().map(|address| address.ip))
                }
                Err(error @ ReadError::NotCaptured(_)) => return Err(error),
                // The kernel is too old, or the namespace is closed to this caller.
                Err(_) => {}
            }
        }
    }
    Ok(())
}
