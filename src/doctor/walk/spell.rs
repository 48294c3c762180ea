//! A rule as iptables or nft would spell it. The options of a match that is not modelled are left
//! out, and `...` stands for them.

use super::steps::Place;
use crate::doctor::snapshot::condition::{
    End, Field, Rarity, Side, Span, number, to_address, to_port, to_word,
};
use crate::doctor::snapshot::ruleset::{ChainKind, Rule, Verdict};
use crate::doctor::snapshot::sets::Sets;
use crate::doctor::snapshot::statement::{Lookup, Nat, NatKind, Statement, Test, Value};
use crate::model::tables::Family;
use crate::model::text::printable;

const STATES: &[&str] = &["invalid", "established", "related", "new", "", "", "untracked"];
const XT_STATES: &[&str] =
    &["invalid", "established", "related", "new", "", "", "snat", "dnat", "untracked"];
const STATUSES: &[&str] = &["expected", "seen-reply", "assured", "confirmed", "snat", "dnat"];
const TCP_FLAGS: &[&str] = &["fin", "syn", "rst", "psh", "ack", "urg", "ecn", "cwr"];
const ADDRESS_TYPES: &[&str] = &[
    "unspec",
    "unicast",
    "local",
    "broadcast",
    "anycast",
    "multicast",
    "blackhole",
    "unreachable",
    "prohibit",
];

struct Speller<'a> {
    place: Place<'a>,
    family: Family,
    sets: &'a Sets,
    is_iptables: bool,
}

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
    let mut words: Vec<_> = rule.statements.iter().map(|one| speller.statement(one)).collect();
    // iptables lists these first, in whatever order the kernel holds them.
    let rank = |word: &String| {
        let options = ["-s ", "-d ", "-i ", "-o ", "-p "];
        let is_option = |option: &&str| word.trim_start_matches("! ").starts_with(option);
        options.iter().position(is_option).unwrap_or(options.len())
    };
    words.sort_by_key(rank);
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
        words.insert(
            place,
            format!("{} \"{comment}\"", speller.either("-m comment --comment", "comment")),
        );
    }
    words.join(" ")
}

impl Speller<'_> {
    fn either<T>(&self, iptables: T, nft: T) -> T {
        if self.is_iptables { iptables } else { nft }
    }

    fn word(&self, word: &str) -> String {
        self.either(word.to_uppercase(), word.into())
    }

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
                    other => format!("-j {} ...", self.value(other, *field)),
                }
            }
            Statement::Set(field, value) => {
                format!("{} set {}", self.expression(*field), self.value(value, *field))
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
        let to = match (address, port.map(|port| self.value(port, Field::SourcePort))) {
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
        let compare = |field, module: &str, is_negated, values: String| {
            let (own_module, option) = option(field);
            let module = if module.is_empty() { own_module } else { module };
            let iptables = format!("{module}{}{option}{values}", not(is_negated));
            self.either(
                iptables,
                format!("{} {}{}", self.expression(field), not(is_negated), values.trim()),
            )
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
                _ => format!(
                    "{} & {mask:#x} {} {value:#x}",
                    self.expression(*field),
                    if is_negated { "!=" } else { "==" }
                ),
            },
            Test::Bits { field, mask, value: 0 } => {
                compare(*field, "", !is_negated, format!(" {}", self.flags(*field, *mask)))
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
                        format!(
                            "{} {} {list}",
                            self.value(value, field),
                            if is_negated { "!=" } else { "==" }
                        )
                    }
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
                format!(
                    "-m set {}--match-set {name} {}",
                    not(is_negated),
                    ends.collect::<Vec<_>>().join(",")
                )
            }
            Test::Chance => "-m statistic ...".into(),
            Test::Unknown(name) => format!("{}{name} ...", self.either("-m ", "")),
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

    fn span(&self, field: Field, span: Span) -> String {
        let (first, last) = (self.single(field, span.first), self.single(field, span.last));
        let is_address = matches!(
            field,
            Field::Source | Field::Destination | Field::Tuple { is_port: false, .. }
        );
        match field {
            Field::Input | Field::Output | Field::BridgePort(_) => {
                let (name, pattern) = (span.first.to_be_bytes(), span.to_pattern());
                let name = printable(crate::model::bytes::until_nul(&name));
                let wildcard =
                    if pattern.ends_with(b"+") && !name.ends_with('+') { "*" } else { "" };
                self.either(printable(&pattern), format!("\"{name}{wildcard}\""))
            }
            _ if first == last => first,
            _ if is_address && span == Span::around(span.first, span.bits()) => {
                format!("{first}/{}", span.bits())
            }
            _ => format!("{first}{}{last}", self.either(":", "-")),
        }
    }

    fn single(&self, field: Field, value: u128) -> String {
        let (byte, word) = (value.to_be_bytes()[0], to_word(value));
        match field {
            Field::SourcePort | Field::DestinationPort | Field::Tuple { is_port: true, .. } => {
                to_port(value).to_string()
            }
            Field::Source | Field::Destination | Field::Tuple { .. } => {
                to_address(self.family, value).to_string()
            }
            Field::Protocol => protocol(byte),
            Field::Family => if byte == Family::Ip.number() { "ipv4" } else { "ipv6" }.into(),
            Field::EtherType => format!("{:#06x}", to_port(value)),
            Field::TcpFlags => self.flags(field, byte.into()),
            Field::CtState | Field::XtState | Field::CtStatus => self.flags(field, word),
            Field::CtDirection => self.word(if byte == 0 { "original" } else { "reply" }),
            Field::AddressType(..) => self.word(ADDRESS_TYPES.get(word as usize).unwrap_or(&"...")),
            Field::ReversePath { is_flag: true, .. } => {
                if byte == 0 { "missing" } else { "exists" }.into()
            }
            Field::Zero(_) => byte.to_string(),
            Field::Mark | Field::CtMark => format!("{word:#x}"),
            _ => word.to_string(),
        }
    }

    fn flags(&self, field: Field, bits: u32) -> String {
        let names = match field {
            Field::TcpFlags => TCP_FLAGS,
            Field::XtState => XT_STATES,
            Field::CtState => STATES,
            _ => STATUSES,
        };
        // iptables lists RELATED before ESTABLISHED.
        let mut set: Vec<_> =
            (0..names.len()).filter(|bit| bits & 1 << bit != 0).map(|bit| names[bit]).collect();
        if self.is_iptables && field != Field::TcpFlags {
            set.reverse();
        }
        if set.is_empty() { self.either("NONE", "0").into() } else { self.word(&set.join(",")) }
    }

    /// nft's name for a field.
    fn expression(&self, field: Field) -> String {
        let ip = self.family.name();
        let of = |end, what| format!("{}{what}", if end == End::Source { "s" } else { "d" });
        let on = |side| if side == Side::In { " . iif" } else { " . oif" };
        match field {
            Field::Source => format!("{ip} saddr"),
            Field::Destination => format!("{ip} daddr"),
            Field::Tuple { is_reply, end, is_port } => {
                let port = if end == End::Source { "proto-src" } else { "proto-dst" };
                let part = if is_port { port.into() } else { format!("{ip} {}", of(end, "addr")) };
                format!("ct {} {part}", if is_reply { "reply" } else { "original" })
            }
            Field::AddressType(end, side) => {
                format!("fib {}{} type", of(end, "addr"), side.map_or("", on))
            }
            Field::ReversePath { is_loose, uses_mark, .. } => {
                format!(
                    "fib saddr{}{} oif",
                    if uses_mark { " . mark" } else { "" },
                    if is_loose { "" } else { " . iif" }
                )
            }
            Field::Input => "iifname".into(),
            Field::Output => "oifname".into(),
            Field::InputIndex => "iif".into(),
            Field::OutputIndex => "oif".into(),
            Field::SourcePort => "th sport".into(),
            Field::DestinationPort => "th dport".into(),
            Field::Family => "meta nfproto".into(),
            Field::EtherType => "meta protocol".into(),
            Field::Protocol => "meta l4proto".into(),
            Field::TcpFlags => "tcp flags".into(),
            Field::Zero(Rarity::Fragment) => "ip frag-off".into(),
            Field::Zero(Rarity::PacketType) => "meta pkttype".into(),
            Field::Mark => "meta mark".into(),
            Field::CtMark => "ct mark".into(),
            Field::CtState | Field::XtState => "ct state".into(),
            Field::CtStatus => "ct status".into(),
            Field::CtDirection => "ct direction".into(),
            Field::BridgePort(_) | Field::HasBridgePort(_) => "physdev".into(),
            Field::Draw => "numgen ...".into(),
        }
    }
}

/// iptables' match and option for a field.
fn option(field: Field) -> (&'static str, &'static str) {
    const TUPLES: [[&str; 4]; 2] = [
        ["--ctorigsrc", "--ctorigdst", "--ctreplsrc", "--ctrepldst"],
        ["--ctorigsrcport", "--ctorigdstport", "--ctreplsrcport", "--ctrepldstport"],
    ];
    match field {
        Field::Input | Field::InputIndex => ("", "-i"),
        Field::Output | Field::OutputIndex => ("", "-o"),
        Field::Source => ("", "-s"),
        Field::Destination => ("", "-d"),
        Field::Protocol => ("", "-p"),
        Field::SourcePort => ("", "--sport"),
        Field::DestinationPort => ("", "--dport"),
        Field::TcpFlags => ("", "--tcp-flags"),
        Field::Mark => ("-m mark ", "--mark"),
        Field::CtMark => ("-m connmark ", "--mark"),
        Field::CtState => ("-m state ", "--state"),
        Field::XtState => ("-m conntrack ", "--ctstate"),
        Field::CtStatus => ("-m conntrack ", "--ctstatus"),
        Field::CtDirection => ("-m conntrack ", "--ctdir"),
        Field::Tuple { is_reply, end, is_port } => (
            "-m conntrack ",
            TUPLES[usize::from(is_port)][2 * usize::from(is_reply) + end as usize],
        ),
        Field::AddressType(End::Source, _) => ("-m addrtype ", "--src-type"),
        Field::AddressType(End::Destination, _) => ("-m addrtype ", "--dst-type"),
        Field::ReversePath { .. } => ("", "-m rpfilter"),
        Field::BridgePort(Side::In) => ("-m physdev ", "--physdev-in"),
        Field::BridgePort(Side::Out) => ("-m physdev ", "--physdev-out"),
        Field::HasBridgePort(Side::In) => ("-m physdev ", "--physdev-is-in"),
        Field::HasBridgePort(Side::Out) => ("-m physdev ", "--physdev-is-bridged"),
        Field::Zero(Rarity::PacketType) => ("-m pkttype ", "--pkt-type"),
        Field::Zero(Rarity::Fragment) | Field::Family | Field::EtherType | Field::Draw => {
            ("", "...")
        }
    }
}

pub fn protocol(number: u8) -> String {
    let names = [(1, "icmp"), (6, "tcp"), (17, "udp"), (58, "ipv6-icmp"), (132, "sctp")];
    let name = names.iter().find(|(own, _)| *own == number);
    name.map_or(number.to_string(), |(_, name)| (*name).into())
}
