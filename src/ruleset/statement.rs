//! The matches and actions that a rule is made of, in one form for iptables and nftables.

use super::{End, Field, Test, from_word};

/// Something that is computed from a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Field(Field),
    Constant([u8; 16]),
    /// `(value & mask) ^ xor`.
    Bitwise {
        value: Box<Value>,
        mask: [u8; 16],
        xor: [u8; 16],
    },
    Xor(Box<[Value; 2]>),
    /// The first so many bytes, in reverse order.
    Swapped(Box<Value>, usize),
    /// What a map gives, from this byte on.
    Mapped(Box<Lookup>, usize),
    /// The name of something that is not modelled.
    Unknown(Box<str>),
}

/// A search in a set or map of the rule's table, for a concatenation of values and their lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub set: Box<[u8]>,
    pub keys: Vec<(Value, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NatKind {
    Dnat,
    Redirect,
    Snat,
    Masquerade,
}

/// Of a range of addresses, only the first is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nat {
    pub kind: NatKind,
    pub address: Option<Value>,
    pub port: Option<Value>,
    /// The end of the range that begins with `port`.
    pub last_port: Option<u16>,
    /// The port that is translated to `port`, if one range is shifted onto another.
    pub base_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    /// The rest of the rule applies only if the test passes.
    If(Test),
    Unless(Test),
    /// Sets the packet's mark or the connection's.
    Set(Field, Box<Value>),
    Untrack,
    Nat(Box<Nat>),
    /// It adds to a set or deletes from it. An ipset is given by the bytes of its index.
    Update(Box<[u8]>),
    /// A verdict map.
    Dispatch(Box<Lookup>),
    /// The name of an action that changes nothing that is modelled, such as `LOG`. If the rule's
    /// verdict is unknown, the name of the action that makes it so.
    Other(Box<str>),
}

impl NatKind {
    /// The end of the connection that it translates.
    pub fn end(self) -> End {
        if matches!(self, Self::Dnat | Self::Redirect) { End::Destination } else { End::Source }
    }
}

impl Value {
    pub fn constant(value: u128) -> Self {
        Self::Constant(value.to_be_bytes())
    }

    /// The field that it is computed from, if there is just one.
    pub fn field(&self) -> Option<Field> {
        match self {
            Self::Field(field) => Some(*field),
            Self::Bitwise { value, .. } | Self::Swapped(value, _) => value.field(),
            _ => None,
        }
    }

    pub fn bitwise(self, mask: u128, xor: u128) -> Self {
        Self::Bitwise { value: self.into(), mask: mask.to_be_bytes(), xor: xor.to_be_bytes() }
    }

    /// `(field & mask) ^ xor`, for a field in host byte order.
    pub fn bits(field: Field, mask: u32, xor: u32) -> Self {
        Self::Field(field).bitwise(from_word(mask), from_word(xor))
    }
}

impl Statement {
    /// Its test, and whether that is negated.
    pub fn test(&self) -> Option<(&Test, bool)> {
        match self {
            Self::If(test) => Some((test, false)),
            Self::Unless(test) => Some((test, true)),
            _ => None,
        }
    }

    /// A match on flags of which any one is enough.
    pub fn any_bit(field: Field, mask: u32, is_negated: bool) -> Self {
        Test::Bits { field, mask, value: 0 }.negated_if(!is_negated)
    }
}
