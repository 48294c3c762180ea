//! What takes connections on this host, from the lists in /proc: sockets, and the services of IPVS.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use crate::ruleset::{VirtualService, address};

fn lines(name: &str) -> impl Iterator<Item = String> + use<> {
    let file = File::open(format!("/proc/self/net/{name}"));
    file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok).skip(1))
}

/// The addresses of the TCP sockets that listen.
pub fn listeners() -> impl Iterator<Item = SocketAddr> {
    let listening = |line: String| {
        let mut columns = line.split_whitespace();
        let ((ip, port), state) = (columns.nth(1)?.split_once(':')?, columns.nth(1)?);
        let word = |start| u32::from_str_radix(ip.get(start..start + 8)?, 16).ok();
        let words = [0, 8, 16, 24].into_iter().filter_map(word);
        let ip = address(&Vec::from_iter(words.flat_map(u32::to_ne_bytes))).to_canonical();
        (state == "0A").then_some((ip, u16::from_str_radix(port, 16).ok()?).into())
    };
    // The kernel lists those first. A node can have 100,000 others, which are not read.
    ["tcp", "tcp6"].into_iter().flat_map(move |name| lines(name).map_while(listening))
}

pub fn virtual_services() -> Vec<VirtualService> {
    // Such as `TCP  0A600001:01BB rr`, or `UDP  [fd00:0000:...:0001]:0035 rr`.
    let service = |line: String| {
        let mut columns = line.split_whitespace();
        let (kind, selector) = (columns.next()?, columns.next()?);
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
    lines("ip_vs").filter_map(service).collect()
}
