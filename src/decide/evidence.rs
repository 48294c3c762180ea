//! The facts that the decision may ask for.

use crate::model::markers::ALL_OF_KUBELETS;
use crate::model::{Backend, Lack, Table};

/// A fact, or the reason that it could not be probed.
pub type Fact<T, H> = Result<T, <H as Evidence>::Error>;

/// How much of a backend the caller can see. What it cannot see counts as empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Whole,
    /// Some tables are hidden: the caller is not root, or may not open IPv6 sockets.
    Partial,
    /// Legacy, for a caller that could read it only by name and has not, since nft holds a marker chain.
    Unread,
    /// The caller may not open the kind of socket that the backend takes.
    Nothing,
}

/// Facts about the kernel, the host and the caller. An implementation probes only when asked, and
/// gives the same answer when asked again. No answer depends on what it costs to find.
pub trait Evidence {
    /// Why a probe failed. The policy only passes it on, so this directory needs no error of its own.
    type Error;

    // The signs of the host.

    /// How many of kubelet's four chains the backend holds.
    fn kubelet_chains(&self, backend: Backend) -> Fact<usize, Self>;
    /// Whether the backend holds a marker chain of a daemon that runs on the host.
    fn has_daemon(&self, backend: Backend) -> Fact<bool, Self>;
    /// Where the host's own `iptables` leads, if that is visible.
    fn host_link(&self) -> Fact<Option<Backend>, Self>;

    // The plain rules.

    /// Whether the backend has no rule, no user chain and no DROP policy.
    fn is_empty(&self, backend: Backend) -> Fact<bool, Self>;
    fn has_drop_policy(&self, backend: Backend) -> Fact<bool, Self>;
    /// Legacy's and nft's number of rules and DROP policies. Unless the two are equal, only their
    /// order is exact.
    fn rule_counts(&self) -> Fact<[u64; 2], Self>;
    fn user_chains(&self, backend: Backend) -> Fact<u64, Self>;

    // Two facts that either backend can settle alone. An implementation may ask the cheaper one first.

    /// Whether the backend holds all four of kubelet's chains, or the other holds none.
    fn is_safe_from_kubelet(&self, backend: Backend) -> Fact<bool, Self> {
        Ok(self.kubelet_chains(backend)? == ALL_OF_KUBELETS
            || self.kubelet_chains(backend.other())? == 0)
    }
    /// Whether the backend is empty, and the other holds a daemon's marker chain.
    fn is_empty_beside_daemon(&self, backend: Backend) -> Fact<bool, Self> {
        Ok(self.is_empty(backend)? && self.has_daemon(backend.other())?)
    }

    // What the caller can see.

    fn view(&self, backend: Backend) -> Fact<View, Self>;

    // What a guess goes by.

    /// The iptables tables that exist, empty ones included.
    fn tables(&self, backend: Backend) -> Fact<Vec<Table>, Self>;
    /// Whether firewalld has a native nftables table.
    fn has_firewalld(&self) -> Fact<bool, Self>;
    /// Whether the module of any legacy table is loaded.
    fn has_legacy_module(&self) -> Fact<bool, Self>;
    /// Whether `nft_compat` is loaded or built in. `None` if the kernel does not show that.
    fn has_nft_compat(&self) -> Fact<Option<bool>, Self>;
    fn has_binary(&self, backend: Backend) -> Fact<bool, Self>;
    /// The capability, lock file or socket that this caller lacks for the backend. This is cheap.
    fn caller_lacks(&self, backend: Backend) -> Fact<Option<Lack>, Self>;
    /// The trial: what the kernel lacks for filter and nat rules in the backend. It may load the
    /// backend's modules and register its tables.
    fn kernel_lacks(&self, backend: Backend) -> Fact<Option<Lack>, Self>;
}
