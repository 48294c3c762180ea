//! `bridge-netfilter`: replies between pods on one bridge must pass through iptables, or a service's
//! address is not put back in them.

use super::NOT_KUBERNETES;
use crate::doctor::commands::{quote, set_sysctl};
use crate::doctor::networks::Kind;
use crate::doctor::snapshot::Interface;
use crate::doctor::walk::Change;
use crate::doctor::{Finding, Node, Result, Status, bridge_sysctl, connections, words};
use crate::model::Family;

pub fn check(node: &Node) -> Result<Finding> {
    if !node.is_kubernetes()? {
        return Ok(Finding::skip(NOT_KUBERNETES));
    }
    let networks = node.networks()?;
    let with_pods =
        networks.iter().filter(|network| network.kind == Kind::Pods && network.size > 0);
    let bridges: Vec<_> = with_pods.clone().filter_map(|network| network.bridge()).collect();
    let is_preflight = node.role.is_some() && with_pods.count() == 0;
    if bridges.is_empty() && !is_preflight {
        return Ok(Finding::skip("no bridge has pods"));
    }
    let names = if is_preflight {
        "a bridge".into()
    } else {
        words::list(bridges.iter().map(|bridge| &*bridge.name))
    };

    // The sysctls exist exactly when br_netfilter is loaded or built in.
    let (mut off, mut is_loaded) = (Vec::new(), true);
    for &family in node.families()? {
        let value = node.sysctl(&bridge_sysctl(family))?;
        let has_own_switch =
            !is_preflight && bridges.iter().all(|bridge| bridge.calls_iptables(family));
        is_loaded &= value.is_some();
        off.extend((!value.is_some_and(|value| value != 0 || has_own_switch)).then_some(family));
    }
    if off.is_empty() {
        return Ok(Finding::ok(format!("traffic on {names} passes through iptables")));
    }
    let sysctls: Vec<_> = off.iter().map(|&family| bridge_sysctl(family)).collect();
    let cause = if is_loaded {
        format!("{} is 0", sysctls.join(" and "))
    } else {
        "br_netfilter is not loaded".into()
    };
    let mut finding = Finding::new(
        // Many network plugins use no bridge.
        if is_preflight { Status::Warn } else { Status::Fail },
        format!("{cause}, so pods on {names} cannot reach each other through a service"),
    );

    // Traffic between the pods flows past every firewall today, and is about to meet them.
    let harm = connections::broken_by(node, &[Change::BridgeNetfilter])?;
    if let Some(harm) = &harm {
        finding = finding.note(format!("With it on, {harm}. Have the firewall admit those first."));
    }
    let mut commands = Vec::new();

    // The sysctls act on every bridge, and would put virtual machines behind the FORWARD chain.
    let interfaces = node.interfaces()?;
    let is_bystander = |one: &&Interface| {
        // A bridge for virtual machines has no ports while they are stopped.
        let is_for_containers = networks
            .iter()
            .filter_map(|network| network.bridge())
            .any(|own| own.index == one.index);
        one.is_bridge()
            && (!is_for_containers || interfaces.iter().any(|port| port.master == Some(one.index)))
            && bridges.iter().all(|bridge| bridge.index != one.index)
    };
    let bystanders: Vec<_> = interfaces.iter().filter(is_bystander).map(|one| &*one.name).collect();
    if bystanders.is_empty() {
        commands.extend((!is_loaded).then(|| "modprobe br_netfilter".into()));
        if !is_loaded || node.host.modules().is_loaded("br_netfilter")? {
            commands.push("echo br_netfilter > /etc/modules-load.d/br_netfilter.conf".into());
        }
        commands.extend(sysctls.iter().flat_map(|sysctl| set_sysctl(sysctl, 1)));
        return Ok(finding.run_if(harm.is_none(), commands));
    }
    finding = finding
        .note(format!(
            "The sysctl would also filter {}, so use the pods' bridge's own switch.",
            words::list(bystanders)
        ))
        .note("That lasts as long as the bridge does, so repeat it at boot.");
    if !is_loaded && !is_preflight {
        // Loading the module turns all three on.
        let all_off =
            ["ip", "ip6", "arp"].map(|name| format!("net.bridge.bridge-nf-call-{name}tables=0"));
        commands.push(format!("modprobe br_netfilter && sysctl -w {}", all_off.join(" ")));
    }
    for bridge in bridges {
        let set = |family: &Family| {
            format!(
                "ip link set {} type bridge nf_call_{}tables 1",
                quote(&bridge.name),
                family.name()
            )
        };
        commands.extend(off.iter().map(set));
    }
    Ok(finding.run_if(harm.is_none(), commands))
}
