//! flannel, on its own or built into k3s. The CNI bridge plugin makes its pods' bridge.

use super::Owner;

pub const OWNER: Owner = Owner {
    chains: &["FLANNEL-"],
    masquerade_chains: &["FLANNEL-POSTRTG"],
    serves_pods: true,
    ..Owner::named("flannel")
};
