//! Docker. It writes its rules when it starts, and after a reload of firewalld's but of no other
//! firewall. Its nftables backend keeps them in a native table.

pub mod ports;

use std::net::IpAddr;

use super::{Owner, begins, has_id};
use crate::capture::{Captured, resolver};
use crate::doctor::{Fix, Node};
use crate::model::{Backend, Family};
use crate::ruleset::{Chain, Effect, Field, Place, Rule, Span, TableRules, Test};

pub const PROCESS: &str = "dockerd";
pub const DEFAULT_BRIDGE: &str = "docker0";
/// The zone of firewalld's that it keeps its bridges in.
pub const ZONE: &str = "docker";

const NATIVE_TABLE: &str = "docker-bridges";
/// In nat this chain translates the published ports, and in filter it admits them.
const PORTS_CHAIN: &str = "DOCKER";
pub const USER_CHAIN: &str = "DOCKER-USER";

pub const OWNER: Owner = Owner {
    // Every image from Docker Hub has the plain word in its name.
    image: "dind",
    chains: &["DOCKER"],
    policy_chains: &["DOCKER"],
    policy_tables: &[NATIVE_TABLE],
    ..Owner::named("Docker")
};

pub fn is_native(table: &TableRules) -> bool {
    table.name == NATIVE_TABLE.as_bytes()
}

pub fn is_ports_chain(chain: &Chain) -> bool {
    chain.name == PORTS_CHAIN.as_bytes()
}

/// Whether it is the chain that Docker leaves to the operator.
pub fn is_user_chain(chain: &Chain) -> bool {
    chain.name == USER_CHAIN.as_bytes()
}

pub fn has_ports_chain(table: &TableRules) -> bool {
    table.chain(PORTS_CHAIN).is_some()
}

/// Whether a chain holds published ports.
pub fn publishes(table: &TableRules, chain: &Chain) -> bool {
    is_ports_chain(chain) || is_native(table)
}

/// Whether the rules that keep its networks closed are in effect in `table`.
pub fn filters_in(table: &TableRules) -> bool {
    is_native(table) || table.name == b"filter" && table.has_jump_to(PORTS_CHAIN)
}

/// Docker 28 drops what comes from outside straight to a container that it masquerades, by a rule
/// of the form `-t raw -d CONTAINER ! -i BRIDGE`.
pub fn is_guard(place: Place, family: Family) -> bool {
    let address_bits = if family == Family::Ip { 32 } else { 128 };
    let is_one_host = |span: &Span| span.bits() == address_bits;
    let is_not_from_bridge =
        |(test, is_negated): (&Test, bool)| is_negated && !test.spans(Field::Input).is_empty();
    (place.table.name == b"raw" || place.chain.name == b"raw-PREROUTING")
        && place.has(|rule| rule.asks(Field::Destination).iter().any(is_one_host))
        && place.has(|rule| rule.tests().any(is_not_from_bridge))
}

/// Whether Docker names its bridges so. `br-ex` and `br-lan` are uplinks, and must not match.
pub fn is_bridge(interface: &[u8]) -> bool {
    begins(interface, &["docker"]) || has_id(interface, "br-", 12)
}

/// The bridges that its rules name. A user may have chosen any name for one.
pub fn bridges_in(table: &TableRules) -> Vec<Vec<u8>> {
    if is_native(table) {
        let bridge = |chain: &Chain| Some(chain.name.strip_prefix(b"filter-forward-in__")?.into());
        return table.chains.iter().filter_map(bridge).collect();
    }
    let is_to_ports = |rule: &&Rule| table.target(rule).is_some_and(is_ports_chain);
    let names = table.rules().filter(is_to_ports).flat_map(|rule| rule.asks(Field::Output));
    names.map(|name| name.to_pattern()).collect()
}

pub fn native_table<'a>(node: &'a Node) -> Captured<Option<&'a TableRules>> {
    node.native_table(NATIVE_TABLE)
}

/// Whether it has its chain for published ports in an IPv4 table of the host's backend.
pub fn has_chains(node: &Node, table: &'static str) -> Captured<bool> {
    node.has_chain(table, PORTS_CHAIN)
}

/// From release 28 on, it needs the raw table.
pub fn is_28_or_later(node: &Node) -> Captured<bool> {
    node.has_chain("filter", "DOCKER-FORWARD")
}

pub fn writes_rules(node: &Node) -> Captured<bool> {
    Ok(!node.daemons.docker_disables("iptables")?)
}

/// The table in which it masquerades, if it has written one.
pub fn nat_table<'a>(node: &'a Node, family: Family) -> Captured<Option<&'a TableRules>> {
    let native =
        node.all_tables()?.into_iter().find(|table| is_native(table) && table.sees(family));
    Ok(native.or(node.table(family, "nat")?.filter(|nat| has_ports_chain(nat))))
}

/// Whether it means to masquerade a network. Only one that the user has made can do without, and then
/// the default one's rule is there.
pub fn masquerades(node: &Node, nat: &TableRules, bridge: &[u8]) -> Captured<bool> {
    let is_for_network = |rule: &Rule| {
        rule.effect() == Effect::Snat
            && rule.asks(Field::Source).iter().any(|span| span.bits() < 32)
    };
    Ok((bridge == DEFAULT_BRIDGE.as_bytes() || !nat.rules().any(is_for_network))
        && !node.daemons.docker_disables("ip-masq")?
        && writes_rules(node)?)
}

pub struct NameServer {
    pub address: IpAddr,
    /// Docker's resolver asks it from the host, and not from the container's address.
    pub is_asked_by_host: bool,
}

/// The default network does without Docker's resolver, and so without the servers on the host's loopback.
/// From release 28, that asks all those in resolv.conf from the host.
pub fn name_servers(node: &Node, bridge: &[u8]) -> Captured<Vec<NameServer>> {
    let has_resolver = bridge != DEFAULT_BRIDGE.as_bytes();
    let mut addresses = node.daemons.docker_name_servers()?;
    let asks_all = addresses.is_empty() && has_resolver && is_28_or_later(node)?;
    if addresses.is_empty() {
        addresses = match has_resolver {
            true => resolver::name_servers(node.machine)?,
            false => resolver::name_servers_without_stub(node.machine)?,
        };
    }
    addresses.retain(|address| has_resolver || !address.is_loopback());
    let server = |address: IpAddr| NameServer {
        address,
        is_asked_by_host: asks_all || address.is_loopback(),
    };
    Ok(addresses.into_iter().map(server).collect())
}

/// Its nftables backend does not, and refuses to start without forwarding.
pub fn turns_forwarding_on(node: &Node) -> Captured<bool> {
    Ok(native_table(node)?.is_none()
        && !node.daemons.docker_uses_nftables()?
        && !node.daemons.docker_disables("ip-forward")?)
}

pub fn restart() -> Fix {
    Fix::new()
        .note("Restart Docker, which writes its rules again. This stops its containers unless live-restore is on.")
        .run(["systemctl restart docker".into()])
}

/// A restart is no cure for a network that was made without a masquerade.
pub fn restore_masquerade(node: &Node, family: Family, bridge: &[u8]) -> Fix {
    if writes_rules(node) == Ok(false) {
        return Fix::new().note("Docker is told to write no rules, by `iptables=false`. Take that back, or add a masquerade of your own, for today's interface.");
    }
    let nat = nat_table(node, family).ok().flatten();
    if nat.is_none_or(|nat| masquerades(node, nat, bridge) == Ok(true)) {
        return restart();
    }
    Fix::new()
        .note("If the network has enable_ip_masquerade=false, also give it gateway_mode_ipv4=routed, so that Docker admits the replies. Otherwise:")
        .and(restart().suggested())
}

pub fn restore_bridge_address() -> Fix {
    Fix::new()
        .note("docker0 has lost its address. Keep the host's network manager from managing it.")
        .and(restart())
}

pub fn narrow_user_rule(drops_replies: bool) -> Fix {
    Fix::new()
        .note("DOCKER-USER holds the operator's own rules. Narrow this one, or put a RETURN ahead of it.")
        .note_if(drops_replies, "For replies, that is: -m conntrack --ctstate RELATED,ESTABLISHED -j RETURN")
}

/// For a network that is not Docker's, and that meets its DROP policy.
pub fn admit_other(network: &str) -> Fix {
    Fix::new().note(format!(
        "Docker drops all forwarded traffic but its own. Accept the traffic of {network}, and its replies, in DOCKER-USER."
    ))
}

pub fn clear_leftovers(backend: Backend) -> Fix {
    Fix::new().note(format!(
        "Docker has chains in both backends, and does not update those left in {backend}. A reboot clears them."
    ))
}
