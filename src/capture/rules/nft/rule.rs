//! An nf_tables rule, which is a list of expressions that pass values in registers. Numbers are
//! from `nf_tables.h`.

use libc::{NFT_CMP_EQ, NFT_CMP_GT, NFT_CMP_LT, NFT_CMP_LTE, NFT_CMP_NEQ};

use super::expression::{Loaded, equals, value_of, within};
use crate::capture::rules::Draft;
use crate::capture::rules::matches::Extension;
use crate::model::{Family, text, until_nul};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED};
use crate::netfilter::nft::wire;
use crate::ruleset::{Field, Lookup, Nat, NatKind, Origin, Rule, RuleVerdict, Span, Statement};
use crate::ruleset::{Test, Value, number, to_port};

const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_LOG_GROUP: u16 = 1;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NFTA_VERDICT_CHAIN: u16 = 2;
const NFT_REG_VERDICT: u32 = 0;
const NF_NAT_RANGE_NETMAP: u32 = 1 << 6;

/// Finds a chain of the rule's table by name.
pub type Chains<'a> = &'a dyn Fn(&[u8]) -> Option<usize>;

#[derive(Default)]
struct RuleDecoder {
    rule: Draft,
    /// A rule in an `inet` table tests the family before any address.
    family: Option<Family>,
    /// By the number of the first four-byte register that each fills.
    registers: Vec<(usize, Loaded)>,
    has_counter: bool,
    is_unusual: bool,
}

/// `hash` is given the parts that the rule's copies share.
pub fn parse(body: &[u8], chains: Chains, hash: &mut dyn FnMut(&[u8])) -> Probed<Rule> {
    let (family, attributes) = wire::split(body)?;
    let mut decoder = RuleDecoder { family: Family::from_number(family), ..RuleDecoder::default() };
    decoder.rule.statements.reserve(8);
    let mut is_readable = true;
    // A comment of nft's is a record of type 0, a length and a string.
    if let Some([0, _, comment @ ..]) = attributes.get(NFTA_RULE_USERDATA)? {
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
    let origin = match (is_readable, decoder.has_counter, decoder.is_unusual) {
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
    (if register < 8 { 4 * register.saturating_sub(1) } else { register - 8 }).min(255) as usize
}

impl RuleDecoder {
    /// Each arm's comment lists the attributes that it reads, with their numbers.
    fn read(&mut self, name: &[u8], data: Attributes, chains: Chains) -> Probed<()> {
        match name {
            b"counter" => self.has_counter = true,
            // NAME 1, REV 2, INFO 3.
            b"match" | b"target" => {
                let extension = Extension {
                    family: self.family.unwrap_or(Family::Ip),
                    name: data.string(1)?.ok_or(MALFORMED)?,
                    revision: data.be32(2)?.ok_or(MALFORMED)?,
                    data: data.get(3)?.unwrap_or_default(),
                };
                match name {
                    b"match" => extension.add_match(&mut self.rule),
                    _ => extension.set_target(&mut self.rule),
                }
            }
            // DREG 1. To store a value instead, each has an SREG of its own number.
            b"meta" => self.load_or_store(data, 3, Loaded::meta(data)?)?,
            b"ct" => self.load_or_store(data, 4, Loaded::ct(data, self.family)?)?,
            b"payload" => self.load_or_store(data, 5, Loaded::payload(data, self.family)?)?,
            b"fib" => self.load(data.be32(1)?, Loaded::fib(data)?),
            // DREG 1, OFFSET 4.
            b"numgen" => self.load(data.be32(1)?, Loaded::balancer_choice(data.be32(4)?)),
            // DREG 2, OFFSET 6.
            b"hash" => self.load(data.be32(2)?, Loaded::balancer_choice(data.be32(6)?)),
            // DREG 1.
            b"exthdr" | b"rt" | b"socket" | b"osf" | b"xfrm" | b"tunnel" => {
                self.load(data.be32(1)?, Loaded::unknown(text::printable(name)));
            }
            // DREG 1, DATA 2.
            b"immediate" => match value_of(data, 2)? {
                Some(bytes) => self.load(data.be32(1)?, Loaded::constant(bytes)),
                None => self.rule.verdict = verdict(data.nested(2)?, chains)?.ok_or(MALFORMED)?,
            },
            b"bitwise" | b"byteorder" => self.transform(name, data)?,
            b"cmp" => self.compare(data)?,
            // SREG 1, OP 2, FROM_DATA 3, TO_DATA 4.
            b"range" => {
                let (first, last) = value_of(data, 3)?.zip(value_of(data, 4)?).ok_or(MALFORMED)?;
                let test = within(self.held(data.be32(1)?).value, Span::between(first, last));
                self.add(test.negated_if(data.be32(2)? > Some(0)));
            }
            b"lookup" => self.look_up(data)?,
            b"nat" | b"masq" | b"redir" => self.nat(name, data)?,
            b"reject" => self.rule.verdict = RuleVerdict::Reject(None),
            b"notrack" => self.add(Statement::Untrack),
            b"log" | b"flow_offload" | b"dup" | b"last" => self.other(name),
            // SET_NAME 1, without EXPR 7 or EXPRESSIONS 10, which make it a meter.
            b"dynset" if data.get(7)?.or(data.get(10)?).is_none() => {
                self.add(Statement::Update(data.string(1)?.ok_or(MALFORMED)?.into()));
            }
            // IMM_TYPE 1: a named counter, conntrack helper or conntrack timeout.
            b"objref" if matches!(data.be32(1)?, Some(1 | 3 | 7)) => {}
            b"queue" | b"synproxy" | b"fwd" | b"tproxy" => self.give_up(name),
            _ => {
                // TYPE 4, FLAGS 5. iptables has no limit in bytes, and no `over`.
                self.is_unusual |=
                    name == b"limit" && (data.be32(4)? > Some(0) || data.be32(5)? > Some(0));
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

    fn give_up(&mut self, name: &[u8]) {
        self.other(name);
        self.rule.verdict = RuleVerdict::Unknown;
    }

    fn load(&mut self, register: Option<u32>, loaded: Loaded) {
        let Some(start) = register.map(slot) else { return };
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
            self.load(data.be32(1)?, loaded);
            return Ok(());
        };
        self.is_unusual = true;
        match loaded.value {
            Value::Field(field @ (Field::Mark | Field::CtMark)) => {
                self.add(Statement::Set(field, self.held(Some(source)).value.into()));
            }
            Value::Unknown(name) => self.other(format!("{name} set").as_bytes()),
            _ => self.give_up(b"payload set"),
        }
        Ok(())
    }

    /// SREG 1 and DREG 2. `bitwise` has MASK 4 and XOR 5, and `byteorder` has SIZE 5.
    fn transform(&mut self, name: &[u8], data: Attributes) -> Probed<()> {
        let Loaded { value, length, .. } = self.held(data.be32(1)?);
        let value = match name {
            _ if matches!(value, Value::Unknown(_)) => value,
            b"byteorder" if cfg!(target_endian = "big") => value,
            b"byteorder" => {
                Value::Swapped(value.into(), data.be32(5)?.unwrap_or(4).min(16) as usize)
            }
            _ => match value_of(data, 4)?.zip(value_of(data, 5)?) {
                Some((mask, xor)) => value.bitwise(number(mask), number(xor)),
                None => Value::Unknown("bitwise".into()),
            },
        };
        self.load(data.be32(2)?, Loaded::new(value, length));
        Ok(())
    }

    /// SREG 1, OP 2, DATA 3.
    fn compare(&mut self, data: Attributes) -> Probed<()> {
        let (register, bytes) = (data.be32(1)?, value_of(data, 3)?.ok_or(MALFORMED)?);
        let operator = data.be32(2)?.ok_or(MALFORMED)? as i32;
        let both = register.and_then(|register| self.halves(self.at(slot(register))?));
        if let (Some((fields, middle)), NFT_CMP_EQ) = (both, operator) {
            let (first, second) = bytes.split_at(middle.min(bytes.len()));
            self.add(Statement::If(Test::is(fields[0], first)));
            self.add(Statement::If(Test::is(fields[1], second)));
            return Ok(());
        }
        let (value, equal) = (self.held(register).value, Span::of(bytes));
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
                self.family = Some(if bytes == [8, 0] { Family::Ip } else { Family::Ip6 });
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

    /// SET 1, SREG 2, DREG 3, FLAGS 5.
    fn look_up(&mut self, data: Attributes) -> Probed<()> {
        // The parts of a concatenation were loaded one after another, into adjacent registers.
        let (mut keys, mut next) = (Vec::new(), slot(data.be32(2)?.ok_or(MALFORMED)?));
        let start = self.registers.iter().position(|(own, _)| *own == next).unwrap_or(0);
        for (own, loaded) in &self.registers[start..] {
            if *own == next {
                keys.push((self.held(Some(8 + next as u32)).value, loaded.length.min(16)));
                next += loaded.length.div_ceil(4).min(4);
            }
        }
        // The length of a map's result is not known.
        if keys.is_empty() || keys.iter().any(|(key, _)| matches!(key, Value::Mapped(..))) {
            keys = vec![(Value::Unknown("register".into()), 4)];
        }
        let lookup = Box::new(Lookup { set: data.string(1)?.ok_or(MALFORMED)?.into(), keys });
        match data.be32(3)? {
            None => self.add(Test::InSet(lookup).negated_if(data.be32(5)? > Some(0))),
            Some(NFT_REG_VERDICT) => self.add(Statement::Dispatch(lookup)),
            // The longest result is an IPv6 address and a port.
            Some(register) => (0..5).rev().for_each(|word| {
                let value = Value::Mapped(lookup.clone(), 4 * word);
                self.load(Some((8 + slot(register) + word) as u32), Loaded::new(value, 16));
            }),
        }
        Ok(())
    }

    /// `nat` has TYPE 1, FAMILY 2, REG_ADDR_MIN 3, REG_PROTO_MIN 5 and FLAGS 7. REG_PROTO_MIN is 2
    /// in `masq` and 1 in `redir`. REG_PROTO_MAX follows it in each.
    fn nat(&mut self, name: &[u8], data: Attributes) -> Probed<()> {
        let (kind, address, port) = match name {
            b"masq" => (NatKind::Masquerade, None, 2),
            b"redir" => (NatKind::Redirect, None, 1),
            _ if data.be32(7)?.unwrap_or(0) & NF_NAT_RANGE_NETMAP != 0 => {
                self.give_up(b"netmap");
                return Ok(());
            }
            _ => {
                // In an `inet` table, it passes over packets of the other family.
                let own = data.be32(2)?.and_then(|number| Family::from_number(number as u8));
                if let (Some(own), None) = (own, self.family) {
                    self.add(Statement::If(Test::is(Field::Family, &[own.number()])));
                }
                let kind = if data.be32(1)? == Some(0) { NatKind::Snat } else { NatKind::Dnat };
                (kind, data.be32(3)?, 5)
            }
        };
        let [address, port, last] = [address, data.be32(port)?, data.be32(port + 1)?]
            .map(|register| register.map(|_| self.held(register).value));
        let last_port = match last {
            Some(Value::Constant(bytes)) => Some(to_port(number(&bytes))),
            _ => None,
        };
        self.add(Statement::Nat(Nat { kind, address, port, last_port, base_port: None }.into()));
        Ok(())
    }
}
