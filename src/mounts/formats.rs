//! The mounts as a CDI spec, a Compose file or a Kubernetes patch.

use std::hash::Hasher;
use std::path::Path;

use fnv::FnvHasher;
use serde_json::{Value, json};

use super::plan::{Kind, Mount};
use super::{Error, Workload};

pub(super) const CDI_KIND: &str = "iptables-shim.io/host";

pub fn cdi(mounts: &[Mount]) -> Result<String, Error> {
    let mut list = Vec::new();
    for mount in mounts {
        let source = plain(&mount.source)?;
        let target = plain(&mount.target)?;
        let options = ["ro", "nosuid", "nodev", "bind"];
        list.push(json!({ "hostPath": source, "containerPath": target, "options": options }));
    }
    let device = json!({ "name": "all", "containerEdits": { "mounts": list } });
    // podman 4.3 refuses any later version.
    let spec = json!({ "cdiVersion": "0.5.0", "kind": CDI_KIND, "devices": [device] });
    Ok(format!("{spec:#}\n"))
}

pub fn compose(mounts: &[Mount], service: &str) -> Result<String, Error> {
    // Compose expands variables in values, even in quotes.
    let value = |path| Ok::<_, Error>(quoted(&plain(path)?.replace('$', "$$")));
    let mut yaml = format!("services:\n  {}:\n    volumes:\n", quoted(service));
    for mount in mounts {
        let source = value(&mount.source)?;
        let target = value(&mount.target)?;
        // Docker would create an absent source as a directory, which as the lock breaks iptables-legacy.
        yaml += &format!(
            "      - {{type: bind, source: {source}, target: {target}, read_only: true, bind: {{create_host_path: false}}}}\n"
        );
    }
    Ok(yaml)
}

/// A strategic merge patch.
pub fn kubernetes(mounts: &[Mount], workload: &Workload) -> Result<String, Error> {
    let mut volumes = Vec::new();
    let mut volume_mounts = Vec::new();
    for mount in mounts {
        let source = plain(&mount.source)?;
        let name = volume_name(source);
        // Without a type, the runtime would create an absent source as a directory. kubelet makes the
        // lock 0644, but only on an nft node: on a legacy one, its own iptables has made it 0600.
        let kind = match mount.kind {
            Kind::File => "File",
            Kind::Directory => "Directory",
            Kind::Lock => "FileOrCreate",
        };
        let source = quoted(source);
        let volume = format!("  - {{name: {name}, hostPath: {{path: {source}, type: {kind}}}}}");
        if !volumes.contains(&volume) {
            volumes.push(volume);
        }
        let target = quoted(plain(&mount.target)?);
        // readOnly alone leaves a filesystem that is mounted below the directory writable.
        let below =
            if mount.kind == Kind::Directory { ", recursiveReadOnly: IfPossible" } else { "" };
        volume_mounts
            .push(format!("      - {{name: {name}, mountPath: {target}, readOnly: true{below}}}"));
    }

    let mut pod_spec = Vec::new();
    let lists =
        [("initContainers", &workload.init_containers), ("containers", &workload.containers)];
    for (list, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
        pod_spec.push(format!("{list}:"));
        for name in names {
            pod_spec.push(format!("  - name: {}", quoted(name)));
            pod_spec.push("    volumeMounts:".into());
            pod_spec.extend_from_slice(&volume_mounts);
        }
    }
    pod_spec.push("volumes:".into());
    pod_spec.extend(volumes);

    let mut yaml = String::new();
    let mut indent = String::new();
    for key in workload.pod_spec {
        yaml += &format!("{indent}{key}:\n");
        indent += "  ";
    }
    yaml.extend(pod_spec.iter().map(|line| format!("{indent}{line}\n")));
    Ok(yaml)
}

/// A patch replaces any volume of the same name, for every container. So a name stands for one path on
/// the host, in every release.
fn volume_name(source: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(source.as_bytes());
    format!("iptables-shim-{:016x}", hasher.finish())
}

/// A path as text that JSON and YAML read alike.
fn plain(path: &Path) -> Result<&str, Error> {
    let special = ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'];
    let is_plain = |text: &&str| !text.contains(char::is_control) && !text.contains(special);
    path.to_str().filter(is_plain).ok_or_else(|| Error::PathNotText(path.into()))
}

/// A JSON string, which is a YAML string too.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
