//! `native-rules`: nftables rules in iptables' own tables, which iptables-nft then refuses to list.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::capture::iptables;
use crate::doctor::{Finding, Node, Result, owners, words};
use crate::model::{Backend, ChainKind, text};
use crate::ruleset::{Chain, Origin, TableRules};

/// The real iptables takes kilobytes for each rule that it lists, so a table with more rules than
/// this is not listed whole. Only its chains with an unusual rule are.
const LARGEST_LISTED: usize = 10_000;
/// How many single chains of one table the real iptables is asked about.
const MOST_ASKED: usize = 50;

/// A table or chain that iptables cannot list, and the handles of the rules that are known to be the cause.
struct Hidden<'a> {
    table: &'a TableRules,
    chain: Option<&'a Chain>,
    handles: String,
}

pub fn check(node: &Node) -> Result<Finding> {
    if node.backend()? == Backend::Legacy {
        return Ok(Finding::skip("the host uses legacy"));
    }
    let mut hidden = Vec::new();
    let mut foreign = Vec::new();
    let can_ask = node.version()?.is_ok();
    for table in node.iptables_tables(Backend::Nft)? {
        let is_foreign = table.reached_from(ChainKind::Foreign);
        let is_own = table.reached_from(ChainKind::BuiltIn);
        let before = hidden.len();
        let mut asked = 0;
        for (index, chain) in table.chains.iter().enumerate() {
            if is_foreign[index] && !is_own[index] {
                foreign.extend(chain.hook.map(|_| place(table, Some(chain))));
                continue;
            }
            let with = |origin| chain.rules.iter().filter(move |rule| rule.origin == origin);
            let mut rules: Vec<_> = with(Origin::Unreadable).collect();
            if can_ask && asked < MOST_ASKED && with(Origin::Unusual).next().is_some() {
                asked += 1;
                // iptables does not say which rule it cannot read, so all the unusual ones are blamed.
                if rules.is_empty() && is_refused(node, table, Some(chain))? {
                    rules.extend(with(Origin::Unusual));
                }
            }
            if !rules.is_empty() {
                let handles = words::some_of(rules.iter().map(|rule| rule.handle));
                hidden.push(Hidden { table, chain: Some(chain), handles });
            }
        }
        let is_explained = hidden.len() > before || is_foreign.contains(&true);
        let may_list = can_ask && table.rules().count() <= LARGEST_LISTED;
        if may_list && !is_explained && is_refused(node, table, None)? {
            let chain = first_refused(node, table)?;
            hidden.push(Hidden { table, chain, handles: String::new() });
        }
    }

    if !hidden.is_empty() {
        return Ok(report(hidden));
    }
    if foreign.is_empty() {
        return Ok(Finding::ok(match can_ask {
            true => "iptables can read all of its tables",
            false => "no rule is known to be unreadable, but there is no working iptables to ask",
        }));
    }
    // This is likely the host's own firewall, so no deletion is offered.
    let chains = words::some_of(foreign);
    Ok(Finding::warn(format!("iptables cannot list the native base chain {chains}, and some versions hide its whole table"))
        .note("Give the table another name in the file that defines it, often /etc/nftables.conf. To find that:")
        .run(["grep -rnE 'table +(ip6? +)?(filter|nat|mangle|raw|security)\\b' /etc/nftables* /etc/sysconfig/nftables*".into()]))
}

fn place(table: &TableRules, chain: Option<&Chain>) -> String {
    chain.map_or(table.to_string(), |chain| format!("{table} {}", text::printable(&chain.name)))
}

fn first_refused<'a>(node: &Node, table: &'a TableRules) -> Result<Option<&'a Chain>> {
    for chain in table.chains.iter().filter(|chain| !chain.rules.is_empty()).take(MOST_ASKED) {
        if is_refused(node, table, Some(chain))? {
            return Ok(Some(chain));
        }
    }
    Ok(None)
}

/// Whether the real iptables fails to list a chain, or with `None` the whole table.
fn is_refused(node: &Node, table: &TableRules, chain: Option<&Chain>) -> Result<bool> {
    let Some(own) = table.iptables() else { return Ok(false) };
    let mut arguments = ["-t", own.name, "-S"].map(OsStr::new).to_vec();
    arguments.extend(chain.map(|chain| OsStr::from_bytes(&chain.name)));
    let answer = iptables::ask(node.machine, Backend::Nft, own.family, &arguments)?;
    // Any other failure, such as a chain that has just gone or a missing extension, is not this fault.
    Ok(!answer.succeeded
        && ["incompatible", "Parsing nftables rule failed"]
            .iter()
            .any(|text| answer.mentions(text)))
}

/// The fix is only advice: the rules may act on traffic, and only their owner can move them.
fn report(hidden: Vec<Hidden>) -> Finding {
    let mut chains = hidden.iter().flat_map(|one| &one.table.chains);
    let hurts_pods = chains.any(owners::serves_pods);
    let places = words::some_of(hidden.iter().map(|one| place(one.table, one.chain)));
    let summary =
        format!("native nftables rules in {places} make iptables-nft hide or misread the table");
    let finding = Finding::problem(hurts_pods, summary)
        .note("Have their owner write them to a table of another name, and then delete them here.")
        .note("`nft -a list ruleset` shows each rule with its handle.");
    hidden.into_iter().fold(finding, |finding, Hidden { table, chain, handles }| {
        finding.note_if(!handles.is_empty(), format!("{}: handle {handles}", place(table, chain)))
    })
}
