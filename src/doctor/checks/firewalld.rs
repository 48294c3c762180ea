//! `firewalld`: whether a reload of it would delete Kubernetes' rules. What its zones reject is
//! `forward-path`'s to report.

use std::borrow::Cow;

use super::NO_CONTAINERS;
use crate::capture::{own_container, shim};
use crate::doctor::owners::firewalld::{self, NATIVE_TABLE};
use crate::doctor::{Error, Finding, Node, Result};
use crate::model::markers::Owner;

pub fn check(node: &Node) -> Result<Finding> {
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.is_docker()? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    if !node.runs(Owner::Firewalld)? && !shim::has_firewalld_table(node.machine)? {
        return Ok(Finding::ok("firewalld is not running"));
    }

    let is_patched =
        os_release(node)?.as_deref().map(String::from_utf8_lossy).map(is_rhel_9_3_or_later);
    // Docker hears of a reload over D-Bus, and puts its rules back.
    if !is_kubernetes || !reload_flushes(node, is_patched == Some(true))? {
        return Ok(Finding::ok("a reload of firewalld does the containers no lasting harm"));
    }
    let mut summary =
        "firewalld shares this node: each reload deletes Kubernetes' chains".to_owned();
    if is_patched.is_none() && node.native_table(NATIVE_TABLE)?.is_some() {
        summary += " (on RHEL 9.3 and later, only with direct rules)";
    }
    Ok(Finding::warn(summary)
        .note("To restore rules after each reload: iptables-shim watch -- COMMAND.")
        .note("Or move to firewalld 2 on its nftables backend, without direct rules."))
}

/// Since 2.0, firewalld on its nftables backend leaves iptables alone unless it has direct rules. RHEL
/// has patched its 1.x likewise.
fn reload_flushes(node: &Node, is_patched: bool) -> Result<bool> {
    let table = node.native_table(NATIVE_TABLE)?;
    if table.is_some_and(|table| is_patched || firewalld::is_2_or_later(table)) {
        return has_direct_rules(node);
    }
    // kube-proxy's nftables mode keeps its rules in a table of its own, which no reload touches.
    Ok(!node.is_nftables_only()?)
}

fn has_direct_rules(node: &Node) -> Result<bool> {
    let tags = |xml: &[u8]| {
        let xml = String::from_utf8_lossy(xml);
        let found = ["<rule", "<chain", "<passthrough"].into_iter().filter(|tag| xml.contains(tag));
        String::from_iter(found).into()
    };
    let confinement = own_container::confinement(node.machine)?;
    if confinement.is_run_by_an_engine && shim::host_root(node.machine)?.is_none() {
        return Err(Error::HostUnseen("/etc/firewalld"));
    }
    let root = shim::files_root(node.machine)?;
    let found =
        node.machine.file_part_under(&root, "/etc/firewalld/direct.xml", "rule-tags", tags)?;
    Ok(found.is_some_and(|tags| !tags.is_empty()))
}

/// The host's. A container's own says nothing of the host's firewalld.
fn os_release(node: &Node) -> Result<Option<Vec<u8>>> {
    let Some(root) = shim::host_root(node.machine)? else { return Ok(None) };
    if node.machine.resolve(&root, "/etc/os-release")?.is_none() {
        return Ok(None);
    }
    Ok(node.machine.file_part_under(&root, "/etc/os-release", "whole", <[u8]>::to_vec)?)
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
