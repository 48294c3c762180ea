//! The one narrow command that lets a dead connection past a rule that has no known owner.

use super::commands::{in_table, quote};
use super::connections::{Duty, Fault, Goal, Judge, is_aimed};
use super::snapshot::{
    Draft, Field, Origin, Rule, Span, Statement, Test, Verdict, from_address, number, state,
};
use super::walk::{self, Change, Leg, Place, spell};
use crate::model::Family;
use crate::netfilter::nft::wire::INET_FAMILY;

/// The IPv4 ranges that are not the internet. A cloud's metadata service is in the last.
const PRIVATE: [([u8; 2], u32); 5] =
    [([10, 0], 8), ([172, 16], 12), ([192, 168], 16), ([100, 64], 10), ([169, 254], 16)];

/// `None` unless the host, walked as it would be afterwards, carries the connection.
pub fn command(judge: &Judge, duty: &Duty, fault: &Fault) -> Option<String> {
    let place = fault.walk.place().filter(|_| !is_aimed(&fault.walk))?;
    // An ACCEPT would also skip these, and they may deny some of the traffic on purpose.
    let has_more = |place: Place| {
        let later = place.rule.and_then(|(index, _)| place.chain.rules.get(index + 1..));
        later
            .unwrap_or_default()
            .iter()
            .any(|rule| !matches!(rule.verdict, Verdict::Accept | Verdict::Continue))
    };
    if fault.walk.stack().any(has_more) {
        return None;
    }
    let mut tests = tests(judge, duty, fault)?;
    if place.table.family == INET_FAMILY {
        tests.insert(0, Statement::If(Test::Is(Field::Family, Span::of(&[duty.family.number()]))));
    }
    let rule = Draft { statements: tests, verdict: Verdict::Accept, ..Draft::default() }
        .finish(Origin::Iptables, 0);
    let index = place.rule.map_or(place.chain.rules.len(), |(index, _)| index);
    let after = judge.walker.clone().with(&[Change::Insert(place.chain, index, &rule)]);
    (after.walk(&fault.sample).verdict == walk::Verdict::Accept)
        .then(|| spell_command(judge, place, &rule, duty.family))?
}

/// What the new rule matches: no more than the duty's own connections.
fn tests(judge: &Judge, duty: &Duty, Fault { sample, walk, .. }: &Fault) -> Option<Vec<Statement>> {
    let topology = judge.walker.topology;
    let is = |field, span| Statement::If(Test::Is(field, span));
    let mut tests = Vec::new();
    for (field, index) in [Field::Input, Field::Output].into_iter().zip(walk.links) {
        let Some(link) = topology.interface(index) else { continue };
        let name = match &duty.network.patterns[..] {
            _ if !duty.network.has(index) => &link.name,
            [pattern] => pattern,
            _ => return None,
        };
        let stem = name.strip_suffix(b"+").filter(|_| *name != link.name);
        if !is_plain(stem.unwrap_or(name)) {
            return None;
        }
        tests.push(is(field, stem.map_or(Span::around(number(name), 128), Span::of)));
    }
    let server = walk.translated[1].unwrap_or(sample.destination);
    let bits = if duty.family == Family::Ip { 32 } else { 128 };
    let port = [
        is(Field::Protocol, Span::of(&[sample.protocol])),
        is(Field::DestinationPort, Span::ports(server.port(), server.port())),
    ];
    match (walk.hook()? as i32, duty.goal) {
        (libc::NF_INET_PRE_ROUTING | libc::NF_INET_POST_ROUTING, _) => return None,
        _ if walk.leg() != Leg::Request => tests.push(Statement::any_bit(
            if spell::is_iptables(walk.place()?) { Field::XtState } else { Field::CtState },
            state::ESTABLISHED | state::RELATED,
            false,
        )),
        (_, Goal::Neighbour | Goal::Overlay | Goal::FromKubelet) => {}
        (_, Goal::ApiServer | Goal::Kubelet) => {
            tests.push(is(Field::Destination, Span::around(from_address(server.ip()), bits)));
            tests.extend(port);
        }
        (_, Goal::Tunnel) => {
            tests.push(is(Field::Source, nodes_subnet(judge, sample.source.ip())?));
            tests.extend(port.into_iter().take(if server.port() == 0 { 1 } else { 2 }));
        }
        // Other networks behind the uplink stay closed.
        (_, Goal::Outside)
            if topology
                .interface(walk.links[1])?
                .routes(duty.family)
                .all(|route| route.is_default() || route.gateway.is_none()) =>
        {
            match duty.family {
                Family::Ip => tests.extend(PRIVATE.map(|(start, bits)| {
                    Statement::Unless(Test::among(
                        Field::Destination,
                        [Span::around(number(&start), bits)],
                    ))
                })),
                Family::Ip6 => tests.push(is(Field::Destination, Span::around(number(&[0x20]), 3))),
            }
        }
        // Who may reach a published port, or what a service leads to, is the operator's to say.
        _ => return None,
    }
    Some(tests)
}

/// The subnet that this node shares with another. A tunnel must not be opened to anybody else.
pub fn nodes_subnet(judge: &Judge, peer: std::net::IpAddr) -> Option<Span> {
    let route = judge.walker.route_to(peer)?;
    (route.gateway.is_none() && !route.is_default()).then_some(route.destination)
}

/// Whether a shell, iptables and nft all read a name as it stands.
fn is_plain(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphabetic)
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
}

fn spell_command(judge: &Judge, place: Place, rule: &Rule, family: Family) -> Option<String> {
    let body = spell::body(rule, place, family, judge.walker.sets);
    if !is_plain(&place.table.name) || !is_plain(&place.chain.name) {
        return None;
    }
    let (table, chain) = (place.table, quote(&place.chain.name));
    Some(match (spell::is_iptables(place), place.rule) {
        (true, None) => format!("{} -A {chain} {body}", in_table(table)),
        // Rules move, so this makes sure that the number still is that of a drop.
        (true, Some((index, _))) => format!(
            "{iptables} -S {chain} {number} | grep -qE -e '-j (DROP|REJECT)' &&\n  {iptables} -I {chain} {number} {body}",
            iptables = in_table(table),
            number = index + 1,
        ),
        // iptables could no longer list a table of its own that held a rule in nft's form.
        _ if table.iptables().is_some() && table.rules().any(Rule::is_iptables) => return None,
        (false, None) => format!("nft 'add rule {table} {chain} {body}'"),
        (false, Some((_, drop))) => {
            format!("nft 'insert rule {table} {chain} position {} {body}'", drop.handle)
        }
    })
}
