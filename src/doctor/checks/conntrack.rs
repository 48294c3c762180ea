//! `conntrack`: a connection tracking table that is nearly full, and so drops new connections, or that
//! forgets those that are still in use.

use crate::capture::network::conntrack::{self, Usage, timeout_sysctl};
use crate::capture::{Captured, if_captured};
use crate::doctor::fixes::shell::set_sysctl;
use crate::doctor::{Finding, Node, Result, words};

/// A timeout, the least that leaves ordinary connections alone, the kernel's default, and what is lost.
const TIMEOUTS: [(&str, u64, u64, &str); 4] = [
    ("tcp_timeout_established", 60, 432_000, "an idle TCP connection"),
    ("tcp_timeout_syn_sent", 2, 120, "a TCP connection that waits for its answer"),
    ("tcp_timeout_syn_recv", 2, 60, "a TCP connection in its handshake"),
    ("udp_timeout", 2, 30, "a UDP request that waits for its answer"),
];

pub fn check(node: &Node) -> Result<Finding> {
    let Some(usage @ Usage { count, max }) = conntrack::usage(node.machine)? else {
        return Ok(Finding::skip("connections are not tracked"));
    };
    let state = match max {
        0 => format!("{count} connections are tracked, with no limit"),
        _ => format!("{count} of at most {max} connections are tracked"),
    };
    let mut problems = short_timeouts(node)?;
    problems.extend((max > 0 && count * 10 > max * 9).then(|| nearly_full(usage, &state)));
    Ok(Finding::merge(problems).unwrap_or_else(|| Finding::ok(state)))
}

fn nearly_full(usage @ Usage { count, max }: Usage, state: &str) -> Finding {
    let is_full = usage.is_full();
    let share = count * 100 / max;
    let are = if is_full { "are" } else { "will soon be" };
    let summary =
        format!("the conntrack table is {share}% full ({state}), so new ones {are} dropped");
    Finding::problem(is_full, summary)
        .note("On the host itself, as a container cannot change this. An entry takes about 300 bytes.")
        .note("kube-proxy sets it too, so raise its conntrack.maxPerCore to match.")
        .run(set_sysctl(conntrack::MAX_SYSCTL, 2 * max.max(count)))
}

fn short_timeouts(node: &Node) -> Captured<Vec<Finding>> {
    let mut problems = Vec::new();
    for (kind, least, default, what) in TIMEOUTS {
        let name = timeout_sysctl(kind);
        let seconds = if_captured(node.sysctl(&name))?.flatten();
        let Some(seconds) = seconds.filter(|&seconds| seconds < least) else { continue };
        let time = words::count(seconds as usize, "second");
        problems.push(
            Finding::warn(format!("conntrack forgets {what} after {time}, and with it any NAT"))
                .note("The table then holds more entries. This is the kernel's default:")
                .suggest(set_sysctl(&name, default)),
        );
    }
    Ok(problems)
}
