//! The values of a packet's fields, and ranges of them.
//!
//! A value is the field's bytes, as the kernel holds them, at the top of a `u128`. So an address
//! prefix and an interface pattern such as `cali+` are the same thing: all the values that begin
//! with certain bits.

use std::net::IpAddr;

use crate::model::{Family, until_nul};

/// A range of values, both ends included. It is packed because most rules hold several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(8))]
pub struct Span {
    pub first: u128,
    pub last: u128,
}

/// The value that begins with `bytes`.
pub fn number(bytes: &[u8]) -> u128 {
    let mut padded = [0; 16];
    let length = bytes.len().min(padded.len());
    padded[..length].copy_from_slice(&bytes[..length]);
    u128::from_be_bytes(padded)
}

pub fn from_byte(byte: impl Into<u8>) -> u128 {
    number(&[byte.into()])
}

pub fn to_byte(value: u128) -> u8 {
    value.to_be_bytes()[0]
}

/// The value of a field that is in host byte order, such as a mark.
pub fn from_word(word: u32) -> u128 {
    u128::from(word.to_be()) << 96
}

pub fn to_word(value: u128) -> u32 {
    u32::from_be((value >> 96) as u32)
}

pub fn from_port(port: u16) -> u128 {
    u128::from(port) << 112
}

pub fn to_port(value: u128) -> u16 {
    (value >> 112) as u16
}

pub fn from_address(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub fn to_address(family: Family, value: u128) -> IpAddr {
    match family {
        Family::Ip => IpAddr::V4(((value >> 96) as u32).into()),
        Family::Ip6 => IpAddr::V6(value.into()),
    }
}

/// An address of the family that its length shows.
pub fn address(bytes: &[u8]) -> IpAddr {
    to_address(if bytes.len() == 4 { Family::Ip } else { Family::Ip6 }, number(bytes))
}

/// What to add to an address's value to get that of the next address.
pub fn address_step(family: Family) -> u128 {
    if family == Family::Ip { 1 << 96 } else { 1 }
}

pub fn family_of(address: IpAddr) -> Family {
    if address.is_ipv4() { Family::Ip } else { Family::Ip6 }
}

impl Span {
    pub const ALL: Self = Self { first: 0, last: u128::MAX };

    /// The values that begin with the first `bits` of `value`.
    pub fn around(value: u128, bits: u32) -> Self {
        let free = u128::MAX.checked_shr(bits).unwrap_or(0);
        Self { first: value & !free, last: value | free }
    }

    /// The values that begin with `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::around(number(bytes), 8 * bytes.len() as u32)
    }

    pub fn host(address: IpAddr) -> Self {
        Self::around(from_address(address), if address.is_ipv4() { 32 } else { 128 })
    }

    pub fn between(first: &[u8], last: &[u8]) -> Self {
        Self { first: number(first), last: Self::of(last).last }
    }

    pub fn ports(first: u16, last: u16) -> Self {
        Self::between(&first.to_be_bytes(), &last.to_be_bytes())
    }

    pub fn contains(self, value: u128) -> bool {
        self.first <= value && value <= self.last
    }

    pub fn has(self, address: IpAddr) -> bool {
        self.contains(from_address(address))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// An address that is neither a network's own nor its router's.
    pub fn middle(self, family: Family) -> IpAddr {
        to_address(family, self.first + self.last.saturating_sub(self.first) / 2)
    }

    /// How many leading bits all of its values share.
    pub fn bits(self) -> u32 {
        (self.first ^ self.last).leading_zeros()
    }

    /// Such as `10.0.0.0/8`.
    pub fn to_prefix(self, family: Family) -> String {
        format!("{}/{}", to_address(family, self.first), self.bits())
    }

    /// As an interface in iptables' notation, where a final `+` is a wildcard.
    pub fn to_pattern(self) -> Vec<u8> {
        let mut name = until_nul(&self.first.to_be_bytes()).to_vec();
        if self.last.to_be_bytes().get(name.len()).is_some_and(|&next| next != 0) {
            name.push(b'+');
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_without_its_nul_is_a_wildcard() {
        assert_eq!(Span::of(b"cali").to_pattern(), b"cali+");
        assert_eq!(Span::of(b"cni0\0").to_pattern(), b"cni0");
        assert_eq!(Span::of(b"fifteen-letters\0").to_pattern(), b"fifteen-letters");
    }
}
