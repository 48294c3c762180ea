//! Decoding interfaces and their addresses.

use crate::capture::bytes::{native, word};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::ruleset::{Address, BridgePort, Interface, PortState, Span};
use crate::ruleset::{address, from_address, number, to_port};

/// The size of `ifinfomsg`, and the offsets of its fields.
pub(super) const LINK_HEADER: usize = 16;
const IFI_INDEX: usize = 4;
const IFI_FLAGS: usize = 8;
/// The same for `ifaddrmsg`.
pub(super) const ADDRESS_HEADER: usize = 8;
const IFA_FAMILY: usize = 0;
const IFA_PREFIXLEN: usize = 1;
const IFA_SCOPE: usize = 3;
const IFA_INDEX: usize = 4;

const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_BR_NF_CALL_IPTABLES: u16 = 36;
const IFLA_BR_NF_CALL_IP6TABLES: u16 = 37;
const IFLA_XDP_ATTACHED: u16 = 2;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_VXLAN_LOCAL6: u16 = 17;

/// Each is an array of the family's sysctls. IPv4's numbers count from 1, and IPv6's from 0.
const IFLA_INET_CONF: u16 = 1;
const IFLA_INET6_CONF: u16 = 2;
const IPV4_DEVCONF_FORWARDING: usize = 1;
const IPV4_DEVCONF_RP_FILTER: usize = 8;
const IPV4_DEVCONF_ARP_IGNORE: usize = 19;
const IPV4_DEVCONF_ACCEPT_LOCAL: usize = 23;
const IPV4_DEVCONF_SRC_VMARK: usize = 24;
const IPV4_DEVCONF_ROUTE_LOCALNET: usize = 26;
const DEVCONF_DISABLE_IPV6: usize = 26;
const DEVCONF_FORCE_FORWARDING: usize = 59;

const IFLA_BRPORT_STATE: u16 = 1;
const IFLA_BRPORT_MODE: u16 = 4;
const IFLA_BRPORT_UNICAST_FLOOD: u16 = 9;
const IFLA_BRPORT_PROXYARP: u16 = 10;
const IFLA_BRPORT_MCAST_FLOOD: u16 = 27;
const IFLA_BRPORT_BCAST_FLOOD: u16 = 30;
const IFLA_BRPORT_ISOLATED: u16 = 33;
const IFLA_BRPORT_LOCKED: u16 = 39;
const BR_STATE_FORWARDING: u8 = 3;
const BR_STATE_BLOCKING: u8 = 4;
/// A port's settings that can stop a packet, or the search for a neighbour, when they have this value.
const UNMODELLED_PORT_SETTINGS: [(u16, u8, &str); 5] = [
    (IFLA_BRPORT_LOCKED, 1, "`locked on`"),
    (IFLA_BRPORT_PROXYARP, 1, "`proxy_arp on`"),
    (IFLA_BRPORT_UNICAST_FLOOD, 0, "`flood off`"),
    (IFLA_BRPORT_BCAST_FLOOD, 0, "`bcast_flood off`"),
    (IFLA_BRPORT_MCAST_FLOOD, 0, "`mcast_flood off`"),
];

pub fn parse_link(body: &[u8]) -> Probed<Interface> {
    let attributes = Attributes(body.get(LINK_HEADER..).ok_or(MALFORMED)?);
    let flags = word(body, IFI_FLAGS).ok_or(MALFORMED)?;
    let has_flag = |flag: i32| flags & flag as u32 != 0;
    let info = attributes.nested(libc::IFLA_LINKINFO)?;
    let kind = info.string(libc::IFLA_INFO_KIND)?.unwrap_or_default();
    // An option's number means something else for each kind.
    let option = |of: &[u8], number| {
        if kind == of { info.nested(libc::IFLA_INFO_DATA)?.get(number) } else { Ok(None) }
    };
    let is_on_for_bridge = |number| option(b"bridge", number).map(|value| value == Some(&[1]));
    let source = option(b"vxlan", IFLA_VXLAN_LOCAL)?.or(option(b"vxlan", IFLA_VXLAN_LOCAL6)?);
    let namespace = native(attributes, libc::IFLA_LINK_NETNSID)?;
    let namespace = namespace.filter(|_| matches!(kind, b"veth" | b"netkit"));
    let families = attributes.nested(libc::IFLA_AF_SPEC)?;
    let all_ipv4 = families.nested(libc::AF_INET as u16)?.get(IFLA_INET_CONF)?.unwrap_or_default();
    let all_ipv6 =
        families.nested(libc::AF_INET6 as u16)?.get(IFLA_INET6_CONF)?.unwrap_or_default();
    let ipv4 = |number: usize| word(all_ipv4, size_of::<u32>() * (number - 1)).unwrap_or(0);
    let ipv6 = |number: usize| word(all_ipv6, size_of::<u32>() * number).unwrap_or(0);
    let port = match info.string(libc::IFLA_INFO_SLAVE_KIND)? {
        Some(b"bridge") => {
            parse_port(info.nested(libc::IFLA_INFO_SLAVE_DATA)?, has_flag(libc::IFF_RUNNING))?
        }
        _ => BridgePort::default(),
    };
    Ok(Interface {
        index: word(body, IFI_INDEX).ok_or(MALFORMED)?,
        name: attributes.string(libc::IFLA_IFNAME)?.ok_or(MALFORMED)?.into(),
        kind: kind.into(),
        master: native(attributes, libc::IFLA_MASTER)?,
        group: native(attributes, libc::IFLA_GROUP)?.unwrap_or(0),
        leads_to_namespace: namespace.is_some(),
        is_up: has_flag(libc::IFF_UP),
        has_carrier: has_flag(libc::IFF_LOWER_UP),
        has_discovery: !has_flag(libc::IFF_NOARP | libc::IFF_LOOPBACK),
        is_promiscuous: native(attributes, libc::IFLA_PROMISCUITY)? > Some(0),
        port,
        filters_vlans: is_on_for_bridge(IFLA_BR_VLAN_FILTERING)?,
        has_xdp: attributes.nested(libc::IFLA_XDP)?.get(IFLA_XDP_ATTACHED)? > Some(&[0]),
        qdisc: attributes.string(libc::IFLA_QDISC)?.unwrap_or_default().into(),
        forwarding: ipv4(IPV4_DEVCONF_FORWARDING) != 0,
        rp_filter: ipv4(IPV4_DEVCONF_RP_FILTER),
        accept_local: ipv4(IPV4_DEVCONF_ACCEPT_LOCAL) != 0,
        src_valid_mark: ipv4(IPV4_DEVCONF_SRC_VMARK) != 0,
        route_localnet: ipv4(IPV4_DEVCONF_ROUTE_LOCALNET) != 0,
        arp_ignore: ipv4(IPV4_DEVCONF_ARP_IGNORE),
        forces_ipv6_forwarding: ipv6(DEVCONF_FORCE_FORWARDING) != 0,
        is_ipv6_disabled: ipv6(DEVCONF_DISABLE_IPV6) != 0,
        tunnel_port: option(b"vxlan", IFLA_VXLAN_PORT)?.map(|port| to_port(number(port))),
        tunnel_source: source.map(address),
        peer: namespace.zip(native(attributes, libc::IFLA_LINK)?),
        calls_iptables: [
            is_on_for_bridge(IFLA_BR_NF_CALL_IPTABLES)?,
            is_on_for_bridge(IFLA_BR_NF_CALL_IP6TABLES)?,
        ],
        ..Interface::default()
    })
}

/// A port's state follows its carrier with a delay, so it counts only once the link `is_running`.
fn parse_port(settings: Attributes, is_running: bool) -> Probed<BridgePort> {
    let setting = |number| settings.array(number).map(|value| value.map(u8::from_ne_bytes));
    let mut unmodelled = None;
    for (number, value, name) in UNMODELLED_PORT_SETTINGS {
        if setting(number)? == Some(value) {
            unmodelled = Some(name);
        }
    }
    Ok(BridgePort {
        state: match setting(IFLA_BRPORT_STATE)?.filter(|_| is_running) {
            None | Some(BR_STATE_FORWARDING) => PortState::Forwarding,
            Some(BR_STATE_BLOCKING) => PortState::Blocking,
            Some(_) => PortState::Stopped,
        },
        is_hairpin: setting(IFLA_BRPORT_MODE)? == Some(1),
        is_isolated: setting(IFLA_BRPORT_ISOLATED)? == Some(1),
        unmodelled,
    })
}

pub struct ScopedAddress {
    pub address: Address,
    pub is_global: bool,
}

/// `None` for an address of neither IP family.
pub fn parse_address(body: &[u8]) -> Probed<Option<ScopedAddress>> {
    let (header, attributes) = body.split_at_checked(ADDRESS_HEADER).ok_or(MALFORMED)?;
    let attributes = Attributes(attributes);
    let interface = word(header, IFA_INDEX).ok_or(MALFORMED)?;
    let bytes = attributes.get(libc::IFA_LOCAL)?.or(attributes.get(libc::IFA_ADDRESS)?);
    let ip = Family::from_number(header[IFA_FAMILY]).and(bytes).map(address);
    Ok(ip.map(|ip| {
        let subnet = Span::around(from_address(ip), header[IFA_PREFIXLEN].into());
        let is_global = header[IFA_SCOPE] == libc::RT_SCOPE_UNIVERSE;
        ScopedAddress { address: Address { ip, subnet, interface }, is_global }
    }))
}
