//! The modules that each backend needs, and who needs them.

use crate::model::{Backend, Family, Table};

/// The programs that need a module, as a set of the bits below.
pub type Users = u8;
pub const KUBERNETES: Users = 1;
pub const DOCKER: Users = 2;
/// Docker since release 28.
pub const NEW_DOCKER: Users = 4;
/// Some network plugins, or session affinity.
pub const SOME_CLUSTERS: Users = 8;
pub const EVERYONE: Users = 16;
/// Service meshes and VPNs.
pub const MESHES: Users = 32;

/// Each extension, its module and its option after `CONFIG_NETFILTER_`. REJECT has one for each family.
pub const EXTENSIONS: [(&str, &str, &str, Users); 12] = [
    ("tcp", "xt_tcpudp", "XTABLES", KUBERNETES | DOCKER),
    ("conntrack", "xt_conntrack", "XT_MATCH_CONNTRACK", KUBERNETES | DOCKER),
    ("addrtype", "xt_addrtype", "XT_MATCH_ADDRTYPE", KUBERNETES | DOCKER),
    ("MASQUERADE", "xt_MASQUERADE", "XT_TARGET_MASQUERADE", KUBERNETES | DOCKER),
    ("DNAT", "xt_nat", "XT_NAT", KUBERNETES | DOCKER),
    ("comment", "xt_comment", "XT_MATCH_COMMENT", KUBERNETES),
    ("mark", "xt_mark", "XT_MARK", KUBERNETES),
    ("MARK", "xt_mark", "XT_MARK", KUBERNETES),
    ("statistic", "xt_statistic", "XT_MATCH_STATISTIC", KUBERNETES),
    ("REJECT", "", "", KUBERNETES),
    ("multiport", "xt_multiport", "XT_MATCH_MULTIPORT", SOME_CLUSTERS),
    ("recent", "xt_recent", "XT_MATCH_RECENT", SOME_CLUSTERS),
];

/// Extensions that Kubernetes and Docker do not use, so that an image may lack them.
const MESH_EXTENSIONS: [(&str, &str, &str, Users); 2] =
    [("owner", "xt_owner", "XT_MATCH_OWNER", MESHES), ("set", "xt_set", "XT_SET", MESHES)];

const TABLES: [(&str, Users); 4] =
    [("filter", EVERYONE), ("nat", EVERYONE), ("mangle", KUBERNETES), ("raw", NEW_DOCKER | MESHES)];

/// One module that a backend needs.
pub struct Part {
    pub module: String,
    /// The kernel's option for it.
    pub option: String,
    pub users: Users,
    pub probe: Probe,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    /// ip_tables or ip6_tables.
    LegacyCore(Family),
    LegacyTable(Table),
    NfTables,
    NftCompat,
    NatChains(Family),
    Extension(Family, &'static str),
}

/// The modules that the users in `wanted` need for a backend, each after those that it depends on.
pub fn parts(backend: Backend, families: &[Family], wanted: Users) -> Vec<Part> {
    let mut all = Vec::new();
    let mut add = |module: String, option: String, users: Users, probe| {
        let option = format!("CONFIG_{option}");
        all.extend((users & wanted != 0).then_some(Part { module, option, users, probe }));
    };
    if backend == Backend::Nft {
        add("nf_tables".into(), "NF_TABLES".into(), EVERYONE, Probe::NfTables);
        add("nft_compat".into(), "NFT_COMPAT".into(), EVERYONE, Probe::NftCompat);
    }
    for &family in families {
        let ip = family.name();
        let option = |name: &str| format!("{ip}_NF_{name}").to_ascii_uppercase();
        if backend == Backend::Nft {
            add("nft_chain_nat".into(), "NFT_NAT".into(), EVERYONE, Probe::NatChains(family));
        } else {
            add(format!("{ip}_tables"), option("IPTABLES"), EVERYONE, Probe::LegacyCore(family));
            for (name, users) in TABLES {
                let table = Table::new(family, name);
                add(table.module(), option(name), users, Probe::LegacyTable(table));
            }
        }
        for (name, module, own_option, users) in EXTENSIONS.into_iter().chain(MESH_EXTENSIONS) {
            let (module, option) = match module {
                "" => (format!("{ip}t_{name}"), option("TARGET_REJECT")),
                _ => (module.into(), format!("NETFILTER_{own_option}")),
            };
            add(module, option, users, Probe::Extension(family, name));
        }
    }
    all
}

impl Part {
    pub fn describe(&self) -> String {
        let purpose = match self.probe {
            Probe::LegacyCore(_) | Probe::NfTables => "the backend itself".into(),
            Probe::NftCompat => "every match and target".into(),
            Probe::NatChains(_) => "the nat table".into(),
            Probe::LegacyTable(table) => format!("the {} table", table.name),
            Probe::Extension(Family::Ip, name) => format!("the {name} extension"),
            Probe::Extension(Family::Ip6, name) => format!("the {name} extension, for IPv6"),
        };
        format!("{} ({purpose})", self.module)
    }
}
