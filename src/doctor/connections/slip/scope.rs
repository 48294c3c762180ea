//! Drops that take more than they were written for, by their order or by a condition that they lack.

use super::{PARTIES, Refusal, Slip};
use crate::doctor::connections::policy;
use crate::doctor::owners;
use crate::ruleset::{End, Field, Place, Rule, RuleVerdict, Span, Test};
use crate::walk::{Leg, Verdict, Walk};

/// How many of the visitors that a firewall names are tried.
const MOST_VISITORS: usize = 8;

impl<'a> Refusal<'_, 'a> {
    /// An exception to the drop that stands behind it, as when it was appended.
    pub(super) fn shadowed_rule(&self) -> Option<Slip> {
        let Place { table, chain, rule } = self.drop;
        let (index, drop) = rule.filter(|_| owners::is_operators(table, chain))?;
        let behind = self.judge.walker.rules(self.drop).ok()?.get(index + 1..)?;
        self.judge.spend(behind.len());
        // Behind the last drop, a rule that admits can only be meant as an exception to an earlier one.
        let last_drop = behind.iter().rposition(|rule| rule.drops() || rule.target().is_some());
        let is_exception = |&(offset, allow): &(usize, &Rule)| {
            let is_last = !chain.policy_is_drop && last_drop < Some(offset);
            matches!(allow.verdict, RuleVerdict::Accept | RuleVerdict::Return)
                && is_narrower(allow, drop)
                && self.admits_such_packets(allow)
                && (is_last || self.has_same_links(allow, drop))
        };
        let (offset, _) = behind.iter().enumerate().find(is_exception)?;
        Some(Slip {
            reason: format!("the exception in rule {} stands behind it", index + offset + 2),
            advice: "Move the exception ahead of the drop. `iptables -A` and nft's `add rule` put a rule last.",
        })
    }

    /// Whether a rule would admit this packet, or one like it to or from another host outside.
    fn admits_such_packets(&self, allow: &Rule) -> bool {
        let is_outward = self.is_from_member();
        let (field, link) = match is_outward {
            true => (Field::Destination, self.packet.output),
            false => (Field::Source, self.packet.input),
        };
        let is_same_way = |span: &Span| {
            let way = self.judge.walker.link_to(span.middle(self.packet.family()));
            way.is_some_and(|way| way.index == link.index)
        };
        let may_differ = |&(test, is_negated): &(&Test, bool)| {
            let is_service = |field| matches!(field, Field::DestinationPort | Field::Protocol);
            !is_negated
                && (test.spans(field).iter().any(is_same_way)
                    || is_outward && test.reads(&is_service))
        };
        self.failed_tests(allow, self.packet).iter().all(may_differ)
    }

    /// Whether no packet gets to `allow` by another interface than `drop` names.
    fn has_same_links(&self, allow: &Rule, drop: &Rule) -> bool {
        let is_visitor = !self.is_from_member();
        let is_implied = |test: &Test| {
            is_visitor
                && !allow.asks(Field::Source).is_empty()
                && !test.spans(Field::Input).is_empty()
        };
        let mut links = drop.tests().filter(|(test, _)| test.reads(&Field::is_interface));
        links.all(|own| allow.tests().any(|other| other == own) || is_implied(own.0))
    }

    /// A firewall that admits some visitors and drops all others, and that meets the containers' own
    /// connections to the web. The sources that it names lie where those connections go.
    pub(super) fn guard_for_visitors(&self) -> Option<Slip> {
        let is_outside = |span: &Span| {
            let way = self.judge.walker.link_to(span.middle(self.packet.family()));
            !span.has(self.packet.address(End::Source))
                && way.is_some_and(|way| way.index == self.packet.output.index)
        };
        let names_visitors =
            |test: &Test| test.spans(Field::Source).first().is_some_and(is_outside);
        let picks_sender = |(test, is_negated): (&Test, bool)| {
            test.reads(&|field| {
                matches!(field, Field::Input | Field::InputIndex | Field::Destination)
            }) || test.reads(&|field| field == Field::Source)
                && !(is_negated && names_visitors(test))
        };
        let excepts =
            |rule: &Rule| rule.tests().any(|(test, is_negated)| is_negated && names_visitors(test));
        let admits_visitors = |rule: &Rule| {
            let failed = self.failed_tests(rule, self.packet);
            matches!(failed[..], [(test, false)] if names_visitors(test))
        };
        let on_the_way =
            |is_wanted: &dyn Fn(&Rule) -> bool| self.fault.walk.stack().any(|at| at.has(is_wanted));
        let names_exit =
            |rule: &Rule| rule.tests().any(|(test, _)| test.reads(&Field::is_interface));
        let is_guard = self.is_to_web()
            && policy::is_aimed(&self.fault.walk)
            && !on_the_way(&|rule| rule.tests().any(picks_sender))
            && (on_the_way(&excepts)
                || !on_the_way(&names_exit)
                    && self.allowing_rules().any(|at| at.has(admits_visitors)));
        is_guard.then(|| Slip {
            reason: "it looks meant for visitors, but does not name their way in".into(),
            advice: "Have the rule name the interface that visitors come in by, with `-i` or `iifname`.",
        })
    }

    /// A guard against guessing passwords that counts every new connection, and has caught a container.
    pub(super) fn counts_everything(&self) -> Option<Slip> {
        let counts =
            |(test, _): (&Test, bool)| matches!(test, Test::Recent(list) if list.hit_count > 0);
        let is_caught = self.is_from_member()
            && self.drop.has(|rule| rule.tests().any(counts))
            && !policy::is_aimed(&self.fault.walk);
        is_caught.then(|| Slip {
            reason: "it names no port or interface, so its `recent` list counts all of their connections".into(),
            advice: "Have the rules for that list name the port and the interface that they guard.",
        })
    }

    /// The firewall makes exceptions for some visitors, and none of those gets through either.
    pub(super) fn admits_nobody(&self) -> Option<Slip> {
        let allowed = self.allowing_rules().filter_map(|at| at.rule).filter(|(_, rule)| {
            matches!(self.failed_tests(rule, self.packet)[..], [(test, false)] if !test.spans(Field::Source).is_empty())
        });
        let mut named = excepted(self.drop);
        named.extend(allowed.flat_map(|(_, rule)| rule.asks(Field::Source)));
        let mut deaths = Vec::<Walk>::new();
        for index in 0..=MOST_VISITORS {
            let Some(span) = named.get(index) else { break };
            let client = span.middle(self.packet.family());
            let way = self.judge.walker.link_to(client).map(|link| link.index);
            if way != Some(self.packet.input.index) {
                continue;
            }
            let mut sample = self.fault.sample;
            sample.source.set_ip(client);
            let walk = self.judge.walk(&sample);
            let drop =
                walk.place().filter(|_| walk.verdict == Verdict::Drop && index < MOST_VISITORS)?;
            let more =
                Vec::from_iter(excepted(drop).into_iter().filter(|span| !named.contains(span)));
            named.extend(more);
            deaths.push(walk);
        }
        if let Some(walk) = deaths.iter().find(|walk| walk.leg() != Leg::Request) {
            return Some(Slip {
                reason: format!("those that it excepts lose their replies to {}", walk.reason),
                advice: "Accept the packets of established connections ahead of the drop.",
            });
        }
        let mut rivals = deaths.iter().filter_map(Walk::place);
        let rival = rivals.find(|&at| !at.is(self.drop) && !excepted(at).is_empty())?;
        Some(Slip {
            reason: format!("those that it excepts meet {rival}, so nobody gets through"),
            advice: "Each rule that drops all but some sources also drops the other's. Admit each by a rule of its own, and then drop the rest.",
        })
    }
}

/// The sources that a dropping rule spares.
fn excepted(drop: Place) -> Vec<Span> {
    let tests = drop.rule.into_iter().flat_map(|(_, rule)| rule.tests());
    let negated = tests.filter(|&(_, is_negated)| is_negated);
    negated.flat_map(|(test, _)| test.spans(Field::Source)).copied().collect()
}

/// Whether `drop` takes every address and port that `allow` does, and more.
fn is_narrower(allow: &Rule, drop: &Rule) -> bool {
    let is_covered = |(test, is_negated): (&Test, bool)| {
        let covers = |&field: &Field| {
            let is_inside = |inner: &Span| {
                test.spans(field)
                    .iter()
                    .any(|outer| outer.contains(inner.first) && outer.contains(inner.last))
            };
            !is_negated && !allow.asks(field).is_empty() && allow.asks(field).iter().all(is_inside)
        };
        let is_about_all = |field| {
            matches!(field, Field::CtState | Field::XtState | Field::TcpFlags | Field::Family)
        };
        allow.tests().any(|own| own == (test, is_negated))
            || PARTIES.iter().chain(&[Field::Protocol]).any(covers)
            || test.reads(&|field| field.is_interface() || is_about_all(field))
    };
    let is_more_exact = |&field: &Field| allow.asks(field) != drop.asks(field);
    drop.tests().all(is_covered) && PARTIES.iter().any(is_more_exact)
}
