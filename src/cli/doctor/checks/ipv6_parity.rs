//! `ipv6-parity`: containers' IPv6 traffic is dropped on the way through, while IPv4 is let pass.

use super::sysctls::forwarding_sysctl;
use super::{NO_CONTAINERS, firewalld};
use crate::cli::doctor::finding::{Finding, iptables, quote};
use crate::cli::doctor::forward_path::ForwardPath;
use crate::cli::doctor::node::Node;
use crate::cli::doctor::owners;
use crate::error::Probed;
use crate::markers::Owner;
use crate::sorted;
use crate::tables::Family;

const POD_RANGE: &str = "\"${POD_CIDR6:?set POD_CIDR6 to the IPv6 pod range}\"";

pub fn check(node: &Node) -> Probed<Finding> {
    if node.sysctl(forwarding_sysctl(Family::Ip6))? != Some(true) {
        return Ok(Finding::skip("IPv6 is not forwarded"));
    }
    let is_kubernetes = node.is_kubernetes()?;
    if !is_kubernetes && !node.runs(Owner::Docker)? {
        return Ok(Finding::skip(NO_CONTAINERS));
    }
    let native = node.firewalld_chains()?;
    let [zones4, zones6] = Family::BOTH.map(|family| ForwardPath::trace(native, family));
    let filter4 = ForwardPath::trace(node.chains(Family::Ip, "filter")?, Family::Ip);
    let filter6 = ForwardPath::trace(node.chains(Family::Ip6, "filter")?, Family::Ip6);

    // What IPv4 lets through: containers' interfaces by name, or the pods by their addresses.
    let openings = || filter4.openings.iter().chain(&zones4.openings);
    let inputs = openings().filter_map(|scope| scope.input);
    let mut interfaces = sorted::distinct(inputs.filter(|name| owners::is_for_containers(name)));
    // Where some of Docker's networks have IPv6, those without it are that way by design.
    let addressed = node.inner_ipv6()?;
    let has_ipv6 = |name: &&[u8]| addressed.iter().any(|known| known == name);
    if interfaces.iter().any(has_ipv6) {
        interfaces.retain(|name| has_ipv6(name) || owners::is_for_pods(name));
    }
    let by_range =
        is_kubernetes && openings().any(|scope| scope.input.is_none() && scope.by_address);
    let mut bridges = node.container_bridges()?;
    bridges.retain(|name| owners::is_for_pods(name));
    // The interfaces to open in a path that needs it. With none known, the pod range must do.
    let lacking = |path: &ForwardPath, lacks_pod_rules: bool| {
        let pods_shut = (by_range || lacks_pod_rules) && !path.admits_pods();
        let named = interfaces.iter().filter(|name| !path.admits(name));
        let shut = sorted::distinct(named.chain(bridges.iter().filter(|_| pods_shut)).copied());
        (path.is_closed() && (pods_shut || !shut.is_empty())).then_some(shut)
    };
    let in_filter = lacking(&filter6, filter4.has_pod_rules && !filter6.has_pod_rules);
    let in_zones = lacking(&zones6, false);

    let (place, shut) = match (&in_filter, &in_zones) {
        (None, None) => return Ok(Finding::ok("forwarded IPv6 is treated like IPv4")),
        (Some(shut), None) => ("dropped in ip6tables' FORWARD chain", shut),
        (None, Some(shut)) => ("rejected by firewalld", shut),
        (Some(shut), Some(_)) => ("dropped in ip6tables' FORWARD chain and by firewalld", shut),
    };
    let source = if shut.is_empty() { "pods".into() } else { super::list(shut.iter().copied()) };
    let mut finding = Finding::warn(format!(
        "IPv6 from {source} is {place}, without the accept rules that IPv4 has"
    ));
    if let Some(shut) = &in_filter {
        // Appended where that works, so that DOCKER-USER and network policies still come first.
        let action = if filter6.has_last_word { "-I" } else { "-A" };
        let add = format!("{} -w {action} FORWARD", iptables(Family::Ip6, node.backend()?));
        finding = accept(finding, &add, shut);
    }
    if let Some(shut) = &in_zones {
        finding = finding.run(firewalld::trust(shut, shut.is_empty().then_some(POD_RANGE)));
    }
    Ok(finding)
}

/// Lets containers' connections out and the replies in, and opens nothing else to the outside.
fn accept(finding: Finding, add: &str, interfaces: &[&[u8]]) -> Finding {
    let mut sides: Vec<_> = interfaces.iter().map(|name| ("-i", "-o", quote(name))).collect();
    if sides.is_empty() {
        sides.push(("-s", "-d", POD_RANGE.into()));
    }
    let commands = sides.into_iter().flat_map(|(from, to, side)| {
        [
            format!("{add} {from} {side} -j ACCEPT"),
            format!("{add} {to} {side} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"),
        ]
    });
    finding.note("These last until a reboot or a reload, so add them to the host's firewall settings too.").run(commands)
}
