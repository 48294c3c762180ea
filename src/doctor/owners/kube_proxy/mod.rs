//! kube-proxy, in its iptables, nftables and IPVS modes.

mod services;

use std::collections::HashSet;

use super::{Owner, begins};
use crate::capture::Captured;
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::{Fix, Node, words};
use crate::model::{Family, try_any};
use crate::ruleset::{BaseChainType, Chain, Effect, Field, Place, Rule, TableRules, link_names};
use crate::ruleset::{Statement, Value, from_word, number};

pub use crate::capture::rules::nft::KUBE_PROXY as NATIVE_TABLE;
pub use services::{MOST_NATIVE_SERVICES, Service, Services};

pub const OWNER: Owner = Owner {
    image: "kube-proxy",
    processes: &[PROCESS, "hyperkube", "openshift-sdn-n"],
    chains: &["KUBE-"],
    serves_pods: true,
    ..Owner::named("Kubernetes")
};

const PROCESS: &str = "kube-proxy";
/// k3s has kube-proxy built in.
const K3S_PROCESSES: [&str; 2] = ["k3s-server", "k3s-agent"];

/// In nat, the chain with a rule for each service.
pub const SERVICES: &str = "KUBE-SERVICES";
const NODE_PORTS: &str = "KUBE-NODEPORTS";
/// The chain that masquerades what the services' chains have marked.
const POSTROUTING: &str = "KUBE-POSTROUTING";
const MARK_MASQUERADE: &str = "KUBE-MARK-MASQ";
const NATIVE_SERVICES: &str = "services";
/// In IPVS mode, the interface that has every service's address.
const IPVS_LINK: &str = "kube-ipvs0";

/// From 1,000 endpoints on it puts off deleting a service's chains. Not every endpoint has a chain.
const MOST_ENDPOINTS_WITHOUT_LEFTOVERS: usize = 500;

/// What kube-proxy has lost to a flush.
pub enum Loss {
    Everything,
    Nat,
    Masquerade,
    /// The jumps to these chains of single services.
    Jumps(String),
}

pub fn owns(place: Place) -> bool {
    OWNER.owns(place.chain) || place.table.name == NATIVE_TABLE.as_bytes()
}

/// Whether a rule clears the bit by which kube-proxy, by default, marks a packet for masquerade.
pub fn wipes_mark(rule: &Rule) -> bool {
    let has_bit = |bytes: &[u8; 16]| number(bytes) & from_word(0x4000) != 0;
    rule.statements.iter().any(|statement| match statement {
        Statement::Set(Field::Mark, value) => match &**value {
            Value::Bitwise { mask, xor, .. } => has_bit(mask) == has_bit(xor),
            Value::Constant(mark) => !has_bit(mark),
            _ => false,
        },
        _ => false,
    })
}

/// Whether it is a chain of one service or endpoint.
pub fn is_service_chain(chain: &Chain) -> bool {
    let prefixes = ["KUBE-SVC-", "KUBE-SEP-", "KUBE-SVL-", "KUBE-EXT-", "KUBE-XLB-", "KUBE-FW-"];
    begins(&chain.name, &prefixes)
}

/// The chain with a rule for each service, if it holds nothing but those and so acts on no other
/// connection. Every first packet passes through it, and it can have ten thousand rules.
pub fn plain_services_chain(nat: &TableRules) -> Option<&Chain> {
    let is_plain = |rule: &Rule| {
        nat.target(rule).is_some_and(|to| {
            let names_address = !rule.asks(Field::Destination).is_empty();
            to.name == NODE_PORTS.as_bytes() || names_address && OWNER.owns(to)
        })
    };
    nat.chain(SERVICES).filter(|chain| nat.name == b"nat" && chain.rules.iter().all(is_plain))
}

pub fn has_ipv6_services(node: &Node) -> Captured<bool> {
    let mut chains = node.table(Family::Ip6, "nat")?.into_iter().flat_map(|nat| &nat.chains);
    let ipvs = node.topology()?.named(IPVS_LINK.as_bytes());
    Ok(chains.any(|chain| begins(&chain.name, &["KUBE-SVC-"]))
        || ipvs.is_some_and(|link| link.addresses(Family::Ip6).next().is_some()))
}

pub fn loss(node: &Node) -> Captured<Option<Loss>> {
    let has_jump = |table, chain| -> Captured<bool> {
        Ok(node.table(Family::Ip, table)?.is_some_and(|table| table.has_jump_to(chain)))
    };
    // It watches only its canary in mangle, so it is slow to notice that nat alone was flushed. Only
    // its iptables mode has both of these chains in filter.
    let has_filter = node.has_chain("mangle", "KUBE-PROXY-CANARY")?
        && node.has_chain("filter", "KUBE-EXTERNAL-SERVICES")?
        && has_jump("filter", "KUBE-FORWARD")?;
    let has_nat = has_jump("nat", SERVICES)?;
    let is_emptied = |nat: &TableRules| {
        nat.chain(NODE_PORTS).is_some()
            && nat.chain(SERVICES).is_some_and(|all| all.rules.is_empty())
    };
    Ok(match node.table(Family::Ip, "nat")?.filter(|_| has_nat) {
        None if has_filter => Some(Loss::Nat),
        None => (!translates_anywhere(node)? && runs(node)?).then_some(Loss::Everything),
        Some(_) if !has_filter => None,
        Some(nat) if is_emptied(nat) => Some(Loss::Nat),
        Some(nat) if has_idle_masquerade(nat) => Some(Loss::Masquerade),
        // A move to IPVS mode leaves the services' chains behind.
        Some(_) if uses_ipvs(node)? => None,
        Some(nat) => {
            let chains = words::list(cut_off_services(nat).iter().map(|chain| &chain.name[..]));
            (!chains.is_empty()).then_some(Loss::Jumps(chains))
        }
    })
}

fn uses_ipvs(node: &Node) -> Captured<bool> {
    Ok(node.topology()?.named(IPVS_LINK.as_bytes()).is_some_and(|link| !link.addresses.is_empty()))
}

/// The chains of services that have lost the rule for their cluster IP, or for their node port.
fn cut_off_services(nat: &TableRules) -> Vec<&Chain> {
    let endpoints = nat.chains.iter().filter(|chain| begins(&chain.name, &["KUBE-SEP-"]));
    let Some(services) = nat.chain(SERVICES) else { return Vec::new() };
    if endpoints.count() > MOST_ENDPOINTS_WITHOUT_LEFTOVERS {
        return Vec::new();
    }
    let targets = nat.all_targets();
    let listed = HashSet::<usize>::from_iter(services.rules.iter().filter_map(Rule::target));
    let is_cut_off = |&(index, chain): &(usize, &Chain)| {
        // The chain that serves the cluster IP names it, in its rule for masquerade.
        let has_cluster_ip = begins(&chain.name, &["KUBE-SVC-"])
            && chain.rules.iter().any(|rule| !rule.asks(Field::Destination).is_empty());
        let entered = if has_cluster_ip { &listed } else { &targets };
        begins(&chain.name, &["KUBE-SVC-", "KUBE-EXT-"])
            && !chain.rules.is_empty()
            && !entered.contains(&index)
    };
    nat.chains.iter().enumerate().filter(is_cut_off).map(|(_, chain)| chain).collect()
}

/// Whether one of its two chains for masquerading is there, and empty or out of reach.
fn has_idle_masquerade(nat: &TableRules) -> bool {
    let is_idle = |chain: &Chain| {
        let masquerades = chain.rules.iter().any(|rule| rule.effect() == Effect::Snat);
        !masquerades || !nat.has_jump_to(POSTROUTING)
    };
    nat.chain(POSTROUTING).is_some_and(is_idle)
        || nat.chain(MARK_MASQUERADE).is_some_and(|chain| chain.rules.is_empty())
}

/// Whether packets meet its nat rules in either backend, either family or its own table.
fn translates_anywhere(node: &Node) -> Captured<bool> {
    for table in node.all_tables()? {
        if table.name == b"nat" && table.has_jump_to(SERVICES) {
            return Ok(true);
        }
        let is_native = table.name == NATIVE_TABLE.as_bytes() && !table.is_dormant;
        let bases = table.chains.iter().filter(|chain| chain.chain_type == BaseChainType::Nat);
        for chain in bases.filter(|_| is_native) {
            let rules = node.walker()?.rules(Place::of(table, chain));
            if !rules?.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// k3s can be told to leave its own out, but only for a plugin that replaces both it and flannel.
fn runs(node: &Node) -> Captured<bool> {
    let has_pods = |network: &Network| network.kind == NetworkKind::Pods && network.size > 0;
    let topology = node.topology()?;
    let needs_built_in = node.networks()?.iter().any(|one| has_pods(one) && !one.may_bypass)
        && topology.interfaces.iter().any(link_names::is_flannels)
        && topology.virtual_services.is_empty();
    Ok(node.daemons.is_running(PROCESS)?
        || needs_built_in && try_any(K3S_PROCESSES, |name| node.daemons.is_running(name))?)
}

/// Whether its rules serve pods, and nothing keeps them up to date.
pub fn has_stopped(node: &Node) -> Captured<bool> {
    let has_rules = node.has_chain("mangle", "KUBE-PROXY-CANARY")?
        && node.table(Family::Ip, "nat")?.is_some_and(|nat| nat.has_jump_to(SERVICES))
        || node.native_table(NATIVE_TABLE)?.is_some();
    Ok(has_rules && OWNER.has_stopped(node)?)
}

/// Whether it may run as a process of the host's, whose backend nothing shows.
pub fn may_run_on_host(node: &Node) -> Captured<bool> {
    let mut rows = node.containers().iter().flat_map(|report| &report.rows);
    let is_running = |name| node.daemons.is_running(name);
    Ok(try_any(K3S_PROCESSES, is_running)?
        || is_running(PROCESS)? && !rows.any(|row| row.mentions(OWNER.image)))
}

/// The chains of a copy's services and endpoints. Each has its name from what it serves.
pub fn service_chains<'a>(tables: &[&'a TableRules]) -> HashSet<&'a [u8]> {
    let chains = tables.iter().flat_map(|table| table.reached());
    chains.filter(|chain| is_service_chain(chain)).map(|chain| &chain.name[..]).collect()
}

pub fn restart() -> Fix {
    Fix::new().note("Restart kube-proxy on this node, which makes it write all of its rules again.")
}
