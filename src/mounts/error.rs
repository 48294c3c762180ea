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

    #[error("{} on the host is not an executable shim that supports the mount; give one's absolute path with --shim", text::path(.0))]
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
}
