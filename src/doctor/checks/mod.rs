//! The checks. Each returns its finding, or the reason that it could not probe.

mod bans;
mod binaries;
mod bridge_netfilter;
mod conntrack;
mod containers;
mod duplicates;
mod firewalld;
mod flushed;
mod forward_path;
mod forwarding;
mod ipv6_parity;
mod kernel;
mod lock;
mod native_rules;
mod privileges;
mod runtime;
mod split_rules;
mod stale_hint;
mod version_skew;

use super::{Finding, Node, Result};

pub type Check = fn(&Node) -> Result<Finding>;

/// The ids are stable: users' alerts name them.
pub const ALL: [(&str, Check); 19] = [
    ("binaries", binaries::check),
    ("version-skew", version_skew::check),
    ("privileges", privileges::check),
    ("kernel", kernel::check),
    ("lock", lock::check),
    ("split-rules", split_rules::check),
    ("containers", containers::check),
    ("runtime", runtime::check),
    ("stale-hint", stale_hint::check),
    ("native-rules", native_rules::check),
    ("duplicates", duplicates::check),
    ("bridge-netfilter", bridge_netfilter::check),
    ("forwarding", forwarding::check),
    ("forward-path", forward_path::check),
    ("bans", bans::check),
    ("ipv6-parity", ipv6_parity::check),
    ("conntrack", conntrack::check),
    ("firewalld", firewalld::check),
    ("flushed", flushed::check),
];

const NOT_KUBERNETES: &str = "not a Kubernetes node";
const NO_CONTAINERS: &str = "not a Kubernetes or Docker node";
