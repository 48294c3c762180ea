//! What a packet's fields hold, and whether it passes a test.

use std::net::IpAddr;

use super::{IPS_NAT, Link, Packet, Run, TCP};
use crate::ruleset::to_word;
use crate::ruleset::{Element, End, Field, Lookup, MapData, Set, Span, TableRules, Test, Value};
use crate::ruleset::{from_address, from_port, from_word, ipset_dimensions, number, state};

/// Why there is no value.
#[derive(Clone, Copy, PartialEq)]
pub enum NoValue {
    /// The packet has no such field, or a map no such key. The rule then does not match.
    Absent,
    Unknown,
}

pub type Evaluated<T> = Result<T, NoValue>;

fn byte(value: impl Into<u8>) -> u128 {
    u128::from(value.into()) << 120
}

impl Run<'_, '_> {
    pub fn passes(&self, test: &Test, packet: &Packet, table: &TableRules) -> Evaluated<bool> {
        let word = |field| self.field(field, packet).map(to_word);
        let passes = |test| self.passes(test, packet, table);
        Ok(match test {
            Test::Is(Field::Input | Field::Output, span) if self.is_no_port(*span, table) => false,
            Test::Is(field, span) => span.contains(self.field(*field, packet)?),
            Test::Bits { field, mask, value } => word(*field)? & mask == *value,
            Test::Among(value, spans) => {
                let value = self.value(value, packet, table)?;
                spans.iter().any(|span| span.contains(value))
            }
            Test::Either(both) => passes(&both[0])? || passes(&both[1])?,
            Test::InSet(lookup) => self.look_up(lookup, packet, table)?.is_some(),
            Test::InIpset { index, dimensions, sources } => {
                let set = self.walker.deferred.ipset(*index).ok();
                let is_known = !packet.updated.contains(&index.to_be_bytes().into());
                let set = set.filter(|_| is_known).ok_or(NoValue::Unknown)?;
                ipset_dimensions(&set.kind).count() <= usize::from(*dimensions)
                    && !set.elements.is_empty()
                    && set.find(&ipset_key(&set, *sources, packet)?).is_some()
            }
            // In a nat chain it spreads connections over endpoints, and the first is followed.
            Test::Chance if self.is_in_nat => true,
            Test::Never(_) => false,
            Test::Chance | Test::Unknown(_) => return Err(NoValue::Unknown),
        })
    }

    /// Whether a rule of the bridge family names neither the packet's bridge nor any of its ports,
    /// as libvirt's rules for its virtual machines do.
    fn is_no_port(&self, names: Span, table: &TableRules) -> bool {
        let is_bridged = i32::from(table.family) == libc::NFPROTO_BRIDGE;
        self.below_ip.filter(|_| is_bridged).is_some_and(|bridge| {
            let mut devices = self.walker.topology.ports(bridge).chain([bridge]);
            !devices.any(|device| names.contains(number(&device.name))) && !names.contains(0)
        })
    }

    pub fn look_up(
        &self,
        lookup: &Lookup,
        packet: &Packet,
        table: &TableRules,
    ) -> Evaluated<Option<Element>> {
        let set = self.walker.deferred.set(table, &lookup.set).ok();
        let set = set.filter(|_| !packet.updated.contains(&lookup.set)).ok_or(NoValue::Unknown)?;
        if set.elements.is_empty() {
            return Ok(None);
        }
        let part = |(value, length): &(Value, usize)| {
            Ok(self.value(value, packet, table)?.to_be_bytes()[..*length].to_vec())
        };
        Ok(set.find(&lookup.keys.iter().map(part).collect::<Evaluated<Vec<_>>>()?).cloned())
    }

    pub fn value(&self, value: &Value, packet: &Packet, table: &TableRules) -> Evaluated<u128> {
        let inner = |value| self.value(value, packet, table);
        Ok(match value {
            Value::Field(field) => self.field(*field, packet)?,
            Value::Constant(bytes) => number(bytes),
            Value::Bitwise { mask, xor, .. } if number(mask) == 0 => number(xor),
            Value::Bitwise { value, mask, xor } => inner(value)? & number(mask) ^ number(xor),
            Value::Xor(both) => inner(&both[0])? ^ inner(&both[1])?,
            Value::Swapped(value, length) => {
                let mut bytes = inner(value)?.to_be_bytes();
                bytes[..*length].reverse();
                number(&bytes)
            }
            Value::Mapped(lookup, offset) => {
                let element = self.look_up(lookup, packet, table)?.ok_or(NoValue::Absent)?;
                let Some(MapData::Value(data)) = element.data else { return Err(NoValue::Unknown) };
                number(data.get(*offset..).unwrap_or_default())
            }
            Value::Unknown(_) => return Err(NoValue::Unknown),
        })
    }

    fn field(&self, field: Field, packet: &Packet) -> Evaluated<u128> {
        let entry = || packet.tracked().ok_or(NoValue::Absent);
        let link = |side| [packet.input, packet.output][side as usize];
        Ok(match field {
            _ if self.below_ip.is_some() && field.is_interface() => return Err(NoValue::Unknown),
            Field::Input => packet.input.name,
            Field::Output => packet.output.name,
            Field::InputIndex => from_word(packet.input.index),
            Field::OutputIndex => from_word(packet.output.index),
            Field::Source => from_address(packet.ends[0].ip()),
            Field::Destination => from_address(packet.ends[1].ip()),
            Field::SourcePort => from_port(packet.ends[0].port()),
            Field::DestinationPort => from_port(packet.ends[1].port()),
            Field::Family => byte(packet.family().number()),
            Field::EtherType => from_port([0x0800, 0x86dd][packet.family() as usize]),
            Field::Protocol => byte(packet.protocol),
            Field::TcpFlags if packet.protocol == TCP => byte(packet.tcp_flags),
            // Linux sets "don't fragment" by default.
            Field::Fragment => from_port(0x4000),
            Field::PacketType => byte(libc::PACKET_HOST),
            Field::BalancerChoice if self.is_in_nat => 0,
            Field::TcpFlags | Field::BalancerChoice => return Err(NoValue::Unknown),
            Field::Mark => from_word(packet.mark),
            Field::CtMark => from_word(entry()?.mark),
            Field::CtState => from_word(packet.state),
            Field::XtState if packet.state == state::UNTRACKED => from_word(1 << 8),
            Field::XtState => {
                let nat = entry().map_or(0, |entry| entry.status & (IPS_NAT[0] | IPS_NAT[1]));
                from_word(packet.state | nat << 2)
            }
            Field::CtStatus => from_word(entry()?.status),
            Field::CtDirection => entry().map(|_| byte(packet.is_reply))?,
            Field::Tuple { is_reply, end, is_port } => {
                let end = entry()?.tuples[usize::from(is_reply)][end as usize];
                if is_port { from_port(end.port()) } else { from_address(end.ip()) }
            }
            Field::AddressType(end, side) => {
                from_word(self.address_type(packet.address(end), side.map(link)).into())
            }
            Field::ReversePath { is_loose, uses_mark, is_flag } => {
                let mark = if uses_mark { packet.mark } else { 0 };
                let index = self.way_back(packet, mark, is_loose).map_err(|_| NoValue::Unknown)?;
                if is_flag { byte(index != 0) } else { from_word(index) }
            }
            Field::HasBridgePort(side) => byte(packet.bridged[side as usize].is_some()),
        })
    }

    fn address_type(&self, address: IpAddr, link: Option<Link>) -> u8 {
        let route = self.walker.topology.routing.local(address);
        let on_link = route.filter(|route| link.is_none_or(|link| link.index == route.interface));
        on_link.map_or(libc::RTN_UNICAST, |route| route.kind)
    }
}

fn ipset_key(set: &Set, sources: u8, packet: &Packet) -> Evaluated<Vec<Vec<u8>>> {
    let mut key = Vec::new();
    for (dimension, bit) in ipset_dimensions(&set.kind).zip(1..8) {
        let end = if sources & 1 << bit != 0 { End::Source } else { End::Destination };
        match (dimension, packet.address(end)) {
            (b"ip" | b"net", IpAddr::V4(address)) => key.push(address.octets().into()),
            (b"ip" | b"net", IpAddr::V6(address)) => key.push(address.octets().into()),
            (b"port", _) => {
                key.push(vec![packet.protocol]);
                key.push(packet.ends[end as usize].port().to_be_bytes().into());
            }
            _ => return Err(NoValue::Unknown),
        }
    }
    Ok(key)
}
