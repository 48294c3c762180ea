//! `flushed`: rules that a firewall reload has deleted, and that have not come back.

use crate::capture::cni::{self, Attachment, RECORDS};
use crate::doctor::fixes::remedy::restart_docker;
use crate::doctor::fixes::shell::{iptables, quote};
use crate::doctor::networks::{self, Network, NetworkKind};
use crate::doctor::{Finding, Node, Result, words};
use crate::model::{Backend, Family, Table};
use crate::ruleset::{Chain, Effect, Field, Rule, Span};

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
    let found = match (pods(node, attachments.as_deref().unwrap_or_default())?, kube_proxy(node)?) {
        (None, None) => docker(node)?,
        (pods, kube_proxy) => pods.or(kube_proxy),
    };
    if let Some(finding) = found {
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

/// The CNI plugins write a pod's rules once, when it starts. Nothing ever puts them back.
fn pods(node: &Node, attachments: &[Attachment]) -> Result<Option<Finding>> {
    // The comments of the rules in effect, in the plugins' iptables chain or their nftables table.
    let tables = node.all_tables()?;
    let comments = |iptables_chain: &str, native_table: &str| -> Vec<&[u8]> {
        let named = |name: &[u8]| Vec::from_iter(tables.iter().filter(|table| table.name == name));
        let chains = named(b"nat").into_iter().flat_map(|table| table.reached());
        let chains = chains.filter(|chain| chain.name == iptables_chain.as_bytes());
        let native = named(native_table.as_bytes()).into_iter().flat_map(|table| table.rules());
        chains.flat_map(|chain| &chain.rules).chain(native).map(|rule| &*rule.comment).collect()
    };
    let host_ports = comments("CNI-HOSTPORT-DNAT", "cni_hostport");
    let masquerades = comments("POSTROUTING", "cni_plugins_masquerade");

    let interfaces = node.interfaces()?;
    let (mut broken, mut lost) = (Vec::new(), [false; 2]);
    for pod in attachments {
        // Skip records from before a reboot: their interfaces no longer exist.
        let exists = |name: &String| interfaces.iter().any(|one| one.name == name.as_bytes());
        // The plugins may truncate a comment, so match only the first 12 digits of the id.
        let id = &pod.container.as_bytes()[..pod.container.len().min(12)];
        if id.is_empty() || pod.interfaces.is_empty() || !pod.interfaces.iter().all(exists) {
            continue;
        }
        let lacks = |comments: &[&[u8]]| {
            !comments.iter().any(|text| text.windows(id.len()).any(|part| part == id))
        };
        let own =
            [pod.has_host_port && lacks(&host_ports), pod.is_masqueraded && lacks(&masquerades)];
        lost = [lost[0] || own[0], lost[1] || own[1]];
        broken.extend(own.contains(&true).then_some(pod));
    }
    let what = match lost {
        [true, true] => "hostPort and masquerade",
        [true, false] => "hostPort",
        [false, true] => "masquerade",
        [false, false] => return Ok(None),
    };
    let names = broken.iter().map(|pod| pod.pod.as_ref().unwrap_or(&pod.container).as_bytes());
    let names = words::list(names);
    let finding = Finding::fail(format!("a flush has deleted the {what} rules of {names}, and nothing puts those back"))
        .note("Stop each pod's sandbox. kubelet makes a new one, with its rules, and restarts the pod's containers.");
    let backend = node.backend()?;
    Ok(Some(finding.run(broken.iter().flat_map(|pod| restart(pod, backend)))))
}

/// Some releases of the bridge and ptp plugins cannot tear a pod down once its masquerade chain is
/// gone, which would leave it stopped for good. So that chain is first made again, empty. The plugins
/// name it after a hash of the network's name and the sandbox's id.
fn restart(pod: &Attachment, backend: Backend) -> Vec<String> {
    let [network, id] = [&pod.network, &pod.container].map(|text| quote(text.as_bytes()));
    let chain = format!("CNI-$(printf %s {network} {id} | sha512sum | cut -c 1-24)");
    let make = |&family| format!("{} -w -t nat -N \"{chain}\" || true", iptables(family, backend));
    let families = if pod.has_ipv6 { &Family::BOTH[..] } else { &[Family::Ip] };
    let chains = families.iter().filter(|_| pod.is_masqueraded).map(make);
    chains.chain([format!("crictl stopp {id}")]).collect()
}

/// kube-proxy watches only its canary in mangle, so it is slow to notice that nat alone was flushed.
fn kube_proxy(node: &Node) -> Result<Option<Finding>> {
    let has_jump = |table, chain| -> Result<bool> {
        Ok(node.table(Family::Ip, table)?.is_some_and(|table| table.has_jump_to(chain)))
    };
    // Only its iptables mode has both of these in filter.
    let is_running = node.has_chain("mangle", "KUBE-PROXY-CANARY")?
        && node.has_chain("filter", "KUBE-EXTERNAL-SERVICES")?
        && has_jump("filter", "KUBE-FORWARD")?;
    Ok((is_running && !has_jump("nat", "KUBE-SERVICES")?).then(|| {
        Finding::fail("kube-proxy's rules are in filter and gone from nat, so no service answers")
            .note("Restart kube-proxy on this node, which makes it write all of its rules again.")
    }))
}

/// Docker writes its rules when it starts, and after a reload of firewalld's but of no other firewall.
fn docker(node: &Node) -> Result<Option<Finding>> {
    let dockers = node.networks()?.iter().filter(|network| network.kind == NetworkKind::Docker);
    let in_use = Vec::from_iter(dockers.filter(|one| one.size > 0 && one.is_routed(Family::Ip)));
    let daemons = &node.daemons;
    let native = node.native_table("docker-bridges")?;
    if in_use.is_empty() || native.is_some() {
        return Ok(None);
    }
    let tables = node.all_tables()?;
    let is_dockers = |chain: &Chain| chain.name.starts_with(b"DOCKER");
    let is_in_effect = |name: &'static str| {
        let wanted = Some(Table::new(Family::Ip, name));
        let mut own = tables.iter().filter(|table| table.iptables() == wanted);
        own.any(|table| table.reached().any(is_dockers))
    };
    let (lost, outcome) = match (is_in_effect("filter"), is_in_effect("nat")) {
        (true, true) => return Ok(None),
        (false, true) => ("filter rules", "are cut off, or no longer kept apart"),
        // Without a way out, there is nothing to masquerade or to publish to.
        _ if node.uplinks(Family::Ip)?.is_empty() => return Ok(None),
        (true, false) => ("nat rules", "have no masquerade and no published ports"),
        (false, false) => ("rules", "have no isolation and no published ports"),
    };
    if daemons.docker_disables("iptables")? {
        return Ok(None);
    }
    let names = networks::names(&in_use);
    let summary = format!("Docker's {lost} are gone, so containers on {names} {outcome}");
    let finding = Finding::fail(summary);
    if daemons.is_running("dockerd")?
        || tables.iter().flat_map(|table| &table.chains).any(is_dockers)
    {
        return Ok(Some(restart_docker(finding)));
    }
    // Nothing shows that Docker ever wrote a rule, and its command line is out of sight.
    Ok((!operator_masquerades(node, &in_use)?).then(|| {
        restart_docker(finding.note("If dockerd runs with --iptables=false, this is no fault. doctor sees that on the host."))
    }))
}

/// Whether a rule masquerades these networks, by their addresses or by the uplink. A VPN's names others.
fn operator_masquerades(node: &Node, networks: &[&Network]) -> Result<bool> {
    let members = networks.iter().flat_map(|network| &network.members);
    let routes = members.flat_map(|member| member.routes(Family::Ip));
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
