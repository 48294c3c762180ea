//! The checks. Each returns its finding, or the reason that it could not probe.

mod binaries;
mod firewalld;
mod ipv6_parity;
mod kubelet;
mod native_rules;
mod privileges;
mod split_rules;
mod sysctls;

use super::finding::Finding;
use super::node::Node;
use crate::error::Probed;

pub type Check = fn(&Node) -> Probed<Finding>;

/// The ids are stable: users' alerts name them.
pub const ALL: [(&str, Check); 11] = [
    ("binaries", binaries::binaries),
    ("version-skew", binaries::version_skew),
    ("privileges", privileges::check),
    ("split-rules", split_rules::check),
    ("stale-hint", kubelet::stale_hint),
    ("native-rules", native_rules::check),
    ("bridge-netfilter", sysctls::bridge_netfilter),
    ("forwarding", sysctls::forwarding),
    ("ipv6-parity", ipv6_parity::check),
    ("firewalld", firewalld::check),
    ("flushed", kubelet::flushed),
];

const NOT_KUBERNETES: &str = "not a Kubernetes node";
const NO_CONTAINERS: &str = "not a Kubernetes or Docker node";

/// Names for a summary: the first few, as text.
fn list<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> String {
    const SHOWN: usize = 4;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(crate::text::printable).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
