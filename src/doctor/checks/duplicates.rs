//! `duplicates`: one rule many times over, as a client leaves it whose `iptables -C` never finds it.

use crate::doctor::fixes::shell::{in_table, quote};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::Backend;
use crate::ruleset::Place;

const TOO_MANY: usize = 100;

pub fn check(node: &Node) -> Result<Finding> {
    let mut places = Vec::new();
    let mut commands = Vec::new();
    for table in node.all_tables()?.into_iter().filter(|table| table.iptables().is_some()) {
        for chain in table.chains.iter().filter(|chain| chain.most_copies >= TOO_MANY) {
            let place = Place::of(table, chain).chain_name();
            places.push(format!("{place} holds {} copies of one rule", chain.most_copies));
            let iptables = in_table(table);
            let chain = quote(&chain.name);
            commands.push(format!("{iptables} -S {chain} | sort | uniq -cd"));
        }
    }
    if places.is_empty() {
        node.require_whole(Backend::Legacy)?;
        return Ok(Finding::ok(format!("no chain holds {TOO_MANY} copies of one rule")));
    }
    Ok(Finding::warn(words::some_of(places))
        .note("Its client checks with `iptables -C`, which does not find it. Give that client the host's version")
        .note("of iptables (IPTABLES_SHIM_PREFER=host). The copies go at the next reboot. This lists them:")
        .run(commands))
}
