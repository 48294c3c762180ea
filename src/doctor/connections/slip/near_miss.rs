//! Exceptions that all but admit a connection, and miss it by naming something that is not there.

use std::net::SocketAddr;

use super::{PARTIES, Refusal, Slip};
use crate::doctor::asked;
use crate::model::text::printable;
use crate::ruleset::{End, Field, Interface, Place, Rule, Span, Statement, Test};
use crate::ruleset::{link_names, number, to_address, to_byte, to_port, to_word};
use crate::walk::{Connection, TCP, UDP};

/// How interfaces of one kind are named. A rule that names a missing one may have meant another.
const KINDRED_NAMES: [&str; 3] = ["en eth bond wl", "br-", "podman"];
const RENAME: &str =
    "Correct the rule's interface; nft's wildcard is `*`. If it is a VPN's, start that.";

impl<'a> Refusal<'_, 'a> {
    /// The rule drops all but what is in an empty set, or is on an interface that does not exist.
    pub(super) fn idle_exception(&self) -> Option<Slip> {
        let (_, rule) = self.drop.rule?;
        rule.statements.iter().find_map(|statement| match *statement {
            Statement::Unless(Test::Is(field, span)) if field.is_interface() => {
                let (missing, _) = self.replaced_link(field, span)?;
                let reason = format!("it spares only {missing}, which does not exist");
                Some(Slip { reason, advice: RENAME })
            }
            Statement::Unless(_) if self.searches_empty_set(statement) => {
                Some(empty_set("the set that it lets pass is empty".into()))
            }
            _ => None,
        })
    }

    /// A set whose elements expire, or that rules fill, as for port knocking, is empty most of the time.
    fn searches_empty_set(&self, statement: &Statement) -> bool {
        let fills_a_set =
            |rule: &Rule| rule.statements.iter().any(|one| matches!(one, Statement::Update(_)));
        asked::searched(&self.judge.walker, self.drop, statement)
            .is_some_and(|(set, _)| set.elements.is_empty() && !set.is_dynamic)
            && !self.drop.table.rules().any(fills_a_set)
    }

    pub(super) fn near_miss(&self, allow: Place<'a>) -> Option<Slip> {
        let (_, rule) = allow.rule?;
        let failed = self.failed_tests(rule, self.packet);
        if let Some(slip) = self.before_nat(allow, &failed) {
            return Some(slip);
        }
        let [(test, false)] = failed[..] else { return None };
        match *test {
            Test::Is(field, span) if field.is_interface() => self.missing_link(allow, field, span),
            Test::Is(Field::Source, span) => self.old_address(allow, End::Source, span),
            Test::Is(Field::Destination, span) => self.old_address(allow, End::Destination, span),
            Test::Is(Field::Protocol, span) => self.other_protocol(allow, to_byte(span.first)),
            _ => {
                // One list among others may well be empty.
                let is_only_one =
                    || self.allowing_rules().filter(|&at| names_clients(at)).nth(1).is_none();
                (self.searches_empty_set(&Statement::If(test.clone())) && is_only_one())
                    .then(|| empty_set(format!("the set that {allow} lets pass is empty")))
            }
        }
    }

    /// The rule names the address or the port that the client asked for, which a DNAT has replaced.
    fn before_nat(&self, allow: Place, failed: &[(&Test, bool)]) -> Option<Slip> {
        let (_, rule) = allow.rule?;
        let asked = self.fault.sample.destination;
        let now = self.packet.ends[End::Destination as usize];
        let names_one = |&(test, is_negated): &(&Test, bool)| {
            let is_one_port =
                |span: &Span| span.bits() == u16::BITS && to_port(span.first) == asked.port();
            !is_negated
                && (test.spans(Field::DestinationPort).iter().any(is_one_port)
                    || test.spans(Field::Destination) == [Span::host(asked.ip())])
        };
        if asked == now || failed.is_empty() || !failed.iter().all(names_one) {
            return None;
        }
        let is_port = failed.iter().all(|(test, _)| test.spans(Field::Destination).is_empty());
        let names_port = !rule.asks(Field::DestinationPort).is_empty();
        let reason = match is_port {
            // It is meant for the container that has this port.
            true if self.is_published_server(|server| server.port() == asked.port()) => {
                return None;
            }
            true => format!("the port {}, but by then it is {}", asked.port(), now.port()),
            false if names_port => format!("{asked}, but by then that is {now}"),
            false => format!("{}, but by then that is {}", asked.ip(), now.ip()),
        };
        Some(Slip {
            reason: format!("{allow} admits {reason}"),
            advice: "Have the rule match the destination as it was, by conntrack's `--ctorigdst` and `--ctorigdstport`, or nft's `ct original`.",
        })
    }

    /// The missing interface that a test names, and the packet's own, if that may have taken its place.
    fn replaced_link(&self, field: Field, span: Span) -> Option<(String, &'a Interface)> {
        let topology = self.judge.walker.topology;
        let is_input = matches!(field, Field::Input | Field::InputIndex);
        let actual = if is_input { self.packet.input } else { self.packet.output };
        let actual = topology.interface(actual.index)?;
        let missing = match field {
            Field::Input | Field::Output => {
                let name = span.to_pattern();
                let is_kindred = |names: &&str| {
                    link_names::begins(&name, names) && link_names::begins(&actual.name, names)
                };
                // A kill switch does its work, but nobody wants it to.
                let is_way_out =
                    !is_input && self.is_to_web() && link_names::begins(&name, "wg tun");
                // A wildcard may stand for interfaces that are yet to come.
                let is_replaced = match name.strip_suffix(b"+") {
                    // nft takes iptables' wildcard for a part of the name.
                    Some(stem) => {
                        span.contains(number(&name))
                            && !span.contains(number(stem))
                            && actual.name.starts_with(stem)
                    }
                    None => KINDRED_NAMES.iter().any(is_kindred),
                };
                let exists = |link: &Interface| span.contains(number(&link.name));
                ((is_replaced || is_way_out) && !topology.interfaces.iter().any(exists))
                    .then(|| printable(&name))
            }
            Field::InputIndex | Field::OutputIndex => {
                let index = to_word(span.first);
                topology.interface(index).is_none().then(|| format!("the interface number {index}"))
            }
            _ => None,
        };
        Some((missing?, actual))
    }

    /// The rule names an interface that is gone, and no rule knows the one that has taken its place.
    fn missing_link(&self, allow: Place, field: Field, span: Span) -> Option<Slip> {
        let (missing, actual) = self.replaced_link(field, span)?;
        let names_actual = |rule: &Rule| {
            let is_its = |span: &Span| span.contains(number(&actual.name));
            let is_its_index = |span: &Span| to_word(span.first) == actual.index;
            rule.tests().any(|(test, _)| {
                [Field::Input, Field::Output]
                    .iter()
                    .any(|&field| test.spans(field).iter().any(is_its))
                    || [Field::InputIndex, Field::OutputIndex]
                        .iter()
                        .any(|&field| test.spans(field).iter().any(is_its_index))
            })
        };
        let mut known = self.allowing_rules().chain([self.drop]);
        (!known.any(|at| at.has(names_actual))).then(|| Slip {
            reason: format!(
                "{allow} admits them on {missing}, which does not exist, and not on {actual}"
            ),
            advice: RENAME,
        })
    }

    /// The rule names one container, by an address that this one may have had before a restart.
    fn old_address(&self, allow: Place, end: End, span: Span) -> Option<Slip> {
        let topology = self.judge.walker.topology;
        let actual = self.packet.ends[end as usize];
        let named = to_address(self.packet.family(), span.first);
        let bridge = self.judge.home(actual.ip()).filter(|home| home.is_in_subnet(named))?;
        let is_unused = topology.lacks(bridge, named) && !topology.routing.is_local(named);
        let serves_nothing = end == End::Destination
            && self.is_published_server(|server| server == actual)
            && !self.is_published_server(|server| server.ip() == named);
        let says_more = allow
            .has(|rule| PARTIES.iter().filter(|&&field| !rule.asks(field).is_empty()).count() > 1);
        let what = if is_unused { "which no container has" } else { "which publishes no port" };
        (span == Span::host(named) && says_more && (is_unused || serves_nothing)).then(|| Slip {
            reason: format!("{allow} admits them for {named}, {what}, and not for {}", actual.ip()),
            advice: "If the container's address has changed, correct the rule, and give the container a fixed one.",
        })
    }

    /// The rule opens this very port, but in the protocol in which it is not published.
    fn other_protocol(&self, allow: Place, protocol: u8) -> Option<Slip> {
        let is_one_port = |rule: &Rule| matches!(rule.asks(Field::DestinationPort), [only] if only.bits() == u16::BITS);
        let is_translated = self.fault.walk.translated[End::Destination as usize].is_some();
        if ![TCP, UDP].contains(&protocol) || !allow.has(is_one_port) || !is_translated {
            return None;
        }
        // It may be meant for another container's port with the same number.
        let port = self.packet.port(End::Destination);
        let mut published = self.judge.node.docker_ports().iter().flatten();
        let is_served = published.any(|one| {
            one.protocol == protocol && one.in_container.iter().any(|server| server.port() == port)
        });
        let other = self.judge.walk(&Connection { protocol, ..self.fault.sample });
        (!is_served && other.translated[End::Destination as usize].is_none()).then(|| Slip {
            reason: format!("{allow} admits the port {port} only in the other protocol"),
            advice: "Correct the rule's protocol.",
        })
    }

    fn is_published_server(&self, is_wanted: impl Fn(SocketAddr) -> bool) -> bool {
        let ports = self.judge.node.docker_ports().iter().flatten();
        ports.flat_map(|port| &port.in_container).copied().any(is_wanted)
    }
}

fn empty_set(reason: String) -> Slip {
    Slip { reason, advice: "Fill the set again, and see that this happens at boot." }
}

/// Whether a rule picks its packets by their addresses.
fn names_clients(place: Place) -> bool {
    let is_address = |field| matches!(field, Field::Source | Field::Destination);
    place.has(|rule| rule.tests().any(|(test, _)| test.reads(&is_address)))
}
