//! The other ways in: by further interfaces, and by the ports that an operator's own rules forward.

use std::collections::HashSet;
use std::net::IpAddr;

use super::Plan;
use crate::capture::Captured;
use crate::doctor::connections::{Case, Goal, Requirement, visitor};
use crate::doctor::networks::Network;
use crate::doctor::{Node, owners, words};
use crate::model::Family;
use crate::ruleset::{Effect, Field, Interface, Rule, Span, Value, hook, link_names};
use crate::ruleset::{number, protocol_name, to_address};
use crate::walk::{self, Connection, TCP, UDP, Walker};

const MOST_LINKS: usize = 4;
const MOST_FORWARDS: usize = 32;

impl<'a> Plan<'a> {
    /// One port stands for all, since only routing is judged on these ways.
    pub(super) fn add_other_entrances(
        &mut self,
        node: &'a Node,
        walker: &Walker<'a>,
        family: Family,
    ) -> Captured<()> {
        let is_port = |one: &&Requirement| {
            matches!(one.goal, Goal::Published | Goal::NodePort) && one.family == family
        };
        let Some(port) = self.requirements.iter().find(is_port) else { return Ok(()) };
        let (network, usual) = (port.network, port.cases[0].samples[0]);
        let mut links = node.outer_interfaces(&|_| true)?;
        links.retain(|link| link.has_carrier && !link_names::is_vpn(link));
        for link in links.into_iter().take(MOST_LINKS) {
            let Some(own) = link.addresses(family).next() else { continue };
            let subnets = link.routes(family).filter(|route| route.destination == own.subnet);
            let neighbour = subnets.flat_map(|route| walker.topology.hosts_in(route)).next();
            let is_spare_uplink = link.has_default_route(family)
                && usual.input.is_some_and(|input| input.index != link.index);
            let from_afar = is_spare_uplink.then_some(walk::outside(family));
            for client in neighbour.into_iter().chain(from_afar) {
                let number = usual.destination.port();
                let sample = Connection::new(usual.protocol, client, own.ip, number);
                self.optional.push(Requirement {
                    goal: Goal::OtherEntrance,
                    network,
                    family,
                    phrase: format!("over {link} to the port {number}"),
                    cases: vec![Case::any_of([Connection { input: Some(link), ..sample }])],
                });
            }
        }
        Ok(())
    }

    pub(super) fn add_forwards(
        &mut self,
        node: &'a Node,
        walker: &Walker<'a>,
        family: Family,
    ) -> Captured<()> {
        let in_use = Vec::from_iter(node.networks()?.iter().filter(|network| network.size > 0));
        let uplink = node.uplink(family)?;
        let outer = node.outer_interfaces(&|_| true)?;
        let forward = |rule: &Rule| {
            let (protocol, port) = owners::port_of(rule)?;
            let server = new_address(rule, family)?;
            let has_server =
                |network: &&&Network| network.links.iter().any(|link| link.is_in_subnet(server));
            let network = *in_use.iter().find(has_server).or(in_use.first())?;
            let link = match rule.asks(Field::Input) {
                [] => uplink?,
                names => *outer.iter().find(|link| names[0].contains(number(&link.name)))?,
            };
            let sample = first_packet(walker, rule, link, (protocol, port), family)?;
            let is_for_others = !walker.topology.routing.is_local(server);
            (is_for_others && [TCP, UDP].contains(&protocol)).then(|| Requirement {
                goal: Goal::Forward,
                network,
                family,
                phrase: format!(
                    "from outside to the forwarded port {port}/{}",
                    protocol_name(protocol)
                ),
                cases: vec![Case::any_of([sample])],
            })
        };
        for table in walker.tables.iter().filter(|table| table.sees(family)) {
            let rules = owners::operators_rules(table, &[hook::PREROUTING])
                .filter_map(|at| Some(at.rule?.1));
            let translations = rules.filter(|rule| rule.effect() == Effect::Dnat);
            self.optional.extend(translations.filter_map(forward).take(MOST_FORWARDS));
        }
        Ok(())
    }

    /// A port's rules are tried by one interface, since any other may be closed on purpose.
    pub(super) fn leave_out_other_entrances(&mut self, node: &Node) -> Captured<()> {
        let is_port = |one: &&Requirement| matches!(one.goal, Goal::Published | Goal::NodePort);
        let cases = self.requirements.iter().filter(is_port).flat_map(|one| &one.cases);
        let inputs = cases.flat_map(|case| &case.samples).filter_map(|sample| sample.input);
        let tried = HashSet::<u32>::from_iter(inputs.map(|link| link.index));
        let mut others = node.outer_interfaces(&|_| true)?;
        others.retain(|link| !tried.contains(&link.index));
        if !tried.is_empty() && !others.is_empty() {
            self.coverage.leave_out(format!("visitors who come in by {}", words::some_of(others)));
        }
        Ok(())
    }
}

fn new_address(rule: &Rule, family: Family) -> Option<IpAddr> {
    let Some(Value::Constant(address)) = &rule.nat()?.address else { return None };
    Some(to_address(family, number(address)))
}

/// A visitor's connection to an address of the host's that a rule takes.
fn first_packet<'a>(
    walker: &Walker<'a>,
    rule: &Rule,
    link: &'a Interface,
    (protocol, port): (u8, u16),
    family: Family,
) -> Option<Connection<'a>> {
    let named = |field| rule.asks(field).first().map(|span: &Span| span.middle(family));
    let client = named(Field::Source).or(visitor(walker, link, family))?;
    let own = named(Field::Destination).or(link.addresses(family).next().map(|own| own.ip))?;
    let comes_that_way = walker.link_to(client).is_some_and(|way| way.index == link.index);
    (comes_that_way && walker.topology.routing.is_local(own))
        .then_some(Connection { input: Some(link), ..Connection::new(protocol, client, own, port) })
}
