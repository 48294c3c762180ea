//! Calico. Its agent, Felix, routes each pod over a link of its own and enforces network policies.

use super::{BackendChoice, Owner};

pub const OWNER: Owner = Owner {
    processes: &["calico-node", "calico-felix", "calico"],
    chains: &["cali-"],
    policy_chains: &["cali-"],
    policy_tables: &["calico"],
    node_interfaces: &["vxlan.calico"],
    serves_pods: true,
    backend_choice: BackendChoice::Setting {
        variable: "FELIX_IPTABLESBACKEND",
        legacy: "Legacy",
        nft: "NFT",
    },
    ..Owner::named("Calico")
};

/// How the names of its pods' links begin. Nothing else uses this, so they count on any host.
pub const POD_LINK: &str = "cali";
