//! Telling a fault from a policy.
//!
//! A rule that singles traffic out is taken to be meant, and so are a network policy and an allow
//! list. A rule or a chain's policy that drops whatever is left is not.

use std::cell::Cell;
use std::net::IpAddr;

use super::duties::visitor;
use super::{Duty, Goal, services};
use crate::doctor::networks::{Kind, Member};
use crate::doctor::node::Node;
use crate::doctor::owners;
use crate::doctor::snapshot::condition::{Field, Span, number, to_port};
use crate::doctor::snapshot::ipset;
use crate::doctor::snapshot::ruleset::{Chain, Effect, Rule, TableRules};
use crate::doctor::snapshot::statement::{Test, Value};
use crate::doctor::walk::{self, Cause, Change, Connection, Leg, Place, Verdict, Walk, Walker};
use crate::model::backend::Backend;
use crate::model::tables::Family;
use crate::netfilter::Probed;

/// How many of the addresses that rules name are tried, to find out whether they are an allow list.
const MOST_EXCEPTIONS: usize = 16;

pub enum Fate<'a> {
    Carried,
    /// It is dropped on purpose.
    Denied(Walk<'a>),
    Unknown(Walk<'a>),
    Dead(Fault<'a>),
}

pub struct Fault<'a> {
    pub flaw: Flaw<'a>,
    pub sample: Connection<'a>,
    pub walk: Walk<'a>,
}

#[derive(Clone, Copy)]
pub enum Flaw<'a> {
    /// The walk says by what.
    Dropped,
    NoMasquerade,
    /// A service's address is not translated.
    NoDnat,
    /// This rule translates it to an address that no container has.
    StaleDnat(Place<'a>),
    /// Two chains share a priority, and it dies in one of their orders.
    Order,
}

pub struct Judge<'a> {
    pub node: &'a Node<'a>,
    pub walker: Walker<'a>,
    backend: Backend,
    /// How many rules have been tried.
    pub work: Cell<usize>,
}

impl<'a> Judge<'a> {
    pub fn new(node: &'a Node<'a>) -> Probed<Self> {
        Ok(Self {
            node,
            walker: super::walker(node)?,
            backend: node.backend()?,
            work: Cell::new(0),
        })
    }

    pub fn walk(&self, sample: &Connection, changes: &[Change<'a>]) -> Walk<'a> {
        let walk = self.walker.clone().with(changes).walk(sample);
        // A walk takes as long as some hundreds of rules, even if it meets none.
        self.work.set(self.work.get() + walk.work + 1000);
        walk
    }

    /// The best fate that any of the duty's samples has.
    pub fn fate(&self, duty: &Duty<'a>) -> Probed<Fate<'a>> {
        let mut best = None;
        for sample in &duty.samples {
            best = match (self.fate_of(duty, sample)?, best) {
                (Fate::Carried, _) => return Ok(Fate::Carried),
                // The connection passes, so no other sample can excuse what else is wrong with it.
                (fate @ Fate::Dead(Fault { flaw: Flaw::NoMasquerade, .. }), _) => return Ok(fate),
                (Fate::Dead(_), Some(earlier)) => Some(earlier),
                (fate, _) => Some(fate),
            };
        }
        let Some(Fate::Dead(fault)) = best else { return Ok(best.unwrap_or(Fate::Carried)) };
        let is_meant = matches!(fault.flaw, Flaw::Dropped)
            && (self.has_exceptions(duty, &fault) || self.is_denied_anyway(duty, &fault));
        Ok(if is_meant { Fate::Denied(fault.walk) } else { Fate::Dead(fault) })
    }

    fn fate_of(&self, duty: &Duty<'a>, sample: &Connection<'a>) -> Probed<Fate<'a>> {
        let walk = self.walk(sample, &[]);
        let stale = self.stale_dnat(duty, &walk)?;
        let flaw = match (walk.verdict, walk.cause) {
            (Verdict::Unknown, Cause::Order) => Flaw::Order,
            (Verdict::Unknown, _) => return Ok(Fate::Unknown(walk)),
            _ if stale.is_some() => stale.map_or(Flaw::Dropped, Flaw::StaleDnat),
            // Without Docker's translation the port goes to its proxy. A closed INPUT is a policy.
            _ if duty.goal == Goal::Published
                && walk.translated[1].is_none()
                && walk.hook() != Some(libc::NF_INET_PRE_ROUTING as u32) =>
            {
                return Ok(Fate::Carried);
            }
            (_, Cause::Rule) if self.is_meant(duty, &walk) => return Ok(Fate::Denied(walk)),
            (_, Cause::Rule) => Flaw::Dropped,
            // BPF routes and translates in its own way.
            _ if duty.network.may_bypass => return Ok(Fate::Carried),
            // `bridge-netfilter` reports the replies that pass no hook.
            (_, Cause::Untranslated) if walk.links[0] == walk.links[1] => return Ok(Fate::Carried),
            // A link is also down while its container starts, or on a laptop that is off line.
            (_, Cause::NoCarrier) if !self.has_spare_uplink(duty, &walk)? => {
                return Ok(Fate::Carried);
            }
            (Verdict::Drop, _) => Flaw::Dropped,
            _ if duty.goal == Goal::Outside => return self.masquerade(duty, sample, walk),
            _ if self.is_untranslated(duty, sample, &walk) => Flaw::NoDnat,
            _ => return Ok(Fate::Carried),
        };
        Ok(Fate::Dead(Fault { flaw, sample: *sample, walk }))
    }

    fn is_policy(&self, duty: &Duty, walk: &Walk) -> bool {
        // `DOCKER` drops what goes to any port but a published one.
        let is_misfire =
            |place: Place| duty.goal == Goal::Published && place.chain.name == b"DOCKER";
        !walk.place().is_some_and(is_misfire)
            && walk.stack().any(|Place { table, chain, .. }| {
                owners::is_policy(table, chain, table.backend == self.backend)
            })
    }

    fn is_meant(&self, duty: &Duty, walk: &Walk) -> bool {
        let names_port = |place: Place| {
            place.rule.is_some_and(|(_, rule)| !rule.asks(Field::DestinationPort).is_empty())
        };
        let is_dockers = |place: Place| place.chain.name == b"DOCKER";
        self.is_policy(duty, walk)
            || match (duty.goal, walk.leg()) {
                // A rule that denies one member also drops its replies to the others.
                (Goal::Neighbour, Leg::Reply) => is_aimed(walk),
                // Nobody means to let a request pass and then drop the rest of its connection.
                (_, Leg::Reply | Leg::Established) => false,
                _ if duty.is_vital || walk.place().is_some_and(is_dockers) => false,
                (Goal::Kubelet, _) => walk.stack().any(names_port),
                _ => is_aimed(walk),
            }
    }

    /// Whether a policy would stop it even without the chain that drops it, as on an internal network.
    fn is_denied_anyway(&self, duty: &Duty, fault: &Fault<'a>) -> bool {
        let Some(base) = fault.walk.stack().last() else { return false };
        let is_denied =
            |sample| self.is_policy(duty, &self.walk(sample, &[Change::Without(base.chain)]));
        duty.samples.iter().all(is_denied)
    }

    /// Whether the same connection passes for an outside address that a rule names, or from another
    /// of the host's networks. Then the firewall is an allow list.
    fn has_exceptions(&self, duty: &Duty, Fault { sample, walk, .. }: &Fault<'a>) -> bool {
        let field = match duty.goal {
            Goal::Published if walk.leg() == Leg::Request => Field::Source,
            Goal::Outside if walk.leg() == Leg::Request => Field::Destination,
            _ => return false,
        };
        let (topology, networks) = (self.walker.topology, self.node.networks().unwrap_or_default());
        let is_inner = |index| networks.iter().any(|network| network.has(index));
        let inner = topology
            .interfaces
            .iter()
            .filter(|one| is_inner(one.index) || owners::is_overlay(&one.name));
        let inner: Vec<_> =
            inner.flat_map(|one| one.routes(duty.family)).map(|route| route.destination).collect();
        let mut others = Vec::new();
        for &(table, chain) in &walk.entered {
            let rules = self.walker.rules(table, chain).unwrap_or_default();
            for rule in rules.iter().filter(|rule| !rule.drops() && table.name != b"nat") {
                // Name resolution alone is no way out.
                let port =
                    rule.asks(Field::DestinationPort).first().map(|span| to_port(span.first));
                let spans = self.named(table, rule, field, duty.family).into_iter();
                for span in spans
                    .filter(|span| port != Some(53) && !inner.iter().any(|own| own.overlaps(*span)))
                {
                    let (mut other, address) = (*sample, span.middle(duty.family));
                    match field {
                        Field::Source => {
                            (other.source, other.input) =
                                ((address, sample.source.port()).into(), None)
                        }
                        _ => {
                            other.destination =
                                (address, port.unwrap_or(sample.destination.port())).into()
                        }
                    }
                    others.extend(
                        (others.len() < MOST_EXCEPTIONS && !topology.routing.is_local(address))
                            .then_some(other),
                    );
                }
            }
        }
        for link in topology
            .interfaces
            .iter()
            .filter(|one| field == Field::Source && !is_inner(one.index))
            .take(MOST_EXCEPTIONS)
        {
            let source = visitor(&self.walker, link, duty.family)
                .map(|address| (address, sample.source.port()).into());
            others.extend(source.map(|source| Connection { source, input: Some(link), ..*sample }));
        }
        let passes = |other: &Connection| {
            let again = self.walk(other, &[]);
            again.verdict == Verdict::Accept && again.translated[1] == walk.translated[1]
        };
        others.iter().any(passes)
    }

    /// The addresses that a rule asks for. Of a set, the first few.
    fn named(&self, table: &TableRules, rule: &Rule, field: Field, family: Family) -> Vec<Span> {
        let mut spans = rule.asks(field).to_vec();
        for (test, _) in rule.tests() {
            let set = match test {
                Test::InSet(lookup) if lookup.keys[0].0 == Value::Field(field) => {
                    self.walker.sets.native(table, &lookup.set)
                }
                Test::InIpset { index, sources, .. }
                    if (sources & 2 != 0) == (field == Field::Source) =>
                {
                    self.walker
                        .sets
                        .ipset(*index)
                        .filter(|set| ipset::dimensions(&set.kind).next() != Some(b"port"))
                }
                _ => None,
            };
            let address = |key: &[u8]| {
                number(&key[..key.len().min(if family == Family::Ip { 4 } else { 16 })])
            };
            let elements = set.iter().flat_map(|set| &set.elements).take(4);
            spans.extend(elements.map(|one| Span {
                first: address(&one.first),
                last: address(&one.last).max(address(&one.first)),
            }));
        }
        spans
    }

    fn stale_dnat(&self, duty: &Duty, walk: &Walk<'a>) -> Probed<Option<Place<'a>>> {
        let (Some(server), Some(place)) = (walk.translated[1], translator(walk, Effect::Dnat))
        else {
            return Ok(None);
        };
        let link = self
            .walker
            .route_to(server.ip())
            .and_then(|route| self.walker.topology.interface(route.interface));
        let is_gone = link.is_some_and(|link| self.walker.topology.lacks(link, server.ip()));
        Ok(match duty.goal {
            Goal::Published if services::publisher(place.table, place.chain).is_some() => (is_gone
                || link.is_none_or(|link| {
                    link.has_default_route(duty.family)
                        && link
                            .routes(duty.family)
                            .all(|route| route.is_default() || !route.destination.has(server.ip()))
                }))
            .then_some(place),
            _ => is_gone.then_some(place),
        })
    }

    fn has_spare_uplink(&self, duty: &Duty, walk: &Walk) -> Probed<bool> {
        let uplinks = self.node.uplinks(duty.family)?;
        Ok(uplinks.iter().any(|uplink| uplink.index == walk.links[1])
            && uplinks.iter().any(|uplink| uplink.has_carrier))
    }

    /// Whether a connection to a service passes without ever meeting kube-proxy's rules.
    fn is_untranslated(&self, duty: &Duty, sample: &Connection, walk: &Walk) -> bool {
        let is_kube_proxys = |&(table, chain): &(&TableRules, &Chain)| {
            table.name == b"nat" && chain.name == b"KUBE-SERVICES" || chain.name == b"services"
        };
        matches!(duty.goal, Goal::Service | Goal::ApiServer)
            && !self.walker.topology.routing.is_local(sample.destination.ip())
            && !walk.entered.iter().any(is_kube_proxys)
    }

    /// Routed pods need no masquerade, so there must be a sign that these are meant to have one.
    fn masquerade(
        &self,
        duty: &Duty<'a>,
        sample: &Connection<'a>,
        walk: Walk<'a>,
    ) -> Probed<Fate<'a>> {
        let fault = |sample, walk| Ok(Fate::Dead(Fault { flaw: Flaw::NoMasquerade, sample, walk }));
        let source = sample.source.ip();
        if !matches!(source, IpAddr::V4(address) if address.is_private())
            || walk.translated[1].is_some()
        {
            return Ok(Fate::Carried);
        }
        // The CNI plugins masquerade each pod by a rule of its own, so each may have lost it.
        let members = duty.network.hosts(self.walker.topology, duty.family);
        let nat = self.node.table(duty.family, "nat")?;
        let has_own_rule = |address: IpAddr| {
            let jumps = nat
                .and_then(|nat| nat.chain("POSTROUTING"))
                .into_iter()
                .flat_map(|chain| &chain.rules);
            let mut jumps =
                jumps.filter(|rule| rule.asks(Field::Source).iter().any(|span| span.has(address)));
            jumps.any(|rule| {
                nat.and_then(|nat| nat.target(rule)).is_some_and(|to| to.name.starts_with(b"CNI-"))
            })
        };
        let (with, without): (Vec<Member>, Vec<Member>) = members
            .into_iter()
            .filter(|member| member.is_real)
            .partition(|member| has_own_rule(member.address));
        if let (Some(_), Some(member)) = (with.first(), without.first()) {
            let sample = Connection {
                source: (member.address, walk::CLIENT_PORT).into(),
                input: Some(member.link),
                ..*sample
            };
            let walk = self.walk(&sample, &[]);
            if walk.verdict == Verdict::Accept && walk.translated[0].is_none() {
                return fault(sample, walk);
            }
        }
        if translator(&walk, Effect::Snat).is_some() {
            return Ok(Fate::Carried);
        }

        let has_chain = |name| nat.is_some_and(|nat| nat.chain(name).is_some());
        let is_expected = match duty.network.kind {
            Kind::Docker
                if has_chain("DOCKER") && !self.node.daemons()?.docker_disables("ip-masq") =>
            {
                // Only a network that the user made can do without, and then docker0 shows that the
                // rules are whole.
                let has_source =
                    |rule: &Rule| rule.asks(Field::Source).iter().any(|span| span.bits() < 32);
                let masquerades_another = nat
                    .iter()
                    .flat_map(|nat| nat.rules())
                    .any(|rule| rule.effect() == Effect::Snat && has_source(rule));
                duty.network.patterns[0] == b"docker0" || !masquerades_another
            }
            Kind::Pods if has_chain("FLANNEL-POSTRTG") || has_chain("KIND-MASQ-AGENT") => true,
            _ => self.has_idle_masquerade(source, &walk),
        };
        if is_expected { fault(*sample, walk) } else { Ok(Fate::Carried) }
    }

    /// Whether a rule would masquerade `source`, but nothing jumps to its chain, or the interface that
    /// it names does not exist.
    fn has_idle_masquerade(&self, source: IpAddr, walk: &Walk) -> bool {
        let exists = |span: &Span| {
            self.walker.topology.interfaces.iter().any(|one| span.contains(number(&one.name)))
        };
        let is_live = |table: &&&TableRules| {
            table.sees(walk.family) && (table.backend == self.backend || table.iptables().is_none())
        };
        self.walker.tables.iter().filter(is_live).any(|table| {
            table.chains.iter().any(|chain| {
                let is_for_source = |rule: &&Rule| {
                    rule.asks(Field::Source).iter().any(|span| span.has(source))
                        && rule.effect() == Effect::Snat
                        && rule.asks(Field::Destination).is_empty()
                };
                chain.rules.iter().filter(is_for_source).any(|rule| {
                    let is_unhooked = chain.hook.is_none()
                        && !table
                            .rules()
                            .any(|rule| table.target(rule).is_some_and(|to| to.name == chain.name));
                    is_unhooked && table.iptables().is_some()
                        || !rule.asks(Field::Output).iter().all(exists)
                })
            })
        })
    }
}

/// The rule that has this effect on the connection.
fn translator<'a>(walk: &Walk<'a>, effect: Effect) -> Option<Place<'a>> {
    let mut places = walk.steps.iter().filter_map(|step| step.place);
    places.find(|place| place.rule.is_some_and(|(_, rule)| rule.effect() == effect))
}

/// Whether the dropping rule, or a jump that led to it, picks an address, a port or an interface.
/// firewalld jumps by interface to every zone, the default one too.
pub fn is_aimed(walk: &Walk) -> bool {
    use Field::{Destination, DestinationPort, Input, InputIndex, Output, OutputIndex, Source};
    let picks = |(test, is_negated): (&Test, bool)| {
        let names = |fields: &[Field]| fields.iter().any(|&field| !test.spans(field).is_empty());
        matches!(test, Test::InSet(_) | Test::InIpset { .. } | Test::Any(_))
            || names(&[Source, Destination, DestinationPort])
            || !is_negated && names(&[Input, Output, InputIndex, OutputIndex])
    };
    let depth = if walk.place().is_some_and(|place| owners::is_firewalld(place.table)) {
        1
    } else {
        usize::MAX
    };
    walk.stack().take(depth).filter_map(|place| place.rule).any(|(_, rule)| rule.tests().any(picks))
}
