//! Conntrack's entries, over ctnetlink. Numbers are from `nfnetlink_conntrack.h`.

use std::net::SocketAddr;
use std::ops::ControlFlow;

use super::sysctl;
use crate::capture::kernel::Inventory;
use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Machine, ReadError};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::netfilter::nft::wire;
use crate::ruleset::address;
use crate::walk::{ConntrackEntry, IPS_NAT_DONE};

const MODULE: &str = "nf_conntrack_netlink";
const IPCTNL_MSG_CT_GET: u16 = 1 << 8 | 1;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_PROTOINFO: u16 = 4;
const CTA_MARK: u16 = 8;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
/// Each pair is for the source and the destination.
const CTA_IP_V4: [u16; 2] = [1, 2];
const CTA_IP_V6: [u16; 2] = [3, 4];
const CTA_PROTO_PORT: [u16; 2] = [2, 3];
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTOINFO_TCP: u16 = 1;
const CTA_PROTOINFO_TCP_STATE: u16 = 1;
/// `TCP_CONNTRACK_TIME_WAIT` and `TCP_CONNTRACK_CLOSE`. A SYN replaces such an entry with a new one.
const ENDED: [u8; 2] = [7, 8];

/// The entry that a first packet with these ends would be given, if there is one already.
pub fn entry(
    machine: &Machine,
    protocol: u8,
    ends: [SocketAddr; 2],
) -> Captured<Option<ConntrackEntry>> {
    let mut found = None;
    each(machine, |own, entry| {
        if own != protocol || !entry.tuples.contains(&ends) {
            return ControlFlow::Continue(());
        }
        found = Some(entry);
        ControlFlow::Break(())
    })?;
    Ok(found)
}

/// Gives `visit` each live entry that has ports, with its protocol.
pub fn each(
    machine: &Machine,
    mut visit: impl FnMut(u8, ConntrackEntry) -> ControlFlow<()>,
) -> Captured<()> {
    if sysctl(machine, "net.netfilter.nf_conntrack_count")? <= Some(0) {
        return Ok(());
    }
    machine.require_visitors()?;
    // On a kernel with modules, asking would load it.
    if machine.exists("/proc/modules")? && !Inventory::new(machine)?.is_active(MODULE)? {
        return Err(ReadError::Failed(format!("{MODULE} is not loaded")));
    }
    let request = Request {
        protocol: Protocol::Netfilter,
        kind: IPCTNL_MSG_CT_GET,
        body: &wire::about_family(wire::ANY_FAMILY),
        what: "listing conntrack's entries",
    };
    machine.dump(&request, |body| {
        Ok(parse(body)?
            .map_or(ControlFlow::Continue(()), |(protocol, entry)| visit(protocol, entry)))
    })
}

fn parse(body: &[u8]) -> Probed<Option<(u8, ConntrackEntry)>> {
    let attributes = wire::split(body)?.1;
    let original = attributes.nested(CTA_TUPLE_ORIG)?;
    let [protocol] = original.nested(CTA_TUPLE_PROTO)?.array(CTA_PROTO_NUM)?.ok_or(MALFORMED)?;
    let tcp = attributes.nested(CTA_PROTOINFO)?.nested(CTA_PROTOINFO_TCP)?;
    let has_ended =
        tcp.array(CTA_PROTOINFO_TCP_STATE)?.is_some_and(|[state]| ENDED.contains(&state));
    let tuples = tuple(original)?.zip(tuple(attributes.nested(CTA_TUPLE_REPLY)?)?);
    let Some(tuples) = tuples.filter(|_| !has_ended) else { return Ok(None) };
    let status = attributes.be32(CTA_STATUS)?.ok_or(MALFORMED)?;
    let entry = ConntrackEntry {
        tuples: tuples.into(),
        mark: attributes.be32(CTA_MARK)?.unwrap_or(0),
        // No nat chain changes an entry that is in the table, even one that it has never seen.
        status: IPS_NAT_DONE.iter().fold(status, |status, done| status | done),
    };
    Ok(Some((protocol, entry)))
}

fn tuple(attributes: Attributes) -> Probed<Option<[SocketAddr; 2]>> {
    let addresses = attributes.nested(CTA_TUPLE_IP)?;
    let ports = attributes.nested(CTA_TUPLE_PROTO)?;
    let end = |index: usize| -> Probed<_> {
        let ip = addresses.get(CTA_IP_V4[index])?.or(addresses.get(CTA_IP_V6[index])?);
        let port = ports.array(CTA_PROTO_PORT[index])?.map(u16::from_be_bytes);
        Ok(ip.map(address).zip(port).map(SocketAddr::from))
    };
    Ok(end(0)?.zip(end(1)?).map(Into::into))
}

pub const MAX_SYSCTL: &str = "net.netfilter.nf_conntrack_max";

#[derive(Clone, Copy)]
pub struct Usage {
    pub count: u64,
    /// 0 stands for no limit.
    pub max: u64,
}

impl Usage {
    /// A full table hovers just under its limit, as entries expire.
    pub fn is_full(self) -> bool {
        self.max > 0 && self.count.saturating_mul(100) >= self.max.saturating_mul(99)
    }
}

/// `None` if connections are not tracked.
pub fn usage(machine: &Machine) -> Captured<Option<Usage>> {
    super::require_sysctls(machine)?;
    let count = super::sysctl(machine, "net.netfilter.nf_conntrack_count")?;
    Ok(count.zip(super::sysctl(machine, MAX_SYSCTL)?).map(|(count, max)| Usage { count, max }))
}
