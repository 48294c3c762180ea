//! `native-rules`: nftables rules in iptables' own tables, which iptables-nft then refuses to list.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::doctor::error::Result;
use crate::doctor::finding::{Finding, Status};
use crate::doctor::node::Node;
use crate::doctor::snapshot::ruleset::{Chain, ChainKind, Origin, Rule, TableRules};
use crate::doctor::{owners, real, words};
use crate::model::backend::Backend;
use crate::model::text;

/// The real iptables takes kilobytes for each rule that it lists, so a table with more rules than
/// this is not listed whole. Only its chains with an unusual rule are.
const LARGEST_LISTED: usize = 10_000;
/// How many single chains of one table the real iptables is asked about.
const MOST_ASKED: usize = 50;

/// A chain that iptables cannot list, and the rules that are known to be the cause.
struct Hidden<'a> {
    table: &'a TableRules,
    chain: usize,
    rules: Vec<&'a Rule>,
}

pub fn check(node: &Node) -> Result<Finding> {
    if node.backend()? == Backend::Legacy {
        return Ok(Finding::skip("the host uses legacy"));
    }
    let (mut hidden, mut foreign, mut refused) = (Vec::new(), Vec::new(), Vec::new());
    let can_ask = matches!(node.version(), Some(Ok(_)));
    for table in node.iptables_tables(Backend::Nft)? {
        let is_foreign = table.reached_from(ChainKind::Foreign);
        let is_own = table.reached_from(ChainKind::BuiltIn);
        let before = hidden.len();
        let mut asked = 0;
        for (index, chain) in table.chains.iter().enumerate() {
            if is_foreign[index] && !is_own[index] {
                foreign.extend(chain.hook.map(|_| place(table, chain)));
                continue;
            }
            let with = |origin| chain.rules.iter().filter(move |rule| rule.origin == origin);
            let mut rules: Vec<_> = with(Origin::Unreadable).collect();
            if can_ask && asked < MOST_ASKED && with(Origin::Unusual).next().is_some() {
                asked += 1;
                // iptables does not say which rule it cannot read, so all the unusual ones are blamed.
                if rules.is_empty() && is_refused(node, table, Some(chain)) {
                    rules.extend(with(Origin::Unusual));
                }
            }
            hidden.extend((!rules.is_empty()).then_some(Hidden { table, chain: index, rules }));
        }
        let is_explained = hidden.len() > before || is_foreign.contains(&true);
        if can_ask
            && !is_explained
            && table.rules().count() <= LARGEST_LISTED
            && is_refused(node, table, None)
        {
            let mut chains = table
                .chains
                .iter()
                .enumerate()
                .filter(|(_, chain)| !chain.rules.is_empty())
                .take(MOST_ASKED);
            match chains.find(|(_, chain)| is_refused(node, table, Some(chain))) {
                Some((chain, _)) => hidden.push(Hidden { table, chain, rules: Vec::new() }),
                None => refused.push(table),
            }
        }
    }

    if !hidden.is_empty() || !refused.is_empty() {
        let mut tables = hidden.iter().map(|one| one.table).chain(refused.iter().copied());
        let hurts_pods =
            tables.any(|table| table.chains.iter().any(|chain| owners::serves_pods(&chain.name)));
        let places = hidden.iter().map(|one| place(one.table, &one.table.chains[one.chain]));
        let places =
            words::some_of(places.chain(refused.iter().map(|table| table.to_string())).collect());
        let summary = format!(
            "native nftables rules in {places} make iptables-nft hide or misread the table"
        );
        return Ok(advise(
            Finding::new(if hurts_pods { Status::Fail } else { Status::Warn }, summary),
            &hidden,
        ));
    }
    if foreign.is_empty() {
        return Ok(Finding::ok(match can_ask {
            true => "iptables can read all of its tables",
            false => "no rule is known to be unreadable, but there is no working iptables to ask",
        }));
    }
    // This is likely the host's own firewall, so no deletion is offered.
    let summary = format!(
        "iptables cannot list the native base chain {}, and some versions hide its whole table",
        words::some_of(foreign)
    );
    Ok(Finding::warn(summary)
        .note("Give the table another name in the file that defines it, often /etc/nftables.conf. To find that:")
        .run(["grep -rnE 'table +(ip6? +)?(filter|nat|mangle|raw|security)\\b' /etc/nftables* /etc/sysconfig/nftables*".into()]))
}

fn place(table: &TableRules, chain: &Chain) -> String {
    format!("{table} {}", text::printable(&chain.name))
}

/// Whether the real iptables fails to list a chain, or with `None` the whole table.
fn is_refused(node: &Node, table: &TableRules, chain: Option<&Chain>) -> bool {
    let Some(own) = table.iptables() else { return false };
    let mut arguments = ["-t", own.name, "-S"].map(OsStr::new).to_vec();
    arguments.extend(chain.map(|chain| OsStr::from_bytes(&chain.name)));
    let answer = real::ask(node.locator, Backend::Nft, own.family, &arguments);
    // Any other failure, such as a chain that has just gone or a missing extension, is not this fault.
    !answer.succeeded
        && ["incompatible", "Parsing nftables rule failed"].iter().any(|text| answer.mentions(text))
}

/// The rules may act on traffic, and only their owner can move them.
fn advise(mut finding: Finding, hidden: &[Hidden]) -> Finding {
    finding = finding
        .note("Have their owner write them to a table of another name, and then delete them here.")
        .note("`nft -a list ruleset` shows each rule with its handle.");
    for Hidden { table, chain, rules } in hidden.iter().filter(|one| !one.rules.is_empty()) {
        let mut handles: Vec<_> = rules.iter().map(|rule| rule.handle.to_string()).collect();
        // The entries of a verdict map are rules with one handle.
        handles.dedup();
        let place = place(table, &table.chains[*chain]);
        finding = finding.note(format!("{place}: handle {}", words::some_of(handles)));
    }
    finding
}
