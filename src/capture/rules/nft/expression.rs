//! What an nf_tables register holds, and tests of that.

use crate::netfilter::Probed;
use crate::netfilter::netlink::Attributes;
use crate::ruleset::{Field, Span, Test, Value, number, to_word};

const NFTA_DATA_VALUE: u16 = 1;

/// What a register holds.
#[derive(Clone)]
pub struct Loaded {
    pub value: Value,
    pub length: usize,
    /// iptables-nft never loads it.
    pub is_unusual: bool,
}

/// The bytes in an attribute of the type `nft_data`.
pub fn value_of(data: Attributes<'_>, attribute: u16) -> Probed<Option<&[u8]>> {
    data.nested(attribute)?.get(NFTA_DATA_VALUE)
}

impl Loaded {
    pub fn new(value: Value, length: usize) -> Self {
        Self { value, length, is_unusual: false }
    }

    pub fn field(field: Field, length: usize) -> Self {
        Self::new(Value::Field(field), length)
    }

    pub fn unknown(name: impl Into<Box<str>>) -> Self {
        Self::new(Value::Unknown(name.into()), 4)
    }

    pub fn constant(bytes: &[u8]) -> Self {
        Self::new(Value::constant(number(bytes)), bytes.len())
    }

    /// A load balancer's number, which is modelled only if it counts from 0.
    pub fn balancer_choice(offset: Option<u32>) -> Self {
        if offset > Some(0) {
            Self::unknown("numgen")
        } else {
            Self::field(Field::BalancerChoice, 4)
        }
    }

    pub fn unusual(self) -> Self {
        Self { is_unusual: true, ..self }
    }
}

pub fn within(value: Value, span: Span) -> Test {
    match value {
        Value::Field(field) => Test::Is(field, span),
        Value::Unknown(name) => Test::Unknown(name),
        value => Test::Among(value.into(), [span].into()),
    }
}

/// The test that `value` begins with `bytes`, in the form that the same xtables match would have.
pub fn equals(value: Value, bytes: &[u8]) -> Test {
    let (field, mask) = match &value {
        Value::Field(field) => (*field, !Span::around(0, 8 * bytes.len() as u32).last),
        Value::Bitwise { value: inner, mask, xor } if *xor == [0; 16] => match **inner {
            Value::Field(field) => (field, number(&mask[..bytes.len().min(16)])),
            _ => return within(value, Span::of(bytes)),
        },
        _ => return within(value, Span::of(bytes)),
    };
    match field {
        Field::Mark | Field::CtMark | Field::CtState | Field::CtStatus => {
            Test::Bits { field, mask: to_word(mask), value: to_word(number(bytes)) }
        }
        _ => Test::masked(field, number(bytes), mask),
    }
}
