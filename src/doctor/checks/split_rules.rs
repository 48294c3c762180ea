//! `split-rules`: rules in the backend that the host does not use. The kernel runs both, so a DROP
//! or a stale DNAT there acts on traffic while the host's own iptables shows nothing.

use crate::doctor::commands::{backup, iptables, quote};
use crate::doctor::finding::{Finding, Status};
use crate::doctor::node::Node;
use crate::doctor::owners::POD_NETWORKS;
use crate::doctor::path::admit::Plan;
use crate::doctor::path::flows;
use crate::doctor::snapshot::condition::{Field, Span};
use crate::doctor::snapshot::ruleset::{Chain, ChainKind, Origin, Rule, TableRules};
use crate::doctor::{owners, words};
use crate::model::backend::Backend;
use crate::model::tables::Family;
use crate::netfilter::Probed;

/// How the chains of the CNI plugins begin.
const CNI: &str = "CNI-";

/// `remove_chains IPTABLES TABLE PATTERN` removes the chains that match and the jumps to them, in one
/// transaction. It names them by pattern because kube-proxy's can number tens of thousands. It prints
/// nothing until the listing has ended, or each end of the pipe would wait for the other's xtables lock.
const REMOVE_CHAINS: &str = r#"remove_chains() {
  "$1" -w -t "$2" -S | awk -v table="$2" -v stray="$3" '
    $1 == "-N" && $2 ~ stray { chains[n++] = $2 }
    $1 == "-A" && $2 !~ stray && $(NF-1) ~ /^-[jg]$/ && $NF ~ stray && $NF !~ /"$/ { sub(/^-A/, "-D"); jumps[m++] = $0 }
    END {
      print "*" table
      for (i = 0; i < n; i++) print "-F", chains[i]
      for (i = 0; i < m; i++) print jumps[i]
      for (i = 0; i < n; i++) print "-X", chains[i]
      print "COMMIT"
    }' | "$1-restore" -w --noflush
}"#;

pub fn check(node: &Node) -> Probed<Finding> {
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
        if serves_pods { Status::Fail } else { Status::Warn },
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
            .note("Fix any stale-hint, or run doctor as root on the host. To finish a move from legacy to nft,")
            .note("follow docs/troubleshooting.md."));
    }
    if serves_pods {
        finding = remove_strays(node, finding, &tables)?;
    }
    if has_drop_policy || owners.is_empty() || owners.iter().any(|owner| !owner.serves_pods) {
        finding = finding
            .note("A policy, a host daemon's rules or an unknown program's may be a live firewall, so they are left alone.")
            .note(format!("Move their owner to {backend}, and have it remove them. {}-save lists them.", iptables(Family::Ip, other)));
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

/// The chains with a rule or a DROP policy of iptables'. One that only native base chains reach is not its.
fn acting_chains(table: &TableRules) -> Vec<&Chain> {
    let [native, own] =
        [ChainKind::Foreign, ChainKind::BuiltIn].map(|kind| table.reached_from(kind));
    let chains = table.chains.iter().enumerate().filter(|&(index, _)| own[index] || !native[index]);
    chains
        .map(|(_, chain)| chain)
        .filter(|chain| own_rules(chain).next().is_some() || chain.policy_is_drop)
        .collect()
}

/// Removes the chains of Kubernetes and its network plugins, and the jumps to them.
fn remove_strays(node: &Node, mut finding: Finding, tables: &[&TableRules]) -> Probed<Finding> {
    let backend = node.backend()?;
    finding = finding
        .note(format!("First move whatever wrote them to {backend}, or they will come back."));
    finding = finding.run([REMOVE_CHAINS.into()]);
    for family in Family::BOTH {
        let mut commands = Vec::new();
        for table in tables.iter().filter(|table| table.family == family.number()) {
            let has = |prefix: &&str| {
                table.chains.iter().any(|chain| owners::begins(&chain.name, prefix))
            };
            let mut prefixes: Vec<_> =
                POD_NETWORKS.iter().map(|&(prefix, _)| prefix).filter(has).collect();
            let (iptables, name) = (iptables(family, table.backend), quote(&table.name));
            if prefixes.contains(&CNI) && serves_running_pods(node, table, family)? {
                prefixes.retain(|&prefix| prefix != CNI);
                finding = finding
                    .note("Running pods or containers may depend on the CNI plugins' rules. Once they have been recreated:")
                    .note(format!("remove_chains {iptables} {name} ^{CNI}"));
            }
            if prefixes.is_empty() {
                continue;
            }
            if table.rules().any(|rule| rule.origin == Origin::Unreadable) {
                finding = finding.note(format!(
                    "iptables cannot list {table}, which holds native rules, so clear that by hand."
                ));
                continue;
            }
            commands.extend(keep_pods_connected(node, table, family)?);
            commands.push(format!("remove_chains {iptables} {name} '^({})'", prefixes.join("|")));
        }
        finding = finding.run_after(backup(family, backend.other()), commands);
    }
    Ok(finding)
}

/// Whether the CNI plugins' rules name an address on a network that has members. The plugins write a
/// pod's host ports and masquerade only when it starts, so deleting those would be for good.
fn serves_running_pods(node: &Node, table: &TableRules, family: Family) -> Probed<bool> {
    let in_use = node.networks()?.iter().filter(|network| network.size > 0);
    let routes =
        in_use.flat_map(|network| &network.members).flat_map(|member| member.routes(family));
    let is_routed = |span: &Span| routes.clone().any(|route| route.destination.overlaps(*span));
    let is_cni = |chain: &Chain| owners::begins(&chain.name, CNI);
    Ok(table.chains.iter().any(|chain| {
        let mut own = chain
            .rules
            .iter()
            .filter(|rule| is_cni(chain) || table.target(rule).is_some_and(is_cni));
        own.any(|rule| {
            [Field::Source, Field::Destination]
                .iter()
                .any(|&field| rule.asks(field).iter().any(is_routed))
        })
    }))
}

/// The stray chains may be all that gets pods past a DROP in their table. These commands take their place.
fn keep_pods_connected(node: &Node, table: &TableRules, family: Family) -> Probed<Vec<String>> {
    let walker = node.walker()?;
    let leads_to_stray = |chain: usize, rule: usize| {
        table
            .target(&table.chains[chain].rules[rule])
            .is_some_and(|to| owners::serves_pods(&to.name))
    };
    let mut plan = Plan::new(&walker);
    plan.without = Some((table, &leads_to_stray));
    for network in node.networks()? {
        for flow in
            flows::of(node, network, family)?.iter().filter(|flow| flow.stop(&walker).is_none())
        {
            plan.add_flow(flow);
        }
    }
    Ok(plan.commands())
}
