//! Decoding what a rule tests: iptables' matches, and the nf_tables expressions that load a field.
//!
//! A match's data is the same in both backends, with the layout of the kernel's `xt_*.h`. iptables-nft
//! writes some matches as expressions instead, whose numbers are from `nf_tables.h`.

use super::Draft;
use super::nft::expression::Loaded;
use crate::capture::bytes::{half_word, word};
use crate::model::{Family, text, until_nul};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::ruleset::{End, Field, Side, Span, Statement, Test, from_word, number};

const NFTA_META_KEY: u16 = 2;
const NFTA_CT_KEY: u16 = 2;
const NFTA_CT_DIRECTION: u16 = 3;
const NFTA_PAYLOAD_BASE: u16 = 2;
const NFTA_PAYLOAD_OFFSET: u16 = 3;
const NFTA_PAYLOAD_LEN: u16 = 4;
const NFTA_FIB_RESULT: u16 = 2;
const NFTA_FIB_FLAGS: u16 = 3;

/// One match or target.
pub struct Extension<'a> {
    pub family: Family,
    pub name: &'a [u8],
    pub revision: u32,
    pub data: &'a [u8],
}

impl Extension<'_> {
    pub fn add_match(&self, rule: &mut Draft) {
        if self.name == b"comment" {
            return rule.comment = until_nul(self.data).into();
        }
        let before = rule.statements.len();
        if self.read_match(&mut rule.statements).is_none() {
            rule.statements.truncate(before);
            rule.statements.push(Statement::If(Test::Unknown(text::printable(self.name).into())));
        }
    }

    pub fn byte(&self, offset: usize) -> Option<u8> {
        self.data.get(offset).copied()
    }

    pub fn half_word(&self, offset: usize) -> Option<u16> {
        half_word(self.data, offset)
    }

    pub fn word(&self, offset: usize) -> Option<u32> {
        word(self.data, offset)
    }

    pub fn address(&self, offset: usize) -> Option<&[u8]> {
        self.data.get(offset..offset + if self.family == Family::Ip { 4 } else { 16 })
    }

    /// `None` if the match, or one of the options that it was given, is not modelled.
    fn read_match(&self, all: &mut Vec<Statement>) -> Option<()> {
        match (self.name, self.revision) {
            (b"tcp", 0) if self.byte(8)? == 0 => {
                let (mask, wanted, negated) = (self.byte(9)?, self.byte(10)?, self.byte(11)?);
                self.ports(negated, all)?;
                let flags = || Test::masked(Field::TcpFlags, number(&[wanted]), number(&[mask]));
                all.extend((mask != 0).then(|| flags().negated_if(negated & 4 != 0)));
            }
            (b"udp", 0) => self.ports(self.byte(8)?, all)?,
            (b"multiport", 1) => all.push(self.multiport()?),
            (b"iprange", 1) => {
                let flags = self.byte(64)?;
                for (field, at, flag) in [(Field::Source, 0, 1), (Field::Destination, 32, 2)] {
                    let span = Span::between(self.address(at)?, self.address(at + 16)?);
                    let range = Test::among(field, [span]).negated_if(flags & flag << 4 != 0);
                    all.extend((flags & flag != 0).then_some(range));
                }
            }
            (b"mark" | b"connmark", 1) => {
                let field = if self.name == b"mark" { Field::Mark } else { Field::CtMark };
                let test = Test::Bits { field, value: self.word(0)?, mask: self.word(4)? };
                all.push(test.negated_if(self.byte(8)? != 0));
            }
            (b"state", 0) => all.push(Statement::any_bit(Field::CtState, self.word(0)?, false)),
            (b"conntrack", 3) => self.conntrack(all)?,
            (b"addrtype", 1) => self.addrtype(all)?,
            // The later revisions can also test an element's counters.
            (b"set", 1..=4) if self.data.get(4..)?.iter().all(|&byte| byte == 0) => {
                let (index, dimensions, flags) = (self.half_word(0)?, self.byte(2)?, self.byte(3)?);
                let test = Test::InIpset { index, dimensions, sources: flags & !1 };
                all.push(test.negated_if(flags & 1 != 0));
            }
            (b"rpfilter", 0) => {
                let [is_loose, uses_mark, is_negated] =
                    [1, 2, 8].map(|flag| self.byte(0).is_some_and(|flags| flags & flag != 0));
                let field = Field::ReversePath { is_loose, uses_mark, is_flag: true };
                all.push(Test::is(field, &[1]).negated_if(is_negated));
            }
            (b"physdev", 0) => self.physdev(all)?,
            (b"pkttype", 0) => {
                let test = Test::is(Field::PacketType, &[self.word(0)? as u8]);
                all.push(test.negated_if(self.word(4)? != 0));
            }
            (b"statistic", 0) => all.push(Statement::If(Test::Chance)),
            // `--set` only records the address.
            (b"recent", _) if self.byte(8)? == 2 && self.byte(9)? == 0 => {}
            (b"nfacct", _) => {}
            (b"rt" | b"frag" | b"hbh" | b"dst" | b"ah", _) => {
                all.push(Statement::If(Test::Never(text::printable(self.name).into())));
            }
            _ => return None,
        }
        Some(())
    }

    fn ports(&self, negated: u8, all: &mut Vec<Statement>) -> Option<()> {
        for (field, at, flag) in [(Field::SourcePort, 0, 1), (Field::DestinationPort, 4, 2)] {
            let span = Span::ports(self.half_word(at)?, self.half_word(at + 2)?);
            if span != Span::ALL || negated & flag != 0 {
                all.push(Test::Is(field, span).negated_if(negated & flag != 0));
            }
        }
        Some(())
    }

    fn multiport(&self) -> Option<Statement> {
        let (mut spans, mut index) = (Vec::new(), 0);
        while index < usize::from(self.byte(1)?) {
            let last = index + usize::from(self.byte(32 + index)? != 0);
            spans.push(Span::ports(self.half_word(2 + 2 * index)?, self.half_word(2 + 2 * last)?));
            index = last + 1;
        }
        let among = |field| Test::among(field, spans.iter().copied());
        let test = match self.byte(0)? {
            0 => among(Field::SourcePort),
            1 => among(Field::DestinationPort),
            _ => Test::Either([Field::SourcePort, Field::DestinationPort].map(among).into()),
        };
        Some(test.negated_if(self.byte(47)? != 0))
    }

    fn conntrack(&self, all: &mut Vec<Statement>) -> Option<()> {
        let (asked, negated) = (self.half_word(146)?, self.half_word(148)?);
        let (protocol, states) = (self.half_word(136)? as u8, self.half_word(150)?.into());
        for bit in (0..13).filter(|bit| asked & 1 << bit != 0) {
            let is_negated = negated & 1 << bit != 0;
            let end = [End::Source, End::Destination][bit % 2];
            let tuple = |index: usize, is_port| Field::Tuple { is_reply: index >= 2, end, is_port };
            all.push(match bit {
                // Bit 13 says that it was written as `-m state`.
                0 if asked & 1 << 13 != 0 && states < 1 << 6 => {
                    Statement::any_bit(Field::CtState, states, is_negated)
                }
                0 => Statement::any_bit(Field::XtState, states, is_negated),
                1 => Test::is(Field::Protocol, &[protocol]).negated_if(is_negated),
                2..=5 => {
                    let at = 32 * (bit - 2);
                    let (value, mask) = (number(self.address(at)?), number(self.address(at + 16)?));
                    Test::masked(tuple(bit - 2, false), value & mask, mask).negated_if(is_negated)
                }
                6 => Statement::any_bit(Field::CtStatus, self.half_word(152)?.into(), is_negated),
                8..=11 => {
                    let at = 138 + 2 * (bit - 8);
                    let span = Span::ports(self.half_word(at)?, self.half_word(at + 16)?);
                    Test::Is(tuple(bit - 8, true), span).negated_if(is_negated)
                }
                12 => Statement::If(Test::is(Field::CtDirection, &[is_negated.into()])),
                _ => return None,
            });
        }
        Some(())
    }

    fn addrtype(&self, all: &mut Vec<Statement>) -> Option<()> {
        let flags = self.word(4)?;
        let side = [(4, Side::In), (8, Side::Out)].into_iter().find(|(flag, _)| flags & flag != 0);
        for (end, at, flag) in [(End::Source, 0, 1), (End::Destination, 2, 2)] {
            let types = self.half_word(at)?;
            let spans = (0..16).filter(|bit| types & 1 << bit != 0);
            let field = Field::AddressType(end, side.map(|(_, side)| side));
            let test = Test::among(field, spans.map(|kind| Span::around(from_word(kind), 32)));
            all.extend((types != 0).then(|| test.negated_if(flags & flag != 0)));
        }
        Some(())
    }

    fn physdev(&self, all: &mut Vec<Statement>) -> Option<()> {
        let (negated, asked) = (self.byte(64)?, self.byte(65)?);
        for bit in (0..5).filter(|bit| asked & 1 << bit != 0) {
            // `--physdev-is-bridged` and `--physdev-is-out` are the same test.
            let side = if matches!(bit, 0 | 3) { Side::In } else { Side::Out };
            let has_port = Test::is(Field::HasBridgePort(side), &[1]);
            let (is_negated, names_port) = (negated & 1 << bit != 0, bit < 2);
            all.extend((!names_port || !is_negated).then(|| has_port.negated_if(is_negated)));
            all.extend(names_port.then(|| Statement::If(Test::Unknown("physdev".into()))));
        }
        Some(())
    }
}

impl Loaded {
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
            libc::NFT_META_LEN => Self::unknown("meta length").unusual(),
            libc::NFT_META_SKUID => Self::unknown("meta skuid").unusual(),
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
        const NETWORK: i32 = libc::NFT_PAYLOAD_NETWORK_HEADER;
        const TRANSPORT: i32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER;
        let base = data.be32(NFTA_PAYLOAD_BASE)?.ok_or(MALFORMED)? as i32;
        let offset = data.be32(NFTA_PAYLOAD_OFFSET)?.ok_or(MALFORMED)?;
        let length = data.be32(NFTA_PAYLOAD_LEN)?.ok_or(MALFORMED)? as usize;
        let field = match (base, family, offset, length) {
            (TRANSPORT, _, 0, 1..=4) => Field::SourcePort,
            (TRANSPORT, _, 2, 1..=2) => Field::DestinationPort,
            (TRANSPORT, _, 13, 1) => Field::TcpFlags,
            (NETWORK, Some(Family::Ip), 6, 2) => Field::Fragment,
            (NETWORK, Some(Family::Ip), 9, 1) => Field::Protocol,
            (NETWORK, Some(Family::Ip), 12, 1..=8) => Field::Source,
            (NETWORK, Some(Family::Ip), 16, 1..=4) => Field::Destination,
            (NETWORK, Some(Family::Ip6), 6, 1) => Field::Protocol,
            (NETWORK, Some(Family::Ip6), 8, 1..=16) => Field::Source,
            (NETWORK, Some(Family::Ip6), 24, 1..=16) => Field::Destination,
            (NETWORK, Some(Family::Ip), 8, _) => return Ok(Self::unknown("ip ttl")),
            (NETWORK, Some(Family::Ip6), 7, _) => return Ok(Self::unknown("ip6 hoplimit")),
            _ => {
                let header = ["ll", "nh", "th"].get(base as usize).unwrap_or(&"ih");
                let name = format!("@{header},{},{}", 8 * u64::from(offset), 8 * length as u64);
                return Ok(Self { length, is_unusual: base != TRANSPORT, ..Self::unknown(name) });
            }
        };
        Ok(Self::field(field, length))
    }

    pub fn fib(data: Attributes) -> Probed<Self> {
        const NFT_FIB_RESULT_OIF: u32 = 1;
        const NFT_FIB_RESULT_ADDRTYPE: u32 = 3;
        let flags = data.be32(NFTA_FIB_FLAGS)?.ok_or(MALFORMED)?;
        let [is_source, uses_mark, is_in, is_out, is_flag] =
            [1, 4, 8, 16, 32].map(|flag| flags & flag != 0);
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
