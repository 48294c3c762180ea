//! Why the wrapper leaves a container alone.

use std::path::PathBuf;

use crate::model::{Backend, text};

/// Its text is a clause about the container.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("it has no NET_ADMIN over its network")]
    NoNetAdmin,
    #[error("it has no iptables")]
    NoIptables,
    #[error("it has the shim already")]
    HasShim,
    #[error("it has a network of its own, where the shim would have no better backend to choose")]
    OwnNetwork,

    #[error("it has opted out")]
    OptedOut,
    #[error("its iptables does not end at an xtables multi binary")]
    NoMultiBinary,
    #[error("{} has file capabilities or is set-uid, which a mount would hide", text::path(.0))]
    FileCapabilities(PathBuf),
    #[error("{} finds its libraries by its own path, so it cannot be moved", text::path(.0))]
    RelativeLibraries(PathBuf),
    #[error("it has a mount of its own at {}", text::path(.0))]
    OwnMount(PathBuf),
    #[error("it installs or upgrades iptables at its start, and a mounted file cannot be replaced")]
    UpgradesAtStart,
    #[error("its / is not root's, or others can write it, so the shim would not trust its mounts")]
    UntrustedRoot,
    #[error("/.iptables-shim cannot be made a mount point in it")]
    NoMountPoint,
    #[error("it has no mount namespace of its own")]
    SharedMountNamespace,
    #[error("it has no /proc, which the shim needs")]
    NoProc,
    #[error("{} may forbid it to run the shim", text::printable(.0.as_bytes()))]
    Confined(String),
    #[error("it sets {0} to a value that the shim would obey or refuse")]
    OwnSetting(&'static str),
    #[error("the host uses legacy, which needs NET_RAW")]
    LegacyNeedsNetRaw,
    #[error("the host uses legacy, whose tables only root can list, and it runs as another user")]
    LegacyNeedsRoot,
    #[error("it lacks the {0} backend, and the host has no such binary to lend")]
    NothingToLend(Backend),
    #[error("it lacks the {0} backend, and its /etc/ld.so.preload would break the host's binary")]
    Preloads(Backend),
    #[error("it lacks the {0} backend, and the host lacks its extension {1}")]
    OwnExtension(Backend, String),
    #[error(
        "it lacks the {0} backend, and SYS_ADMIN would let it write the host's if that were lent"
    )]
    CouldWriteHost(Backend),
}

impl Reason {
    /// Whether the container might have needed the shim.
    pub fn is_obstacle(&self) -> bool {
        !matches!(self, Self::NoNetAdmin | Self::NoIptables | Self::HasShim | Self::OwnNetwork)
    }

    /// What would make the container agree all the same.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::OptedOut => {
                "remove IPTABLES_SHIM_INJECT and the annotation iptables-shim.io/inject"
            }
            Self::OwnSetting(_) => "unset that variable, or give it the host's backend",
            Self::OwnNetwork => "give its backend what it lacks, or add the other one to its image",
            Self::LegacyNeedsNetRaw => "give it NET_RAW",
            Self::LegacyNeedsRoot => "run it as root",
            Self::OwnMount(_) => {
                "remove that mount, or let its iptables lead to the host's backend"
            }
            Self::NothingToLend(_)
            | Self::Preloads(_)
            | Self::OwnExtension(..)
            | Self::CouldWriteHost(_) => "add that backend to its image",
            _ => "build the shim into its image, or link its iptables to the host's backend",
        }
    }
}
