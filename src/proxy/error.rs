//! Why a call stops short of the real binary, and with which exit status.

use nix::errno::Errno;
use thiserror::Error;

use crate::exec;
use crate::netfilter::ProbeError;
use crate::os::describe;

#[derive(Debug, Error)]
pub enum Error {
    #[error("{name} is \"{value}\"; set it to {expected}, or unset it")]
    Setting { name: &'static str, value: String, expected: &'static str },

    #[error(
        "cannot tell which iptables backend the host uses: {0}; fix that, or set IPTABLES_MODE to legacy or nft"
    )]
    CouldNotProbe(#[from] ProbeError),

    #[error(
        "the first argument must name one of this binary's tools, such as iptables or ip6tables-save"
    )]
    NoTool,

    #[error(transparent)]
    Exec(#[from] exec::Error),

    #[error("cannot give up set-uid or set-gid privilege: {}; remove those mode bits", describe(*.0))]
    StillPrivileged(Errno),
}

impl Error {
    /// Never 1, which kube-proxy reads as "the chain exists".
    pub fn status(&self) -> u8 {
        match self {
            Self::Setting { .. } | Self::NoTool => 2,
            Self::CouldNotProbe(_) => 4,
            Self::Exec(error) => error.status(),
            Self::StillPrivileged(_) => 126,
        }
    }
}
