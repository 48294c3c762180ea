//! The owners that doctor knows by their names alone.

use super::{BackendChoice, Owner};

pub const WEAVE: Owner = Owner {
    image: "weave",
    processes: &["weave-npc", "weaver"],
    chains: &["WEAVE"],
    policy_chains: &["WEAVE-NPC"],
    pod_bridges: &["weave"],
    serves_pods: true,
    backend_choice: BackendChoice::Setting {
        variable: "IPTABLES_BACKEND",
        legacy: "legacy",
        nft: "nft",
    },
    ..Owner::named("Weave Net")
};

pub const ANTREA: Owner = Owner {
    chains: &["ANTREA-"],
    policy_chains: &["ANTREA-"],
    node_interfaces: &["antrea-gw0"],
    serves_pods: true,
    ..Owner::named("Antrea")
};

pub const AWS_VPC: Owner = Owner {
    image: "aws-node",
    chains: &["AWS-SNAT-CHAIN", "AWS-CONNMARK-CHAIN"],
    serves_pods: true,
    ..Owner::named("the AWS VPC plugin")
};

/// Its chains are never deleted, so `chains` leaves them out.
pub const AZURE_NPM: Owner =
    Owner { policy_chains: &["AZURE-NPM"], serves_pods: true, ..Owner::named("Azure NPM") };

pub const NETWORK_POLICIES: Owner = Owner {
    policy_tables: &["kube-network-policies"],
    serves_pods: true,
    ..Owner::named("kube-network-policies")
};

pub const OVN: Owner = Owner {
    chains: &["OVN-KUBE-"],
    node_interfaces: &["ovn-k8s-mp0"],
    serves_pods: true,
    ..Owner::named("OVN")
};

pub const KINDNET: Owner = Owner {
    chains: &["KIND-MASQ"],
    masquerade_chains: &["KIND-MASQ-AGENT"],
    serves_pods: true,
    ..Owner::named("kindnet")
};

pub const IP_MASQ_AGENT: Owner =
    Owner { chains: &["IP-MASQ"], serves_pods: true, ..Owner::named("ip-masq-agent") };

pub const TAILSCALE: Owner = Owner { chains: &["ts-"], ..Owner::named("Tailscale") };

pub const ISTIO: Owner = Owner { chains: &["ISTIO_"], ..Owner::named("Istio") };

pub const LINKERD: Owner = Owner { chains: &["PROXY_INIT_"], ..Owner::named("Linkerd") };
