//! `flushed`: rules that a firewall reload has deleted, and that have not come back.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::capture::cni::{self, Attachment, RECORDS};
use crate::doctor::networks::{self, Network, NetworkKind};
use crate::doctor::owners::docker::ports::Losses;
use crate::doctor::owners::kube_proxy::{self, Loss};
use crate::doctor::owners::{cni_plugins, docker};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::{Backend, Family, Table};
use crate::ruleset::{Effect, Field, Rule, Span, family_of};
use crate::walk::{self, Connection, HostChange, TCP, Walker};

/// The plugins may truncate a comment, so only this much of a sandbox's id is looked for in one.
const ID_DIGITS: usize = 12;

pub fn check(node: &Node) -> Result<Finding> {
    let has_kubelet = node.has_kubelet_chains()?;
    if !has_kubelet && node.kubelet_was_in()?.is_some() {
        return Ok(Finding::fail(
            "kubelet's chains were here and are gone, as after a firewall reload; kubelet's and kube-proxy's come back \
             by themselves in about a minute, but CNI hostPort rules stay lost until their pods are recreated",
        )
        .note("If this is no longer a Kubernetes node, run `iptables-shim forget`.")
        .note("Otherwise run doctor again when they are back, to learn which pods have lost their rules."));
    }
    let attachments = cni::attachments(node.machine)?;
    let pods = lost_by_pods(node, attachments.as_deref().unwrap_or_default())?;
    let losses = [pods, lost_by_kube_proxy(node)?, lost_by_docker(node)?];
    if let Some(finding) = Finding::merge(losses.into_iter().flatten().collect()) {
        node.require_whole(Backend::Legacy)?;
        return Ok(finding);
    }
    let unchecked = format!("the pods' own rules cannot be checked without the host's {RECORDS}");
    Ok(match (has_kubelet, attachments) {
        (true, Some(_)) => Finding::ok("kubelet's chains and the pods' rules are in place"),
        (true, None) => Finding::ok(format!("kubelet's chains are in place; {unchecked}")),
        _ if node.runs_docker()? => Finding::ok("no sign that Docker's rules were flushed"),
        _ => Finding::skip("no iptables call through the shim has seen kubelet's chains here"),
    })
}

fn lost_by_pods(node: &Node, attachments: &[Attachment]) -> Result<Option<Finding>> {
    let tables = node.all_tables()?;
    let host_ports = cni_plugins::host_port_comments(&tables);
    let masquerades = cni_plugins::masquerade_comments(&tables);
    let lacks_host_port = |pod: &Attachment| pod.has_host_port && !is_named_in(&host_ports, pod);
    let walker = node.walker()?.with(&[HostChange::Forwarding]);
    let lacks_masquerade = |pod: &Attachment| {
        pod.is_masqueraded && !is_named_in(&masquerades, pod) && !has_other_masquerade(&walker, pod)
    };

    // The interfaces of a record from before a reboot no longer exist.
    let topology = node.topology()?;
    let is_running = |pod: &&Attachment| {
        let exists = |name: &String| topology.named(name.as_bytes()).is_some();
        !pod.container.is_empty() && !pod.interfaces.is_empty() && pod.interfaces.iter().all(exists)
    };
    let running = attachments.iter().filter(is_running);
    let losses =
        Vec::from_iter(running.map(|pod| (pod, lacks_host_port(pod), lacks_masquerade(pod))));
    let broken = losses.iter().filter(|(_, port, masquerade)| *port || *masquerade);
    let broken = Vec::from_iter(broken.map(|&(pod, ..)| pod));
    let any_lacks_port = losses.iter().any(|&(_, port, _)| port);
    let what = match (any_lacks_port, losses.iter().any(|&(.., masquerade)| masquerade)) {
        (true, true) => "hostPort and masquerade",
        (true, false) => "hostPort",
        (false, true) => "masquerade",
        (false, false) => return Ok(None),
    };
    let names = broken.iter().map(|pod| pod.pod.as_ref().unwrap_or(&pod.container).as_bytes());
    let names = words::list(names);
    let backend = node.backend()?;
    let finding = Finding::fail(format!("a flush has deleted the {what} rules of {names}, and nothing puts those back"))
        .note("Stop each pod's sandbox. kubelet makes a new one, with its rules, and restarts the pod's containers.")
        .run(broken.iter().flat_map(|pod| cni_plugins::recreate(pod, backend)));
    Ok(Some(finding))
}

/// Whether some rule, such as ip-masq-agent's, masquerades the pod's way to the internet all the same.
fn has_other_masquerade(walker: &Walker, pod: &Attachment) -> bool {
    let links = pod.interfaces.iter().filter_map(|name| walker.topology.named(name.as_bytes()));
    let mut addresses = links.flat_map(|link| &link.peer_addresses).peekable();
    let is_masqueraded = |&address: &IpAddr| {
        let connection = Connection::new(TCP, address, walk::outside(family_of(address)), 443);
        walker.walk(&connection).rule_with(Effect::Snat).is_some()
    };
    addresses.peek().is_some() && addresses.all(is_masqueraded)
}

fn is_named_in(comments: &[&[u8]], pod: &Attachment) -> bool {
    let id = &pod.container.as_bytes()[..pod.container.len().min(ID_DIGITS)];
    comments.iter().any(|text| text.windows(id.len()).any(|part| part == id))
}

fn lost_by_kube_proxy(node: &Node) -> Result<Option<Finding>> {
    let summary = match kube_proxy::loss(node)? {
        None if kube_proxy::has_stopped(node)? => {
            let summary =
                "kubelet runs and kube-proxy does not, so its rules no longer follow the services";
            let remedy =
                "Start it again. If another program has replaced it, run `kube-proxy --cleanup`.";
            return Ok(Some(Finding::warn(summary).note(remedy)));
        }
        None => return Ok(None),
        Some(Loss::Everything) => "kube-proxy runs and has no rules for services, so none answers",
        Some(Loss::Nat) => {
            "kube-proxy's rules are in filter and gone from nat, so no service answers"
        }
        Some(Loss::Jumps(chains)) => &format!(
            "kube-proxy's rules that lead to {chains} are gone, so those services do not answer"
        ),
        Some(Loss::Masquerade) => {
            "kube-proxy's masquerade is gone from nat, so node ports and a pod's way to itself get no replies"
        }
    };
    Ok(Some(Finding::fail(summary).with(kube_proxy::restart())))
}

fn lost_by_docker(node: &Node) -> Result<Option<Finding>> {
    let dockers = node.networks()?.iter().filter(|network| network.kind == NetworkKind::Docker);
    let in_use = Vec::from_iter(dockers.filter(|one| one.size > 0 && one.is_routed(Family::Ip)));
    let has_native =
        docker::native_table(node)?.is_some_and(|table| table.rules().next().is_some());
    if in_use.is_empty() {
        return Ok(None);
    } else if has_native {
        return lost_ports(node);
    }
    let tables = node.all_tables()?;
    let is_in_effect = |name: &'static str| {
        let wanted = Some(Table::new(Family::Ip, name));
        let mut own = tables.iter().filter(|table| table.iptables() == wanted);
        own.any(|table| table.reached().any(|chain| docker::OWNER.owns(chain)))
    };
    let (lost, outcome) = match (is_in_effect("filter"), is_in_effect("nat")) {
        (true, true) => return lost_ports(node),
        (false, true) => ("filter rules", "are cut off, or no longer kept apart"),
        // Without a way out, there is nothing to masquerade or to publish to.
        _ if node.uplinks(Family::Ip)?.is_empty() => return Ok(None),
        (true, false) if is_masqueraded(node, &in_use)? => {
            ("nat rules for ports", "have no published ports")
        }
        (true, false) => ("nat rules", "have no masquerade and no published ports"),
        (false, false) => ("rules", "have no isolation and no published ports"),
    };
    if !docker::writes_rules(node)? {
        return Ok(None);
    }
    let names = networks::names(&in_use);
    let finding =
        Finding::fail(format!("Docker's {lost} are gone, so containers on {names} {outcome}"));
    let has_written = tables.iter().any(|table| docker::OWNER.has_chains_in(table));
    if has_written || node.daemons.is_running(docker::PROCESS)? {
        return Ok(Some(finding.with(docker::restart())));
    }
    // Nothing shows that Docker ever wrote a rule, and its command line is out of sight.
    let doubt =
        "If dockerd runs with --iptables=false, this is no fault. doctor sees that on the host.";
    Ok((!is_masqueraded(node, &in_use)?).then(|| finding.note(doubt).with(docker::restart())))
}

fn lost_ports(node: &Node) -> Result<Option<Finding>> {
    let Losses { untranslated, misled } = docker::ports::losses(node)?;
    if let Some((port, server)) = misled.first() {
        let number = port.on_host.port();
        let names = words::list(BTreeSet::from_iter(
            misled.iter().map(|(port, _)| port.container.as_bytes()),
        ));
        let summary = format!(
            "Docker's nat rules for {names} are out of date, as after saved rules were restored: the port {number} leads to {server}"
        );
        return Ok(Some(Finding::fail(summary).with(docker::restart())));
    }
    let ports = words::some_of(untranslated);
    // Docker's proxy may still serve them.
    Ok((!ports.is_empty()).then(|| {
        Finding::warn(format!(
            "Docker's nat rule that publishes {ports} is gone, so that is reached only through docker-proxy and INPUT, if at all"
        ))
        .note("Restart the container with that address, which makes Docker write its rules again.")
    }))
}

/// Whether a rule masquerades these networks, by their addresses or by the uplink. A VPN's names others.
fn is_masqueraded(node: &Node, networks: &[&Network]) -> Result<bool> {
    let links = networks.iter().flat_map(|network| &network.links);
    let routes = links.flat_map(|link| link.routes(Family::Ip));
    let is_theirs = |span: &Span| routes.clone().any(|route| route.destination.overlaps(*span));
    let uplinks = node.uplinks(Family::Ip)?;
    let is_uplink = |span: &Span| uplinks.iter().any(|uplink| uplink.name == span.to_pattern());
    let covers = |rule: &Rule| match rule.asks(Field::Source) {
        [] => rule.asks(Field::Output).iter().any(is_uplink),
        sources => sources.iter().any(is_theirs),
    };
    let mut rules = node.all_tables()?.into_iter().flat_map(|table| table.rules());
    Ok(rules.any(|rule| rule.effect() == Effect::Snat && covers(rule)))
}
