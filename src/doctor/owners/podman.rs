//! podman, whose rules netavark writes when a container starts. podman 3 used the CNI plugins.

use super::{Owner, begins};
use crate::doctor::Fix;
use crate::model::Family;
use crate::ruleset::{Chain, Field, Interface, Span, TableRules};

const NATIVE_TABLE: &str = "netavark";

pub const OWNER: Owner = Owner {
    chains: &["NETAVARK"],
    policy_chains: &["NETAVARK_ISOLATION", "NETAVARK-ISOLATION"],
    ..Owner::named("podman")
};

pub fn is_bridge(interface: &[u8]) -> bool {
    begins(interface, &["podman", "cni-podman"])
}

/// The default network is always masqueraded, and has no DNS server.
pub fn is_default_bridge(interface: &[u8]) -> bool {
    interface.ends_with(b"podman0")
}

/// Whether a chain holds published ports.
pub fn publishes(table: &TableRules, chain: &Chain) -> bool {
    begins(&chain.name, &["NETAVARK-DN-"]) || table.name == NATIVE_TABLE.as_bytes()
}

/// podman keeps an internal network from the outside by switching forwarding off for its bridge, and
/// writes no nat rule for it.
pub fn is_internal(tables: &[&TableRules], bridge: &Interface) -> bool {
    let is_nat =
        |table: &&&TableRules| table.name == b"nat" || table.name == NATIVE_TABLE.as_bytes();
    let is_for_bridge = |span: &Span| {
        let mut subnets = bridge.routes(Family::Ip).map(|route| route.destination);
        subnets.any(|subnet| subnet.contains(span.first) && subnet.contains(span.last))
    };
    let rules = tables.iter().filter(is_nat).flat_map(|table| table.rules());
    !bridge.forwarding && !rules.flat_map(|rule| rule.asks(Field::Source)).any(is_for_bridge)
}

pub fn reload() -> Fix {
    Fix::new().run(["podman network reload --all".into()])
}
