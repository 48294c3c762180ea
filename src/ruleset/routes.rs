//! This namespace's routes and routing rules, and the lookup that the kernel would make in them.

use std::net::IpAddr;

use super::{Span, family_of, from_address, to_address};
use crate::model::Family;

/// One next hop of a route.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub family: Family,
    pub destination: Span,
    /// `RTN_UNICAST`, `RTN_LOCAL`, `RTN_BLACKHOLE` and so on.
    pub kind: u8,
    pub table: u32,
    pub priority: u32,
    /// The index of the interface that it leads through, or 0.
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    pub preferred_source: Option<IpAddr>,
}

/// What a route is chosen by. Interfaces are given by name, as values.
pub struct Flow {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub input: u128,
    pub mark: u32,
}

/// One line of `ip rule`.
pub struct RoutingRule {
    pub family: u8,
    pub source: Span,
    pub destination: Span,
    pub input: Option<u128>,
    pub mark: u32,
    pub mask: u32,
    pub is_negated: bool,
    /// It selects by an outgoing interface or a type of service, which ordinary packets lack.
    pub is_for_others: bool,
    /// It selects by something else that `Flow` lacks, or it is a `goto`.
    pub is_unknown: bool,
    /// `None` if it refuses the packet.
    pub table: Option<u32>,
    /// `suppress_prefixlength`.
    pub longest_ignored: Option<u32>,
}

/// A routing rule that is not modelled applies to the packet, or may.
pub struct UnknownRule;

pub struct Routing {
    pub routes: Vec<Route>,
    pub rules: Vec<RoutingRule>,
}

impl Route {
    /// A default route, or one of the two halves with which a VPN overrides it.
    pub fn is_default(&self) -> bool {
        self.destination.bits() <= 1
    }

    /// Whether it leads to a subnet that takes no router to reach.
    pub fn is_on_link(&self) -> bool {
        self.gateway.is_none() && !self.is_default()
    }

    /// Whether packets can be forwarded along it. Every interface has a route to IPv6's link-local
    /// addresses, and those never are.
    pub fn is_forwarding(&self) -> bool {
        let first = to_address(self.family, self.destination.first);
        self.kind == libc::RTN_UNICAST
            && !matches!(first, IpAddr::V6(ip) if ip.is_unicast_link_local() || ip.is_multicast())
    }
}

impl RoutingRule {
    fn applies_to(&self, flow: &Flow) -> Result<bool, UnknownRule> {
        let matches = self.source.has(flow.source)
            && self.destination.has(flow.destination)
            && self.input.is_none_or(|name| name == flow.input)
            && (flow.mark ^ self.mark) & self.mask == 0
            && !self.is_for_others;
        if matches && self.is_unknown { Err(UnknownRule) } else { Ok(matches != self.is_negated) }
    }
}

impl Routing {
    /// The route that the kernel would take. Of several next hops, it is the first.
    pub fn lookup(&self, flow: &Flow) -> Result<Option<&Route>, UnknownRule> {
        let family = family_of(flow.destination).number();
        let mut rules = self.rules.iter().filter(|rule| rule.family == family).peekable();
        // A kernel without policy routing.
        if rules.peek().is_none() {
            let tables = [libc::RT_TABLE_LOCAL, libc::RT_TABLE_MAIN];
            return Ok(tables.iter().find_map(|&table| self.best(table.into(), flow.destination)));
        }
        for rule in rules {
            if rule.applies_to(flow)? {
                let Some(table) = rule.table else { return Ok(None) };
                let Some(route) = self.best(table, flow.destination) else { continue };
                let is_suppressed = Some(route.destination.bits()) <= rule.longest_ignored;
                if route.kind != libc::RTN_THROW && !is_suppressed {
                    return Ok(Some(route));
                }
            }
        }
        Ok(None)
    }

    /// The route in one table with the longest prefix, and then the lowest metric.
    pub fn best(&self, table: u32, address: IpAddr) -> Option<&Route> {
        let (family, value) = (family_of(address), from_address(address));
        let leads_there = |route: &&Route| {
            route.table == table && route.family == family && route.destination.contains(value)
        };
        let rank = |route: &&Route| (128 - route.destination.bits(), route.priority);
        self.routes.iter().filter(leads_there).min_by_key(rank)
    }

    /// The route that makes `address` this host's own, or a broadcast address.
    pub fn local(&self, address: IpAddr) -> Option<&Route> {
        self.best(libc::RT_TABLE_LOCAL.into(), address)
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        self.local(address).is_some_and(|route| route.kind == libc::RTN_LOCAL)
    }
}
