//! A rule as iptables or nft would spell it. The options of a match that is not modelled are left
//! out, and `...` stands for them.

mod fields;

use super::Place;
use crate::doctor::snapshot::{
    ChainKind, Field, Lookup, Nat, NatKind, Rule, Sets, Span, Statement, Test, Value, Verdict,
    number, to_word,
};
use crate::model::Family;
use crate::model::text::printable;
pub use fields::protocol;
use fields::{Speller, option};

/// iptables lists these first, in whatever order the kernel holds them.
const FIRST_OPTIONS: [&str; 5] = ["-s ", "-d ", "-i ", "-o ", "-p "];
/// nft does not list the test of the protocol that it puts before a match on a header.
const IMPLIED: [(&str, &str); 5] = [
    ("meta nfproto ipv4 ip ", "ip "),
    ("meta nfproto ipv6 ip6 ", "ip6 "),
    ("meta l4proto tcp tcp ", "tcp "),
    ("meta l4proto tcp th ", "tcp "),
    ("meta l4proto udp th ", "udp "),
];

/// Whether iptables' commands can show and change this place.
pub fn is_iptables(place: Place) -> bool {
    place.table.iptables().is_some()
        && place.chain.kind != ChainKind::Foreign
        && place.rule.is_none_or(|(_, rule)| rule.is_iptables())
}

/// The whole line, as in a listing.
pub fn line(place: Place, family: Family, sets: &Sets) -> String {
    let (chain, is_iptables) = (printable(&place.chain.name), is_iptables(place));
    match (place.rule, is_iptables) {
        (None, true) => format!("-P {chain} DROP"),
        (None, false) => "policy drop".into(),
        (Some((_, rule)), true) => format!("-A {chain} {}", body(rule, place, family, sets)),
        (Some((_, rule)), false) => body(rule, place, family, sets),
    }
}

pub fn statement(statement: &Statement, place: Place, family: Family, sets: &Sets) -> String {
    Speller { place, family, sets, is_iptables: is_iptables(place) }.statement(statement)
}

/// A rule's matches and verdict, in the language of `place`.
pub fn body(rule: &Rule, place: Place, family: Family, sets: &Sets) -> String {
    let speller = Speller { place, family, sets, is_iptables: is_iptables(place) };
    let spelled: Vec<_> = rule.statements.iter().map(|one| speller.statement(one)).collect();
    let rank = |word: &str| {
        let is_option = |option: &&str| word.trim_start_matches("! ").starts_with(option);
        FIRST_OPTIONS.iter().position(is_option).unwrap_or(FIRST_OPTIONS.len())
    };
    let mut words = Vec::new();
    for wanted in 0..=FIRST_OPTIONS.len() {
        words.extend(spelled.iter().filter(|word| rank(word) == wanted).cloned());
    }
    let chain = |index: usize| printable(&place.table.chains[index].name);
    words.extend(match rule.verdict {
        Verdict::Continue | Verdict::Unknown => None,
        Verdict::Jump(index) => Some(format!("{} {}", speller.either("-j", "jump"), chain(index))),
        Verdict::Goto(index) => Some(format!("{} {}", speller.either("-g", "goto"), chain(index))),
        Verdict::Accept => Some(speller.action("accept")),
        Verdict::Drop => Some(speller.action("drop")),
        Verdict::Reject => Some(speller.action("reject")),
        Verdict::Return => Some(speller.action("return")),
    });
    if !rule.comment.is_empty() {
        let comment = printable(&rule.comment).replace('"', "\\\"");
        let place = if speller.is_iptables { rule.tests().count() } else { words.len() };
        let option = speller.either("-m comment --comment", "comment");
        words.insert(place, format!("{option} \"{comment}\""));
    }
    IMPLIED.iter().fold(words.join(" "), |line, (long, short)| line.replace(long, short))
}

impl Speller<'_> {
    fn action(&self, name: &str) -> String {
        format!("{}{}", self.either("-j ", ""), self.word(name))
    }

    fn statement(&self, statement: &Statement) -> String {
        match statement {
            Statement::If(test) => self.test(test, false),
            Statement::Unless(test) => self.test(test, true),
            Statement::Set(field, value) if self.is_iptables => {
                let target = if *field == Field::Mark { "MARK" } else { "CONNMARK" };
                let word = |bytes: &[u8]| to_word(number(bytes));
                match &**value {
                    Value::Bitwise { mask, xor, .. } => {
                        format!("-j {target} --set-xmark {:#x}/{:#x}", word(xor), !word(mask))
                    }
                    Value::Constant(mark) => format!("-j {target} --set-mark {:#x}", word(mark)),
                    Value::Xor(_) if *field == Field::Mark => "-j CONNMARK --restore-mark".into(),
                    Value::Xor(_) => "-j CONNMARK --save-mark".into(),
                    _ => format!("-j {target} ..."),
                }
            }
            Statement::Set(field, value) => {
                format!("{} set {}", self.expression(*field), self.value(value, *field))
            }
            Statement::Update(set) => {
                self.either("-j SET ...".into(), format!("update @{} {{ ... }}", printable(set)))
            }
            Statement::Untrack => self.action("notrack"),
            Statement::Nat(nat) => self.nat(nat),
            Statement::Dispatch(lookup) => self.lookup(lookup, "vmap "),
            Statement::Other(name) => self.action(name),
        }
    }

    fn nat(&self, nat: &Nat) -> String {
        let (name, option) = match nat.kind {
            NatKind::Dnat => ("dnat", "--to-destination"),
            NatKind::Snat => ("snat", "--to-source"),
            NatKind::Redirect => ("redirect", "--to-ports"),
            NatKind::Masquerade => ("masquerade", "--to-ports"),
        };
        let address = nat.address.as_ref().map(|address| self.value(address, Field::Source));
        let port = nat.port.as_ref().filter(|port| !matches!(port, Value::Mapped(_, 1..)));
        let port = port.map(|port| {
            let first = self.value(port, Field::SourcePort);
            let last = nat.last_port.map(|last| last.to_string()).filter(|last| *last != first);
            let base = nat.base_port.map_or(String::new(), |base| format!("/{base}"));
            last.map_or(first.clone(), |last| format!("{first}-{last}{base}"))
        });
        let to = match (address, port) {
            (None, None) => return self.action(name),
            (Some(address), None) => address,
            (Some(address), Some(port)) if self.family == Family::Ip6 => {
                format!("[{address}]:{port}")
            }
            (None, Some(port)) if self.is_iptables && option == "--to-ports" => port,
            (address, Some(port)) => format!("{}:{port}", address.unwrap_or_default()),
        };
        format!("{} {} {to}", self.action(name), self.either(option, "to"))
    }

    fn test(&self, test: &Test, is_negated: bool) -> String {
        let not = |is_negated| if is_negated { self.either("! ", "!= ") } else { "" };
        let operator = if is_negated { "!=" } else { "==" };
        let compare = |field, module: &str, is_negated, values: String| {
            let (own_module, option) = option(field);
            let module = if module.is_empty() { own_module } else { module };
            let nft = format!("{} {}{}", self.expression(field), not(is_negated), values.trim());
            self.either(format!("{module}{}{option}{values}", not(is_negated)), nft)
        };
        match test {
            Test::Is(field @ (Field::HasBridgePort(_) | Field::ReversePath { .. }), _)
                if self.is_iptables =>
            {
                compare(*field, "", is_negated, String::new())
            }
            Test::Is(field, span) => {
                compare(*field, "", is_negated, format!(" {}", self.span(*field, *span)))
            }
            Test::Bits { field: field @ (Field::Mark | Field::CtMark), mask, value } => match *mask
            {
                u32::MAX => compare(*field, "", is_negated, format!(" {value:#x}")),
                _ if self.is_iptables => {
                    compare(*field, "", is_negated, format!(" {value:#x}/{mask:#x}"))
                }
                _ => format!("{} & {mask:#x} {operator} {value:#x}", self.expression(*field)),
            },
            Test::Bits { field, mask, value: 0 } => {
                compare(*field, "", !is_negated, format!(" {}", self.flags(*field, *mask)))
                    .replace("!= ", "! ")
            }
            Test::Bits { field, value, .. } => {
                compare(*field, "", is_negated, format!(" {}", self.flags(*field, *value)))
            }
            Test::Among(value, spans) => {
                let field = value.field().unwrap_or(Field::Mark);
                let list =
                    spans.iter().map(|&span| self.span(field, span)).collect::<Vec<_>>().join(",");
                match (&**value, field) {
                    _ if !self.is_iptables => {
                        format!("{} {operator} {list}", self.value(value, field))
                    }
                    (_, Field::Fragment) => format!("{}-f", not(!is_negated)),
                    (Value::Bitwise { mask, .. }, _) => {
                        let mask = self.single(field, number(mask));
                        let values = if field == Field::TcpFlags {
                            format!(" {mask} {list}")
                        } else {
                            format!(" {list}/{mask}")
                        };
                        compare(field, "", is_negated, values)
                    }
                    (_, Field::Source | Field::Destination) => {
                        let [first, last] =
                            [spans[0].first, spans[0].last].map(|end| self.single(field, end));
                        let end = if field == Field::Source { "src" } else { "dst" };
                        format!("-m iprange {}--{end}-range {first}-{last}", not(is_negated))
                    }
                    (_, Field::SourcePort | Field::DestinationPort) => {
                        compare(field, "-m multiport ", is_negated, format!("s {list}"))
                    }
                    _ => compare(field, "", is_negated, format!(" {list}")),
                }
            }
            Test::Any(tests) => self.test(&tests[0], is_negated).replace("--sports", "--ports"),
            Test::InSet(lookup) => self.lookup(lookup, not(is_negated)),
            Test::InIpset { index, dimensions, sources } => {
                let name = self.sets.ipset(*index).map_or("...".into(), |set| printable(&set.name));
                let ends = (1..=(*dimensions).min(7))
                    .map(|bit| if sources & 1 << bit != 0 { "src" } else { "dst" });
                let ends = ends.collect::<Vec<_>>().join(",");
                format!("-m set {}--match-set {name} {ends}", not(is_negated))
            }
            Test::Chance => "-m statistic ...".into(),
            Test::Never(name) | Test::Unknown(name) => {
                format!("{}{name} ...", self.either("-m ", ""))
            }
        }
    }

    /// A set without a name is written out, if it is short.
    fn lookup(&self, lookup: &Lookup, operator: &str) -> String {
        let keys: Vec<_> =
            lookup.keys.iter().map(|(value, _)| self.value(value, Field::Mark)).collect();
        let set = match (&lookup.keys[..], self.sets.native(self.place.table, &lookup.set)) {
            _ if !lookup.set.starts_with(b"__") => format!("@{}", printable(&lookup.set)),
            ([(value, _)], Some(set))
                if set.elements.len() <= 8 && lookup.set.starts_with(b"__set") =>
            {
                let mut spans: Vec<_> =
                    set.elements.iter().map(|one| Span::between(&one.first, &one.last)).collect();
                spans.sort_unstable();
                let field = value.field().unwrap_or(Field::Mark);
                let elements: Vec<_> =
                    spans.into_iter().map(|span| self.span(field, span)).collect();
                format!("{{ {} }}", elements.join(", "))
            }
            _ => "{ ... }".into(),
        };
        format!("{} {operator}{set}", keys.join(" . "))
    }

    /// A constant is written as a value of `field`.
    fn value(&self, value: &Value, field: Field) -> String {
        match value {
            Value::Field(field) => self.expression(*field),
            Value::Constant(bytes) => self.single(field, number(bytes)),
            Value::Bitwise { value, mask, xor } => {
                let own = value.field().unwrap_or(field);
                let masked =
                    format!("{} & {}", self.value(value, field), self.single(own, number(mask)));
                if number(xor) == 0 {
                    masked
                } else {
                    format!("{masked} ^ {}", self.single(own, number(xor)))
                }
            }
            Value::Xor(both) => {
                format!("{} ^ {}", self.value(&both[0], field), self.value(&both[1], field))
            }
            Value::Swapped(value, _) => self.value(value, field),
            Value::Mapped(lookup, _) => self.lookup(lookup, "map "),
            Value::Unknown(name) => name.to_string(),
        }
    }
}
