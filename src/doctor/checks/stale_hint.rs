//! `stale-hint`: kubelet's chains in a backend that it no longer uses.

use super::NOT_KUBERNETES;
use crate::capture::shim;
use crate::doctor::fixes::shell::{backup, iptables};
use crate::doctor::{Finding, Fix, Node, Result};
use crate::model::{Backend, Family, markers};

pub fn check(node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    let stale = backend.other();
    let holder = match (node.kubelet_chains(backend)?, node.kubelet_chains(stale)?) {
        (0, 0) if !node.is_kubernetes()? => return Ok(Finding::skip(NOT_KUBERNETES)),
        (0, 0) => return Ok(Finding::skip("there are no chains of kubelet's")),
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
    let remove = |finding: Finding, stale: Backend| -> Result<Finding> {
        let sightings = shim::sightings(node.machine, stale, markers::KUBELET)?;
        Ok(Family::BOTH.into_iter().fold(finding, |finding, family| {
            let own = sightings.iter().filter(|seen| seen.family == family);
            let command = iptables(family, stale);
            let delete = own.map(|seen| format!("{command} -w -t mangle -X {}", seen.marker.chain));
            finding.with(Fix::new().run_after(backup(family, stale), delete.collect()))
        }))
    };
    if node.is_observed() {
        let finding =
            finding.note(format!("Check that kubelet uses {backend}. Then, on the host:"));
        return remove(finding, stale);
    }
    let finding = finding
        .note("Run this on the host, where it asks the iptables that kubelet runs:")
        .run(["case $(iptables --version) in *nf_tables*)".into()]);
    let finding = remove(finding, Backend::Legacy)?.run([";; *legacy*)".into()]);
    Ok(remove(finding, Backend::Nft)?.run([";; esac".into()]))
}

/// Either the node has changed backend, or a reload has flushed the real chains and left stale ones.
fn moved(holder: Backend) -> Finding {
    let earlier = holder.other();
    Finding::warn(format!(
        "kubelet's chains were in {earlier} and are now in {holder} only, so they may be stale ones that outlived a flush"
    ))
    .note(format!("If kubelet uses {earlier}, run doctor again in a minute, when it has put its chains back."))
    .note(format!("If the node has moved to {holder}, run `iptables-shim forget`."))
}
