//! `duplicates`: one rule many times over, as a client leaves it whose `iptables -C` never finds it.

use crate::doctor::commands::{in_table, quote};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::{Backend, text};

const TOO_MANY: usize = 100;

pub fn check(node: &Node) -> Result<Finding> {
    let (mut places, mut commands) = (Vec::new(), Vec::new());
    for table in node.all_tables()?.into_iter().filter(|table| table.iptables().is_some()) {
        for chain in table.chains.iter().filter(|chain| chain.most_copies >= TOO_MANY) {
            let (name, backend) = (text::printable(&chain.name), table.backend);
            places.push(format!(
                "{name} in {table} ({backend}) holds {} copies of one rule",
                chain.most_copies
            ));
            commands.push(format!(
                "{} -S {} | sort | uniq -cd",
                in_table(table),
                quote(&chain.name)
            ));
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
