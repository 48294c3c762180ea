//! The two backends, and the names that stand for them.

use std::fmt;
use std::path::Path;

use super::{Tool, multi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "cli",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
pub enum Backend {
    Legacy,
    Nft,
}

impl Backend {
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Nft];

    pub fn name(self) -> &'static str {
        match self {
            Self::Legacy => "legacy",
            Self::Nft => "nft",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::BOTH.into_iter().find(|backend| backend.name() == name)
    }

    pub fn other(self) -> Self {
        match self {
            Self::Legacy => Self::Nft,
            Self::Nft => Self::Legacy,
        }
    }

    /// Reads a backend's name as people type it.
    pub fn from_typed(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "legacy" | "iptables-legacy" => Some(Self::Legacy),
            "nft" | "nf_tables" | "nftables" | "iptables-nft" => Some(Self::Nft),
            _ => None,
        }
    }

    /// The backend of a real binary, going by its file name. A wrapper has none.
    pub fn of_binary(path: &Path) -> Option<Self> {
        match multi::name_of(path) {
            Some("xtables-nft-multi") => Some(Self::Nft),
            Some(_) => Some(Self::Legacy),
            None => Tool::all().find_map(|tool| tool.backend_in(path.file_name()?.to_str()?)),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_binaries_are_known_by_their_whole_name() {
        for (name, backend) in [
            ("/usr/sbin/xtables-nft-multi", Some(Backend::Nft)),
            ("xtables-legacy-multi", Some(Backend::Legacy)),
            ("xtables-multi", Some(Backend::Legacy)),
            ("ip6tables-legacy-save", Some(Backend::Legacy)),
            ("ebtables-nft", Some(Backend::Nft)),
            ("xtables-nft-multi.before-shim", Some(Backend::Nft)),
            ("iptables.before-shim", None),
            ("iptables", None),
            ("iptables-save", None),
            ("iptables-wrapper", None),
            ("iptables-nft-wrapper", None),
            ("/opt/legacy/iptables-detect.sh", None),
        ] {
            assert_eq!(Backend::of_binary(Path::new(name)), backend, "{name}");
        }
    }
}
