//! `stale-hint` and `flushed`: the state of kubelet's chains.

use super::NOT_KUBERNETES;
use crate::backend::Backend;
use crate::cli::doctor::finding::{Finding, backup, iptables};
use crate::cli::doctor::node::Node;
use crate::error::Probed;
use crate::markers;
use crate::tables::Family;

pub fn stale_hint(node: &Node) -> Probed<Finding> {
    let backend = node.backend()?;
    let stale = backend.other();
    let holder = match (node.kubelet_chains(backend)?, node.kubelet_chains(stale)?) {
        (0, 0) if !node.remembers_kubelet()? => return Ok(Finding::skip(NOT_KUBERNETES)),
        (0, 0) => return Ok(Finding::skip("kubelet's chains are gone")),
        (_, 0) => Some(backend),
        (0, _) => Some(stale),
        _ => None,
    };
    if let Some(holder) = holder {
        node.require_whole(holder.other())?;
        if node.kubelet_was_in()? == Some(holder.other()) {
            return Ok(moved(holder));
        }
        return Ok(Finding::ok(format!("kubelet's chains are in {holder} only")));
    }
    let finding = Finding::warn(format!(
        "kubelet's chains are in both backends, so wrappers on this node may disagree; the shim uses {backend}"
    ));
    let remove = |finding: Finding, stale: Backend| -> Probed<Finding> {
        let sightings = node.host.sightings(stale, markers::KUBELET)?;
        Ok(Family::BOTH.into_iter().fold(finding, |finding, family| {
            let own = sightings.iter().filter(|seen| seen.family == family);
            let command = iptables(family, stale);
            finding.run_after(
                backup(family, stale),
                own.map(|seen| format!("{command} -w -t mangle -X {}", seen.marker.chain)),
            )
        }))
    };
    if !node.decision.clone()?.is_guess() {
        return remove(
            finding.note(format!("Check that kubelet uses {backend}. Then, on the host:")),
            stale,
        );
    }
    let finding =
        finding.note("Run this on the host, where it asks the iptables that kubelet runs:");
    let finding = remove(
        finding.run(["case $(iptables --version) in *nf_tables*)".into()]),
        Backend::Legacy,
    )?;
    Ok(remove(finding.run([";; *legacy*)".into()]), Backend::Nft)?.run([";; esac".into()]))
}

/// Either the node has changed backend, or a reload has flushed the real chains and left stale ones.
fn moved(holder: Backend) -> Finding {
    let earlier = holder.other();
    Finding::warn(format!(
        "kubelet's chains were in {earlier} and are now in {holder} only, so they may be stale ones that outlived a flush"
    ))
    .note(format!("If kubelet uses {earlier}, ask again in a minute, when it has put its chains back."))
    .note(format!("If the node has moved to {holder}, run `iptables-shim forget`."))
}

pub fn flushed(node: &Node) -> Probed<Finding> {
    if node.has_kubelet_chains()? {
        return Ok(Finding::ok("kubelet's chains are in place"));
    }
    if !node.remembers_kubelet()? {
        return Ok(Finding::skip(
            "no iptables call through the shim has seen kubelet's chains here",
        ));
    }
    Ok(Finding::fail(
        "kubelet's chains were here and are gone, as after a firewall reload; kubelet's and kube-proxy's come back \
         by themselves in about a minute, but CNI hostPort rules stay lost until their pods are recreated",
    )
    .note("If this is no longer a Kubernetes node, run `iptables-shim forget`.")
    .note("Otherwise list this node's pods, and delete each that has a host port, to have it recreated:")
    .run([
        "kubectl get pods -A --field-selector \"spec.nodeName=${NODE_NAME:-$(hostname)}\" -o \
         'custom-columns=NAMESPACE:.metadata.namespace,POD:.metadata.name,HOST_PORTS:.spec.containers[*].ports[*].hostPort'"
            .into(),
    ]))
}
