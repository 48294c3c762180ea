//! Decoding iptables' matches, whose data is the same in both backends.
//!
//! Each decoder names the kernel's struct, from `xt_*.h`, and the offsets of its fields. It gives `None`
//! if the match has an option that is not modelled.

use std::ops::Range;

use libc::IFNAMSIZ;

use super::Draft;
use crate::capture::bytes::{half_word, word};
use crate::model::{Family, text, until_nul};
use crate::ruleset::{
    End, Field, Recent, RecentAction, Side, Span, Statement, Test, from_word, number,
};

/// The size of `union nf_inet_addr`.
pub const INET_ADDR: usize = 16;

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

    fn string(&self, field: Range<usize>) -> Option<&[u8]> {
        self.data.get(field).map(until_nul)
    }

    fn read_match(&self, all: &mut Vec<Statement>) -> Option<()> {
        match (self.name, self.revision) {
            (b"addrtype", 1) => self.addrtype(all)?,
            (b"connlimit", 1) => all.push(self.connlimit()?),
            (b"connmark", 1) => all.push(self.mark(Field::CtMark)?),
            (b"conntrack", 3) => self.conntrack(all)?,
            (b"devgroup", 0) => self.devgroup(all)?,
            (b"dscp", 0) => all.push(self.dscp_match()?),
            (b"hashlimit", 1..=3) => all.push(self.hashlimit()?),
            (b"iprange", 1) => self.iprange(all)?,
            (b"length", 0) => all.push(self.length()?),
            (b"limit", 0) => all.push(self.limit()?),
            (b"mark", 1) => all.push(self.mark(Field::Mark)?),
            (b"multiport", 1) => all.push(self.multiport()?),
            (b"nfacct", _) => {}
            (b"owner", 1) => self.owner(all)?,
            (b"physdev", 0) => self.physdev(all)?,
            (b"pkttype", 0) => all.push(self.pkttype()?),
            // `xt_quota_info` begins with its flag for `!`.
            (b"quota", 0) => all.push(Test::shared_limit("quota", self.word(0)? != 0, None)),
            (b"recent", 0 | 1) => self.recent(all)?,
            (b"rpfilter", 0) => all.push(self.rpfilter()?),
            (b"set", 1..=4) => all.push(self.set()?),
            (b"state", 0) => all.push(Statement::any_bit(Field::CtState, self.word(0)?, false)),
            (b"statistic", 0) => self.statistic(all)?,
            (b"tcp", 0) => self.tcp(all)?,
            (b"ttl" | b"hl", 0) => all.push(self.ttl_match()?),
            (b"udp", 0) => self.udp(all)?,
            (b"rt" | b"frag" | b"hbh" | b"dst" | b"ah", _) => {
                all.push(Statement::If(Test::Never(text::printable(self.name).into())));
            }
            _ => return None,
        }
        Some(())
    }

    /// `xt_addrtype_info_v1`
    fn addrtype(&self, all: &mut Vec<Statement>) -> Option<()> {
        const SOURCE: usize = 0;
        const DEST: usize = 2;
        const FLAGS: usize = 4;
        const INVERT_SOURCE: u32 = 1;
        const INVERT_DEST: u32 = 2;
        const LIMIT_IFACE: [(u32, Side); 2] = [(4, Side::In), (8, Side::Out)];
        let flags = self.word(FLAGS)?;
        let side = LIMIT_IFACE.into_iter().find(|(flag, _)| flags & flag != 0);
        for (end, at, invert) in
            [(End::Source, SOURCE, INVERT_SOURCE), (End::Destination, DEST, INVERT_DEST)]
        {
            let types = self.half_word(at)?;
            let spans = (0..u16::BITS).filter(|bit| types & 1 << bit != 0);
            let field = Field::AddressType(end, side.map(|(_, side)| side));
            let test =
                Test::among(field, spans.map(|kind| Span::around(from_word(kind), u32::BITS)));
            all.extend((types != 0).then(|| test.negated_if(flags & invert != 0)));
        }
        Some(())
    }

    /// `xt_connlimit_info`
    fn connlimit(&self) -> Option<Statement> {
        const MASK: usize = 0;
        const FLAGS: usize = 20;
        const INVERT: u32 = 1;
        const DADDR: u32 = 2;
        let flags = self.word(FLAGS)?;
        Some(Statement::If(Test::Rate {
            name: "connlimit",
            passes_over: flags & INVERT == 0,
            is_for_floods: flags & DADDR == 0 && number(self.address(MASK)?) != 0,
        }))
    }

    /// `xt_conntrack_mtinfo3`. It has four addresses, each with its mask, and four ranges of ports.
    fn conntrack(&self, all: &mut Vec<Statement>) -> Option<()> {
        const L4PROTO: usize = 136;
        const PORTS: usize = 138;
        const MATCH_FLAGS: usize = 146;
        const INVERT_FLAGS: usize = 148;
        const STATE_MASK: usize = 150;
        const STATUS_MASK: usize = 152;
        const PORTS_HIGH: usize = 154;
        // The numbers of the bits in the flags.
        const STATE: usize = 0;
        const PROTO: usize = 1;
        const ORIGSRC: usize = 2;
        const REPLDST: usize = 5;
        const STATUS: usize = 6;
        const ORIGSRC_PORT: usize = 8;
        const REPLDST_PORT: usize = 11;
        const DIRECTION: usize = 12;
        const STATE_ALIAS: usize = 13;
        /// The states that `-m state` numbers as nftables does.
        const COMMON_STATES: u32 = 0x3f;
        /// INVALID and UNTRACKED, the states of a packet that has no entry.
        const NO_ENTRY: u32 = 1 | 1 << 8;
        let asked = self.half_word(MATCH_FLAGS)?;
        let negated = self.half_word(INVERT_FLAGS)?;
        let states = u32::from(self.half_word(STATE_MASK)?);
        let tuple = |index: usize, is_port| {
            let end = [End::Source, End::Destination][index % 2];
            Field::Tuple { is_reply: index >= 2, end, is_port }
        };
        let passing_states = if negated & 1 << STATE != 0 { !states } else { states };
        // For a packet without an entry, the kernel tests the state and nothing else.
        let ignores_rest = asked & 1 << STATE != 0 && passing_states & NO_ENTRY != 0;
        for bit in (0..STATE_ALIAS).filter(|bit| asked & 1 << bit != 0) {
            let is_negated = negated & 1 << bit != 0;
            let statement = match bit {
                STATE if asked & 1 << STATE_ALIAS != 0 && states & !COMMON_STATES == 0 => {
                    Statement::any_bit(Field::CtState, states, is_negated)
                }
                STATE => Statement::any_bit(Field::XtState, states, is_negated),
                PROTO => Test::is(Field::Protocol, &[self.half_word(L4PROTO)? as u8])
                    .negated_if(is_negated),
                ORIGSRC..=REPLDST => {
                    let index = bit - ORIGSRC;
                    let value = number(self.address(2 * index * INET_ADDR)?);
                    let mask = number(self.address((2 * index + 1) * INET_ADDR)?);
                    Test::masked(tuple(index, false), value & mask, mask).negated_if(is_negated)
                }
                STATUS => Statement::any_bit(
                    Field::CtStatus,
                    self.half_word(STATUS_MASK)?.into(),
                    is_negated,
                ),
                ORIGSRC_PORT..=REPLDST_PORT => {
                    let index = bit - ORIGSRC_PORT;
                    let first = self.half_word(PORTS + 2 * index)?;
                    let last = self.half_word(PORTS_HIGH + 2 * index)?;
                    Test::Is(tuple(index, true), Span::ports(first, last)).negated_if(is_negated)
                }
                DIRECTION => Statement::If(Test::is(Field::CtDirection, &[is_negated.into()])),
                _ => return None,
            };
            // Most of the fields are absent without an entry, which fails the rule as it should.
            let needs_guard = bit == PROTO || bit != STATE && ignores_rest;
            all.push(match statement.test().filter(|_| needs_guard) {
                Some((test, is_negated)) => {
                    let otherwise = ignores_rest != is_negated;
                    Test::IfTracked { test: test.clone().into(), otherwise }.negated_if(is_negated)
                }
                None => statement,
            });
        }
        Some(())
    }

    /// `xt_devgroup_info`. Each group has its mask after it.
    fn devgroup(&self, all: &mut Vec<Statement>) -> Option<()> {
        const FLAGS: usize = 0;
        const SRC_GROUP: usize = 4;
        const DST_GROUP: usize = 12;
        const MATCH_SRC: u32 = 1;
        const INVERT_SRC: u32 = 2;
        const MATCH_DST: u32 = 4;
        const INVERT_DST: u32 = 8;
        let flags = self.word(FLAGS)?;
        for (side, at, flag, invert) in [
            (Side::In, SRC_GROUP, MATCH_SRC, INVERT_SRC),
            (Side::Out, DST_GROUP, MATCH_DST, INVERT_DST),
        ] {
            let mask = self.word(at + 4)?;
            // Unlike `mark`, it ignores a bit outside the mask.
            let test = Test::Bits { field: Field::Group(side), value: self.word(at)? & mask, mask };
            all.extend((flags & flag != 0).then(|| test.negated_if(flags & invert != 0)));
        }
        Some(())
    }

    /// `xt_dscp_info`
    fn dscp_match(&self) -> Option<Statement> {
        const DSCP: usize = 0;
        const INVERT: usize = 1;
        Some(Test::is(Field::Dscp, &[self.byte(DSCP)?]).negated_if(self.byte(INVERT)? != 0))
    }

    /// `xt_hashlimit_mtinfo1`, and its later revisions
    fn hashlimit(&self) -> Option<Statement> {
        const MODE_V1: usize = 16;
        const MODE: usize = 272;
        const HASH_SIP: u32 = 1 << 2;
        const INVERT: u32 = 1 << 4;
        let mode = self.word(if self.revision == 1 { MODE_V1 } else { MODE })?;
        let passes_over = mode & INVERT != 0;
        let name = if passes_over { "hashlimit --hashlimit-above" } else { "hashlimit" };
        Some(Statement::If(Test::Rate { name, passes_over, is_for_floods: mode & HASH_SIP != 0 }))
    }

    /// `xt_iprange_mtinfo`
    fn iprange(&self, all: &mut Vec<Statement>) -> Option<()> {
        const SRC_MIN: usize = 0;
        const DST_MIN: usize = 32;
        const FLAGS: usize = 64;
        const SRC: u8 = 1;
        const DST: u8 = 2;
        const INVERT_SHIFT: u8 = 4;
        let flags = self.byte(FLAGS)?;
        for (field, at, flag) in [(Field::Source, SRC_MIN, SRC), (Field::Destination, DST_MIN, DST)]
        {
            let span = Span::between(self.address(at)?, self.address(at + INET_ADDR)?);
            let range = Test::among(field, [span]).negated_if(flags & flag << INVERT_SHIFT != 0);
            all.extend((flags & flag != 0).then_some(range));
        }
        Some(())
    }

    /// `xt_length_info`
    fn length(&self) -> Option<Statement> {
        const MIN: usize = 0;
        const MAX: usize = 2;
        const INVERT: usize = 4;
        let lengths = Span::ports(self.half_word(MIN)?, self.half_word(MAX)?);
        Some(Test::Is(Field::Length, lengths).negated_if(self.byte(INVERT)? != 0))
    }

    /// `xt_rateinfo`, which begins with the time between two packets
    fn limit(&self) -> Option<Statement> {
        const XT_LIMIT_SCALE: u64 = 10_000;
        Some(Test::shared_limit("limit", false, XT_LIMIT_SCALE.checked_div(self.word(0)?.into())))
    }

    /// `xt_mark_mtinfo1` and `xt_connmark_mtinfo1`
    fn mark(&self, field: Field) -> Option<Statement> {
        const MARK: usize = 0;
        const MASK: usize = 4;
        const INVERT: usize = 8;
        let test = Test::Bits { field, value: self.word(MARK)?, mask: self.word(MASK)? };
        Some(test.negated_if(self.byte(INVERT)? != 0))
    }

    /// `xt_multiport_v1`
    fn multiport(&self) -> Option<Statement> {
        const FLAGS: usize = 0;
        const COUNT: usize = 1;
        const PORTS: usize = 2;
        const PFLAGS: usize = 32;
        const INVERT: usize = 47;
        const SOURCE: u8 = 0;
        const DESTINATION: u8 = 1;
        let port = |index: usize| self.half_word(PORTS + 2 * index);
        let mut spans = Vec::new();
        let mut index = 0;
        while index < usize::from(self.byte(COUNT)?) {
            let begins_range = self.byte(PFLAGS + index)? != 0;
            let last = index + usize::from(begins_range);
            spans.push(Span::ports(port(index)?, port(last)?));
            index = last + 1;
        }
        let among = |field| Test::among(field, spans.iter().copied());
        let test = match self.byte(FLAGS)? {
            SOURCE => among(Field::SourcePort),
            DESTINATION => among(Field::DestinationPort),
            _ => Test::Either([Field::SourcePort, Field::DestinationPort].map(among).into()),
        };
        Some(test.negated_if(self.byte(INVERT)? != 0))
    }

    /// `xt_owner_match_info`
    fn owner(&self, all: &mut Vec<Statement>) -> Option<()> {
        const UID_MIN: usize = 0;
        const UID_MAX: usize = 4;
        const MATCH: usize = 16;
        const INVERT: usize = 17;
        const UID: u8 = 1;
        const GID: u8 = 2;
        const SOCKET: u8 = 4;
        let asked = self.byte(MATCH)?;
        let negated = self.byte(INVERT)?;
        if asked & SOCKET != 0 {
            all.push(Test::has_no_owner().negated_if(negated & SOCKET == 0));
        }
        if asked & UID != 0 {
            let uids = Span::between(
                &self.word(UID_MIN)?.to_be_bytes(),
                &self.word(UID_MAX)?.to_be_bytes(),
            );
            all.push(Test::Is(Field::Owner, uids).negated_if(negated & UID != 0));
        }
        all.extend(
            (asked & GID != 0).then(|| Statement::If(Test::Unknown("owner --gid-owner".into()))),
        );
        Some(())
    }

    /// `xt_physdev_info`
    fn physdev(&self, all: &mut Vec<Statement>) -> Option<()> {
        const INVERT: usize = 64;
        const BITMASK: usize = 65;
        /// Each option's bit and side, and the offset of the name that it gives, which its mask follows.
        /// `--physdev-is-bridged` and `--physdev-is-out` are the same test.
        const OPTIONS: [(u8, Side, Option<usize>); 5] = [
            (0x01, Side::In, Some(0)),
            (0x02, Side::Out, Some(32)),
            (0x04, Side::Out, None),
            (0x08, Side::In, None),
            (0x10, Side::Out, None),
        ];
        let asked = self.byte(BITMASK)?;
        for (flag, side, name) in OPTIONS.into_iter().filter(|(flag, ..)| asked & flag != 0) {
            let test = match name {
                Some(at) => {
                    let mask = self
                        .string(at + IFNAMSIZ..at + 2 * IFNAMSIZ)
                        .filter(|mask| !mask.is_empty())?;
                    Test::is(Field::BridgePort(side), self.data.get(at..at + mask.len())?)
                }
                None => Test::is(Field::HasBridgePort(side), &[1]),
            };
            all.push(test.negated_if(self.byte(INVERT)? & flag != 0));
        }
        Some(())
    }

    /// `xt_pkttype_info`
    fn pkttype(&self) -> Option<Statement> {
        const PKTTYPE: usize = 0;
        const INVERT: usize = 4;
        let test = Test::is(Field::PacketType, &[self.word(PKTTYPE)? as u8]);
        Some(test.negated_if(self.word(INVERT)? != 0))
    }

    /// `xt_recent_mtinfo_v1`
    fn recent(&self, all: &mut Vec<Statement>) -> Option<()> {
        const SECONDS: usize = 0;
        const HIT_COUNT: usize = 4;
        const CHECK_SET: usize = 8;
        const INVERT: usize = 9;
        const NAME: usize = 10;
        const SIDE: usize = 210;
        const MASK: usize = 212;
        const CHECK: u8 = 1;
        const SET: u8 = 1 << 1;
        const UPDATE: u8 = 1 << 2;
        const REMOVE: u8 = 1 << 3;
        const TTL: u8 = 1 << 4;
        const MODIFIERS: u8 = 0xf0;
        let action = self.byte(CHECK_SET)?;
        let is_negated = self.byte(INVERT)? != 0;
        let recent = Box::new(Recent {
            list: self.string(NAME..SIDE)?.into(),
            end: if self.byte(SIDE)? == 0 { End::Source } else { End::Destination },
            mask: if self.revision == 0 { u128::MAX } else { number(self.address(MASK)?) },
            seconds: self.word(SECONDS)?,
            hit_count: self.word(HIT_COUNT)?,
            action: match action & !MODIFIERS {
                CHECK => RecentAction::Check,
                SET => RecentAction::Set,
                UPDATE => RecentAction::Update,
                _ => RecentAction::Remove,
            },
            compares_ttl: action & TTL != 0,
        });
        if action & (SET | REMOVE) != 0 && is_negated {
            return None;
        }
        if action & SET == 0 {
            all.push(Test::Recent(recent.clone()).negated_if(is_negated));
        }
        if action & CHECK == 0 {
            all.push(Statement::Remember(recent));
        }
        Some(())
    }

    /// `xt_rpfilter_info`
    fn rpfilter(&self) -> Option<Statement> {
        const LOOSE: u8 = 1;
        const VALID_MARK: u8 = 2;
        const INVERT: u8 = 8;
        let flags = self.byte(0)?;
        let is_loose = flags & LOOSE != 0;
        let field =
            Field::ReversePath { is_loose, uses_mark: flags & VALID_MARK != 0, is_flag: true };
        Some(Test::is(field, &[1]).negated_if(flags & INVERT != 0))
    }

    /// `xt_set_info_match_v1`. The later revisions can also test an element's counters.
    fn set(&self) -> Option<Statement> {
        const INDEX: usize = 0;
        const DIM: usize = 2;
        const FLAGS: usize = 3;
        const COUNTERS: usize = 4;
        const INVERT: u8 = 1;
        if self.data.get(COUNTERS..)?.iter().any(|&byte| byte != 0) {
            return None;
        }
        let flags = self.byte(FLAGS)?;
        let index = self.half_word(INDEX)?;
        let test = Test::InIpset { index, dimensions: self.byte(DIM)?, sources: flags & !INVERT };
        Some(test.negated_if(flags & INVERT != 0))
    }

    /// `xt_statistic_info`
    fn statistic(&self, all: &mut Vec<Statement>) -> Option<()> {
        const MODE: usize = 0;
        const FLAGS: usize = 2;
        const PROBABILITY_OR_EVERY: usize = 4;
        /// By mode, what the kernel holds for `--probability 1` and for `--every 1`.
        const ALWAYS: [u32; 2] = [1 << 31, 0];
        let always = *ALWAYS.get(usize::from(self.half_word(MODE)?))?;
        let is_certain = self.word(PROBABILITY_OR_EVERY)? == always && self.half_word(FLAGS)? == 0;
        all.extend((!is_certain).then_some(Statement::If(Test::Chance)));
        Some(())
    }

    /// `xt_tcp`
    fn tcp(&self, all: &mut Vec<Statement>) -> Option<()> {
        const OPTION: usize = 8;
        const FLG_MASK: usize = 9;
        const FLG_CMP: usize = 10;
        const INVFLAGS: usize = 11;
        const INV_FLAGS: u8 = 4;
        if self.byte(OPTION)? != 0 {
            return None;
        }
        let negated = self.byte(INVFLAGS)?;
        self.ports(negated, all)?;
        let mask = self.byte(FLG_MASK)?;
        if mask != 0 {
            let flags =
                Test::masked(Field::TcpFlags, number(&[self.byte(FLG_CMP)?]), number(&[mask]));
            all.push(flags.negated_if(negated & INV_FLAGS != 0));
        }
        Some(())
    }

    /// `ipt_ttl_info` and `ip6t_hl_info`
    fn ttl_match(&self) -> Option<Statement> {
        const EQ: u8 = 0;
        const NE: u8 = 1;
        const LT: u8 = 2;
        let &[mode, ttl, ..] = self.data else { return None };
        let (first, last) = match mode {
            EQ | NE => (ttl, ttl),
            LT => (ttl, u8::MAX),
            _ => (0, ttl),
        };
        Some(Test::Is(Field::Ttl, Span::between(&[first], &[last])).negated_if(mode != EQ))
    }

    /// `xt_udp`
    fn udp(&self, all: &mut Vec<Statement>) -> Option<()> {
        const INVFLAGS: usize = 8;
        self.ports(self.byte(INVFLAGS)?, all)
    }

    /// The two ranges with which `xt_tcp` and `xt_udp` begin.
    fn ports(&self, negated: u8, all: &mut Vec<Statement>) -> Option<()> {
        const SPTS: usize = 0;
        const DPTS: usize = 4;
        const INV_SRCPT: u8 = 1;
        const INV_DSTPT: u8 = 2;
        for (field, at, flag) in
            [(Field::SourcePort, SPTS, INV_SRCPT), (Field::DestinationPort, DPTS, INV_DSTPT)]
        {
            let span = Span::ports(self.half_word(at)?, self.half_word(at + 2)?);
            if span != Span::ALL || negated & flag != 0 {
                all.push(Test::Is(field, span).negated_if(negated & flag != 0));
            }
        }
        Some(())
    }
}
