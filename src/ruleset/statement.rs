//! The matches and actions that a rule is made of, in one form for iptables and nftables.

use super::{End, Field, Recent, Test, from_word};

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
    /// iptables' NETMAP, which translates whichever end its hook can.
    Netmap,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nat {
    pub kind: NatKind,
    pub address: Option<Value>,
    /// The end of the range that begins with `address`.
    pub last_address: Option<Value>,
    /// An address keeps its place in its network, and only the prefix is replaced.
    pub keeps_host_bits: bool,
    pub port: Option<Value>,
    /// The end of the range that begins with `port`.
    pub last_port: Option<u16>,
    /// The port that is translated to `port`, if one range is shifted onto another.
    pub base_port: Option<u16>,
}

/// Hands a packet to a proxy's socket, and leaves its addresses as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tproxy {
    /// 0 stands for the packet's own port.
    pub port: u16,
    /// iptables' target also sets the mark to `(mark & !mask) ^ value`, and accepts the packet.
    pub is_target: bool,
    pub mark_value: u32,
    pub mark_mask: u32,
}

/// Hands a packet to the program that reads one of some numbered queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub first: u16,
    pub count: u16,
    /// A packet for a queue that nothing reads is accepted, and not dropped.
    pub has_bypass: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    /// The rest of the rule applies only if the test passes.
    If(Test),
    Unless(Test),
    /// Sets the packet's mark, type of service or TTL, or the connection's mark.
    Set(Field, Box<Value>),
    Untrack,
    /// Has conntrack look for the packet's connection in this zone alone.
    Zone(u16),
    Nat(Box<Nat>),
    /// It adds to a set or deletes from it. An ipset is given by the bytes of its index.
    Update(Box<[u8]>),
    /// What a `recent` match does to its list.
    Remember(Box<Recent>),
    Tproxy(Tproxy),
    /// Its rule's verdict is unknown.
    Queue(Queue),
    /// A verdict map.
    Dispatch(Box<Lookup>),
    /// The name of an action that changes nothing that is modelled, such as `LOG`. If the rule's
    /// verdict is unknown, the name of the action that makes it so.
    Other(Box<str>),
}

impl NatKind {
    /// The end of the connection that it translates, unless that depends on the hook.
    pub fn end(self) -> Option<End> {
        match self {
            Self::Dnat | Self::Redirect => Some(End::Destination),
            Self::Snat | Self::Masquerade => Some(End::Source),
            Self::Netmap => None,
        }
    }
}

impl Tproxy {
    /// The port that gets a packet for `destination_port`.
    pub fn port_for(self, destination_port: u16) -> u16 {
        if self.port == 0 { destination_port } else { self.port }
    }
}

impl Queue {
    pub fn includes(self, number: u16) -> bool {
        number.wrapping_sub(self.first) < self.count.max(1)
    }
}

impl Lookup {
    pub fn choices(&self) -> Option<u16> {
        self.keys.iter().find_map(|(key, _)| key.choices())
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

    /// How many values it is made of, itself included.
    pub fn size(&self) -> usize {
        1 + match self {
            Self::Bitwise { value, .. } | Self::Swapped(value, _) => value.size(),
            Self::Xor(both) => both.iter().map(Self::size).sum(),
            Self::Mapped(lookup, _) => lookup.keys.iter().map(|(key, _)| key.size()).sum(),
            _ => 0,
        }
    }

    /// Among how many endpoints it chooses, if it depends on a load balancer's choice.
    pub fn choices(&self) -> Option<u16> {
        match (self, self.field()) {
            (Self::Mapped(lookup, _), _) => lookup.choices(),
            (_, Some(Field::BalancerChoice(count))) => Some(count),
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

    /// In a nat chain, the number of ways in which a load balancer may take it.
    pub fn choices(&self) -> Option<u16> {
        match self {
            Self::If(test) | Self::Unless(test) => test.choices(),
            Self::Dispatch(lookup) => lookup.choices(),
            Self::Nat(nat) => nat.address.iter().chain(&nat.port).find_map(Value::choices),
            Self::Set(_, value) => value.choices(),
            _ => None,
        }
    }

    /// The set or map that it searches.
    pub fn lookup(&self) -> Option<&Lookup> {
        let value = match self {
            Self::If(Test::InSet(lookup)) | Self::Unless(Test::InSet(lookup)) => {
                return Some(lookup);
            }
            Self::Dispatch(lookup) => return Some(lookup),
            Self::Nat(nat) => nat.address.as_ref().or(nat.port.as_ref())?,
            Self::Set(_, value) => value,
            _ => return None,
        };
        if let Value::Mapped(lookup, _) = value { Some(lookup) } else { None }
    }

    /// A match on flags of which any one is enough.
    pub fn any_bit(field: Field, mask: u32, is_negated: bool) -> Self {
        Test::Bits { field, mask, value: 0 }.negated_if(!is_negated)
    }
}
