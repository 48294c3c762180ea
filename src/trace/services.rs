//! Kubernetes' services, as kube-proxy's rules show them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::model::Family;
use crate::model::text::printable;
use crate::ruleset::{Field, Place, Route, Rule, RuleVerdict, Span, TableRules, Unread};
use crate::ruleset::{address, family_of, from_address, number, to_address};
use crate::walk::Walker;

/// The rules do not show the range of the services' addresses. It is taken to be at least as wide as
/// this around each of them, by family.
const USUAL_PREFIX: [u32; 2] = [16, 108];
/// Services that share fewer bits than this are in several ranges.
const WIDEST_PREFIX: [u32; 2] = [12, 64];
/// The API server's address in kubeadm's default range, and that range's prefix length.
const KUBEADM_API: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1));
const KUBEADM_PREFIX: u32 = 12;
/// The default ranges of kubeadm, k3s, EKS and OpenShift.
const DEFAULT_RANGES: [([u8; 2], u32); 4] =
    [([10, 96], KUBEADM_PREFIX), ([10, 43], 16), ([172, 20], 16), ([172, 30], 16)];

pub struct Service<'a> {
    /// `NAMESPACE/NAME`, or empty if the rule has no comment.
    pub name: &'a [u8],
    pub address: IpAddr,
    /// The address is neither an external one nor a load balancer's, as far as the rule tells.
    pub is_cluster_ip: bool,
}

/// One for each address and port.
pub fn all<'a>(walker: &Walker<'a>, family: Family) -> Result<Vec<Service<'a>>, Unread> {
    let mut all = Vec::new();
    for &table in walker.tables.iter().filter(|table| table.sees(family)) {
        if let Some(chain) = table.chain("KUBE-SERVICES") {
            let rules = walker.rules(Place::of(table, chain))?;
            all.extend(rules.iter().filter_map(|rule| from_rule(table, rule, family)));
        } else if table.name == b"kube-proxy" && table.chain("services").is_some() {
            let map = walker.deferred.set(table, b"service-ips")?;
            all.extend(
                map.elements
                    .iter()
                    .filter_map(|one| from_element(table, &one.first, one.verdict()?)),
            );
        }
    }
    Ok(all)
}

/// A comment reads `default/db:pg cluster IP`. The filter table has the services without endpoints.
fn from_rule<'a>(table: &TableRules, rule: &'a Rule, family: Family) -> Option<Service<'a>> {
    let span = *rule.asks(Field::Destination).first()?;
    let address = Some(to_address(family, span.first)).filter(|&ip| Span::host(ip) == span)?;
    let name =
        rule.comment.split(|byte| b": ".contains(byte)).next().filter(|name| name.contains(&b'/'));
    let is_outer = rule.comment.ends_with(b" IP") && !rule.comment.ends_with(b"cluster IP");
    let is_served = table.target(rule).is_some_and(|to| to.name.starts_with(b"KUBE-SV"));
    Some(Service { name: name.unwrap_or_default(), address, is_cluster_ip: is_served && !is_outer })
}

/// The key is an address, a protocol and a port. The chain is `service-HASH-NAMESPACE/NAME/tcp/PORT`.
fn from_element<'a>(
    table: &'a TableRules,
    key: &[u8],
    verdict: RuleVerdict,
) -> Option<Service<'a>> {
    const PROTOCOL_AND_PORT: usize = 8;
    let (ip, _) = key.split_last_chunk::<PROTOCOL_AND_PORT>()?;
    let RuleVerdict::Goto(index) = verdict else { return None };
    let chain = &table.chains[index as usize].name;
    let path = chain.splitn(3, |&byte| byte == b'-').nth(2)?;
    let mut slashes = (0..path.len()).filter(|&at| path[at] == b'/');
    let name = &path[..slashes.nth(1).unwrap_or(path.len())];
    Some(Service { name, address: address(ip), is_cluster_ip: chain.starts_with(b"service-") })
}

/// Why a connection that no rule translates is likely to be lost, if it is meant for a service.
pub fn doubt(walker: &Walker, destination: SocketAddr) -> Option<String> {
    let ip = destination.ip();
    let family = family_of(ip);
    if walker.topology.routing.is_local(ip) {
        return None;
    }
    let mut services = match all(walker, family) {
        Ok(services) => services,
        Err(why) => {
            return Some(format!("no rule translates it, and the services are not known: {why}"));
        }
    };
    services.retain(|service| service.is_cluster_ip);
    // A route for the whole range, which some nodes have, leads to no service either.
    let is_wide = |route: &Route| route.destination.bits() <= USUAL_PREFIX[family as usize];
    let has_no_own_route =
        walker.route_to(ip).is_some_and(is_wide) && walker.topology.homes(ip).is_empty();
    if services.is_empty() {
        let is_in_range =
            DEFAULT_RANGES.iter().any(|(start, bits)| Span::around(number(start), *bits).has(ip));
        return (ip.is_ipv4() && is_in_range && has_no_own_route && is_node(walker)).then(|| {
            format!("{ip} is in a usual range of services, and this node has rules for none")
        });
    }
    if let Some(Service { name, .. }) = services.iter().find(|service| service.address == ip) {
        let whose = if name.is_empty() {
            "a service".into()
        } else {
            format!("the service {}", printable(name))
        };
        return Some(format!(
            "{ip} is the address of {whose}, but no rule translates this protocol and port"
        ));
    }
    let around = |service: &Service| {
        let bits = if service.address == KUBEADM_API {
            KUBEADM_PREFIX
        } else {
            USUAL_PREFIX[family as usize]
        };
        Span::around(from_address(service.address), bits)
    };
    let values = || services.iter().map(|service| from_address(service.address));
    let spread = Span { first: values().min()?, last: values().max()? };
    let is_in_range = services.iter().any(|service| around(service).has(ip))
        || spread.bits() >= WIDEST_PREFIX[family as usize]
            && Span::around(spread.first, spread.bits()).has(ip);
    (is_in_range && has_no_own_route)
        .then(|| format!("{ip} seems to be in the services' range, but no rule translates it"))
}

/// Whether kubelet or kube-proxy has written a chain or a table.
fn is_node(walker: &Walker) -> bool {
    walker.tables.iter().any(|table| {
        table.name == b"kube-proxy" || table.chains.iter().any(|one| one.name.starts_with(b"KUBE-"))
    })
}
