//! A connection that dies: what is wrong, which rule is to blame, and how sure that is.

use std::mem;
use std::net::SocketAddr;

use super::policy::is_collateral;
use super::{Goal, Judge, Requirement, Slip, is_aimed};
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, kube_proxy};
use crate::ruleset::{
    BaseChainType, End, Field, Place, Route, Rule, RuleVerdict, Statement, hook, link_names,
};
use crate::walk::{Cause, Connection, HostChange, Leg, Walk, WalkStep};

/// The doubt of a fault whose sentence says enough.
pub(super) const UNSAID: &str = "";
pub(super) const MAY_BE_MEANT: &str = ", which may be meant";
pub(super) const OTHERS_PASS: &str = ", while others like them pass, so it may be meant";

#[derive(Clone)]
pub struct Fault<'a> {
    pub flaw: Flaw<'a>,
    pub sample: Connection<'a>,
    pub walk: Walk<'a>,
    /// Why it is only worth a warning, as the end of its sentence.
    pub doubt: Option<&'static str>,
    /// The same rules let other members pass.
    pub is_selective: bool,
    /// How many other ports or services were found to have the same fault.
    pub alike: usize,
    /// A sign that the firewall which drops it was meant to admit it.
    pub slip: Option<Slip>,
    /// The host need not carry it, or a rule that looks meant drops it. No fix then changes anything.
    pub is_optional: bool,
    /// The fixes of the other faults on the same way, as changes to the host.
    pub other_fixes: Vec<HostChange<'a>>,
}

#[derive(Clone, Copy)]
pub enum Flaw<'a> {
    /// The walk says by what.
    Dropped,
    NoMasquerade,
    /// A service's address or a published port is not translated.
    NoDnat,
    /// This rule translates it to an address that no container has.
    StaleDnat(Place<'a>),
    /// This rule, which is not its owner's, translates it to somewhere else.
    Diverted(Place<'a>),
    /// This rule gives it a source address that is not the host's, or is an inner network's.
    StaleSnat(Place<'a>),
    /// It leads to a pod of another node, and only the default route covers that.
    NoRoute,
    /// It ends on this host, where nothing listens.
    NoListener,
    /// TPROXY hands it to this port, where nothing listens.
    NoProxy(u16),
    /// This rule leaves all connections to one server only so many source ports.
    FewPorts(Place<'a>, usize),
    /// It is subject to a limit that has been reached. The walk is that of a packet over the limit.
    OverLimit,
    /// It leads to a container here, whose address is routed somewhere else.
    Misrouted,
    /// Its replies leave by another interface than it came in by.
    ReplyAstray,
    /// It is likely to die, of the walk's cause.
    AtRisk,
}

impl<'a> Fault<'a> {
    pub(super) fn new(flaw: Flaw<'a>, sample: &Connection<'a>, walk: Walk<'a>) -> Self {
        Self {
            flaw,
            sample: *sample,
            walk,
            doubt: None,
            is_selective: false,
            alike: 0,
            slip: None,
            is_optional: false,
            other_fixes: Vec::new(),
        }
    }

    /// Whether the operator may want it so. No fix then opens it unasked.
    pub fn may_be_policy(&self) -> bool {
        self.is_selective || matches!(self.doubt, Some(MAY_BE_MEANT | OTHERS_PASS))
    }

    /// The rule or policy that drops it, if that is what is wrong.
    pub fn dropped_by(&self) -> Option<Place<'a>> {
        let is_by_rule = matches!(self.flaw, Flaw::Dropped) && self.walk.cause == Cause::Rule;
        self.walk.place().filter(|_| is_by_rule)
    }

    /// Whether a rule or a policy drops its very first packet.
    pub fn is_refused(&self) -> bool {
        self.dropped_by().is_some() && self.walk.leg() == Leg::Request
    }

    /// The rule that keeps it from the tracking or the translation that it needs: a NOTRACK, a mark, or
    /// an ACCEPT or RETURN that somebody has put ahead of the owner's rules.
    pub fn bypass(&self) -> Option<Place<'a>> {
        let hooks = match self.flaw {
            Flaw::NoDnat => &[hook::PREROUTING, hook::OUTPUT][..],
            Flaw::NoMasquerade => &[hook::POSTROUTING],
            // A firewall knows a reply only by its connection's entry.
            Flaw::Dropped if self.walk.leg() != Leg::Request && !is_aimed(&self.walk) => &[],
            _ => return None,
        };
        let mut request = self.walk.steps.iter().filter(|step| step.leg == Leg::Request);
        let bypasses = |step: &&WalkStep| {
            let Some(place) = step.place else { return false };
            let is_base =
                place.chain.chain_type == BaseChainType::Nat && place.chain.hook.is_some();
            let ends_nat = |rule: &Rule| {
                rule.verdict == RuleVerdict::Accept
                    || rule.verdict == RuleVerdict::Return && is_base
            };
            let is_ahead_of_owner = place.table.name == b"nat"
                && step.hook.is_some_and(|hook| hooks.contains(&hook))
                && owners::of_chain(place.chain).is_none()
                && place.table.chains.iter().any(|chain| owners::of_chain(chain).is_some());
            place.has(|rule| rule.statements.contains(&Statement::Untrack))
                || place.has(ends_nat) && is_ahead_of_owner
        };
        let wiping =
            self.rule_that_wipes_the_mark().filter(|_| matches!(self.flaw, Flaw::NoMasquerade));
        request.find(bypasses).and_then(|step| step.place).or(wiping)
    }

    /// Somebody's rule that sets the packet's mark after kube-proxy has marked it for masquerade.
    fn rule_that_wipes_the_mark(&self) -> Option<Place<'a>> {
        let after_marking = self.walk.places().skip_while(|&at| !kube_proxy::owns(at));
        after_marking
            .filter(|at| owners::of_chain(at.chain).is_none() && !kube_proxy::owns(*at))
            .find(|at| at.has(kube_proxy::wipes_mark))
    }

    /// The operator's rule that has changed the packet, and so led to its fate.
    pub fn meddler(&self) -> Option<Place<'a>> {
        let walk = &self.walk;
        let is_behind_it = |statement: &Statement| match *statement {
            // Only on loopback does a filter come after the translation of a source.
            Statement::Nat(ref nat) => {
                nat.kind.end() == Some(End::Source)
                    && self.is_refused()
                    && walk.hook() == Some(hook::INPUT)
            }
            Statement::Set(Field::Ttl, _) => walk.cause == Cause::Expiry,
            Statement::Set(Field::Mark, _) => walk.cause.is_routing() && walk.packet.mark != 0,
            Statement::Zone(zone) => zone != 0 && walk.leg() != Leg::Request && !is_aimed(walk),
            _ => false,
        };
        let is_plain = matches!(self.flaw, Flaw::Dropped | Flaw::AtRisk) && self.bypass().is_none();
        let own = walk.places().filter(|at| is_plain && owners::is_operators(at.table, at.chain));
        own.filter(|at| at.has(|rule| rule.statements.iter().any(is_behind_it))).last()
    }

    /// Whether one remedy would end both.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let server = |fault: &Self| fault.walk.server(fault.sample.destination).ip();
        let is_same = |own: Option<Place>, others: Option<Place>| match (own, others) {
            (Some(own), Some(others)) => own.is(others),
            (own, others) => own.is_none() && others.is_none(),
        };
        match (self.flaw, other.flaw) {
            (Flaw::Dropped, Flaw::Dropped) | (Flaw::AtRisk, Flaw::AtRisk) => {
                self.walk.cause == other.walk.cause
                    && self.walk.leg() == other.walk.leg()
                    && is_same(self.dropped_by(), other.dropped_by())
            }
            (Flaw::StaleDnat(_), Flaw::StaleDnat(_)) => server(self) == server(other),
            (Flaw::Diverted(own), Flaw::Diverted(others)) => own.is(others),
            (Flaw::StaleSnat(own), Flaw::StaleSnat(others)) => own.is(others),
            (own, others) => {
                mem::discriminant(&own) == mem::discriminant(&others)
                    && is_same(self.bypass(), other.bypass())
            }
        }
    }

    /// The doubt that goes with its kind.
    pub(super) fn usual_doubt(
        &self,
        judge: &Judge<'a>,
        requirement: &Requirement,
    ) -> Option<&'static str> {
        let network = requirement.network;
        let is_for_host = judge.walker.topology.routing.is_local(self.server().ip());
        Some(match (requirement.goal, self.flaw) {
            _ if network.may_bypass => ", unless the network plugin forwards them with BPF",
            _ if network.kind == NetworkKind::Guests && network.size == 0 => MAY_BE_MEANT,
            _ if network.size == 0 => "; nothing is attached there yet",
            (Goal::Overlay, _) if self.may_be_alone(judge, requirement) => {
                ", if the cluster has other nodes"
            }
            (Goal::Published, Flaw::StaleDnat(_)) | (Goal::ApiServer, Flaw::StaleDnat(_)) => {
                return None;
            }
            (_, Flaw::StaleDnat(by)) if kube_proxy::owns(by) => {
                ", unless kube-proxy is about to catch up"
            }
            (_, Flaw::NoListener) => ", unless its server is just restarting",
            (_, Flaw::NoRoute) => ", unless that node is just joining or leaving",
            (_, Flaw::StaleSnat(_)) => {
                ", so replies come back only if the network routes them here"
            }
            (_, Flaw::AtRisk | Flaw::OverLimit | Flaw::FewPorts(..)) | (Goal::Hairpin, _) => UNSAID,
            (Goal::PublishedBesideVpn | Goal::OtherEntrance, _) => {
                ", if visitors are meant to come that way"
            }
            (_, Flaw::Diverted(_)) if !is_for_host => MAY_BE_MEANT,
            (Goal::Outside, Flaw::Diverted(_)) => MAY_BE_MEANT,
            (Goal::NodePort | Goal::HostToService | Goal::HostPort, Flaw::Dropped) => MAY_BE_MEANT,
            (_, Flaw::Dropped)
                if !requirement.is_vital()
                    && self.walk.leg() == Leg::Request
                    && is_collateral(judge, requirement, &self.walk) =>
            {
                MAY_BE_MEANT
            }
            (Goal::NodesToKubelet, _) => ", so `kubectl logs` and metrics may fail",
            (Goal::EngineDns, _) if network.kind != NetworkKind::Podman => MAY_BE_MEANT,
            _ if matches!(self.walk.cause, Cause::BridgePort) => MAY_BE_MEANT,
            (Goal::Neighbour, _) if network.kind == NetworkKind::Guests => {
                let has_owner =
                    |at: Place| at.table.chains.iter().any(|one| owners::of_chain(one).is_some());
                return (!self.walk.place().is_some_and(has_owner)).then_some(MAY_BE_MEANT);
            }
            _ => return None,
        })
    }

    /// Whether an overlay's route covers both ends. A route for the whole cluster is there even if the
    /// cluster has no other node.
    fn may_be_alone(&self, judge: &Judge, requirement: &Requirement) -> bool {
        let ends = [self.sample.source, self.sample.destination];
        let has_both = |route: &Route| ends.iter().all(|end| route.destination.has(end.ip()));
        let interfaces = judge.walker.topology.interfaces.iter();
        let tunnels = interfaces.filter(|one| link_names::is_overlay(one));
        tunnels.flat_map(|tunnel| tunnel.routes(requirement.family)).any(has_both)
    }

    /// Where the connection leads, after any translation.
    pub fn server(&self) -> SocketAddr {
        self.walk.server(self.sample.destination)
    }
}
