//! Decoding iptables' targets, whose data is the same in both backends. The layouts are from the
//! kernel's `xt_*.h`.

use super::Draft;
use super::matches::Extension;
use crate::model::{Family, bytes_at, text};
use crate::ruleset::{Field, Nat, NatKind, RuleVerdict, Statement, Value, from_port, number};

/// The targets after which a packet goes on to the next rule, and that change no modelled field.
const HARMLESS_TARGETS: &str = "LOG NFLOG ULOG AUDIT TRACE TCPMSS TCPOPTSTRIP CHECKSUM CLASSIFY \
    DSCP TOS ECN SECMARK CONNSECMARK IDLETIMER RATEEST TEE CT";

const NF_NAT_RANGE_MAP_IPS: u32 = 1;
const NF_NAT_RANGE_PROTO_SPECIFIED: u32 = 1 << 1;
const NF_NAT_RANGE_PROTO_OFFSET: u32 = 1 << 5;

impl Extension<'_> {
    pub fn set_target(&self, rule: &mut Draft) {
        if self.name == b"REJECT" {
            return rule.verdict = RuleVerdict::Reject(self.word(0).map(|with| with as u8));
        }
        let statement = self.read_target().unwrap_or_else(|| {
            if !HARMLESS_TARGETS.split(' ').any(|known| known.as_bytes() == self.name) {
                rule.verdict = RuleVerdict::Unknown;
            }
            Statement::Other(text::printable(self.name).into())
        });
        rule.statements.push(statement);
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
