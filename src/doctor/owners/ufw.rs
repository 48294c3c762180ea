//! ufw. The policies of the built-in chains are its own too.

use std::net::SocketAddr;

use super::{Owner, begins};
use crate::doctor::Fix;
use crate::ruleset::Chain;

pub const OWNER: Owner = Owner { chains: &["ufw"], ..Owner::named("ufw") };

/// Whether it holds the rules that `ufw allow` and its kin have made.
pub fn is_user_chain(chain: &Chain) -> bool {
    begins(&chain.name, &["ufw-user-", "ufw6-user-"])
}

/// Admits a port of the host's. With no `clients`, it is for the operator to say who may come.
pub fn allow(input: &str, clients: Option<&str>, port: u16, protocol: &str) -> Fix {
    let from = clients.unwrap_or("CLIENTS");
    let command =
        format!("ufw allow in on {input} from {from} to any port {port} proto {protocol}");
    Fix::new()
        .note("ufw decides what reaches this host. To admit this traffic:")
        .run_if(clients.is_some(), [command])
}

/// Admits what is forwarded between two interfaces, to one server and protocol or to all.
pub fn allow_route(input: &str, output: &str, server: Option<(SocketAddr, &str)>) -> Fix {
    let mut command = route(input, output);
    if let Some((server, protocol)) = server {
        command += &format!(" to {} port {} proto {protocol}", server.ip(), server.port());
    }
    Fix::new().note("ufw decides what this host forwards. To admit this traffic:").run([command])
}

/// The same, where it admits more than is needed.
pub fn suggest_route(input: &str, output: &str) -> Fix {
    Fix::new()
        .note(format!(
            "ufw decides what this host forwards. This would admit it, and also open every private network behind {output}:"
        ))
        .suggest([route(input, output)])
}

fn route(input: &str, output: &str) -> String {
    format!("ufw route allow in on {input} out on {output}")
}

pub fn allow_network(network: &str) -> Fix {
    Fix::new().note(format!(
        "ufw drops this. Admit the traffic of {network} with `ufw allow` or `ufw route allow`."
    ))
}
