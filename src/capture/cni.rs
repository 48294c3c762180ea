//! The records that a container runtime keeps of each pod whose network it has set up.
//!
//! libcni writes one JSON file for each pod and network, and deletes it when the pod goes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Captured, Key, Machine, direct, optional, shim, unless_forbidden};
use crate::os::files::leads_nowhere;

pub const RECORDS: &str = "/var/lib/cni/results";

#[derive(Serialize, Deserialize)]
pub struct Attachment {
    /// The id of the pod's sandbox. The plugins put it in the comments of their rules.
    pub container: String,
    /// The name of the network that it is attached to.
    pub network: String,
    pub has_ipv6: bool,
    /// `namespace/name`, for a pod of Kubernetes'.
    pub pod: Option<String>,
    /// The interfaces that the plugins report on the host's side.
    pub interfaces: Vec<String>,
    /// The portmap plugin was asked to forward a port of the host's to it.
    pub has_host_port: bool,
    /// The bridge or ptp plugin was asked to masquerade it.
    pub is_masqueraded: bool,
}

/// The host's records, or `None` if there is no directory of them that this process can read.
pub fn attachments(machine: &Machine) -> Captured<Option<Vec<Attachment>>> {
    let Some(directory) = machine.resolve(&shim::files_root(machine)?, RECORDS)? else {
        return Ok(None);
    };
    let Some(records) = unless_forbidden(machine.files_in(&directory))? else { return Ok(None) };
    // A record holds the plugins' whole configuration, which may have credentials in it. One that is
    // half written, or of a later format, says nothing.
    let mut all = Vec::new();
    for path in records {
        let key = Key::about_path("cni-attachment", &path);
        let attachment = machine.fact(key, |_| Ok(parse(&direct::contents(&path)?)));
        // The pod may have gone since the listing.
        all.extend(optional(attachment, leads_nowhere)?.flatten());
    }
    Ok(Some(all))
}

fn parse(record: &[u8]) -> Option<Attachment> {
    let record: Value = serde_json::from_slice(record).ok()?;
    let config = BASE64_STANDARD.decode(record["config"].as_str()?).ok()?;
    let config: Value = serde_json::from_slice(&config).ok()?;
    let plugins = config["plugins"].as_array().map_or(std::slice::from_ref(&config), |all| all);
    let arguments = items(&record["cniArgs"]);
    let result = &record["result"];
    let argument = |name: &str| arguments.iter().find(|pair| pair[0] == name)?[1].as_str();
    let pod = argument("K8S_POD_NAMESPACE").zip(argument("K8S_POD_NAME"));
    let mut addresses = items(&result["ips"]).iter().filter_map(|ip| ip["address"].as_str());
    let on_host = items(&result["interfaces"]).iter().filter(|one| one["sandbox"].is_null());
    let mut masquerading = plugins.iter().filter(|plugin| plugin["ipMasq"] == true);
    Some(Attachment {
        container: record["containerId"].as_str()?.into(),
        network: record["networkName"].as_str().unwrap_or_default().into(),
        has_ipv6: addresses.any(|address| address.contains(':')),
        pod: pod.map(|(namespace, name)| format!("{namespace}/{name}")),
        interfaces: on_host.filter_map(|one| one["name"].as_str().map(String::from)).collect(),
        has_host_port: !items(&record["capabilityArgs"]["portMappings"]).is_empty()
            && plugins.iter().any(|plugin| plugin["type"] == "portmap"),
        is_masqueraded: masquerading.any(|one| one["type"] == "bridge" || one["type"] == "ptp"),
    })
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |items| items)
}
