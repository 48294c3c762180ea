//! A packet of which only some things are known, and whether it meets a rule's conditions.

use crate::doctor::snapshot::condition::{Condition, Field, Span, Test, state};
use crate::doctor::snapshot::interfaces::Interface;
use crate::model::tables::Family;

/// Ordered so that the least of several answers is the answer for all of them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    Maybe,
    Yes,
}

/// The values that a field may have: spans in order, none overlapping.
#[derive(Clone)]
pub struct Values(Vec<Span>);

impl Values {
    /// With no span at all, the field may have any value.
    pub fn new(mut spans: Vec<Span>) -> Self {
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let overlaps = next.first <= kept.last;
            if overlaps {
                kept.last = kept.last.max(next.last);
            }
            overlaps
        });
        Self(if spans.is_empty() { vec![Span::ALL] } else { spans })
    }

    /// Every value outside `spans`.
    pub fn except(spans: Vec<Span>) -> Self {
        let (mut gaps, mut next) = (Vec::new(), Some(0));
        for span in Self::new(spans).0 {
            let first = next.filter(|&first| first < span.first);
            gaps.extend(first.map(|first| Span { first, last: span.first - 1 }));
            next = span.last.checked_add(1);
        }
        gaps.extend(next.map(|first| Span { first, last: u128::MAX }));
        Self::new(gaps)
    }
}

/// Whether a field with these values lies in `wanted`. Against one span, which is all that iptables
/// has, it takes the logarithm of their number.
fn is_within(values: &[Span], wanted: &[Span]) -> Match {
    let is_covered =
        |part: &Span| wanted.iter().any(|span| span.first <= part.first && part.last <= span.last);
    let overlaps = |span: &Span| {
        let nearest = values.get(values.partition_point(|value| value.last < span.first));
        nearest.is_some_and(|value| value.first <= span.last)
    };
    let hull = Span { first: values[0].first, last: values[values.len() - 1].last };
    if is_covered(&hull) || wanted.len() > 1 && values.iter().all(is_covered) {
        Match::Yes
    } else if wanted.iter().any(overlaps) {
        Match::Maybe
    } else {
        Match::No
    }
}

/// One end of a connection: some interfaces, and the addresses behind them.
#[derive(Clone)]
pub struct Side {
    names: Values,
    indexes: Values,
    pub addresses: Values,
}

impl Side {
    pub fn new(interfaces: &[&Interface], family: Family) -> Self {
        let mut spans = [const { Vec::new() }; 3];
        for interface in interfaces {
            spans[0].push(Span::name(&interface.name));
            spans[1].push(Span::of(&interface.index.to_ne_bytes()));
            spans[2].extend(interface.routes(family).map(|route| route.destination));
        }
        let [names, indexes, addresses] = spans.map(Values::new);
        Self { names, indexes, addresses }
    }

    /// An interface that does not exist yet, with any address behind it.
    pub fn named(name: &[u8]) -> Self {
        Self {
            names: Values(vec![Span::name(name)]),
            indexes: Values(vec![Span::of(&[0; 4])]),
            addresses: Values(vec![Span::ALL]),
        }
    }

    /// One that no rule can name, since no interface has a slash in its name.
    pub fn unnamed() -> Self {
        Self::named(b"/")
    }
}

/// The first packet of a direct connection, which no DNAT has touched, or the reply to that packet.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub family: Family,
    pub from: &'a Side,
    pub to: &'a Side,
    pub protocol: u8,
    pub is_reply: bool,
}

/// What other rules may have done to a packet before a rule sees it.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The bits of its mark that may be set.
    pub marks: u32,
    pub may_be_untracked: bool,
}

impl<'a> Packet<'a> {
    /// A first packet for TCP and one for UDP. ICMP is left out, since ufw lets a ping through
    /// where it drops every connection.
    pub fn requests(family: Family, from: &'a Side, to: &'a Side) -> [Self; 2] {
        [libc::IPPROTO_TCP, libc::IPPROTO_UDP].map(|protocol| Self {
            family,
            from,
            to,
            protocol: protocol as u8,
            is_reply: false,
        })
    }

    pub fn reply(self) -> Self {
        Self { from: self.to, to: self.from, is_reply: true, ..self }
    }

    pub fn meets(&self, condition: &Condition, history: History) -> Match {
        let known = |is_met| if is_met { Match::Yes } else { Match::No };
        let answer = match condition.test {
            Test::Within(field, ref wanted) => match field {
                Field::Input => is_within(&self.from.names.0, wanted),
                Field::Output => is_within(&self.to.names.0, wanted),
                Field::InputIndex => is_within(&self.from.indexes.0, wanted),
                Field::OutputIndex => is_within(&self.to.indexes.0, wanted),
                Field::Source => is_within(&self.from.addresses.0, wanted),
                Field::Destination => is_within(&self.to.addresses.0, wanted),
                Field::Family => is_within(&[Span::of(&[self.family.number()])], wanted),
                Field::Protocol => is_within(&[Span::of(&[self.protocol])], wanted),
            },
            Test::State(states) => {
                let tracked =
                    states & if self.is_reply { state::ESTABLISHED } else { state::NEW } != 0;
                let untracked = states & state::UNTRACKED != 0;
                if history.may_be_untracked && tracked != untracked {
                    Match::Maybe
                } else {
                    known(tracked)
                }
            }
            Test::Mark { mask, value } if value & !(mask & history.marks) != 0 => Match::No,
            Test::Mark { mask, .. } if mask & history.marks == 0 => Match::Yes,
            Test::Dnat => Match::No,
            Test::Mark { .. } | Test::Unknown => Match::Maybe,
        };
        match answer {
            Match::Yes | Match::No if condition.is_negated => known(answer == Match::No),
            _ => answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spans() -> impl Strategy<Value = Vec<Span>> {
        let span =
            (0..30_u128, 0..6_u128).prop_map(|(first, more)| Span { first, last: first + more });
        prop::collection::vec(span, 1..5)
    }

    fn holds(spans: &[Span], value: u128) -> bool {
        spans.iter().any(|span| (span.first..=span.last).contains(&value))
    }

    proptest! {
        #[test]
        fn a_certain_answer_holds_for_every_value(own in spans(), wanted in spans()) {
            let mut values = (0..40).filter(|&value| holds(&own, value));
            match is_within(&Values::new(own.clone()).0, &wanted) {
                Match::Yes => prop_assert!(values.all(|value| holds(&wanted, value))),
                Match::No => prop_assert!(!values.any(|value| holds(&wanted, value))),
                Match::Maybe => prop_assert!(values.any(|value| holds(&wanted, value))),
            }
        }

        #[test]
        fn except_leaves_exactly_the_other_values(own in spans()) {
            let others = Values::except(own.clone()).0;
            prop_assert!((0..40).all(|value| holds(&own, value) != holds(&others, value)));
        }
    }
}
