//! An nf_tables rule, which is a list of expressions that pass values in registers. Numbers are
//! from `nf_tables.h`.

use libc::{NFT_CMP_EQ, NFT_CMP_GT, NFT_CMP_LT, NFT_CMP_LTE, NFT_CMP_NEQ};

use super::expression::{Loaded, equals, is_about_tos, new_ttl, value_of, within, zone_is_whole};
use crate::capture::rules::Draft;
use crate::capture::rules::matches::Extension;
use crate::model::{Family, text, until_nul};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::netfilter::nft::wire;
use crate::ruleset::{Field, Lookup, Nat, NatKind, Origin, Rule, RuleVerdict, Span, Statement};
use crate::ruleset::{Queue, Test, Tproxy, Value, from_byte, number, to_port};

const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NFTA_VERDICT_CHAIN: u16 = 2;
const NFT_REG_VERDICT: u32 = 0;
const NFT_QUEUE_FLAG_BYPASS: u16 = 1;
/// The flag for `over`, in a limit, a quota and a count of connections.
const OVER: u32 = 1;
const NF_NAT_RANGE_NETMAP: u32 = 1 << 6;
/// `NFT_OBJECT_COUNTER`, `NFT_OBJECT_CT_HELPER` and `NFT_OBJECT_CT_TIMEOUT`.
const HARMLESS_OBJECTS: [u32; 3] = [1, 3, 7];
/// The first of the registers that are four bytes long.
const NFT_REG32_00: u32 = 8;

/// A larger value is unknown. Each expression can double a value's size, and no real rule comes near.
const LARGEST_VALUE: usize = 64;
/// The type of the record in a rule's user data that holds its comment.
const UDATA_RULE_COMMENT: u8 = 0;
/// The longest result of a map, in four-byte registers: an IPv6 address and a port.
const LONGEST_RESULT: usize = 5;

/// The register that an expression loads, unless it is listed below.
const DREG: u16 = 1;
/// The register that `cmp`, `range`, `bitwise` and `byteorder` read, and the one that the last two load.
const SREG: u16 = 1;
const RESULT_DREG: u16 = 2;
const NFTA_BITWISE_MASK: u16 = 4;
const NFTA_BITWISE_XOR: u16 = 5;
const NFTA_BYTEORDER_SIZE: u16 = 5;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFTA_CONNLIMIT_FLAGS: u16 = 2;
const NFTA_COUNTER_PACKETS: u16 = 2;
const NFTA_CT_SREG: u16 = 4;
const NFTA_DYNSET_SET_NAME: u16 = 1;
const NFTA_DYNSET_EXPR: u16 = 7;
const NFTA_DYNSET_EXPRESSIONS: u16 = 10;
const NFTA_HASH_DREG: u16 = 2;
const NFTA_HASH_MODULUS: u16 = 4;
const NFTA_HASH_OFFSET: u16 = 6;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_LIMIT_RATE: u16 = 1;
const NFTA_LIMIT_UNIT: u16 = 2;
const NFTA_LIMIT_TYPE: u16 = 4;
const NFTA_LIMIT_FLAGS: u16 = 5;
const NFTA_LOG_GROUP: u16 = 1;
const NFTA_LOOKUP_SET: u16 = 1;
const NFTA_LOOKUP_SREG: u16 = 2;
const NFTA_LOOKUP_DREG: u16 = 3;
const NFTA_LOOKUP_FLAGS: u16 = 5;
const NFTA_MASQ_REG_PROTO_MIN: u16 = 2;
const NFTA_MATCH_NAME: u16 = 1;
const NFTA_MATCH_REV: u16 = 2;
const NFTA_MATCH_INFO: u16 = 3;
const NFTA_META_SREG: u16 = 3;
const NFTA_NAT_TYPE: u16 = 1;
const NFTA_NAT_FAMILY: u16 = 2;
const NFTA_NAT_REG_ADDR_MIN: u16 = 3;
const NFTA_NAT_REG_ADDR_MAX: u16 = 4;
const NFTA_NAT_REG_PROTO_MIN: u16 = 5;
const NFTA_NAT_FLAGS: u16 = 7;
const NFTA_NG_MODULUS: u16 = 2;
const NFTA_NG_OFFSET: u16 = 4;
const NFTA_OBJREF_IMM_TYPE: u16 = 1;
const NFTA_PAYLOAD_SREG: u16 = 5;
const NFTA_QUEUE_NUM: u16 = 1;
const NFTA_QUEUE_TOTAL: u16 = 2;
const NFTA_QUEUE_FLAGS: u16 = 3;
const NFTA_QUEUE_SREG_QNUM: u16 = 4;
const NFTA_QUOTA_FLAGS: u16 = 2;
const NFTA_RANGE_OP: u16 = 2;
const NFTA_RANGE_FROM_DATA: u16 = 3;
const NFTA_RANGE_TO_DATA: u16 = 4;
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;
const NFTA_SOCKET_DREG: u16 = 2;
const NFTA_TPROXY_FAMILY: u16 = 1;
const NFTA_TPROXY_REG_PORT: u16 = 3;

/// Finds a chain of the rule's table by name.
pub type Chains<'a> = &'a dyn Fn(&[u8]) -> Option<usize>;

#[derive(Default)]
struct RuleDecoder {
    rule: Draft,
    /// A rule in an `inet` table tests the family before any address.
    family: Option<Family>,
    /// By the number of the first four-byte register that each fills.
    registers: Vec<(usize, Loaded)>,
    is_arp: bool,
    is_unusual: bool,
}

/// `hash` is given the parts that the rule's copies share.
pub fn parse(body: &[u8], chains: Chains, hash: &mut dyn FnMut(&[u8])) -> Probed<Rule> {
    let (family, attributes) = wire::split(body)?;
    let mut decoder = RuleDecoder {
        family: Family::from_number(family),
        is_arp: i32::from(family) == libc::NFPROTO_ARP,
        ..RuleDecoder::default()
    };
    decoder.rule.statements.reserve(8);
    let mut is_readable = true;
    // A comment of nft's is a type, a length and a string.
    if let Some([UDATA_RULE_COMMENT, _, comment @ ..]) = attributes.get(NFTA_RULE_USERDATA)? {
        decoder.rule.comment = until_nul(comment).into();
        hash(comment);
    }
    for element in attributes.nested(NFTA_RULE_EXPRESSIONS)?.iter() {
        let expression = Attributes(element?.1);
        let name = expression.string(NFTA_EXPR_NAME)?.ok_or(MALFORMED)?;
        let data = expression.nested(NFTA_EXPR_DATA)?;
        // What iptables-nft can read back. It accepts `lookup` too, but leaves that match out.
        is_readable &= match name {
            b"match" | b"target" | b"payload" | b"meta" | b"cmp" | b"bitwise" => true,
            b"counter" | b"immediate" | b"range" | b"limit" => true,
            _ => name == b"log" && data.get(NFTA_LOG_GROUP)?.is_some(),
        };
        if name != b"counter" {
            hash(expression.0);
        }
        // Nothing after a verdict runs.
        if decoder.rule.verdict == RuleVerdict::Continue || name == b"counter" {
            decoder.read(name, data, chains)?;
        }
    }
    let handle = u64::from_be_bytes(attributes.array(NFTA_RULE_HANDLE)?.ok_or(MALFORMED)?);
    let origin = match (is_readable, decoder.rule.has_counted.is_some(), decoder.is_unusual) {
        (true, true, false) => Origin::Iptables,
        (true, true, true) => Origin::Unusual,
        (true, false, false) => Origin::Readable,
        _ => Origin::Unreadable,
    };
    Ok(decoder.rule.finish(origin, handle))
}

/// The verdict in `NFTA_DATA_*` attributes. `None` if they hold a plain value.
pub fn verdict(data: Attributes, chains: Chains) -> Probed<Option<RuleVerdict>> {
    let verdict = data.nested(NFTA_DATA_VERDICT)?;
    let chain = verdict.string(NFTA_VERDICT_CHAIN)?.and_then(chains).map(|index| index as u32);
    Ok(verdict.be32(NFTA_VERDICT_CODE)?.map(|code| match (code as i32, chain) {
        (libc::NF_ACCEPT, _) => RuleVerdict::Accept,
        (libc::NF_DROP, _) => RuleVerdict::Drop,
        (libc::NFT_CONTINUE, _) => RuleVerdict::Continue,
        (libc::NFT_RETURN, _) => RuleVerdict::Return,
        (libc::NFT_JUMP, Some(chain)) => RuleVerdict::Jump(chain),
        (libc::NFT_GOTO, Some(chain)) => RuleVerdict::Goto(chain),
        _ => RuleVerdict::Unknown,
    }))
}

/// Registers 1 to 4 are 16 bytes each. Those from 8 on name the same memory, four bytes each.
fn slot(register: u32) -> usize {
    (if register < NFT_REG32_00 { 4 * register.saturating_sub(1) } else { register - NFT_REG32_00 })
        .min(255) as usize
}

impl RuleDecoder {
    fn read(&mut self, name: &[u8], data: Attributes, chains: Chains) -> Probed<()> {
        match name {
            b"counter" => {
                let packets = data.array(NFTA_COUNTER_PACKETS)?.map(u64::from_be_bytes);
                self.rule.has_counted = Some(packets > Some(0));
            }
            // A target's attributes have the same numbers.
            b"match" | b"target" => {
                let extension = Extension {
                    family: self.family.unwrap_or(Family::Ip),
                    name: data.string(NFTA_MATCH_NAME)?.ok_or(MALFORMED)?,
                    revision: data.be32(NFTA_MATCH_REV)?.ok_or(MALFORMED)?,
                    data: data.get(NFTA_MATCH_INFO)?.unwrap_or_default(),
                };
                match name {
                    b"match" => extension.add_match(&mut self.rule),
                    _ => extension.set_target(&mut self.rule),
                }
            }
            b"meta" => self.load_or_store(data, NFTA_META_SREG, Loaded::meta(data)?)?,
            b"ct" => match (zone_is_whole(data)?, self.argument(data, NFTA_CT_SREG)?) {
                (Some(is_whole), Some(zone)) => self.set_zone(is_whole, &zone),
                _ => self.load_or_store(data, NFTA_CT_SREG, Loaded::ct(data, self.family)?)?,
            },
            b"payload" if data.get(NFTA_PAYLOAD_SREG)?.is_some() => self.store_payload(data)?,
            b"payload" if self.is_arp => self.load(data.be32(DREG)?, Loaded::arp(data)?),
            b"payload" => self.load(data.be32(DREG)?, Loaded::payload(data, self.family)?),
            b"fib" => self.load(data.be32(DREG)?, Loaded::fib(data)?),
            b"numgen" => {
                let choice = Loaded::balancer_choice(
                    data.be32(NFTA_NG_MODULUS)?,
                    data.be32(NFTA_NG_OFFSET)?,
                );
                self.load(data.be32(DREG)?, choice);
            }
            b"hash" => {
                let choice = Loaded::balancer_choice(
                    data.be32(NFTA_HASH_MODULUS)?,
                    data.be32(NFTA_HASH_OFFSET)?,
                );
                self.load(data.be32(NFTA_HASH_DREG)?, choice);
            }
            b"exthdr" | b"rt" | b"osf" | b"xfrm" | b"tunnel" => {
                self.load(data.be32(DREG)?, Loaded::unknown(text::printable(name)));
            }
            b"socket" => self.load(data.be32(NFTA_SOCKET_DREG)?, Loaded::unknown("socket")),
            b"immediate" => match value_of(data, NFTA_IMMEDIATE_DATA)? {
                Some(bytes) => self.load(data.be32(DREG)?, Loaded::constant(bytes)),
                None => {
                    let verdict = verdict(data.nested(NFTA_IMMEDIATE_DATA)?, chains)?;
                    self.rule.verdict = verdict.ok_or(MALFORMED)?;
                }
            },
            b"bitwise" | b"byteorder" => self.transform(name, data)?,
            b"cmp" => self.compare(data)?,
            b"range" => {
                let first = value_of(data, NFTA_RANGE_FROM_DATA)?.ok_or(MALFORMED)?;
                let last = value_of(data, NFTA_RANGE_TO_DATA)?.ok_or(MALFORMED)?;
                let test = within(self.held(data.be32(SREG)?).value, Span::between(first, last));
                self.add(test.negated_if(data.be32(NFTA_RANGE_OP)? > Some(0)));
            }
            b"lookup" => self.look_up(data)?,
            b"nat" | b"masq" | b"redir" => self.nat(name, data)?,
            b"tproxy" => self.tproxy(data)?,
            b"reject" => self.rule.verdict = RuleVerdict::Reject(None),
            b"notrack" => self.add(Statement::Untrack),
            b"log" | b"flow_offload" | b"dup" | b"last" => self.other(name),
            // With an expression of its own, it is a meter.
            b"dynset"
                if data.get(NFTA_DYNSET_EXPR)?.or(data.get(NFTA_DYNSET_EXPRESSIONS)?).is_none() =>
            {
                self.add(Statement::Update(
                    data.string(NFTA_DYNSET_SET_NAME)?.ok_or(MALFORMED)?.into(),
                ));
            }
            b"objref"
                if data
                    .be32(NFTA_OBJREF_IMM_TYPE)?
                    .is_some_and(|kind| HARMLESS_OBJECTS.contains(&kind)) => {}
            b"limit" => self.limit(data)?,
            b"connlimit" | b"quota" => {
                let (name, flags) = match name {
                    b"quota" => ("quota", NFTA_QUOTA_FLAGS),
                    _ => ("ct count", NFTA_CONNLIMIT_FLAGS),
                };
                self.add(Test::shared_limit(
                    name,
                    data.be32(flags)?.unwrap_or(0) & OVER != 0,
                    None,
                ));
            }
            b"queue" if data.get(NFTA_QUEUE_SREG_QNUM)?.is_none() => self.queue(data)?,
            b"queue" | b"synproxy" | b"fwd" => self.give_up(name),
            _ => {
                self.registers.clear();
                self.add(Statement::If(Test::Unknown(text::printable(name).into())));
            }
        }
        Ok(())
    }

    fn add(&mut self, statement: Statement) {
        self.rule.statements.push(statement);
    }

    fn other(&mut self, name: &[u8]) {
        self.add(Statement::Other(text::printable(name).into()));
    }

    fn limit(&mut self, data: Attributes) -> Probed<()> {
        let passes_over = data.be32(NFTA_LIMIT_FLAGS)?.unwrap_or(0) & OVER != 0;
        let counts_bytes = data.be32(NFTA_LIMIT_TYPE)? > Some(0);
        // iptables has no limit in bytes, and no `over`.
        self.is_unusual |= passes_over || counts_bytes;
        let number = |kind| data.array(kind).map(|bytes| bytes.map_or(0, u64::from_be_bytes));
        let per_second = number(NFTA_LIMIT_RATE)?.checked_div(number(NFTA_LIMIT_UNIT)?);
        let name = if passes_over { "limit rate over" } else { "limit" };
        self.add(Test::shared_limit(name, passes_over, per_second.filter(|_| !counts_bytes)));
        Ok(())
    }

    fn queue(&mut self, data: Attributes) -> Probed<()> {
        let number = |kind| data.array(kind).map(|bytes| bytes.map_or(0, u16::from_be_bytes));
        self.add(Statement::Queue(Queue {
            first: number(NFTA_QUEUE_NUM)?,
            count: number(NFTA_QUEUE_TOTAL)?,
            has_bypass: number(NFTA_QUEUE_FLAGS)? & NFT_QUEUE_FLAG_BYPASS != 0,
        }));
        self.rule.verdict = RuleVerdict::Unknown;
        Ok(())
    }

    fn give_up(&mut self, name: &[u8]) {
        self.other(name);
        self.rule.verdict = RuleVerdict::Unknown;
    }

    fn load(&mut self, register: Option<u32>, mut loaded: Loaded) {
        let Some(start) = register.map(slot) else { return };
        if loaded.value.size() > LARGEST_VALUE {
            loaded.value = Value::Unknown("register".into());
        }
        self.is_unusual |= loaded.is_unusual;
        self.registers.retain(|(other, _)| *other != start);
        self.registers.push((start, loaded));
    }

    fn at(&self, start: usize) -> Option<&Loaded> {
        self.registers.iter().find(|(own, _)| *own == start).map(|(_, loaded)| loaded)
    }

    /// What a register holds. A load of two fields at once counts only for `compare`.
    fn held(&self, register: Option<u32>) -> Loaded {
        let loaded = register.and_then(|register| self.at(slot(register)));
        let single = loaded.filter(|loaded| self.halves(loaded).is_none());
        single.cloned().unwrap_or_else(|| Loaded::unknown("payload"))
    }

    /// The two fields that one load covers, and the length of the first.
    fn halves(&self, loaded: &Loaded) -> Option<([Field; 2], usize)> {
        use Field::{Destination, DestinationPort, Source, SourcePort};
        match (&loaded.value, loaded.length, self.family) {
            (Value::Field(SourcePort), 3.., _) => Some(([SourcePort, DestinationPort], 2)),
            (Value::Field(Source), 5.., Some(Family::Ip)) => Some(([Source, Destination], 4)),
            _ => None,
        }
    }

    fn load_or_store(&mut self, data: Attributes, source: u16, loaded: Loaded) -> Probed<()> {
        let Some(source) = data.be32(source)? else {
            self.load(data.be32(DREG)?, loaded);
            return Ok(());
        };
        self.is_unusual = true;
        match loaded.value {
            Value::Field(field @ (Field::Mark | Field::CtMark)) => {
                self.add(Statement::Set(field, self.held(Some(source)).value.into()));
            }
            Value::Unknown(name) => self.other(format!("{name} set").as_bytes()),
            _ => self.give_up(b"meta set"),
        }
        Ok(())
    }

    fn set_zone(&mut self, is_whole: bool, zone: &Value) {
        self.is_unusual = true;
        match *zone {
            Value::Constant([first, second, ..]) if is_whole => {
                self.add(Statement::Zone(u16::from_ne_bytes([first, second])));
            }
            _ => self.give_up(b"ct zone set"),
        }
    }

    /// A new address or port may change a packet's fate in any way.
    fn store_payload(&mut self, data: Attributes) -> Probed<()> {
        self.is_unusual = true;
        let new = self.argument(data, NFTA_PAYLOAD_SREG)?;
        if is_about_tos(data)? {
            self.add(Statement::Set(Field::Tos, Value::Unknown("dscp".into()).into()));
        } else if let Some(ttl) = new.and_then(|new| new_ttl(data, self.family, &new).transpose()) {
            self.add(Statement::Set(Field::Ttl, Value::constant(from_byte(ttl?)).into()));
        } else {
            self.give_up(b"payload set");
        }
        Ok(())
    }

    fn transform(&mut self, name: &[u8], data: Attributes) -> Probed<()> {
        let Loaded { value, length, .. } = self.held(data.be32(SREG)?);
        let value = match name {
            _ if matches!(value, Value::Unknown(_)) => value,
            b"byteorder" if cfg!(target_endian = "big") => value,
            b"byteorder" => Value::Swapped(
                value.into(),
                data.be32(NFTA_BYTEORDER_SIZE)?.unwrap_or(4).min(16) as usize,
            ),
            _ => match value_of(data, NFTA_BITWISE_MASK)?.zip(value_of(data, NFTA_BITWISE_XOR)?) {
                Some((mask, xor)) => value.bitwise(number(mask), number(xor)),
                None => Value::Unknown("bitwise".into()),
            },
        };
        self.load(data.be32(RESULT_DREG)?, Loaded::new(value, length));
        Ok(())
    }

    fn compare(&mut self, data: Attributes) -> Probed<()> {
        let register = data.be32(SREG)?;
        let bytes = value_of(data, NFTA_CMP_DATA)?.ok_or(MALFORMED)?;
        let operator = data.be32(NFTA_CMP_OP)?.ok_or(MALFORMED)? as i32;
        let both = register.and_then(|register| self.halves(self.at(slot(register))?));
        if let (Some((fields, middle)), NFT_CMP_EQ) = (both, operator) {
            let (first, second) = bytes.split_at(middle.min(bytes.len()));
            self.add(Statement::If(Test::is(fields[0], first)));
            self.add(Statement::If(Test::is(fields[1], second)));
            return Ok(());
        }
        let value = self.held(register).value;
        let equal = Span::of(bytes);
        match (&value, operator, self.rule.statements.last_mut()) {
            // nft may write a range as two comparisons.
            (Value::Field(field), NFT_CMP_LTE, Some(Statement::If(Test::Is(own, span))))
                if own == field =>
            {
                span.last = equal.last.min(span.last);
                return Ok(());
            }
            (Value::Field(Field::Family), NFT_CMP_EQ, _) if bytes.len() == 1 => {
                self.family = Family::from_number(bytes[0]);
            }
            (Value::Field(Field::EtherType), NFT_CMP_EQ, _) => {
                self.family = Some(if bytes == (libc::ETH_P_IP as u16).to_be_bytes() {
                    Family::Ip
                } else {
                    Family::Ip6
                });
            }
            _ => {}
        }
        let test = match operator {
            NFT_CMP_EQ | NFT_CMP_NEQ => equals(value, bytes),
            NFT_CMP_LTE | NFT_CMP_GT => within(value, Span { first: 0, ..equal }),
            _ => within(value, Span { last: u128::MAX, ..equal }),
        };
        self.add(test.negated_if(matches!(operator, NFT_CMP_NEQ | NFT_CMP_GT | NFT_CMP_LT)));
        Ok(())
    }

    fn look_up(&mut self, data: Attributes) -> Probed<()> {
        // The parts of a concatenation were loaded one after another, into adjacent registers.
        let mut keys = Vec::new();
        let mut next = slot(data.be32(NFTA_LOOKUP_SREG)?.ok_or(MALFORMED)?);
        let start = self.registers.iter().position(|(own, _)| *own == next).unwrap_or(0);
        for (own, loaded) in &self.registers[start..] {
            if *own == next {
                keys.push((
                    self.held(Some(NFT_REG32_00 + next as u32)).value,
                    loaded.length.min(16),
                ));
                next += loaded.length.div_ceil(4).min(4);
            }
        }
        // The length of a map's result is not known.
        let is_mapped = keys.iter().any(|(key, _)| matches!(key, Value::Mapped(..)));
        let size: usize = keys.iter().map(|(key, _)| key.size()).sum();
        if keys.is_empty() || is_mapped || size > LARGEST_VALUE {
            keys = vec![(Value::Unknown("register".into()), 4)];
        }
        let lookup =
            Box::new(Lookup { set: data.string(NFTA_LOOKUP_SET)?.ok_or(MALFORMED)?.into(), keys });
        match data.be32(NFTA_LOOKUP_DREG)? {
            None => {
                self.add(Test::InSet(lookup).negated_if(data.be32(NFTA_LOOKUP_FLAGS)? > Some(0)))
            }
            Some(NFT_REG_VERDICT) => self.add(Statement::Dispatch(lookup)),
            Some(register) => (0..LONGEST_RESULT).rev().for_each(|word| {
                let value = Value::Mapped(lookup.clone(), 4 * word);
                self.load(
                    Some(NFT_REG32_00 + (slot(register) + word) as u32),
                    Loaded::new(value, 16),
                );
            }),
        }
        Ok(())
    }

    /// In an `inet` table, an action for one family passes over packets of the other.
    fn require_family(&mut self, number: Option<u32>) {
        let own = number.and_then(|number| Family::from_number(number as u8));
        if let (Some(own), None) = (own, self.family) {
            self.add(Statement::If(Test::is(Field::Family, &[own.number()])));
        }
    }

    /// What the register holds that an attribute names, if it is there.
    fn argument(&self, data: Attributes, attribute: u16) -> Probed<Option<Value>> {
        Ok(data.be32(attribute)?.map(|register| self.held(Some(register)).value))
    }

    fn nat(&mut self, name: &[u8], data: Attributes) -> Probed<()> {
        let (kind, proto_min) = match name {
            b"masq" => (NatKind::Masquerade, NFTA_MASQ_REG_PROTO_MIN),
            b"redir" => (NatKind::Redirect, NFTA_REDIR_REG_PROTO_MIN),
            _ if data.be32(NFTA_NAT_TYPE)? == Some(0) => (NatKind::Snat, NFTA_NAT_REG_PROTO_MIN),
            _ => (NatKind::Dnat, NFTA_NAT_REG_PROTO_MIN),
        };
        // `REG_PROTO_MAX` follows `REG_PROTO_MIN` in all three.
        let last_port = match self.argument(data, proto_min + 1)? {
            Some(Value::Constant(bytes)) => Some(to_port(number(&bytes))),
            _ => None,
        };
        let mut nat = Nat {
            kind,
            address: None,
            last_address: None,
            keeps_host_bits: false,
            port: self.argument(data, proto_min)?,
            last_port,
            base_port: None,
        };
        if name == b"nat" {
            self.require_family(data.be32(NFTA_NAT_FAMILY)?);
            nat.address = self.argument(data, NFTA_NAT_REG_ADDR_MIN)?;
            nat.last_address = self.argument(data, NFTA_NAT_REG_ADDR_MAX)?;
            nat.keeps_host_bits =
                data.be32(NFTA_NAT_FLAGS)?.unwrap_or(0) & NF_NAT_RANGE_NETMAP != 0;
        }
        self.add(Statement::Nat(nat.into()));
        Ok(())
    }

    fn tproxy(&mut self, data: Attributes) -> Probed<()> {
        self.require_family(data.be32(NFTA_TPROXY_FAMILY)?);
        let to = |port| {
            Statement::Tproxy(Tproxy { port, is_target: false, mark_value: 0, mark_mask: 0 })
        };
        match self.argument(data, NFTA_TPROXY_REG_PORT)? {
            None => self.add(to(0)),
            Some(Value::Constant(bytes)) => self.add(to(to_port(number(&bytes)))),
            Some(_) => self.give_up(b"tproxy"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_cannot_make_a_value_grow_without_end() {
        let mut decoder = RuleDecoder::default();
        let register = Some(NFT_REG32_00);
        decoder.load(register, Loaded::field(Field::Mark, 4));
        for _ in 0..16 {
            let key = (decoder.held(register).value, 4);
            let lookup = Lookup { set: b"map"[..].into(), keys: vec![key; 2] };
            decoder.load(register, Loaded::new(Value::Mapped(lookup.into(), 0), 4));
            assert!(decoder.held(register).value.size() <= LARGEST_VALUE);
        }
    }
}
