//! `firewalld`: it shares the node with Kubernetes or Docker.

use std::path::Path;

use super::NO_CONTAINERS;
use crate::doctor::finding::Finding;
use crate::doctor::networks;
use crate::doctor::networks::Kind;
use crate::doctor::node::Node;
use crate::doctor::path::admit::Plan;
use crate::doctor::path::flows;
use crate::doctor::path::openings::Selector;
use crate::doctor::path::packet::Side;
use crate::doctor::path::walk::Walker;
use crate::exec::host_root;
use crate::model::backend::Backend;
use crate::model::markers::Owner;
use crate::model::tables::Family;
use crate::netfilter::Probed;
use crate::os::files;

pub fn check(node: &Node) -> Probed<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.is_docker()? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    if !node.runs(Owner::Firewalld)? && !node.host.nft()?.has_firewalld() {
        return Ok(Finding::ok("firewalld is not running"));
    }

    let mut walker = node.walker()?;
    walker
        .hooks
        .retain(|(table, _)| table.name == b"firewalld" || table.chain("FORWARD_direct").is_some());
    let (plan, rejected) = zones(node, &walker, is_kubernetes)?;
    // Docker hears of a reload over D-Bus, and puts its rules back.
    let flushes = is_kubernetes && reload_flushes(node)?;
    let mut problems = Vec::new();
    problems.extend(flushes.then(|| "each reload deletes Kubernetes' chains".into()));
    problems.extend(rejected.as_ref().map(|names| format!("no zone admits {names}")));
    if problems.is_empty() {
        return Ok(Finding::ok(
            "firewalld admits the containers, and a reload does them no lasting harm",
        ));
    }
    let mut finding =
        Finding::warn(format!("firewalld shares this node: {}", problems.join(", and ")));
    finding = match rejected {
        Some(_) => {
            plan.write(finding.note("Admit the containers, now and for good, without a reload:"))
        }
        None => finding.note("Every container network that exists is trusted already."),
    };
    Ok(match flushes {
        true => finding
            .note("To restore rules after each reload: iptables-shim watch -- COMMAND.")
            .note("Or move to firewalld 2 on its nftables backend, without direct rules."),
        false => finding,
    })
}

/// The plan that admits the networks which firewalld rejects, and their names if there are any.
fn zones<'a, 'w>(
    node: &Node,
    walker: &'w Walker<'a>,
    is_kubernetes: bool,
) -> Probed<(Plan<'a, 'w>, Option<String>)> {
    let (mut plan, mut rejected) = (Plan::new(walker), Vec::new());
    let anywhere = Side::unnamed();
    let mut admit = |from: &Side, to: &Side, selectors: Vec<Selector>| {
        let is_rejected = flows::connection(walker, Family::Ip, from, to, |_| true).is_some();
        if is_rejected {
            plan.add(Family::Ip, from, to, &selectors);
        }
        is_rejected
    };
    let uplinks = node.uplinks(Family::Ip)?;
    let outside =
        if uplinks.is_empty() { anywhere.clone() } else { Side::new(&uplinks, Family::Ip) };
    let networks = node.networks()?;
    for network in networks {
        let from = Side::new(&Vec::from_iter(&network.members), Family::Ip);
        // Pods must reach more than the uplink's zone, which firewalld may let them do by default.
        let to = if network.kind == Kind::Pods { &anywhere } else { &outside };
        rejected.extend(admit(&from, to, network.selectors()).then_some(network));
    }
    let mut names = Vec::from_iter((!rejected.is_empty()).then(|| networks::names(&rejected)));
    let has_pods = networks.iter().any(|network| network.kind == Kind::Pods);
    if is_kubernetes && !has_pods && admit(&anywhere, &anywhere, vec![Selector::PodRange]) {
        names.push("the pods".into());
    }
    Ok((plan, (!names.is_empty()).then(|| names.join(" or "))))
}

/// Since 2.0, firewalld on its nftables backend leaves iptables alone unless it has direct rules. That
/// release is also the first to have a chain `filter_FORWARD_POLICIES`.
fn reload_flushes(node: &Node) -> Probed<bool> {
    let table = node.native_table("firewalld")?;
    if table.and_then(|table| table.chain("filter_FORWARD_POLICIES")).is_none() {
        // kube-proxy's nftables mode keeps its rules in a table of its own.
        let has_chains = !node.iptables_tables(Backend::Legacy)?.is_empty()
            || !node.iptables_tables(Backend::Nft)?.is_empty();
        return Ok(
            has_chains || node.native_table(crate::doctor::snapshot::nft::KUBE_PROXY)?.is_none()
        );
    }
    let direct = host_root::resolve(node.files_root()?, Path::new("/etc/firewalld/direct.xml"))?;
    let rules = direct.and_then(|path| files::read(path).ok().flatten()).unwrap_or_default();
    let rules = String::from_utf8_lossy(&rules);
    Ok(["<rule", "<chain", "<passthrough"].iter().any(|tag| rules.contains(tag)))
}
