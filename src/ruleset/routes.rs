//! This namespace's routes and routing rules, and the lookup that the kernel would make in them.

use std::cmp::Reverse;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use super::{Span, family_of, from_address, number, to_address};
use crate::model::Family;

/// The bits of the type of service that routing compares, in IPv4 and in IPv6.
const ROUTED_TOS_BITS: [u8; 2] = [0x1c, 0xfc];

/// One next hop of a route.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub family: Family,
    pub destination: Span,
    /// Only IPv6 has routes for some sources, and only IPv4 for one type of service. 0 stands for all.
    pub source: Span,
    pub tos: u8,
    /// `RTN_UNICAST`, `RTN_LOCAL`, `RTN_BLACKHOLE` and so on.
    pub kind: u8,
    pub table: u32,
    pub priority: u32,
    /// How many next hops its route has. They follow each other in `Routing::routes`.
    pub hops: u16,
    /// The index of the interface that it leads through, or 0.
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    pub preferred_source: Option<IpAddr>,
    /// A network manager, DHCP or a router's advertisement gave it, and so no network plugin.
    pub is_configured: bool,
    /// A routing daemon gave it, as for the pods of a BGP peer.
    pub is_learned: bool,
    /// It has an attribute that is not read, such as an encapsulation.
    pub is_unmodelled: bool,
}

/// What a route is chosen by.
#[derive(Clone, Copy)]
pub struct Flow {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub protocol: u8,
    /// An interface's name, as a value.
    pub input: u128,
    pub mark: u32,
    /// `None` if it is not known.
    pub tos: Option<u8>,
    /// What this host forwards counts as root's.
    pub uid: u32,
    pub is_from_tunnel: bool,
}

/// One line of `ip rule`.
pub struct RoutingRule {
    pub family: u8,
    pub priority: u32,
    /// It applies to a flow that all of them select, or if it is negated, to all others.
    pub selectors: Vec<Selector>,
    pub is_negated: bool,
    pub action: RoutingAction,
}

pub enum Selector {
    Source(Span),
    Destination(Span),
    Input(u128),
    Mark {
        value: u32,
        mask: u32,
    },
    Tos(u8),
    Protocol(u8),
    SourcePorts(RangeInclusive<u16>),
    DestinationPorts(RangeInclusive<u16>),
    Uids(RangeInclusive<u32>),
    TunnelId,
    /// An outgoing interface or a VRF, which only a socket that is bound to one has.
    BoundDevice,
    /// An attribute that is not read.
    Unknown,
}

pub enum RoutingAction {
    /// `longest_ignored` is `suppress_prefixlength`.
    LookUp {
        table: u32,
        longest_ignored: Option<u32>,
    },
    /// On to the rule with this priority.
    Goto(u32),
    Nop,
    Refuse,
}

/// What keeps a lookup from being known, as a clause.
#[derive(Debug, PartialEq)]
pub struct UnknownRoute(pub &'static str);

/// Where a lookup ends.
pub enum RouteOutcome<'a> {
    Route(&'a Route),
    /// The rule with this priority refuses the flow.
    Refused(u32),
    NoRoute,
}

/// What tells an operator which route is meant.
#[derive(Clone, Copy, PartialEq)]
pub struct RouteName {
    pub family: Family,
    pub destination: Span,
    pub table: u32,
}

pub struct Routing {
    pub routes: Vec<Route>,
    pub rules: Vec<RoutingRule>,
}

impl Flow {
    /// That of a packet of this host's own, with no source, protocol or port yet.
    pub fn to(destination: IpAddr) -> Self {
        Self {
            source: (to_address(family_of(destination), 0), 0).into(),
            destination: (destination, 0).into(),
            protocol: 0,
            input: number(b"lo"),
            mark: 0,
            tos: Some(0),
            uid: 0,
            is_from_tunnel: false,
        }
    }

    fn family(&self) -> Family {
        family_of(self.destination.ip())
    }

    fn has_tos(&self, wanted: u8) -> Option<bool> {
        Some(self.tos? & ROUTED_TOS_BITS[self.family() as usize] == wanted)
    }
}

impl RouteName {
    /// The plain default route, which no `ip rule` has to select.
    pub fn is_main_default(self) -> bool {
        self.destination.bits() == 0 && self.table == u32::from(libc::RT_TABLE_MAIN)
    }
}

impl fmt::Display for RouteName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.destination.bits() {
            0 => write!(formatter, "the default route")?,
            _ => write!(formatter, "the route {}", self.destination.to_prefix(self.family))?,
        }
        match self.table == u32::from(libc::RT_TABLE_MAIN) {
            true => Ok(()),
            false => write!(formatter, " of the table {}", self.table),
        }
    }
}

impl Route {
    pub fn name(&self) -> RouteName {
        RouteName { family: self.family, destination: self.destination, table: self.table }
    }

    /// A default route, or one of the two halves with which a VPN overrides it.
    pub fn is_default(&self) -> bool {
        self.destination.bits() <= 1
    }

    pub fn is_main_default(&self) -> bool {
        self.name().is_main_default()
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

impl Selector {
    /// `None` if that cannot be told.
    fn selects(&self, flow: &Flow) -> Option<bool> {
        Some(match self {
            Self::Source(span) => span.has(flow.source.ip()),
            Self::Destination(span) => span.has(flow.destination.ip()),
            Self::Input(name) => *name == flow.input,
            Self::Mark { value, mask } => (flow.mark ^ value) & mask == 0,
            Self::Tos(tos) => flow.has_tos(*tos)?,
            Self::Protocol(protocol) => *protocol == flow.protocol,
            Self::SourcePorts(ports) => ports.contains(&flow.source.port()),
            Self::DestinationPorts(ports) => ports.contains(&flow.destination.port()),
            Self::Uids(uids) => uids.contains(&flow.uid),
            Self::TunnelId if flow.is_from_tunnel => return None,
            Self::TunnelId | Self::BoundDevice => false,
            Self::Unknown => return None,
        })
    }
}

impl RoutingRule {
    /// The table that it looks up, if it does.
    pub fn table(&self) -> Option<u32> {
        match self.action {
            RoutingAction::LookUp { table, .. } => Some(table),
            _ => None,
        }
    }

    fn applies_to(&self, flow: &Flow) -> Result<bool, UnknownRoute> {
        let outcomes = || self.selectors.iter().map(|selector| selector.selects(flow));
        if outcomes().any(|outcome| outcome == Some(false)) {
            Ok(self.is_negated)
        } else if outcomes().all(|outcome| outcome.is_some()) {
            Ok(!self.is_negated)
        } else {
            Err(UnknownRoute("a rule of `ip rule` may apply, by a selector that is not modelled"))
        }
    }
}

impl Routing {
    /// The route that the kernel would take. Of several next hops, it is the first.
    pub fn lookup(&self, flow: &Flow) -> Result<Option<&Route>, UnknownRoute> {
        Ok(match self.outcome(flow)? {
            RouteOutcome::Route(route) => Some(route),
            RouteOutcome::Refused(_) | RouteOutcome::NoRoute => None,
        })
    }

    pub fn outcome(&self, flow: &Flow) -> Result<RouteOutcome<'_>, UnknownRoute> {
        let family = flow.family().number();
        let rules = self.rules.iter().filter(|rule| rule.family == family);
        // A kernel without policy routing.
        if rules.clone().next().is_none() {
            let local = self.select(libc::RT_TABLE_LOCAL.into(), flow)?;
            let route = local.or(self.select(libc::RT_TABLE_MAIN.into(), flow)?);
            return Ok(route.map_or(RouteOutcome::NoRoute, RouteOutcome::Route));
        }
        let mut skipped_to = 0;
        for rule in rules.clone() {
            if rule.priority < skipped_to || !rule.applies_to(flow)? {
                continue;
            }
            match rule.action {
                RoutingAction::Refuse => return Ok(RouteOutcome::Refused(rule.priority)),
                RoutingAction::Goto(to) if rules.clone().any(|rule| rule.priority == to) => {
                    skipped_to = to;
                }
                RoutingAction::Goto(_) | RoutingAction::Nop => {}
                RoutingAction::LookUp { table, longest_ignored } => {
                    let Some(route) = self.select(table, flow)? else { continue };
                    let is_suppressed = Some(route.destination.bits()) <= longest_ignored;
                    if route.kind != libc::RTN_THROW && !is_suppressed {
                        return Ok(RouteOutcome::Route(route));
                    }
                }
            }
        }
        Ok(RouteOutcome::NoRoute)
    }

    /// Whether the rule for the host's own addresses, which the kernel starts with, is gone.
    pub fn ignores_local_table(&self, family: Family) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.family == family.number()).peekable();
        let is_for_local = |rule: &RoutingRule| rule.table() == Some(libc::RT_TABLE_LOCAL.into());
        rules.peek().is_some() && !rules.any(is_for_local)
    }

    /// The route in one table that a flow takes.
    fn select(&self, table: u32, flow: &Flow) -> Result<Option<&Route>, UnknownRoute> {
        let source = flow.source.ip();
        let all = self.leading_to(table, flow.destination.ip());
        let is_for_flow = |route: &&Route| {
            (source.is_unspecified() || route.source.has(source))
                && (route.tos == 0 || flow.has_tos(route.tos) != Some(false))
        };
        let rank = |route: &&Route| {
            (Reverse((route.destination.bits(), route.source.bits(), route.tos)), route.priority)
        };
        let Some(best) = all.clone().filter(is_for_flow).min_by_key(rank) else { return Ok(None) };
        // Routes for some sources can hide one for all sources that has the same destination.
        let may_hide =
            |other: &Route| other.destination == best.destination && other.source != Span::ALL;
        if best.tos != 0 && flow.tos.is_none() {
            Err(UnknownRoute("a route selects by the type of service, which a rule has changed"))
        } else if best.family == Family::Ip6
            && best.source == Span::ALL
            && all.clone().any(may_hide)
        {
            Err(UnknownRoute("a route for another source prefix may hide the one that applies"))
        } else {
            Ok(Some(best))
        }
    }

    fn leading_to(&self, table: u32, address: IpAddr) -> impl Iterator<Item = &Route> + Clone {
        let family = family_of(address);
        let value = from_address(address);
        self.routes.iter().filter(move |route| {
            route.table == table && route.family == family && route.destination.contains(value)
        })
    }

    /// All next hops of a route that `lookup` has given.
    pub fn hops<'a>(&'a self, first: &'a Route) -> &'a [Route] {
        let count = usize::from(first.hops);
        let start = || self.routes.iter().position(|route| std::ptr::eq(route, first));
        let all = (count > 1).then(start).flatten().and_then(|at| self.routes.get(at..at + count));
        all.unwrap_or(std::slice::from_ref(first))
    }

    /// The route in one table with the longest prefix, and then the lowest metric.
    pub fn best(&self, table: u32, address: IpAddr) -> Option<&Route> {
        let rank = |route: &&Route| (Reverse(route.destination.bits()), route.priority);
        self.leading_to(table, address).min_by_key(rank)
    }

    /// The route that makes `address` this host's own, or a broadcast address.
    pub fn local(&self, address: IpAddr) -> Option<&Route> {
        self.best(libc::RT_TABLE_LOCAL.into(), address)
    }

    pub fn is_local(&self, address: IpAddr) -> bool {
        self.local(address).is_some_and(|route| route.kind == libc::RTN_LOCAL)
    }
}
