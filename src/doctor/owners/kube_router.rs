//! kube-router, whose network policy controller k3s also has built in.

use super::Owner;

const CHAINS: &[&str] = &["KUBE-ROUTER-", "KUBE-NWPLCY-", "KUBE-POD-FW-"];

pub const OWNER: Owner = Owner {
    processes: &["kube-router"],
    chains: CHAINS,
    policy_chains: CHAINS,
    pod_bridges: &["kube-bridge"],
    serves_pods: true,
    ..Owner::named("kube-router")
};
