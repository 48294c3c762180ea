//! What can drop or divert a packet outside the rules that the walker follows: BPF programs, tc's
//! qdiscs and filters, IPsec policies and ebtables-legacy. Only their presence is read, and that loads no module.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::ops::ControlFlow;

use nix::errno::Errno;

use crate::capture::bytes::half_word;
use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Key, Machine, ReadError, kernel, optional};
use crate::model::text::printable;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED, push};
use crate::os::{files, sys};
use crate::ruleset::{Interface, Span, family_of, number};

/// The root qdisc, and then the two sides of a `clsact` or `ingress` qdisc.
const TC_PARENTS: [u32; 3] = [0, 0xffff_fff2, 0xffff_fff3];
/// These drop nothing on an idle link. `noop` is that of a link that is down.
const HARMLESS_QDISCS: &str = "noqueue noop mq pfifo_fast fq fq_codel fq_pie sfq cake tbf";
/// `BPF_TCX_INGRESS`, `BPF_TCX_EGRESS`, `BPF_NETKIT_PRIMARY` and `BPF_NETKIT_PEER`.
const BPF_HOOKS: [u32; 4] = [46, 47, 54, 55];
const XFRM_MSG_GETPOLICY: u16 = 0x15;
const XFRM_MSG_GETDEFAULT: u16 = 0x28;
const XFRM_USERPOLICY_BLOCK: u8 = 1;
/// In, out and forward. The later directions are single sockets'.
const XFRM_POLICY_MAX: usize = 3;
/// The size of `xfrm_userpolicy_info`. i386 aligns its 64-bit fields to four bytes.
const POLICY_HEADER: usize = if cfg!(target_arch = "x86") { 164 } else { 168 };
/// The offsets of its fields.
const DADDR: usize = 0;
const SADDR: usize = 16;
const DPORT: usize = 32;
const FAMILY: usize = 40;
const PREFIXLEN_D: usize = 42;
const PREFIXLEN_S: usize = 43;
const DIR: usize = 160;
const ACTION: usize = 161;
const XFRMA_TMPL: u16 = 5;
const XFRMA_IF_ID: u16 = 31;

/// What sees the packets on one interface.
pub fn on_interface(machine: &Machine, interface: &Interface) -> Captured<Option<String>> {
    let name = printable(&interface.name);
    let index = interface.index;
    if interface.has_xdp || has_bpf_programs(machine, index)? {
        return Ok(Some(format!("a BPF program on {name}")));
    }
    for parent in TC_PARENTS {
        // The family, the interface, the handle, the parent and the priority. A 0 selects all.
        let tcmsg = [0, index, 0, parent, 0].map(u32::to_ne_bytes).concat();
        let request = Request {
            protocol: Protocol::Route,
            kind: libc::RTM_GETTFILTER,
            body: &tcmsg,
            what: "listing tc filters",
        };
        let mut has_filter = false;
        let dumped = machine.dump(&request, |_| {
            has_filter = true;
            Ok(ControlFlow::Break(()))
        });
        // That is the answer of a kernel without classifiers.
        optional(dumped, |errno| errno == Errno::EOPNOTSUPP)?;
        if has_filter {
            return Ok(Some(format!("a tc filter on {name}")));
        }
    }
    let qdisc = printable(&interface.qdisc);
    if !qdisc.is_empty() && !HARMLESS_QDISCS.split(' ').any(|harmless| harmless == qdisc) {
        return Ok(Some(format!("tc's {qdisc} qdisc on {name}")));
    }
    // Asking for one of its tables would register that table.
    for table in ["ebtable_filter", "ebtable_nat", "ebtable_broute"] {
        if interface.is_bridge() && kernel::is_loaded(machine, table)? {
            return Ok(Some(format!("ebtables-legacy ({table} is loaded)")));
        }
    }
    Ok(None)
}

fn has_bpf_programs(machine: &Machine, interface: u32) -> Captured<bool> {
    machine.fact(Key::about("has-bpf-programs", &interface.to_string()), |_| {
        for hook in BPF_HOOKS {
            if count_bpf_programs(interface, hook)? > Some(0) {
                return Ok(true);
            }
        }
        Ok(false)
    })
}

/// Whether `on_interface` can see tcx and netkit programs.
pub fn may_query_bpf(machine: &Machine) -> Captured<bool> {
    const LOOPBACK: u32 = 1;
    machine.fact(Key::new("may-query-bpf"), |_| {
        Ok(count_bpf_programs(LOOPBACK, BPF_HOOKS[0])?.is_some())
    })
}

/// `None` if seccomp or a user namespace forbids asking.
fn count_bpf_programs(interface: u32, hook: u32) -> Captured<Option<u32>> {
    match sys::attached_programs(interface, hook) {
        Ok(count) => Ok(Some(count)),
        // The kernel or the interface has no such hook.
        Err(Errno::EINVAL | Errno::ENXIO | Errno::ENODEV | Errno::ENOENT) => Ok(Some(0)),
        Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS) => Ok(None),
        Err(errno) => Err(ReadError::refused("asking for BPF programs", errno)),
    }
}

/// Whether an IPsec policy that blocks or encrypts covers one of these pairs of source and destination.
/// The default policy covers all.
pub fn has_ipsec_policy(machine: &Machine, flows: &[[SocketAddr; 2]]) -> Captured<bool> {
    // A loaded xfrm_user keeps a socket of protocol 6 in every namespace.
    // The list's first column holds pointers into the kernel, which no capture may hold.
    let second_column = |list: &[u8]| {
        Vec::from_iter(files::lines(list).filter_map(|row| files::words(row).nth(1))).join(&b'\n')
    };
    let protocols = machine.file_part("/proc/self/net/netlink", "protocols", second_column)?;
    if !files::lines(&protocols.unwrap_or_default()).any(|protocol| protocol == b"6") {
        return Ok(false);
    }
    let covering = |body: &[u8]| {
        let (policy, attributes) = body.split_at_checked(POLICY_HEADER).ok_or(MALFORMED)?;
        let has = |kind| Attributes(attributes).get(kind).map(|value| value.is_some());
        let prefix = |at: usize, bits: u8| Span::around(number(&policy[at..]), bits.into());
        let destinations = prefix(DADDR, policy[PREFIXLEN_D]);
        let sources = prefix(SADDR, policy[PREFIXLEN_S]);
        let covers = |[source, destination]: &[SocketAddr; 2]| {
            half_word(policy, FAMILY) == Some(family_of(source.ip()).number().into())
                && destinations.has(destination.ip())
                && sources.has(source.ip())
        };
        let blocks = policy[ACTION] != 0;
        // One with an id belongs to a tunnel's interface.
        let acts = usize::from(policy[DIR]) < XFRM_POLICY_MAX
            && (blocks || has(XFRMA_TMPL)?)
            && !has(XFRMA_IF_ID)?;
        Ok((acts && flows.iter().any(covers)).then_some(()))
    };
    // A policy holds no key. Those are in the security associations, which are never read.
    let request = Request {
        protocol: Protocol::Xfrm,
        kind: XFRM_MSG_GETPOLICY,
        body: &[],
        what: "listing IPsec policies",
    };
    Ok(blocks_by_default(machine)? | !machine.list_parts(&request, used_part, covering)?.is_empty())
}

/// The fields of a policy that are read. Its templates name the tunnel's peers, so they are kept empty.
fn used_part(body: &[u8]) -> Probed<Option<Cow<'_, [u8]>>> {
    let (policy, attributes) = body.split_at_checked(POLICY_HEADER).ok_or(MALFORMED)?;
    let mut kept = vec![0; POLICY_HEADER];
    for fields in [DADDR..DPORT, FAMILY..PREFIXLEN_S + 1, DIR..ACTION + 1] {
        kept[fields.clone()].copy_from_slice(&policy[fields]);
    }
    for kind in [XFRMA_TMPL, XFRMA_IF_ID] {
        if Attributes(attributes).get(kind)?.is_some() {
            push(&mut kept, kind, &[]);
        }
    }
    Ok(Some(kept.into()))
}

/// Whether IPsec blocks, in any direction, what no policy covers. Linux 5.15 was the first that can.
fn blocks_by_default(machine: &Machine) -> Captured<bool> {
    let request = Request {
        protocol: Protocol::Xfrm,
        kind: XFRM_MSG_GETDEFAULT,
        body: &0u32.to_ne_bytes(),
        what: "reading IPsec's default policy",
    };
    let defaults = optional(machine.get(&request), |errno| errno == Errno::EINVAL)?;
    Ok(defaults.iter().flatten().take(XFRM_POLICY_MAX).any(|&one| one == XFRM_USERPOLICY_BLOCK))
}
