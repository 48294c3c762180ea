//! Netlink framing: messages and attributes, to and from bytes.

use std::iter;

use crate::model::{bytes_at, until_nul};
use crate::netfilter::{ProbeError, Probed};

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// An attribute's type, without the flags for nesting and byte order.
const TYPE_MASK: u16 = 0x3fff;

pub const MALFORMED: ProbeError = ProbeError::MalformedMessage;

#[derive(Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub body: &'a [u8],
}

impl Message<'_> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let length = (MESSAGE_HEADER + self.body.len()) as u32;
        let header: [&[u8]; 5] = [
            &length.to_ne_bytes(),
            &self.kind.to_ne_bytes(),
            &self.flags.to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &[0; 4], // The kernel knows the sender's port.
        ];
        [&header.concat(), self.body].concat()
    }
}

/// The messages in one datagram.
pub fn messages(datagram: &[u8]) -> impl Iterator<Item = Probed<Message<'_>>> {
    let length = |bytes: &[u8]| Some(u32::from_ne_bytes(bytes_at(bytes, 0)?) as usize);
    records(datagram, MESSAGE_HEADER, length).map(|record| {
        let (header, body) = record?;
        Ok(Message {
            kind: u16::from_ne_bytes([header[4], header[5]]),
            flags: u16::from_ne_bytes([header[6], header[7]]),
            sequence: u32::from_ne_bytes([header[8], header[9], header[10], header[11]]),
            body,
        })
    })
}

/// Splits `bytes` into records of a header and a body, each aligned to four bytes. A length that
/// does not fit gives one error and ends the walk.
fn records(
    mut bytes: &[u8],
    header: usize,
    length: fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = Probed<(&[u8], &[u8])>> {
    iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
        let length = length(rest).filter(|length| (header..=rest.len()).contains(length));
        let Some(length) = length else { return Some(Err(MALFORMED)) };
        bytes = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(Ok(rest[..length].split_at(header)))
    })
}

/// A run of attributes. Those that nobody asks for are passed over.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// Each attribute's type and value.
    pub fn iter(self) -> impl Iterator<Item = Probed<(u16, &'a [u8])>> {
        let length = |bytes: &[u8]| Some(u16::from_ne_bytes(bytes_at(bytes, 0)?).into());
        records(self.0, ATTRIBUTE_HEADER, length).map(|record| {
            let (header, value) = record?;
            Ok((u16::from_ne_bytes([header[2], header[3]]) & TYPE_MASK, value))
        })
    }

    pub fn get(self, wanted: u16) -> Probed<Option<&'a [u8]>> {
        for attribute in self.iter() {
            let (kind, value) = attribute?;
            if kind == wanted {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// The attributes inside one, or none if it is absent.
    pub fn nested(self, wanted: u16) -> Probed<Self> {
        Ok(Self(self.get(wanted)?.unwrap_or_default()))
    }

    pub fn string(self, wanted: u16) -> Probed<Option<&'a [u8]>> {
        Ok(self.get(wanted)?.map(until_nul))
    }

    /// A value of exactly `N` bytes.
    pub fn array<const N: usize>(self, wanted: u16) -> Probed<Option<[u8; N]>> {
        self.get(wanted)?.map(|value| value.try_into().map_err(|_| MALFORMED)).transpose()
    }

    /// A number in network byte order, as nf_tables sends them.
    pub fn be32(self, wanted: u16) -> Probed<Option<u32>> {
        Ok(self.array(wanted)?.map(u32::from_be_bytes))
    }
}

/// Appends an attribute.
pub fn push(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend(((ATTRIBUTE_HEADER + value.len()) as u16).to_ne_bytes());
    body.extend(kind.to_ne_bytes());
    body.extend(value);
    body.resize(body.len().next_multiple_of(4), 0);
}

pub fn push_string(body: &mut Vec<u8>, kind: u16, text: &[u8]) {
    push(body, kind, &[text, b"\0"].concat());
}
