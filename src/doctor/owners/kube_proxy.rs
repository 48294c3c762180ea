//! kube-proxy, in its iptables, nftables and IPVS modes.

use super::{Owner, begins};
use crate::capture::Captured;
use crate::doctor::{Fix, Node};
use crate::model::Family;
use crate::ruleset::{Place, TableRules};

pub use crate::capture::rules::nft::KUBE_PROXY as NATIVE_TABLE;

pub const OWNER: Owner = Owner {
    image: "kube-proxy",
    chains: &["KUBE-"],
    serves_pods: true,
    ..Owner::named("Kubernetes")
};

/// In nat, the chain with a rule for each service.
pub const SERVICES: &str = "KUBE-SERVICES";
const NATIVE_SERVICES: &str = "services";
/// In IPVS mode, the interface that has every service's address.
const IPVS_LINK: &str = "kube-ipvs0";

/// Whether it is the chain by which packets come to the services' rules.
pub fn is_entrance(place: Place) -> bool {
    match place.table.name == NATIVE_TABLE.as_bytes() {
        true => place.chain.name == NATIVE_SERVICES.as_bytes(),
        false => place.table.name == b"nat" && place.chain.name == SERVICES.as_bytes(),
    }
}

pub fn has_ipv6_services(node: &Node) -> Captured<bool> {
    let mut chains = node.table(Family::Ip6, "nat")?.into_iter().flat_map(|nat| &nat.chains);
    let ipvs = node.topology()?.named(IPVS_LINK.as_bytes());
    Ok(chains.any(|chain| begins(&chain.name, &["KUBE-SVC-"]))
        || ipvs.is_some_and(|link| link.addresses(Family::Ip6).next().is_some()))
}

/// It watches only its canary in mangle, so it is slow to notice that nat alone was flushed.
pub fn has_lost_only_nat(node: &Node) -> Captured<bool> {
    let has_jump = |table, chain| -> Captured<bool> {
        let table: Option<&TableRules> = node.table(Family::Ip, table)?;
        Ok(table.is_some_and(|table| table.has_jump_to(chain)))
    };
    // Only its iptables mode has both of these in filter.
    Ok(node.has_chain("mangle", "KUBE-PROXY-CANARY")?
        && node.has_chain("filter", "KUBE-EXTERNAL-SERVICES")?
        && has_jump("filter", "KUBE-FORWARD")?
        && !has_jump("nat", SERVICES)?)
}

pub fn restart() -> Fix {
    Fix::new().note("Restart kube-proxy on this node, which makes it write all of its rules again.")
}
