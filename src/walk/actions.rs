//! What one rule does to a packet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::matches::{Evaluated, NoValue};
use super::{Branch, Cause, Packet, Run, TCP, Ttl, UDP};
use crate::model::Family;
use crate::ruleset::{End, Field, Nat, NatKind, Place, Rule, RuleVerdict, Statement, TableRules};
use crate::ruleset::{Test, Tproxy, Value, address_step, from_address, nat_end, state};
use crate::ruleset::{to_address, to_byte, to_port, to_word};

/// How many of a range of source ports are followed. A client's own port is only a sample too.
const MOST_SOURCE_PORTS: u16 = 16;

impl<'a> Run<'_, 'a> {
    /// Runs a rule's statements, and gives its verdict if it matches. The packet goes to `missed`
    /// if the rule does not match, and also if it may not.
    pub fn rule(
        &mut self,
        place: Place<'a>,
        rule: &Rule,
        mut branch: Branch,
        missed: &mut Vec<Branch>,
    ) -> Option<(Branch, RuleVerdict)> {
        let before = branch.clone();
        let mut verdict = rule.verdict;
        for statement in &rule.statements {
            let ways = statement.choices().filter(|_| self.is_in_nat);
            self.choice = ways.map(|count| self.choices.pick(rule, count));
            self.is_balanced |= ways > Some(1);
            let applied = self.apply(statement, &mut branch.packet, place.table);
            self.choice = None;
            match applied {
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
                    self.merge(missed, branch.clone());
                    self.assume_match(statement, place, &mut branch);
                    if statement.test().is_none() {
                        return Some((branch, RuleVerdict::Unknown));
                    }
                }
            }
        }
        let has_acted = verdict != RuleVerdict::Continue || branch.packet != before.packet;
        if has_acted && branch.last == before.last {
            self.record(&mut branch, Some(place), "");
        }
        Some((branch, verdict))
    }

    fn assume_match(&mut self, statement: &Statement, place: Place<'a>, branch: &mut Branch) {
        let deferred = self.walker.deferred;
        let test = statement.test().map(|(test, _)| test);
        let why = match (test, statement.lookup()) {
            (_, Some(lookup)) => deferred.set(place.table, &lookup.set).err().map(|why| why.0),
            (Some(Test::InIpset { index, .. }), _) => deferred.ipset(*index).err().map(|why| why.0),
            (Some(Test::Recent(recent)), _) => {
                deferred.recent_list(&recent.list).err().map(|why| why.0)
            }
            (Some(test), _)
                if test.reads(&|field| matches!(field, Field::Owner | Field::SocketUid)) =>
            {
                Some("the socket's user is not known".into())
            }
            _ => None,
        };
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        let what = self.walker.printer(place, branch.packet.family()).statement(statement);
        let cause = match test {
            Some(Test::Rate { .. }) => Cause::Rate,
            Some(Test::Chance) if place.has(Rule::drops) => Cause::Chance,
            _ => Cause::NotModelled,
        };
        self.assume(branch, Some(place), cause, format!("`{what}` cannot be judged{why}"));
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
            Statement::Set(field, value) => self.set(*field, value, packet, table)?,
            Statement::Untrack | Statement::Zone(_) if packet.zone.is_some() => {}
            Statement::Untrack if packet.state == state::INVALID => packet.state = state::UNTRACKED,
            Statement::Zone(zone) if packet.state == state::INVALID => packet.zone = Some(*zone),
            Statement::Update(set) if !packet.updated.contains(set) => {
                packet.updated.push(set.clone())
            }
            Statement::Remember(recent) => self.remember(recent, packet),
            Statement::Tproxy(proxy) => return divert(*proxy, packet),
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

    fn set(
        &self,
        field: Field,
        to: &Value,
        packet: &mut Packet,
        table: &TableRules,
    ) -> Evaluated<()> {
        let value = self.value(to, packet, table);
        let is_tracked = packet.tracked().is_some();
        match (field, &mut packet.entry) {
            (Field::Tos, _) => packet.tos = value.ok().map(to_byte),
            (Field::Ttl, _) => {
                packet.ttl = value.map_or(Ttl::Changed, |ttl| Ttl::Set(to_byte(ttl)))
            }
            (Field::CtMark, Some(entry)) if is_tracked => entry.mark = to_word(value?),
            // CONNMARK passes over a packet that has no connection.
            (Field::CtMark, _) => {}
            _ if value == Err(NoValue::Absent) && matches!(to, Value::Xor(_)) => {}
            _ => packet.mark = to_word(value?),
        }
        Ok(())
    }

    fn translate(&self, nat: &Nat, packet: &mut Packet, table: &TableRules) -> Evaluated<()> {
        let end = nat.kind.end().or(self.hook.map(nat_end)).ok_or(NoValue::Unknown)?;
        let address = self.translated_address(nat, end, packet, table)?;
        let own = packet.ends[end as usize].port();
        let first = match &nat.port {
            Some(port) => to_port(self.value(port, packet, table)?),
            None => own,
        };
        let range = first..=nat.last_port.unwrap_or(first).max(first);
        let port = match nat.base_port {
            Some(base) => first + (usize::from(own.wrapping_sub(base)) % range.len()) as u16,
            // The kernel keeps a port that is in the range, and otherwise picks one at random.
            None if range.contains(&own) => own,
            None => {
                let most = if end == End::Source { MOST_SOURCE_PORTS } else { u16::MAX };
                first + self.pick_offset(&nat.last_port, range.len() as u128 - 1, most) as u16
            }
        };
        packet.bind(end, SocketAddr::new(address, port));
        Ok(())
    }

    fn translated_address(
        &self,
        nat: &Nat,
        end: End,
        packet: &Packet,
        table: &TableRules,
    ) -> Evaluated<IpAddr> {
        let family = packet.family();
        let is_sent = packet.input.index == 0;
        let address = match (nat.kind, &nat.address) {
            (NatKind::Masquerade, _) => {
                let next_hop = packet.next_hop.unwrap_or(packet.address(End::Destination));
                self.walker.address_for(packet.output.index, next_hop)
            }
            (NatKind::Redirect, _) if is_sent && family == Family::Ip => {
                Some(Ipv4Addr::LOCALHOST.into())
            }
            (NatKind::Redirect, _) if is_sent => Some(Ipv6Addr::LOCALHOST.into()),
            (NatKind::Redirect, _) => {
                let input = self.walker.topology.interface(packet.input.index);
                input.and_then(|input| input.addresses(family).next()).map(|address| address.ip)
            }
            (_, None) => Some(packet.address(end)),
            (_, Some(address)) => {
                let first = self.value(address, packet, table)?;
                let last =
                    self.value(nat.last_address.as_ref().unwrap_or(address), packet, table)?;
                Some(to_address(family, self.pick_in_range(nat, end, [first, last], packet)))
            }
        };
        address.ok_or(NoValue::Unknown)
    }

    fn pick_in_range(
        &self,
        nat: &Nat,
        end: End,
        [first, last]: [u128; 2],
        packet: &Packet,
    ) -> u128 {
        let step = address_step(packet.family());
        if nat.keeps_host_bits {
            let host_bits = first ^ last;
            first & !host_bits | from_address(packet.address(end)) & host_bits
        } else {
            let last_offset = (last / step).saturating_sub(first / step);
            first + step * self.pick_offset(&nat.last_address, last_offset, u16::MAX)
        }
    }

    /// Which value of a range this walk takes. Of more than `most`, that many stand for all: the first,
    /// the last, and others evenly between them.
    fn pick_offset<T>(&self, range: &T, last: u128, most: u16) -> u128 {
        let last_way = last.min(u128::from(most) - 1);
        match u128::from(self.choices.pick(range, last_way as u16 + 1)) {
            way if way == last_way => last,
            way => way * (last / last_way),
        }
    }
}

/// The proxy is taken to be listening.
fn divert(proxy: Tproxy, packet: &mut Packet) -> Evaluated<RuleVerdict> {
    if ![TCP, UDP].contains(&packet.protocol) {
        return Err(NoValue::Absent);
    }
    packet.is_diverted = true;
    packet.mark = packet.mark & !proxy.mark_mask ^ proxy.mark_value;
    Ok(if proxy.is_target { RuleVerdict::Accept } else { RuleVerdict::Continue })
}
