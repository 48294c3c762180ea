//! `conntrack`: a connection tracking table that is nearly full. A full one drops new connections.

use crate::capture::network::conntrack::{self, Usage};
use crate::doctor::fixes::shell::set_sysctl;
use crate::doctor::{Finding, Node, Result};

pub fn check(node: &Node) -> Result<Finding> {
    let Some(usage @ Usage { count, max }) = conntrack::usage(node.machine)? else {
        return Ok(Finding::skip("connections are not tracked"));
    };
    if max == 0 {
        return Ok(Finding::ok(format!("{count} connections are tracked, with no limit")));
    }
    let state = format!("{count} of at most {max} connections are tracked");
    if count * 10 <= max * 9 {
        return Ok(Finding::ok(state));
    }
    let is_full = usage.is_full();
    let share = count * 100 / max;
    let are = if is_full { "are" } else { "will soon be" };
    let summary =
        format!("the conntrack table is {share}% full ({state}), so new ones {are} dropped");
    Ok(Finding::problem(is_full, summary)
        .note("On the host itself, as a container cannot change this. An entry takes about 300 bytes.")
        .note("kube-proxy sets it too, so raise its conntrack.maxPerCore to match.")
        .run(set_sysctl(conntrack::MAX_SYSCTL, 2 * max.max(count))))
}
