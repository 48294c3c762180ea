//! Walks over hosts that exist only as values.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use super::*;
use crate::model::Backend;
use crate::ruleset::RuleVerdict::{Accept, Continue, Drop, Jump};
use crate::ruleset::*;

const CLIENT: &str = "10.0.2.2";
const SERVER: &str = "10.0.3.2";
const SERVICE: &str = "10.96.0.1";
/// The one queue that a program reads.
const READ_QUEUE: u16 = 7;

/// A router between the links eth2 and eth3. Link N has 10.0.N.1/24.
struct Host {
    tables: Vec<TableRules>,
    topology: Topology,
    /// The ages of the client's hits in every `recent` list.
    ages: Vec<Option<u32>>,
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn route(destination: Span, kind: u8, interface: u32) -> Route {
    let table = if kind == libc::RTN_LOCAL { libc::RT_TABLE_LOCAL } else { libc::RT_TABLE_MAIN };
    Route {
        family: Family::Ip,
        destination,
        source: Span::ALL,
        tos: 0,
        kind,
        table: table.into(),
        priority: 0,
        hops: 1,
        interface,
        gateway: None,
        preferred_source: None,
        is_configured: false,
        is_learned: false,
        is_unmodelled: false,
    }
}

fn link(index: u32) -> Interface {
    let ip = ip(&format!("10.0.{index}.1"));
    let subnet = Span::around(from_address(ip), 24);
    Interface {
        index,
        name: format!("eth{index}").into(),
        is_up: true,
        has_carrier: true,
        forwarding: true,
        has_ipv4: true,
        addresses: vec![Address { ip, subnet, interface: index }],
        routes: vec![route(subnet, libc::RTN_UNICAST, index)],
        ..Interface::default()
    }
}

fn rule<const N: usize>(statements: [Statement; N], verdict: RuleVerdict) -> Rule {
    Rule { statements: statements.into(), verdict, ..Rule::default() }
}

fn unjudged() -> Statement {
    Statement::If(Test::Unknown("string".into()))
}

fn to(address: &str) -> Statement {
    Statement::If(Test::Is(Field::Destination, Span::host(ip(address))))
}

fn or_mark(bit: u32) -> Statement {
    Statement::Set(Field::Mark, Value::bits(Field::Mark, !bit, bit).into())
}

fn dnat(address: &str) -> Statement {
    Statement::Nat(Box::new(Nat {
        kind: NatKind::Dnat,
        address: Some(Value::constant(from_address(ip(address)))),
        last_address: None,
        keeps_host_bits: false,
        port: None,
        last_port: None,
        base_port: None,
    }))
}

fn connection(server: &str) -> Connection<'static> {
    Connection::new(TCP, ip(CLIENT), ip(server), 80)
}

impl Host {
    fn new() -> Self {
        let interfaces = vec![link(2), link(3)];
        let mut routes = Vec::new();
        for one in &interfaces {
            routes.extend(one.routes.clone());
            routes.push(route(Span::host(one.addresses[0].ip), libc::RTN_LOCAL, one.index));
        }
        let topology = Topology {
            interfaces,
            routing: Routing { routes, rules: Vec::new() },
            forwards_ipv6: false,
            bridges_call_iptables: [None; 2],
            virtual_services: Vec::new(),
        };
        Self { tables: Vec::new(), topology, ages: Vec::new() }
    }

    /// Adds a table, whose first chain is on `hook`. One on the prerouting hook translates.
    fn with(mut self, hook: u32, chains: Vec<Vec<Rule>>) -> Self {
        let chain = |(rules, index): (Vec<Rule>, usize)| Chain {
            name: format!("C{index}").into(),
            hook: (index == 0).then_some(hook),
            chain_type: if hook == hook::PREROUTING {
                BaseChainType::Nat
            } else {
                BaseChainType::Filter
            },
            rules,
            ..Chain::default()
        };
        self.tables.push(TableRules {
            backend: Backend::Legacy,
            family: Family::Ip.number(),
            name: b"filter".into(),
            is_dormant: false,
            chains: chains.into_iter().zip(0..).map(chain).collect(),
        });
        self
    }

    fn forwarding(rules: Vec<Rule>) -> Self {
        Self::new().with(hook::FORWARD, vec![rules])
    }

    fn walker(&self) -> Walker<'_> {
        Walker::new(self.tables.iter().collect(), &self.topology, self)
    }

    fn walk(&self) -> Walk<'_> {
        self.walker().walk(&connection(SERVER))
    }
}

impl Deferred for Host {
    fn rules(&self, _: &TableRules, _: &Chain) -> Result<Vec<Rule>, Unread> {
        Err(Unread("the chain has gone".into()))
    }

    fn set(&self, _: &TableRules, _: &[u8]) -> Result<Rc<Set>, Unread> {
        Err(Unread("the set is too large".into()))
    }

    fn ipset(&self, _: u16) -> Result<Rc<Set>, Unread> {
        Err(Unread("the ipset is too large".into()))
    }

    fn recent_list(&self, _: &[u8]) -> Result<Rc<Set>, Unread> {
        let key: Box<[u8]> = recent_key(ip(CLIENT)).into();
        let data = Some(MapData::Ages(self.ages.clone().into()));
        let element = Element { first: key.clone(), last: key, data, is_excluded: false };
        Ok(Set { elements: vec![element], ..Set::default() }.into())
    }

    fn queues_in_use(&self) -> Result<&[u16], Unread> {
        Ok(&[READ_QUEUE])
    }
}

#[test]
fn a_drop_names_its_rule_its_packet_and_the_jumps_to_it() {
    let chains =
        vec![vec![rule([], Jump(1))], vec![rule([to(SERVICE)], Drop), rule([to(CLIENT)], Drop)]];
    let host = Host::new().with(hook::FORWARD, chains);
    let walk = host.walk();
    assert_eq!((walk.verdict, walk.cause, walk.leg()), (Verdict::Drop, Cause::Rule, Leg::Reply));
    assert_eq!(walk.reason, "the DROP in rule 2 of C1 in ip filter (legacy)");
    assert_eq!(Vec::from_iter(walk.stack().map(|place| &place.chain.name[..])), [b"C1", b"C0"]);
}

#[test]
fn a_match_that_cannot_be_judged_counts_only_if_it_can_change_the_verdict() {
    for (rules, verdict) in [
        (vec![rule([unjudged()], Accept)], Verdict::Accept),
        (vec![rule([unjudged()], Drop), rule([], Drop)], Verdict::Drop),
        (vec![rule([unjudged()], Accept), rule([unjudged()], Drop)], Verdict::Unknown),
        (vec![rule([unjudged()], Accept), rule([], Accept), rule([], Drop)], Verdict::Accept),
    ] {
        assert_eq!(Host::forwarding(rules).walk().verdict, verdict);
    }
}

#[test]
fn what_could_not_be_read_gives_its_own_reason() {
    let lookup = Lookup { set: b"banned"[..].into(), keys: vec![(Value::Field(Field::Source), 4)] };
    let host = Host::forwarding(vec![rule([Statement::If(Test::InSet(lookup.into()))], Drop)]);
    assert!(host.walk().reason.contains("cannot be judged (the set is too large)"));
    let mut host = Host::forwarding(Vec::new());
    host.tables[0].chains[0].deferred = Some(DeferredRules::new(1).into());
    assert_eq!(host.walk().reason, "the chain has gone");
}

#[test]
fn work_grows_no_faster_than_a_ladder_of_jumps() {
    let ladder = |depth: u32| {
        let mut chains = Vec::from_iter((1..=depth).map(|next| vec![rule([], Jump(next)); 2]));
        chains.push(vec![rule([unjudged()], Accept)]);
        let host = Host::new().with(hook::FORWARD, chains);
        let walk = host.walk();
        assert_eq!(walk.verdict, Verdict::Accept);
        walk.work
    };
    assert!(ladder(48) < 3 * ladder(24));
}

#[test]
fn rules_that_cannot_be_judged_cost_one_test_for_each_packet() {
    let mut rules = Vec::from_iter([1, 2, 4].map(|bit| rule([unjudged(), or_mark(bit)], Continue)));
    rules.extend(vec![rule([unjudged()], Accept); 1000]);
    let host = Host::forwarding(rules);
    let walk = host.walk();
    assert_eq!(walk.verdict, Verdict::Accept);
    assert!(walk.work < 2 * 1000 * 8 * 6, "8 marks, 6 packets: {}", walk.work);
}

#[test]
fn each_limit_is_named() {
    let flat = Host::forwarding(vec![rule([to(SERVICE)], Drop); 100]);
    let mut walker = flat.walker();
    walker.most_work = 150;
    let marks = Host::forwarding(Vec::from_iter(
        (0..6).map(|bit| rule([unjudged(), or_mark(1 << bit)], Continue)),
    ));
    for (walk, limit) in [
        (walker.walk(&connection(SERVER)), "the limit of 150 tests of a packet against a rule"),
        (marks.walk(), "the limit of 32 different packets"),
    ] {
        assert_eq!((walk.verdict, walk.cause), (Verdict::Unknown, Cause::Limit));
        assert!(walk.reason.ends_with(limit), "{}", walk.reason);
    }
}

#[test]
fn a_walk_can_go_on_past_a_fault() {
    let host = Host::forwarding(vec![rule([to(SERVER)], Drop), rule([to(SERVER)], Drop)]);
    let first = host.walk().place().unwrap();
    let after =
        |changes: &[HostChange]| host.walker().with(changes).walk(&connection(SERVER)).reason;
    assert!(after(&[HostChange::Skip(first)]).contains("rule 2"));
    assert_eq!(after(&[HostChange::Accept(first)]), "nothing on this host stops it");
    let idle = rule([], Continue);
    let accept = rule([], Accept);
    let insertions =
        [HostChange::Insert(first.chain, 1, &accept), HostChange::Insert(first.chain, 0, &idle)];
    assert!(after(&insertions).contains("rule 2"));
    assert_eq!(
        after(&[&insertions[..], &[HostChange::Skip(first)]].concat()),
        "nothing on this host stops it"
    );
}

#[test]
fn every_endpoint_gets_a_walk_of_its_own() {
    let chance = || Statement::If(Test::Chance);
    let balancer = vec![
        rule([chance(), dnat("10.0.3.2")], Continue),
        rule([chance(), dnat("10.0.3.3")], Continue),
        rule([dnat("10.0.3.4")], Continue),
    ];
    let host =
        Host::forwarding(vec![rule([to("10.0.3.3")], Drop)]).with(hook::PREROUTING, vec![balancer]);
    let asked = connection(SERVICE);
    let walks = host.walker().walk_each(&asked);
    let fates =
        walks.iter().map(|walk| format!("{} {:?}", walk.server(asked.destination), walk.verdict));
    assert_eq!(
        Vec::from_iter(fates),
        ["10.0.3.2:80 Accept", "10.0.3.3:80 Drop", "10.0.3.4:80 Accept"]
    );
    assert!(walks.iter().all(Walk::has_other_endpoints));
}

#[test]
fn an_entry_in_conntrack_overrules_the_nat_chains() {
    let host = Host::new().with(hook::PREROUTING, vec![vec![rule([dnat(SERVER)], Continue)]]);
    let asked = connection(SERVICE);
    let gone = SocketAddr::new(ip("10.0.9.9"), 80);
    let mut walker = host.walker();
    assert_eq!(walker.walk(&asked).verdict, Verdict::Accept);
    walker.known_entry = Some(ConntrackEntry {
        zone: 0,
        tuples: [[asked.source, asked.destination], [gone, asked.source]],
        mark: 0,
        status: IPS_NAT[1] | IPS_NAT_DONE[0] | IPS_NAT_DONE[1],
    });
    assert_eq!(walker.walk(&asked).reason, "no route leads to 10.0.9.9");
}

#[test]
fn recent_counts_the_listed_hits_and_the_connections_own() {
    let recent = |action, seconds, hit_count| {
        let list = b"ssh"[..].into();
        Box::new(Recent {
            list,
            end: End::Source,
            mask: u128::MAX,
            seconds,
            hit_count,
            action,
            compares_ttl: false,
        })
    };
    let is_new = || Statement::any_bit(Field::CtState, state::NEW, false);
    let mut host = Host::forwarding(vec![
        rule([is_new(), Statement::Remember(recent(RecentAction::Set, 0, 0))], Continue),
        rule([is_new(), Statement::If(Test::Recent(recent(RecentAction::Check, 30, 3)))], Drop),
    ]);
    for (ages, verdict) in [
        (vec![Some(5)], Verdict::Accept),
        (vec![Some(5), Some(5)], Verdict::Drop),
        (vec![Some(5), Some(60)], Verdict::Accept),
        (vec![Some(5), Some(30)], Verdict::Unknown),
        (vec![None, None], Verdict::Unknown),
    ] {
        host.ages = ages;
        assert_eq!(host.walk().verdict, verdict, "{:?}", host.ages);
    }
}

#[test]
fn a_routing_rule_is_unknown_only_if_its_other_selectors_apply() {
    let main =
        || RoutingAction::LookUp { table: libc::RT_TABLE_MAIN.into(), longest_ignored: None };
    let rule = |priority, selectors, action| RoutingRule {
        family: Family::Ip.number(),
        priority,
        selectors,
        is_negated: false,
        action,
    };
    let ports = |port| Selector::DestinationPorts(port..=port);
    for (selectors, verdict) in [
        (vec![ports(80)], Verdict::Drop),
        (vec![ports(81), Selector::Unknown], Verdict::Accept),
        (vec![ports(80), Selector::Unknown], Verdict::Unknown),
        (vec![Selector::Uids(1000..=1000)], Verdict::Accept),
        (vec![Selector::TunnelId], Verdict::Accept),
    ] {
        let mut host = Host::new();
        host.topology.routing.rules =
            vec![rule(1, selectors, RoutingAction::Refuse), rule(2, Vec::new(), main())];
        assert_eq!(host.walk().verdict, verdict);
        host.topology.routing.rules.insert(0, rule(0, Vec::new(), RoutingAction::Goto(2)));
        assert_eq!(host.walk().verdict, Verdict::Accept);
    }
}

#[test]
fn a_bridge_that_filters_vlans_is_not_taken_to_pass() {
    let mut host = Host::new();
    host.topology.interfaces[0].kind = b"bridge".into();
    host.topology.interfaces[0].filters_vlans = true;
    assert_eq!(host.walk().reason, "eth2 filters VLANs, which is not modelled");
}

#[test]
fn a_comment_is_printed_on_one_line() {
    let comment = b"one\n-A two \"x\""[..].into();
    let host = Host::forwarding(vec![Rule { comment, ..rule([], Drop) }]);
    let line = host.walker().printer(host.walk().place().unwrap(), Family::Ip).line();
    assert!(line.contains(r#"comment "one\n-A two \"x\"""#), "{line}");
}

#[test]
fn every_order_of_tied_chains_counts() {
    let step = |from: u32| {
        let has_mark =
            Statement::If(Test::Bits { field: Field::Mark, mask: u32::MAX, value: from });
        let next = Statement::Set(Field::Mark, Value::bits(Field::Mark, 0, from + 1).into());
        rule([has_mark, next], if from == 3 { Drop } else { Continue })
    };
    // Whichever order it is, only one of the 24 drops the packet.
    for steps in [[0, 2, 1, 3], [1, 3, 0, 2], [2, 0, 3, 1], [3, 2, 1, 0]] {
        let add = |host: Host, from| host.with(hook::FORWARD, vec![vec![step(from)]]);
        let host = steps.into_iter().fold(Host::new(), add);
        assert_eq!(host.walk().cause, Cause::Order, "{steps:?}");
    }
}

#[test]
fn many_tied_chains_end_at_the_limit_only_if_they_change_the_packet() {
    for (each, cause) in
        [(rule([], Accept), Cause::Delivered), (rule([or_mark(1)], Accept), Cause::Limit)]
    {
        let add = |host: Host, _| host.with(hook::FORWARD, vec![vec![each.clone()]]);
        let host = (0..20).fold(Host::new(), add);
        let mut walker = host.walker();
        walker.most_work = 1_000_000;
        assert_eq!(walker.walk(&connection(SERVER)).cause, cause);
    }
}

#[test]
fn each_port_of_a_range_is_followed() {
    let Statement::Nat(mut nat) = dnat(SERVER) else { unreachable!() };
    nat.port = Some(Value::constant(from_port(8000)));
    nat.last_port = Some(8002);
    let closed = Statement::If(Test::Is(Field::DestinationPort, Span::ports(8001, 8001)));
    let host = Host::forwarding(vec![rule([closed], Drop)])
        .with(hook::PREROUTING, vec![vec![rule([Statement::Nat(nat)], Continue)]]);
    let walks = host.walker().walk_each(&connection(SERVICE));
    let verdicts = Vec::from_iter(walks.iter().map(|walk| walk.verdict));
    assert_eq!(verdicts, [Verdict::Accept, Verdict::Drop, Verdict::Accept]);
}

#[test]
fn a_queue_is_unknown_only_while_a_program_reads_it() {
    for (first, count, has_bypass, wanted) in [
        (READ_QUEUE, 1, true, (Verdict::Unknown, Cause::NotModelled)),
        (0, READ_QUEUE + 1, false, (Verdict::Unknown, Cause::NotModelled)),
        (0, READ_QUEUE, false, (Verdict::Drop, Cause::UnreadQueue)),
        (0, READ_QUEUE, true, (Verdict::Accept, Cause::Delivered)),
    ] {
        let queue = Statement::Queue(Queue { first, count, has_bypass });
        let rules = vec![rule([queue], RuleVerdict::Unknown), rule([], Drop)];
        let host = Host::new().with(hook::FORWARD, vec![rules]);
        let walk = host.walk();
        assert_eq!((walk.verdict, walk.cause), wanted, "{first} {count} {has_bypass}");
    }
}
