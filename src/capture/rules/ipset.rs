//! Reading an ipset. Numbers are from `ipset/ip_set.h`.

use super::deferred::{require_whole, until_full};
use crate::capture::netlink::{Protocol, Request};
use crate::capture::{Captured, Machine, ReadError};
use crate::model::text::printable;
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED, push, push_string};
use crate::netfilter::nft::wire;
use crate::ruleset::{Element, Set, Span, ipset_dimensions, number};

const IPSET_CMD_LIST: u16 = 6 << 8 | 7;
const IPSET_CMD_GET_BYINDEX: u16 = 6 << 8 | 15;
const IPSET_ATTR_PROTOCOL: u16 = 1;
const IPSET_ATTR_SETNAME: u16 = 2;
const IPSET_ATTR_TYPENAME: u16 = 3;
const IPSET_ATTR_FLAGS: u16 = 6;
const IPSET_ATTR_DATA: u16 = 7;
const IPSET_ATTR_ADT: u16 = 8;
const IPSET_ATTR_INDEX: u16 = 11;
const IPSET_ATTR_IP: u16 = 1;
const IPSET_ATTR_CIDR: u16 = 3;
const IPSET_ATTR_IP2: u16 = 20;
const IPSET_ATTR_CIDR2: u16 = 21;
const IPSET_ATTR_TIMEOUT: u16 = 6;
const IPSET_ATTR_PORT: u16 = 4;
const IPSET_ATTR_PROTO: u16 = 7;
const IPSET_ATTR_CADT_FLAGS: u16 = 8;
const IPSET_ATTR_BITMASK: u16 = 12;
const IPSET_ATTR_NETMASK: u16 = 20;
/// The attributes of an element's first address and of its second.
const ADDRESSES: [(u16, u16); 2] =
    [(IPSET_ATTR_IP, IPSET_ATTR_CIDR), (IPSET_ATTR_IP2, IPSET_ATTR_CIDR2)];
/// The version of ipset's protocol that has `IPSET_CMD_GET_BYINDEX`.
const IPSET_PROTOCOL: u8 = 7;
const IPSET_FLAG_LIST_HEADER: u32 = 1 << 2;
const IPSET_FLAG_NOMATCH: u32 = 1 << 2;

/// A rule names its set by index, and Linux 5.0 was the first to look one up by that.
pub fn read(machine: &Machine, index: u16) -> Captured<Set> {
    let request = |kind, body| Request {
        protocol: Protocol::Netfilter,
        kind,
        body,
        what: "reading an ipset",
    };
    let mut by_name = wire::about_family(wire::ANY_FAMILY);
    push(&mut by_name, IPSET_ATTR_PROTOCOL, &[IPSET_PROTOCOL]);
    let mut by_index = by_name.clone();
    push(&mut by_index, IPSET_ATTR_INDEX | libc::NLA_F_NET_BYTEORDER as u16, &index.to_be_bytes());
    let reply = machine.get(&request(IPSET_CMD_GET_BYINDEX, &by_index))?;
    let name = wire::split(&reply)?.1.string(IPSET_ATTR_SETNAME)?.ok_or(MALFORMED)?;
    push_string(&mut by_name, IPSET_ATTR_SETNAME, name);
    let mut only_header = by_name.clone();
    let flags = IPSET_FLAG_LIST_HEADER.to_be_bytes();
    push(&mut only_header, IPSET_ATTR_FLAGS | libc::NLA_F_NET_BYTEORDER as u16, &flags);
    let options = machine.list(&request(IPSET_CMD_LIST, &only_header), options)?;
    if options.contains(&IPSET_ATTR_NETMASK) || options.contains(&IPSET_ATTR_BITMASK) {
        let name = printable(name);
        return Err(ReadError::Failed(format!(
            "the set {name} masks addresses, which is not modelled"
        )));
    }
    let is_dynamic = options.contains(&IPSET_ATTR_TIMEOUT);
    if is_dynamic || machine.filled_ipsets.borrow().contains(&index) {
        machine.require_visitors()?;
    }
    let mut set = Set { name: name.into(), is_dynamic, ..Set::default() };
    machine.dump(&request(IPSET_CMD_LIST, &by_name), |message| {
        parse(&mut set, message).map(|()| until_full(set.elements.len()))
    })?;
    require_whole(name, set.elements.len())?;
    Ok(set)
}

/// The kinds of the attributes in a set's header.
fn options(body: &[u8]) -> Probed<Vec<u16>> {
    wire::split(body)?.1.nested(IPSET_ATTR_DATA)?.iter().map(|option| Ok(option?.0)).collect()
}

/// Adds one message of a listing to `set`.
pub fn parse(set: &mut Set, body: &[u8]) -> Probed<()> {
    let attributes = wire::split(body)?.1;
    if let Some(kind) = attributes.string(IPSET_ATTR_TYPENAME)? {
        set.kind = kind.into();
    }
    for item in attributes.nested(IPSET_ATTR_ADT)?.iter() {
        set.elements.push(element(&set.kind, Attributes(item?.1))?);
    }
    Ok(())
}

/// A `port` becomes two parts of the key: the protocol and the port.
fn element(kind: &[u8], data: Attributes) -> Probed<Element> {
    let mut bounds = [Vec::new(), Vec::new()];
    let mut addresses = ADDRESSES.into_iter();
    let mut add = |span: Span, length: usize| {
        for (bound, value) in bounds.iter_mut().zip([span.first, span.last]) {
            bound.extend(value.to_be_bytes().iter().take(length.next_multiple_of(4)));
        }
    };
    for dimension in ipset_dimensions(kind) {
        match dimension {
            b"ip" | b"net" => {
                let (address, bits) = addresses.next().ok_or(MALFORMED)?;
                let (_, address) = data.nested(address)?.iter().next().ok_or(MALFORMED)??;
                let bits = data.array(bits)?.map_or(8 * address.len() as u32, |[bits]| bits.into());
                add(Span::around(number(address), bits), address.len());
            }
            b"port" => {
                add(Span::of(data.get(IPSET_ATTR_PROTO)?.unwrap_or_default()), 1);
                add(Span::of(data.get(IPSET_ATTR_PORT)?.ok_or(MALFORMED)?), 2);
            }
            _ => {}
        }
    }
    let [first, last] = bounds.map(Box::from);
    let is_excluded = data.be32(IPSET_ATTR_CADT_FLAGS)?.unwrap_or(0) & IPSET_FLAG_NOMATCH != 0;
    Ok(Element { first, last, data: None, is_excluded })
}
