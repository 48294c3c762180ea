//! A packet's way through one base chain, and the chains that it jumps to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{mem, ptr};

use super::matches::{Evaluated, NoValue};
use super::{Branch, Cause, FIRST_ENDPOINT, HostChange, Packet, Run, Stop};
use crate::model::Family;
use crate::ruleset::{Effect, End, Field, Lookup, Nat, NatKind, Place, Rule, RuleVerdict};
use crate::ruleset::{Statement, TableRules, Test, Value, state, to_address, to_port, to_word};

/// The kernel refuses a loop, but rules that change while they are read can show one.
const DEEPEST_JUMP: usize = 256;
/// Chains that each jump to the next one twice make the number of rules to try grow exponentially.
const MOST_WORK: usize = 2_000_000;

impl<'a> Run<'_, 'a> {
    /// The branches that a base chain lets pass.
    pub fn base_chain(&mut self, place: Place<'a>, branches: Vec<Branch>) -> Vec<Branch> {
        let mut accepted = Vec::new();
        for mut branch in self.chain(place, branches, &mut accepted) {
            if place.chain.policy_is_drop && !self.walker.is_removed(place.chain) {
                self.record(&mut branch, Some(place), "");
                self.drop(branch, place);
            } else {
                self.merge(&mut accepted, branch);
            }
        }
        accepted
    }

    fn drop(&mut self, branch: Branch, place: Place) {
        let stop = match self.below_ip.is_some() {
            true => Stop::unknown(format!("{place} may drop it; that family is not modelled")),
            false => Stop::drop(Cause::Rule, place.to_string()),
        };
        self.end(branch, stop);
    }

    /// A chain's rules, or why the walk cannot enter it.
    fn enter(&mut self, place: Place<'a>) -> Result<&'a [Rule], String> {
        if self.depth > DEEPEST_JUMP {
            return Err(format!("jumps loop, or nest more than {DEEPEST_JUMP} deep"));
        } else if self.work > MOST_WORK {
            return Err(format!("the jumps lead through more than {MOST_WORK} rules"));
        }
        self.entered.push(place);
        self.walker.rules(place).map_err(|error| error.to_string())
    }

    /// The branches that return from a chain. Those that it accepts are added to `accepted`.
    fn chain(
        &mut self,
        at: Place<'a>,
        mut open: Vec<Branch>,
        accepted: &mut Vec<Branch>,
    ) -> Vec<Branch> {
        if self.walker.is_removed(at.chain) {
            return open;
        }
        let rules = match self.enter(at) {
            Ok(rules) => rules,
            Err(reason) => return self.each(open, |_, _| Err(Stop::unknown(&*reason))),
        };
        let insertion = |change: &HostChange<'a>| match *change {
            HostChange::Insert(into, index, new) if ptr::eq(into, at.chain) => {
                Some((index, Some(new)))
            }
            _ => None,
        };
        let (split, inserted) = self.walker.changes.iter().find_map(insertion).unwrap_or((0, None));
        let rules = rules[..split].iter().chain(inserted).chain(&rules[split..]);
        let mut returned = Vec::new();
        for (index, rule) in rules.enumerate() {
            self.work += 1;
            if open.iter().all(|branch| self.misses(rule, &branch.packet, at.table))
                || is_idle(rule)
            {
                continue;
            }
            let place = Place { rule: Some((index, rule)), ..at };
            for branch in mem::take(&mut open) {
                let Some((branch, verdict)) = self.rule(place, rule, branch, &mut open) else {
                    continue;
                };
                match verdict {
                    RuleVerdict::Continue => self.merge(&mut open, branch),
                    RuleVerdict::Accept => self.merge(accepted, branch),
                    RuleVerdict::Return => self.merge(&mut returned, branch),
                    RuleVerdict::Drop | RuleVerdict::Reject(_) => self.drop(branch, place),
                    RuleVerdict::Unknown => {
                        self.end(
                            branch,
                            Stop::unknown(format!("what {place} does is not modelled")),
                        );
                    }
                    RuleVerdict::Goto(target) => {
                        for branch in self.jump(at, target, branch, accepted) {
                            self.merge(&mut returned, branch);
                        }
                    }
                    RuleVerdict::Jump(target) => {
                        for mut branch in self.jump(at, target, branch, accepted) {
                            self.retract_idle_jump(&mut branch);
                            self.merge(&mut open, branch);
                        }
                    }
                }
            }
            if open.is_empty() {
                break;
            }
        }
        open.into_iter().for_each(|branch| self.merge(&mut returned, branch));
        returned
    }

    /// As `chain`, for the chain with the index `to` in the same table.
    fn jump(
        &mut self,
        from: Place<'a>,
        to: u32,
        branch: Branch,
        done: &mut Vec<Branch>,
    ) -> Vec<Branch> {
        self.depth += 1;
        let target = Place::of(from.table, &from.table.chains[to as usize]);
        let returned = self.chain(target, vec![branch], done);
        self.depth -= 1;
        returned
    }

    /// Whether one of the matches before the rule's first action certainly fails. Most rules end here.
    fn misses(&self, rule: &Rule, packet: &Packet, table: &TableRules) -> bool {
        rule.statements.iter().map_while(Statement::test).any(|(test, is_negated)| {
            let passes = self.passes(test, packet, table);
            passes == Ok(is_negated) || passes == Err(NoValue::Absent)
        })
    }

    /// Runs a rule's statements, and gives its verdict if it matches. The packet goes to `missed`
    /// if the rule does not match, and also if it may not.
    fn rule(
        &mut self,
        place: Place<'a>,
        rule: &Rule,
        mut branch: Branch,
        missed: &mut Vec<Branch>,
    ) -> Option<(Branch, RuleVerdict)> {
        let (mut verdict, start, before) = (rule.verdict, branch.last, branch.packet.clone());
        for statement in &rule.statements {
            match self.apply(statement, &mut branch.packet, place.table) {
                Ok(RuleVerdict::Continue) => {}
                Ok(decided) => {
                    verdict = decided;
                    break;
                }
                Err(NoValue::Absent) => {
                    self.merge(missed, branch);
                    return None;
                }
                Err(NoValue::Unknown) => {
                    let what = self.walker.printer(place, before.family()).statement(statement);
                    self.merge(missed, branch.clone());
                    self.assume(&mut branch, Some(place), format!("`{what}` cannot be judged"));
                    if statement.test().is_none() {
                        return Some((branch, RuleVerdict::Unknown));
                    }
                }
            }
        }
        if branch.last == start && (verdict != RuleVerdict::Continue || branch.packet != before) {
            let is_balanced = self.is_in_nat && balances_load(rule);
            let note = if is_balanced { FIRST_ENDPOINT } else { "" };
            self.record(&mut branch, Some(place), note);
        }
        Some((branch, verdict))
    }

    fn apply(
        &self,
        action: &Statement,
        packet: &mut Packet,
        table: &TableRules,
    ) -> Evaluated<RuleVerdict> {
        let passes = |test| self.passes(test, packet, table);
        match action {
            Statement::If(test) if !passes(test)? => return Err(NoValue::Absent),
            Statement::Unless(test) if passes(test)? => return Err(NoValue::Absent),
            Statement::Set(Field::CtMark, _) if packet.tracked().is_none() => {}
            Statement::Set(field, value) => {
                let mark = match self.value(value, packet, table) {
                    // CONNMARK passes over a packet that has no connection.
                    Err(NoValue::Absent) if matches!(**value, Value::Xor(_)) => packet.mark,
                    mark => to_word(mark?),
                };
                match (field, &mut packet.entry) {
                    (Field::CtMark, Some(entry)) => entry.mark = mark,
                    _ => packet.mark = mark,
                }
            }
            Statement::Untrack if packet.state == state::INVALID => packet.state = state::UNTRACKED,
            Statement::Update(set) if !packet.updated.contains(set) => {
                packet.updated.push(set.clone())
            }
            Statement::Nat(nat) => {
                self.translate(nat, packet, table)?;
                return Ok(RuleVerdict::Accept);
            }
            Statement::Dispatch(lookup) => {
                let element = self.look_up(lookup, packet, table)?.ok_or(NoValue::Absent)?;
                return element.verdict().ok_or(NoValue::Unknown);
            }
            _ => {}
        }
        Ok(RuleVerdict::Continue)
    }

    fn translate(&self, nat: &Nat, packet: &mut Packet, table: &TableRules) -> Evaluated<()> {
        let given = |value: &Option<Value>| {
            value.as_ref().map(|value| self.value(value, packet, table)).transpose()
        };
        let (family, topology) = (packet.family(), self.walker.topology);
        let (end, input) = (nat.kind.end(), packet.input.index);
        let address: IpAddr = match nat.kind {
            NatKind::Masquerade => {
                let next_hop = packet.next_hop.unwrap_or(packet.address(End::Destination));
                self.walker.address_for(packet.output.index, next_hop).ok_or(NoValue::Unknown)?
            }
            NatKind::Redirect if input == 0 && family == Family::Ip => Ipv4Addr::LOCALHOST.into(),
            NatKind::Redirect if input == 0 => Ipv6Addr::LOCALHOST.into(),
            NatKind::Redirect => {
                let input = topology.interface(input);
                input.and_then(|input| input.addresses(family).next()).ok_or(NoValue::Unknown)?.ip
            }
            _ => given(&nat.address)?.map_or(packet.address(end), |to| to_address(family, to)),
        };
        let own = packet.ends[end as usize].port();
        let first = given(&nat.port)?.map_or(own, to_port);
        let range = first..=nat.last_port.unwrap_or(first).max(first);
        let port = match nat.base_port {
            Some(base) => first + (usize::from(own.wrapping_sub(base)) % range.len()) as u16,
            // The kernel keeps a port that is in the range, and otherwise picks one at random.
            None if range.contains(&own) => own,
            None => first,
        };
        packet.bind(end, SocketAddr::new(address, port));
        Ok(())
    }
}

/// Whether it changes nothing, as a rule that only logs or counts.
fn is_idle(rule: &Rule) -> bool {
    rule.verdict == RuleVerdict::Continue && rule.effect() == Effect::None
}

/// Whether it picks one of several endpoints.
fn balances_load(rule: &Rule) -> bool {
    let is_by_choice = |lookup: &Lookup| lookup.keys[0].0 == Value::Field(Field::BalancerChoice);
    rule.statements.iter().any(|statement| match statement {
        Statement::Dispatch(lookup) => is_by_choice(lookup),
        Statement::Nat(nat) => {
            matches!(&nat.address, Some(Value::Mapped(map, _)) if is_by_choice(map))
        }
        _ => *statement == Statement::If(Test::Chance),
    })
}
