//! Decoding routes and routing rules. An attribute that is not known here may matter, so it makes a
//! lookup that meets it unknown.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use crate::capture::bytes::{half_word, native, word};
use crate::model::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::ruleset::{Route, RoutingAction, RoutingRule, Selector, Span, address, number};

/// The size of `rtmsg` and of `fib_rule_hdr`, and the offsets of their fields.
pub(super) const HEADER: usize = 12;
const FAMILY: usize = 0;
const DST_LEN: usize = 1;
const SRC_LEN: usize = 2;
const TOS: usize = 3;
const TABLE: usize = 4;
const PROTOCOL: usize = 5;
const TYPE_OR_ACTION: usize = 7;
const FLAGS: usize = 8;

/// The same for `rtnexthop`.
const NEXT_HOP: usize = 8;
const RTNH_FLAGS: usize = 2;
const RTNH_IFINDEX: usize = 4;
const RTNH_F_DEAD: u8 = 1;

/// `RTPROT_STATIC`, `RTPROT_RA` and `RTPROT_DHCP`.
const CONFIGURING_PROTOCOLS: [u8; 3] = [4, 9, 16];

const RTA_TABLE: u16 = 15;
const RTA_VIA: u16 = 18;
const RTA_PREF: u16 = 20;
const RTA_EXPIRES: u16 = 23;
const RTA_PAD: u16 = 24;
const RTA_NH_ID: u16 = 30;
/// Those that are read, and those that do not decide where a packet goes.
const KNOWN_ROUTE_ATTRIBUTES: [u16; 16] = [
    libc::RTA_DST,
    libc::RTA_SRC,
    libc::RTA_OIF,
    libc::RTA_GATEWAY,
    libc::RTA_PRIORITY,
    libc::RTA_PREFSRC,
    libc::RTA_METRICS,
    libc::RTA_MULTIPATH,
    libc::RTA_FLOW,
    libc::RTA_CACHEINFO,
    RTA_TABLE,
    RTA_VIA,
    RTA_PREF,
    RTA_EXPIRES,
    RTA_PAD,
    RTA_NH_ID,
];

const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_GOTO: u16 = 4;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_FLOW: u16 = 11;
const FRA_TUN_ID: u16 = 12;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_FWMASK: u16 = 16;
const FRA_OIFNAME: u16 = 17;
const FRA_PAD: u16 = 18;
const FRA_L3MDEV: u16 = 19;
const FRA_UID_RANGE: u16 = 20;
const FRA_PROTOCOL: u16 = 21;
const FRA_IP_PROTO: u16 = 22;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;
const FRA_SPORT_MASK: u16 = 28;
const FRA_DPORT_MASK: u16 = 29;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_GOTO: u8 = 2;
const FR_ACT_NOP: u8 = 3;
const FIB_RULE_INVERT: u32 = 2;

struct NextHop<'a> {
    interface: u32,
    flags: u8,
    attributes: Attributes<'a>,
}

/// The kernel also lists what it has learnt of single peers, such as a path's MTU. Those name visitors.
pub(super) fn unless_cached(body: &[u8]) -> Probed<Option<Cow<'_, [u8]>>> {
    let is_cached = word(body, FLAGS).ok_or(MALFORMED)? & libc::RTM_F_CLONED != 0;
    Ok((!is_cached).then_some(body.into()))
}

/// One route for each live next hop, or none if the message is about another family.
pub fn parse_route(body: &[u8]) -> Probed<Vec<Route>> {
    let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
    let attributes = Attributes(attributes);
    let flags = word(header, FLAGS).ok_or(MALFORMED)?;
    let Some(family) = Family::from_number(header[FAMILY]) else {
        return Ok(Vec::new());
    };
    let mut hops = Vec::new();
    let mut rest = attributes.get(libc::RTA_MULTIPATH)?.unwrap_or_default();
    while let Some((length, interface)) = half_word(rest, 0).zip(word(rest, RTNH_IFINDEX)) {
        let (hop, after) = rest.split_at(usize::from(length).clamp(NEXT_HOP, rest.len()));
        hops.push(NextHop {
            interface,
            flags: hop[RTNH_FLAGS],
            attributes: Attributes(&hop[NEXT_HOP..]),
        });
        rest = after;
    }
    if hops.is_empty() {
        let interface = native(attributes, libc::RTA_OIF)?.unwrap_or(0);
        hops.push(NextHop { interface, flags: flags as u8, attributes });
    }
    hops.retain(|hop| hop.flags & RTNH_F_DEAD == 0);
    let kind = header[TYPE_OR_ACTION];
    let route = |hop: &NextHop| {
        // `rtvia` begins with the gateway's family.
        let via = hop.attributes.get(RTA_VIA)?.and_then(|via| via.get(size_of::<u16>()..));
        let mut given = attributes.iter().chain(hop.attributes.iter()).flatten();
        // With `nexthop_compat_mode` off, a route shows only the id of its next hop.
        let is_hidden = kind == libc::RTN_UNICAST && hop.interface == 0;
        Ok(Route {
            family,
            destination: prefix(attributes.get(libc::RTA_DST)?, header[DST_LEN]),
            source: prefix(attributes.get(libc::RTA_SRC)?, header[SRC_LEN]),
            tos: header[TOS],
            kind,
            table: native(attributes, RTA_TABLE)?.unwrap_or(header[TABLE].into()),
            priority: native(attributes, libc::RTA_PRIORITY)?.unwrap_or(0),
            hops: hops.len() as u16,
            interface: hop.interface,
            gateway: hop.attributes.get(libc::RTA_GATEWAY)?.or(via).map(address),
            preferred_source: attributes.get(libc::RTA_PREFSRC)?.map(address),
            is_configured: CONFIGURING_PROTOCOLS.contains(&header[PROTOCOL]),
            is_learned: header[PROTOCOL] > libc::RTPROT_STATIC
                && !CONFIGURING_PROTOCOLS.contains(&header[PROTOCOL]),
            is_unmodelled: is_hidden
                || given.any(|(kind, _)| !KNOWN_ROUTE_ATTRIBUTES.contains(&kind)),
        })
    };
    hops.iter().map(route).collect()
}

pub fn parse_rule(body: &[u8]) -> Probed<RoutingRule> {
    let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
    let attributes = Attributes(attributes);
    let mut selectors = Vec::from_iter((header[TOS] != 0).then_some(Selector::Tos(header[TOS])));
    for attribute in attributes.iter() {
        let (kind, value) = attribute?;
        selectors.push(match kind {
            FRA_DST => Selector::Destination(prefix(Some(value), header[DST_LEN])),
            FRA_SRC => Selector::Source(prefix(Some(value), header[SRC_LEN])),
            FRA_IIFNAME => Selector::Input(number(value)),
            // The kernel leaves out a mark of 0, but never its mask.
            FRA_FWMASK => Selector::Mark {
                value: native(attributes, FRA_FWMARK)?.unwrap_or(0),
                mask: word(value, 0).ok_or(MALFORMED)?,
            },
            FRA_IP_PROTO => Selector::Protocol(*value.first().ok_or(MALFORMED)?),
            FRA_SPORT_RANGE => Selector::SourcePorts(range(value, half_word)?),
            FRA_DPORT_RANGE => Selector::DestinationPorts(range(value, half_word)?),
            FRA_UID_RANGE => Selector::Uids(range(value, word)?),
            FRA_TUN_ID => Selector::TunnelId,
            FRA_OIFNAME | FRA_L3MDEV => Selector::BoundDevice,
            FRA_SPORT_MASK | FRA_DPORT_MASK if half_word(value, 0) == Some(u16::MAX) => continue,
            FRA_GOTO | FRA_PRIORITY | FRA_FWMARK | FRA_FLOW | FRA_SUPPRESS_PREFIXLEN => continue,
            FRA_TABLE | FRA_PAD | FRA_PROTOCOL => continue,
            _ => Selector::Unknown,
        });
    }
    // Under a mask, a port other than the one in the range can match.
    for (mask, is_source) in [(FRA_SPORT_MASK, true), (FRA_DPORT_MASK, false)] {
        if attributes.get(mask)?.is_some_and(|mask| half_word(mask, 0) != Some(u16::MAX)) {
            selectors.retain(|selector| match selector {
                Selector::SourcePorts(_) => !is_source,
                Selector::DestinationPorts(_) => is_source,
                _ => true,
            });
        }
    }
    let action = match header[TYPE_OR_ACTION] {
        FR_ACT_TO_TBL => RoutingAction::LookUp {
            table: native(attributes, FRA_TABLE)?.unwrap_or(header[TABLE].into()),
            longest_ignored: native(attributes, FRA_SUPPRESS_PREFIXLEN)?
                .filter(|&bits| bits != u32::MAX),
        },
        FR_ACT_GOTO => RoutingAction::Goto(native(attributes, FRA_GOTO)?.ok_or(MALFORMED)?),
        FR_ACT_NOP => RoutingAction::Nop,
        _ => RoutingAction::Refuse,
    };
    Ok(RoutingRule {
        family: header[FAMILY],
        priority: native(attributes, FRA_PRIORITY)?.unwrap_or(0),
        selectors,
        is_negated: word(header, FLAGS).ok_or(MALFORMED)? & FIB_RULE_INVERT != 0,
        action,
    })
}

fn prefix(address: Option<&[u8]>, bits: u8) -> Span {
    Span::around(number(address.unwrap_or_default()), bits.into())
}

/// Two numbers, one after the other.
fn range<T>(value: &[u8], read: fn(&[u8], usize) -> Option<T>) -> Probed<RangeInclusive<T>> {
    Ok(read(value, 0).ok_or(MALFORMED)?..=read(value, size_of::<T>()).ok_or(MALFORMED)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_gets_no_cached_route() {
        let mut route = [0; HEADER];
        assert!(unless_cached(&route).unwrap().is_some());
        route[FLAGS..].copy_from_slice(&libc::RTM_F_CLONED.to_ne_bytes());
        assert_eq!(unless_cached(&route).unwrap(), None);
    }
}
