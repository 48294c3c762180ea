//! `firewalld`: whether a reload of it would delete Kubernetes' rules. What its zones reject is
//! `forward-path`'s to report.

use std::borrow::Cow;

use super::NO_CONTAINERS;
use crate::doctor::{Finding, Node, Result};
use crate::exec::host_root;
use crate::model::markers::Owner;

pub fn check(node: &Node) -> Result<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.is_docker()? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    if !node.runs(Owner::Firewalld)? && !node.host.nft()?.has_firewalld() {
        return Ok(Finding::ok("firewalld is not running"));
    }

    // The host's. A container's own says nothing of the host's firewalld.
    let os_release = node.host.root()?.and_then(|root| host_root::read(root, "/etc/os-release"));
    let is_patched = os_release.as_deref().map(String::from_utf8_lossy).map(is_rhel_9_3_or_later);
    // Docker hears of a reload over D-Bus, and puts its rules back.
    if !is_kubernetes || !reload_flushes(node, is_patched == Some(true))? {
        return Ok(Finding::ok("a reload of firewalld does the containers no lasting harm"));
    }
    let mut summary =
        "firewalld shares this node: each reload deletes Kubernetes' chains".to_owned();
    if is_patched.is_none() && node.native_table("firewalld")?.is_some() {
        summary += " (on RHEL 9.3 and later, only with direct rules)";
    }
    Ok(Finding::warn(summary)
        .note("To restore rules after each reload: iptables-shim watch -- COMMAND.")
        .note("Or move to firewalld 2 on its nftables backend, without direct rules."))
}

/// Since 2.0, firewalld on its nftables backend leaves iptables alone unless it has direct rules. That
/// release is also the first to have a chain `filter_FORWARD_POLICIES`. RHEL has patched its 1.x likewise.
fn reload_flushes(node: &Node, is_patched: bool) -> Result<bool> {
    let table = node.native_table("firewalld")?;
    if table.is_some_and(|table| is_patched || table.chain("filter_FORWARD_POLICIES").is_some()) {
        let rules = host_root::read(node.files_root()?, "/etc/firewalld/direct.xml");
        let rules = String::from_utf8_lossy(rules.as_deref().unwrap_or_default());
        return Ok(["<rule", "<chain", "<passthrough"].iter().any(|tag| rules.contains(tag)));
    }
    // kube-proxy's nftables mode keeps its rules in a table of its own, which no reload touches.
    Ok(!node.is_nftables_only()?)
}

/// This covers RHEL's rebuilds, and CentOS Stream, which has no minor version. RHEL 10 has firewalld 2.
fn is_rhel_9_3_or_later(os_release: Cow<str>) -> bool {
    let field = |name| {
        let value = os_release.lines().find_map(|line| line.strip_prefix(name));
        value.unwrap_or_default().trim_matches(['"', '\''])
    };
    field("PLATFORM_ID=") == "platform:el9"
        && !["9.0", "9.1", "9.2"].contains(&field("VERSION_ID="))
}
