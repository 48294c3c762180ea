//! `version-skew`: two versions of iptables-nft that cannot read each other's rules.
//!
//! 1.8.8 began to write some matches as native expressions. An older iptables-nft drops those when it
//! rewrites a rule, which has turned kubelet's "DROP if marked" into a bare DROP. It makes no
//! difference which of the two is the host's.

use crate::capture::iptables::{NEW_ENCODING, Version};
use crate::capture::{binaries, host_files, shim};
use crate::doctor::{Error, Finding, Node, Result};
use crate::model::Backend;

pub fn check(node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    if binaries::real_binary(node.machine, backend)?.is_ok_and(|program| program.is_hosts) {
        return Ok(Finding::ok("calls run the host's own iptables"));
    }
    let ours = node.version()?.as_ref().ok().copied();
    let Some(root) = shim::host_root(node.machine)? else {
        return Ok(match ours.filter(|&ours| backend == Backend::Nft && ours < NEW_ENCODING) {
            Some(ours) => use_the_hosts(Finding::warn(format!(
                "iptables is {ours} here; if the host's is {NEW_ENCODING} or later, rewriting its rules can lose a match and leave a bare DROP"
            ))),
            None => Finding::skip("the host's root is not visible (IPTABLES_SHIM_HOST_ROOT)"),
        });
    };
    let Some(binary) = binaries::hosts_iptables(node.machine)? else {
        // Its link may lead through either.
        for directory in ["/usr/sbin", "/etc/alternatives"] {
            host_files::require_shown(node.machine, &root, directory)?;
        }
        return Ok(Finding::skip("the host has no iptables of its own"));
    };
    if backend == Backend::Legacy {
        return Ok(Finding::ok("no pair of versions is known to corrupt legacy rules"));
    }
    let hosts = Version::by_reading(node.machine, &binary)?.ok_or(Error::NoVersion(binary))?;
    let ours = ours.ok_or(Error::NoIptables)?;
    let pair = format!("iptables is {ours} here and {hosts} on the host");
    let harm = match (ours < NEW_ENCODING, hosts < NEW_ENCODING) {
        (true, false) => "rewriting the host's rules can lose a match and",
        (false, true) => "the host misreads rules that are written here, and rewriting them can",
        _ => return Ok(Finding::ok(pair)),
    };
    Ok(use_the_hosts(Finding::fail(format!("{pair}; {harm} leave a bare DROP"))))
}

fn use_the_hosts(finding: Finding) -> Finding {
    finding
        .note(format!("Have both sides at {NEW_ENCODING} or later. Or run the host's own iptables: add the mounts that"))
        .note("`iptables-shim mounts` prints on the host, and set this in the container's environment:")
        .run(["export IPTABLES_SHIM_PREFER=host".into()])
}
