//! Why the mounts could not be worked out.

use std::path::PathBuf;

use crate::model::text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this is a container, and the host's root is not visible; run this on the host, or set IPTABLES_SHIM_HOST_ROOT (to / if this container is itself the host)"
    )]
    InContainer,

    #[error("give the shim's path on the host with --shim")]
    ShimUnnamed,

    #[error("{} on the host is not an executable shim that supports these mounts; give one's absolute path with --shim", text::path(.0))]
    NoShim(PathBuf),

    #[error("the host has no iptables to mount; install it there")]
    NoIptables,

    #[error("the host's iptables would not run in a container: {0}")]
    Unusable(#[from] crate::exec::Unusable),

    #[error(
        "the host's iptables needs a file directly in {}, which is too much to show a container; move that file",
        text::path(.0)
    )]
    TooBroad(PathBuf),

    #[error(
        "/run/xtables.lock is a directory, which breaks iptables-legacy (`docker -v` makes one of an absent file); remove it"
    )]
    LockIsDirectory,

    #[error("{} holds a control character or is not UTF-8; move it to a plainer path", text::path(.0))]
    PathNotText(PathBuf),

    #[error("cannot {action} {}: {cause}", text::path(.path))]
    File { action: &'static str, path: PathBuf, cause: std::io::Error },

    #[error("the workload is not JSON ({0}); give what `kubectl get --output json` prints")]
    WorkloadNotJson(serde_json::Error),

    #[error(
        "the workload has no pod's spec; give one DaemonSet, Deployment, StatefulSet, Job, CronJob or Pod"
    )]
    NoPodSpec,

    #[error("the workload has no container {name}, only {}", listed(.all))]
    NoSuchContainer { name: String, all: Vec<String> },

    #[error("no container of the workload has NET_ADMIN; give --name, with one of {}", listed(.all))]
    NoContainerWritesRules { all: Vec<String> },
}

fn listed(names: &[String]) -> String {
    text::printable(names.join(", ").as_bytes())
}
