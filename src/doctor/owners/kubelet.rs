//! kubelet. Its chains begin as kube-proxy's do, so `kube_proxy::OWNER` stands for both.

use crate::doctor::Fix;
use crate::doctor::fixes::shell::{backup, in_table};
use crate::model::Family;
use crate::ruleset::{Place, Rule, RuleVerdict, TableRules};

pub const PROCESS: &str = "kubelet";
pub const PORT: u16 = 10250;
/// The usual port of the API server on a node that runs one.
pub const API_SERVER_PORT: u16 = 6443;

const FIREWALL: &str = "KUBE-FIREWALL";

/// What is left of its "DROP if marked" after an old iptables-nft has saved and restored it.
pub fn bare_drops(table: &TableRules) -> Vec<Place<'_>> {
    let Some(chain) = table.iptables().and(table.chain(FIREWALL)) else { return Vec::new() };
    let is_bare = |rule: &Rule| rule.verdict == RuleVerdict::Drop && rule.statements.is_empty();
    let bare = chain.rules.iter().enumerate().filter(|(_, rule)| is_bare(rule));
    let places = bare.map(|rule| Place { table, chain, rule: Some(rule) });
    places.filter(|_| table.has_jump_to(FIREWALL)).collect()
}

pub fn delete_bare_drops(table: &TableRules, family: Family) -> Fix {
    // Rules move, so the fix makes sure that a number still is that of a bare DROP.
    const IS_BARE: &str = r#"tr -d '\n' | grep -E '^-A [^ ]+ (-m comment --comment ("([^"\]|\\.)*"|[^ ]+) )?-j DROP$'"#;
    let iptables = in_table(table);
    let mut deletions = Vec::new();
    for (index, _) in bare_drops(table).iter().rev().filter_map(|place| place.rule) {
        let number = index + 1;
        deletions.push(format!("{iptables} -S {FIREWALL} {number} | {IS_BARE}"));
        deletions.push(format!("{iptables} -D {FIREWALL} {number}"));
    }
    Fix::new().run_after(backup(family, table.backend), deletions)
}
