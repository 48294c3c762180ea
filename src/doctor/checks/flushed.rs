//! `flushed`: rules that a firewall reload has deleted, and that have not come back.

use std::path::Path;

use crate::doctor::commands::{iptables, quote};
use crate::doctor::finding::{Finding, Status};
use crate::doctor::networks::Kind;
use crate::doctor::node::Node;
use crate::doctor::remedy::restart_docker;
use crate::doctor::snapshot::cni;
use crate::doctor::snapshot::cni::Attachment;
use crate::doctor::snapshot::ruleset::{ChainKind, Effect};
use crate::doctor::{networks, words};
use crate::exec::host_root;
use crate::model::backend::Backend;
use crate::model::tables::Family;
use crate::netfilter::Probed;
use crate::os::files;

pub fn check(node: &Node) -> Probed<Finding> {
    let has_kubelet = node.has_kubelet_chains()?;
    if !has_kubelet && node.cached_kubelet()?.is_some() {
        return Ok(Finding::fail(
            "kubelet's chains were here and are gone, as after a firewall reload; kubelet's and kube-proxy's come back \
             by themselves in about a minute, but CNI hostPort rules stay lost until their pods are recreated",
        )
        .note("If this is no longer a Kubernetes node, run `iptables-shim forget`.")
        .note("Otherwise ask again when they are back, to learn which pods have lost their rules."));
    }
    let attachments = cni::attachments(node.files_root()?)?;
    let found = match (pods(node, attachments.as_deref().unwrap_or_default())?, kube_proxy(node)?) {
        (None, None) => docker(node)?,
        (pods, kube_proxy) => pods.or(kube_proxy),
    };
    if let Some(finding) = found {
        node.require_whole(Backend::Legacy)?;
        return Ok(finding);
    }
    Ok(match (has_kubelet, attachments) {
        (true, Some(_)) => Finding::ok("kubelet's chains and the pods' rules are in place"),
        (true, None) => Finding::ok(format!(
            "kubelet's chains are in place; the pods' own rules cannot be checked without the host's {}",
            cni::RECORDS
        )),
        (false, _) if node.runs_docker()? => {
            Finding::ok("no sign that Docker's rules were flushed")
        }
        (false, _) => {
            Finding::skip("no iptables call through the shim has seen kubelet's chains here")
        }
    })
}

/// The CNI plugins write a pod's rules once, when it starts. Nothing ever puts them back.
fn pods(node: &Node, attachments: &[Attachment]) -> Probed<Option<Finding>> {
    // The comments of the rules in effect, in the plugins' iptables chain or their nftables table.
    let comments = |iptables_chain: &str, native_table: &str| -> Probed<Vec<&[u8]>> {
        let mut all = Vec::new();
        for table in node
            .all_tables()?
            .into_iter()
            .filter(|table| table.name == b"nat" || table.name == native_table.as_bytes())
        {
            let is_reached = table.reached_from(ChainKind::BuiltIn);
            for (chain, is_reached) in table.chains.iter().zip(is_reached) {
                if table.name != b"nat" || is_reached && chain.name == iptables_chain.as_bytes() {
                    all.extend(chain.rules.iter().map(|rule| &*rule.comment));
                }
            }
        }
        Ok(all)
    };
    let host_ports = comments("CNI-HOSTPORT-DNAT", "cni_hostport")?;
    let masquerades = comments("POSTROUTING", "cni_plugins_masquerade")?;

    let interfaces = node.interfaces()?;
    let (mut broken, mut lost) = (Vec::new(), [false; 2]);
    for pod in attachments {
        // Records outlive a reboot, and the pods' interfaces do not.
        let exists = |name: &String| interfaces.iter().any(|one| one.name == name.as_bytes());
        // A comment may be cut short, and 12 digits of an id are as good as all.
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
    let names =
        words::list(broken.iter().map(|pod| pod.pod.as_ref().unwrap_or(&pod.container).as_bytes()));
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
    let mut commands = Vec::new();
    for family in Family::BOTH
        .into_iter()
        .filter(|&family| pod.is_masqueraded && (family == Family::Ip || pod.has_ipv6))
    {
        commands.push(format!(
            "{} -w -t nat -N \"CNI-$(printf %s {network} {id} | sha512sum | cut -c 1-24)\" || true",
            iptables(family, backend)
        ));
    }
    commands.push(format!("crictl stopp {id}"));
    commands
}

/// kube-proxy watches only its canary in mangle, so it is slow to notice that nat alone was flushed.
fn kube_proxy(node: &Node) -> Probed<Option<Finding>> {
    let has_jump = |table, chain| -> Probed<bool> {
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
fn docker(node: &Node) -> Probed<Option<Finding>> {
    let in_use =
        node.networks()?.iter().filter(|network| network.kind == Kind::Docker && network.size > 0);
    let in_use: Vec<_> = in_use.filter(|network| !network.routed(Family::Ip).is_empty()).collect();
    let tables = node.all_tables()?;
    let has_chain = |name: &str| {
        tables.iter().any(|table| table.name == name.as_bytes() && table.chain("DOCKER").is_some())
    };
    let has_nat = tables.iter().any(|table| {
        table.name == b"docker-bridges"
            || table.name == b"nat" && table.has_jump_to("DOCKER")
            // With no chain of Docker's at all, the operator may be doing its work.
            || !has_chain("nat") && table.rules().any(|rule| rule.effect == Effect::Snat)
    });
    if in_use.is_empty()
        || node.uplinks(Family::Ip)?.is_empty()
        || is_switched_off(node, "iptables")?
    {
        return Ok(None);
    }
    if has_nat {
        let has_snat =
            tables.iter().flat_map(|table| table.rules()).any(|rule| rule.effect == Effect::Snat);
        if has_snat || is_switched_off(node, "ip-masq")? {
            return Ok(None);
        }
        return Ok(Some(restart_docker(Finding::warn(format!(
            "no rule masquerades, so containers on {} get replies only from hosts that have a route to them",
            networks::names(&in_use)
        )))));
    }
    // With its chains in filter alone, nat may be missing from the kernel instead.
    let status = if has_chain("nat") || !has_chain("filter") { Status::Fail } else { Status::Warn };
    let summary = format!(
        "Docker's nat rules are gone, so containers on {} have no masquerade and no published ports",
        networks::names(&in_use)
    );
    Ok(Some(restart_docker(Finding::new(status, summary))))
}

fn is_switched_off(node: &Node, setting: &str) -> Probed<bool> {
    let path = host_root::resolve(node.files_root()?, Path::new("/etc/docker/daemon.json"))?;
    let text = path.and_then(|path| files::read(path).ok().flatten()).unwrap_or_default();
    Ok(serde_json::from_slice::<serde_json::Value>(&text)
        .is_ok_and(|settings| settings[setting] == false))
}
