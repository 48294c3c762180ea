//! What a packet's fields hold, and whether it passes a test.

use std::net::IpAddr;

use super::{Choices, Link, PSH, Packet, Run, TCP, Ttl, Walker};
use crate::ruleset::hook::{INPUT, PREROUTING};
use crate::ruleset::{ECN_BITS, Flow, NO_OWNER, Rule, from_byte, to_word};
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

/// By family.
const ETHER_TYPES: [u16; 2] = [libc::ETH_P_IP as u16, libc::ETH_P_IPV6 as u16];
/// "Don't fragment", which Linux sets by default.
const IP_DF: u16 = 0x4000;
/// The states that the `conntrack` match has beyond those in `state`. The first two are by `End`.
const XT_STATE_NAT: [u32; 2] = [1 << 6, 1 << 7];
const XT_STATE_UNTRACKED: u32 = 1 << 8;

impl Walker<'_> {
    /// The tests of a rule that a packet is not sure to pass, each with whether it is negated.
    pub fn failed_tests<'r>(
        &self,
        rule: &'r Rule,
        table: &TableRules,
        packet: &Packet,
    ) -> Vec<(&'r Test, bool)> {
        let choices = Choices::default();
        let run = Run::new(self, &choices);
        let fails = |&(test, is_negated): &(&Test, bool)| {
            run.passes(test, packet, table) != Ok(!is_negated)
        };
        rule.tests().filter(fails).collect()
    }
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
            Test::IfTracked { otherwise, .. } if packet.tracked().is_none() => *otherwise,
            Test::IfTracked { test, .. } => passes(test)?,
            Test::Either(both) => passes(&both[0])? || passes(&both[1])?,
            Test::InSet(lookup) => self.look_up(lookup, packet, table)?.is_some(),
            Test::InIpset { index, dimensions, sources } => {
                let set = self.walker.deferred.ipset(*index).ok();
                let is_known = !packet.updated.contains(&index.to_be_bytes().into());
                let set = set.filter(|_| is_known).ok_or(NoValue::Unknown)?;
                ipset_dimensions(&set.kind).count() <= usize::from(*dimensions)
                    && !set.elements.is_empty()
                    && set.find(&ipset_key(&set, *sources, packet)?, &self.set_work).is_some()
            }
            Test::Chance => self.choice.ok_or(NoValue::Unknown)? == 0,
            Test::Recent(recent) => self.is_recent(recent, packet)?,
            Test::Rate { passes_over, .. } => {
                self.walker.is_over_rates.ok_or(NoValue::Unknown)? == *passes_over
            }
            Test::Never(_) => false,
            Test::Unknown(_) => return Err(NoValue::Unknown),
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
        Ok(set
            .find(&lookup.keys.iter().map(part).collect::<Evaluated<Vec<_>>>()?, &self.set_work)
            .cloned())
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
            _ if self.below_ip.is_some() && !field.is_in_packet() => return Err(NoValue::Unknown),
            Field::EtherType if packet.is_arp => from_port(libc::ETH_P_ARP as u16),
            Field::Protocol | Field::SourcePort | Field::DestinationPort if packet.is_arp => {
                return Err(NoValue::Absent);
            }
            Field::Input => packet.input.name,
            Field::Output => packet.output.name,
            Field::InputIndex => from_word(packet.input.index),
            Field::OutputIndex => from_word(packet.output.index),
            Field::Group(side) if link(side) == Link::NONE => return Err(NoValue::Absent),
            Field::Group(side) => {
                let interface = self.walker.topology.interface(link(side).index);
                from_word(interface.ok_or(NoValue::Unknown)?.group)
            }
            Field::Source => from_address(packet.address(End::Source)),
            Field::Destination => from_address(packet.address(End::Destination)),
            Field::SourcePort => from_port(packet.port(End::Source)),
            Field::DestinationPort => from_port(packet.port(End::Destination)),
            Field::Family => from_byte(packet.family().number()),
            Field::EtherType => from_port(ETHER_TYPES[packet.family() as usize]),
            Field::Protocol => from_byte(packet.protocol),
            Field::TcpFlags if packet.protocol == TCP => from_byte(packet.tcp_flags),
            Field::Fragment => from_port(IP_DF),
            Field::Tos => from_byte(packet.tos.ok_or(NoValue::Unknown)?),
            Field::Dscp => from_byte(packet.tos.ok_or(NoValue::Unknown)? >> ECN_BITS),
            // nft may load it together with the protocol, which follows it in IPv4's header.
            Field::Ttl => number(&[self.ttl(packet).ok_or(NoValue::Unknown)?, packet.protocol]),
            Field::Length => from_port(self.usual_length(packet).ok_or(NoValue::Unknown)?),
            Field::PacketType => from_byte(libc::PACKET_HOST),
            Field::BalancerChoice(_) => from_word(self.choice.ok_or(NoValue::Unknown)?.into()),
            Field::TcpFlags => return Err(NoValue::Unknown),
            Field::Mark => from_word(packet.mark),
            Field::CtMark => from_word(entry()?.mark),
            Field::CtState => from_word(packet.state),
            Field::XtState if packet.state == state::UNTRACKED => from_word(XT_STATE_UNTRACKED),
            Field::XtState => {
                let bit = |end: End| {
                    let translation = packet.tracked().and_then(|entry| entry.translation(end));
                    translation.map_or(0, |_| XT_STATE_NAT[end as usize])
                };
                from_word(packet.state | bit(End::Source) | bit(End::Destination))
            }
            Field::CtStatus => from_word(entry()?.status),
            Field::CtDirection => entry().map(|_| from_byte(packet.is_reply))?,
            Field::Tuple { is_reply, end, is_port } => {
                let end = entry()?.tuples[usize::from(is_reply)][end as usize];
                if is_port { from_port(end.port()) } else { from_address(end.ip()) }
            }
            Field::AddressType(end, side) => {
                from_word(self.address_type(packet.address(end), side.map(link)).into())
            }
            Field::ReversePath { is_loose, uses_mark, is_flag } => {
                let mark = if uses_mark { packet.mark } else { 0 };
                let back = self.flow_back(packet, mark);
                // These matches look the route up without the ports.
                let [source, destination] =
                    [back.source, back.destination].map(|end| (end.ip(), 0).into());
                let back = Flow { source, destination, protocol: 0, ..back };
                let index = self.way_back(packet, &back, is_loose).map_err(|_| NoValue::Unknown)?;
                if is_flag { from_byte(index != 0) } else { from_word(index) }
            }
            Field::HasBridgePort(side) => from_byte(packet.bridged[side as usize].is_some()),
            Field::BridgePort(side) => match packet.bridged[side as usize] {
                Some(address) => number(&self.port_of(address).ok_or(NoValue::Unknown)?.name),
                None => 0,
            },
            Field::Owner => number(&self.owner(packet)?.unwrap_or(NO_OWNER).to_be_bytes()),
            Field::SocketUid => from_word(self.owner(packet)?.ok_or(NoValue::Absent)?),
        })
    }

    /// The usual one is that of Linux, for a packet from this host or a container here.
    fn ttl(&self, packet: &Packet) -> Option<u8> {
        const FIRST: u8 = 64;
        match packet.ttl {
            Ttl::Set(ttl) => return Some(ttl),
            Ttl::Changed => return None,
            Ttl::AsSent => {}
        }
        let is_sent = packet.input == Link::NONE || packet.input.index == Link::LOOPBACK;
        let is_near =
            is_sent || !self.walker.topology.homes(packet.address(End::Source)).is_empty();
        let is_routed = !is_sent && packet.output != Link::NONE && packet.switched_from.is_none();
        (self.walker.assumes_usual_packets && is_near).then_some(FIRST - u8::from(is_routed))
    }

    fn usual_length(&self, packet: &Packet) -> Option<u16> {
        let length = match (packet.protocol, packet.tcp_flags & PSH) {
            (TCP, 0) => [60, 80][packet.family() as usize],
            (TCP, _) => 1280,
            _ => 100,
        };
        self.walker.assumes_usual_packets.then_some(length)
    }

    /// The uid of the packet's socket. One that this host forwards has none.
    fn owner(&self, packet: &Packet) -> Evaluated<Option<u32>> {
        if matches!(self.hook, Some(PREROUTING | INPUT) | None) {
            // The kernel may have found the receiver's socket early.
            Err(NoValue::Unknown)
        } else if packet.input == Link::NONE && packet.switched_from.is_none() {
            self.sender_uid(packet).map(Some).ok_or(NoValue::Unknown)
        } else {
            Ok(None)
        }
    }

    /// `Walker::uid` is the client's if that is on this host, and else the server's.
    pub fn sender_uid(&self, packet: &Packet) -> Option<u32> {
        self.walker.uid.filter(|_| self.client != Link::NONE || !packet.is_from_server)
    }

    fn address_type(&self, address: IpAddr, link: Option<Link>) -> u8 {
        let route = self.walker.topology.routing.local(address);
        let on_link = route.filter(|route| link.is_none_or(|link| link.index == route.interface));
        on_link.map_or(libc::RTN_UNICAST, |route| route.kind)
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn ipset_key(set: &Set, sources: u8, packet: &Packet) -> Evaluated<Vec<Vec<u8>>> {
    let mut key = Vec::new();
    for (dimension, bit) in ipset_dimensions(&set.kind).zip(1..8) {
        let end = if sources & 1 << bit != 0 { End::Source } else { End::Destination };
        match dimension {
            b"ip" | b"net" => key.push(octets(packet.address(end))),
            b"port" => {
                key.push(vec![packet.protocol]);
                key.push(packet.port(end).to_be_bytes().into());
            }
            _ => return Err(NoValue::Unknown),
        }
    }
    Ok(key)
}
