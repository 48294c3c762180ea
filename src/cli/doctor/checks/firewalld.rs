//! `firewalld`: it shares the node with Kubernetes or Docker.

use super::NO_CONTAINERS;
use crate::cli::doctor::finding::{Finding, quote};
use crate::cli::doctor::forward_path::ForwardPath;
use crate::cli::doctor::node::Node;
use crate::error::Probed;
use crate::tables::Family;

const POD_RANGE: &str = "\"${POD_CIDR:?set POD_CIDR to the pod range}\"";

pub fn check(node: &Node) -> Probed<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.runs("Docker")? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    if !node.runs("firewalld")? && !node.host.nft()?.has_firewalld() {
        return Ok(Finding::ok("firewalld is not running"));
    }
    let whose = if is_kubernetes { "Kubernetes'" } else { "Docker's" };
    let finding = Finding::warn(format!(
        "firewalld shares this node: each reload deletes {whose} chains, and it rejects containers' traffic that no zone trusts"
    ));

    let native = node.host.nft()?.firewalld_chains()?;
    let path = ForwardPath::trace(
        if native.is_empty() { node.chains(Family::Ip, "filter")? } else { &native },
        Family::Ip,
    );
    let mut bridges = node.container_bridges()?;
    let is_known = !bridges.is_empty();
    bridges.retain(|bridge| !path.admits(bridge));
    let is_trusted = if is_known { bridges.is_empty() } else { path.admits_containers() };
    let finding = match is_trusted {
        true => finding.note("Containers' traffic is trusted already."),
        false => finding
            .note("Trust the containers, now and for good, without a reload:")
            .run(trust(bridges, POD_RANGE)),
    };
    Ok(finding.note("To restore rules after each reload: iptables-shim watch -- COMMAND. Or: systemctl disable --now firewalld"))
}

/// The commands that trust these interfaces or, if there are none, the address range.
pub fn trust<'a>(interfaces: impl IntoIterator<Item = &'a [u8]>, range: &str) -> Vec<String> {
    let mut changes: Vec<_> =
        interfaces.into_iter().map(|name| format!("--change-interface={}", quote(name))).collect();
    if changes.is_empty() {
        changes.push(format!("--add-source={range}"));
    }
    let both = |change| {
        ["", " --permanent"].map(|when| format!("firewall-cmd{when} --zone=trusted {change}"))
    };
    changes.iter().flat_map(both).collect()
}
