//! `bridge-netfilter`: replies between pods on one bridge must pass through iptables, or a service's
//! address is not put back in them.

use super::NOT_KUBERNETES;
use super::kernel::packages;
use crate::capture::kernel::{self, Inventory};
use crate::doctor::fixes::shell::{quote, set_sysctl};
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::{Finding, Fix, Node, Result, connections, words};
use crate::ruleset::{Interface, bridge_sysctl};
use crate::walk::HostChange;

pub fn check(node: &Node) -> Result<Finding> {
    if !node.is_kubernetes()? {
        return Ok(Finding::skip(NOT_KUBERNETES));
    }
    let networks = node.networks()?;
    let has_pods = |network: &&Network| network.kind == NetworkKind::Pods && network.size > 0;
    let bridges = Vec::from_iter(networks.iter().filter(has_pods).filter_map(Network::bridge));
    let is_preflight = node.role.is_some() && !networks.iter().any(|one| has_pods(&one));
    if bridges.is_empty() && !is_preflight {
        return Ok(Finding::skip("no bridge has pods"));
    }
    let names = if is_preflight { "a bridge".into() } else { words::some_of(&bridges) };

    // The sysctls exist exactly when br_netfilter is loaded or built in.
    let mut off = Vec::new();
    let mut is_loaded = true;
    for &family in node.families()? {
        let value = node.sysctl(&bridge_sysctl(family))?;
        let has_own_switch = bridges.iter().all(|bridge| bridge.calls_iptables[family as usize]);
        let is_on = value.is_some_and(|value| value != 0 || has_own_switch && !is_preflight);
        is_loaded &= value.is_some();
        off.extend((!is_on).then_some(family));
    }
    if off.is_empty() {
        return Ok(Finding::ok(format!("traffic on {names} passes through iptables")));
    }
    let sysctls: Vec<_> = off.iter().map(|&family| bridge_sysctl(family)).collect();
    let cause = match is_loaded {
        true => format!("{} is 0", sysctls.join(" and ")),
        false => "br_netfilter is not loaded".into(),
    };
    let summary = format!("{cause}, so pods on {names} cannot reach each other through a service");
    // Many network plugins use no bridge.
    let mut finding = Finding::problem(!is_preflight, summary);

    // Traffic between the pods flows past every firewall today, and is about to meet them.
    let harm = connections::broken_by(node, &[HostChange::BridgeNetfilter])?;
    if let Some(harm) = &harm {
        finding = finding.note(format!("With it on, {harm}. Have the firewall admit those first."));
    }
    if !is_loaded {
        finding = finding.with(where_to_get_it(node)?);
    }
    let mut commands = Vec::new();

    // The sysctls act on every bridge, and would put virtual machines behind the FORWARD chain.
    // A bridge for those has no ports while they are stopped.
    let is_bystander = |one: &&Interface| {
        let is_spared = |network: &Network| network.size == 0 || network.kind == NetworkKind::Pods;
        one.is_bridge() && !networks.iter().any(|its| its.has(one.index) && is_spared(its))
    };
    let bystanders = words::some_of(node.interfaces()?.iter().filter(is_bystander));
    if bystanders.is_empty() {
        commands.extend((!is_loaded).then(|| "modprobe br_netfilter".into()));
        if !is_loaded || kernel::is_loaded(node.machine, "br_netfilter")? {
            commands.push("echo br_netfilter > /etc/modules-load.d/br_netfilter.conf".into());
        }
        commands.extend(sysctls.iter().flat_map(|sysctl| set_sysctl(sysctl, 1)));
        return Ok(finding.run_if(harm.is_none(), commands));
    }
    finding = finding
        .note(format!(
            "The sysctl would also filter {bystanders}, so use the pods' bridge's own switch."
        ))
        .note("That lasts as long as the bridge does, so repeat it at boot.");
    if !is_loaded && !is_preflight {
        // Loading the module turns all three on.
        let all = ["ip", "ip6", "arp"].map(|ip| format!("net.bridge.bridge-nf-call-{ip}tables=0"));
        commands.push(format!("modprobe br_netfilter && sysctl -w {}", all.join(" ")));
    }
    for bridge in bridges.iter().map(|bridge| quote(&bridge.name)) {
        let set = |ip| format!("ip link set {bridge} type bridge nf_call_{ip}tables 1");
        commands.extend(off.iter().map(|family| set(family.name())));
    }
    Ok(finding.run_if(harm.is_none(), commands))
}

/// Nothing, if the module is installed or that cannot be told.
fn where_to_get_it(node: &Node) -> Result<Fix> {
    let inventory = Inventory::new(node.machine)?;
    Ok(if inventory.is_configured("CONFIG_BRIDGE_NETFILTER")? == Some(false) {
        Fix::new()
            .note("This kernel was built without CONFIG_BRIDGE_NETFILTER. It takes another kernel.")
    } else if inventory.is_installed("br_netfilter")? == Some(false) {
        packages(&inventory.release)
    } else {
        Fix::new()
    })
}
