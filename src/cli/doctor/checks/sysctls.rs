//! `bridge-netfilter` and `forwarding`: the switches that Kubernetes' rules depend on.

use super::NOT_KUBERNETES;
use crate::cli::doctor::finding::{Finding, switch_on};
use crate::cli::doctor::node::Node;
use crate::error::Probed;
use crate::tables::Family;

pub fn bridge_netfilter(node: &Node) -> Probed<Finding> {
    if !node.is_kubernetes()? {
        return Ok(Finding::skip(NOT_KUBERNETES));
    }
    let interfaces = node.interfaces()?;
    let has_ports = |index| interfaces.iter().any(|port| port.master == Some(index));
    let bridges: Vec<_> =
        interfaces.iter().filter(|bridge| bridge.is_bridge() && has_ports(bridge.index)).collect();
    if bridges.is_empty() {
        return Ok(Finding::skip("no bridge has ports"));
    }
    let names = super::list(bridges.iter().map(|bridge| &*bridge.name));

    // The sysctls exist exactly when br_netfilter is loaded or built in.
    let (mut off, mut is_loaded) = (Vec::new(), true);
    for &family in node.families()? {
        let sysctl = format!("net.bridge.bridge-nf-call-{}tables", family.name());
        match node.sysctl(&sysctl)? {
            Some(on) if on || bridges.iter().all(|bridge| bridge.calls_iptables(family)) => {
                continue;
            }
            Some(_) => {}
            None => is_loaded = false,
        }
        off.push(sysctl);
    }
    if off.is_empty() {
        return Ok(Finding::ok(format!("traffic on {names} passes through iptables")));
    }
    let cause = if is_loaded {
        format!("{} is 0", off.join(" and "))
    } else {
        "br_netfilter is not loaded".into()
    };
    let mut finding = Finding::fail(format!(
        "{cause}, so pods on {names} cannot reach each other through a service"
    ));
    if !is_loaded {
        finding = finding.run(["modprobe br_netfilter".into()]);
    }
    if !is_loaded || node.host.modules().is_loaded("br_netfilter")? {
        finding = finding.run(["echo br_netfilter > /etc/modules-load.d/br_netfilter.conf".into()]);
    }
    Ok(finding.run(off.iter().flat_map(|sysctl| switch_on(sysctl))))
}

pub fn forwarding_sysctl(family: Family) -> &'static str {
    match family {
        Family::Ip => "net.ipv4.ip_forward",
        Family::Ip6 => "net.ipv6.conf.all.forwarding",
    }
}

pub fn forwarding(node: &Node) -> Probed<Finding> {
    if !node.is_kubernetes()? {
        return Ok(Finding::skip(NOT_KUBERNETES));
    }
    let needed: Vec<_> = node.families()?.iter().map(|&family| forwarding_sysctl(family)).collect();
    let mut off = Vec::new();
    for &sysctl in &needed {
        if node.sysctl(sysctl)? == Some(false) {
            off.push(sysctl);
        }
    }
    if off.is_empty() {
        return Ok(Finding::ok(format!("{} is 1", needed.join(" and "))));
    }
    let mut finding = Finding::fail(format!(
        "{} is 0, so pods' traffic cannot leave or enter the node",
        off.join(" and ")
    ));
    if off.contains(&forwarding_sysctl(Family::Ip6)) {
        finding =
            finding.note("An uplink that relies on router advertisements needs accept_ra=2 first.");
    }
    Ok(finding.run(off.into_iter().flat_map(switch_on)))
}
