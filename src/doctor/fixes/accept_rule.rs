//! The one narrow command that lets a dead connection past a rule that has no known owner.

use std::ptr;

use crate::doctor::connections::{Fault, Goal, Judge, Requirement, is_aimed};
use crate::doctor::fixes::shell::{in_table, quote};
use crate::model::Family;
use crate::ruleset::{
    Chain, Field, NFPROTO_INET, Place, Rule, RuleVerdict, Span, Statement, Test, hook,
};
use crate::ruleset::{number, state};
use crate::walk::{self, HostChange, Leg};

/// The IPv4 ranges that are not the internet. A cloud's metadata service is in the last.
const PRIVATE: [([u8; 2], u32); 5] =
    [([10, 0], 8), ([172, 16], 12), ([192, 168], 16), ([100, 64], 10), ([169, 254], 16)];

/// Tests a listed rule's target. That comes last, after a comment that may have several lines.
const IS_DROP: &str = "tail -n 1 | grep -qE -e ' -j (DROP|REJECT)( --reject-with [a-z0-9-]+)?$'";

/// The rules that one script inserts. Each moves those behind it to a higher number.
#[derive(Default)]
pub struct Insertions(Vec<Insertion>);

struct Insertion {
    chain: *const Chain,
    /// The index, before any insertion, of the rule that it goes ahead of.
    index: usize,
    rule: Rule,
}

pub enum Admission {
    Command(String),
    /// The script already inserts the same rule.
    Done,
}

impl Insertions {
    /// `None` unless the host, walked as it would be afterwards, carries the connection.
    pub fn accept_rule_for(
        &mut self,
        judge: &Judge,
        requirement: &Requirement,
        fault: &Fault,
    ) -> Option<Admission> {
        let place = fault.walk.place().filter(|_| !is_aimed(&fault.walk))?;
        if fault.walk.stack().any(is_followed_by_decisions) {
            return None;
        }
        let mut statements = tests(judge, requirement, fault)?;
        if place.table.family == NFPROTO_INET {
            statements
                .insert(0, Statement::If(Test::is(Field::Family, &[requirement.family.number()])));
        }
        let rule =
            Rule { statements: statements.into(), verdict: RuleVerdict::Accept, ..Rule::default() };
        let index = place.rule.map_or(place.chain.rules.len(), |(index, _)| index);
        let after = judge.walker.clone().with(&fault.other_fixes).with(&[HostChange::Insert(
            place.chain,
            index,
            &rule,
        )]);
        if after.walk(&fault.sample).verdict != walk::Verdict::Accept {
            return None;
        }
        let chain = ptr::from_ref(place.chain);
        let mut ahead =
            self.0.iter().filter(|earlier| earlier.chain == chain && earlier.index <= index);
        let number = index + 1 + ahead.clone().count();
        if ahead.any(|earlier| earlier.rule == rule) {
            return Some(Admission::Done);
        }
        let body = judge.walker.printer(place, requirement.family).rule(&rule);
        let command = insertion_command(place, number, &body)?;
        self.0.push(Insertion { chain, index, rule });
        Some(Admission::Command(command))
    }
}

/// An ACCEPT would also skip the rules behind a place, and they may deny some of the traffic on purpose.
fn is_followed_by_decisions(Place { chain, rule, .. }: Place) -> bool {
    let decides =
        |rule: &Rule| !matches!(rule.verdict, RuleVerdict::Accept | RuleVerdict::Continue);
    rule.is_some_and(|(index, _)| chain.rules.iter().skip(index + 1).any(decides))
}

/// What the new rule matches: no more than the requirement's own connections.
fn tests(
    judge: &Judge,
    requirement: &Requirement,
    Fault { sample, walk, .. }: &Fault,
) -> Option<Vec<Statement>> {
    let topology = judge.walker.topology;
    let is = |field, span| Statement::If(Test::Is(field, span));
    let mut tests = Vec::new();
    for (field, index) in [Field::Input, Field::Output].into_iter().zip(walk.links) {
        let Some(link) = topology.interface(index) else { continue };
        let name = match &requirement.network.patterns[..] {
            _ if !requirement.network.has(index) => &link.name,
            [pattern] => pattern,
            _ => return None,
        };
        let stem = name.strip_suffix(b"+").filter(|_| *name != link.name);
        if !is_plain(stem.unwrap_or(name)) {
            return None;
        }
        tests.push(is(field, stem.map_or(Span::around(number(name), 128), Span::of)));
    }
    let server = walk.server(sample.destination);
    let port = [
        is(Field::Protocol, Span::of(&[sample.protocol])),
        is(Field::DestinationPort, Span::ports(server.port(), server.port())),
    ];
    let states = if walk.place()?.is_iptables() { Field::XtState } else { Field::CtState };
    let replies = Statement::any_bit(states, state::ESTABLISHED | state::RELATED, false);
    // Other networks behind the uplink must stay closed.
    let is_plain_uplink = topology.interface(walk.links[1]).is_some_and(|uplink| {
        uplink.routes(requirement.family).all(|route| route.is_default() || route.gateway.is_none())
    });
    let private = |(start, bits): ([u8; 2], u32)| {
        Statement::Unless(Test::among(Field::Destination, [Span::around(number(&start), bits)]))
    };
    match (walk.hook()?, requirement.goal) {
        (hook::PREROUTING | hook::POSTROUTING, _) => return None,
        _ if walk.leg() != Leg::Request => tests.push(replies),
        (_, Goal::Neighbour | Goal::Overlay | Goal::FromKubelet) => {}
        (_, Goal::ApiServer | Goal::Kubelet) | (hook::INPUT, Goal::EngineDns)
            if !walk.has_other_endpoints() =>
        {
            tests.push(is(Field::Destination, Span::host(server.ip())));
            tests.extend(port);
        }
        (hook, Goal::Tunnel) => {
            let (field, far) = match hook {
                hook::INPUT => (Field::Source, sample.source),
                _ => (Field::Destination, server),
            };
            tests.push(is(field, nodes_subnet(judge, far.ip())?));
            tests.extend(port.into_iter().take(if server.port() == 0 { 1 } else { 2 }));
        }
        (_, Goal::Outside) if is_plain_uplink => match requirement.family {
            Family::Ip => tests.extend(PRIVATE.map(private)),
            Family::Ip6 => tests.push(is(Field::Destination, Span::around(number(&[0x20]), 3))),
        },
        // Who may reach a published port, or what a service leads to, is the operator's to say.
        _ => return None,
    }
    Some(tests)
}

/// The subnet that this node shares with another. A tunnel must not be opened to anybody else.
pub fn nodes_subnet(judge: &Judge, peer: std::net::IpAddr) -> Option<Span> {
    judge.walker.route_to(peer).filter(|route| route.is_on_link()).map(|route| route.destination)
}

/// Whether a shell, iptables and nft all read a name as it stands.
fn is_plain(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
}

/// `number` is the one that the dropping rule will have by then.
fn insertion_command(place: Place, number: usize, body: &str) -> Option<String> {
    if !is_plain(&place.table.name) || !is_plain(&place.chain.name) {
        return None;
    }
    let table = place.table;
    let chain = quote(&place.chain.name);
    Some(match (place.is_iptables(), place.rule) {
        (true, None) => format!("{} -A {chain} {body}", in_table(table)),
        // Rules move, so this makes sure that the number still is that of a drop.
        (true, Some(_)) => format!(
            "{iptables} -S {chain} {number} | {IS_DROP} &&\n  {iptables} -I {chain} {number} {body}",
            iptables = in_table(table),
        ),
        // iptables could no longer list a table of its own that held a rule in nft's form.
        _ if table.iptables().is_some() && table.rules().any(Rule::is_iptables) => return None,
        (false, None) => format!("nft 'add rule {table} {chain} {body}'"),
        (false, Some((_, drop))) => {
            format!("nft 'insert rule {table} {chain} position {} {body}'", drop.handle)
        }
    })
}
