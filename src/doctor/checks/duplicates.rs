//! `duplicates`: one rule many times over, as a client leaves it whose `iptables -C` never finds it.

use crate::doctor::commands::{backup, iptables, quote};
use crate::doctor::finding::Finding;
use crate::doctor::node::Node;
use crate::doctor::words;
use crate::model::backend::Backend;
use crate::model::text;
use crate::netfilter::Probed;

const TOO_MANY: usize = 100;

/// `remove_copies IPTABLES TABLE CHAIN LEAST` keeps the first of each rule that is there LEAST times
/// or more. It deletes by number, since deleting by content would keep the last and so move the rule.
/// A copy stays if a rule that changes a mark or the like has come since the last one.
const REMOVE_COPIES: &str = r#"remove_copies() {
  "$1" -w -t "$2" -S "$3" | awk -v table="$2" -v least="$4" '
    $1 == "-A" { chain = $2; rule[++n] = $0; copies[$0]++ }
    END {
      for (i = 1; i <= n; i++) {
        if (copies[rule[i]] >= least && kept[rule[i]] && kept[rule[i]] >= changed) continue
        kept[rule[i]] = stays[i] = i
        if (rule[i] ~ / --(set|restore|save|add|del)(-| |$)/) changed = i
      }
      print "*" table
      for (i = n; i > 0; i--) if (!stays[i]) print "-D", chain, i
      print "COMMIT"
    }' | "$1-restore" -w --noflush
}"#;

pub fn check(node: &Node) -> Probed<Finding> {
    let (mut places, mut commands) = (Vec::new(), Vec::new());
    for table in node.all_tables()? {
        let Some(own) = table.iptables() else { continue };
        for chain in table.chains.iter().filter(|chain| chain.most_copies >= TOO_MANY) {
            let (name, backend) = (text::printable(&chain.name), table.backend);
            places.push(format!(
                "{name} in {table} ({backend}) holds {} copies of one rule",
                chain.most_copies
            ));
            let saving = backup(own.family, backend);
            commands.extend((!commands.contains(&saving)).then_some(saving));
            let iptables = iptables(own.family, backend);
            commands.push(format!(
                "remove_copies {iptables} {} {} {TOO_MANY}",
                own.name,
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
        .note("of iptables (IPTABLES_SHIM_PREFER=host). Stop the client while this runs, as it deletes by number.")
        .run([REMOVE_COPIES.into()])
        .run_all(commands))
}
