//! This namespace's unicast routes, from every routing table.

use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use super::condition::Span;
use super::xtables::{half_word, word};
use crate::model::tables::Family;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::netlink::wire::{Attributes, MALFORMED};
use crate::netfilter::{ProbeError, Probed};

/// The sizes of `rtmsg` and `rtnexthop`.
const HEADER: usize = 12;
const NEXT_HOP: usize = 8;

#[derive(Clone)]
pub struct Route {
    pub family: Family,
    pub destination: Span,
    /// The index of the interface that it leads through.
    pub interface: u32,
    /// Its metric, for a whole default route in the main table. Others are not chosen by that alone.
    pub metric: Option<u32>,
}

impl Route {
    /// One route for each next hop, or none if the message is about another kind of route.
    pub fn parse(body: &[u8]) -> Probed<Vec<Self>> {
        let (header, attributes) = body.split_at_checked(HEADER).ok_or(MALFORMED)?;
        let (family, bits, kind, attributes) =
            (header[0], header[1], header[7], Attributes(attributes));
        let address = attributes.get(libc::RTA_DST)?.unwrap_or_default();
        let Some(family) = Family::from_number(family) else { return Ok(Vec::new()) };
        // Every interface has a route to IPv6's link-local addresses, which are never forwarded.
        let is_link_local =
            family == Family::Ip6 && matches!(address, [0xfe, 0x80..=0xbf, ..] | [0xff, ..]);
        if kind != libc::RTN_UNICAST || is_link_local {
            return Ok(Vec::new());
        }
        let mut interfaces =
            Vec::from_iter(attributes.array(libc::RTA_OIF)?.map(u32::from_ne_bytes));
        let mut hops = attributes.get(libc::RTA_MULTIPATH)?.unwrap_or_default();
        while let Some((length, interface)) = half_word(hops, 0).zip(word(hops, 4)) {
            interfaces.push(interface);
            hops = hops.get(usize::from(length).max(NEXT_HOP)..).unwrap_or_default();
        }
        let priority = attributes.array(libc::RTA_PRIORITY)?.map_or(0, u32::from_ne_bytes);
        let metric = (bits == 0 && header[4] == libc::RT_TABLE_MAIN).then_some(priority);
        let destination = Span::prefix(address, bits.into());
        Ok(interfaces
            .into_iter()
            .map(|interface| Self { family, destination, interface, metric })
            .collect())
    }

    /// A default route, or one of the two halves with which a VPN overrides it.
    pub fn is_default(&self) -> bool {
        self.destination.last - self.destination.first >= u128::MAX >> 1
    }
}

pub(crate) fn list() -> Probed<Vec<Route>> {
    let mut netlink = Netlink::new(SockProtocol::NetlinkRoute);
    netlink.widen();
    let reply = netlink.dump(libc::RTM_GETROUTE, &[0; HEADER], |all: &mut Vec<_>, body| {
        all.extend(Route::parse(body)?);
        Ok(ControlFlow::Continue(()))
    })?;
    reply.map_err(|errno| ProbeError::failed("listing the routes", errno))
}
