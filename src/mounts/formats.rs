//! The mounts as a CDI spec, a Compose file or a Kubernetes patch.

use std::path::Path;

use serde_json::{Value, json};

use super::Error;
use super::plan::{Kind, Mount};

pub(super) const CDI_KIND: &str = "iptables-shim.io/host";

pub fn cdi(mounts: &[Mount]) -> Result<String, Error> {
    let mut list = Vec::new();
    for mount in mounts {
        let (source, target) = (plain(&mount.source)?, plain(&mount.target)?);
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
        let (source, target) = (value(&mount.source)?, value(&mount.target)?);
        // Docker would create an absent source as a directory, which as the lock breaks iptables-legacy.
        yaml += &format!(
            "      - {{type: bind, source: {source}, target: {target}, read_only: true, bind: {{create_host_path: false}}}}\n"
        );
    }
    Ok(yaml)
}

/// A strategic merge patch for a DaemonSet, a Deployment or a StatefulSet.
pub fn kubernetes(mounts: &[Mount], container: &str) -> Result<String, Error> {
    let (mut sources, mut volumes, mut volume_mounts) = (Vec::new(), String::new(), String::new());
    for mount in mounts {
        let known = sources.iter().position(|&source| source == &mount.source);
        let name = format!("iptables-shim-{}", known.unwrap_or(sources.len()));
        if known.is_none() {
            sources.push(&mount.source);
            let path = quoted(plain(&mount.source)?);
            // Without a type, the runtime would create an absent source as a directory.
            let kind = match mount.kind {
                Kind::File => "File",
                Kind::Directory => "Directory",
                Kind::Lock => "FileOrCreate",
            };
            volumes +=
                &format!("        - {{name: {name}, hostPath: {{path: {path}, type: {kind}}}}}\n");
        }
        let path = quoted(plain(&mount.target)?);
        // readOnly alone leaves a filesystem that is mounted below the directory writable.
        let below =
            if mount.kind == Kind::Directory { ", recursiveReadOnly: IfPossible" } else { "" };
        volume_mounts +=
            &format!("            - {{name: {name}, mountPath: {path}, readOnly: true{below}}}\n");
    }
    let name = quoted(container);
    Ok(format!(
        "spec:\n  template:\n    spec:\n      containers:\n        - name: {name}\n          volumeMounts:\n{volume_mounts}      volumes:\n{volumes}"
    ))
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
