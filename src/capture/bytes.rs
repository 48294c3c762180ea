//! Numbers in the host's byte order.

use crate::model::bytes_at;
use crate::netfilter::Probed;
use crate::netfilter::netlink::Attributes;

pub fn word(data: &[u8], offset: usize) -> Option<u32> {
    bytes_at(data, offset).map(u32::from_ne_bytes)
}

pub fn half_word(data: &[u8], offset: usize) -> Option<u16> {
    bytes_at(data, offset).map(u16::from_ne_bytes)
}

/// The 32-bit value of a netlink attribute.
pub fn native(attributes: Attributes, kind: u16) -> Probed<Option<u32>> {
    Ok(attributes.array(kind)?.map(u32::from_ne_bytes))
}
