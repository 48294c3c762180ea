//! An nf_tables rule, which is a list of expressions. Numbers are from `nf_tables.h`.

use crate::error::Probed;
use crate::inspect::ruleset::{Rule, Verdict};
use crate::probe::netlink::wire::{Attributes, MALFORMED};
use crate::probe::nft::wire;
use crate::probe::until_nul;
use crate::tables::Family;

const RULE_HANDLE: u16 = 3;
const RULE_EXPRESSIONS: u16 = 4;
const EXPRESSION_NAME: u16 = 1;
const EXPRESSION_DATA: u16 = 2;
/// The name of an iptables match or target.
const EXTENSION_NAME: u16 = 1;
const LOG_GROUP: u16 = 1;
const META_KEY: u16 = 2;
const META_SOURCE: u16 = 3;
const PAYLOAD_BASE: u16 = 2;
const PAYLOAD_OFFSET: u16 = 3;
const CMP_OPERATOR: u16 = 2;
const CMP_DATA: u16 = 3;
const IMMEDIATE_DATA: u16 = 2;
const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
const VERDICT_CODE: u16 = 1;
const VERDICT_CHAIN: u16 = 2;

/// The expressions that iptables-nft can read back. `log` is one too, when it has a group. It
/// accepts `lookup` as well, but then leaves that condition out of the rule.
const READABLE: [&[u8]; 10] = [
    b"match",
    b"target",
    b"payload",
    b"meta",
    b"cmp",
    b"bitwise",
    b"counter",
    b"immediate",
    b"range",
    b"limit",
];

/// The `meta` keys that it can test.
const READABLE_META: [i32; 7] = [
    libc::NFT_META_MARK,
    libc::NFT_META_IIF,
    libc::NFT_META_OIF,
    libc::NFT_META_IIFNAME,
    libc::NFT_META_OIFNAME,
    libc::NFT_META_L4PROTO,
    libc::NFT_META_PKTTYPE,
];

/// What the next comparison is about.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Input,
    Output,
    Family,
    Address,
    MaskedAddress,
    Other,
    /// A field that iptables-nft does not test in this way.
    Unusual,
}

pub fn parse(body: &[u8]) -> Probed<Rule> {
    let (number, attributes) = wire::split(body)?;
    // A rule in an `inet` table names its family before any address.
    let mut family = Family::from_number(number);
    let (mut rule, mut subject) = (Rule::default(), Subject::Other);
    let (mut is_unreadable, mut is_unusual) = (false, false);
    for element in attributes.nested(RULE_EXPRESSIONS)?.iter() {
        let expression = Attributes(element?.1);
        let name = expression.string(EXPRESSION_NAME)?.ok_or(MALFORMED)?;
        let data = expression.nested(EXPRESSION_DATA)?;
        is_unreadable |=
            !(READABLE.contains(&name) || name == b"log" && data.get(LOG_GROUP)?.is_some());
        match name {
            b"counter" => rule.has_counter = true,
            b"bitwise" if subject == Subject::Address => subject = Subject::MaskedAddress,
            b"log" | b"bitwise" => {}
            b"meta" => subject = meta_subject(data)?,
            b"payload" => subject = payload_subject(data, family)?,
            b"cmp" => compare(&mut rule, &mut family, subject, data)?,
            b"match" => rule.is_narrow |= data.string(EXTENSION_NAME)? != Some(b"comment"),
            b"target" if data.string(EXTENSION_NAME)? != Some(b"REJECT") => {}
            b"target" | b"reject" => rule.verdict = Verdict::Refuse,
            b"immediate" => rule.verdict = verdict(data)?,
            _ => rule.is_narrow = true,
        }
        is_unusual |= matches!(subject, Subject::Unusual | Subject::Family);
    }
    // Newer releases of iptables test more fields natively, so its own rules get the benefit of
    // the doubt.
    if is_unreadable || is_unusual && !rule.has_counter {
        rule.native = Some(u64::from_be_bytes(attributes.array(RULE_HANDLE)?.ok_or(MALFORMED)?));
    }
    Ok(rule)
}

fn compare(
    rule: &mut Rule,
    family: &mut Option<Family>,
    subject: Subject,
    data: Attributes,
) -> Probed<()> {
    let is_equal = data.be32(CMP_OPERATOR)? == Some(libc::NFT_CMP_EQ as u32);
    let value = data.nested(CMP_DATA)?.get(DATA_VALUE)?.ok_or(MALFORMED)?;
    let is_whole_address = value.len() == if *family == Some(Family::Ip) { 4 } else { 16 };
    match (subject, is_equal) {
        (Subject::Input, true) => rule.input = Some(interface(value)),
        (Subject::Output, false) => {}
        (Subject::Family, true) => {
            *family = value.first().copied().and_then(Family::from_number);
            rule.address = *family;
        }
        (Subject::Address | Subject::MaskedAddress, _) => {
            rule.address = *family;
            rule.is_narrow |= subject == Subject::Address && is_whole_address;
        }
        _ => rule.is_narrow = true,
    }
    Ok(())
}

fn meta_subject(data: Attributes) -> Probed<Subject> {
    Ok(match data.be32(META_KEY)?.ok_or(MALFORMED)? as i32 {
        _ if data.get(META_SOURCE)?.is_some() => Subject::Unusual,
        libc::NFT_META_IIFNAME => Subject::Input,
        libc::NFT_META_OIFNAME => Subject::Output,
        libc::NFT_META_NFPROTO => Subject::Family,
        key if READABLE_META.contains(&key) => Subject::Other,
        _ => Subject::Unusual,
    })
}

fn payload_subject(data: Attributes, family: Option<Family>) -> Probed<Subject> {
    let base = data.be32(PAYLOAD_BASE)?.ok_or(MALFORMED)? as i32;
    Ok(match (base, family, data.be32(PAYLOAD_OFFSET)?) {
        (libc::NFT_PAYLOAD_TRANSPORT_HEADER, ..) => Subject::Other,
        (libc::NFT_PAYLOAD_LL_HEADER, ..) => Subject::Unusual,
        // The source and the destination.
        (_, Some(Family::Ip), Some(12 | 16)) | (_, Some(Family::Ip6), Some(8 | 24)) => {
            Subject::Address
        }
        // The fragment offset, the time to live and the protocol.
        (_, Some(Family::Ip), Some(6 | 8 | 9)) | (_, Some(Family::Ip6), Some(6 | 7)) => {
            Subject::Other
        }
        _ => Subject::Unusual,
    })
}

/// A name that is compared without its NUL is a prefix.
fn interface(value: &[u8]) -> Vec<u8> {
    if value.contains(&0) { until_nul(value).into() } else { [value, b"+"].concat() }
}

fn verdict(data: Attributes) -> Probed<Verdict> {
    let verdict = data.nested(IMMEDIATE_DATA)?.nested(DATA_VERDICT)?;
    if let Some(chain) = verdict.string(VERDICT_CHAIN)? {
        return Ok(Verdict::Jump(chain.into()));
    }
    Ok(match verdict.be32(VERDICT_CODE)?.map(|code| code as i32) {
        Some(libc::NF_ACCEPT) => Verdict::Accept,
        Some(libc::NF_DROP) => Verdict::Refuse,
        Some(libc::NFT_RETURN) => Verdict::Return,
        _ => Verdict::Other,
    })
}
