//! The host that a walk crosses: its rules, sets and routes, and the changes to assume in them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{iter, ptr};

use super::{ConntrackEntry, IPIP, Link, Packet, UDP};
use crate::model::Family;
use crate::ruleset::{Chain, Deferred, Flow, Interface, Place, Printer, Route, Rule, TableRules};
use crate::ruleset::{Topology, Unread, family_of};

/// The source port of a connection that names none: one from Linux's ephemeral range.
pub const CLIENT_PORT: u16 = 50_000;

/// The usual `Walker::most_work`, which takes well under a second.
const MOST_WORK: usize = 20_000_000;

#[derive(Clone)]
pub struct Walker<'a> {
    pub tables: Vec<&'a TableRules>,
    /// The chains that are on a hook.
    pub(super) bases: Vec<Place<'a>>,
    pub topology: &'a Topology,
    /// Gives the sets, and the chains that were not read in advance.
    pub deferred: &'a dyn Deferred,
    /// The host is walked as it would be after these.
    pub(super) changes: Vec<HostChange<'a>>,
    /// The user whose socket on this host has the connection. Without one, `owner` cannot be judged,
    /// and routing rules are judged for root.
    pub uid: Option<u32>,
    /// Whether every rate limit is taken to be exceeded, or none. Else they cannot be judged.
    pub is_over_rates: Option<bool>,
    /// Packets have the usual lengths and TTL. Else those cannot be judged.
    pub assumes_usual_packets: bool,
    /// An entry that conntrack has already. A connection with one of its tuples takes it over.
    pub known_entry: Option<ConntrackEntry>,
    /// After so many tests of a packet against a rule, a walk ends with `Cause::Limit`.
    pub most_work: usize,
}

#[derive(Clone, Copy)]
pub enum HostChange<'a> {
    /// Forwarding is on, in both families and on every interface.
    Forwarding,
    /// Every bridge passes its traffic through the IP hooks.
    BridgeNetfilter,
    /// The chain's rules and its policy are gone.
    Without(&'a Chain),
    /// The rule is put before the chain's rule with this index, or after its last.
    Insert(&'a Chain, usize, &'a Rule),
    /// The rule is gone, or the policy accepts.
    Skip(Place<'a>),
    /// The rule or the policy accepts what it now drops.
    Accept(Place<'a>),
}

#[derive(Clone, Copy)]
pub struct Connection<'a> {
    /// An IP protocol number.
    pub protocol: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The interface that it comes in by. By default, that is the one that leads to its source.
    pub input: Option<&'a Interface>,
    /// No reply is expected, as with a tunnel's packets.
    pub is_one_way: bool,
}

impl Connection<'_> {
    pub fn new(protocol: u8, source: IpAddr, destination: IpAddr, port: u16) -> Self {
        let source = SocketAddr::new(source, CLIENT_PORT);
        let destination = SocketAddr::new(destination, port);
        Self { protocol, source, destination, input: None, is_one_way: false }
    }
}

/// An address that stands for the internet. Firewalls treat the ranges for documentation as private.
pub fn outside(family: Family) -> IpAddr {
    match family {
        Family::Ip => Ipv4Addr::new(93, 184, 216, 34).into(),
        Family::Ip6 => Ipv6Addr::new(0x2606, 0x2800, 0x220, 1, 0, 0, 0, 0x34).into(),
    }
}

impl<'a> Walker<'a> {
    pub fn new(
        tables: Vec<&'a TableRules>,
        topology: &'a Topology,
        deferred: &'a dyn Deferred,
    ) -> Self {
        let mut bases = Vec::new();
        for table in tables.iter().filter(|table| !table.is_dormant) {
            let hooked = table.chains.iter().filter(|chain| chain.hook.is_some());
            bases.extend(hooked.map(|chain| Place::of(table, chain)));
        }
        Self {
            tables,
            bases,
            topology,
            deferred,
            changes: Vec::new(),
            uid: None,
            is_over_rates: None,
            assumes_usual_packets: false,
            known_entry: None,
            most_work: MOST_WORK,
        }
    }

    pub fn with(mut self, changes: &[HostChange<'a>]) -> Self {
        self.changes.extend(changes);
        self
    }

    pub fn rules(&self, place: Place<'a>) -> Result<&'a [Rule], Unread> {
        place.chain.all_rules(place.table, self.deferred)
    }

    pub fn printer(&self, place: Place<'a>, family: Family) -> Printer<'a> {
        Printer { place, family, topology: self.topology, deferred: self.deferred }
    }

    fn has(&self, is_wanted: impl Fn(&HostChange) -> bool) -> bool {
        self.changes.iter().any(is_wanted)
    }

    pub(super) fn is_removed(&self, chain: &Chain) -> bool {
        self.has(|change| matches!(change, HostChange::Without(gone) if ptr::eq(*gone, chain)))
    }

    pub(super) fn is_skipped(&self, place: Place) -> bool {
        self.has(|change| matches!(change, HostChange::Skip(other) if other.is(place)))
    }

    pub(super) fn is_made_to_accept(&self, place: Place) -> bool {
        self.has(|change| matches!(change, HostChange::Accept(other) if other.is(place)))
    }

    /// A chain's own `rules`, and those that the changes put between them.
    pub(super) fn with_insertions(
        &self,
        chain: &Chain,
        rules: &'a [Rule],
    ) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let insertion = |change: &HostChange<'a>| match *change {
            HostChange::Insert(into, index, rule) if ptr::eq(into, chain) => Some((index, rule)),
            _ => None,
        };
        let mut inserted = Vec::from_iter(self.changes.iter().filter_map(insertion));
        inserted.sort_by_key(|&(index, _)| index);
        let mut inserted = inserted.into_iter().peekable();
        let mut next = 0;
        iter::from_fn(move || match inserted.next_if(|&(index, _)| index <= next) {
            Some((_, rule)) => Some(rule),
            None => {
                next += 1;
                rules.get(next - 1)
            }
        })
    }

    pub(super) fn forwards(&self, input: &Interface, family: Family) -> bool {
        let is_on = match family {
            Family::Ip => input.forwarding,
            Family::Ip6 => self.topology.forwards_ipv6 || input.forces_ipv6_forwarding,
        };
        is_on || self.has(|change| matches!(change, HostChange::Forwarding))
    }

    /// Whether what a bridge carries between its own ports passes through the IP hooks.
    pub(super) fn filters(&self, bridge: &Interface, family: Family) -> bool {
        let sysctl = self.topology.bridges_call_iptables[family as usize];
        let is_on = sysctl.is_some_and(|all| all != 0 || bridge.calls_iptables[family as usize]);
        let is_assumed = self.has(|change| matches!(change, HostChange::BridgeNetfilter));
        bridge.is_bridge() && (is_on || is_assumed)
    }

    /// The route that a packet of this host's own would take.
    pub fn route_to(&self, destination: IpAddr) -> Option<&'a Route> {
        let route = self.topology.routing.lookup(&Flow::to(destination)).ok()?;
        route.filter(|route| matches!(route.kind, libc::RTN_UNICAST | libc::RTN_LOCAL))
    }

    /// The interface that such a packet would leave by.
    pub fn link_to(&self, destination: IpAddr) -> Option<&'a Interface> {
        self.topology.interface(self.route_to(destination)?.interface)
    }

    /// The source address that this host would use.
    pub fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        let route = self.route_to(destination)?;
        let next_hop = route.gateway.unwrap_or(destination);
        route.preferred_source.or_else(|| self.address_for(route.interface, next_hop))
    }

    /// A connection of this host's own, if a route leads to `server`.
    pub fn dials(&self, protocol: u8, server: SocketAddr) -> Option<Connection<'a>> {
        Some(Connection::new(protocol, self.source_for(server.ip())?, server.ip(), server.port()))
    }

    /// The interface's address in the next hop's subnet, or else its first, or else any other's.
    pub(super) fn address_for(&self, interface: u32, next_hop: IpAddr) -> Option<IpAddr> {
        let family = family_of(next_hop);
        let all = self.topology.interfaces.iter().flat_map(|one| one.addresses(family));
        let own = all.clone().filter(|address| address.interface == interface);
        let near = own.clone().filter(|address| address.subnet.has(next_hop));
        near.chain(own).chain(all).map(|address| address.ip).next()
    }

    /// The outer packets of a VXLAN or IP-in-IP tunnel, from and to one of its far ends.
    pub fn outer_packets(&self, tunnel: &Interface, far: IpAddr) -> Option<[Connection<'a>; 2]> {
        let (protocol, port) = tunnel.tunnel_port.map_or((IPIP, 0), |port| (UDP, port));
        self.link_to(far).filter(|by| by.index != tunnel.index)?;
        let near = tunnel.tunnel_source.or(self.source_for(far))?;
        let packet =
            |from, to| Connection { is_one_way: true, ..Connection::new(protocol, from, to, port) };
        let input = self.topology.interface(Link::LOOPBACK);
        Some([packet(far, near), Connection { input, ..packet(near, far) }])
    }

    /// The far end to which a tunnel takes the packets for `inner`, if that is known.
    pub fn far_end(&self, tunnel: &Interface, inner: IpAddr) -> Option<IpAddr> {
        let route = self.route_to(inner).filter(|route| route.interface == tunnel.index)?;
        let far = match &tunnel.kind[..] {
            b"ipip" => route.gateway.as_slice(),
            _ => &tunnel.tunnel_neighbour(route.gateway.unwrap_or(inner))?.far_ends,
        };
        let &[only] = far else { return None };
        (route.hops == 1 && !only.is_multicast()).then_some(only)
    }

    /// Whether both ends are in one subnet of the interface, and so need no router. A narrower route
    /// takes an address out of the subnet, as for a pod that has one of the uplink's. A bridge's ports
    /// reach each other whatever the routes say.
    pub(super) fn is_on_link(&self, interface: &Interface, packet: &Packet) -> bool {
        let [source, destination] = packet.ends.map(|end| end.ip());
        let direct = interface.routes(packet.family()).filter(|route| route.is_on_link());
        let mut subnets = direct.map(|route| route.destination);
        let Some(subnet) = subnets.find(|net| net.has(source) && net.has(destination)) else {
            let is_on_port =
                |ip| self.topology.ports(interface).any(|port| port.peer_addresses.contains(&ip));
            let is_bare = interface.addresses(packet.family()).next().is_none();
            return is_bare && is_on_port(source) && is_on_port(destination);
        };
        let leads_away = |route: &Route| {
            route.interface != interface.index && route.destination.bits() > subnet.bits()
        };
        !self.topology.routing.is_local(destination)
            && (interface.is_bridge() || !self.route_to(destination).is_some_and(leads_away))
    }
}
