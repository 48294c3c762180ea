//! This namespace's network interfaces, over rtnetlink. /sys may show another namespace's.

use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use crate::error::{ProbeError, Probed};
use crate::files;
use crate::probe::bytes_at;
use crate::probe::netlink::Netlink;
use crate::probe::netlink::wire::{Attributes, MALFORMED};
use crate::tables::Family;

/// The size of `ifinfomsg`.
const HEADER: usize = 16;
/// `IFLA_BR_NF_CALL_IPTABLES` and `IFLA_BR_NF_CALL_IP6TABLES`.
const CALLS_IPTABLES: [u16; 2] = [36, 37];

pub struct Interface {
    pub index: u32,
    pub name: Vec<u8>,
    /// `bridge`, `veth` and so on. Empty for hardware.
    pub kind: Vec<u8>,
    /// The index of the bridge or bond that it is a port of.
    pub master: Option<u32>,
    calls_iptables: [bool; 2],
}

impl Interface {
    pub fn parse(body: &[u8]) -> Probed<Self> {
        let attributes = Attributes(body.get(HEADER..).ok_or(MALFORMED)?);
        let info = attributes.nested(libc::IFLA_LINKINFO)?;
        let kind = info.string(libc::IFLA_INFO_KIND)?.unwrap_or_default();
        let mut calls_iptables = [false; 2];
        if kind == b"bridge" {
            for (calls, option) in calls_iptables.iter_mut().zip(CALLS_IPTABLES) {
                *calls = info.nested(libc::IFLA_INFO_DATA)?.array(option)? == Some([1]);
            }
        }
        Ok(Self {
            index: u32::from_ne_bytes(bytes_at(body, 4).ok_or(MALFORMED)?),
            name: attributes.string(libc::IFLA_IFNAME)?.ok_or(MALFORMED)?.into(),
            kind: kind.into(),
            master: attributes.array(libc::IFLA_MASTER)?.map(u32::from_ne_bytes),
            calls_iptables,
        })
    }

    pub fn is_bridge(&self) -> bool {
        self.kind == b"bridge"
    }

    /// A bridge's own switch, which does for that bridge what the sysctl does for all.
    pub fn calls_iptables(&self, family: Family) -> bool {
        self.calls_iptables[family as usize]
    }
}

pub(crate) fn list() -> Probed<Vec<Interface>> {
    let mut netlink = Netlink::new(SockProtocol::NetlinkRoute);
    netlink.widen();
    let reply = netlink.dump(libc::RTM_GETLINK, &[0; HEADER], |all: &mut Vec<_>, body| {
        all.push(Interface::parse(body)?);
        Ok(ControlFlow::Continue(()))
    })?;
    reply.map_err(|errno| ProbeError::failed("listing the network interfaces", errno))
}

/// The interfaces that have a global IPv6 address but carry no default route.
pub(crate) fn inner_ipv6() -> Probed<Vec<Vec<u8>>> {
    // From the rows that have `value` in `column`, the interface's name.
    let names = |file: &str, column: usize, value: &[u8], name: usize| -> Probed<Vec<Vec<u8>>> {
        let table = files::read(format!("/proc/self/net/{file}"))?.unwrap_or_default();
        let rows = files::lines(&table).filter(|row| files::words(row).nth(column) == Some(value));
        Ok(rows.filter_map(|row| files::words(row).nth(name).map(Vec::from)).collect())
    };
    // A default route has a mask or a prefix length of zero, and a global address a scope of zero.
    let uplinks = [names("route", 7, b"00000000", 0)?, names("ipv6_route", 1, b"00", 9)?];
    let mut global = names("if_inet6", 3, b"00", 5)?;
    global.retain(|name| !uplinks.iter().any(|names| names.contains(name)));
    Ok(global)
}
