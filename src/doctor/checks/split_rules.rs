//! `split-rules`: rules in the backend that the host does not use. The kernel runs both, so a DROP
//! or a stale DNAT there acts on traffic while the host's own iptables shows nothing.

use super::containers::{titles, with_remedies};
use crate::containers::Row;
use crate::doctor::fixes::shell::iptables;
use crate::doctor::fixes::strays;
use crate::doctor::owners::{self, Owner};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::{Backend, ChainKind, Family};
use crate::ruleset::{Chain, Rule, RuleVerdict, TableRules};

/// What the tables of a backend hold.
#[derive(Default)]
struct Contents<'a> {
    rules: usize,
    has_drop_policy: bool,
    /// The names of the chains that act.
    in_use: Vec<&'a [u8]>,
    /// The programs that those seem to belong to, in the order of their names.
    owners: Vec<&'static Owner>,
}

impl<'a> Contents<'a> {
    fn of(tables: &[&'a TableRules]) -> Self {
        let mut contents = Self::default();
        for table in tables {
            for chain in table.acting_chains() {
                contents.rules += own_rules(chain).count();
                contents.has_drop_policy |= chain.policy_is_drop;
                contents.in_use.push(&chain.name);
                let targets = own_rules(chain).filter_map(|rule| table.target(rule));
                for owner in targets.chain([chain]).filter_map(owners::of_chain) {
                    if !contents.owners.contains(&owner) {
                        contents.owners.push(owner);
                    }
                }
            }
        }
        contents.owners.sort_by_key(|owner| owner.name);
        contents
    }
}

pub fn check(node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    let other = backend.other();
    let tables = node.iptables_tables(other)?;
    let Contents { rules, has_drop_policy, in_use, owners } = Contents::of(&tables);
    let forget = format!(
        "If the host does use {backend}, stop what calls iptables, so that it removes its own rules. Then run `iptables-shim forget`, start it, and ask again."
    );
    if in_use.is_empty() {
        node.require_whole(other)?;
        return Ok(if node.is_cached_elsewhere() {
            Finding::warn(format!(
                "the rules point to {backend}, but the cache still sends calls to {other}"
            ))
            .note(forget)
        } else if other == Backend::Legacy && !tables.is_empty() {
            Finding::ok(
                "no rules in legacy; its empty tables alone cause the warning \"iptables-legacy tables present\", which is harmless",
            )
        } else {
            Finding::ok(format!("no iptables rules in {other}"))
        });
    }

    if owners.is_empty()
        && !has_drop_policy
        && tables.iter().all(|table| only_counts(table))
        && !node.is_cached_elsewhere()
        && !node.is_forced_astray
    {
        return Ok(Finding::ok(format!(
            "{other} holds {}, only to count packets",
            words::count(rules, "rule")
        )));
    }

    let serves_pods = owners.iter().any(|owner| owner.serves_pods);
    // Leftovers that no packet reaches do no harm.
    let mut reached = tables.iter().flat_map(|table| table.reached());
    let acts_on_pods = serves_pods && reached.any(owners::serves_pods);
    let whose = match owners.is_empty() {
        true => format!("from no known program, in {}", words::list(in_use)),
        false => {
            format!("apparently from {}", words::some_of(owners.iter().map(|owner| owner.name)))
        }
    };
    let rules = words::count(rules, "rule");
    let policy = if has_drop_policy { " and a DROP policy" } else { "" };
    let summary = format!("the host uses {backend}, but {other} holds {rules}{policy}, {whose}");
    let mut finding = Finding::problem(acts_on_pods, summary);

    // In these three cases the rules may be the node's live ones, so no deletion is offered.
    if node.is_forced_astray {
        return Ok(finding
            .note(format!("IPTABLES_MODE forces {backend}, but the rules point to {other}. Remove it where it is set."))
            .run(["unset IPTABLES_MODE".into()]));
    }
    if node.is_cached_elsewhere() {
        finding.summary += "; the cache still sends calls there";
        return Ok(finding.note(forget));
    }
    let writers = likely_writers(node, &owners);
    if !writers.is_empty() {
        let which = if writers.len() == 1 { "the container" } else { "one of the containers" };
        finding.summary +=
            &format!("; the likely writer is {which} {}", titles(writers.iter().copied()));
    }
    if !node.is_observed() {
        return Ok(finding
            .note(format!("The rules do not prove that the host uses {backend}, so these may be its live firewall."))
            .note("Fix any stale-hint, or run doctor as root on the host. After a change of backend, reboot."));
    }
    finding = with_remedies(finding, &writers).note_if(
        writers.is_empty(),
        "If a container wrote them, give it the mounts that `iptables-shim mounts` prints, or run `iptables-shim runtime enable ENGINE` on the host.",
    );
    if serves_pods {
        finding = finding.with(strays::remove(node)?);
    }
    if has_drop_policy || owners.is_empty() || owners.iter().any(|owner| !owner.serves_pods) {
        finding = finding
            .note("A policy, a host daemon's rules or an unknown program's may be a live firewall, so they are left alone.")
            .note(format!("Have their owner remove them, and then move it to {backend}. {}-save lists them.", iptables(Family::Ip, other)));
    }
    Ok(finding)
}

fn own_rules(chain: &Chain) -> impl Iterator<Item = &Rule> {
    chain.rules.iter().filter(|rule| rule.is_iptables())
}

/// Whether all of its rules count packets and do nothing else, which works in either backend. A chain that
/// no packet reaches is there for something else.
fn only_counts(table: &TableRules) -> bool {
    let counts = |rule: &Rule| {
        matches!(rule.verdict, RuleVerdict::Continue | RuleVerdict::Jump(_) | RuleVerdict::Return)
            && rule.statements.iter().all(|statement| statement.test().is_some())
    };
    let mut chains = table.chains.iter().zip(table.reached_from(ChainKind::BuiltIn));
    chains.all(|(chain, is_reached)| own_rules(chain).all(|rule| is_reached && counts(rule)))
}

/// The running containers whose calls go to the other backend. If the name or the image of some
/// mentions a program whose chains are there, only those.
fn likely_writers<'a>(node: &'a Node, owners: &[&Owner]) -> Vec<&'a Row> {
    let rows = node.containers().iter().flat_map(|report| &report.rows);
    let mut writers = Vec::from_iter(rows.filter(|row| row.is_in_other_backend));
    let is_an_owner = |row: &&Row| owners.iter().any(|owner| row.mentions(owner.image));
    if writers.iter().any(is_an_owner) {
        writers.retain(is_an_owner);
    }
    writers
}
