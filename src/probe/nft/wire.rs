//! The nf_tables messages that the shim sends and reads. Numbers are from `nf_tables.h`.

use crate::error::Probed;
use crate::probe::netlink::wire::{Attributes, MALFORMED, push, push_string};
use crate::ruleset::ChainKind;
use crate::tables::BUILT_IN_CHAINS;

const SUBSYSTEM: u16 = 10 << 8;
pub const GET_TABLE: u16 = SUBSYSTEM | 1;
pub const GET_CHAIN: u16 = SUBSYSTEM | 4;
pub const GET_RULE: u16 = SUBSYSTEM | 7;
pub const GET_SET: u16 = SUBSYSTEM | 10;
pub const GET_GENERATION: u16 = SUBSYSTEM | 16;

pub const BEGIN_BATCH: u16 = 16;

pub const ANY_FAMILY: u8 = 0;
pub const INET_FAMILY: u8 = 1;

const TABLE_NAME: u16 = 1;
const CHAIN_TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const HOOK_NUMBER: u16 = 1;
const CHAIN_POLICY: u16 = 5;
const CHAIN_USE: u16 = 6;
const CHAIN_FLAGS: u16 = 10;
/// The flag of a nameless chain inside a native rule.
const CHAIN_BINDING: u32 = 4;
const RULE_TABLE: u16 = 1;
const RULE_CHAIN: u16 = 2;
const SET_TABLE: u16 = 1;
const GENERATION_ID: u16 = 1;
const BATCH_GENERATION: u16 = 1;

/// A request about a whole family: a bare `nfgenmsg`.
pub fn about_family(family: u8) -> Vec<u8> {
    vec![family, 0, 0, 0]
}

pub fn about_chain(family: u8, table: &[u8], chain: &[u8]) -> Vec<u8> {
    let mut body = about_family(family);
    push_string(&mut body, CHAIN_TABLE, table);
    push_string(&mut body, CHAIN_NAME, chain);
    body
}

pub fn about_rules_of(family: u8, table: &[u8], chain: &[u8]) -> Vec<u8> {
    let mut body = about_family(family);
    push_string(&mut body, RULE_TABLE, table);
    push_string(&mut body, RULE_CHAIN, chain);
    body
}

pub fn about_sets_of(family: u8, table: &[u8]) -> Vec<u8> {
    let mut body = about_family(family);
    push_string(&mut body, SET_TABLE, table);
    body
}

/// The start of a batch that is valid only in `generation`.
pub fn batch_for(generation: u32) -> Vec<u8> {
    let mut body = [[ANY_FAMILY, 0], (SUBSYSTEM >> 8).to_be_bytes()].concat();
    push(&mut body, BATCH_GENERATION, &generation.to_be_bytes());
    body
}

/// A reply's family and attributes.
pub(super) fn split(body: &[u8]) -> Probed<(u8, Attributes<'_>)> {
    let ([family, ..], attributes) = body.split_first_chunk::<4>().ok_or(MALFORMED)?;
    Ok((*family, Attributes(attributes)))
}

pub fn generation(body: &[u8]) -> Probed<u32> {
    split(body)?.1.be32(GENERATION_ID)?.ok_or(MALFORMED)
}

pub struct TableMessage<'a> {
    pub family: u8,
    pub name: &'a [u8],
}

impl<'a> TableMessage<'a> {
    pub fn parse(body: &'a [u8]) -> Probed<Self> {
        let (family, attributes) = split(body)?;
        Ok(Self { family, name: attributes.string(TABLE_NAME)?.ok_or(MALFORMED)? })
    }
}

pub struct ChainMessage<'a> {
    pub table: &'a [u8],
    pub name: &'a [u8],
    pub kind: ChainKind,
    pub hook: Option<u32>,
    pub drops: bool,
    /// Its rules plus the jumps to it.
    pub uses: u32,
}

impl<'a> ChainMessage<'a> {
    pub fn parse(body: &'a [u8]) -> Probed<Self> {
        let attributes = split(body)?.1;
        let name = attributes.string(CHAIN_NAME)?.ok_or(MALFORMED)?;
        let hook = attributes.nested(CHAIN_HOOK)?.be32(HOOK_NUMBER)?;
        let is_base = hook.is_some();
        let kind = if is_base && BUILT_IN_CHAINS.iter().any(|known| known.as_bytes() == name) {
            ChainKind::BuiltIn
        } else if is_base || attributes.be32(CHAIN_FLAGS)?.unwrap_or(0) & CHAIN_BINDING != 0 {
            ChainKind::Foreign
        } else {
            ChainKind::User
        };
        Ok(Self {
            table: attributes.string(CHAIN_TABLE)?.ok_or(MALFORMED)?,
            name,
            kind,
            hook,
            drops: attributes.be32(CHAIN_POLICY)? == Some(libc::NF_DROP as u32),
            uses: attributes.be32(CHAIN_USE)?.ok_or(MALFORMED)?,
        })
    }
}
