//! `firewalld`: whether a reload of it would delete Kubernetes' rules. What its zones reject is
//! `forward-path`'s to report.

use std::path::Path;

use super::NO_CONTAINERS;
use crate::doctor::finding::Finding;
use crate::doctor::node::Node;
use crate::exec::host_root;
use crate::model::backend::Backend;
use crate::model::markers::Owner;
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

    // Docker hears of a reload over D-Bus, and puts its rules back.
    if !is_kubernetes || !reload_flushes(node)? {
        return Ok(Finding::ok("a reload of firewalld does the containers no lasting harm"));
    }
    Ok(Finding::warn("firewalld shares this node: each reload deletes Kubernetes' chains")
        .note("To restore rules after each reload: iptables-shim watch -- COMMAND.")
        .note("Or move to firewalld 2 on its nftables backend, without direct rules."))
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
