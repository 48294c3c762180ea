//! The matches and actions that a rule is made of, in one form for iptables and nftables.

use super::{End, Field, Span, from_word};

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    /// The commonest test, which needs no allocation.
    Is(Field, Span),
    /// The field's first four bytes, in host byte order, equal `value` under `mask`.
    Bits {
        field: Field,
        mask: u32,
        value: u32,
    },
    /// The value lies in one of the spans.
    Among(Box<Value>, Box<[Span]>),
    Either(Box<[Test; 2]>),
    InSet(Box<Lookup>),
    /// Bit N of `sources` says that dimension N, counted from 1, takes the packet's source.
    InIpset {
        index: u16,
        dimensions: u8,
        sources: u8,
    },
    /// The `statistic` match.
    Chance,
    /// The name of a match on an IPv6 extension header, which ordinary packets lack.
    Never(Box<str>),
    /// The name of a match that is not modelled.
    Unknown(Box<str>),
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

impl Test {
    /// The test that `field` begins with `bytes`.
    pub fn is(field: Field, bytes: &[u8]) -> Self {
        Self::Is(field, Span::of(bytes))
    }

    /// The test that `value` gives `wanted` under `mask`.
    pub fn masked(field: Field, wanted: u128, mask: u128) -> Self {
        let bits = mask.leading_ones();
        if bits == mask.count_ones() && wanted & !mask == 0 {
            return Self::Is(field, Span::around(wanted, bits));
        }
        Self::Among(Value::Field(field).bitwise(mask, 0).into(), [Span::around(wanted, 128)].into())
    }

    pub fn among(field: Field, spans: impl IntoIterator<Item = Span>) -> Self {
        Self::Among(Value::Field(field).into(), spans.into_iter().collect())
    }

    /// The values of `field` that pass. Empty if it is a test of something else.
    pub fn spans(&self, field: Field) -> &[Span] {
        match self {
            Self::Is(own, span) if *own == field => std::slice::from_ref(span),
            Self::Among(value, spans) if **value == Value::Field(field) => spans,
            _ => &[],
        }
    }

    /// Whether its outcome can depend on a field that `is_wanted`.
    pub fn reads(&self, is_wanted: &dyn Fn(Field) -> bool) -> bool {
        let reads = |value: &Value| value.field().is_some_and(is_wanted);
        match self {
            Self::Is(field, _) | Self::Bits { field, .. } => is_wanted(*field),
            Self::Among(value, _) => reads(value),
            Self::Either(tests) => tests.iter().any(|test| test.reads(is_wanted)),
            Self::InSet(lookup) => lookup.keys.iter().any(|(key, _)| reads(key)),
            Self::InIpset { .. } => is_wanted(Field::Source) || is_wanted(Field::Destination),
            Self::Chance | Self::Never(_) | Self::Unknown(_) => false,
        }
    }

    pub fn negated_if(self, is_negated: bool) -> Statement {
        if is_negated { Statement::Unless(self) } else { Statement::If(self) }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::snapshot::number;

    #[test]
    fn only_a_prefix_mask_makes_a_span() {
        let masked = |value: &[u8], mask: &[u8]| {
            Test::masked(Field::Source, number(value), number(mask)).spans(Field::Source).to_vec()
        };
        assert_eq!(masked(&[10, 1], &[255, 254]), [], "a bit outside the mask can never match");
        assert_eq!(masked(&[10, 0, 0, 1], &[255, 0, 0, 255]), []);
        assert_eq!(masked(&[10, 2], &[255, 254]), [Span::around(number(&[10, 3, 9]), 15)]);
        assert_eq!(masked(&[0; 4], &[0; 4]), [Span::ALL]);
    }
}
