//! The programs that write rules on a host. Each file holds all that doctor knows of one: its chains,
//! interfaces and process, how it picks a backend, and its remedies.
//!
//! Three things stand elsewhere, because a lower layer needs them: the marker chains in `model::markers`,
//! the names of pods' links and of overlays in `ruleset::link_names`, and the services' names and
//! addresses in `trace::services`.

pub mod calico;
pub mod cilium;
pub mod cni_plugins;
pub mod docker;
pub mod fail2ban;
pub mod firewalld;
pub mod flannel;
pub mod kube_proxy;
pub mod kube_router;
pub mod kubelet;
pub mod libvirt;
mod others;
pub mod podman;
pub mod ufw;

use crate::capture::{Captured, if_captured};
use crate::doctor::Node;
use crate::doctor::networks::NetworkKind;
use crate::model::try_any;
use crate::ruleset::{Chain, Field, Place, Rule, TableRules, to_port};
pub use crate::walk::DNS_PORT;

/// The first one with a matching prefix owns a chain, so kube-router comes before kube-proxy.
pub const ALL: &[&Owner] = &[
    &kube_router::OWNER,
    &kube_proxy::OWNER,
    &cni_plugins::OWNER,
    &calico::OWNER,
    &cilium::OWNER,
    &flannel::OWNER,
    &others::WEAVE,
    &others::ANTREA,
    &others::AWS_VPC,
    &others::AZURE_NPM,
    &others::NETWORK_POLICIES,
    &others::OVN,
    &others::KINDNET,
    &others::IP_MASQ_AGENT,
    &docker::OWNER,
    &podman::OWNER,
    &ufw::OWNER,
    &libvirt::OWNER,
    &firewalld::OWNER,
    &fail2ban::OWNER,
    &others::TAILSCALE,
    &others::ISTIO,
    &others::LINKERD,
];

/// A program that writes rules. The lists hold the beginnings of names.
pub struct Owner {
    pub name: &'static str,
    /// A word that the name of its container or image is likely to have.
    pub image: &'static str,
    /// The whole names of the processes, one of which runs on a node while it keeps its rules up.
    pub processes: &'static [&'static str],
    pub chains: &'static [&'static str],
    /// The chains in which it drops what its user has asked to have dropped.
    pub policy_chains: &'static [&'static str],
    /// The native tables in which it does so.
    pub policy_tables: &'static [&'static str],
    /// Its chains whose presence shows that it means to masquerade pods.
    pub masquerade_chains: &'static [&'static str],
    /// Its bridges for pods.
    pub pod_bridges: &'static [&'static str],
    /// Its interfaces that show a host to be a Kubernetes node.
    pub node_interfaces: &'static [&'static str],
    /// Pods depend on its rules.
    pub serves_pods: bool,
    pub backend_choice: BackendChoice,
}

/// What decides the backend that an owner writes to.
#[derive(Clone, Copy, PartialEq)]
pub enum BackendChoice {
    /// It keeps its rules up to date through the plain `iptables`.
    Iptables,
    /// It writes a pod's rules through the plain `iptables`, once, when the pod starts.
    OncePerPod,
    /// It calls a backend by name, as a variable in its environment says. No link or shim moves it.
    Setting { variable: &'static str, legacy: &'static str, nft: &'static str },
}

impl Owner {
    /// An owner of which nothing is known but its name.
    const fn named(name: &'static str) -> Self {
        Self {
            name,
            image: name,
            processes: &[],
            chains: &[],
            policy_chains: &[],
            policy_tables: &[],
            masquerade_chains: &[],
            pod_bridges: &[],
            node_interfaces: &[],
            serves_pods: false,
            backend_choice: BackendChoice::Iptables,
        }
    }

    pub fn owns(&self, chain: &Chain) -> bool {
        of_chain(chain).is_some_and(|owner| owner == self)
    }

    /// Whether it is known not to run. A caller that sees kubelet's process would see its own too, and a
    /// distribution that builds kubelet into another program shows neither.
    pub fn has_stopped(&self, node: &Node) -> Captured<bool> {
        let is_running = |name: &&str| node.daemons.is_running(name);
        let has_stopped =
            || Ok(is_running(&kubelet::PROCESS)? && !try_any(self.processes, is_running)?);
        Ok(!self.processes.is_empty() && if_captured(has_stopped())? == Some(true))
    }

    pub fn has_chains_in(&self, table: &TableRules) -> bool {
        table.chains.iter().any(|chain| begins(&chain.name, self.chains) && self.owns(chain))
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

pub fn of_chain(chain: &Chain) -> Option<&'static Owner> {
    ALL.iter().copied().find(|owner| begins(&chain.name, owner.chains))
}

/// Whether it is a chain of Kubernetes or a network plugin, on whose rules pods depend.
pub fn serves_pods(chain: &Chain) -> bool {
    of_chain(chain).is_some_and(|owner| owner.serves_pods)
}

/// Whether a chain drops what a user has asked to have dropped: by a network policy, or by making a
/// network internal. A plugin's chain counts only if it is live, and not left in the other backend.
pub fn is_policy(table: &TableRules, chain: &Chain, is_live: bool) -> bool {
    let enforces = |owner: &&Owner| {
        let counts = is_live || !owner.serves_pods;
        begins(&table.name, owner.policy_tables)
            || counts && begins(&chain.name, owner.policy_chains)
    };
    !docker::is_user_chain(chain) && ALL.iter().any(enforces)
}

/// Whether an operator has written a chain's rules, by hand or through ufw.
pub fn is_operators(table: &TableRules, chain: &Chain) -> bool {
    let is_owners_table = ALL.iter().any(|owner| begins(&table.name, owner.policy_tables))
        || begins(&table.name, &[kube_proxy::NATIVE_TABLE, podman::NATIVE_TABLE]);
    !is_owners_table
        && (of_chain(chain).is_none() || docker::is_user_chain(chain) || ufw::is_user_chain(chain))
}

/// The operator's rules that a packet can meet on these hooks.
pub fn operators_rules<'a>(
    table: &'a TableRules,
    hooks: &[u32],
) -> impl Iterator<Item = Place<'a>> + use<'a> {
    let reached = table.reached_from_any(|chain| chain.hook.is_some_and(|on| hooks.contains(&on)));
    let chains = table.chains.iter().zip(reached);
    let own = chains.filter(|&(chain, is_reached)| is_reached && is_operators(table, chain));
    own.flat_map(move |(chain, _)| {
        chain.rules.iter().enumerate().map(move |rule| Place { table, chain, rule: Some(rule) })
    })
}

/// Whose published ports a chain holds, if anybody's.
pub fn publisher(table: &TableRules, chain: &Chain) -> Option<NetworkKind> {
    if docker::publishes(table, chain) {
        Some(NetworkKind::Docker)
    } else if podman::publishes(table, chain) {
        Some(NetworkKind::Podman)
    } else {
        cni_plugins::publishes(chain).then_some(NetworkKind::Pods)
    }
}

/// The protocol and the port of a rule for a service or a published port.
pub fn port_of(rule: &Rule) -> Option<(u8, u16)> {
    let [protocol, ..] = rule.asks(Field::Protocol).first()?.first.to_be_bytes();
    Some((protocol, to_port(rule.asks(Field::DestinationPort).first()?.first)))
}

pub fn is_masquerade_chain(chain: &Chain) -> bool {
    ALL.iter().any(|owner| begins(&chain.name, owner.masquerade_chains))
}

pub fn is_pod_bridge(interface: &[u8]) -> bool {
    ALL.iter().any(|owner| begins(interface, owner.pod_bridges)) && !podman::is_bridge(interface)
}

/// Whether only a network plugin of Kubernetes makes such an interface.
pub fn is_node_interface(interface: &[u8]) -> bool {
    ALL.iter().any(|owner| begins(interface, owner.node_interfaces))
}

pub fn begins(name: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Whether a name is `prefix` and then a random id of so many hexadecimal digits.
fn has_id(name: &[u8], prefix: &str, digits: usize) -> bool {
    let is_id = |id: &[u8]| id.len() == digits && id.iter().all(u8::is_ascii_hexdigit);
    name.strip_prefix(prefix.as_bytes()).is_some_and(is_id)
}
