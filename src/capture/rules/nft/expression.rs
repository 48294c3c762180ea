//! What an nf_tables register holds: the expressions that load a field, and tests of that. Numbers are
//! from `nf_tables.h`.

use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::ruleset::{End, Field, Side, Span, Test, Value, number, to_word};

const NFTA_DATA_VALUE: u16 = 1;
const NFTA_META_KEY: u16 = 2;
const NFTA_CT_KEY: u16 = 2;
const NFTA_CT_DIRECTION: u16 = 3;
const NFTA_PAYLOAD_BASE: u16 = 2;
const NFTA_PAYLOAD_OFFSET: u16 = 3;
const NFTA_PAYLOAD_LEN: u16 = 4;
const NFTA_FIB_RESULT: u16 = 2;
const NFTA_FIB_FLAGS: u16 = 3;

/// The offsets of fields in the headers of Ethernet, ARP, TCP, IPv4 and IPv6.
const ETHER_TYPE: u32 = 12;
const ARP_SENDER_IP: u32 = 14;
const ARP_TARGET_IP: u32 = 24;
const TH_SPORT: u32 = 0;
const TH_DPORT: u32 = 2;
const TH_FLAGS: u32 = 13;
const IP_TOS: u32 = 1;
const IP_LENGTH: u32 = 2;
const IP_FRAG_OFF: u32 = 6;
const IP_TTL: u32 = 8;
const IP_PROTOCOL: u32 = 9;
const IP_SADDR: u32 = 12;
const IP_DADDR: u32 = 16;
const IP6_NEXTHDR: u32 = 6;
const IP6_HOPLIMIT: u32 = 7;
const IP6_SADDR: u32 = 8;
const IP6_DADDR: u32 = 24;

/// The headers that a `payload` expression counts from.
const LINK: i32 = libc::NFT_PAYLOAD_LL_HEADER;
const NETWORK: i32 = libc::NFT_PAYLOAD_NETWORK_HEADER;
const TRANSPORT: i32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER;

/// How ARP for IPv4 on Ethernet begins: with the two types of address, and their lengths.
const ARP_START: [u8; 6] = [0, 1, 8, 0, 6, 4];

/// What a register holds.
#[derive(Clone)]
pub struct Loaded {
    pub value: Value,
    pub length: usize,
    /// iptables-nft never loads it.
    pub is_unusual: bool,
}

/// The bytes in an attribute of the type `nft_data`.
pub fn value_of(data: Attributes<'_>, attribute: u16) -> Probed<Option<&[u8]>> {
    data.nested(attribute)?.get(NFTA_DATA_VALUE)
}

impl Loaded {
    pub fn new(value: Value, length: usize) -> Self {
        Self { value, length, is_unusual: false }
    }

    pub fn field(field: Field, length: usize) -> Self {
        Self::new(Value::Field(field), length)
    }

    pub fn unknown(name: impl Into<Box<str>>) -> Self {
        Self::new(Value::Unknown(name.into()), 4)
    }

    pub fn constant(bytes: &[u8]) -> Self {
        Self::new(Value::constant(number(bytes)), bytes.len())
    }

    /// A load balancer's number, which is modelled only if it counts from 0.
    pub fn balancer_choice(modulus: Option<u32>, offset: Option<u32>) -> Self {
        match modulus.map(u16::try_from) {
            Some(Ok(count)) if offset <= Some(0) => Self::field(Field::BalancerChoice(count), 4),
            _ => Self::unknown("numgen"),
        }
    }

    pub fn unusual(self) -> Self {
        Self { is_unusual: true, ..self }
    }

    pub fn meta(data: Attributes) -> Probed<Self> {
        Ok(match data.be32(NFTA_META_KEY)?.ok_or(MALFORMED)? as i32 {
            libc::NFT_META_IIFNAME => Self::field(Field::Input, 16),
            libc::NFT_META_OIFNAME => Self::field(Field::Output, 16),
            libc::NFT_META_IIF => Self::field(Field::InputIndex, 4),
            libc::NFT_META_OIF => Self::field(Field::OutputIndex, 4),
            libc::NFT_META_L4PROTO => Self::field(Field::Protocol, 1),
            libc::NFT_META_MARK => Self::field(Field::Mark, 4),
            libc::NFT_META_PKTTYPE => Self::field(Field::PacketType, 1),
            libc::NFT_META_NFPROTO => Self::field(Field::Family, 1).unusual(),
            libc::NFT_META_PROTOCOL => Self::field(Field::EtherType, 2).unusual(),
            libc::NFT_META_IIFGROUP => Self::field(Field::Group(Side::In), 4).unusual(),
            libc::NFT_META_OIFGROUP => Self::field(Field::Group(Side::Out), 4).unusual(),
            libc::NFT_META_LEN => Self::unknown("meta length").unusual(),
            libc::NFT_META_SKUID => Self::field(Field::SocketUid, 4).unusual(),
            libc::NFT_META_SKGID => Self::unknown("meta skgid").unusual(),
            _ => Self::unknown("meta").unusual(),
        })
    }

    pub fn ct(data: Attributes, family: Option<Family>) -> Probed<Self> {
        let is_reply = data.array(NFTA_CT_DIRECTION)? == Some([1]);
        let tuple =
            |end, length| Self::field(Field::Tuple { is_reply, end, is_port: length == 2 }, length);
        let address = if family == Some(Family::Ip) { 4 } else { 16 };
        Ok(match data.be32(NFTA_CT_KEY)?.ok_or(MALFORMED)? as i32 {
            libc::NFT_CT_STATE => Self::field(Field::CtState, 4),
            libc::NFT_CT_DIRECTION => Self::field(Field::CtDirection, 1),
            libc::NFT_CT_STATUS => Self::field(Field::CtStatus, 4),
            libc::NFT_CT_MARK => Self::field(Field::CtMark, 4),
            libc::NFT_CT_L3PROTOCOL => Self::field(Field::Family, 1),
            libc::NFT_CT_PROTOCOL => Self::field(Field::Protocol, 1),
            libc::NFT_CT_SRC => tuple(End::Source, address),
            libc::NFT_CT_DST => tuple(End::Destination, address),
            libc::NFT_CT_PROTO_SRC => tuple(End::Source, 2),
            libc::NFT_CT_PROTO_DST => tuple(End::Destination, 2),
            libc::NFT_CT_SRC_IP => tuple(End::Source, 4),
            libc::NFT_CT_DST_IP => tuple(End::Destination, 4),
            libc::NFT_CT_SRC_IP6 => tuple(End::Source, 16),
            libc::NFT_CT_DST_IP6 => tuple(End::Destination, 16),
            _ => Self::unknown("ct"),
        })
    }

    /// One load may cover both addresses, or both ports.
    pub fn payload(data: Attributes, family: Option<Family>) -> Probed<Self> {
        let (base, offset, length) = extent(data)?;
        let field = match (base, family, offset, length) {
            (TRANSPORT, _, TH_SPORT, 1..=4) => Field::SourcePort,
            (TRANSPORT, _, TH_DPORT, 1..=2) => Field::DestinationPort,
            (TRANSPORT, _, TH_FLAGS, 1) => Field::TcpFlags,
            (NETWORK, Some(Family::Ip), IP_FRAG_OFF, 2) => Field::Fragment,
            (NETWORK, Some(Family::Ip), IP_PROTOCOL, 1) => Field::Protocol,
            (NETWORK, Some(Family::Ip), IP_SADDR, 1..=8) => Field::Source,
            (NETWORK, Some(Family::Ip), IP_DADDR, 1..=4) => Field::Destination,
            (NETWORK, Some(Family::Ip6), IP6_NEXTHDR, 1) => Field::Protocol,
            (NETWORK, Some(Family::Ip6), IP6_SADDR, 1..=16) => Field::Source,
            (NETWORK, Some(Family::Ip6), IP6_DADDR, 1..=16) => Field::Destination,
            (NETWORK, Some(Family::Ip), IP_TTL, 1..=2) => Field::Ttl,
            (NETWORK, Some(Family::Ip6), IP6_HOPLIMIT, 1) => Field::Ttl,
            (NETWORK, Some(Family::Ip), IP_LENGTH, 2) => {
                return Ok(Self::field(Field::Length, length).unusual());
            }
            (LINK, _, ETHER_TYPE, 2) => return Ok(Self::field(Field::EtherType, length).unusual()),
            _ => {
                let header = ["ll", "nh", "th"].get(base as usize).unwrap_or(&"ih");
                let name = format!("@{header},{},{}", 8 * u64::from(offset), 8 * length as u64);
                return Ok(Self { length, is_unusual: base != TRANSPORT, ..Self::unknown(name) });
            }
        };
        Ok(Self::field(field, length))
    }

    /// A `payload` expression in a table of the arp family.
    pub fn arp(data: Attributes) -> Probed<Self> {
        let (base, offset, length) = extent(data)?;
        let fixed = ARP_START.get(offset as usize..).and_then(|rest| rest.get(..length));
        Ok(match (base, offset, length, fixed) {
            (NETWORK, ARP_SENDER_IP, 1..=4, _) => Self::field(Field::Source, length),
            (NETWORK, ARP_TARGET_IP, 1..=4, _) => Self::field(Field::Destination, length),
            (NETWORK, .., Some(bytes)) => Self::constant(bytes),
            _ => Self::unknown("arp"),
        })
    }

    pub fn fib(data: Attributes) -> Probed<Self> {
        const NFT_FIB_RESULT_OIF: u32 = 1;
        const NFT_FIB_RESULT_ADDRTYPE: u32 = 3;
        const NFTA_FIB_F_SADDR: u32 = 1;
        const NFTA_FIB_F_MARK: u32 = 1 << 2;
        const NFTA_FIB_F_IIF: u32 = 1 << 3;
        const NFTA_FIB_F_OIF: u32 = 1 << 4;
        const NFTA_FIB_F_PRESENT: u32 = 1 << 5;
        let flags = data.be32(NFTA_FIB_FLAGS)?.ok_or(MALFORMED)?;
        let is_source = flags & NFTA_FIB_F_SADDR != 0;
        let uses_mark = flags & NFTA_FIB_F_MARK != 0;
        let is_in = flags & NFTA_FIB_F_IIF != 0;
        let is_out = flags & NFTA_FIB_F_OIF != 0;
        let is_flag = flags & NFTA_FIB_F_PRESENT != 0;
        let end = if is_source { End::Source } else { End::Destination };
        let side = is_in.then_some(Side::In).or(is_out.then_some(Side::Out));
        let field = match data.be32(NFTA_FIB_RESULT)? {
            Some(NFT_FIB_RESULT_ADDRTYPE) => Field::AddressType(end, side),
            Some(NFT_FIB_RESULT_OIF) if is_source && !is_out => {
                Field::ReversePath { is_loose: !is_in, uses_mark, is_flag }
            }
            _ => return Ok(Self::unknown("fib")),
        };
        Ok(Self::field(field, 4))
    }
}

/// The header, the offset and the length of what a `payload` expression covers.
fn extent(data: Attributes) -> Probed<(i32, u32, usize)> {
    let number = |attribute| data.be32(attribute)?.ok_or(MALFORMED);
    let base = number(NFTA_PAYLOAD_BASE)? as i32;
    Ok((base, number(NFTA_PAYLOAD_OFFSET)?, number(NFTA_PAYLOAD_LEN)? as usize))
}

/// Whether a `ct` expression is about the zone, and if so whether for both directions.
pub fn zone_is_whole(data: Attributes) -> Probed<Option<bool>> {
    let is_zone = data.be32(NFTA_CT_KEY)? == Some(libc::NFT_CT_ZONE as u32);
    Ok(is_zone.then_some(data.get(NFTA_CT_DIRECTION)?.is_none()))
}

/// Whether a `payload` expression covers the type of service, or IPv6's traffic class.
pub fn is_about_tos(data: Attributes) -> Probed<bool> {
    Ok(matches!(extent(data)?, (NETWORK, ..=IP_TOS, _)))
}

/// The TTL that a `payload` expression stores, if it stores nothing else. For IPv4's checksum, nft writes
/// the protocol back with it.
pub fn new_ttl(data: Attributes, family: Option<Family>, stored: &Value) -> Probed<Option<u8>> {
    Ok(match (extent(data)?, family, stored) {
        ((NETWORK, IP6_HOPLIMIT, 1), Some(Family::Ip6), Value::Constant([ttl, ..])) => Some(*ttl),
        (
            (NETWORK, IP_TTL, 2),
            Some(Family::Ip),
            Value::Bitwise { mask: [0, u8::MAX, ..], xor: [ttl, 0, ..], .. },
        ) => Some(*ttl),
        _ => None,
    })
}

pub fn within(value: Value, span: Span) -> Test {
    match value {
        Value::Field(field) => Test::Is(field, span),
        Value::Unknown(name) => Test::Unknown(name),
        value => Test::Among(value.into(), [span].into()),
    }
}

/// The test that `value` begins with `bytes`, in the form that the same xtables match would have.
pub fn equals(value: Value, bytes: &[u8]) -> Test {
    let (field, mask) = match &value {
        Value::Field(field) => (*field, !Span::around(0, 8 * bytes.len() as u32).last),
        Value::Bitwise { value: inner, mask, xor } if *xor == [0; 16] => match **inner {
            Value::Field(field) => (field, number(&mask[..bytes.len().min(16)])),
            _ => return within(value, Span::of(bytes)),
        },
        _ => return within(value, Span::of(bytes)),
    };
    match field {
        Field::Mark | Field::CtMark | Field::CtState | Field::CtStatus | Field::Group(_) => {
            Test::Bits { field, mask: to_word(mask), value: to_word(number(bytes)) }
        }
        _ => Test::masked(field, number(bytes), mask),
    }
}
