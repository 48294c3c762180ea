//! The fields of a packet that rules test, and how iptables and nft write them and their values.

use super::{Printer, Span, to_address, to_byte, to_port, to_word};
use crate::model::text::printable;
use crate::model::{Family, until_nul};

/// The source or the destination of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Source,
    Destination,
}

impl End {
    pub fn other(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }
}

/// The interface that a packet came in by, or the one that it leaves by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Input,
    Output,
    InputIndex,
    OutputIndex,
    /// The group of the interface on that side, as `ip link set group` gives it.
    Group(Side),
    Source,
    Destination,
    SourcePort,
    DestinationPort,
    /// The kernel's `NFPROTO_*` number.
    Family,
    EtherType,
    Protocol,
    TcpFlags,
    /// IPv4's flags and fragment offset.
    Fragment,
    /// IPv4's type of service, or IPv6's traffic class.
    Tos,
    /// The upper six bits of that, as a number from 0 to 63.
    Dscp,
    /// IPv4's time to live, or IPv6's hop limit.
    Ttl,
    /// That of the whole IP packet.
    Length,
    PacketType,
    Mark,
    CtMark,
    /// With the bits in `state`.
    CtState,
    /// As the `conntrack` match numbers the states, which include SNAT and DNAT.
    XtState,
    CtStatus,
    CtDirection,
    /// An address or a port in one of the connection's two tuples.
    Tuple {
        is_reply: bool,
        end: End,
        is_port: bool,
    },
    /// The `RTN_*` type of an address, on any interface or on one of the packet's.
    AddressType(End, Option<Side>),
    /// The index of the interface that leads back to the source, or with `is_flag` whether any
    /// does. Unless `is_loose`, only the interface that the packet came in by counts.
    ReversePath {
        is_loose: bool,
        uses_mark: bool,
        is_flag: bool,
    },
    /// Whether br_netfilter shows rules a bridge port on that side.
    HasBridgePort(Side),
    /// The name of that port.
    BridgePort(Side),
    /// The uid of the sender's socket, as the `owner` match sees it: `NO_OWNER` if there is none.
    /// It is in network byte order, so that a range of uids is a span.
    Owner,
    /// The same as nftables sees it: in host byte order, and absent without a socket.
    SocketUid,
    /// The number by which a load balancer chooses one of so many endpoints, counted from 0.
    BalancerChoice(u16),
}

/// How many bits of the type of service lie below the DSCP.
pub const ECN_BITS: u8 = 2;

/// No user has this uid.
pub const NO_OWNER: u32 = u32::MAX;

impl Field {
    pub fn is_in_packet(self) -> bool {
        use Field::*;
        matches!(self, Source | Destination | SourcePort | DestinationPort | Family | EtherType)
            || matches!(self, Protocol | TcpFlags | Fragment | Tos | Dscp | Ttl | Length)
    }

    pub fn is_interface(self) -> bool {
        matches!(
            self,
            Self::Input | Self::Output | Self::InputIndex | Self::OutputIndex | Self::Group(_)
        )
    }
}

/// Connection states, with the bits that nftables gives them.
pub mod state {
    pub const INVALID: u32 = 1;
    pub const ESTABLISHED: u32 = 1 << 1;
    pub const RELATED: u32 = 1 << 2;
    pub const NEW: u32 = 1 << 3;
    pub const UNTRACKED: u32 = 1 << 6;
}

const STATES: &[&str] = &["invalid", "established", "related", "new", "", "", "untracked"];
const XT_STATES: &[&str] =
    &["invalid", "established", "related", "new", "", "", "snat", "dnat", "untracked"];
const STATUSES: &[&str] = &["expected", "seen-reply", "assured", "confirmed", "snat", "dnat"];
const TCP_FLAGS: &[&str] = &["fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr"];
const PACKET_TYPES: &[&str] = &["unicast", "broadcast", "multicast"];
const ADDRESS_TYPES: &[&str] = &["unspec", "unicast", "local", "broadcast", "anycast", "multicast"];

/// iptables' options for a connection's addresses, and then for its ports.
const TUPLES: [[&str; 4]; 2] = [
    ["--ctorigsrc", "--ctorigdst", "--ctreplsrc", "--ctrepldst"],
    ["--ctorigsrcport", "--ctorigdstport", "--ctreplsrcport", "--ctrepldstport"],
];

impl Printer<'_> {
    pub fn either<T>(&self, iptables: T, nft: T) -> T {
        if self.place.is_iptables() { iptables } else { nft }
    }

    pub fn word(&self, word: &str) -> String {
        self.either(word.to_uppercase(), word.into())
    }

    pub fn span(&self, field: Field, span: Span) -> String {
        let first = self.single(field, span.first);
        let last = self.single(field, span.last);
        let is_prefix = is_address(field) && span == Span::around(span.first, span.bits());
        match field {
            Field::Input | Field::Output | Field::BridgePort(_) => {
                let name = printable(until_nul(&span.first.to_be_bytes()));
                let pattern = printable(&span.to_pattern());
                let wildcard = if pattern == name { "" } else { "*" };
                self.either(pattern, format!("\"{name}{wildcard}\""))
            }
            _ if first == last => first,
            _ if is_prefix => format!("{first}/{}", span.bits()),
            Field::Owner => format!("{first}-{last}"),
            _ => format!("{first}{}{last}", self.either(":", "-")),
        }
    }

    pub fn single(&self, field: Field, value: u128) -> String {
        let byte = to_byte(value);
        let word = to_word(value);
        let flag = |zero: &str, other: &str| String::from(if byte == 0 { zero } else { other });
        let link = self.topology.interface(word).filter(|_| field.is_interface());
        match field {
            _ if is_address(field) => to_address(self.family, value).to_string(),
            Field::SourcePort | Field::DestinationPort | Field::Tuple { .. } | Field::Length => {
                to_port(value).to_string()
            }
            Field::Ttl => byte.to_string(),
            Field::Protocol => protocol_name(byte),
            Field::Family => if byte == Family::Ip.number() { "ipv4" } else { "ipv6" }.into(),
            Field::EtherType | Field::Fragment => format!("{:#06x}", to_port(value)),
            Field::TcpFlags => self.flags(field, byte.into()),
            Field::CtState | Field::XtState | Field::CtStatus => self.flags(field, word),
            Field::CtDirection => self.word(&flag("original", "reply")),
            Field::AddressType(..) => self.word(ADDRESS_TYPES.get(word as usize).unwrap_or(&"...")),
            Field::ReversePath { is_flag: true, .. } => flag("missing", "exists"),
            Field::PacketType => (*PACKET_TYPES.get(byte as usize).unwrap_or(&"other")).into(),
            Field::Mark | Field::CtMark | Field::Group(_) => format!("{word:#x}"),
            Field::Tos | Field::Dscp => format!("{byte:#04x}"),
            Field::Owner => u32::from_be(word).to_string(),
            _ => link.map_or(word.to_string(), |link| format!("\"{link}\"")),
        }
    }

    pub fn flags(&self, field: Field, bits: u32) -> String {
        let names = match field {
            Field::TcpFlags => TCP_FLAGS,
            Field::XtState => XT_STATES,
            Field::CtState => STATES,
            _ => STATUSES,
        };
        let bits = (0..names.len()).filter(|bit| bits & 1 << bit != 0);
        let mut set: Vec<_> = bits.map(|bit| names[bit]).collect();
        match (set.len(), self.place.is_iptables(), field == Field::TcpFlags) {
            (0, ..) => return self.either("NONE", "0").into(),
            (2.., false, true) => return format!("({})", set.join(" | ")),
            // iptables lists RELATED before ESTABLISHED.
            (_, true, false) => set.reverse(),
            _ => {}
        }
        self.word(&set.join(","))
    }

    /// nft's name for a field.
    pub fn expression(&self, field: Field) -> String {
        let ip = self.family.name();
        let address = |end| ["saddr", "daddr"][end as usize];
        let on = |side| [" . iif", " . oif"][side as usize];
        match field {
            Field::Source | Field::Destination => format!("{ip} {}", names(field).0),
            Field::Ttl if self.family == Family::Ip6 => "ip6 hoplimit".into(),
            Field::Tuple { is_reply, end, is_port } => {
                let port = ["proto-src", "proto-dst"][end as usize];
                let part = if is_port { port.into() } else { format!("{ip} {}", address(end)) };
                format!("ct {} {part}", if is_reply { "reply" } else { "original" })
            }
            Field::AddressType(end, at) => {
                format!("fib {}{} type", address(end), at.map_or("", on))
            }
            Field::ReversePath { is_loose, uses_mark, .. } => {
                let mark = if uses_mark { " . mark" } else { "" };
                format!("fib saddr{mark}{} oif", if is_loose { "" } else { on(Side::In) })
            }
            _ => names(field).0.into(),
        }
    }
}

fn is_address(field: Field) -> bool {
    matches!(field, Field::Source | Field::Destination | Field::Tuple { is_port: false, .. })
}

/// nft's keyword for a field, and iptables' match and option for it.
pub(super) fn names(field: Field) -> (&'static str, &'static str, &'static str) {
    match field {
        Field::Input => ("iifname", "", "-i"),
        Field::Output => ("oifname", "", "-o"),
        Field::InputIndex => ("iif", "", "-i"),
        Field::OutputIndex => ("oif", "", "-o"),
        Field::Group(Side::In) => ("iifgroup", "-m devgroup ", "--src-group"),
        Field::Group(Side::Out) => ("oifgroup", "-m devgroup ", "--dst-group"),
        Field::Source => ("saddr", "", "-s"),
        Field::Destination => ("daddr", "", "-d"),
        Field::Protocol => ("meta l4proto", "", "-p"),
        Field::SourcePort => ("th sport", "", "--sport"),
        Field::DestinationPort => ("th dport", "", "--dport"),
        Field::TcpFlags => ("tcp flags", "", "--tcp-flags"),
        Field::Mark => ("meta mark", "-m mark ", "--mark"),
        Field::CtMark => ("ct mark", "-m connmark ", "--mark"),
        Field::CtState => ("ct state", "-m state ", "--state"),
        Field::XtState => ("ct state", "-m conntrack ", "--ctstate"),
        Field::CtStatus => ("ct status", "-m conntrack ", "--ctstatus"),
        Field::CtDirection => ("ct direction", "-m conntrack ", "--ctdir"),
        Field::Tuple { is_reply, end, is_port } => {
            let index = 2 * usize::from(is_reply) + end as usize;
            ("ct", "-m conntrack ", TUPLES[usize::from(is_port)][index])
        }
        Field::AddressType(End::Source, _) => ("fib", "-m addrtype ", "--src-type"),
        Field::AddressType(End::Destination, _) => ("fib", "-m addrtype ", "--dst-type"),
        Field::ReversePath { .. } => ("fib", "", "-m rpfilter"),
        Field::HasBridgePort(Side::In) => ("physdev", "-m physdev ", "--physdev-is-in"),
        Field::HasBridgePort(Side::Out) => ("physdev", "-m physdev ", "--physdev-is-bridged"),
        Field::BridgePort(Side::In) => ("physdev", "-m physdev ", "--physdev-in"),
        Field::BridgePort(Side::Out) => ("physdev", "-m physdev ", "--physdev-out"),
        Field::Owner | Field::SocketUid => ("meta skuid", "-m owner ", "--uid-owner"),
        Field::Tos => ("ip dscp", "-m tos ", "--tos"),
        Field::Dscp => ("ip dscp", "-m dscp ", "--dscp"),
        Field::Ttl => ("ip ttl", "-m ttl ", "--ttl-eq"),
        Field::Length => ("ip length", "-m length ", "--length"),
        Field::PacketType => ("meta pkttype", "-m pkttype ", "--pkt-type"),
        Field::Fragment => ("ip frag-off", "", "..."),
        Field::Family => ("meta nfproto", "", "..."),
        Field::EtherType => ("meta protocol", "", "..."),
        Field::BalancerChoice(_) => ("numgen ...", "", "..."),
    }
}

pub fn protocol_name(number: u8) -> String {
    let names = [(1, "icmp"), (6, "tcp"), (17, "udp"), (58, "ipv6-icmp"), (132, "sctp")];
    let name = names.iter().find(|(own, _)| *own == number);
    name.map_or(number.to_string(), |(_, name)| (*name).into())
}
