//! firewalld. It has a native table, or on its iptables backend the built-in chains and others whose
//! names have no common prefix.

use super::{Owner, docker};
use crate::doctor::Fix;
use crate::ruleset::TableRules;

pub const NATIVE_TABLE: &str = "firewalld";

pub const OWNER: Owner = Owner {
    chains: &["INPUT_ZONES", "INPUT_direct", "FORWARD_ZONES"],
    ..Owner::named("firewalld")
};

pub fn runs_in(table: &TableRules) -> bool {
    table.name == NATIVE_TABLE.as_bytes()
        || table.iptables().is_some() && table.chain("FORWARD_direct").is_some()
}

/// Whether its native table is that of release 2.0 or later, which is the first to have this chain.
pub fn is_2_or_later(table: &TableRules) -> bool {
    table.chain("filter_FORWARD_POLICIES").is_some()
}

/// It has this table only in panic mode, and during a reload.
pub fn is_panic_table(table: &TableRules) -> bool {
    table.name == b"firewalld_policy_drop"
}

pub fn end_panic() -> Fix {
    Fix::new()
        .note("firewalld is in panic mode, or has not finished a reload. Once the cause for panic is gone:")
        .suggest(["firewall-cmd --panic-off".into()])
}

pub fn return_to_dockers_zone(bridge: &str) -> Fix {
    Fix::new()
        .note("Docker keeps its bridges in the zone `docker`, and does not start if one is in another.")
        .run(bind(docker::ZONE, bridge))
}

pub fn open_port(port: u16, protocol: &str) -> Fix {
    Fix::new()
        .note("No zone of firewalld's admits this. The default zone would admit everybody in it, so consider a zone for the cluster:")
        .suggest(now_and_permanently(&format!("--add-port={port}/{protocol}")))
}

pub fn trust(network: &str) -> Fix {
    Fix::new()
        .note("No zone or policy of firewalld's admits this traffic. The trusted zone would, and would also")
        .note("admit it to this host and to all of its networks. If that is acceptable:")
        .suggest(bind("trusted", network))
}

fn bind(zone: &str, interface: &str) -> [String; 2] {
    now_and_permanently(&format!("--zone={zone} --change-interface={interface}"))
}

fn now_and_permanently(options: &str) -> [String; 2] {
    ["", " --permanent"].map(|when| format!("firewall-cmd{when} {options}"))
}
