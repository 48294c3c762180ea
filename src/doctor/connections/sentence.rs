//! A fault in words.

use super::policy::is_careless_forward;
use super::{Fault, Flaw, Goal, Judge, Requirement};
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::kube_proxy;
use crate::doctor::words;
use crate::ruleset::Rule;
use crate::walk::{Cause, Leg};

impl Fault<'_> {
    pub fn sentence(&self, judge: &Judge, requirement: &Requirement) -> String {
        let Self { sample, walk, .. } = self;
        let server = self.server();
        let mut ends = format!("{} to {}", sample.source.ip(), sample.destination);
        if walk.has_other_endpoints() {
            ends += &format!(", endpoint {server}");
        }
        if self.alike > 0 {
            ends += &format!(", and {} more like it", self.alike);
        }
        let these = format!("{} ({ends})", requirement.subject());
        let reason = &walk.reason;
        let output = judge.walker.topology.interface(walk.links[1]);
        let output = output.map_or("another interface".into(), ToString::to_string);
        let rules = match requirement.network.kind {
            _ if requirement.goal.is_by_service() => "kube-proxy's rules",
            NetworkKind::Pods => "the CNI plugins' nat rules",
            NetworkKind::Docker => "Docker's nat rules",
            _ => "the engine's nat rules",
        };
        let is_careless =
            |rule: &Rule| is_careless_forward(judge.walker.topology, rule, walk.family);
        let sentence = match (self.flaw, self.bypass()) {
            (Flaw::NoMasquerade, Some(by)) => format!("{by} keeps {these} from their masquerade"),
            (Flaw::NoMasquerade, None) => {
                format!("no rule masquerades {these}, so no reply finds its way back")
            }
            (Flaw::NoDnat, Some(by)) => format!("{by} keeps {these} from {rules}"),
            (Flaw::NoDnat, None)
                if walk.entered.iter().any(|at| kube_proxy::is_service_chain(at.chain)) =>
            {
                format!("{rules} do not translate {these}")
            }
            (Flaw::NoDnat, None) => format!("{these} never meet {rules}"),
            (Flaw::StaleDnat(by), _) => {
                format!("{by} sends {these} to {}, which no container here has", server.ip())
            }
            (Flaw::Diverted(by), _) if requirement.goal == Goal::Outside && by.has(is_careless) => {
                format!("{by} names no interface or address, so it also sends {these} to {server}")
            }
            (Flaw::Diverted(by), _) if judge.walker.topology.routing.is_local(server.ip()) => {
                format!("{by} redirects {these} to {server}, where nothing listens")
            }
            (Flaw::Diverted(by), _) => format!("{by} sends {these} to {server}, ahead of {rules}"),
            (Flaw::StaleSnat(by), _) => {
                let source = walk.translated[0].unwrap_or(sample.source).ip();
                let whose = match judge.walker.topology.routing.is_local(source) {
                    true => "is an inner network's",
                    false => "this host does not have",
                };
                format!("{by} gives {these} the source {source}, which {whose}")
            }
            (Flaw::FewPorts(by, count), _) => {
                let ports = words::count(count, "source port");
                format!("{by} leaves {these} only {ports}, and drops what does not fit")
            }
            (Flaw::OverLimit, _) => {
                format!("{these} are subject to a limit, over which {reason} has dropped packets")
            }
            (Flaw::NoRoute, _) => {
                format!("{these} lead to the pod {}, to whose node no route leads", server.ip())
            }
            (Flaw::NoListener, _) => {
                format!("{these} end on this host at {server}, where nothing listens")
            }
            (Flaw::NoProxy(port), _) => {
                format!("TPROXY hands {these} to port {port}, where nothing listens")
            }
            (Flaw::Misrouted, _) => {
                format!(
                    "{these} are for the container {}, but are routed out of {output}",
                    server.ip()
                )
            }
            (Flaw::ReplyAstray, _) => format!("the replies to {these} are routed out of {output}"),
            (Flaw::AtRisk, _) => format!("{these} may die: {reason}"),
            (Flaw::Dropped, Some(by)) if walk.cause == Cause::Rule => {
                format!("{by} keeps {these} from conntrack, so {reason} drops their replies")
            }
            (Flaw::Dropped, _) if walk.cause != Cause::Rule => format!("{these} die: {reason}"),
            (Flaw::Dropped, _) if walk.leg() == Leg::Reply => {
                format!("{reason} drops the replies to {these}")
            }
            (Flaw::Dropped, _) => format!("{reason} drops {these}"),
        };
        let why = match (&self.slip, self.meddler()) {
            (Some(slip), _) => format!(": {}", slip.reason),
            (_, Some(by)) => format!(", after {by} has acted on them"),
            _ => String::new(),
        };
        sentence + &why + self.doubt.unwrap_or_default()
    }
}
