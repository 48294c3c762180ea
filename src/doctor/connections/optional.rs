//! Connections that a host need not carry. An operator may refuse any of them, so only what nobody would
//! choose counts against one, and then only as a warning.

use super::{Fault, Flaw, Goal, Judge, Requirement, allow_list, is_aimed};
use crate::capture::{Captured, network};
use crate::doctor::owners;
use crate::ruleset::link_names;
use crate::walk::{self, Cause, HostChange, Verdict};

pub fn is_fault(judge: &Judge, requirement: &Requirement, fault: &Fault) -> Captured<bool> {
    let Fault { flaw, sample, walk, .. } = fault;
    let goal = requirement.goal;
    let topology = judge.walker.topology;
    Ok(match (*flaw, walk.cause) {
        (Flaw::Diverted(_) | Flaw::NoProxy(_) | Flaw::AtRisk, _) => true,
        (Flaw::StaleDnat(by), _) => owners::is_operators(by.table, by.chain),
        (Flaw::NoMasquerade, _) if goal == Goal::Forward => true,
        // A network nearby may have a route back to the containers.
        (Flaw::NoMasquerade | Flaw::StaleSnat(_), _) => {
            sample.destination.ip() == walk::outside(requirement.family)
        }
        // A second uplink may be there only for a failure of the first.
        (Flaw::ReplyAstray, _) => {
            sample.source.ip() != walk::outside(requirement.family)
                && topology.interface(walk.links[1]).is_some_and(link_names::is_vpn)
        }
        (Flaw::Dropped, Cause::Routing) if goal == Goal::OtherEntrance => {
            network::has_rp_filter_dropped(judge.node.machine)?
        }
        (Flaw::Dropped, Cause::Rule) => match goal {
            Goal::Forward => !allow_list::admits_others(judge, requirement, fault)?,
            Goal::HostToOutside => !fault.is_refused() && !is_aimed(walk),
            _ => false,
        },
        // A rule has marked it for a table that should have had a way for it.
        (Flaw::Dropped, Cause::NullRoute | Cause::NoRoute) => {
            fault.meddler().is_some_and(|marker| {
                judge.with(&[HostChange::Skip(marker)]).walk(sample).verdict == Verdict::Accept
            })
        }
        (Flaw::Dropped, Cause::NoCarrier) if goal == Goal::OtherEntrance => true,
        (Flaw::Dropped, Cause::NoCarrier | Cause::NoSuchHost | Cause::BridgePort) => false,
        (Flaw::Dropped, _) => true,
        _ => false,
    })
}
