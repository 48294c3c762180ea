//! What a walk gives: its verdict, the cause of that, and the steps that led there.

use std::net::SocketAddr;

use super::{Arrival, Packet};
use crate::model::Family;
use crate::ruleset::{Effect, End, Interface, NatKind, Place, Statement, Tproxy, nat_end};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Accept,
    Drop,
    Unknown,
}

/// Which of a connection's packets is being followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Leg {
    Request,
    Reply,
    /// The packets after the first in each direction.
    Established,
    /// The outer packets of a tunnel that carries it.
    Tunnel,
}

/// What ended a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Delivered,
    /// A rule or a policy.
    Rule,
    /// A rule sends it to a queue that no program reads.
    UnreadQueue,
    Routing,
    /// A route or a routing rule is there to refuse it.
    NullRoute,
    /// No route covers its destination.
    NoRoute,
    /// A rule has left it too low a TTL for the next router.
    Expiry,
    /// No routing rule leads to the local table. The kernel finds its routes all the same while it keeps
    /// that table merged with the main one, which no dump shows.
    LocalTable,
    NoCarrier,
    /// Nothing on the link has the destination's address.
    NoSuchHost,
    /// The search for the next hop's hardware address has failed, or this host answers no such search.
    Arp,
    /// A bridge's port is isolated, or does not forward.
    BridgePort,
    /// It must go back out of its own port of a bridge, where hairpin mode is off.
    Hairpin,
    /// A translation was not undone on the way back.
    Untranslated,
    /// The order of two chains that share a priority decides.
    Order,
    /// br_netfilter makes a packet forget the socket that TPROXY has given it.
    LostSocket,
    /// A rule picks packets at random, or every so many.
    Chance,
    /// A rate limit decides.
    Rate,
    /// The walk was given up at one of its own limits, which the reason names.
    Limit,
    NotModelled,
}

impl Cause {
    /// Whether an `unknown` of this cause is something wrong with the host, and not a limit of the walker.
    pub fn is_risk(self) -> bool {
        use Cause::*;
        matches!(self, Order | Arp | Chance | LostSocket | LocalTable | Expiry)
    }

    pub fn is_routing(self) -> bool {
        matches!(self, Self::Routing | Self::NullRoute | Self::NoRoute)
    }
}

#[derive(Clone)]
pub struct WalkStep<'a> {
    pub leg: Leg,
    pub hook: Option<u32>,
    /// How many jumps lie between it and its base chain.
    pub depth: usize,
    pub place: Option<Place<'a>>,
    /// What happened, if there is no place, or else a remark on it.
    pub note: String,
}

#[derive(Clone)]
pub struct Walk<'a> {
    pub verdict: Verdict,
    pub cause: Cause,
    pub reason: String,
    pub family: Family,
    pub steps: Vec<WalkStep<'a>>,
    /// Every chain that it entered, or may have.
    pub entered: Vec<Place<'a>>,
    /// Every interface that a packet passed through, or may have, with its source and destination there.
    pub crossed: Vec<(&'a Interface, [SocketAddr; 2])>,
    /// What the connection's source and destination were translated to.
    pub translated: [Option<SocketAddr>; 2],
    /// The indexes of the interfaces that the last packet came in by and was to leave by, or 0.
    pub links: [u32; 2],
    /// The last packet, as it was at the end.
    pub packet: Packet,
    /// What it cost, in tests of a packet against a rule.
    pub work: usize,
    /// A load balancer chose its endpoint.
    pub(super) is_balanced: bool,
}

impl<'a> Walk<'a> {
    pub fn leg(&self) -> Leg {
        self.steps.last().map_or(Leg::Request, |step| step.leg)
    }

    /// Where the connection leads, given the destination that it asked for.
    pub fn server(&self, asked: SocketAddr) -> SocketAddr {
        self.translated[End::Destination as usize].unwrap_or(asked)
    }

    pub fn hook(&self) -> Option<u32> {
        self.steps.last()?.hook
    }

    /// The rules and policies that acted on the connection.
    pub fn places(&self) -> impl Iterator<Item = Place<'a>> {
        self.steps.iter().filter_map(|step| step.place)
    }

    /// The first rule that had this effect on the connection.
    pub fn rule_with(&self, effect: Effect) -> Option<Place<'a>> {
        let is_netmap =
            |one: &Statement| matches!(one, Statement::Nat(nat) if nat.kind == NatKind::Netmap);
        let has_effect = |step: &&WalkStep| match (step.place.and_then(|at| at.rule), step.hook) {
            (Some((_, rule)), Some(hook)) if rule.statements.iter().any(is_netmap) => {
                Effect::of_nat(nat_end(hook)) == effect
            }
            (rule, _) => rule.is_some_and(|(_, rule)| rule.effect() == effect),
        };
        self.steps.iter().find(has_effect)?.place
    }

    /// How a rule handed the connection to a transparent proxy, if one did.
    pub fn proxy(&self) -> Option<Tproxy> {
        let rules = self.places().filter_map(|place| place.rule);
        rules.flat_map(|(_, rule)| &rule.statements).find_map(|statement| match statement {
            Statement::Tproxy(proxy) => Some(*proxy),
            _ => None,
        })
    }

    /// Whether a DNAT sends it back out to a router on the link that it came by, with its client's address.
    /// The server then answers that client, and not this host.
    pub fn turns_back_unmasked(&self) -> bool {
        let entrance = self.crossed.first().map(|(link, _)| link.index);
        let turns_back =
            |server: Arrival| server.next_hop.is_some() && Some(server.link.index) == entrance;
        matches!(self.translated, [None, Some(_)])
            && self.crossed.first().is_some_and(|(_, [_, to])| Some(*to) != self.translated[1])
            && self.packet.server.is_some_and(turns_back)
    }

    /// Whether it shows the way to only one of a service's endpoints.
    pub fn has_other_endpoints(&self) -> bool {
        self.is_balanced
    }

    /// Whether a rule kept its first packet from conntrack, and so from the nat chains.
    pub fn is_untracked(&self) -> bool {
        let request = self.steps.iter().filter(|step| step.leg == Leg::Request);
        let mut rules = request.filter_map(|step| step.place?.rule);
        rules.any(|(_, rule)| rule.statements.contains(&Statement::Untrack))
    }

    /// The rule or policy that gave the verdict, unless the connection is accepted.
    pub fn place(&self) -> Option<Place<'a>> {
        self.stack().next()
    }

    /// That place, and then the jumps that led to it, back to the base chain.
    pub fn stack(&self) -> impl Iterator<Item = Place<'a>> {
        let mut depth = if self.verdict == Verdict::Accept { 0 } else { usize::MAX };
        let outer = self.steps.iter().rev().filter(move |step| {
            let is_outer = step.depth < depth;
            depth = depth.min(step.depth);
            is_outer
        });
        outer.map_while(|step| step.place)
    }
}
