//! A rule as iptables or nft would write it. The options of a match that is not modelled are left
//! out, and `...` stands for them.

use std::rc::Rc;

use super::{Deferred, Element, Field, Lookup, Nat, NatKind, Place, Rule, RuleVerdict, Set};
use super::{RecentAction, Span, Statement, Topology, Tproxy, Value, number, to_byte, to_word};
use crate::model::Family;
use crate::model::text::printable;

/// iptables lists these first, in whatever order the kernel holds them.
const FIRST_OPTIONS: [&str; 5] = ["-s ", "-d ", "-i ", "-o ", "-p "];
/// nft's tests of a protocol, each with the name of that protocol's header.
const IMPLIED: [(&str, &str); 4] = [
    ("meta nfproto ipv4", "ip"),
    ("meta nfproto ipv6", "ip6"),
    ("meta l4proto tcp", "tcp"),
    ("meta l4proto udp", "udp"),
];
/// By family, in the order of the kernel's numbers.
const REJECT_WITH: [&str; 2] = [
    "icmp-net-unreachable icmp-host-unreachable icmp-proto-unreachable icmp-port-unreachable ... \
     icmp-net-prohibited icmp-host-prohibited tcp-reset icmp-admin-prohibited",
    "icmp6-no-route icmp6-adm-prohibited ... icmp6-addr-unreachable icmp6-port-unreachable ... \
     tcp-reset icmp6-policy-fail icmp6-reject-route",
];

/// Writes in the language of `place`.
pub struct Printer<'a> {
    pub place: Place<'a>,
    pub family: Family,
    /// For the names of interfaces that rules give by index.
    pub topology: &'a Topology,
    /// For the names of ipsets, and the elements of nameless sets.
    pub deferred: &'a dyn Deferred,
}

/// nft does not list the test of the protocol that a match on its header implies.
fn without_implied_tests(mut line: String) -> String {
    for (test, header) in IMPLIED {
        let header = format!(" {header} ");
        if line.contains(test) && test.contains("l4proto") {
            line = line.replace(" th ", &header);
        }
        if line.split_once(test).is_some_and(|(_, rest)| rest.contains(&header)) {
            line = line.replacen(&format!("{test} "), "", 1);
        }
    }
    line
}

impl Printer<'_> {
    /// The place's whole line, as in a listing.
    pub fn line(&self) -> String {
        let chain = printable(&self.place.chain.name);
        match self.place.rule.map(|(_, rule)| (self.rule(rule), rule.handle)) {
            Some((rule, handle)) => {
                self.either(format!("-A {chain} {rule}"), format!("{rule} # handle {handle}"))
            }
            None => self.either(format!("-P {chain} DROP"), "policy drop".into()),
        }
    }

    /// A rule's matches and verdict.
    pub fn rule(&self, rule: &Rule) -> String {
        let mut words: Vec<_> = rule.statements.iter().map(|one| self.statement(one)).collect();
        words.retain(|word| !word.is_empty());
        for option in FIRST_OPTIONS.iter().rev() {
            let is_first = |word: &String| word.trim_start_matches("! ").starts_with(option);
            let (first, rest): (Vec<_>, _) = words.into_iter().partition(is_first);
            words = [first, rest].concat();
        }
        let chain = |index: u32| printable(&self.place.table.chains[index as usize].name);
        words.extend(match rule.verdict {
            RuleVerdict::Continue | RuleVerdict::Unknown => None,
            RuleVerdict::Jump(index) => {
                Some(format!("{} {}", self.either("-j", "jump"), chain(index)))
            }
            RuleVerdict::Goto(index) => {
                Some(format!("{} {}", self.either("-g", "goto"), chain(index)))
            }
            RuleVerdict::Accept => Some(self.action("accept")),
            RuleVerdict::Drop => Some(self.action("drop")),
            RuleVerdict::Reject(with) => Some(self.reject(with)),
            RuleVerdict::Return => Some(self.action("return")),
        });
        let comment = printable(&rule.comment).replace('"', "\\\"");
        let comment = (!comment.is_empty()).then(|| format!("comment \"{comment}\""));
        if !self.place.is_iptables() {
            words = vec![without_implied_tests(words.join(" "))];
            words.extend(comment);
        } else if let Some(comment) = comment {
            let is_target = |word: &String| word.starts_with("-j ") || word.starts_with("-g ");
            let target = words.iter().position(is_target).unwrap_or(words.len());
            words.insert(target, format!("-m comment --{comment}"));
        }
        words.join(" ")
    }

    fn action(&self, name: &str) -> String {
        format!("{}{}", self.either("-j ", ""), self.word(name))
    }

    fn reject(&self, with: Option<u8>) -> String {
        let mut answers = REJECT_WITH[self.family as usize].split(' ');
        let answer = with.and_then(|number| answers.nth(number as usize));
        answer.map_or(self.action("reject"), |answer| format!("-j REJECT --reject-with {answer}"))
    }

    pub fn statement(&self, statement: &Statement) -> String {
        match statement {
            Statement::If(test) => self.test(test, false),
            Statement::Unless(test) => self.test(test, true),
            Statement::Set(Field::Tos, value) => match &**value {
                Value::Bitwise { mask, xor, .. } => {
                    let changed = !to_byte(number(mask));
                    format!("-j TOS --set-tos {:#04x}/{changed:#04x}", to_byte(number(xor)))
                }
                _ => "ip dscp set ...".into(),
            },
            Statement::Set(Field::Ttl, value) if self.place.is_iptables() => {
                let target = if self.family == Family::Ip { "TTL --ttl" } else { "HL --hl" };
                let how = if matches!(**value, Value::Constant(_)) { "set" } else { "inc" };
                format!("-j {target}-{how} {}", self.value(value, Field::Ttl))
            }
            Statement::Set(field, value) if self.place.is_iptables() => {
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
            Statement::Remember(recent) if recent.action == RecentAction::Set => {
                self.recent("", recent)
            }
            // The test before it has written the match.
            Statement::Remember(_) => String::new(),
            Statement::Tproxy(Tproxy { port, is_target: true, mark_value, mark_mask }) => {
                format!("-j TPROXY --on-port {port} --tproxy-mark {mark_value:#x}/{mark_mask:#x}")
            }
            Statement::Tproxy(Tproxy { port, .. }) => format!("tproxy to :{port}"),
            Statement::Queue(_) => self.either("-j NFQUEUE ...", "queue ...").into(),
            Statement::Untrack => self.action("notrack"),
            Statement::Zone(0) if self.place.is_iptables() => "-j CT".into(),
            Statement::Zone(zone) => {
                format!("{} {zone}", self.either("-j CT --zone", "ct zone set"))
            }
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
            NatKind::Netmap => ("netmap", "--to"),
        };
        let address = nat.address.as_ref().map(|address| match (address, &nat.last_address) {
            (Value::Constant(first), Some(Value::Constant(last))) if first != last => {
                let span = Span { first: number(first), last: number(last) };
                let [first, last] =
                    [span.first, span.last].map(|end| self.single(Field::Source, end));
                match nat.keeps_host_bits {
                    true => format!("{first}/{}", span.bits()),
                    false => format!("{first}-{last}"),
                }
            }
            _ => self.value(address, Field::Source),
        });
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
            (None, Some(port)) if self.place.is_iptables() && option == "--to-ports" => port,
            (address, Some(port)) => format!("{}:{port}", address.unwrap_or_default()),
        };
        let nft_option = if nat.keeps_host_bits { "prefix to" } else { "to" };
        format!("{} {} {to}", self.action(name), self.either(option, nft_option))
    }

    /// A set without a name is written out, if it is short.
    pub(super) fn lookup(&self, lookup: &Lookup, operator: &str) -> String {
        let keys = Vec::from_iter(lookup.keys.iter().map(|(key, _)| self.value(key, Field::Mark)));
        let is_short = |set: &Rc<Set>| set.elements.len() <= 8 && set.name.starts_with(b"__set");
        let short = || self.deferred.set(self.place.table, &lookup.set).ok().filter(is_short);
        let set = if !lookup.set.starts_with(b"__") {
            format!("@{}", printable(&lookup.set))
        } else if let ([(key, _)], Some(set)) = (&lookup.keys[..], short()) {
            let field = key.field().unwrap_or(Field::Mark);
            let mut spans = Vec::from_iter(set.elements.iter().map(Element::span));
            spans.sort_unstable();
            let elements = Vec::from_iter(spans.into_iter().map(|span| self.span(field, span)));
            format!("{{ {} }}", elements.join(", "))
        } else {
            "{ ... }".into()
        };
        format!("{} {operator}{set}", keys.join(" . "))
    }

    /// A constant is written as a value of `field`.
    pub(super) fn value(&self, value: &Value, field: Field) -> String {
        match value {
            Value::Field(field) => self.expression(*field),
            Value::Constant(bytes) => self.single(field, number(bytes)),
            Value::Bitwise { value, mask, xor } => {
                let own = value.field().unwrap_or(field);
                let single = |bytes: &[u8; 16]| self.single(own, number(bytes));
                let masked = format!("{} & {}", self.value(value, field), single(mask));
                if number(xor) == 0 { masked } else { format!("{masked} ^ {}", single(xor)) }
            }
            Value::Xor(both) => both.each_ref().map(|one| self.value(one, field)).join(" ^ "),
            Value::Swapped(value, _) => self.value(value, field),
            Value::Mapped(lookup, _) => self.lookup(lookup, "map "),
            Value::Unknown(name) => name.to_string(),
        }
    }
}
