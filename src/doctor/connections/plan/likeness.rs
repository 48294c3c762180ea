//! Grouping the pods, nodes and endpoints that the host treats alike, so that one walk stands for many.
//!
//! Every range that a rule, a set or a routing rule names cuts a field's values at its two ends. No test
//! can tell two values between the same cuts apart. Where walking everything is cheap, nothing is grouped.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use once_cell::unsync::OnceCell;

use crate::doctor::asked;
use crate::doctor::connections::judge::WORK_OF_A_WALK;
use crate::doctor::networks::Member;
use crate::doctor::owners::kube_proxy;
use crate::model::Family;
use crate::ruleset::{Field, Interface, Place, PortState, Rule, Selector, Span, Test, Value};
use crate::ruleset::{from_address, from_port, from_word, number};
use crate::walk::Walker;

/// How many rules one kind of connection may be tried against before its cases are grouped.
const MOST_UNGROUPED_WORK: usize = 1_000_000;

pub struct Likeness<'w, 'a> {
    walker: &'w Walker<'a>,
    family: Family,
    /// The most that a packet can cost.
    work_of_a_packet: usize,
    cuts: OnceCell<Cuts>,
}

/// Where the rules cut the values of each kind of field, in order.
#[derive(Default)]
struct Cuts {
    addresses: Vec<u128>,
    ports: Vec<u128>,
    link_names: Vec<u128>,
    link_indexes: Vec<u128>,
    /// A rule tests some bits of an address, which are no range. Then no two addresses are alike.
    has_masked_address: bool,
}

/// The same for two values that the rules treat alike.
type Class = u128;

/// The same for two members whose links are set up alike.
#[derive(PartialEq, Eq, Hash)]
pub struct LinkClass {
    is_routed_home: bool,
    rp_filter: u32,
    has_carrier: bool,
    is_hairpin: bool,
    is_isolated: bool,
    is_forwarding: bool,
}

impl<'w, 'a> Likeness<'w, 'a> {
    pub fn new(walker: &'w Walker<'a>, family: Family) -> Self {
        let tables = walker.tables.iter().filter(|table| table.sees(family));
        let rules: usize =
            tables.flat_map(|table| &table.chains).map(|chain| chain.rules.len()).sum();
        Self { walker, family, work_of_a_packet: rules + WORK_OF_A_WALK, cuts: OnceCell::new() }
    }

    pub fn can_afford(&self, walks: usize) -> bool {
        walks <= 2 || walks.saturating_mul(self.work_of_a_packet) <= MOST_UNGROUPED_WORK
    }

    /// The first of `items` with each key, or all of them.
    pub fn representatives<T: Copy, K: Eq + Hash>(
        &self,
        items: &[T],
        key: impl Fn(&T) -> K,
    ) -> Vec<T> {
        let keeps_all = self.can_afford(items.len());
        let mut seen = HashSet::new();
        items.iter().filter(|item| keeps_all || seen.insert(key(item))).copied().collect()
    }

    pub fn of_member(&self, member: &Member) -> impl Eq + Hash + use<> {
        let cuts = self.cuts();
        let name = class(&cuts.link_names, number(&member.link.name));
        let index = class(&cuts.link_indexes, from_word(member.link.index));
        (self.by_rules(member.address), name, index, self.of_link(member))
    }

    pub fn of_link(&self, member: &Member) -> LinkClass {
        let is_its = |port: &&Interface| port.peer_addresses.contains(&member.address);
        let port = self.walker.topology.ports(member.link).find(is_its).unwrap_or(member.link);
        let route = self.walker.route_to(member.address);
        LinkClass {
            is_routed_home: route.is_some_and(|route| route.interface == member.link.index),
            rp_filter: member.link.rp_filter,
            has_carrier: port.has_carrier,
            is_hairpin: port.port.is_hairpin,
            is_isolated: port.port.is_isolated,
            is_forwarding: port.port.state == PortState::Forwarding,
        }
    }

    /// For an address that is reached by a route.
    pub fn of_address(&self, address: IpAddr) -> (Class, Option<(u32, u8)>) {
        let route = self.walker.route_to(address);
        (self.by_rules(address), route.map(|route| (route.interface, route.kind)))
    }

    pub fn of_socket(&self, socket: SocketAddr) -> (Class, Class) {
        (self.by_rules(socket.ip()), class(&self.cuts().ports, from_port(socket.port())))
    }

    /// An endpoint on a bridge of this host's is like no other, since it may be gone.
    pub fn of_endpoint(&self, endpoint: SocketAddr) -> impl Eq + Hash + use<> {
        let route = self.walker.route_to(endpoint.ip());
        let link = route
            .filter(|route| route.is_on_link())
            .and_then(|route| self.walker.topology.interface(route.interface));
        let own = link
            .filter(|link| link.is_bridge() && !link.has_default_route(self.family))
            .map(|_| endpoint.ip());
        (
            self.of_socket(endpoint),
            route.map(|route| (route.interface, route.kind, route.is_default())),
            own,
        )
    }

    fn by_rules(&self, address: IpAddr) -> Class {
        let cuts = self.cuts();
        let value = from_address(address);
        if cuts.has_masked_address { value } else { class(&cuts.addresses, value) }
    }

    fn cuts(&self) -> &Cuts {
        self.cuts.get_or_init(|| Cuts::of(self.walker, self.family))
    }
}

fn class(cuts: &[u128], value: u128) -> Class {
    cuts.partition_point(|&cut| cut <= value) as Class
}

impl Cuts {
    /// kube-proxy's rules for single services are left out. They name every endpoint, and treat all alike.
    fn of(walker: &Walker, family: Family) -> Self {
        let mut cuts = Self::default();
        let mut seen_sets = HashSet::new();
        for table in walker.tables.iter().filter(|table| table.sees(family)) {
            let is_for_service =
                |rule: &&Rule| table.target(rule).is_some_and(kube_proxy::is_service_chain);
            for chain in table.chains.iter().filter(|chain| !kube_proxy::is_service_chain(chain)) {
                let rules = chain.rules.iter().filter(|rule| !is_for_service(rule));
                for statement in rules.flat_map(|rule| &rule.statements) {
                    statement.test().into_iter().for_each(|(test, _)| cuts.by_test(test));
                    let Some((set, parts)) =
                        asked::searched(walker, Place::of(table, chain), statement)
                    else {
                        continue;
                    };
                    for part in &parts {
                        let Some(field) = part.field else { continue };
                        if seen_sets.insert((Rc::as_ptr(&set), part.offset)) {
                            part.spans(&set).for_each(|span| cuts.cut(field, span));
                        }
                    }
                }
            }
        }
        for selector in walker.topology.routing.rules.iter().flat_map(|rule| &rule.selectors) {
            match selector {
                Selector::Source(span) | Selector::Destination(span) => {
                    cuts.cut(Field::Source, *span)
                }
                Selector::Input(name) => cuts.cut(Field::Input, Span::around(*name, u128::BITS)),
                Selector::DestinationPorts(ports) => {
                    cuts.cut(Field::DestinationPort, Span::ports(*ports.start(), *ports.end()));
                }
                _ => {}
            }
        }
        for list in
            [&mut cuts.addresses, &mut cuts.ports, &mut cuts.link_names, &mut cuts.link_indexes]
        {
            list.sort_unstable();
            list.dedup();
        }
        cuts
    }

    fn by_test(&mut self, test: &Test) {
        match test {
            Test::Is(field, span) => self.cut(*field, *span),
            Test::Among(value, spans) => match (&**value, value.field()) {
                (Value::Field(field), _) => spans.iter().for_each(|span| self.cut(*field, *span)),
                (_, Some(Field::Source | Field::Destination)) => self.has_masked_address = true,
                _ => {}
            },
            Test::Either(both) => both.iter().for_each(|test| self.by_test(test)),
            _ => {}
        }
    }

    fn cut(&mut self, field: Field, span: Span) {
        let list = match field {
            Field::Source | Field::Destination | Field::Tuple { is_port: false, .. } => {
                &mut self.addresses
            }
            Field::SourcePort | Field::DestinationPort | Field::Tuple { .. } => &mut self.ports,
            Field::Input | Field::Output => &mut self.link_names,
            Field::InputIndex | Field::OutputIndex => &mut self.link_indexes,
            _ => return,
        };
        // A long list of rules often has one part that they all repeat.
        let ends = [span.first, span.last.saturating_add(1)];
        if !list.ends_with(&ends) {
            list.extend(ends);
        }
    }
}
