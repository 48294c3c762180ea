//! `nft` commands for a chain of any name.
//!
//! nft's own syntax has no way to quote a name, so a chain called `log` is a syntax error there. Its
//! JSON syntax takes any name, and is used wherever the plain one might not do.

use super::commands::quote;
use crate::doctor::snapshot::ruleset::{Chain, TableRules};
use crate::model::tables::Family;

/// Names in lower case that are known to be no keyword.
const USUAL_NAMES: &str = "filter nat mangle raw security forward firewall main fw4";

pub enum Match<'a> {
    /// `iifname` or `oifname`, and a name in which a final `+` is a wildcard.
    Interface(&'static str, &'a [u8]),
    /// `saddr` or `daddr`, and a shell expansion that gives the range.
    Address(Family, &'static str, &'static str),
    Replies,
}

pub fn delete(table: &TableRules, chain: &Chain, handle: u64) -> String {
    match plain_names(table, chain) {
        Some(names) => format!("nft delete rule {names} handle {handle}"),
        None => in_json("delete", table, chain, &format!(r#""handle":{handle}"#)),
    }
}

/// Adds a rule that accepts, before the rule with this handle or else at the end.
pub fn accept(table: &TableRules, chain: &Chain, before: Option<u64>, matches: &[Match]) -> String {
    let verb = if before.is_some() { "insert" } else { "add" };
    let (mut plain, mut json) = (String::new(), String::new());
    let mut add_json = |op: &str, left: &str, right: &str| {
        json += &format!(r#"{{"match":{{"op":"{op}","left":{left},"right":{right}}}}},"#);
    };
    for one in matches {
        match *one {
            Match::Interface(key, name) => {
                let name = string(
                    &name.strip_suffix(b"+").map_or(name.into(), |start| [start, b"*"].concat()),
                );
                plain += &format!(" {key} {}", quote(name.as_bytes()));
                add_json("==", &format!(r#"{{"meta":{{"key":"{key}"}}}}"#), &name);
            }
            Match::Address(family, key, range) => {
                plain += &format!(" {} {key} \"{range}\"", family.name());
                // JSON has a form of its own for a range, which a shell variable cannot fill in.
                if plain_names(table, chain).is_none() {
                    return format!(
                        "! echo 'Accept the {} pod range in this chain by hand.'",
                        table.family_name()
                    );
                }
            }
            Match::Replies => {
                plain += " ct state established,related";
                add_json("in", r#"{"ct":{"key":"state"}}"#, r#"["established","related"]"#);
            }
        }
    }
    match plain_names(table, chain) {
        Some(names) => {
            let position = before.map(|handle| format!(" position {handle}")).unwrap_or_default();
            format!("nft {verb} rule {names}{position}{plain} accept")
        }
        None => {
            let handle = before.map(|handle| format!(r#""handle":{handle},"#)).unwrap_or_default();
            in_json(verb, table, chain, &format!(r#"{handle}"expr":[{json}{{"accept":null}}]"#))
        }
    }
}

/// The family, table and chain as words, if neither name can be taken for anything else.
fn plain_names(table: &TableRules, chain: &Chain) -> Option<String> {
    let is_plain = |name: &[u8]| {
        let is_word = name.first().is_some_and(u8::is_ascii_alphabetic)
            && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
        // Keywords have neither capitals nor underscores.
        is_word && name.iter().any(|&byte| byte.is_ascii_uppercase() || byte == b'_')
            || USUAL_NAMES.split(' ').any(|usual| usual.as_bytes() == name)
    };
    (is_plain(&table.name) && is_plain(&chain.name))
        .then(|| format!("{table} {}", quote(&chain.name)))
}

fn in_json(verb: &str, table: &TableRules, chain: &Chain, fields: &str) -> String {
    let (family, table, chain) = (table.family_name(), string(&table.name), string(&chain.name));
    let rule = format!(r#"{{"family":"{family}","table":{table},"chain":{chain},{fields}}}"#);
    format!(
        "nft --json {}",
        quote(format!(r#"{{"nftables":[{{"{verb}":{{"rule":{rule}}}}}]}}"#).as_bytes())
    )
}

fn string(name: &[u8]) -> String {
    serde_json::to_string(&*String::from_utf8_lossy(name)).unwrap_or_default()
}
