//! `native-rules`: nftables rules in iptables' own tables, which iptables-nft then refuses to list.

use crate::backend::Backend;
use crate::cli::doctor::finding::{Finding, Status, save};
use crate::cli::doctor::node::Node;
use crate::cli::doctor::owners;
use crate::error::Probed;
use crate::inspect::ruleset::{Chain, ChainKind};
use crate::tables::Table;
use crate::text;

pub fn check(node: &Node) -> Probed<Finding> {
    if node.backend()? == Backend::Legacy {
        return Ok(Finding::skip("the host uses legacy"));
    }
    let ruleset = node.ruleset(Backend::Nft)?;
    let all = || {
        ruleset.iter().flat_map(|(table, chains)| chains.iter().map(move |chain| (*table, chain)))
    };
    let (foreign, own): (Vec<_>, Vec<_>) = all()
        .filter(|(_, chain)| chain.has_native())
        .partition(|(_, chain)| chain.kind == ChainKind::Foreign);
    let places = |chains: &[(Table, &Chain)]| {
        let names: Vec<_> = chains
            .iter()
            .map(|(table, chain)| [format!("{table} ").as_bytes(), &chain.name].concat())
            .collect();
        super::list(names.iter().map(Vec::as_slice))
    };

    if !own.is_empty() {
        let is_hidden = |wanted| own.iter().any(|&(table, _)| table == wanted);
        let hurts_pods =
            all().any(|(table, chain)| is_hidden(table) && owners::serves_pods(&chain.name));
        let summary = format!(
            "native nftables rules in {} make iptables-nft-save hide or misread the table",
            places(&own)
        );
        return Ok(delete(
            Finding::new(if hurts_pods { Status::Fail } else { Status::Warn }, summary),
            &own,
        ));
    }
    if foreign.is_empty() {
        return Ok(Finding::ok("iptables can read all of its tables"));
    }
    // This is likely the host's own firewall, so no deletion is offered.
    let summary = format!(
        "iptables cannot list the native base chain {}, and some versions hide its whole table",
        places(&foreign)
    );
    Ok(Finding::warn(summary)
        .note("Give the table another name in the file that defines it, often /etc/nftables.conf. To find that:")
        .run(["grep -rnE 'table +(ip6? +)?(filter|nat|mangle|raw|security)\\b' /etc/nftables* /etc/sysconfig/nftables*".into()]))
}

fn delete(finding: Finding, chains: &[(Table, &Chain)]) -> Finding {
    let mut finding =
        finding.note("First add the native rules that you need to a table of another name.");
    let mut deletions = Vec::new();
    for (table, chain) in chains {
        let name = text::printable(&chain.name);
        // nft parses its arguments again after the shell, and has no way to quote a chain.
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
        if is_word {
            let handles = chain.rules.iter().filter_map(|rule| rule.native);
            deletions.extend(
                handles.map(|handle| format!("nft delete rule {table} {name} handle {handle}")),
            );
        } else {
            finding = finding.note(format!(
                "nft cannot spell the chain \"{name}\" of {table}; rename it first."
            ));
        }
    }
    finding.run_after(save("nft list ruleset", "nftables"), deletions)
}
