//! Whose a chain or an interface seems to be, going by its name.

pub use crate::ruleset::link_names::{POD_LINKS, begins, is_bpf_datapath, is_overlay};
use crate::ruleset::{Chain, TableRules};

pub const CNI_PLUGINS: &str = "CNI plugins";

/// Each owner and how its chains' names begin. The first that matches wins.
pub const POD_NETWORKS: [(&str, &str); 12] = [
    ("kube-router", "KUBE-ROUTER- KUBE-NWPLCY- KUBE-POD-FW-"),
    ("Kubernetes", "KUBE-"),
    (CNI_PLUGINS, "CNI-"),
    ("Calico", "cali-"),
    ("Cilium", "CILIUM_"),
    ("flannel", "FLANNEL-"),
    ("Weave Net", "WEAVE"),
    ("Antrea", "ANTREA-"),
    ("the AWS VPC plugin", "AWS-SNAT-CHAIN AWS-CONNMARK-CHAIN"),
    ("OVN", "OVN-KUBE-"),
    ("kindnet", "KIND-MASQ"),
    ("ip-masq-agent", "IP-MASQ"),
];

const OTHERS: [(&str, &str); 9] = [
    ("Docker", "DOCKER"),
    ("podman", "NETAVARK"),
    ("ufw", "ufw"),
    ("libvirt", "LIBVIRT_"),
    ("firewalld", "INPUT_ZONES INPUT_direct FORWARD_ZONES"),
    ("fail2ban", "f2b-"),
    ("Tailscale", "ts-"),
    ("Istio", "ISTIO_"),
    ("Linkerd", "PROXY_INIT_"),
];

/// The chains in which a network plugin enforces network policies.
const NETWORK_POLICIES: &str =
    "cali- KUBE-POD-FW- KUBE-NWPLCY- KUBE-ROUTER- WEAVE-NPC CILIUM_ ANTREA- AZURE-NPM";
const POD_BRIDGES: &str = "cni cbr kube-bridge weave";

/// How an owner of chains is likely to appear in the name of its container or image.
pub fn in_image_names(owner: &str) -> &str {
    match owner {
        "Kubernetes" => "kube-proxy",
        "Weave Net" => "weave",
        "the AWS VPC plugin" => "aws-node",
        // Every image from Docker Hub has the plain word in its name.
        "Docker" => "dind",
        name => name,
    }
}

pub fn of_chain(chain: &[u8]) -> Option<&'static str> {
    let mut all = POD_NETWORKS.into_iter().chain(OTHERS);
    all.find_map(|(owner, prefixes)| begins(chain, prefixes).then_some(owner))
}

/// Whether it is a chain of Kubernetes or a network plugin, on whose rules pods depend.
pub fn serves_pods(chain: &[u8]) -> bool {
    POD_NETWORKS.iter().any(|(_, prefixes)| begins(chain, prefixes))
}

pub fn drops(chain: &Chain) -> bool {
    chain.policy_is_drop || chain.rules.iter().any(|rule| rule.drops())
}

/// Whether a chain drops what a user has asked to have dropped: by a network policy, or by making a
/// Docker network internal. A plugin's chain counts only if it is live, and not left in the other backend.
pub fn is_policy(table: &TableRules, chain: &Chain, is_live: bool) -> bool {
    let name = &*chain.name;
    begins(&table.name, "docker-bridges calico kube-network-policies")
        || name.starts_with(b"DOCKER") && name != b"DOCKER-USER"
        || name.starts_with(b"NETAVARK_ISOLATION")
        || is_live && begins(name, NETWORK_POLICIES)
}

pub fn is_firewalld(table: &TableRules) -> bool {
    table.name == b"firewalld"
        || table.iptables().is_some() && table.chain("FORWARD_direct").is_some()
}

pub fn is_pod_bridge(interface: &[u8]) -> bool {
    begins(interface, POD_BRIDGES) && !is_podman_bridge(interface)
}

pub fn is_podman_bridge(interface: &[u8]) -> bool {
    begins(interface, "podman cni-podman")
}

/// `br-ex` and `br-lan` are uplinks, and must not match.
pub fn is_docker_bridge(interface: &[u8]) -> bool {
    interface.starts_with(b"docker") || has_id(interface, "br-", 12)
}

/// Whether a name is `prefix` and then a random id of so many hexadecimal digits.
pub fn has_id(name: &[u8], prefix: &str, digits: usize) -> bool {
    let is_id = |id: &[u8]| id.len() == digits && id.iter().all(u8::is_ascii_hexdigit);
    name.strip_prefix(prefix.as_bytes()).is_some_and(is_id)
}
