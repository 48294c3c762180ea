//! A packet's way through one base chain, and the chains that it jumps to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{mem, ptr};

use super::matches::{Found, Lack};
use super::{Cause, Change, Packet, Path, Place, Run, Stop, spell};
use crate::doctor::snapshot::{
    Chain, Effect, End, Field, Lookup, Nat, NatKind, Rule, Statement, TableRules, Test, Value,
    Verdict, nft, state, to_address, to_port, to_word,
};
use crate::model::Family;
use crate::netfilter::netlink::Attributes;

/// The kernel refuses a loop, but rules that change while they are read can show one.
const DEEPEST_JUMP: usize = 256;
/// Chains that each jump to the next one twice make the number of rules to try grow exponentially.
const MOST_WORK: usize = 2_000_000;

impl<'a> Run<'_, 'a> {
    /// The paths that a base chain lets pass.
    pub fn base_chain(
        &mut self,
        table: &'a TableRules,
        chain: &'a Chain,
        paths: Vec<Path>,
    ) -> Vec<Path> {
        if self.walker.is_removed(chain) {
            return paths;
        }
        let (mut accepted, place) = (Vec::new(), Place { table, chain, rule: None });
        for mut path in self.chain(table, chain, paths, &mut accepted) {
            if chain.policy_is_drop {
                self.record(&mut path, Some(place), "");
                self.drop(path, place);
            } else {
                self.merge(&mut accepted, path);
            }
        }
        accepted
    }

    fn drop(&mut self, path: Path, place: Place) {
        let stop = match self.is_below_ip {
            true => Stop::unknown(format!("{place} may drop it; that family is not modelled")),
            false => Stop::drop(Cause::Rule, place.to_string()),
        };
        self.end(path, stop);
    }

    /// The paths that return from a chain. Those that it accepts are added to `accepted`.
    fn chain(
        &mut self,
        table: &'a TableRules,
        chain: &'a Chain,
        mut paths: Vec<Path>,
        accepted: &mut Vec<Path>,
    ) -> Vec<Path> {
        let rules = match self.walker.rules(table, chain) {
            _ if self.walker.is_removed(chain) => return paths,
            _ if self.depth > DEEPEST_JUMP => {
                Err(format!("jumps loop, or nest more than {DEEPEST_JUMP} deep"))
            }
            _ if self.work > MOST_WORK => {
                Err(format!("the jumps lead through more than {MOST_WORK} rules"))
            }
            rules => rules.map_err(|error| error.to_string()),
        };
        let rules = match rules {
            Ok(rules) => rules,
            Err(reason) => return self.each(paths, |_, _| Err(Stop::unknown(&*reason))),
        };
        self.entered.push((table, chain));
        let insertion = |change: &Change<'a>| match *change {
            Change::Insert(into, index, rule) if ptr::eq(into, chain) => Some((index, Some(rule))),
            _ => None,
        };
        let (split, inserted) = self.walker.changes.iter().find_map(insertion).unwrap_or((0, None));
        let mut returned = Vec::new();
        for (index, rule) in
            rules[..split].iter().chain(inserted).chain(&rules[split..]).enumerate()
        {
            self.work += 1;
            if paths.iter().all(|path| self.misses(rule, &path.packet, table)) || is_idle(rule) {
                continue;
            }
            let place = Place { table, chain, rule: Some((index, rule)) };
            for path in mem::take(&mut paths) {
                let Some((path, verdict)) = self.rule(place, rule, path, &mut paths) else {
                    continue;
                };
                match verdict {
                    Verdict::Continue => self.merge(&mut paths, path),
                    Verdict::Accept => self.merge(accepted, path),
                    Verdict::Return => self.merge(&mut returned, path),
                    Verdict::Drop | Verdict::Reject => self.drop(path, place),
                    Verdict::Unknown => {
                        self.end(path, Stop::unknown(format!("what {place} does is not modelled")));
                    }
                    Verdict::Jump(target) | Verdict::Goto(target) => {
                        self.depth += 1;
                        let back = self.chain(table, &table.chains[target], vec![path], accepted);
                        self.depth -= 1;
                        for mut path in back {
                            if verdict == Verdict::Goto(target) {
                                self.merge(&mut returned, path);
                                continue;
                            }
                            self.retract(&mut path, |step| step.depth == self.depth);
                            self.merge(&mut paths, path);
                        }
                    }
                }
            }
            if paths.is_empty() {
                break;
            }
        }
        paths.into_iter().for_each(|path| self.merge(&mut returned, path));
        returned
    }

    /// Whether one of the matches before the rule's first action certainly fails. Most rules end here.
    fn misses(&self, rule: &Rule, packet: &Packet, table: &TableRules) -> bool {
        for statement in &rule.statements {
            let Some((test, is_negated)) = statement.test() else { break };
            match self.passes(test, packet, table) {
                Ok(passes) if passes != is_negated => {}
                Err(Lack::Unknown) => {}
                _ => return true,
            }
        }
        false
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
            match self.statement(statement, &mut path.packet, place.table) {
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
                    let what =
                        spell::statement(statement, place, before.family(), self.walker.sets);
                    self.merge(missed, path.clone());
                    self.assume(&mut path, Some(place), format!("`{what}` cannot be judged"));
                    if statement.test().is_none() {
                        return Some((path, Verdict::Unknown));
                    }
                }
            }
        }
        if path.last == start && (verdict != Verdict::Continue || path.packet != before) {
            let note = "of several endpoints, the first is followed";
            self.record(
                &mut path,
                Some(place),
                if self.is_in_nat && draws(rule) { note } else { "" },
            );
        }
        Some((path, verdict))
    }

    fn statement(
        &self,
        statement: &Statement,
        packet: &mut Packet,
        table: &TableRules,
    ) -> Found<Verdict> {
        match statement {
            Statement::If(test) if !self.passes(test, packet, table)? => return Err(Lack::Absent),
            Statement::Unless(test) if self.passes(test, packet, table)? => {
                return Err(Lack::Absent);
            }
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
                let verdict =
                    nft::verdict(Attributes(&element.data), &|name| nft::position(table, name));
                return verdict.ok().flatten().ok_or(Lack::Unknown);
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
