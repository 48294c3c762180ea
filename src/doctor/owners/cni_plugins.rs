//! The reference CNI plugins: bridge, ptp and portmap. They write a pod's rules once, when it starts,
//! and nothing ever puts those back.

use super::{BackendChoice, Owner, begins, has_id};
use crate::capture::cni::Attachment;
use crate::doctor::Fix;
use crate::doctor::fixes::shell::{iptables, quote};
use crate::model::{Backend, Family};
use crate::ruleset::{Chain, Interface, Rule, TableRules};

pub const OWNER: Owner = Owner {
    chains: &["CNI-"],
    pod_bridges: &["cni", "cbr"],
    serves_pods: true,
    backend_choice: BackendChoice::OncePerPod,
    ..Owner::named("CNI plugins")
};

/// Whether a bridge's port is named as the bridge plugin names them.
pub fn is_port(interface: &Interface) -> bool {
    has_id(&interface.name, "veth", 8)
}

/// Whether a chain holds the hostPorts of a pod.
pub fn publishes(chain: &Chain) -> bool {
    begins(&chain.name, &["CNI-DN-"])
}

/// The jumps by which single pods are masqueraded.
pub fn masquerade_jumps(nat: &TableRules) -> Vec<&Rule> {
    let rules = nat.chain("POSTROUTING").into_iter().flat_map(|chain| &chain.rules);
    rules.filter(|rule| nat.target(rule).is_some_and(|to| OWNER.owns(to))).collect()
}

/// The comments of the hostPort rules in effect. Each has the id of its pod's sandbox.
pub fn host_port_comments<'a>(tables: &[&'a TableRules]) -> Vec<&'a [u8]> {
    comments(tables, "CNI-HOSTPORT-DNAT", "cni_hostport")
}

pub fn masquerade_comments<'a>(tables: &[&'a TableRules]) -> Vec<&'a [u8]> {
    comments(tables, "POSTROUTING", "cni_plugins_masquerade")
}

fn comments<'a>(tables: &[&'a TableRules], nat_chain: &str, native_table: &str) -> Vec<&'a [u8]> {
    let mut rules = Vec::new();
    for table in tables {
        if table.name == native_table.as_bytes() {
            rules.extend(table.rules());
        } else if table.name == b"nat" {
            let chains = table.reached().filter(|chain| chain.name == nat_chain.as_bytes());
            rules.extend(chains.flat_map(|chain| &chain.rules));
        }
    }
    rules.into_iter().map(|rule| &*rule.comment).collect()
}

pub fn turn_hairpin_on() -> Fix {
    Fix::new()
        .note("Set \"hairpinMode\": true in the network's file in /etc/cni/net.d, for flannel under \"delegate\", and recreate the pods.")
        .note("Until then, `bridge link set dev PORT hairpin on` serves one pod.")
}

/// The commands that make kubelet give a pod a new sandbox.
///
/// Some releases of the bridge and ptp plugins cannot tear a pod down once its masquerade chain is
/// gone, which would leave it stopped for good. So that chain is first made again, empty. The plugins
/// name it after a hash of the network's name and the sandbox's id.
pub fn recreate(pod: &Attachment, backend: Backend) -> Vec<String> {
    let network = quote(pod.network.as_bytes());
    let id = quote(pod.container.as_bytes());
    let chain = format!("CNI-$(printf %s {network} {id} | sha512sum | cut -c 1-24)");
    let make = |&family| format!("{} -w -t nat -N \"{chain}\" || true", iptables(family, backend));
    let families = if pod.has_ipv6 { &Family::BOTH[..] } else { &[Family::Ip] };
    let chains = families.iter().filter(|_| pod.is_masqueraded).map(make);
    chains.chain([format!("crictl stopp {id}")]).collect()
}
