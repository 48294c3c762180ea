//! `split-rules`: rules in the backend that the host does not use. The kernel runs both, so a DROP
//! or a stale DNAT there acts on traffic while the host's own iptables shows nothing.

use crate::backend::Backend;
use crate::cli::doctor::finding::{Finding, Status, backup, iptables};
use crate::cli::doctor::node::Node;
use crate::cli::doctor::owners::{self, Owner};
use crate::error::Probed;
use crate::inspect::ruleset::{Chain, ChainKind, Rule, Ruleset, Verdict};
use crate::tables::{Family, Table};
use crate::{sorted, text};

pub fn check(node: &Node) -> Probed<Finding> {
    let backend = node.backend()?;
    let other = backend.other();
    let ruleset = node.ruleset(other)?;
    let in_use: Vec<_> =
        ruleset.iter().flat_map(|(_, chains)| chains).filter(|chain| acts(chain)).collect();
    if in_use.is_empty() {
        node.require_whole(other)?;
        return Ok(Finding::ok(if other == Backend::Legacy && !ruleset.is_empty() {
            "no rules in legacy; its empty tables alone cause the warning \"iptables-legacy tables present\", which is harmless".into()
        } else {
            format!("no rules in {other}")
        }));
    }

    let owners = sorted::distinct(in_use.iter().flat_map(|chain| owners_of(chain)));
    let status =
        if owners.iter().any(|owner| owner.serves_pods) { Status::Fail } else { Status::Warn };
    let whose = match owners.is_empty() {
        true => format!(
            "from no known program, in {}",
            super::list(in_use.iter().map(|chain| &*chain.name))
        ),
        false => format!(
            "apparently from {}",
            super::list(owners.iter().map(|owner| owner.name.as_bytes()))
        ),
    };
    let rules = super::count(in_use.iter().map(|chain| own_rules(chain).count()).sum(), "rule");
    let policy =
        if in_use.iter().any(|chain| chain.policy_is_drop) { " and a DROP policy" } else { "" };
    let finding = Finding::new(
        status,
        format!("the host uses {backend}, but {other} holds {rules}{policy}, {whose}"),
    );

    // In these two cases the rules may be the node's live ones, so no deletion is offered.
    if node.is_forced_astray {
        let note = format!(
            "IPTABLES_MODE forces {backend}, but the rules point to {other}. Remove it where it is set."
        );
        return Ok(finding.note(note).run(["unset IPTABLES_MODE".into()]));
    }
    if node.decision.clone()?.is_guess() {
        return Ok(finding.note(format!(
            "{backend} is only a guess. Fix any stale-hint, or run doctor as root on the host, and then ask again."
        )));
    }
    let note = format!(
        "First move whatever wrote them to {backend}, or they will come back. Then, on the host:"
    );
    Ok(Family::BOTH
        .into_iter()
        .fold(finding.note(note), |finding, family| clear(finding, ruleset, family, other)))
}

fn own_rules(chain: &Chain) -> impl Iterator<Item = &Rule> {
    chain.rules.iter().filter(|rule| chain.kind != ChainKind::Foreign && rule.is_iptables())
}

fn acts(chain: &Chain) -> bool {
    own_rules(chain).next().is_some() || chain.kind == ChainKind::BuiltIn && chain.policy_is_drop
}

/// The owners of a chain and of those that it jumps to.
fn owners_of(chain: &Chain) -> impl Iterator<Item = Owner> {
    let targets = own_rules(chain).filter_map(|rule| match &rule.verdict {
        Verdict::Jump(name) => Some(name),
        _ => None,
    });
    targets.chain([&chain.name]).filter_map(|name| owners::of_chain(name))
}

fn clear(mut finding: Finding, ruleset: &Ruleset, family: Family, backend: Backend) -> Finding {
    let mut commands = Vec::new();
    for (table, chains) in
        ruleset.iter().filter(|(table, chains)| table.family == family && chains.iter().any(acts))
    {
        if chains.iter().any(Chain::has_native) {
            finding = finding.note(format!(
                "The table {table} also holds native nftables rules, so clear it by hand."
            ));
        } else {
            commands.extend(clear_table(*table, chains, backend));
        }
    }
    finding.run_after(backup(family, backend), commands)
}

/// Policies go first: flushing under a DROP policy would cut the operator's own connection.
fn clear_table(table: Table, chains: &[Chain], backend: Backend) -> Vec<String> {
    let command = format!("{} -w -t {}", iptables(table.family, backend), table.name);
    let policies = chains
        .iter()
        .filter(|chain| chain.policy_is_drop)
        .map(|chain| format!("-P {} ACCEPT", text::printable(&chain.name)));
    policies.chain(["-F".into(), "-X".into()]).map(|action| format!("{command} {action}")).collect()
}
