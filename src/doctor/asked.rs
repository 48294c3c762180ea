//! What a rule asks a packet's fields to hold, by its own tests and by the sets that it searches.

use std::rc::Rc;

use crate::model::Family;
use crate::ruleset::{Field, Place, Rule, Set, Span, Statement, Test, Value, ipset_dimensions};
use crate::walk::Walker;

/// Each part of a set's key is padded to this many bytes.
const PART_ALIGNMENT: usize = 4;

/// One part of a set's key.
pub struct Part {
    /// What the rule looks up there, if it is a field as it stands.
    pub field: Option<Field>,
    pub offset: usize,
    pub length: usize,
}

impl Part {
    /// What each of the set's elements has in this part.
    pub fn spans<'s>(&'s self, set: &'s Set) -> impl Iterator<Item = Span> + 's {
        let range = self.offset..self.offset + self.length;
        set.elements.iter().filter_map(move |element| {
            Some(Span::between(element.first.get(range.clone())?, element.last.get(range.clone())?))
        })
    }
}

/// The set that a statement searches, and the parts of its key. A set that cannot be read is left out:
/// a walk that depends on it is `unknown`, and gives the reason.
pub fn searched(
    walker: &Walker,
    place: Place,
    statement: &Statement,
) -> Option<(Rc<Set>, Vec<Part>)> {
    let mut parts = Vec::new();
    let mut offset = 0;
    let mut add = |field, length: usize| {
        parts.push(Part { field, offset, length });
        offset += length.next_multiple_of(PART_ALIGNMENT);
    };
    if let Some(lookup) = statement.lookup() {
        for (key, length) in &lookup.keys {
            add(if let Value::Field(field) = key { Some(*field) } else { None }, *length);
        }
        return Some((walker.deferred.set(place.table, &lookup.set).ok()?, parts));
    }
    let (&Test::InIpset { index, sources, .. }, _) = statement.test()? else { return None };
    let set = walker.deferred.ipset(index).ok()?;
    let address_length = if place.table.family == Family::Ip6.number() { 16 } else { 4 };
    for (dimension, bit) in ipset_dimensions(&set.kind).zip(1..u8::BITS) {
        let is_source = sources & 1 << bit != 0;
        match dimension {
            b"ip" | b"net" if is_source => add(Some(Field::Source), address_length),
            b"ip" | b"net" => add(Some(Field::Destination), address_length),
            b"port" => {
                add(Some(Field::Protocol), 1);
                add(Some(if is_source { Field::SourcePort } else { Field::DestinationPort }), 2);
            }
            _ => break,
        }
    }
    Some((set, parts))
}

/// The values that a rule asks `field` to have. Of each set, the first `most`.
pub fn values(walker: &Walker, place: Place, rule: &Rule, field: Field, most: usize) -> Vec<Span> {
    let mut spans = rule.asks(field).to_vec();
    let tests = rule.statements.iter().filter(|statement| statement.test().is_some());
    for (set, parts) in tests.filter_map(|statement| searched(walker, place, statement)) {
        for part in parts.iter().filter(|part| part.field == Some(field)) {
            spans.extend(part.spans(&set).take(most));
        }
    }
    spans
}
