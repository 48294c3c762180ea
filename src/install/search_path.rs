//! Whether a caller that runs `iptables` by name reaches the shim's links.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::model::text;

/// What Docker and Kubernetes give a container whose image sets no PATH.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Miss {
    links: PathBuf,
    /// The `iptables` that PATH finds instead.
    pub found: Option<PathBuf>,
}

/// How PATH fails to lead to the links in `directory`, if it does. Links to `shim` elsewhere do as well.
pub fn miss(directory: &Path, shim: &Path) -> Option<Miss> {
    let path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    let is_ours = |entry: &Path| entry.canonicalize().is_ok_and(|entry| entry == directory);
    let first = std::env::split_paths(&path)
        .find(|entry| is_ours(entry) || entry.join("iptables").exists());
    let reaches = |entry: &PathBuf| {
        is_ours(entry) || entry.join("iptables").canonicalize().is_ok_and(|end| end == shim)
    };
    match first {
        Some(entry) if reaches(&entry) => None,
        first => {
            Some(Miss { links: directory.into(), found: first.map(|entry| entry.join("iptables")) })
        }
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let links = text::path(&self.links);
        match &self.found {
            Some(found) => write!(
                formatter,
                "PATH finds {} and not the links in {links}, so calls bypass the shim; install into that directory, or put {links} first in PATH",
                text::path(found)
            ),
            None => write!(
                formatter,
                "{links} is not in PATH, so calls by name will not reach the shim"
            ),
        }
    }
}
