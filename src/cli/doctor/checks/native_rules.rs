//! `native-rules`: nftables rules in iptables' own tables, which iptables-nft then refuses to list.

use crate::backend::Backend;
use crate::cli::doctor::finding::{Finding, Status};
use crate::cli::doctor::node::Node;
use crate::cli::doctor::owners;
use crate::error::Probed;
use crate::ruleset::{Chain, ChainKind};
use crate::tables::Table;
use crate::text;

pub fn check(node: &Node) -> Probed<Finding> {
    if node.backend()? == Backend::Legacy {
        return Ok(Finding::skip("the host uses legacy"));
    }
    let ruleset = node.ruleset(Backend::Nft)?;
    let hidden: Vec<_> =
        ruleset.iter().filter(|(_, chains)| chains.iter().any(Chain::has_native)).collect();
    if hidden.is_empty() {
        return Ok(Finding::ok("iptables can read all of its tables"));
    }
    let all_chains = || hidden.iter().flat_map(|(_, chains)| chains);
    let status = if all_chains().any(|chain| owners::serves_pods(&chain.name)) {
        Status::Fail
    } else {
        Status::Warn
    };
    let tables: Vec<_> = hidden.iter().map(|(table, _)| table.to_string()).collect();
    let chains =
        super::list(all_chains().filter(|chain| chain.has_native()).map(|chain| &*chain.name));
    let summary = format!(
        "iptables-nft-save hides {}, because of native nftables rules in {chains}",
        tables.join(", ")
    );

    let mut finding = Finding::new(status, summary)
        .note("These commands delete the native rules. First add those that you need to a table of another name.");
    let mut deletions = Vec::new();
    for &(table, ref chains) in hidden {
        for chain in chains.iter().filter(|chain| chain.has_native()) {
            match deletions_for(table, chain) {
                Some(commands) => deletions.extend(commands),
                None => {
                    let name = text::printable(&chain.name);
                    finding = finding.note(format!(
                        "nft cannot spell the chain \"{name}\" of {table}; rename it first."
                    ));
                }
            }
        }
    }
    Ok(finding.run_after("nft list ruleset >> nftables.backup".into(), deletions))
}

/// `None` for a name that is not one word to nft, which parses its arguments again after the shell.
fn deletions_for(table: Table, chain: &Chain) -> Option<Vec<String>> {
    let name = std::str::from_utf8(&chain.name).ok().filter(|name| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte))
    })?;
    Some(if chain.kind == ChainKind::Foreign {
        // Emptied first, a chain with a drop policy would cut the operator's own connection.
        vec![format!("nft 'flush chain {table} {name}; delete chain {table} {name}'")]
    } else {
        let handles = chain.rules.iter().filter_map(|rule| rule.native);
        handles.map(|handle| format!("nft delete rule {table} {name} handle {handle}")).collect()
    })
}
