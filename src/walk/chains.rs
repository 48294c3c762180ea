//! A packet's way through one base chain, and the chains that it jumps to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{mem, ptr};

use super::matches::{Found, Lack};
use super::{Cause, Change, FIRST_ENDPOINT, Packet, Path, Run, Stop};
use crate::model::Family;
use crate::ruleset::{Effect, End, Field, Lookup, Nat, NatKind, Place, Rule, Statement};
use crate::ruleset::{TableRules, Test, Value, Verdict, state, to_address, to_port, to_word};

/// The kernel refuses a loop, but rules that change while they are read can show one.
const DEEPEST_JUMP: usize = 256;
/// Chains that each jump to the next one twice make the number of rules to try grow exponentially.
const MOST_WORK: usize = 2_000_000;

impl<'a> Run<'_, 'a> {
    /// The paths that a base chain lets pass.
    pub fn base_chain(&mut self, place: Place<'a>, paths: Vec<Path>) -> Vec<Path> {
        let mut accepted = Vec::new();
        for mut path in self.chain(place, paths, &mut accepted) {
            if place.chain.policy_is_drop && !self.walker.is_removed(place.chain) {
                self.record(&mut path, Some(place), "");
                self.drop(path, place);
            } else {
                self.merge(&mut accepted, path);
            }
        }
        accepted
    }

    fn drop(&mut self, path: Path, place: Place) {
        let stop = match self.below_ip.is_some() {
            true => Stop::unknown(format!("{place} may drop it; that family is not modelled")),
            false => Stop::drop(Cause::Rule, place.to_string()),
        };
        self.end(path, stop);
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

    /// The paths that return from a chain. Those that it accepts are added to `accepted`.
    fn chain(&mut self, at: Place<'a>, mut open: Vec<Path>, accepted: &mut Vec<Path>) -> Vec<Path> {
        if self.walker.is_removed(at.chain) {
            return open;
        }
        let rules = match self.enter(at) {
            Ok(rules) => rules,
            Err(reason) => return self.each(open, |_, _| Err(Stop::unknown(&*reason))),
        };
        let insertion = |change: &Change<'a>| match *change {
            Change::Insert(into, index, new) if ptr::eq(into, at.chain) => Some((index, Some(new))),
            _ => None,
        };
        let (split, inserted) = self.walker.changes.iter().find_map(insertion).unwrap_or((0, None));
        let rules = rules[..split].iter().chain(inserted).chain(&rules[split..]);
        let mut returned = Vec::new();
        for (index, rule) in rules.enumerate() {
            self.work += 1;
            if open.iter().all(|path| self.misses(rule, &path.packet, at.table)) || is_idle(rule) {
                continue;
            }
            let place = Place { rule: Some((index, rule)), ..at };
            for path in mem::take(&mut open) {
                let Some((path, verdict)) = self.rule(place, rule, path, &mut open) else {
                    continue;
                };
                match verdict {
                    Verdict::Continue => self.merge(&mut open, path),
                    Verdict::Accept => self.merge(accepted, path),
                    Verdict::Return => self.merge(&mut returned, path),
                    Verdict::Drop | Verdict::Reject(_) => self.drop(path, place),
                    Verdict::Unknown => {
                        self.end(path, Stop::unknown(format!("what {place} does is not modelled")));
                    }
                    Verdict::Goto(target) => {
                        for path in self.jump(at, target, path, accepted) {
                            self.merge(&mut returned, path);
                        }
                    }
                    Verdict::Jump(target) => {
                        for mut path in self.jump(at, target, path, accepted) {
                            self.retract_idle_jump(&mut path);
                            self.merge(&mut open, path);
                        }
                    }
                }
            }
            if open.is_empty() {
                break;
            }
        }
        open.into_iter().for_each(|path| self.merge(&mut returned, path));
        returned
    }

    /// As `chain`, for the chain with the index `to` in the same table.
    fn jump(&mut self, from: Place<'a>, to: u32, path: Path, done: &mut Vec<Path>) -> Vec<Path> {
        self.depth += 1;
        let target = Place::of(from.table, &from.table.chains[to as usize]);
        let returned = self.chain(target, vec![path], done);
        self.depth -= 1;
        returned
    }

    /// Whether one of the matches before the rule's first action certainly fails. Most rules end here.
    fn misses(&self, rule: &Rule, packet: &Packet, table: &TableRules) -> bool {
        rule.statements.iter().map_while(Statement::test).any(|(test, is_negated)| {
            let passes = self.passes(test, packet, table);
            passes == Ok(is_negated) || passes == Err(Lack::Absent)
        })
    }

    /// Runs a rule's statements, and gives its verdict if it matches. The packet goes to `missed`
    /// if the rule does not match, and also if it may not.
    fn rule(
        &mut self,
        place: Place<'a>,
        rule: &Rule,
        mut path: Path,
        missed: &mut Vec<Path>,
    ) -> Option<(Path, Verdict)> {
        let (mut verdict, start, before) = (rule.verdict, path.last, path.packet.clone());
        for statement in &rule.statements {
            match self.apply(statement, &mut path.packet, place.table) {
                Ok(Verdict::Continue) => {}
                Ok(decided) => {
                    verdict = decided;
                    break;
                }
                Err(Lack::Absent) => {
                    self.merge(missed, path);
                    return None;
                }
                Err(Lack::Unknown) => {
                    let what = self.walker.speller(place, before.family()).statement(statement);
                    self.merge(missed, path.clone());
                    self.assume(&mut path, Some(place), format!("`{what}` cannot be judged"));
                    if statement.test().is_none() {
                        return Some((path, Verdict::Unknown));
                    }
                }
            }
        }
        if path.last == start && (verdict != Verdict::Continue || path.packet != before) {
            let is_draw = self.is_in_nat && draws(rule);
            let note = if is_draw { FIRST_ENDPOINT } else { "" };
            self.record(&mut path, Some(place), note);
        }
        Some((path, verdict))
    }

    fn apply(&self, action: &Statement, packet: &mut Packet, table: &TableRules) -> Found<Verdict> {
        let passes = |test| self.passes(test, packet, table);
        match action {
            Statement::If(test) if !passes(test)? => return Err(Lack::Absent),
            Statement::Unless(test) if passes(test)? => return Err(Lack::Absent),
            Statement::Set(Field::CtMark, _) if packet.tracked().is_none() => {}
            Statement::Set(field, value) => {
                let mark = match self.value(value, packet, table) {
                    // CONNMARK passes over a packet that has no connection.
                    Err(Lack::Absent) if matches!(**value, Value::Xor(_)) => packet.mark,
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
                return Ok(Verdict::Accept);
            }
            Statement::Dispatch(lookup) => {
                let element = self.look_up(lookup, packet, table)?.ok_or(Lack::Absent)?;
                return element.verdict().ok_or(Lack::Unknown);
            }
            _ => {}
        }
        Ok(Verdict::Continue)
    }

    fn translate(&self, nat: &Nat, packet: &mut Packet, table: &TableRules) -> Found<()> {
        let given = |value: &Option<Value>| {
            value.as_ref().map(|value| self.value(value, packet, table)).transpose()
        };
        let (family, topology) = (packet.family(), self.walker.topology);
        let (end, input) = (nat.kind.end(), packet.input.index);
        let address: IpAddr = match nat.kind {
            NatKind::Masquerade => {
                let next_hop = packet.next_hop.unwrap_or(packet.address(End::Destination));
                self.walker.address_for(packet.output.index, next_hop).ok_or(Lack::Unknown)?
            }
            NatKind::Redirect if input == 0 && family == Family::Ip => Ipv4Addr::LOCALHOST.into(),
            NatKind::Redirect if input == 0 => Ipv6Addr::LOCALHOST.into(),
            NatKind::Redirect => {
                let input = topology.interface(input);
                input.and_then(|input| input.addresses(family).next()).ok_or(Lack::Unknown)?.ip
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
    rule.verdict == Verdict::Continue && rule.effect() == Effect::None
}

/// Whether it picks one of several endpoints.
fn draws(rule: &Rule) -> bool {
    let is_drawn = |lookup: &Lookup| lookup.keys[0].0 == Value::Field(Field::Draw);
    rule.statements.iter().any(|statement| match statement {
        Statement::Dispatch(lookup) => is_drawn(lookup),
        Statement::Nat(nat) => matches!(&nat.address, Some(Value::Mapped(map, _)) if is_drawn(map)),
        _ => *statement == Statement::If(Test::Chance),
    })
}
