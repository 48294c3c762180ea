//! Decoding routes and routing rules.

use crate::capture::bytes::{half_word, native, word};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::ruleset::{Route, RoutingRule, Span, address, number};

/// The size of `rtmsg` and of `fib_rule_hdr`, and that of `rtnexthop`.
pub(super) const HEADER: usize = 12;
const NEXT_HOP: usize = 8;
const RTNH_F_DEAD: u8 = 1;
const RTA_VIA: u16 = 18;
const RTA_TABLE: u16 = 15;

/// One route for each live next hop, or none if the message is about another family.
pub fn parse_route(body: &[u8]) -> Probed<Vec<Route>> {
    let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
    let (attributes, flags) = (Attributes(attributes), word(header, 8).unwrap_or(0));
    let is_cached = flags & libc::RTM_F_CLONED != 0;
    let Some(family) = Family::from_number(header[0]).filter(|_| !is_cached) else {
        return Ok(Vec::new());
    };
    let mut hops = Vec::new();
    let mut rest = attributes.get(libc::RTA_MULTIPATH)?.unwrap_or_default();
    while let Some((length, interface)) = half_word(rest, 0).zip(word(rest, 4)) {
        let (hop, after) = rest.split_at(usize::from(length).clamp(NEXT_HOP, rest.len()));
        hops.push((interface, hop[2], Attributes(&hop[NEXT_HOP..])));
        rest = after;
    }
    if hops.is_empty() {
        hops.push((native(attributes, libc::RTA_OIF)?.unwrap_or(0), flags as u8, attributes));
    }
    let destination = number(attributes.get(libc::RTA_DST)?.unwrap_or_default());
    hops.retain(|(_, flags, _)| flags & RTNH_F_DEAD == 0);
    let route = |(interface, _, hop): (u32, u8, Attributes)| {
        let via = hop.get(RTA_VIA)?.and_then(|via| via.get(2..));
        Ok(Route {
            family,
            destination: Span::around(destination, header[1].into()),
            kind: header[7],
            table: native(attributes, RTA_TABLE)?.unwrap_or(header[4].into()),
            priority: native(attributes, libc::RTA_PRIORITY)?.unwrap_or(0),
            interface,
            gateway: hop.get(libc::RTA_GATEWAY)?.or(via).map(address),
            preferred_source: attributes.get(libc::RTA_PREFSRC)?.map(address),
        })
    };
    hops.into_iter().map(route).collect()
}

/// The attributes are the `FRA_*` of `fib_rules.h`.
pub fn parse_rule(body: &[u8]) -> Probed<RoutingRule> {
    const FR_ACT_TO_TBL: u8 = 1;
    const FR_ACT_GOTO: u8 = 2;
    const FR_ACT_NOP: u8 = 3;
    const FIB_RULE_INVERT: u32 = 2;
    let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
    let (attributes, action) = (Attributes(attributes), header[7]);
    let has = |kinds: &[u16]| attributes.iter().flatten().any(|(kind, _)| kinds.contains(&kind));
    let prefix = |kind, bits: u8| -> Probed<Span> {
        Ok(Span::around(number(attributes.get(kind)?.unwrap_or_default()), bits.into()))
    };
    let table = native(attributes, 15)?.unwrap_or(header[4].into());
    Ok(RoutingRule {
        family: header[0],
        destination: prefix(1, header[1])?,
        source: prefix(2, header[2])?,
        input: attributes.string(3)?.map(number),
        mark: native(attributes, 10)?.unwrap_or(0),
        mask: native(attributes, 16)?.unwrap_or(0),
        is_negated: word(header, 8).unwrap_or(0) & FIB_RULE_INVERT != 0,
        // OIFNAME, and L3MDEV for VRFs.
        is_for_others: header[3] != 0 || has(&[17, 19]) || action == FR_ACT_NOP,
        // UID_RANGE, IP_PROTO, SPORT_RANGE and DPORT_RANGE.
        is_unknown: has(&[20, 22, 23, 24]) || action == FR_ACT_GOTO,
        table: (action == FR_ACT_TO_TBL).then_some(table),
        longest_ignored: native(attributes, 14)?.filter(|&bits| bits != u32::MAX),
    })
}
