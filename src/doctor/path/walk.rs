//! Follows one packet through the base chains on the forward hook.
//!
//! A rule that may or may not match is taken both ways, so a drop that is reported is certain. A
//! chain is walked once however many rules lead to it, so the time is linear in the rules.

use std::fmt;

use super::packet::{History, Match, Packet};
use crate::doctor::owners;
use crate::doctor::snapshot::condition::{Condition, Field};
use crate::doctor::snapshot::ruleset::{
    ChainKind, Effect, FORWARD_HOOK, Rule, TableRules, Verdict,
};
use crate::model::backend::Backend;
use crate::model::text;

/// Legacy sets no limit on nested jumps. Past this one a packet may pass.
const DEEPEST_JUMP: usize = 100;

/// The chains that mark only connections to a service or a host port, or on their way out.
const MARKS_OTHER_TRAFFIC: [&str; 5] =
    ["KUBE-MARK-MASQ", "KUBE-MARK-DROP", "KUBE-POSTROUTING", "CNI-HOSTPORT-SETMARK", "POSTROUTING"];

/// The rule or policy that drops a packet.
#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub table: &'a TableRules,
    pub chain: usize,
    /// `None` for the chain's policy.
    pub rule: Option<usize>,
    /// The rule, or a jump on the way to it, picks traffic by interface or address. firewalld's
    /// zones do not count: every interface is in one, whether anyone chose that or not.
    pub is_aimed: bool,
}

pub struct Walker<'a> {
    /// Each base chain on the forward hook, as its table and its index there.
    pub hooks: Vec<(&'a TableRules, usize)>,
    /// The rules that set marks or turn off connection tracking, on any hook.
    effects: Vec<&'a Rule>,
    /// The history that every packet has.
    history: History,
    /// The host's backend, where a network plugin's chains are the live ones.
    backend: Backend,
}

#[derive(Clone, Copy)]
enum Outcome<'a> {
    MayPass,
    /// It goes back to the calling chain, unless it is dropped.
    Returns,
    Dropped(Stop<'a>),
}

impl<'a> Walker<'a> {
    /// `has_bpf` says that programs which no table shows may set marks too.
    pub fn new(tables: &[&'a TableRules], backend: Backend, has_bpf: bool) -> Self {
        let (mut hooks, mut effects) = (Vec::new(), Vec::new());
        for &table in tables.iter().filter(|table| !table.is_dormant) {
            for (index, chain) in table.chains.iter().enumerate() {
                hooks.extend((chain.hook == Some(FORWARD_HOOK)).then_some((table, index)));
                if !MARKS_OTHER_TRAFFIC.iter().any(|name| name.as_bytes() == chain.name) {
                    let shows =
                        |rule: &&Rule| matches!(rule.effect, Effect::Mark(_) | Effect::Untrack);
                    effects.extend(chain.rules.iter().filter(shows));
                }
            }
        }
        let history = History { marks: if has_bpf { u32::MAX } else { 0 }, ..History::default() };
        Self { hooks, effects, history, backend }
    }

    /// The first place that is certain to drop the packet. A network policy's drop is meant, and is left out.
    pub fn stop(&self, packet: Packet) -> Option<Stop<'a>> {
        self.hooks.iter().find_map(|&(table, base)| self.stop_in(table, base, packet))
    }

    /// The same for one base chain.
    fn stop_in(&self, table: &'a TableRules, base: usize, packet: Packet) -> Option<Stop<'a>> {
        if !table.sees(packet.family) {
            return None;
        }
        let mut walk = Walk {
            table,
            packet,
            history: self.history_of(packet),
            outcomes: vec![None; table.chains.len()],
        };
        match walk.chain(base, 0) {
            Outcome::MayPass => None,
            Outcome::Returns => table.chains[base].policy_is_drop.then_some(Stop {
                table,
                chain: base,
                rule: None,
                is_aimed: false,
            }),
            Outcome::Dropped(stop) => {
                let is_live = table.backend == self.backend || table.iptables().is_none();
                (!owners::is_policy(table, stop.chain, is_live)).then_some(stop)
            }
        }
    }

    /// A rule counts unless it asks for another origin, which is the same on every hook.
    fn history_of(&self, packet: Packet) -> History {
        let rules_out = |condition: &Condition| {
            matches!(condition.field(), Some(Field::Input | Field::Source))
                && packet.meets(condition, self.history) == Match::No
        };
        let mut history = self.history;
        for rule in self.effects.iter().filter(|rule| !rule.conditions.iter().any(rules_out)) {
            match rule.effect {
                Effect::Mark(bits) => history.marks |= bits,
                _ => history.may_be_untracked = true,
            }
        }
        history
    }
}

struct Walk<'a, 'b> {
    table: &'a TableRules,
    packet: Packet<'b>,
    history: History,
    outcomes: Vec<Option<Outcome<'a>>>,
}

impl<'a> Walk<'a, '_> {
    fn chain(&mut self, index: usize, depth: usize) -> Outcome<'a> {
        let outcome = match self.outcomes[index] {
            Some(known) => known,
            None if depth > DEEPEST_JUMP => Outcome::MayPass,
            None => self.rules(index, depth),
        };
        *self.outcomes[index].insert(outcome)
    }

    fn rules(&mut self, index: usize, depth: usize) -> Outcome<'a> {
        let (table, mut may_return) = (self.table, false);
        for (place, rule) in table.chains[index].rules.iter().enumerate() {
            let answer = self.matches(rule);
            if answer == Match::No {
                continue;
            }
            let outcome = match rule.verdict {
                Verdict::Continue => continue,
                Verdict::Accept | Verdict::Unknown => Outcome::MayPass,
                Verdict::Return => Outcome::Returns,
                Verdict::Drop | Verdict::Reject => Outcome::Dropped(Stop {
                    table,
                    chain: index,
                    rule: Some(place),
                    is_aimed: false,
                }),
                Verdict::Goto(next) => self.chain(next, depth + 1),
                Verdict::Jump(next) => match self.chain(next, depth + 1) {
                    Outcome::Returns => continue,
                    outcome => outcome,
                },
            };
            match (outcome, answer) {
                (Outcome::Dropped(stop), Match::Yes) if !may_return => {
                    return Outcome::Dropped(Stop {
                        is_aimed: stop.is_aimed || is_aimed(rule) && !stop.is_firewalld(),
                        ..stop
                    });
                }
                (Outcome::MayPass, _) => return Outcome::MayPass,
                (Outcome::Returns, Match::Yes) => return outcome,
                (Outcome::Dropped(_), Match::Yes) => return Outcome::Returns,
                (Outcome::Returns, _) => may_return = true,
                (Outcome::Dropped(_), _) => {}
            }
        }
        Outcome::Returns
    }

    fn matches(&self, rule: &Rule) -> Match {
        let mut answer = Match::Yes;
        for condition in &rule.conditions {
            answer = answer.min(self.packet.meets(condition, self.history));
            if answer == Match::No {
                break;
            }
        }
        answer
    }
}

fn is_aimed(rule: &Rule) -> bool {
    let picks = |field| !matches!(field, Field::Family | Field::Protocol);
    rule.conditions.iter().any(|condition| condition.field().is_some_and(picks))
}

impl Stop<'_> {
    pub fn is_at(&self, other: &Self) -> bool {
        std::ptr::eq(self.table, other.table)
            && (self.chain, self.rule) == (other.chain, other.rule)
    }

    /// Whether it is in a chain that the `iptables` command can change.
    pub fn is_iptables(&self) -> bool {
        self.table.iptables().is_some() && !self.table.reached_from(ChainKind::Foreign)[self.chain]
    }

    /// Whether it is firewalld's, on either of its own backends.
    pub fn is_firewalld(&self) -> bool {
        let chain = &self.table.chains[self.chain];
        let rejects = self.rule.is_some_and(|place| chain.rules[place].verdict == Verdict::Reject);
        self.table.name == b"firewalld" || rejects && self.table.chain("FORWARD_direct").is_some()
    }
}

impl fmt::Display for Stop<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, chain) = (self.table, &self.table.chains[self.chain]);
        match self.rule.map(|place| (place, &chain.rules[place])) {
            None => write!(formatter, "the DROP policy")?,
            Some((place, rule)) => {
                let verdict = if rule.verdict == Verdict::Reject { "REJECT" } else { "DROP" };
                match self.is_iptables() {
                    true => write!(formatter, "the {verdict} in rule {}", place + 1)?,
                    false => write!(formatter, "the {verdict} with handle {}", rule.handle)?,
                }
            }
        }
        let home = if self.is_iptables() { table.backend.name() } else { "nftables" };
        write!(formatter, " of {} in {table} ({home})", text::printable(&chain.name))
    }
}
