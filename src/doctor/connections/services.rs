//! What this host serves: cluster IPs, published ports and listening sockets.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use super::{Duty, Goal, connection, uplink, visitor};
use crate::doctor::networks::Kind;
use crate::doctor::snapshot::nft::KUBE_PROXY;
use crate::doctor::snapshot::{
    Chain, Effect, Element, Field, Rule, TableRules, Verdict, nft, number, to_address, to_port,
};
use crate::doctor::walk::{Connection, TCP, UDP, Walker, spell};
use crate::doctor::{Node, owners};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::Attributes;

const API_SERVICE: &[u8] = b"default/kubernetes";

pub struct Service {
    pub protocol: u8,
    pub address: SocketAddr,
    pub is_api: bool,
}

/// The protocol and the port that a rule asks for, if a walk can follow them.
fn port_of(rule: &Rule) -> Option<(u8, u16)> {
    let protocol = rule.asks(Field::Protocol).first()?.first.to_be_bytes()[0];
    let port = to_port(rule.asks(Field::DestinationPort).first()?.first);
    [TCP, UDP].contains(&protocol).then_some((protocol, port))
}

fn destination_of(rule: &Rule, family: Family) -> Option<IpAddr> {
    rule.asks(Field::Destination).first().map(|span| to_address(family, span.first))
}

/// The services that kube-proxy has endpoints for, in its iptables mode or its nftables mode.
pub fn cluster_ips(node: &Node, walker: &Walker, family: Family) -> Probed<Vec<Service>> {
    let chain = node.table(family, "nat")?.and_then(|table| table.chain("KUBE-SERVICES"));
    let from_rule = |rule: &Rule| {
        let (protocol, port) = port_of(rule).filter(|_| rule.target().is_some())?;
        let is_api =
            rule.comment.strip_prefix(API_SERVICE).is_some_and(|rest| rest.starts_with(b":"));
        Some(Service { protocol, address: (destination_of(rule, family)?, port).into(), is_api })
    };
    let mut all: Vec<_> =
        chain.iter().flat_map(|chain| &chain.rules).filter_map(from_rule).collect();

    for table in walker
        .tables
        .iter()
        .filter(|table| table.name == KUBE_PROXY.as_bytes() && table.sees(family))
    {
        // The key is an address, a protocol and a port. The chain is named `service-HASH-NAMESPACE/NAME/...`.
        let from_element = |element: &Element| {
            let (address, rest) =
                element.first.split_at_checked(element.first.len().checked_sub(8)?)?;
            let verdict =
                nft::verdict(Attributes(&element.data), &|name| nft::position(table, name));
            let Ok(Some(Verdict::Goto(chain))) = verdict else { return None };
            let mut parts = table.chains[chain].name.splitn(3, |&byte| byte == b'-').skip(2);
            let is_api =
                parts.next()?.strip_prefix(API_SERVICE).is_some_and(|rest| rest.starts_with(b"/"));
            let address = (to_address(family, number(address)), to_port(number(&rest[4..]))).into();
            [TCP, UDP].contains(&rest[0]).then_some(Service { protocol: rest[0], address, is_api })
        };
        let map = walker.sets.native(table, b"service-ips");
        all.extend(map.iter().flat_map(|map| &map.elements).filter_map(from_element));
    }
    Ok(all)
}

/// Whose published ports a chain holds, if anybody's.
pub fn publisher(table: &TableRules, chain: &Chain) -> Option<Kind> {
    if chain.name == b"DOCKER" || table.name == b"docker-bridges" {
        Some(Kind::Docker)
    } else if owners::begins(&chain.name, "NETAVARK-DN-") || table.name == b"netavark" {
        Some(Kind::Podman)
    } else {
        owners::begins(&chain.name, "CNI-DN-").then_some(Kind::Pods)
    }
}

/// One duty for each port that a container engine has published.
pub fn published<'a>(
    node: &'a Node<'a>,
    walker: &Walker<'a>,
    family: Family,
) -> Probed<Vec<Duty<'a>>> {
    let (topology, networks, backend) = (walker.topology, node.networks()?, node.backend()?);
    let uplink = uplink(node, walker, family)?;
    let (mut duties, mut seen) = (Vec::new(), HashSet::new());
    // Docker may run in the other backend. If it has chains in both, those there are left over.
    let has_docker = node.has_chain("nat", "DOCKER")?;
    let is_live = |table: &&&TableRules| {
        let is_dockers_only = || !has_docker && table.chain("DOCKER").is_some();
        table.sees(family)
            && (table.backend == backend || table.iptables().is_none() || is_dockers_only())
    };
    for table in walker.tables.iter().filter(is_live) {
        for chain in &table.chains {
            let Some(kind) = publisher(table, chain) else { continue };
            // podman 3 publishes its ports with the CNI plugins.
            let of_kind = |kind| networks.iter().filter(move |network| network.kind == kind);
            let candidates =
                of_kind(kind).chain(of_kind(Kind::Podman).filter(|_| kind == Kind::Pods));
            let Some(network) = candidates.max_by_key(|network| network.size) else { continue };
            let duty = |rule: &Rule| {
                let (protocol, port) = port_of(rule).filter(|_| rule.effect() == Effect::Dnat)?;
                let is_own = rule
                    .asks(Field::Family)
                    .iter()
                    .all(|span| span.contains(number(&[family.number()])));
                let (link, address) = match destination_of(rule, family) {
                    _ if !is_own => return None,
                    None => (uplink?, uplink?.addresses(family).next()?.ip),
                    Some(address) => {
                        (topology.interface(topology.routing.local(address)?.interface)?, address)
                    }
                };
                let source = visitor(walker, link, family).filter(|_| !address.is_loopback())?;
                let is_inner = networks.iter().any(|network| network.has(link.index));
                let sample =
                    Connection { input: Some(link), ..connection(protocol, source, address, port) };
                let phrase = format!(
                    "from outside to the published port {port}/{}",
                    spell::protocol(protocol)
                );
                (!is_inner && seen.insert((protocol, address, port))).then(|| Duty {
                    goal: Goal::Published,
                    network,
                    family,
                    phrase,
                    samples: vec![sample],
                })
            };
            duties.extend(chain.rules.iter().filter_map(duty));
        }
    }
    Ok(duties)
}

/// The address at which pods reach a TCP port of this host's: the one that it is bound to, or
/// `own` if it is bound to all.
pub fn listener(family: Family, port: u16, own: Option<IpAddr>) -> Option<IpAddr> {
    // The kernel lists the listening sockets first. A node can have 100,000 others, which are not read.
    let listening = |line: std::io::Result<String>| {
        let line = line.ok()?;
        let mut columns = line.split_whitespace();
        let ((address, port), state) = (columns.nth(1)?.split_once(':')?, columns.nth(1)?);
        let word = |start| u32::from_str_radix(address.get(start..start + 8)?, 16).ok();
        let bytes: Vec<_> =
            [0, 8, 16, 24].into_iter().filter_map(word).flat_map(u32::to_ne_bytes).collect();
        let address =
            to_address(if bytes.len() == 4 { Family::Ip } else { Family::Ip6 }, number(&bytes));
        (state == "0A").then_some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    };
    let files = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().flat_map(File::open);
    let sockets = files.flat_map(|file| BufReader::new(file).lines().skip(1).map_while(listening));
    sockets.filter(|&(_, own)| own == port).find_map(|(address, _)| {
        let is_family = address.is_ipv4() == (family == Family::Ip);
        match address.is_unspecified() {
            true => own.filter(|_| is_family || address.is_ipv6()),
            false => (is_family && !address.is_loopback()).then_some(address),
        }
    })
}
