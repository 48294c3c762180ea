//! Deleting the chains that Kubernetes and its network plugins have left in the wrong backend.
//!
//! A program that still writes to that backend has its only rules there, and they are in force. So
//! an owner's chains are deleted only once it has a live copy of them in the host's backend.

use std::collections::HashMap;

use crate::doctor::fixes::shell::{backup, iptables, quote};
use crate::doctor::owners::{self, CNI_PLUGINS, POD_NETWORKS};
use crate::doctor::{Finding, Node, Result, connections};
use crate::model::{Backend, Family};
use crate::ruleset::{Chain, Origin, RuleVerdict, TableRules};
use crate::walk::HostChange;

/// `remove_chains IPTABLES TABLE PATTERN EXCEPT` removes the chains that match, and the jumps to them, in
/// one transaction. It names them by pattern because kube-proxy's can number tens of thousands. It prints
/// nothing until the listing has ended, or each end of the pipe would wait for the other's xtables lock.
const REMOVE_CHAINS: &str = r#"remove_chains() {
  "$1" -w -t "$2" -S | awk -v table="$2" -v pattern="$3" -v except="$4" '
    function stray(chain) { return chain ~ pattern && chain !~ except }
    $1 == "-N" && stray($2) { chains[n++] = $2 }
    $1 == "-A" && !stray($2) && $(NF-1) ~ /^-[jg]$/ && stray($NF) && $NF !~ /"$/ { sub(/^-A/, "-D"); jumps[m++] = $0 }
    END {
      print "*" table
      for (i = 0; i < n; i++) print "-F", chains[i]
      for (i = 0; i < m; i++) print jumps[i]
      for (i = 0; i < n; i++) print "-X", chains[i]
      print "COMMIT"
    }' | "$1-restore" -w --noflush
}"#;

/// Adds the removal to a finding's fix.
pub fn remove(mut finding: Finding, node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    let (strays, live) = (&node.iptables_tables(backend.other())?, &node.iptables_tables(backend)?);
    let (all, mut removable) = (POD_NETWORKS.map(|(owner, _)| owner), Vec::new());
    for owner in all.into_iter().filter(|owner| strays.iter().any(|table| holds(table, owner))) {
        match reason_to_keep(owner, backend, strays, live) {
            Some(reason) => finding = finding.note(reason),
            None => removable.push(owner),
        }
    }
    if removable.is_empty() {
        return Ok(finding);
    }
    // A copy can be whole and still be stale, as when its owner has moved to the wrong backend.
    let entered = |table| removable.iter().flat_map(move |owner| entries(owner, table));
    let changes = Vec::from_iter(strays.iter().copied().flat_map(entered).map(HostChange::Without));
    if let Some(harm) = connections::broken_by(node, &changes)? {
        let advice = format!("Restart their owner on {backend}, and run doctor again.");
        return Ok(finding.note(format!("Without these chains, {harm}. {advice}")));
    }
    let other = backend.other();
    finding = finding
        .note(format!("{backend} holds a copy of the chains of {}.", removable.join(" and ")))
        .note(format!("Check that nothing writes to {other} any more. This deletes them there:"))
        .run([REMOVE_CHAINS.into()]);

    let prefixes = |are_removed: bool| {
        let owners = POD_NETWORKS.iter().filter(|(one, _)| removable.contains(one) == are_removed);
        Vec::from_iter(owners.flat_map(|(_, prefixes)| prefixes.split(' ')))
    };
    let (go, mut stay) = (prefixes(true), prefixes(false));
    // `KUBE-` also begins the names of kube-router's chains.
    stay.retain(|prefix| go.iter().any(|shorter| prefix.starts_with(shorter)));
    stay.push("$");
    let patterns = format!("'^({})' '^({})'", go.join("|"), stay.join("|"));
    for family in Family::BOTH {
        let iptables = iptables(family, other);
        let commands = strays
            .iter()
            .filter(|table| table.family == family.number())
            .filter(|table| removable.iter().any(|owner| holds(table, owner)))
            .map(|table| format!("remove_chains {iptables} {} {patterns}", quote(&table.name)));
        finding = finding.run_after(backup(family, other), commands.collect());
    }
    Ok(finding)
}

type Tables<'a> = &'a [&'a TableRules];

fn reason_to_keep(owner: &str, backend: Backend, strays: Tables, live: Tables) -> Option<String> {
    if owner == CNI_PLUGINS {
        // They write a pod's rules once, when it starts, so a running pod has no other copy.
        return Some(format!(
            "Running pods may depend on the CNI plugins' rules. Move the plugins to {backend}, then drain the node and reboot it."
        ));
    }
    let mut tables = strays.iter().filter(|table| holds(table, owner));
    if !live.iter().any(|table| holds(table, owner))
        || !tables.clone().all(|table| has_live_copy(owner, table, live))
    {
        return Some(format!(
            "{backend} holds no whole copy of the chains of {owner}, so these may be the ones in use. Restart their owner on {backend}, and run doctor again."
        ));
    }
    tables.find_map(|table| {
        let obstacle = if table.rules().any(|rule| rule.origin == Origin::Unreadable) {
            "holds native rules that iptables cannot list"
        } else if accepts_ahead_of_a_firewall(owner, table) {
            "also holds a firewall, which the pods may pass only by those chains"
        } else {
            return None;
        };
        Some(format!("The chains of {owner} stay, because {table} ({}) {obstacle}.", table.backend))
    })
}

fn is_of(chain: &Chain, owner: &str) -> bool {
    owners::of_chain(&chain.name) == Some(owner)
}

fn holds(table: &TableRules, owner: &str) -> bool {
    table.chains.iter().any(|chain| is_of(chain, owner))
}

/// The owner's chains that packets enter from a chain that is not the owner's.
fn entries<'a>(owner: &str, table: &'a TableRules) -> impl Iterator<Item = &'a Chain> {
    let others = table.reached().filter(move |chain| !is_of(chain, owner));
    others.flat_map(|chain| table.targets(chain)).filter(move |chain| is_of(chain, owner))
}

/// Whether the host's backend has, within a packet's reach, each of the owner's chains that packets
/// enter by or that drops. Its other chains, such as those for endpoints, differ in any old copy.
fn has_live_copy(owner: &str, stray: &TableRules, live: Tables) -> bool {
    let twin = live.iter().filter(|table| table.iptables() == stray.iptables());
    let copies = twin.flat_map(|table| table.reached()).map(|chain| (&chain.name, chain));
    let copies = HashMap::<_, _>::from_iter(copies);
    let dropping = stray.reached().filter(|chain| is_of(chain, owner) && owners::drops(chain));
    entries(owner, stray).chain(dropping).all(|chain| {
        copies.get(&chain.name).is_some_and(|copy| chain.rules.is_empty() || !copy.rules.is_empty())
    })
}

fn accepts_ahead_of_a_firewall(owner: &str, table: &TableRules) -> bool {
    let mut own = table.reached().filter(|chain| is_of(chain, owner)).flat_map(|one| &one.rules);
    own.any(|rule| rule.verdict == RuleVerdict::Accept)
        && table.reached().any(|chain| owners::drops(chain) && !owners::serves_pods(&chain.name))
}
