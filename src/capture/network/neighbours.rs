//! Decoding neighbours, and the entries of the tunnels' forwarding databases, which have the same form.

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;

use crate::capture::bytes::{half_word, word};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::ruleset::{Interface, TunnelNeighbour, address, number};

/// The size of `ndmsg`, and the offsets of its fields.
const HEADER: usize = 12;
const NDM_IFINDEX: usize = 4;
const NDM_STATE: usize = 8;
/// The hardware address of the entry that a tunnel uses for all that have none.
const DEFAULT_ENTRY: u128 = 0;

pub struct Neighbour {
    /// The index of its interface.
    pub link: u32,
    pub ip: IpAddr,
    /// `None` if it was asked for, and has not answered.
    pub hardware: Option<u128>,
    pub is_permanent: bool,
}

pub struct FarEnds {
    pub entries: Vec<Neighbour>,
    /// By an interface's index and a hardware address.
    by_hardware: HashMap<(u32, u128), Rc<[IpAddr]>>,
}

pub fn parse(body: &[u8]) -> Probed<Option<Neighbour>> {
    let attributes = Attributes(body.get(HEADER..).ok_or(MALFORMED)?);
    let link = word(body, NDM_IFINDEX).ok_or(MALFORMED)?;
    let state = half_word(body, NDM_STATE).ok_or(MALFORMED)?;
    let hardware = attributes.get(libc::NDA_LLADDR)?.map(number);
    let was_asked = hardware.is_some() || state & (libc::NUD_INCOMPLETE | libc::NUD_FAILED) != 0;
    let ip = attributes.get(libc::NDA_DST)?.map(address).filter(|_| was_asked);
    Ok(ip.map(|ip| Neighbour {
        link,
        ip,
        hardware,
        is_permanent: state & libc::NUD_PERMANENT != 0,
    }))
}

impl FarEnds {
    pub fn new(mut entries: Vec<Neighbour>) -> Self {
        let mut lists = HashMap::<_, Vec<_>>::new();
        for Neighbour { link, ip, hardware, .. } in &entries {
            lists.entry((*link, hardware.unwrap_or(DEFAULT_ENTRY))).or_default().push(*ip);
        }
        let by_hardware = lists.into_iter().map(|(key, list)| (key, list.into())).collect();
        entries.retain(|entry| !entry.ip.is_multicast());
        Self { entries, by_hardware }
    }

    fn of(&self, link: u32, hardware: u128) -> Rc<[IpAddr]> {
        let find = |hardware| self.by_hardware.get(&(link, hardware)).cloned();
        find(hardware).or_else(|| find(DEFAULT_ENTRY)).unwrap_or_default()
    }
}

impl Neighbour {
    pub fn add_to(&self, link: &mut Interface, far_ends: &FarEnds) {
        let ip = self.ip;
        if ip.is_multicast() {
            return;
        }
        let Some(hardware) = self.hardware else { return link.silent_neighbours.push(ip) };
        link.neighbours.push(ip);
        link.permanent_neighbours.extend(self.is_permanent.then_some(ip));
        if link.tunnel_port.is_some() {
            let far_ends = far_ends.of(self.link, hardware);
            link.tunnel_neighbours.push(TunnelNeighbour { ip, far_ends });
        }
    }
}
