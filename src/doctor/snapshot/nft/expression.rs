//! The nf_tables expressions that load part of a packet into a register, and what a test of that
//! register then means. Numbers are from `nf_tables.h`.

use super::sets::Element;
use crate::doctor::snapshot::condition::{Condition, Field, Span, Test};
use crate::doctor::snapshot::xtables::word;
use crate::model::tables::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::wire::{Attributes, MALFORMED};

/// `meta`, `ct` and `payload` all name their destination register with attribute 1.
const NFTA_DREG: u16 = 1;
const NFTA_META_KEY: u16 = 2;
const NFTA_CT_KEY: u16 = 2;
const NFTA_PAYLOAD_BASE: u16 = 2;
const NFTA_PAYLOAD_OFFSET: u16 = 3;
const NFTA_PAYLOAD_LEN: u16 = 4;
const NFTA_BITWISE_SREG: u16 = 1;
const NFTA_BITWISE_DREG: u16 = 2;
const NFTA_BITWISE_MASK: u16 = 4;
const NFTA_BITWISE_XOR: u16 = 5;
const NFTA_DATA_VALUE: u16 = 1;
const IPS_DST_NAT: u32 = 1 << 5;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Subject {
    Field(Field),
    State,
    Status,
    Mark,
    /// Something else that iptables-nft tests in this way, such as a port.
    #[default]
    Other,
    /// Something that it does not.
    Unusual,
}

/// What was last loaded.
#[derive(Clone, Copy, Default)]
pub struct Loaded<'a> {
    pub subject: Subject,
    /// `None` if the expression stores a value instead.
    pub register: Option<u32>,
    mask: Option<&'a [u8]>,
}

impl<'a> Loaded<'a> {
    fn new(subject: Subject, data: Attributes) -> Probed<Self> {
        Ok(Self { subject, register: data.be32(NFTA_DREG)?, mask: None })
    }

    pub fn meta(data: Attributes) -> Probed<Self> {
        let subject = match data.be32(NFTA_META_KEY)?.ok_or(MALFORMED)? as i32 {
            libc::NFT_META_IIFNAME => Subject::Field(Field::Input),
            libc::NFT_META_OIFNAME => Subject::Field(Field::Output),
            libc::NFT_META_IIF => Subject::Field(Field::InputIndex),
            libc::NFT_META_OIF => Subject::Field(Field::OutputIndex),
            libc::NFT_META_NFPROTO => Subject::Field(Field::Family),
            libc::NFT_META_L4PROTO => Subject::Field(Field::Protocol),
            libc::NFT_META_MARK => Subject::Mark,
            libc::NFT_META_PKTTYPE => Subject::Other,
            _ => Subject::Unusual,
        };
        Self::new(subject, data)
    }

    pub fn ct(data: Attributes) -> Probed<Self> {
        let subject = match data.be32(NFTA_CT_KEY)?.ok_or(MALFORMED)? as i32 {
            libc::NFT_CT_STATE => Subject::State,
            libc::NFT_CT_STATUS => Subject::Status,
            _ => Subject::Other,
        };
        Self::new(subject, data)
    }

    pub fn payload(data: Attributes, family: Option<Family>) -> Probed<Self> {
        let base = data.be32(NFTA_PAYLOAD_BASE)?.ok_or(MALFORMED)? as i32;
        let place = (data.be32(NFTA_PAYLOAD_OFFSET)?, data.be32(NFTA_PAYLOAD_LEN)?.unwrap_or(0));
        let subject = match (base, family) {
            (libc::NFT_PAYLOAD_TRANSPORT_HEADER, _) => Subject::Other,
            (libc::NFT_PAYLOAD_NETWORK_HEADER, Some(Family::Ip)) => match place {
                (Some(9), 1) => Subject::Field(Field::Protocol),
                (Some(12), 1..=4) => Subject::Field(Field::Source),
                (Some(16), 1..=4) => Subject::Field(Field::Destination),
                // The fragment offset, the time to live, and both addresses in one load.
                (Some(6 | 8 | 12), _) => Subject::Other,
                _ => Subject::Unusual,
            },
            (libc::NFT_PAYLOAD_NETWORK_HEADER, Some(Family::Ip6)) => match place {
                (Some(6), 1) => Subject::Field(Field::Protocol),
                (Some(8), 1..=16) => Subject::Field(Field::Source),
                (Some(24), 1..=16) => Subject::Field(Field::Destination),
                // The hop limit.
                (Some(7), _) => Subject::Other,
                _ => Subject::Unusual,
            },
            _ => Subject::Unusual,
        };
        Self::new(subject, data)
    }

    /// After a `bitwise`. Only one plain mask is followed.
    pub fn bitwise(self, data: Attributes<'a>) -> Probed<Self> {
        let value = |attribute| data.nested(attribute)?.get(NFTA_DATA_VALUE);
        let (mask, xor) = (value(NFTA_BITWISE_MASK)?, value(NFTA_BITWISE_XOR)?);
        let is_plain = self.mask.is_none() && xor.is_some_and(is_zero);
        Ok(match is_plain && data.be32(NFTA_BITWISE_SREG)? == self.register {
            true => Self { register: data.be32(NFTA_BITWISE_DREG)?, mask, ..self },
            false => Self::default(),
        })
    }

    /// The condition that the register equals `value`.
    pub fn equals(self, value: &[u8]) -> Option<Condition> {
        let mask = self.mask.map_or(Some(u32::MAX), |mask| word(mask, 0));
        let (test, is_negated) = match self.subject {
            Subject::Field(field) => {
                let span =
                    self.mask.map_or(Some(Span::of(value)), |mask| Span::masked(value, mask));
                return Some(Condition::within(field, span, false));
            }
            // Flags are tested as "the masked value is not zero".
            Subject::State if is_zero(value) => (Test::State(mask?), true),
            Subject::Status if is_zero(value) && mask? == IPS_DST_NAT => (Test::Dnat, true),
            Subject::Status if word(value, 0)? == IPS_DST_NAT && mask? == IPS_DST_NAT => {
                (Test::Dnat, false)
            }
            // A connection is in one state at a time.
            Subject::State if word(value, 0)?.is_power_of_two() => {
                (Test::State(word(value, 0)? & mask?), false)
            }
            Subject::Mark => (Test::Mark { mask: mask?, value: word(value, 0)? }, false),
            _ => return None,
        };
        Some(Condition { test, is_negated })
    }

    /// The test that the register holds one of `elements`.
    pub fn is_among(self, elements: &[Element]) -> Option<Test> {
        if self.mask.is_some() || elements.iter().any(|element| element.key.is_empty()) {
            return None;
        }
        match self.subject {
            Subject::Field(field) => {
                Some(Test::Within(field, elements.iter().map(|element| element.span).collect()))
            }
            Subject::State => {
                let mut states = elements.iter().map(|element| word(&element.key, 0));
                let add = |all, state: Option<u32>| {
                    Some(all | state.filter(|one| one.is_power_of_two())?)
                };
                states.try_fold(0, add).map(Test::State)
            }
            _ => None,
        }
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}
