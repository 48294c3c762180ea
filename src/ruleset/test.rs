//! The tests that a rule makes of a packet, and how iptables and nft write them.

use super::{
    End, Field, Lookup, NO_OWNER, Printer, Span, Statement, Value, field, number, to_byte,
};
use crate::model::Family;
use crate::model::text::printable;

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
    /// A packet that has no entry in conntrack is not tested, and gives `otherwise`.
    IfTracked {
        test: Box<Test>,
        otherwise: bool,
    },
    InSet(Box<Lookup>),
    /// Bit N of `sources` says that dimension N, counted from 1, takes the packet's source.
    InIpset {
        index: u16,
        dimensions: u8,
        sources: u8,
    },
    /// The `statistic` match.
    Chance,
    /// Whether a list of the `recent` match has enough hits for an address.
    Recent(Box<Recent>),
    /// A limit on a rate, on open connections or on bytes, whose state is not read. It passes either
    /// over the limit or under it.
    Rate {
        name: &'static str,
        passes_over: bool,
        /// Each source has a limit of its own, or the limit is far above ordinary traffic.
        is_for_floods: bool,
    },
    /// The name of a match on an IPv6 extension header, which ordinary packets lack.
    Never(Box<str>),
    /// The name of a match that is not modelled.
    Unknown(Box<str>),
}

/// The options of a `recent` match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recent {
    pub list: Box<[u8]>,
    /// Which address is looked up, and under which mask.
    pub end: End,
    pub mask: u128,
    /// Only hits from the last so many seconds count. With 0, all do.
    pub seconds: u32,
    pub hit_count: u32,
    pub action: RecentAction,
    /// `--rttl`: the hits count only if their packets had this one's TTL.
    pub compares_ttl: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecentAction {
    Check,
    Set,
    Update,
    Remove,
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

    /// A limit that all packets share. `per_second` is its rate, if it counts packets.
    pub fn shared_limit(
        name: &'static str,
        passes_over: bool,
        per_second: Option<u64>,
    ) -> Statement {
        const FLOOD: u64 = 10;
        Statement::If(Self::Rate { name, passes_over, is_for_floods: per_second >= Some(FLOOD) })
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
            Self::IfTracked { test, .. } => test.reads(is_wanted),
            Self::InSet(lookup) => lookup.keys.iter().any(|(key, _)| reads(key)),
            Self::InIpset { .. } => is_wanted(Field::Source) || is_wanted(Field::Destination),
            Self::Recent(_) | Self::Rate { .. } => false,
            Self::Chance | Self::Never(_) | Self::Unknown(_) => false,
        }
    }

    /// In a nat chain, the number of ways in which a load balancer may take it.
    pub fn choices(&self) -> Option<u16> {
        match self {
            Self::Chance => Some(2),
            Self::Is(Field::BalancerChoice(count), _) => Some(*count),
            Self::Among(value, _) => value.choices(),
            Self::InSet(lookup) => lookup.choices(),
            _ => None,
        }
    }

    /// The test that a packet has no socket, for `-m owner`.
    pub fn has_no_owner() -> Self {
        Self::is(Field::Owner, &NO_OWNER.to_be_bytes())
    }

    pub fn negated_if(self, is_negated: bool) -> Statement {
        if is_negated { Statement::Unless(self) } else { Statement::If(self) }
    }
}

impl Printer<'_> {
    pub(super) fn test(&self, test: &Test, is_negated: bool) -> String {
        let not = if is_negated { self.either("! ", "!= ") } else { "" };
        let operator = if is_negated { "!=" } else { "==" };
        let compare = |field, values: &str| self.compare(field, not, values);
        match *test {
            _ if *test == Test::has_no_owner() => {
                format!("-m owner {}--socket-exists", if is_negated { "" } else { "! " })
            }
            Test::Is(field @ (Field::HasBridgePort(_) | Field::ReversePath { .. }), span) => {
                compare(field, self.either("", &self.span(field, span)))
            }
            Test::Is(Field::Ttl, span) if self.place.is_iptables() => self.ttl(not, span),
            Test::Is(field, span) => compare(field, &self.span(field, span)),
            Test::Bits {
                field: field @ (Field::Mark | Field::CtMark | Field::Group(_)),
                mask,
                value,
            } => match mask {
                u32::MAX => compare(field, &format!("{value:#x}")),
                _ if self.place.is_iptables() => compare(field, &format!("{value:#x}/{mask:#x}")),
                _ => format!("{} & {mask:#x} {operator} {value:#x}", self.expression(field)),
            },
            Test::Bits { field, mask, value: 0 } => {
                self.compare(field, if is_negated { "" } else { "! " }, &self.flags(field, mask))
            }
            Test::Bits { field, value, .. } => compare(field, &self.flags(field, value)),
            Test::Among(ref value, ref spans) => {
                let field = value.field().unwrap_or(Field::Mark);
                let list = Vec::from_iter(spans.iter().map(|&one| self.span(field, one))).join(",");
                let single = |value| self.single(field, value);
                let end = if matches!(field, Field::Source | Field::SourcePort) { 0 } else { 1 };
                match (&**value, field) {
                    _ if !self.place.is_iptables() => {
                        format!("{} {operator} {list}", self.value(value, field))
                    }
                    (_, Field::Fragment) => if is_negated { "-f" } else { "! -f" }.into(),
                    (Value::Bitwise { mask, .. }, Field::TcpFlags) => {
                        compare(field, &format!("{} {list}", single(number(mask))))
                    }
                    (Value::Bitwise { mask, .. }, _) => {
                        compare(field, &format!("{list}/{}", single(number(mask))))
                    }
                    (_, Field::Source | Field::Destination) => {
                        let first = single(spans[0].first);
                        let last = single(spans[0].last);
                        format!("-m iprange {not}--{}-range {first}-{last}", ["src", "dst"][end])
                    }
                    (_, Field::SourcePort | Field::DestinationPort) => {
                        format!("-m multiport {not}--{} {list}", ["sports", "dports"][end])
                    }
                    _ => compare(field, &list),
                }
            }
            Test::Either(ref both) => self.test(&both[0], is_negated).replace("sports", "ports"),
            Test::IfTracked { ref test, .. } => self.test(test, is_negated),
            Test::InSet(ref lookup) => self.lookup(lookup, not),
            Test::InIpset { index, dimensions, sources } => {
                let set = self.deferred.ipset(index);
                let name = set.map_or("...".into(), |set| printable(&set.name));
                let end = |bit: u8| if sources & 1 << bit != 0 { "src" } else { "dst" };
                let ends = Vec::from_iter((1..=dimensions.min(7)).map(end)).join(",");
                format!("-m set {not}--match-set {name} {ends}")
            }
            Test::Chance => "-m statistic ...".into(),
            Test::Recent(ref recent) => self.recent(not, recent),
            Test::Rate { name, .. } => format!("{}{name} ...", self.either("-m ", "")),
            Test::Never(ref name) | Test::Unknown(ref name) => {
                format!("{}{name} ...", self.either("-m ", ""))
            }
        }
    }

    /// iptables can only ask for one value, or for all below or above one.
    fn ttl(&self, not: &str, span: Span) -> String {
        let name = if self.family == Family::Ip { "ttl" } else { "hl" };
        let (not, relation, value) = match [span.first, span.last].map(to_byte) {
            [first, last] if first == last => (not, "eq", first),
            [first, u8::MAX] if not.is_empty() => ("", "gt", first.saturating_sub(1)),
            [first, u8::MAX] => ("", "lt", first),
            [_, last] if not.is_empty() => ("", "lt", last + 1),
            [_, last] => ("", "gt", last),
        };
        format!("-m {name} {not}--{name}-{relation} {value}")
    }

    pub(super) fn recent(&self, not: &str, recent: &Recent) -> String {
        let action = match recent.action {
            RecentAction::Check => "rcheck",
            RecentAction::Set => "set",
            RecentAction::Update => "update",
            RecentAction::Remove => "remove",
        };
        let mut text = format!("-m recent {not}--{action}");
        for (option, value) in [("seconds", recent.seconds), ("hitcount", recent.hit_count)] {
            text.extend((value > 0).then(|| format!(" --{option} {value}")));
        }
        text.extend(recent.compares_ttl.then_some(" --rttl"));
        text += &format!(" --name {}", printable(&recent.list));
        text.extend((recent.end == End::Destination).then_some(" --rdest"));
        text
    }

    /// `not` is empty, or the words that negate the match.
    fn compare(&self, field: Field, not: &str, values: &str) -> String {
        let (_, module, option) = field::names(field);
        let iptables = match field {
            Field::ReversePath { is_loose, uses_mark, .. } => {
                let all = [
                    (is_loose, " --loose"),
                    (uses_mark, " --validmark"),
                    (!not.is_empty(), " --invert"),
                ];
                all.iter()
                    .filter(|(is_set, _)| *is_set)
                    .fold(option.into(), |line: String, (_, flag)| line + flag)
            }
            Field::AddressType(_, Some(side)) => {
                format!(
                    "{module}{not}{option} {values} --limit-iface-{}",
                    ["in", "out"][side as usize]
                )
            }
            _ => format!("{module}{not}{option} {values}"),
        };
        let nft = format!("{} {not}{values}", self.expression(field));
        self.either(iptables, nft).trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
