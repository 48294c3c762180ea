//! What can drop or divert a packet outside the rules that the walker follows: BPF programs, tc
//! filters, IPsec policies and ebtables-legacy. Only their presence is read, and that loads no module.

use std::net::SocketAddr;
use std::ops::ControlFlow;

use nix::errno::Errno;
use nix::sys::socket::SockProtocol;

use crate::capture::bytes::half_word;
use crate::model::text::printable;
use crate::netfilter::modules::Modules;
use crate::netfilter::netlink::{self, Attributes, MALFORMED, Netlink};
use crate::netfilter::{ProbeError, Probed};
use crate::os::{files, sys};
use crate::ruleset::{Interface, Span, family_of, number};

/// The root qdisc, and then the two sides of a `clsact` or `ingress` qdisc.
const TC_PARENTS: [u32; 3] = [0, 0xffff_fff2, 0xffff_fff3];
/// `BPF_TCX_INGRESS`, `BPF_TCX_EGRESS`, `BPF_NETKIT_PRIMARY` and `BPF_NETKIT_PEER`.
const BPF_HOOKS: [u32; 4] = [46, 47, 54, 55];
/// nix has no name for it but that of the IP protocol with the same number.
const NETLINK_XFRM: SockProtocol = SockProtocol::Tcp;
const XFRM_MSG_GETPOLICY: u16 = 0x15;
/// The size of `xfrm_userpolicy_info`. i386 aligns its 64-bit fields to four bytes.
const POLICY_HEADER: usize = if cfg!(target_arch = "x86") { 164 } else { 168 };
/// The offsets of its fields.
const FAMILY: usize = 40;
const PREFIXLEN_D: usize = 42;
const PREFIXLEN_S: usize = 43;
const DIR: usize = 160;
const ACTION: usize = 161;
const XFRMA_TMPL: u16 = 5;
const XFRMA_IF_ID: u16 = 31;

/// What sees the packets on one interface.
pub fn on_interface(interface: &Interface, modules: &Modules) -> Probed<Option<String>> {
    let (name, index) = (printable(&interface.name), interface.index);
    let has_programs = |hook| sys::attached_programs(index, hook).is_ok_and(|count| count > 0);
    if interface.has_xdp || BPF_HOOKS.into_iter().any(has_programs) {
        return Ok(Some(format!("a BPF program on {name}")));
    }
    for parent in TC_PARENTS {
        let tcmsg = [0, index, 0, parent, 0].map(u32::to_ne_bytes).concat();
        let mut netlink = Netlink::new(SockProtocol::NetlinkRoute);
        let first = |found: &mut bool, _: &[u8]| {
            *found = true;
            Ok(ControlFlow::Break(()))
        };
        match netlink.dump(libc::RTM_GETTFILTER, &tcmsg, first)? {
            Ok(true) => return Ok(Some(format!("a tc filter on {name}"))),
            // The second is the answer of a kernel without classifiers.
            Ok(false) | Err(Errno::EOPNOTSUPP) => {}
            Err(errno) => return Err(ProbeError::failed("listing tc filters", errno)),
        }
    }
    // Asking for one of its tables would register that table.
    for table in ["ebtable_filter", "ebtable_nat", "ebtable_broute"] {
        if interface.is_bridge() && modules.is_loaded(table)? {
            return Ok(Some(format!("ebtables-legacy ({table} is loaded)")));
        }
    }
    Ok(None)
}

/// Whether an IPsec policy that blocks or encrypts covers one of these pairs of source and destination.
pub fn has_ipsec_policy(flows: &[[SocketAddr; 2]]) -> Probed<bool> {
    // A loaded xfrm_user keeps a socket of protocol 6 in every namespace.
    let sockets = files::read("/proc/self/net/netlink")?.unwrap_or_default();
    if !files::lines(&sockets).any(|row| files::words(row).nth(1) == Some(b"6")) {
        return Ok(false);
    }
    let covering = |body: &[u8]| {
        let (policy, attributes) = body.split_at_checked(POLICY_HEADER).ok_or(MALFORMED)?;
        let has = |kind| Attributes(attributes).get(kind).map(|value| value.is_some());
        let prefix = |at: usize, bits: u8| Span::around(number(&policy[at..]), bits.into());
        // `xfrm_selector` begins with the two addresses.
        let destinations = prefix(0, policy[PREFIXLEN_D]);
        let sources = prefix(16, policy[PREFIXLEN_S]);
        let covers = |[source, destination]: &[SocketAddr; 2]| {
            half_word(policy, FAMILY) == Some(family_of(source.ip()).number().into())
                && destinations.has(destination.ip())
                && sources.has(source.ip())
        };
        // The directions from 3 on are single sockets'. One with an id belongs to a tunnel's interface.
        let (direction, blocks) = (policy[DIR], policy[ACTION] != 0);
        let acts = direction < 3 && (blocks || has(XFRMA_TMPL)?) && !has(XFRMA_IF_ID)?;
        Ok((acts && flows.iter().any(covers)).then_some(()))
    };
    let what = "listing IPsec policies";
    Ok(!netlink::list(NETLINK_XFRM, XFRM_MSG_GETPOLICY, &[], what, covering)?.is_empty())
}
