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
const CTA_TIMEOUT: u16 = 7;
const CTA_MARK: u16 = 8;
const CTA_ZONE: u16 = 18;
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
const ENDED: [Option<u8>; 2] = [Some(7), Some(8)];

/// An entry as the kernel lists it.
pub struct Listed {
    pub protocol: u8,
    pub entry: ConntrackEntry,
    /// A `TCP_CONNTRACK_*` number.
    pub tcp_state: Option<u8>,
    pub seconds_left: u32,
}

/// The entry that a first packet with these ends would be given, if there is one already.
pub fn entry(
    machine: &Machine,
    protocol: u8,
    ends: [SocketAddr; 2],
) -> Captured<Option<ConntrackEntry>> {
    let mut found = None;
    each(machine, |Listed { protocol: own, entry, tcp_state, .. }| {
        if own != protocol || !entry.tuples.contains(&ends) || ENDED.contains(&tcp_state) {
            return ControlFlow::Continue(());
        }
        found = Some(entry);
        ControlFlow::Break(())
    })?;
    Ok(found)
}

/// Gives `visit` each entry that has ports.
pub fn each(machine: &Machine, mut visit: impl FnMut(Listed) -> ControlFlow<()>) -> Captured<()> {
    if sysctl(machine, COUNT_SYSCTL)? <= Some(0) {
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
    machine.dump(&request, |body| Ok(parse(body)?.map_or(ControlFlow::Continue(()), &mut visit)))
}

fn parse(body: &[u8]) -> Probed<Option<Listed>> {
    let attributes = wire::split(body)?.1;
    let original = attributes.nested(CTA_TUPLE_ORIG)?;
    let [protocol] = original.nested(CTA_TUPLE_PROTO)?.array(CTA_PROTO_NUM)?.ok_or(MALFORMED)?;
    let tcp = attributes.nested(CTA_PROTOINFO)?.nested(CTA_PROTOINFO_TCP)?;
    let tcp_state = tcp.array(CTA_PROTOINFO_TCP_STATE)?.map(u8::from_ne_bytes);
    let tuples = tuple(original)?.zip(tuple(attributes.nested(CTA_TUPLE_REPLY)?)?);
    let Some(tuples) = tuples else { return Ok(None) };
    let status = attributes.be32(CTA_STATUS)?.ok_or(MALFORMED)?;
    let entry = ConntrackEntry {
        tuples: tuples.into(),
        mark: attributes.be32(CTA_MARK)?.unwrap_or(0),
        zone: attributes.array(CTA_ZONE)?.map_or(0, u16::from_be_bytes),
        // No nat chain changes an entry that is in the table, even one that it has never seen.
        status: IPS_NAT_DONE.iter().fold(status, |status, done| status | done),
    };
    let seconds_left = attributes.be32(CTA_TIMEOUT)?.unwrap_or(0);
    Ok(Some(Listed { protocol, entry, tcp_state, seconds_left }))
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

const COUNT_SYSCTL: &str = "net.netfilter.nf_conntrack_count";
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
    let count = super::sysctl(machine, COUNT_SYSCTL)?;
    Ok(count.zip(super::sysctl(machine, MAX_SYSCTL)?).map(|(count, max)| Usage { count, max }))
}

/// The sysctl that says for how many seconds an entry is kept. `kind` is such as `udp_timeout`.
pub fn timeout_sysctl(kind: &str) -> String {
    format!("net.netfilter.nf_conntrack_{kind}")
}
