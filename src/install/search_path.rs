//! Whether a caller that runs `iptables` by name reaches the shim's links.

use std::fmt;
use std::path::{Path, PathBuf};

use super::place::resolves_to;
use crate::model::text;

/// What Docker and Kubernetes give a container whose image sets no PATH.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Miss {
    links: PathBuf,
    /// The `iptables` that PATH finds instead.
    pub found: Option<PathBuf>,
}

pub fn directories() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())).collect()
}

/// How PATH fails to lead to the links in `directory`, if it does. Links to `shim` elsewhere do as well.
pub fn miss(directory: &Path, shim: &Path) -> Option<Miss> {
    for entry in directories() {
        let iptables = entry.join("iptables");
        if resolves_to(&entry, directory) || resolves_to(&iptables, shim) {
            return None;
        }
        if iptables.exists() {
            return Some(Miss { links: directory.into(), found: Some(iptables) });
        }
    }
    Some(Miss { links: directory.into(), found: None })
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let links = text::path(&self.links);
        formatter.write_str(&match self.found.as_deref().map(text::path) {
            Some(found) => format!(
                "PATH finds {found} and not the links in {links}, so calls bypass the shim; install into that directory, or put {links} first in PATH"
            ),
            None => format!("{links} is not in PATH, so calls by name will not reach the shim"),
        })
    }
}
