//! iptables' matches and targets, whose data is the same in both backends. The layouts are from
//! the kernel's `xt_*.h`.

use super::{Draft, End, Field, Nat, NatKind, Side, Span, Statement, Test, Value, Verdict};
use super::{from_port, from_word, number};
use crate::model::{Family, bytes_at, text, until_nul};

/// The targets after which a packet goes on to the next rule, and that change no modelled field.
const HARMLESS_TARGETS: &str = "LOG NFLOG ULOG AUDIT TRACE TCPMSS TCPOPTSTRIP CHECKSUM CLASSIFY \
    DSCP TOS ECN SECMARK CONNSECMARK IDLETIMER RATEEST TEE CT";

const NF_NAT_RANGE_MAP_IPS: u32 = 1;
const NF_NAT_RANGE_PROTO_SPECIFIED: u32 = 1 << 1;
const NF_NAT_RANGE_PROTO_OFFSET: u32 = 1 << 5;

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

    pub fn set_target(&self, rule: &mut Draft) {
        if self.name == b"REJECT" {
            return rule.verdict = Verdict::Reject(self.word(0).map(|with| with as u8));
        }
        let statement = self.read_target().unwrap_or_else(|| {
            if !HARMLESS_TARGETS.split(' ').any(|known| known.as_bytes() == self.name) {
                rule.verdict = Verdict::Unknown;
            }
            Statement::Other(text::printable(self.name).into())
        });
        rule.statements.push(statement);
    }

    fn byte(&self, offset: usize) -> Option<u8> {
        self.data.get(offset).copied()
    }

    fn half_word(&self, offset: usize) -> Option<u16> {
        half_word(self.data, offset)
    }

    fn word(&self, offset: usize) -> Option<u32> {
        word(self.data, offset)
    }

    fn address(&self, offset: usize) -> Option<&[u8]> {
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

    fn read_target(&self) -> Option<Statement> {
        /// `XT_CT_NOTRACK` and `XT_CT_NOTRACK_ALIAS`.
        const NOTRACK: u16 = 0b11;
        let set = |field, value: Value| Some(Statement::Set(field, value.into()));
        let change = |field, kept: u32, xor| set(field, Value::bits(field, kept, xor));
        let copy = |to, kept: u32, from, copied| {
            set(to, Value::Xor([Value::bits(to, kept, 0), Value::bits(from, copied, 0)].into()))
        };
        let update = |index: u16| Some(Statement::Update(index.to_be_bytes().into()));
        match (self.name, self.revision) {
            (b"MARK", 2) => change(Field::Mark, !self.word(4)?, self.word(0)?),
            // Revision 2 can shift the bits.
            (b"CONNMARK", 1 | 2) if self.revision == 1 || self.byte(13)? == 0 => {
                let (mark, ct_mask, mask) = (self.word(0)?, self.word(4)?, self.word(8)?);
                match self.byte(if self.revision == 1 { 12 } else { 14 })? {
                    0 => change(Field::CtMark, !ct_mask, mark),
                    1 => copy(Field::CtMark, !ct_mask, Field::Mark, mask),
                    _ => copy(Field::Mark, !mask, Field::CtMark, ct_mask),
                }
            }
            // The set to add to, and then the one to delete from. All ones stand for none.
            (b"SET", 1..) if self.half_word(4)? == u16::MAX => update(self.half_word(0)?),
            (b"SET", 1..) if self.half_word(0)? == u16::MAX => update(self.half_word(4)?),
            // Setting it to more than 1, or raising it, does no harm on this host.
            (b"TTL" | b"HL", _) if matches!(self.data, [0, 2..=255, ..] | [1, ..]) => {
                Some(Statement::Other(text::printable(self.name).into()))
            }
            (b"NOTRACK", _) => Some(Statement::Untrack),
            (b"CT", _) if self.half_word(0)? & NOTRACK != 0 => Some(Statement::Untrack),
            (b"DNAT", _) => self.nat(NatKind::Dnat),
            (b"REDIRECT", _) => self.nat(NatKind::Redirect),
            (b"SNAT", _) => self.nat(NatKind::Snat),
            (b"MASQUERADE", _) => self.nat(NatKind::Masquerade),
            _ => None,
        }
    }

    fn nat(&self, kind: NatKind) -> Option<Statement> {
        let is_compat = self.family == Family::Ip && self.revision == 0;
        let (flags, address, port) = if is_compat { (4, 8, 16) } else { (0, 4, 36) };
        let flags = self.word(flags)?;
        let port = |index: usize| bytes_at(self.data, port + 2 * index).map(u16::from_be_bytes);
        let given = |flag, value| (flags & flag != 0).then(|| Value::constant(value));
        let nat = Nat {
            kind,
            address: given(NF_NAT_RANGE_MAP_IPS, number(self.address(address)?)),
            port: given(NF_NAT_RANGE_PROTO_SPECIFIED, from_port(port(0)?)),
            last_port: port(1),
            base_port: port(2).filter(|_| flags & NF_NAT_RANGE_PROTO_OFFSET != 0),
        };
        Some(Statement::Nat(nat.into()))
    }
}

pub fn word(data: &[u8], offset: usize) -> Option<u32> {
    bytes_at(data, offset).map(u32::from_ne_bytes)
}

pub fn half_word(data: &[u8], offset: usize) -> Option<u16> {
    bytes_at(data, offset).map(u16::from_ne_bytes)
}
