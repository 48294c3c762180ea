//! This namespace's network interfaces, over rtnetlink. /sys may show another namespace's.

use std::collections::HashMap;
use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use super::routes::{self, Route};
use crate::model::bytes::bytes_at;
use crate::model::tables::Family;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::netlink::wire::{Attributes, MALFORMED};
use crate::netfilter::{ProbeError, Probed};
use crate::os::files;

/// The size of `ifinfomsg`.
const HEADER: usize = 16;
/// `IFLA_BR_NF_CALL_IPTABLES` and `IFLA_BR_NF_CALL_IP6TABLES`.
const CALLS_IPTABLES: [u16; 2] = [36, 37];

#[derive(Clone)]
pub struct Interface {
    pub index: u32,
    pub name: Vec<u8>,
    /// `bridge`, `veth` and so on. Empty for hardware.
    pub kind: Vec<u8>,
    /// The index of the bridge or bond that it is a port of.
    pub master: Option<u32>,
    /// It is one end of a veth or the like, and the other end is in another namespace.
    pub leads_to_namespace: bool,
    calls_iptables: [bool; 2],
    routes: Vec<Route>,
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
            leads_to_namespace: matches!(kind, b"veth" | b"netkit")
                && attributes.get(libc::IFLA_LINK_NETNSID)?.is_some(),
            calls_iptables,
            routes: Vec::new(),
        })
    }

    pub fn is_bridge(&self) -> bool {
        self.kind == b"bridge"
    }

    /// The routes that lead through it.
    pub fn routes(&self, family: Family) -> impl Iterator<Item = &Route> + Clone {
        self.routes.iter().filter(move |route| route.family == family)
    }

    pub fn is_routed(&self, family: Family) -> bool {
        self.routes(family).next().is_some()
    }

    pub fn has_default_route(&self, family: Family) -> bool {
        self.routes(family).any(Route::is_default)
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
    let mut all =
        reply.map_err(|errno| ProbeError::failed("listing the network interfaces", errno))?;
    let places: HashMap<u64, usize> = all.iter().map(|one| one.index.into()).zip(0..).collect();
    for route in routes::list()? {
        if let Some(&place) = places.get(&route.interface.into()) {
            all[place].routes.push(route);
        }
    }
    Ok(all)
}

/// The names of the interfaces that have a global IPv6 address, whether they are up or not.
pub(crate) fn with_global_ipv6() -> Probed<Vec<Vec<u8>>> {
    // The fourth column is the scope, and the sixth the name.
    let table = files::read("/proc/self/net/if_inet6")?.unwrap_or_default();
    let global = files::lines(&table).filter(|row| files::words(row).nth(3) == Some(b"00"));
    Ok(global.filter_map(|row| files::words(row).nth(5).map(Vec::from)).collect())
}
