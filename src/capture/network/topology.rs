//! Reading this namespace's interfaces, routes and neighbours, over rtnetlink. /sys may show another
//! namespace's.

use std::collections::HashMap;

use nix::errno::Errno;

use super::links::{ADDRESS_HEADER, LINK_HEADER, ScopedAddress, parse_address, parse_link};
use super::neighbours::{self, FarEnds, Neighbour};
use super::{routes, sockets};
use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Machine, optional};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED, push};
use crate::os::files;
use crate::ruleset::{Interface, Routing, Topology, bridge_sysctl, forwarding_sysctl, number};

const IFA_TARGET_NETNSID: u16 = 10;
const IFLA_TARGET_NETNSID: u16 = 46;

/// The neighbours or, for `AF_BRIDGE`, the entries of the forwarding databases.
fn list_neighbours(machine: &Machine, family: i32) -> Captured<Vec<Neighbour>> {
    let mut request = [0; LINK_HEADER];
    request[0] = family as u8;
    unless_unsupported(list(machine, libc::RTM_GETNEIGH, &request, neighbours::parse))
}

/// `None` if the kernel does not have it.
pub fn sysctl(machine: &Machine, name: &str) -> Captured<Option<u64>> {
    let text = machine.file(format!("/proc/sys/{}", name.replace('.', "/")))?;
    Ok(text.and_then(|text| String::from_utf8_lossy(text.trim_ascii()).parse().ok()))
}

/// Whether `rp_filter` has dropped a packet since this namespace was made.
pub fn has_rp_filter_dropped(machine: &Machine) -> Captured<bool> {
    // A line of names is followed by the line of their values.
    let has_counted = |table: &[u8]| {
        let mut lines = files::lines(table);
        let names = lines.next().into_iter().flat_map(files::words);
        let mut counters = names.zip(lines.next().into_iter().flat_map(files::words));
        let is_above_zero = |(name, value)| name == b"IPReversePathFilter" && value != b"0";
        counters.any(is_above_zero).to_string().into_bytes()
    };
    let answer = machine.file_part("/proc/self/net/netstat", "rp-filter", has_counted)?;
    Ok(answer.is_some_and(|answer| answer == b"true"))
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

/// For a dump that a kernel may lack.
fn unless_unsupported<T>(dump: Captured<Vec<T>>) -> Captured<Vec<T>> {
    Ok(optional(dump, |errno| matches!(errno, Errno::EOPNOTSUPP | Errno::EAFNOSUPPORT))?
        .unwrap_or_default())
}

pub fn topology(machine: &Machine) -> Captured<Topology> {
    require_sysctls(machine)?;
    let link = |body: &[u8]| parse_link(body).map(Some);
    let mut interfaces = list(machine, libc::RTM_GETLINK, &[0; LINK_HEADER], link)?;
    let request = Request {
        protocol: Protocol::Route,
        kind: libc::RTM_GETROUTE,
        body: &[0; routes::HEADER],
        what: WHAT,
    };
    let routes = machine.list_parts(&request, routes::unless_cached, routes::parse_route)?;
    let places: HashMap<u32, usize> = interfaces.iter().map(|one| one.index).zip(0..).collect();
    let mut at = |index, add: &dyn Fn(&mut Interface)| {
        if let Some(&place) = places.get(&index) {
            add(&mut interfaces[place]);
        }
    };
    for route in routes.iter().filter(|route| route.is_forwarding()) {
        at(route.interface, &|one| one.routes.push(route.clone()));
    }
    for ScopedAddress { address, is_global } in
        list(machine, libc::RTM_GETADDR, &[0; ADDRESS_HEADER], parse_address)?
    {
        at(address.interface, &|one| {
            one.has_ipv4 |= address.ip.is_ipv4();
            one.addresses.extend(is_global.then_some(address));
        });
    }
    let rule = |body: &[u8]| routes::parse_rule(body).map(Some);
    let rules = unless_unsupported(list(machine, libc::RTM_GETRULE, &[0; routes::HEADER], rule))?;
    let known = list_neighbours(machine, libc::AF_UNSPEC)?;
    let far_ends = FarEnds::new(list_neighbours(machine, libc::AF_BRIDGE)?);
    for neighbour in &known {
        at(neighbour.link, &|one| neighbour.add_to(one, &far_ends));
    }
    for entry in &far_ends.entries {
        at(entry.link, &|one| one.far_ends.push(entry.ip));
    }
    let all =
        |name| Captured::Ok(sysctl(machine, &format!("net.ipv4.conf.all.{name}"))?.unwrap_or(0));
    let rp_filter = all("rp_filter")?;
    let accept_local = all("accept_local")?;
    let src_valid_mark = all("src_valid_mark")?;
    let route_localnet = all("route_localnet")?;
    let arp_ignore = all("arp_ignore")?;
    for one in &mut interfaces {
        one.arp_ignore = one.arp_ignore.max(arp_ignore as u32);
        one.rp_filter = one.rp_filter.max(rp_filter as u32);
        one.accept_local |= accept_local != 0;
        one.src_valid_mark |= src_valid_mark != 0;
        one.route_localnet |= route_localnet != 0;
    }
    read_peers(machine, &mut interfaces)?;
    for entry in known.iter().filter(|entry| entry.is_permanent) {
        let place = places.get(&entry.link).copied();
        if let Some(place) = place.filter(|&place| interfaces[place].tunnel_port.is_none()) {
            let is_wrong = is_misaddressed(machine, &interfaces, entry)?;
            interfaces[place].misaddressed_neighbours.extend(is_wrong.then_some(entry.ip));
        }
    }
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
            let addresses = optional(machine.list(&request, parse_address), is_out_of_reach)?;
            let global = addresses.into_iter().flatten().filter(|one| one.is_global);
            interface.peer_addresses.extend(global.map(|one| one.address.ip));
        }
    }
    Ok(())
}

/// Whether an entry is for the other end of a veth, and that has another hardware address.
fn is_misaddressed(
    machine: &Machine,
    interfaces: &[Interface],
    entry: &Neighbour,
) -> Captured<bool> {
    let leads_to_it = |one: &&Interface| {
        one.master.unwrap_or(one.index) == entry.link && one.peer_addresses.contains(&entry.ip)
    };
    let Some((namespace, index)) = interfaces.iter().find(leads_to_it).and_then(|one| one.peer)
    else {
        return Ok(false);
    };
    let mut body = [0, index, 0, 0].map(u32::to_ne_bytes).concat();
    push(&mut body, IFLA_TARGET_NETNSID, &namespace.to_ne_bytes());
    let request = Request {
        protocol: Protocol::StrictRoute,
        kind: libc::RTM_GETLINK,
        body: &body,
        what: WHAT,
    };
    let Some(link) = optional(machine.get(&request), is_out_of_reach)? else { return Ok(false) };
    let own = Attributes(link.get(LINK_HEADER..).ok_or(MALFORMED)?).get(libc::IFLA_ADDRESS)?;
    Ok(own.is_some_and(|own| Some(number(own)) != entry.hardware))
}

/// The kernel is too old, or the other namespace is closed to this caller, or it or its link has gone.
fn is_out_of_reach(errno: Errno) -> bool {
    use Errno::{EACCES, EINVAL, ENODEV, ENOPROTOOPT, EOPNOTSUPP, EPERM};
    matches!(errno, ENOPROTOOPT | EOPNOTSUPP | EACCES | EPERM | EINVAL | ENODEV)
}
