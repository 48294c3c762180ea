//! The containers of a Kubernetes workload that are to get the mounts.

use serde_json::Value;

use super::Error;

/// Where each kind of object has its pod's spec: a DaemonSet and its kin, a CronJob, and a Pod.
const POD_SPECS: [&[&str]; 3] = [
    &["spec", "template", "spec"],
    &["spec", "jobTemplate", "spec", "template", "spec"],
    &["spec"],
];

pub struct Workload {
    /// The keys that lead to the pod's spec.
    pub pod_spec: &'static [&'static str],
    /// Each list is in the workload's own order, which a patch must not change.
    pub init_containers: Vec<String>,
    pub containers: Vec<String>,
}

impl Workload {
    /// A DaemonSet or its kin that is known only by a container's name.
    pub fn with_container(name: &str) -> Self {
        Self { pod_spec: POD_SPECS[0], init_containers: Vec::new(), containers: vec![name.into()] }
    }

    /// From `kubectl get --output json`: the container called `name`, or else all that can write rules.
    pub fn parse(json: &[u8], name: Option<&str>) -> Result<Self, Error> {
        let object: Value = serde_json::from_slice(json).map_err(Error::WorkloadNotJson)?;
        let at = |keys: &[&str]| keys.iter().fold(&object, |value, key| &value[key]);
        let has_containers = |keys: &&[&str]| at(keys)["containers"].is_array();
        let pod_spec = POD_SPECS.into_iter().find(has_containers).ok_or(Error::NoPodSpec)?;

        let names = |list: &str, is_wanted: &dyn Fn(&Value) -> bool| -> Vec<String> {
            let all = at(pod_spec)[list].as_array().into_iter().flatten();
            let wanted = all.filter(|container| is_wanted(container));
            wanted.filter_map(|container| container["name"].as_str().map(String::from)).collect()
        };
        let is_wanted = |container: &Value| match name {
            Some(name) => container["name"] == name,
            None => can_write_rules(container),
        };
        let init_containers = names("initContainers", &is_wanted);
        let containers = names("containers", &is_wanted);
        if init_containers.is_empty() && containers.is_empty() {
            let all = [names("initContainers", &|_| true), names("containers", &|_| true)].concat();
            return Err(match name {
                Some(name) => Error::NoSuchContainer { name: name.into(), all },
                None => Error::NoContainerWritesRules { all },
            });
        }
        Ok(Self { pod_spec, init_containers, containers })
    }
}

fn can_write_rules(container: &Value) -> bool {
    let context = &container["securityContext"];
    let added = context["capabilities"]["add"].as_array().into_iter().flatten();
    let mut added = added.filter_map(Value::as_str).map(str::to_ascii_uppercase);
    context["privileged"] == true
        || added.any(|name| matches!(name.as_str(), "NET_ADMIN" | "CAP_NET_ADMIN" | "ALL"))
}
