//! `split-rules`: rules in the backend that the host does not use. The kernel runs both, so a DROP
//! or a stale DNAT there acts on traffic while the host's own iptables shows nothing.

use crate::doctor::commands::iptables;
use crate::doctor::snapshot::{Chain, ChainKind, Rule, TableRules};
use crate::doctor::{Finding, Node, Result, Status, owners, strays, words};
use crate::model::{Backend, Family};

pub fn check(node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    let other = backend.other();
    let tables = node.iptables_tables(other)?;
    let (mut rules, mut has_drop_policy) = (0, false);
    let (mut in_use, mut owners) = (Vec::new(), Vec::new());
    for table in &tables {
        for chain in acting_chains(table) {
            rules += own_rules(chain).count();
            has_drop_policy |= chain.policy_is_drop;
            in_use.push(&*chain.name);
            let targets = own_rules(chain).filter_map(|rule| table.target(rule));
            for owner in targets.chain([chain]).filter_map(|chain| owners::of_chain(&chain.name)) {
                if let Err(place) = owners.binary_search(&owner) {
                    owners.insert(place, owner);
                }
            }
        }
    }
    if in_use.is_empty() {
        node.require_whole(other)?;
        if let Some(finding) = cached_astray(node, backend, None) {
            return Ok(finding);
        }
        return Ok(Finding::ok(if other == Backend::Legacy && !tables.is_empty() {
            "no rules in legacy; its empty tables alone cause the warning \"iptables-legacy tables present\", which is harmless".into()
        } else {
            format!("no rules in {other}")
        }));
    }

    let serves_pods = owners.iter().any(|owner| owner.serves_pods);
    // Leftovers that no packet reaches do no harm.
    let mut reached = tables.iter().flat_map(|table| strays::reached(table));
    let acts_on_pods = serves_pods && reached.any(|chain| owners::serves_pods(&chain.name));
    let whose = match owners.is_empty() {
        true => format!("from no known program, in {}", words::list(in_use)),
        false => format!(
            "apparently from {}",
            words::list(owners.iter().map(|owner| owner.name.as_bytes()))
        ),
    };
    let (rules, policy) =
        (words::count(rules, "rule"), if has_drop_policy { " and a DROP policy" } else { "" });
    let mut finding = Finding::new(
        if acts_on_pods { Status::Fail } else { Status::Warn },
        format!("the host uses {backend}, but {other} holds {rules}{policy}, {whose}"),
    );

    // In these three cases the rules may be the node's live ones, so no deletion is offered.
    if node.is_forced_astray {
        let note = format!(
            "IPTABLES_MODE forces {backend}, but the rules point to {other}. Remove it where it is set."
        );
        return Ok(finding.note(note).run(["unset IPTABLES_MODE".into()]));
    }
    if let Some(finding) = cached_astray(node, backend, Some(&finding)) {
        return Ok(finding);
    }
    if !node.is_observed() {
        return Ok(finding
            .note(format!("The rules do not prove that the host uses {backend}, so these may be its live firewall."))
            .note("Fix any stale-hint, or run doctor as root on the host. After a change of backend, reboot."));
    }
    if serves_pods {
        finding = strays::remove(finding, node)?;
    }
    if has_drop_policy || owners.is_empty() || owners.iter().any(|owner| !owner.serves_pods) {
        finding = finding
            .note("A policy, a host daemon's rules or an unknown program's may be a live firewall, so they are left alone.")
            .note(format!("Have their owner remove them, and then move it to {backend}. {}-save lists them.", iptables(Family::Ip, other)));
    }
    Ok(finding)
}

/// The finding for a cache that sends calls to the other backend. `split` is what that backend holds.
fn cached_astray(node: &Node, backend: Backend, split: Option<&Finding>) -> Option<Finding> {
    let cached = node.cached_elsewhere()?;
    let finding = match split {
        Some(split) => Finding::new(
            split.status,
            format!("{}; the cache still sends calls there", split.summary),
        ),
        None => Finding::warn(format!(
            "the rules point to {backend}, but the cache still sends calls to {cached}"
        )),
    };
    Some(finding.note(format!(
        "If the host does use {backend}, stop what calls iptables, so that it removes its own rules. Then run `iptables-shim forget`, start it, and ask again."
    )))
}

fn own_rules(chain: &Chain) -> impl Iterator<Item = &Rule> {
    chain.rules.iter().filter(|rule| rule.is_iptables())
}

/// The chains that hold an iptables rule or a DROP policy. A chain that only native base chains reach
/// belongs to nftables, and is left out.
fn acting_chains(table: &TableRules) -> Vec<&Chain> {
    let [native, own] =
        [ChainKind::Foreign, ChainKind::BuiltIn].map(|kind| table.reached_from(kind));
    let chains = table.chains.iter().enumerate().filter(|&(index, _)| own[index] || !native[index]);
    chains
        .map(|(_, chain)| chain)
        .filter(|chain| own_rules(chain).next().is_some() || chain.policy_is_drop)
        .collect()
}
