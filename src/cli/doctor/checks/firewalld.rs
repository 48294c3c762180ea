//! `firewalld`: it shares the node with Kubernetes or Docker.

use super::NO_CONTAINERS;
use crate::cli::doctor::finding::{Finding, quote};
use crate::cli::doctor::forward_path::ForwardPath;
use crate::cli::doctor::node::Node;
use crate::cli::doctor::owners;
use crate::error::Probed;
use crate::markers::Owner;
use crate::tables::Family;

const POD_RANGE: &str = "\"${POD_CIDR:?set POD_CIDR to the pod range}\"";

pub fn check(node: &Node) -> Probed<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.runs(Owner::Docker)? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    if !node.runs(Owner::Firewalld)? && !node.host.nft()?.has_firewalld() {
        return Ok(Finding::ok("firewalld is not running"));
    }
    let whose = if is_kubernetes { "Kubernetes'" } else { "Docker's" };
    let finding = Finding::warn(format!(
        "firewalld shares this node: each reload deletes {whose} chains, and it rejects containers' traffic that no zone trusts"
    ));

    let native = node.firewalld_chains()?;
    let path = ForwardPath::trace(
        if native.is_empty() { node.chains(Family::Ip, "filter")? } else { native },
        Family::Ip,
    );
    let mut bridges = node.container_bridges()?;
    // A plugin without a bridge, such as Calico, is trusted by its addresses.
    let needs_range = is_kubernetes
        && !bridges.iter().any(|name| owners::is_for_pods(name))
        && !path.admits_pods();
    bridges.retain(|bridge| !path.admits(bridge));
    let finding = match bridges.is_empty() && !needs_range {
        true => finding.note("Every container bridge that exists is trusted already."),
        false => finding
            .note("Trust the containers, now and for good, without a reload:")
            .run(trust(&bridges, needs_range.then_some(POD_RANGE))),
    };
    Ok(finding.note("To restore rules after each reload: iptables-shim watch -- COMMAND. Or: systemctl disable --now firewalld"))
}

/// The commands that trust these interfaces and this address range.
pub fn trust(interfaces: &[&[u8]], range: Option<&str>) -> Vec<String> {
    let by_name = interfaces.iter().map(|name| format!("--change-interface={}", quote(name)));
    let changes: Vec<_> =
        by_name.chain(range.map(|range| format!("--add-source={range}"))).collect();
    let both = |change| {
        ["", " --permanent"].map(|when| format!("firewall-cmd{when} --zone=trusted {change}"))
    };
    changes.iter().flat_map(both).collect()
}
