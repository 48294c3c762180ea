//! Whose a chain or an interface seems to be, going by its name.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub name: &'static str,
    /// Kubernetes or a network plugin: pods depend on its rules.
    pub serves_pods: bool,
}

/// The first prefix that matches wins.
const POD_NETWORKS: [(&str, &str); 14] = [
    ("KUBE-ROUTER-", "kube-router"),
    ("KUBE-NWPLCY-", "kube-router"),
    ("KUBE-POD-FW-", "kube-router"),
    ("KUBE-", "Kubernetes"),
    ("CNI-", "CNI plugins"),
    ("cali-", "Calico"),
    ("CILIUM_", "Cilium"),
    ("FLANNEL-", "flannel"),
    ("WEAVE", "Weave Net"),
    ("ANTREA-", "Antrea"),
    ("AWS-", "the AWS VPC plugin"),
    ("OVN-", "OVN"),
    ("KIND-", "kindnet"),
    ("IP-MASQ", "ip-masq-agent"),
];

const OTHERS: [(&str, &str); 11] = [
    ("DOCKER", "Docker"),
    ("NETAVARK", "podman"),
    ("ufw", "ufw"),
    ("LIBVIRT_", "libvirt"),
    ("INPUT_ZONES", "firewalld"),
    ("INPUT_direct", "firewalld"),
    ("FORWARD_ZONES", "firewalld"),
    ("f2b-", "fail2ban"),
    ("ts-", "Tailscale"),
    ("ISTIO_", "Istio"),
    ("PROXY_INIT_", "Linkerd"),
];

const POD_INTERFACES: [&str; 6] = ["cni", "cbr", "flannel", "kube-bridge", "cali", "cilium"];

pub fn of_chain(chain: &[u8]) -> Option<Owner> {
    let search = |list: &[(&str, &'static str)], serves_pods| {
        let &(_, name) = list.iter().find(|(prefix, _)| chain.starts_with(prefix.as_bytes()))?;
        Some(Owner { name, serves_pods })
    };
    search(&POD_NETWORKS, true).or_else(|| search(&OTHERS, false))
}

pub fn serves_pods(chain: &[u8]) -> bool {
    of_chain(chain).is_some_and(|owner| owner.serves_pods)
}

/// Whether a network plugin names its interfaces like this.
pub fn is_for_pods(interface: &[u8]) -> bool {
    POD_INTERFACES.iter().any(|prefix| interface.starts_with(prefix.as_bytes()))
}

/// Whether Docker or a network plugin does. `br-ex` and `br-lan` are uplinks, and must not match.
pub fn is_for_containers(interface: &[u8]) -> bool {
    let is_network_id = |id: &[u8]| id.len() == 12 && id.iter().all(u8::is_ascii_hexdigit);
    is_for_pods(interface)
        || interface.starts_with(b"docker")
        || interface.strip_prefix(b"br-").is_some_and(is_network_id)
}
