//! The nf_tables messages that the shim sends and reads. Numbers are from `nf_tables.h`.

use crate::model::{BUILT_IN_CHAINS, ChainKind, Family, until_nul};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{Attributes, MALFORMED, push, push_string};

const SUBSYSTEM: u16 = 10 << 8;
const NEW_TABLE: u16 = SUBSYSTEM;
const NEW_CHAIN: u16 = SUBSYSTEM | 3;
pub const GET_TABLE: u16 = SUBSYSTEM | 1;
pub const GET_CHAIN: u16 = SUBSYSTEM | 4;
pub const GET_RULE: u16 = SUBSYSTEM | 7;
pub const GET_SET: u16 = SUBSYSTEM | 10;
pub const GET_GENERATION: u16 = SUBSYSTEM | 16;

/// `NFNL_MSG_COMPAT_GET`, which is nft_compat's one request.
pub const GET_EXTENSION: u16 = 11 << 8;
pub const BEGIN_BATCH: u16 = 16;

pub const ANY_FAMILY: u8 = 0;
pub const INET_FAMILY: u8 = 1;

const NFTA_TABLE_NAME: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_PRIORITY: u16 = 2;
const NFTA_HOOK_DEV: u16 = 3;
const NFTA_HOOK_DEVS: u16 = 4;
const NFTA_DEVICE_NAME: u16 = 1;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_CHAIN_USE: u16 = 6;
const NFTA_CHAIN_TYPE: u16 = 7;
const NFTA_CHAIN_FLAGS: u16 = 10;
/// The flag of a nameless chain inside a native rule.
const NFT_CHAIN_BINDING: u32 = 4;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_IMMEDIATE_DATA: u16 = 2;
const NFTA_DATA_VERDICT: u16 = 2;
const NFTA_VERDICT_CHAIN: u16 = 2;
const NFTA_SET_TABLE: u16 = 1;
const NFTA_COMPAT_NAME: u16 = 1;
const NFTA_COMPAT_REV: u16 = 2;
const NFTA_COMPAT_TYPE: u16 = 3;
const NFTA_GEN_ID: u16 = 1;
const NFNL_BATCH_GENID: u16 = 1;

/// A request about a whole family: a bare `nfgenmsg`.
pub fn about_family(family: u8) -> Vec<u8> {
    vec![family, 0, 0, 0]
}

/// A request about the object that these attributes name.
fn about(family: u8, names: &[(u16, &[u8])]) -> Vec<u8> {
    let mut body = about_family(family);
    names.iter().for_each(|&(kind, name)| push_string(&mut body, kind, name));
    body
}

pub fn about_chain(family: u8, table: &[u8], chain: &[u8]) -> Vec<u8> {
    about(family, &[(NFTA_CHAIN_TABLE, table), (NFTA_CHAIN_NAME, chain)])
}

pub fn about_rules_of(family: u8, table: &[u8], chain: &[u8]) -> Vec<u8> {
    about(family, &[(NFTA_RULE_TABLE, table), (NFTA_RULE_CHAIN, chain)])
}

pub fn about_sets_of(family: u8, table: &[u8]) -> Vec<u8> {
    about(family, &[(NFTA_SET_TABLE, table)])
}

/// A request about revision 0 of a match or a target.
pub fn about_extension(family: Family, name: &str, is_target: bool) -> Vec<u8> {
    let mut body = about(family.number(), &[(NFTA_COMPAT_NAME, name.as_bytes())]);
    push(&mut body, NFTA_COMPAT_REV, &[0; 4]);
    push(&mut body, NFTA_COMPAT_TYPE, &u32::from(is_target).to_be_bytes());
    body
}

fn batch() -> Vec<u8> {
    [[ANY_FAMILY, 0], (SUBSYSTEM >> 8).to_be_bytes()].concat()
}

/// The start of a batch that is valid only in `generation`.
pub fn batch_for(generation: u32) -> Vec<u8> {
    let mut body = batch();
    push(&mut body, NFNL_BATCH_GENID, &generation.to_be_bytes());
    body
}

/// The messages that would add a table with a nat chain to each family, if `NFNL_MSG_BATCH_END`
/// followed them.
pub fn unfinished_nat_batch(families: &[Family]) -> Vec<(u16, Vec<u8>)> {
    const NAME: &[u8] = b"iptables-shim-trial";
    let mut messages = vec![(BEGIN_BATCH, batch())];
    for family in families {
        let table = about(family.number(), &[(NFTA_TABLE_NAME, NAME)]);
        let mut hook = Vec::new();
        push(&mut hook, NFTA_HOOK_HOOKNUM, &libc::NF_INET_POST_ROUTING.to_be_bytes());
        push(&mut hook, NFTA_HOOK_PRIORITY, &libc::NF_IP_PRI_NAT_SRC.to_be_bytes());
        let mut chain = about_chain(family.number(), NAME, NAME);
        push(&mut chain, NFTA_CHAIN_HOOK | libc::NLA_F_NESTED as u16, &hook);
        push_string(&mut chain, NFTA_CHAIN_TYPE, b"nat");
        messages.extend([(NEW_TABLE, table), (NEW_CHAIN, chain)]);
    }
    messages
}

/// A reply's family and attributes.
pub fn split(body: &[u8]) -> Probed<(u8, Attributes<'_>)> {
    let ([family, ..], attributes) = body.split_first_chunk::<4>().ok_or(MALFORMED)?;
    Ok((*family, Attributes(attributes)))
}

pub fn generation(body: &[u8]) -> Probed<u32> {
    split(body)?.1.be32(NFTA_GEN_ID)?.ok_or(MALFORMED)
}

pub struct TableHead {
    pub family: u8,
    pub name: Vec<u8>,
    /// No packet passes through a dormant table.
    pub is_dormant: bool,
}

impl TableHead {
    pub fn parse(body: &[u8]) -> Probed<Self> {
        let (family, attributes) = split(body)?;
        let name = attributes.string(NFTA_TABLE_NAME)?.ok_or(MALFORMED)?.into();
        let is_dormant = attributes.be32(NFTA_TABLE_FLAGS)?.unwrap_or(0) & NFT_TABLE_F_DORMANT != 0;
        Ok(Self { family, name, is_dormant })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum ChainType {
    #[default]
    Filter,
    Nat,
    /// A packet of the host's own is routed again if the chain changes its mark.
    Route,
}

/// A chain without its rules.
#[derive(Default)]
pub struct ChainHead {
    pub family: u8,
    pub table: Box<[u8]>,
    pub name: Vec<u8>,
    pub kind: ChainKind,
    /// The kernel's number for the hook that a base chain is on.
    pub hook: Option<u32>,
    pub priority: i32,
    /// The names of the devices that an ingress or egress chain is on. A wildcard gives an empty one.
    pub devices: Box<[Vec<u8>]>,
    pub chain_type: ChainType,
    pub policy_is_drop: bool,
    /// Its rules plus the jumps to it.
    pub uses: u64,
}

impl ChainHead {
    pub fn parse(body: &[u8]) -> Probed<Self> {
        let (family, attributes) = split(body)?;
        let name = attributes.string(NFTA_CHAIN_NAME)?.ok_or(MALFORMED)?;
        let base = attributes.nested(NFTA_CHAIN_HOOK)?;
        let hook = base.be32(NFTA_HOOK_HOOKNUM)?;
        let is_bound = attributes.be32(NFTA_CHAIN_FLAGS)?.unwrap_or(0) & NFT_CHAIN_BINDING != 0;
        let is_named_as_built_in = BUILT_IN_CHAINS.iter().any(|known| known.as_bytes() == name);
        let name_only = |(kind, name)| if kind == NFTA_DEVICE_NAME { until_nul(name) } else { b"" };
        let listed = base.nested(NFTA_HOOK_DEVS)?.iter().flatten().map(name_only);
        Ok(Self {
            family,
            devices: listed.chain(base.string(NFTA_HOOK_DEV)?).map(Vec::from).collect(),
            table: attributes.string(NFTA_CHAIN_TABLE)?.ok_or(MALFORMED)?.into(),
            name: name.into(),
            kind: match hook {
                Some(_) if is_named_as_built_in => ChainKind::BuiltIn,
                None if !is_bound => ChainKind::User,
                _ => ChainKind::Foreign,
            },
            hook,
            priority: base.be32(NFTA_HOOK_PRIORITY)?.unwrap_or(0) as i32,
            chain_type: match attributes.string(NFTA_CHAIN_TYPE)? {
                Some(b"nat") => ChainType::Nat,
                Some(b"route") => ChainType::Route,
                _ => ChainType::Filter,
            },
            policy_is_drop: attributes.be32(NFTA_CHAIN_POLICY)? == Some(libc::NF_DROP as u32),
            uses: attributes.be32(NFTA_CHAIN_USE)?.ok_or(MALFORMED)?.into(),
        })
    }
}

/// As much of a rule as a count needs.
#[derive(Default)]
pub struct RuleMessage<'a> {
    /// iptables puts a counter in every rule that it makes.
    pub has_counter: bool,
    /// The chain that it jumps or goes to.
    pub target: Option<&'a [u8]>,
}

impl<'a> RuleMessage<'a> {
    pub fn parse(body: &'a [u8]) -> Probed<Self> {
        let mut rule = Self::default();
        for element in split(body)?.1.nested(NFTA_RULE_EXPRESSIONS)?.iter() {
            let expression = Attributes(element?.1);
            match expression.string(NFTA_EXPR_NAME)?.ok_or(MALFORMED)? {
                b"counter" => rule.has_counter = true,
                b"immediate" => {
                    let data = expression.nested(NFTA_EXPR_DATA)?.nested(NFTA_IMMEDIATE_DATA)?;
                    rule.target = data.nested(NFTA_DATA_VERDICT)?.string(NFTA_VERDICT_CHAIN)?;
                }
                _ => {}
            }
        }
        Ok(rule)
    }
}
