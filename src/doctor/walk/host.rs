//! The host that a walk crosses: its rules, sets and routes, and the changes to assume in them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::Packet;
use crate::doctor::snapshot::{
    Chain, Flow, Interface, Route, Rule, Sets, TableRules, Topology, family_of, nft, number,
    to_address,
};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::nft::client::Client;
use crate::proxy::Host;

#[derive(Clone)]
pub struct Walker<'a> {
    pub tables: Vec<&'a TableRules>,
    /// The chains that are on a hook.
    pub(super) bases: Vec<(&'a TableRules, &'a Chain)>,
    pub topology: &'a Topology,
    pub sets: &'a Sets,
    /// For the chains that are deferred. `None` if nf_tables is not active.
    client: Option<&'a Client>,
    /// The host is walked as it would be after these.
    pub(super) changes: Vec<Change<'a>>,
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// Forwarding is on, in both families and on every interface.
    Forwarding,
    /// Every bridge passes its traffic through the IP hooks.
    BridgeNetfilter,
    /// The chain's rules and its policy are gone.
    Without(&'a Chain),
    /// The rule is put before the chain's rule with this index, or after its last.
    Insert(&'a Chain, usize, &'a Rule),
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
        sets: &'a Sets,
        host: &'a Host,
    ) -> Probed<Self> {
        let chains =
            tables.iter().flat_map(|&table| table.chains.iter().map(move |chain| (table, chain)));
        let bases =
            chains.filter(|(table, chain)| chain.hook.is_some() && !table.is_dormant).collect();
        let client = Some(host.nft()?).filter(|nft| nft.is_active()).map(|nft| nft.client());
        Ok(Self { tables, bases, topology, sets, client, changes: Vec::new() })
    }

    pub fn with(mut self, changes: &[Change<'a>]) -> Self {
        self.changes.extend(changes);
        self
    }

    pub fn rules(&self, table: &TableRules, chain: &'a Chain) -> Probed<&'a [Rule]> {
        self.client.map_or(Ok(&chain.rules), |client| nft::rules_of(client, table, chain))
    }

    fn has(&self, is_wanted: impl Fn(&Change) -> bool) -> bool {
        self.changes.iter().any(is_wanted)
    }

    pub(super) fn is_removed(&self, chain: &Chain) -> bool {
        self.has(|change| matches!(change, Change::Without(gone) if std::ptr::eq(*gone, chain)))
    }

    pub(super) fn forwards(&self, input: &Interface, family: Family) -> bool {
        [input.settings.forwarding, self.topology.forwards_ipv6][family as usize]
            || self.has(|change| matches!(change, Change::Forwarding))
    }

    /// Whether what a bridge carries between its own ports passes through the IP hooks.
    pub(super) fn filters(&self, bridge: &Interface, family: Family) -> bool {
        let sysctl = self.topology.bridges_call_iptables[family as usize];
        let is_on = sysctl.is_some_and(|value| value != 0 || bridge.calls_iptables(family));
        bridge.is_bridge()
            && (is_on || self.has(|change| matches!(change, Change::BridgeNetfilter)))
    }

    /// The route that a packet of this host's own would take.
    pub fn route_to(&self, destination: IpAddr) -> Option<&'a Route> {
        let source = to_address(family_of(destination), 0);
        let flow = Flow { source, destination, input: number(b"lo"), mark: 0 };
        let route = self.topology.routing.lookup(&flow).ok()?;
        route.filter(|route| matches!(route.kind, libc::RTN_UNICAST | libc::RTN_LOCAL))
    }

    /// The source address that this host would use.
    pub fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        let route = self.route_to(destination)?;
        let next_hop = route.gateway.unwrap_or(destination);
        route.preferred_source.or_else(|| self.address_for(route.interface, next_hop))
    }

    /// The interface's address in the next hop's subnet, or else its first, or else any other's.
    pub(super) fn address_for(&self, interface: u32, next_hop: IpAddr) -> Option<IpAddr> {
        let family = family_of(next_hop);
        let own =
            self.topology.interface(interface).into_iter().flat_map(|one| one.addresses(family));
        let near = own.clone().filter(|address| address.subnet.has(next_hop));
        let any = self.topology.interfaces.iter().flat_map(|one| one.addresses(family));
        near.chain(own).chain(any).map(|address| address.ip).next()
    }

    /// Whether both ends are in one subnet of the interface, and so need no router.
    pub(super) fn is_on_link(&self, interface: &Interface, packet: &Packet) -> bool {
        let [source, destination] = packet.ends.map(|end| end.ip());
        let is_shared = |route: &Route| {
            route.gateway.is_none()
                && !route.is_default()
                && route.destination.has(source)
                && route.destination.has(destination)
        };
        interface.routes(packet.family()).any(is_shared)
            && !self.topology.routing.is_local(destination)
    }
}
