//! Decoding iptables' targets, whose data is the same in both backends. The layouts are from the
//! kernel's `xt_*.h`.

use super::Draft;
use super::matches::{Extension, INET_ADDR};
use crate::model::{Family, bytes_at, text};
use crate::ruleset::{
    ECN_BITS, Field, Nat, NatKind, Queue, RuleVerdict, Statement, Tproxy, Value, from_byte,
    from_port, from_word, number,
};

/// The targets after which a packet goes on to the next rule, and that change no modelled field.
const HARMLESS_TARGETS: &str = "LOG NFLOG ULOG AUDIT TRACE TCPMSS TCPOPTSTRIP CHECKSUM CLASSIFY \
    ECN SECMARK CONNSECMARK IDLETIMER RATEEST TEE";

const NF_NAT_RANGE_MAP_IPS: u32 = 1;
const NF_NAT_RANGE_PROTO_SPECIFIED: u32 = 1 << 1;
const NF_NAT_RANGE_PROTO_OFFSET: u32 = 1 << 5;

/// The offsets in a range to translate to. The last port and the base port follow the first.
struct RangeLayout {
    flags: usize,
    min_addr: usize,
    max_addr: usize,
    min_proto: usize,
}

/// `nf_nat_ipv4_multi_range_compat`
const IPV4_RANGE: RangeLayout = RangeLayout { flags: 4, min_addr: 8, max_addr: 12, min_proto: 16 };
/// `nf_nat_range2`
const RANGE: RangeLayout = RangeLayout { flags: 0, min_addr: 4, max_addr: 20, min_proto: 36 };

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
        if matches!(statement, Statement::Queue(_)) {
            rule.verdict = RuleVerdict::Unknown;
        }
        rule.statements.push(statement);
    }

    fn read_target(&self) -> Option<Statement> {
        match (self.name, self.revision) {
            (b"CONNMARK", 1 | 2) => self.connmark(),
            (b"CT", _) => self.ct(),
            (b"DNAT", _) => self.nat(NatKind::Dnat),
            (b"DSCP", 0) => self.dscp(),
            (b"MARK", 2) => self.set_mark(),
            (b"MASQUERADE", _) => self.nat(NatKind::Masquerade),
            (b"NETMAP", _) => self.nat(NatKind::Netmap),
            (b"NFQUEUE", 1..=3) => self.queue(),
            (b"NOTRACK", _) => Some(Statement::Untrack),
            (b"REDIRECT", _) => self.nat(NatKind::Redirect),
            (b"SET", 1..) => self.update_set(),
            (b"SNAT", _) => self.nat(NatKind::Snat),
            (b"TOS", 1) => self.tos(),
            (b"TPROXY", 0 | 1) => self.tproxy(),
            (b"TTL" | b"HL", _) => self.ttl(),
            _ => None,
        }
    }

    /// `xt_connmark_tginfo1`, and `xt_connmark_tginfo2`, which can also shift the bits
    fn connmark(&self) -> Option<Statement> {
        const CTMARK: usize = 0;
        const CTMASK: usize = 4;
        const NFMASK: usize = 8;
        const MODE_V1: usize = 12;
        const SHIFT_BITS: usize = 13;
        const MODE: usize = 14;
        const SET: u8 = 0;
        const SAVE: u8 = 1;
        if self.revision == 2 && self.byte(SHIFT_BITS)? != 0 {
            return None;
        }
        let copy = |to, changed: u32, from, copied| {
            let both = [Value::bits(to, !changed, 0), Value::bits(from, copied, 0)];
            Statement::Set(to, Value::Xor(both.into()).into())
        };
        let ct_mask = self.word(CTMASK)?;
        let mask = self.word(NFMASK)?;
        Some(match self.byte(if self.revision == 1 { MODE_V1 } else { MODE })? {
            SET => change(Field::CtMark, from_word(ct_mask), from_word(self.word(CTMARK)?)),
            SAVE => copy(Field::CtMark, ct_mask, Field::Mark, mask),
            _ => copy(Field::Mark, mask, Field::CtMark, ct_mask),
        })
    }

    /// `xt_ct_target_info`. A zone for one direction, or by the packet's mark, is not modelled.
    fn ct(&self) -> Option<Statement> {
        const FLAGS: usize = 0;
        const ZONE: usize = 2;
        /// `XT_CT_NOTRACK` and `XT_CT_NOTRACK_ALIAS`.
        const NOTRACK: u16 = 0b11;
        /// `XT_CT_ZONE_DIR_ORIG`, `XT_CT_ZONE_DIR_REPL` and `XT_CT_ZONE_MARK`.
        const ZONE_OPTIONS: u16 = 0b111 << 2;
        let flags = self.half_word(FLAGS)?;
        if flags & NOTRACK != 0 {
            return Some(Statement::Untrack);
        }
        (flags & ZONE_OPTIONS == 0).then_some(Statement::Zone(self.half_word(ZONE)?))
    }

    /// `xt_NFQ_info_v1`, to which the later revisions add flags
    fn queue(&self) -> Option<Statement> {
        const QUEUENUM: usize = 0;
        const QUEUES_TOTAL: usize = 2;
        const FLAGS: usize = 4;
        const BYPASS: u16 = 1;
        Some(Statement::Queue(Queue {
            first: self.half_word(QUEUENUM)?,
            count: self.half_word(QUEUES_TOTAL)?,
            has_bypass: self.revision > 1 && self.half_word(FLAGS)? & BYPASS != 0,
        }))
    }

    /// `xt_DSCP_info`
    fn dscp(&self) -> Option<Statement> {
        Some(change(
            Field::Tos,
            from_byte(u8::MAX << ECN_BITS),
            from_byte(self.byte(0)? << ECN_BITS),
        ))
    }

    /// `xt_mark_tginfo2`
    fn set_mark(&self) -> Option<Statement> {
        const MARK: usize = 0;
        const MASK: usize = 4;
        Some(change(Field::Mark, from_word(self.word(MASK)?), from_word(self.word(MARK)?)))
    }

    fn nat(&self, kind: NatKind) -> Option<Statement> {
        let layout =
            if self.family == Family::Ip && self.revision == 0 { IPV4_RANGE } else { RANGE };
        let flags = self.word(layout.flags)?;
        let port = |index: usize| {
            bytes_at(self.data, layout.min_proto + 2 * index).map(u16::from_be_bytes)
        };
        let given = |flag, value| (flags & flag != 0).then(|| Value::constant(value));
        let nat = Nat {
            kind,
            address: given(NF_NAT_RANGE_MAP_IPS, number(self.address(layout.min_addr)?)),
            last_address: given(NF_NAT_RANGE_MAP_IPS, number(self.address(layout.max_addr)?)),
            keeps_host_bits: kind == NatKind::Netmap,
            port: given(NF_NAT_RANGE_PROTO_SPECIFIED, from_port(port(0)?)),
            last_port: port(1),
            base_port: port(2).filter(|_| flags & NF_NAT_RANGE_PROTO_OFFSET != 0),
        };
        Some(Statement::Nat(nat.into()))
    }

    /// `xt_set_info_target_v1`
    fn update_set(&self) -> Option<Statement> {
        const ADD_SET: usize = 0;
        const DEL_SET: usize = 4;
        const INVALID_ID: u16 = u16::MAX;
        match [self.half_word(ADD_SET)?, self.half_word(DEL_SET)?] {
            [index, INVALID_ID] | [INVALID_ID, index] => {
                Some(Statement::Update(index.to_be_bytes().into()))
            }
            _ => None,
        }
    }

    /// `xt_tos_target_info`
    fn tos(&self) -> Option<Statement> {
        const VALUE: usize = 0;
        const MASK: usize = 1;
        Some(change(Field::Tos, from_byte(self.byte(MASK)?), from_byte(self.byte(VALUE)?)))
    }

    /// `xt_tproxy_target_info`, and its revision 1, which has room for an IPv6 address
    fn tproxy(&self) -> Option<Statement> {
        const MARK_MASK: usize = 0;
        const MARK_VALUE: usize = 4;
        const LADDR: usize = 8;
        let lport = LADDR + if self.revision == 0 { size_of::<u32>() } else { INET_ADDR };
        Some(Statement::Tproxy(Tproxy {
            port: bytes_at(self.data, lport).map(u16::from_be_bytes)?,
            is_target: true,
            mark_value: self.word(MARK_VALUE)?,
            mark_mask: self.word(MARK_MASK)?,
        }))
    }

    /// `ipt_TTL_info`. Raising it does no harm on this host.
    fn ttl(&self) -> Option<Statement> {
        const SET: u8 = 0;
        const INC: u8 = 1;
        match *self.data {
            [SET, ttl, ..] => {
                Some(Statement::Set(Field::Ttl, Value::constant(from_byte(ttl)).into()))
            }
            [INC, ..] => Some(Statement::Set(Field::Ttl, Value::Unknown("...".into()).into())),
            _ => None,
        }
    }
}

/// Sets `field` to `(field & !mask) ^ xor`.
fn change(field: Field, mask: u128, xor: u128) -> Statement {
    let width = if field == Field::Tos { from_byte(u8::MAX) } else { from_word(u32::MAX) };
    Statement::Set(field, Value::Field(field).bitwise(!mask & width, xor).into())
}
