//! An nf_tables rule, which is a list of expressions. Numbers are from `nf_tables.h`.

use std::hash::{DefaultHasher, Hasher};

use super::expression::{Loaded, Subject};
use super::sets::Element;
use crate::doctor::snapshot::condition::{Condition, Field, Test};
use crate::doctor::snapshot::ruleset::{Effect, Origin, Rule, Verdict};
use crate::doctor::snapshot::xtables;
use crate::model::bytes::until_nul;
use crate::model::tables::Family;
use crate::netfilter::Probed;
use crate::netfilter::netlink::wire::{Attributes, MALFORMED};
use crate::netfilter::nft::wire;

const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
/// A target has the same three attributes as a match.
const NFTA_MATCH_NAME: u16 = 1;
const NFTA_MATCH_REV: u16 = 2;
const NFTA_MATCH_INFO: u16 = 3;
const NFTA_LOG_GROUP: u16 = 1;
const NFTA_LIMIT_TYPE: u16 = 4;
const NFTA_LIMIT_FLAGS: u16 = 5;
const NFTA_CMP_SREG: u16 = 1;
const NFTA_CMP_OP: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFTA_LOOKUP_SET: u16 = 1;
const NFTA_LOOKUP_SREG: u16 = 2;
const NFTA_LOOKUP_DREG: u16 = 3;
const NFTA_LOOKUP_FLAGS: u16 = 5;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_DATA_VALUE: u16 = 1;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CODE: u16 = 1;
const NFTA_VERDICT_CHAIN: u16 = 2;
const NFT_REG_VERDICT: u32 = 0;

/// The expressions that iptables-nft can read back. `log` is one too, when it has a group. It
/// accepts `lookup` as well, but then leaves that condition out of the rule.
const READABLE: &str = "match target payload meta cmp bitwise counter immediate range limit";

/// Looks up what a rule names in its table.
pub struct Context<'a> {
    /// A chain's index.
    pub chain: &'a dyn Fn(&[u8]) -> Option<usize>,
    pub set: &'a dyn Fn(&[u8]) -> Probed<Set>,
}

/// A set's elements, if they are known.
type Set = Option<Vec<Element>>;

struct Reader<'a> {
    context: &'a Context<'a>,
    rule: Rule,
    /// A rule in an `inet` table names its family before any address.
    family: Option<Family>,
    loaded: Loaded<'a>,
    /// The entries of a verdict map.
    branches: Vec<(Test, Verdict)>,
    has_counter: bool,
    is_unusual: bool,
}

/// Adds the rule to `rules`, and returns a hash that its copies share. A rule with a verdict map
/// becomes one rule for each entry of the map.
pub fn parse(body: &[u8], context: &Context, rules: &mut Vec<Rule>) -> Probed<u64> {
    let (family, attributes) = wire::split(body)?;
    let mut reader = Reader {
        context,
        rule: Rule::default(),
        family: Family::from_number(family),
        loaded: Loaded::default(),
        branches: Vec::new(),
        has_counter: false,
        is_unusual: false,
    };
    let (mut hasher, mut is_readable) = (DefaultHasher::new(), true);
    // A comment of nft's is a record of type 0, a length and a string.
    if let Some([0, _, comment @ ..]) = attributes.get(NFTA_RULE_USERDATA)? {
        reader.rule.comment = until_nul(comment).into();
        hasher.write(comment);
    }
    for element in attributes.nested(NFTA_RULE_EXPRESSIONS)?.iter() {
        let expression = Attributes(element?.1);
        let name = expression.string(NFTA_EXPR_NAME)?.ok_or(MALFORMED)?;
        let data = expression.nested(NFTA_EXPR_DATA)?;
        is_readable &= READABLE.split(' ').any(|known| known.as_bytes() == name)
            || name == b"log" && data.get(NFTA_LOG_GROUP)?.is_some();
        if name != b"counter" {
            hasher.write(expression.0);
        }
        reader.read(name, data)?;
    }

    let Reader { mut rule, branches, has_counter, is_unusual, .. } = reader;
    rule.conditions.shrink_to_fit();
    rule.handle = u64::from_be_bytes(attributes.array(NFTA_RULE_HANDLE)?.ok_or(MALFORMED)?);
    rule.origin = match (is_readable, has_counter, is_unusual) {
        (true, true, false) => Origin::Iptables,
        (true, true, true) => Origin::Unusual,
        (true, false, false) => Origin::Readable,
        _ => Origin::Unreadable,
    };
    for (test, verdict) in &branches {
        let mut branch = Rule { verdict: *verdict, ..rule.clone() };
        branch.conditions.push(Condition { test: test.clone(), is_negated: false });
        rules.push(branch);
    }
    rules.extend(branches.is_empty().then_some(rule));
    Ok(hasher.finish())
}

impl<'a> Reader<'a> {
    fn read(&mut self, name: &[u8], data: Attributes<'a>) -> Probed<()> {
        match name {
            b"counter" => self.has_counter = true,
            b"log" | b"flow_offload" => {}
            b"meta" => self.load(Loaded::meta(data)?),
            b"ct" => self.load(Loaded::ct(data)?),
            b"payload" => self.load(Loaded::payload(data, self.family)?),
            b"bitwise" => self.loaded = self.loaded.bitwise(data)?,
            b"cmp" => self.compare(data)?,
            b"lookup" => self.look_up(data)?,
            b"match" | b"target" => {
                let extension = data.string(NFTA_MATCH_NAME)?.ok_or(MALFORMED)?;
                let revision = data.be32(NFTA_MATCH_REV)?.ok_or(MALFORMED)?;
                let info = data.get(NFTA_MATCH_INFO)?.unwrap_or_default();
                match name {
                    b"match" => xtables::add_match(&mut self.rule, extension, revision, info),
                    _ => xtables::set_target(&mut self.rule, extension, info),
                }
            }
            b"immediate" => match self.verdict(data.nested(NFTA_IMMEDIATE_DATA)?)? {
                Some(verdict) => self.rule.verdict = verdict,
                None => self.loaded = Loaded::default(),
            },
            b"reject" => self.rule.verdict = Verdict::Reject,
            b"notrack" => self.rule.effect = Effect::Untrack,
            b"masq" | b"nat" => {
                (self.rule.effect, self.rule.verdict) = (Effect::Snat, Verdict::Accept)
            }
            b"queue" | b"synproxy" | b"fwd" | b"redir" => self.rule.verdict = Verdict::Unknown,
            _ => {
                // iptables has no limit in bytes, and no `over`.
                self.is_unusual |= name == b"limit"
                    && (data.be32(NFTA_LIMIT_TYPE)? > Some(0)
                        || data.be32(NFTA_LIMIT_FLAGS)? > Some(0));
                self.loaded = Loaded::default();
                self.rule.conditions.push(Condition::UNKNOWN);
            }
        }
        Ok(())
    }

    fn load(&mut self, loaded: Loaded<'a>) {
        let is_store = loaded.register.is_none();
        self.is_unusual |=
            is_store || matches!(loaded.subject, Subject::Unusual | Subject::Field(Field::Family));
        match loaded.subject {
            Subject::Mark if is_store => self.rule.effect = Effect::Mark(u32::MAX),
            // Later rules would see another address than the packet came with.
            Subject::Field(_) if is_store => self.rule.verdict = Verdict::Unknown,
            _ => {}
        }
        self.loaded = loaded;
    }

    /// What `register` holds. With a concatenation, that is more than the last load.
    fn held_in(&self, register: Option<u32>) -> Loaded<'a> {
        if register == self.loaded.register { self.loaded } else { Loaded::default() }
    }

    fn compare(&mut self, data: Attributes) -> Probed<()> {
        let loaded = self.held_in(data.be32(NFTA_CMP_SREG)?);
        let value = data.nested(NFTA_CMP_DATA)?.get(NFTA_DATA_VALUE)?.ok_or(MALFORMED)?;
        let operator = data.be32(NFTA_CMP_OP)?.ok_or(MALFORMED)? as i32;
        if loaded.subject == Subject::Field(Field::Family) && operator == libc::NFT_CMP_EQ {
            self.family = value.first().copied().and_then(Family::from_number);
        }
        self.rule.conditions.push(match (loaded.equals(value), operator) {
            (Some(equal), libc::NFT_CMP_EQ) => equal,
            (Some(equal), libc::NFT_CMP_NEQ) => {
                Condition { is_negated: !equal.is_negated, ..equal }
            }
            _ => Condition::UNKNOWN,
        });
        Ok(())
    }

    fn look_up(&mut self, data: Attributes) -> Probed<()> {
        let loaded = self.held_in(data.be32(NFTA_LOOKUP_SREG)?);
        let set = (self.context.set)(data.string(NFTA_LOOKUP_SET)?.ok_or(MALFORMED)?)?;
        match (data.be32(NFTA_LOOKUP_DREG)?, set) {
            (None, Some(elements)) => self.rule.conditions.push(Condition {
                test: loaded.is_among(&elements).unwrap_or(Test::Unknown),
                is_negated: data.be32(NFTA_LOOKUP_FLAGS)? > Some(0),
            }),
            (Some(NFT_REG_VERDICT), Some(elements)) => {
                for element in elements.chunks(1) {
                    let verdict = self.verdict(Attributes(&element[0].data))?;
                    let test = loaded.is_among(element).unwrap_or(Test::Unknown);
                    self.branches.push((test, verdict.unwrap_or(Verdict::Unknown)));
                }
            }
            (Some(NFT_REG_VERDICT), None) => self.rule.verdict = Verdict::Unknown,
            _ => {
                self.loaded = Loaded::default();
                self.rule.conditions.push(Condition::UNKNOWN);
            }
        }
        Ok(())
    }

    /// `None` if `data` is a plain value.
    fn verdict(&self, data: Attributes) -> Probed<Option<Verdict>> {
        let verdict = data.nested(NFTA_DATA_VERDICT)?;
        let chain = verdict.string(NFTA_VERDICT_CHAIN)?.and_then(self.context.chain);
        Ok(verdict.be32(NFTA_VERDICT_CODE)?.map(|code| match (code as i32, chain) {
            (libc::NF_ACCEPT, _) => Verdict::Accept,
            (libc::NF_DROP, _) => Verdict::Drop,
            (libc::NFT_CONTINUE, _) => Verdict::Continue,
            (libc::NFT_RETURN, _) => Verdict::Return,
            (libc::NFT_JUMP, Some(chain)) => Verdict::Jump(chain),
            (libc::NFT_GOTO, Some(chain)) => Verdict::Goto(chain),
            _ => Verdict::Unknown,
        }))
    }
}
