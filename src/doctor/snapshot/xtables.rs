//! iptables' matches and targets, whose data is the same in both backends. The layouts are from
//! the kernel's `xt_*.h`.

use super::condition::{Condition, Test, state};
use super::ruleset::{Effect, Rule, Verdict};
use crate::model::bytes::{bytes_at, until_nul};

/// The targets after which a packet goes on to the next rule, and that no condition here can see.
const HARMLESS_TARGETS: &str = "LOG NFLOG ULOG AUDIT TRACE TCPMSS TCPOPTSTRIP CHECKSUM CLASSIFY \
    DSCP TOS TTL HL ECN SET SECMARK CONNSECMARK IDLETIMER RATEEST TEE";

pub fn add_match(rule: &mut Rule, name: &[u8], revision: u32, data: &[u8]) {
    let condition = match (name, revision) {
        (b"comment", _) => return rule.comment = until_nul(data).into(),
        (b"conntrack", 2 | 3) => conntrack(data),
        (b"state", 0) => {
            word(data, 0).map(|states| Condition { test: Test::State(states), is_negated: false })
        }
        (b"mark", 1) => mark(data),
        _ => None,
    };
    rule.conditions.push(condition.unwrap_or(Condition::UNKNOWN));
}

pub fn set_target(rule: &mut Rule, name: &[u8], data: &[u8]) {
    /// `XT_CT_NOTRACK` and `XT_CT_NOTRACK_ALIAS`.
    const NOTRACK: u16 = 0b11;
    match name {
        b"REJECT" => rule.verdict = Verdict::Reject,
        b"MARK" => rule.effect = Effect::Mark(word(data, 0).unwrap_or(u32::MAX)),
        // It copies at most the bits in `ctmask`, unless `shift_bits` moves them.
        b"CONNMARK" if data.get(13) == Some(&0) => {
            rule.effect = Effect::Mark(word(data, 4).unwrap_or(u32::MAX))
        }
        b"CONNMARK" | b"HMARK" => rule.effect = Effect::Mark(u32::MAX),
        b"CT" if half_word(data, 0).is_some_and(|flags| flags & NOTRACK == 0) => {}
        b"CT" | b"NOTRACK" => rule.effect = Effect::Untrack,
        b"MASQUERADE" | b"SNAT" => (rule.effect, rule.verdict) = (Effect::Snat, Verdict::Accept),
        _ if HARMLESS_TARGETS.split(' ').any(|known| known.as_bytes() == name) => {}
        _ => rule.verdict = Verdict::Unknown,
    }
}

/// `xt_conntrack_mtinfo2` or 3, if it asks about nothing but the state.
fn conntrack(data: &[u8]) -> Option<Condition> {
    const XT_CONNTRACK_STATE: u16 = 1;
    const XT_CONNTRACK_STATE_ALIAS: u16 = 1 << 13;
    const STATE_SNAT: u16 = 1 << 6;
    const STATE_UNTRACKED: u16 = 1 << 8;
    /// INVALID, ESTABLISHED, RELATED and NEW. DNAT is left out, as it is false for a direct connection.
    const SAME_AS_NFTABLES: u16 = 0b1111;

    let [asked, negated, states] = [146, 148, 150].map(|offset| half_word(data, offset));
    if asked? & !XT_CONNTRACK_STATE_ALIAS != XT_CONNTRACK_STATE || states? & STATE_SNAT != 0 {
        return None;
    }
    let untracked = if states? & STATE_UNTRACKED != 0 { state::UNTRACKED } else { 0 };
    Some(Condition {
        test: Test::State(u32::from(states? & SAME_AS_NFTABLES) | untracked),
        is_negated: negated? & XT_CONNTRACK_STATE != 0,
    })
}

/// `xt_mark_mtinfo1`.
fn mark(data: &[u8]) -> Option<Condition> {
    let test = Test::Mark { value: word(data, 0)?, mask: word(data, 4)? };
    Some(Condition { test, is_negated: *data.get(8)? != 0 })
}

pub fn word(data: &[u8], offset: usize) -> Option<u32> {
    bytes_at(data, offset).map(u32::from_ne_bytes)
}

pub fn half_word(data: &[u8], offset: usize) -> Option<u16> {
    bytes_at(data, offset).map(u16::from_ne_bytes)
}
