//! The records that a container runtime keeps of each pod whose network it has set up.
//!
//! libcni writes one JSON file for each pod and network, and deletes it when the pod goes.

use std::fs::DirEntry;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::exec::host_root;
use crate::netfilter::Probed;
use crate::os::files;

pub const RECORDS: &str = "/var/lib/cni/results";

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

/// The records under `root`, or `None` if there is no directory of them that this process can read.
pub(crate) fn attachments(root: &Path) -> Probed<Option<Vec<Attachment>>> {
    let directory = host_root::resolve(root, Path::new(RECORDS))?;
    let Some(Ok(entries)) = directory.map(std::fs::read_dir) else { return Ok(None) };
    let mut all = Vec::new();
    let is_file = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
    for entry in entries.flatten().filter(is_file) {
        // A record that is half written, or of a later format, says nothing.
        all.extend(files::read(entry.path())?.and_then(|record| parse(&record)));
    }
    Ok(Some(all))
}

fn parse(record: &[u8]) -> Option<Attachment> {
    let record: Value = serde_json::from_slice(record).ok()?;
    let config = BASE64_STANDARD.decode(record["config"].as_str()?).ok()?;
    let config: Value = serde_json::from_slice(&config).ok()?;
    let plugins = config["plugins"].as_array().map_or(std::slice::from_ref(&config), |all| all);
    let (arguments, result) = (items(&record["cniArgs"]), &record["result"]);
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
