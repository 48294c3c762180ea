//! What `trace` reports. The fields are those of its JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::model::text::printable;
use crate::model::{BUILT_IN_CHAINS, Backend};
use crate::walk::{Cause, Leg, Verdict, Walk, WalkStep, Walker};

#[derive(Serialize)]
pub struct TraceReport {
    #[serde(flatten)]
    pub fate: Fate,
    pub protocol: String,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Of several endpoints, those to the first that is not reached, or else to the first.
    pub steps: Vec<TraceStep>,
    /// Empty unless the kernel picks one of several ways.
    pub endpoints: Vec<Endpoint>,
    /// Only if a rate limit decides.
    pub rate: Option<RateFates>,
    /// The services and containers among the addresses.
    pub names: BTreeMap<IpAddr, String>,
    /// What the verdict does not cover.
    pub notes: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct Fate {
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Serialize)]
pub struct RateFates {
    pub under: Fate,
    pub over: Fate,
}

#[derive(Serialize)]
pub struct TraceStep {
    pub packet: Leg,
    pub hook: Option<String>,
    #[serde(flatten)]
    pub place: Option<ListedRule>,
    pub note: Option<String>,
}

#[derive(Serialize)]
pub struct ListedRule {
    pub backend: Backend,
    pub table: String,
    pub chain: String,
    /// The rule's number in its chain. `None` for the chain's policy.
    pub number: Option<usize>,
    pub rule: String,
}

impl Fate {
    pub fn of(walk: &Walk) -> Self {
        Self { verdict: walk.verdict, reason: walk.reason.clone() }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Accept => "accept",
            Verdict::Drop => "drop",
            Verdict::Unknown => "unknown",
        };
        write!(formatter, "{verdict}: {}", self.reason)
    }
}

pub fn steps<'a>(walker: &Walker<'a>, walk: &Walk<'a>) -> Vec<TraceStep> {
    let in_words = |step: &WalkStep<'a>| TraceStep {
        packet: step.leg,
        hook: step.hook.map(|hook| BUILT_IN_CHAINS[hook as usize].to_lowercase()),
        place: step.place.map(|place| ListedRule {
            backend: place.table.backend,
            table: place.table.to_string(),
            chain: printable(&place.chain.name),
            number: place.rule.map(|(index, _)| index + 1),
            rule: walker.printer(place, walk.family).line(),
        }),
        note: Some(step.note.clone()).filter(|note| !note.is_empty()),
    };
    // The packets after the handshake are shown only if they are what dies.
    let is_delivered = walk.cause == Cause::Delivered;
    let shown = walk.steps.iter().filter(|step| step.leg != Leg::Established || !is_delivered);
    shown.map(in_words).collect()
}
