//! This namespace's routes and routing rules, and the lookup that the kernel would make in them.

use std::net::IpAddr;

use super::xtables::{half_word, word};
use super::{Span, address, family_of, from_address, number, to_address};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};

/// The size of `rtmsg` and of `fib_rule_hdr`, and that of `rtnexthop`.
pub(super) const HEADER: usize = 12;
const NEXT_HOP: usize = 8;
const RTNH_F_DEAD: u8 = 1;
const RTA_VIA: u16 = 18;
const RTA_TABLE: u16 = 15;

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
    family: u8,
    source: Span,
    destination: Span,
    input: Option<u128>,
    mark: u32,
    mask: u32,
    is_negated: bool,
    /// It selects by an outgoing interface or a type of service, which ordinary packets lack.
    is_for_others: bool,
    /// It selects by something else that `Flow` lacks, or it is a `goto`.
    is_unknown: bool,
    /// `None` if it refuses the packet.
    table: Option<u32>,
    /// `suppress_prefixlength`.
    longest_ignored: Option<u32>,
}

/// A routing rule that is not modelled applies to the packet, or may.
pub struct UnknownRule;

pub struct Routing {
    pub routes: Vec<Route>,
    pub rules: Vec<RoutingRule>,
}

pub(super) fn native(attributes: Attributes, kind: u16) -> Probed<Option<u32>> {
    Ok(attributes.array(kind)?.map(u32::from_ne_bytes))
}

impl Route {
    /// One route for each live next hop, or none if the message is about another family.
    pub fn parse(body: &[u8]) -> Probed<Vec<Self>> {
        let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
        let (attributes, flags) = (Attributes(attributes), word(header, 8).unwrap_or(0));
        let is_cached = flags & libc::RTM_F_CLONED != 0;
        let Some(family) = Family::from_number(header[0]).filter(|_| !is_cached) else {
            return Ok(Vec::new());
        };
        let mut hops = Vec::new();
        let mut rest = attributes.get(libc::RTA_MULTIPATH)?.unwrap_or_default();
        while let Some((length, interface)) = half_word(rest, 0).zip(word(rest, 4)) {
            let (hop, after) = rest.split_at(usize::from(length).clamp(NEXT_HOP, rest.len()));
            hops.push((interface, hop[2], Attributes(&hop[NEXT_HOP..])));
            rest = after;
        }
        if hops.is_empty() {
            hops.push((native(attributes, libc::RTA_OIF)?.unwrap_or(0), flags as u8, attributes));
        }
        let destination = number(attributes.get(libc::RTA_DST)?.unwrap_or_default());
        hops.retain(|(_, flags, _)| flags & RTNH_F_DEAD == 0);
        let route = |(interface, _, hop): (u32, u8, Attributes)| {
            let via = hop.get(RTA_VIA)?.and_then(|via| via.get(2..));
            Ok(Self {
                family,
                destination: Span::around(destination, header[1].into()),
                kind: header[7],
                table: native(attributes, RTA_TABLE)?.unwrap_or(header[4].into()),
                priority: native(attributes, libc::RTA_PRIORITY)?.unwrap_or(0),
                interface,
                gateway: hop.get(libc::RTA_GATEWAY)?.or(via).map(address),
                preferred_source: attributes.get(libc::RTA_PREFSRC)?.map(address),
            })
        };
        hops.into_iter().map(route).collect()
    }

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
    /// The attributes are the `FRA_*` of `fib_rules.h`.
    pub fn parse(body: &[u8]) -> Probed<Self> {
        const FR_ACT_TO_TBL: u8 = 1;
        const FR_ACT_GOTO: u8 = 2;
        const FR_ACT_NOP: u8 = 3;
        const FIB_RULE_INVERT: u32 = 2;
        let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
        let (attributes, action) = (Attributes(attributes), header[7]);
        let has =
            |kinds: &[u16]| attributes.iter().flatten().any(|(kind, _)| kinds.contains(&kind));
        let prefix = |kind, bits: u8| -> Probed<Span> {
            Ok(Span::around(number(attributes.get(kind)?.unwrap_or_default()), bits.into()))
        };
        let table = native(attributes, 15)?.unwrap_or(header[4].into());
        Ok(Self {
            family: header[0],
            destination: prefix(1, header[1])?,
            source: prefix(2, header[2])?,
            input: attributes.string(3)?.map(number),
            mark: native(attributes, 10)?.unwrap_or(0),
            mask: native(attributes, 16)?.unwrap_or(0),
            is_negated: word(header, 8).unwrap_or(0) & FIB_RULE_INVERT != 0,
            // OIFNAME, and L3MDEV for VRFs.
            is_for_others: header[3] != 0 || has(&[17, 19]) || action == FR_ACT_NOP,
            // UID_RANGE, IP_PROTO, SPORT_RANGE and DPORT_RANGE.
            is_unknown: has(&[20, 22, 23, 24]) || action == FR_ACT_GOTO,
            table: (action == FR_ACT_TO_TBL).then_some(table),
            longest_ignored: native(attributes, 14)?.filter(|&bits| bits != u32::MAX),
        })
    }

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
