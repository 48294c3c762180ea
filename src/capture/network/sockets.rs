//! What takes connections on this host, from the lists in /proc: sockets, queues, and the services
//! of IPVS.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use crate::capture::{Captured, Key, Machine, open, optional, refusal};
use crate::os::files::{self, leads_nowhere};
use crate::ruleset::{VirtualService, address};

const STATE_COLUMN: usize = 3;
/// `TCP_LISTEN` and `TCP_CLOSE`, as the lists write them. The second is a UDP socket without a peer.
const LISTEN: &str = "0A";
const CLOSE: &str = "07";

/// The addresses of the TCP sockets that listen.
pub fn listeners(machine: &Machine) -> Captured<Vec<SocketAddr>> {
    let mut all = Vec::new();
    for path in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let lines =
            machine.bytes(Key::about("listeners", path), |_| listening_lines(path.as_ref()));
        let lines = optional(lines, leads_nowhere)?.unwrap_or_default();
        all.extend(String::from_utf8_lossy(&lines).lines().filter_map(local_address));
    }
    Ok(all)
}

/// The addresses of the UDP sockets that take datagrams from anybody.
pub fn udp_listeners(machine: &Machine) -> Captured<Vec<SocketAddr>> {
    let unconnected = |list: &[u8]| {
        let is_open = |line: &&[u8]| files::words(line).nth(STATE_COLUMN) == Some(CLOSE.as_bytes());
        Vec::from_iter(files::lines(list).filter(is_open).map(up_to_address)).join(&b'\n')
    };
    let mut all = Vec::new();
    for path in ["/proc/self/net/udp", "/proc/self/net/udp6"] {
        let lines = machine.file_part(path, "unconnected", unconnected)?.unwrap_or_default();
        all.extend(String::from_utf8_lossy(&lines).lines().filter_map(local_address));
    }
    Ok(all)
}

/// The first and the last port that this host gives a connection of its own.
pub fn local_port_range(machine: &Machine) -> Captured<Option<[u16; 2]>> {
    let text = machine.file("/proc/sys/net/ipv4/ip_local_port_range")?.unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    Ok(Vec::from_iter(text.split_whitespace().flat_map(str::parse)).try_into().ok())
}

/// Whether one of `sockets` takes what comes for an address of the host's.
pub fn any_takes(sockets: &[SocketAddr], server: SocketAddr) -> bool {
    sockets.iter().any(|&socket| {
        socket == server || socket.ip().is_unspecified() && socket.port() == server.port()
    })
}

/// The kernel lists the listeners first. A node can have 100,000 other sockets, which also name its visitors.
fn listening_lines(path: &Path) -> Captured<Vec<u8>> {
    let mut kept = Vec::new();
    for line in BufReader::new(open(path)?).lines().skip(1) {
        let line = line.map_err(refusal(path))?;
        if line.split_whitespace().nth(STATE_COLUMN) != Some(LISTEN) {
            break;
        }
        kept.extend(up_to_address(line.as_bytes()));
        kept.push(b'\n');
    }
    Ok(kept)
}

/// A line's number and local address. A later column is a pointer into the kernel, which no capture may hold.
fn up_to_address(line: &[u8]) -> Vec<u8> {
    Vec::from_iter(files::words(line).take(2)).join(&b' ')
}

fn local_address(line: &str) -> Option<SocketAddr> {
    let (ip, port) = line.split_whitespace().nth(1)?.split_once(':')?;
    let word = |start| u32::from_str_radix(ip.get(start..start + 8)?, 16).ok();
    let words = [0, 8, 16, 24].into_iter().filter_map(word);
    let ip = address(&Vec::from_iter(words.flat_map(u32::to_ne_bytes))).to_canonical();
    Some((ip, u16::from_str_radix(port, 16).ok()?).into())
}

/// The numbers of the queues of NFQUEUE that a program reads. Each is the first word of a line.
pub fn queues(machine: &Machine) -> Captured<Vec<u16>> {
    let list = machine.file("/proc/self/net/netfilter/nfnetlink_queue")?.unwrap_or_default();
    let number = |line: &str| line.split_whitespace().next()?.parse().ok();
    Ok(String::from_utf8_lossy(&list).lines().filter_map(number).collect())
}

pub fn virtual_services(machine: &Machine) -> Captured<Vec<VirtualService>> {
    // Such as `TCP  0A600001:01BB rr`, or `UDP  [fd00:0000:...:0001]:0035 rr`.
    let service = |line: &str| {
        let mut columns = line.split_whitespace();
        let kind = columns.next()?;
        let selector = columns.next()?;
        let protocol = match kind {
            "TCP" => libc::IPPROTO_TCP,
            "UDP" => libc::IPPROTO_UDP,
            "FWM" => return u32::from_str_radix(selector, 16).ok().map(VirtualService::Mark),
            _ => return None,
        };
        let (ip, port) = selector.rsplit_once(':')?;
        let ipv4 = u32::from_str_radix(ip, 16).map(|bits| IpAddr::V4(bits.into()));
        let ip = ipv4.or_else(|_| ip.trim_matches(['[', ']']).parse()).ok()?;
        let address = (ip, u16::from_str_radix(port, 16).ok()?).into();
        Some(VirtualService::Address(protocol as u8, address))
    };
    let list = machine.file("/proc/self/net/ip_vs")?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&list).lines().filter_map(service).collect())
}
