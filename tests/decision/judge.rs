//! Visits every state of the model host, and judges each call by what is true of that host. Nothing
//! here knows how the shim decides, or reads its claim.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};

use iptables_shim::model::Backend;

use super::world::{Command, Event, Sight, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// A client that had been sent to the host's backend on evidence is sent away from it.
    Left,
    /// A client is sent away from its live rules, other than to follow kubelet or a host that moved.
    Split,
    /// A client is not sent to the host's backend although the evidence is plain.
    Ignored,
}

/// What can still mislead the shim, as `docs/choice.md` lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    SwitchWithTheLinkUnseen,
    OnlyLeftoversAtTheFirstCall,
    FalseLinkAndStrays,
    OnlySomeCallersSeeTheLink,
}

/// What has happened to the client since it last started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Client {
    /// Where its last call went. The other fields are about its stay there.
    backend: Option<Backend>,
    was_sent_on_evidence: bool,
    /// It has written a rule, which is still there.
    has_live_rule: bool,
    /// It was sent to the wrong backend while strays or a stale hint were there.
    was_misled: bool,
    /// The host's link has changed during that stay.
    saw_link_change: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State(World, Client);

/// Whether a newcomer who saw the rules and `link` could tell which backend the host uses.
fn shows_the_host(world: &World, link: Option<Backend>) -> bool {
    let (own, other) = (world.of(world.host), world.of(world.host.other()));
    let link_is_true = link == Some(world.host);
    match (own.kubelet, other.kubelet) {
        (0, 0) if own.docker != other.docker => own.docker,
        (0, 0) if link_is_true => !own.is_empty() || !other.drop_policy,
        (0, 0) => link.is_none() && !own.is_empty() && other.is_empty(),
        (own, other) => own == 4 && (other < 4 || link_is_true),
    }
}

/// Whether the evidence is plain enough to call for the host's backend, wherever the client has been.
/// Plain rules are not, since the client may have written those in either backend.
fn evidence_is_plain(world: &World, client: Client, link: Option<Backend>) -> bool {
    let (own, other) = (world.of(world.host), world.of(world.host.other()));
    let has_two_signs = link == Some(world.host)
        && (own.docker || !own.is_empty() && (client.saw_link_change || other.is_empty()));
    shows_the_host(world, link)
        && (client.backend.is_none()
            || own.kubelet == 4
            || has_two_signs
            || own.docker && other.is_empty())
}

fn fault(world: &World, client: Client, link: Option<Backend>, sent_to: Backend) -> Option<Fault> {
    let goes_to_host = sent_to == world.host;
    let may_follow = world.of(sent_to).kubelet == 4 || goes_to_host && world.has_switched;
    if client.was_sent_on_evidence && !goes_to_host {
        Some(Fault::Left)
    } else if client.has_live_rule && client.backend != Some(sent_to) && !may_follow {
        Some(Fault::Split)
    } else if !goes_to_host && evidence_is_plain(world, client, link) {
        Some(Fault::Ignored)
    } else {
        None
    }
}

/// The known limit that explains a fault, if one does.
fn limit(world: &World, client: Client, fault: Fault) -> Option<Limit> {
    let (own, other) = (world.of(world.host), world.of(world.host.other()));
    // Only kubelet's chains in both backends, which a switch leaves, can excuse ignoring them.
    let ignores_kubelet = fault == Fault::Ignored && own.kubelet > other.kubelet;
    let has_strays = other.strays || other.kubelet > 0 || other.ban && !client.has_live_rule;
    match world.sight {
        _ if ignores_kubelet && !(world.has_switched && client.was_misled) => None,
        Sight::Never | Sight::Sometimes if world.has_switched => {
            Some(Limit::SwitchWithTheLinkUnseen)
        }
        // A link that led to the new backend all along does not show the switch either.
        _ if world.has_switched && !world.link_has_changed && fault == Fault::Left => {
            Some(Limit::SwitchWithTheLinkUnseen)
        }
        Sight::Always if world.link != world.host && has_strays => Some(Limit::FalseLinkAndStrays),
        _ if client.was_misled && (fault != Fault::Left || world.has_switched) => {
            Some(Limit::OnlyLeftoversAtTheFirstCall)
        }
        Sight::Sometimes if fault == Fault::Split => Some(Limit::OnlySomeCallersSeeTheLink),
        _ => None,
    }
}

/// The state after an event, and the fault if it was a call that has one.
fn step(State(before, mut client): State, event: Event) -> (State, Option<Fault>) {
    let (mut world, mut found) = (before, None);
    match (event, world.apply(event)) {
        (Event::Call { command, sees_link }, Some(sent_to)) => {
            let (link, other) = (sees_link.then_some(before.link), before.of(before.host.other()));
            found = fault(&before, client, link, sent_to);
            if client.backend != Some(sent_to) {
                client = Client { backend: Some(sent_to), ..Client::default() };
            }
            if sent_to == before.host {
                client.was_sent_on_evidence |= shows_the_host(&before, link);
            } else {
                client.was_misled |=
                    other.strays || other.kubelet > 0 || other.ban && !client.has_live_rule;
            }
            client.has_live_rule |= command == Command::Ban;
        }
        (Event::Restart, _) => client = Client::default(),
        (Event::HostSwitches, _) => {
            client.was_sent_on_evidence = false;
            client.saw_link_change = client.backend.is_some() && world.link_has_changed;
        }
        _ => {}
    }
    client.has_live_rule &= client.backend.is_some_and(|backend| world.of(backend).ban);
    (State(world, client), found)
}

/// The standard hasher takes most of the time in a build that is not optimised.
#[derive(Default)]
struct QuickHasher(u64);

impl Hasher for QuickHasher {
    fn write(&mut self, bytes: &[u8]) {
        // Every field of a state fits one byte.
        self.0 = (self.0 ^ u64::from(bytes[0] | bytes[bytes.len() - 1]))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(23);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// For each state, the state and event that first led to it. So a history that is shown is a shortest one.
type Origins = HashMap<State, Option<(State, Event)>, BuildHasherDefault<QuickHasher>>;

#[test]
fn every_fault_of_every_state_is_a_known_limit() {
    let mut origins = Origins::default();
    let mut ahead: VecDeque<_> =
        World::beginnings().into_iter().map(|world| State(world, Client::default())).collect();
    origins.extend(ahead.iter().map(|&state| (state, None)));
    let mut known = BTreeMap::new();
    while let Some(state) = ahead.pop_front() {
        for event in state.0.events() {
            let (next, fault) = step(state, event);
            if let Some(fault) = fault {
                let limit = limit(&state.0, state.1, fault)
                    .unwrap_or_else(|| panic!("{fault:?}: {}", history(&origins, state, event)));
                *known.entry(limit).or_insert(0) += 1;
            // What follows a fault is its consequence, so a history ends there.
            } else if next != state && !origins.contains_key(&next) {
                origins.insert(next, Some((state, event)));
                ahead.push_back(next);
            }
        }
    }
    println!("{} states; calls that meet a known limit: {known:?}", origins.len());
    assert_eq!(known.len(), 4, "a limit no longer holds, so take it out of the manual: {known:?}");
}

fn history(origins: &Origins, mut state: State, last: Event) -> String {
    let mut events = vec![last];
    while let Some((earlier, event)) = origins[&state] {
        events.insert(0, event);
        state = earlier;
    }
    format!("{events:?} on {:?}", state.0)
}
