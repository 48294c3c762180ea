//! Deleting the chains that Kubernetes and its network plugins have left in the wrong backend.
//!
//! A program that still writes to that backend has its live rules there. Nothing in two copies of its
//! chains shows which is the newer. So they are deleted only if the host's backend has a whole copy, and
//! nothing suggests that their owner writes to the other.

use std::collections::HashMap;

use crate::containers::Row;
use crate::doctor::fixes::shell::{backup, iptables, quote};
use crate::doctor::owners::{self, BackendChoice, Owner, kube_proxy};
use crate::doctor::{Fix, Node, Result, connections};
use crate::model::{Backend, Family};
use crate::ruleset::{Chain, Origin, RuleVerdict, TableRules};
use crate::walk::HostChange;

/// `remove_jump IPTABLES TABLE CHAIN NUMBER TARGET` deletes a rule, if it still is a jump to TARGET.
/// It goes by number, because a comment can hold anything, even what looks like more rules.
const REMOVE_JUMP: &str = r#"remove_jump() {
  case $("$1" -w -t "$2" -S "$3" "$4") in
    *" -"[jg]" $5") "$1" -w -t "$2" -D "$3" "$4" ;;
    *) echo "rule $4 of $3 has changed; run doctor again" >&2; false ;;
  esac
}"#;

/// `remove_chains IPTABLES TABLE PATTERN EXCEPT` removes the chains that match, in one transaction. It
/// names them by pattern because kube-proxy's can number tens of thousands. It prints nothing until the
/// listing has ended, or each end of the pipe would wait for the other's xtables lock.
const REMOVE_CHAINS: &str = r#"remove_chains() {
  "$1" -w -t "$2" -S | awk -v table="$2" -v pattern="$3" -v except="$4" '
    $1 == "-A" { in_rules = 1 }
    $1 == "-N" && !in_rules && $2 ~ pattern && $2 !~ except { chains[n++] = $2 }
    END {
      print "*" table
      for (i = 0; i < n; i++) print "-F", chains[i]
      for (i = 0; i < n; i++) print "-X", chains[i]
      print "COMMIT"
    }' | "$1-restore" -w --noflush
}"#;

/// iptables' tables in the two backends.
struct Copies<'a> {
    /// The host's backend.
    backend: Backend,
    hosts: Vec<&'a TableRules>,
    strays: Vec<&'a TableRules>,
    /// The running containers whose calls go to the strays' backend.
    writers: Vec<&'a Row>,
    kube_proxy_may_run_on_host: bool,
}

pub fn remove(node: &Node) -> Result<Fix> {
    let backend = node.backend()?;
    let other = backend.other();
    let rows = node.containers().iter().flat_map(|report| &report.rows);
    let writers = rows.filter(|row| row.is_in_other_backend).collect();
    let copies = Copies {
        writers,
        kube_proxy_may_run_on_host: kube_proxy::may_run_on_host(node)?,
        backend,
        hosts: node.iptables_tables(backend)?,
        strays: node.iptables_tables(other)?,
    };
    let mut fix = Fix::new();
    let mut removable = Vec::new();
    for &owner in owners::ALL.iter().filter(|owner| owner.serves_pods) {
        if copies.strays.iter().any(|table| owner.has_chains_in(table)) {
            match copies.reason_to_keep(owner) {
                Some(reason) => fix = fix.note(reason),
                None => removable.push(owner),
            }
        }
    }
    if removable.is_empty() {
        return Ok(fix);
    }
    if !node.containers().as_ref().is_ok_and(|report| report.gap().is_none()) {
        let doubt = format!("A container that cannot be seen from here may still write to {other}");
        return Ok(fix.note(format!("{doubt}. Run doctor as root on the host.")));
    }
    // A copy can be whole and still be stale, as when its owner has moved to the wrong backend.
    let entered = |table| removable.iter().flat_map(move |owner| entries(owner, table));
    let gone = copies.strays.iter().copied().flat_map(entered).map(HostChange::Without);
    if let Some(harm) = connections::broken_by(node, &Vec::from_iter(gone))? {
        let advice = format!("Restart their owner on {backend}, and run doctor again.");
        return Ok(fix.note(format!("Without these chains, {harm}. {advice}")));
    }
    let names = Vec::from_iter(removable.iter().map(|owner| owner.name)).join(" and ");
    fix = fix
        .note(format!("{backend} holds a copy of the chains of {names}."))
        .note(format!("Check that nothing writes to {other} any more. This deletes them there:"))
        .run([REMOVE_JUMP.into(), REMOVE_CHAINS.into()]);
    for family in Family::BOTH {
        let tables = copies.strays.iter().filter(|table| table.family == family.number());
        let commands = tables.flat_map(|table| deletions(table, family, &removable));
        fix = fix.run_after(backup(family, other), commands.collect());
    }
    Ok(fix)
}

/// The commands that take the chains of `removable` out of one table.
fn deletions(table: &TableRules, family: Family, removable: &[&Owner]) -> Vec<String> {
    let goes = |chain: &Chain| owners::of_chain(chain).is_some_and(|one| removable.contains(&one));
    if !table.chains.iter().any(goes) {
        return Vec::new();
    }
    let in_table = format!("{} {}", iptables(family, table.backend), quote(&table.name));
    let mut commands = Vec::new();
    for chain in table.chains.iter().filter(|chain| !goes(chain)) {
        // The last goes first, so that the others keep their numbers.
        for (index, rule) in chain.rules.iter().enumerate().rev() {
            if let Some(target) = table.target(rule).filter(|target| goes(target)) {
                let jump = format!("{} {} {}", quote(&chain.name), index + 1, quote(&target.name));
                commands.push(format!("remove_jump {in_table} {jump}"));
            }
        }
    }
    commands.push(format!("remove_chains {in_table} {}", patterns(removable)));
    commands
}

/// The last two arguments of `remove_chains`.
fn patterns(removable: &[&Owner]) -> String {
    let going = Vec::from_iter(removable.iter().flat_map(|owner| owner.chains).copied());
    // `KUBE-` also begins the names of kube-router's chains.
    let others = owners::ALL.iter().filter(|owner| !removable.contains(owner));
    let mut staying = Vec::from_iter(others.flat_map(|owner| owner.chains).copied());
    staying.retain(|prefix| owners::begins(prefix.as_bytes(), &going));
    staying.push("$");
    format!("'^({})' '^({})'", going.join("|"), staying.join("|"))
}

impl Copies<'_> {
    fn reason_to_keep(&self, owner: &Owner) -> Option<String> {
        let backend = self.backend;
        let name = owner.name;
        let other = backend.other();
        match owner.backend_choice {
            BackendChoice::Iptables => {}
            BackendChoice::OncePerPod => {
                return Some(format!(
                    "Running pods may depend on the rules of the {name}. Move those to {backend}, then drain the node and reboot it."
                ));
            }
            BackendChoice::Setting { variable, legacy, nft } => {
                let value = if backend == Backend::Legacy { legacy } else { nft };
                return Some(format!(
                    "The chains of {name} in {other} may be the ones in force, since it picks a backend itself. Set {variable}={value} in its environment, then drain the node and reboot it."
                ));
            }
        }
        if let Some(writer) = self.writers.iter().find(|writer| may_run(writer, owner)) {
            return Some(format!(
                "The chains of {name} stay, because {} writes to {other} and may be their owner. Move it to {backend}, and run doctor again.",
                writer.title()
            ));
        }
        let has_more_services = || {
            !kube_proxy::service_chains(&self.strays)
                .is_subset(&kube_proxy::service_chains(&self.hosts))
        };
        if *owner == kube_proxy::OWNER && self.kube_proxy_may_run_on_host && has_more_services() {
            return Some(format!(
                "The chains of {name} stay, because {other} has services or endpoints that {backend} lacks, and kube-proxy may be writing them. See that its `iptables` leads to {backend}, then drain the node and reboot it."
            ));
        }
        let mut tables = self.strays.iter().filter(|table| owner.has_chains_in(table));
        let is_whole = self.hosts.iter().any(|table| owner.has_chains_in(table))
            && tables.clone().all(|table| self.has_live_copy(owner, table));
        if !is_whole {
            return Some(format!(
                "{backend} holds no whole copy of the chains of {name}, so these may be the ones in use. Restart their owner on {backend}, and run doctor again."
            ));
        }
        tables.find_map(|table| {
            let obstacle = if table.rules().any(|rule| rule.origin == Origin::Unreadable) {
                "holds native rules that iptables cannot list"
            } else if enforces_policy(owner, table) {
                "holds network policies, which may be newer than their copy. Once their owner is on the host's backend, a reboot clears them"
            } else if accepts_ahead_of_a_firewall(owner, table) {
                "also holds a firewall, which the pods may pass only by those chains"
            } else {
                return None;
            };
            Some(format!(
                "The chains of {name} stay, because {table} ({}) {obstacle}.",
                table.backend
            ))
        })
    }

    /// Whether the host's backend has, within a packet's reach, each of the owner's chains that packets
    /// enter by or that drops. Its other chains, such as those for endpoints, differ in any old copy.
    fn has_live_copy(&self, owner: &Owner, stray: &TableRules) -> bool {
        let twin = self.hosts.iter().filter(|table| table.iptables() == stray.iptables());
        let copies = twin.flat_map(|table| table.reached()).map(|chain| (&chain.name, chain));
        let copies = HashMap::<_, _>::from_iter(copies);
        let has_copy = |chain: &Chain| {
            let copy = copies.get(&chain.name);
            copy.is_some_and(|copy| chain.rules.is_empty() || !copy.rules.is_empty())
        };
        let dropping = stray.reached().filter(|chain| owner.owns(chain) && drops(chain));
        entries(owner, stray).chain(dropping).all(has_copy)
    }
}

/// The owner's chains that packets enter from a chain that is not the owner's.
fn entries<'a>(owner: &Owner, table: &'a TableRules) -> impl Iterator<Item = &'a Chain> {
    let others = table.reached().filter(|chain| !owner.owns(chain));
    others.flat_map(|chain| table.targets(chain)).filter(|chain| owner.owns(chain))
}

/// Whether a container may be the owner's: its names say so, or name no program that doctor knows.
fn may_run(container: &Row, owner: &Owner) -> bool {
    container.mentions(owner.image) || !owners::ALL.iter().any(|any| container.mentions(any.image))
}

/// Deleting such chains would open what they close, and no connection would die to show it.
fn enforces_policy(owner: &Owner, table: &TableRules) -> bool {
    let is_policy = |chain: &&Chain| owners::begins(&chain.name, owner.policy_chains);
    table.reached().filter(is_policy).any(drops)
}

fn drops(chain: &Chain) -> bool {
    chain.policy_is_drop || chain.rules.iter().any(|rule| rule.drops())
}

fn accepts_ahead_of_a_firewall(owner: &Owner, table: &TableRules) -> bool {
    let mut own = table.reached().filter(|chain| owner.owns(chain)).flat_map(|one| &one.rules);
    own.any(|rule| rule.verdict == RuleVerdict::Accept)
        && table.reached().any(|chain| drops(chain) && !owners::serves_pods(chain))
}
