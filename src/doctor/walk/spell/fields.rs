//! How iptables and nft name a packet's fields, and write their values.

use crate::doctor::snapshot::{End, Field, Sets, Side, Span, to_address, to_port, to_word};
use crate::doctor::walk::Place;
use crate::model::text::printable;
use crate::model::{Family, until_nul};

const STATES: &[&str] = &["invalid", "established", "related", "new", "", "", "untracked"];
const XT_STATES: &[&str] =
    &["invalid", "established", "related", "new", "", "", "snat", "dnat", "untracked"];
const STATUSES: &[&str] = &["expected", "seen-reply", "assured", "confirmed", "snat", "dnat"];
const TCP_FLAGS: &[&str] = &["fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr"];
const PACKET_TYPES: &[&str] = &["unicast", "broadcast", "multicast"];
const ADDRESS_TYPES: &[&str] = &["unspec", "unicast", "local", "broadcast", "anycast", "multicast"];

pub struct Speller<'a> {
    pub place: Place<'a>,
    pub family: Family,
    pub sets: &'a Sets,
    pub is_iptables: bool,
}

impl Speller<'_> {
    pub fn either<T>(&self, iptables: T, nft: T) -> T {
        if self.is_iptables { iptables } else { nft }
    }

    pub fn word(&self, word: &str) -> String {
        self.either(word.to_uppercase(), word.into())
    }

    pub fn span(&self, field: Field, span: Span) -> String {
        let (first, last) = (self.single(field, span.first), self.single(field, span.last));
        let is_address = matches!(
            field,
            Field::Source | Field::Destination | Field::Tuple { is_port: false, .. }
        );
        match field {
            Field::Input | Field::Output => {
                let (name, pattern) = (span.first.to_be_bytes(), span.to_pattern());
                let name = printable(until_nul(&name));
                let wildcard =
                    if pattern.ends_with(b"+") && !name.ends_with('+') { "*" } else { "" };
                self.either(printable(&pattern), format!("\"{name}{wildcard}\""))
            }
            _ if first == last => first,
            _ if is_address && span == Span::around(span.first, span.bits()) => {
                format!("{first}/{}", span.bits())
            }
            _ => format!("{first}{}{last}", self.either(":", "-")),
        }
    }

    pub fn single(&self, field: Field, value: u128) -> String {
        let (byte, word) = (value.to_be_bytes()[0], to_word(value));
        match field {
            Field::SourcePort | Field::DestinationPort | Field::Tuple { is_port: true, .. } => {
                to_port(value).to_string()
            }
            Field::Source | Field::Destination | Field::Tuple { .. } => {
                to_address(self.family, value).to_string()
            }
            Field::Protocol => protocol(byte),
            Field::Family => if byte == Family::Ip.number() { "ipv4" } else { "ipv6" }.into(),
            Field::EtherType | Field::Fragment => format!("{:#06x}", to_port(value)),
            Field::TcpFlags => self.flags(field, byte.into()),
            Field::CtState | Field::XtState | Field::CtStatus => self.flags(field, word),
            Field::CtDirection => self.word(if byte == 0 { "original" } else { "reply" }),
            Field::AddressType(..) => self.word(ADDRESS_TYPES.get(word as usize).unwrap_or(&"...")),
            Field::ReversePath { is_flag: true, .. } => {
                if byte == 0 { "missing" } else { "exists" }.into()
            }
            Field::PacketType => (*PACKET_TYPES.get(byte as usize).unwrap_or(&"other")).into(),
            Field::Mark | Field::CtMark => format!("{word:#x}"),
            _ => word.to_string(),
        }
    }

    pub fn flags(&self, field: Field, bits: u32) -> String {
        let names = match field {
            Field::TcpFlags => TCP_FLAGS,
            Field::XtState => XT_STATES,
            Field::CtState => STATES,
            _ => STATUSES,
        };
        // iptables lists RELATED before ESTABLISHED.
        let mut set: Vec<_> =
            (0..names.len()).filter(|bit| bits & 1 << bit != 0).map(|bit| names[bit]).collect();
        if self.is_iptables && field != Field::TcpFlags {
            set.reverse();
        }
        match set.len() {
            0 => self.either("NONE", "0").into(),
            2.. if field == Field::TcpFlags && !self.is_iptables => {
                format!("({})", set.join(" | "))
            }
            _ => self.word(&set.join(",")),
        }
    }

    /// nft's name for a field.
    pub fn expression(&self, field: Field) -> String {
        let ip = self.family.name();
        let of = |end, what| format!("{}{what}", if end == End::Source { "s" } else { "d" });
        let on = |side| if side == Side::In { " . iif" } else { " . oif" };
        match field {
            Field::Source => format!("{ip} saddr"),
            Field::Destination => format!("{ip} daddr"),
            Field::Tuple { is_reply, end, is_port } => {
                let port = if end == End::Source { "proto-src" } else { "proto-dst" };
                let part = if is_port { port.into() } else { format!("{ip} {}", of(end, "addr")) };
                format!("ct {} {part}", if is_reply { "reply" } else { "original" })
            }
            Field::AddressType(end, side) => {
                format!("fib {}{} type", of(end, "addr"), side.map_or("", on))
            }
            Field::ReversePath { is_loose, uses_mark, .. } => {
                let mark = if uses_mark { " . mark" } else { "" };
                format!("fib saddr{mark}{} oif", if is_loose { "" } else { on(Side::In) })
            }
            Field::Input => "iifname".into(),
            Field::Output => "oifname".into(),
            Field::InputIndex => "iif".into(),
            Field::OutputIndex => "oif".into(),
            Field::SourcePort => "th sport".into(),
            Field::DestinationPort => "th dport".into(),
            Field::Family => "meta nfproto".into(),
            Field::EtherType => "meta protocol".into(),
            Field::Protocol => "meta l4proto".into(),
            Field::TcpFlags => "tcp flags".into(),
            Field::Fragment => "ip frag-off".into(),
            Field::PacketType => "meta pkttype".into(),
            Field::Mark => "meta mark".into(),
            Field::CtMark => "ct mark".into(),
            Field::CtState | Field::XtState => "ct state".into(),
            Field::CtStatus => "ct status".into(),
            Field::CtDirection => "ct direction".into(),
            Field::HasBridgePort(_) => "physdev".into(),
            Field::Draw => "numgen ...".into(),
        }
    }
}

/// iptables' match and option for a field.
pub fn option(field: Field) -> (&'static str, &'static str) {
    const TUPLES: [[&str; 4]; 2] = [
        ["--ctorigsrc", "--ctorigdst", "--ctreplsrc", "--ctrepldst"],
        ["--ctorigsrcport", "--ctorigdstport", "--ctreplsrcport", "--ctrepldstport"],
    ];
    match field {
        Field::Input | Field::InputIndex => ("", "-i"),
        Field::Output | Field::OutputIndex => ("", "-o"),
        Field::Source => ("", "-s"),
        Field::Destination => ("", "-d"),
        Field::Protocol => ("", "-p"),
        Field::SourcePort => ("", "--sport"),
        Field::DestinationPort => ("", "--dport"),
        Field::TcpFlags => ("", "--tcp-flags"),
        Field::Mark => ("-m mark ", "--mark"),
        Field::CtMark => ("-m connmark ", "--mark"),
        Field::CtState => ("-m state ", "--state"),
        Field::XtState => ("-m conntrack ", "--ctstate"),
        Field::CtStatus => ("-m conntrack ", "--ctstatus"),
        Field::CtDirection => ("-m conntrack ", "--ctdir"),
        Field::Tuple { is_reply, end, is_port } => (
            "-m conntrack ",
            TUPLES[usize::from(is_port)][2 * usize::from(is_reply) + end as usize],
        ),
        Field::AddressType(End::Source, _) => ("-m addrtype ", "--src-type"),
        Field::AddressType(End::Destination, _) => ("-m addrtype ", "--dst-type"),
        Field::ReversePath { .. } => ("", "-m rpfilter"),
        Field::HasBridgePort(Side::In) => ("-m physdev ", "--physdev-is-in"),
        Field::HasBridgePort(Side::Out) => ("-m physdev ", "--physdev-is-bridged"),
        Field::PacketType => ("-m pkttype ", "--pkt-type"),
        Field::Fragment | Field::Family | Field::EtherType | Field::Draw => ("", "..."),
    }
}

pub fn protocol(number: u8) -> String {
    let names = [(1, "icmp"), (6, "tcp"), (17, "udp"), (58, "ipv6-icmp"), (132, "sctp")];
    let name = names.iter().find(|(own, _)| *own == number);
    name.map_or(number.to_string(), |(_, name)| (*name).into())
}
