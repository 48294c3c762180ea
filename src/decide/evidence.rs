//! The questions that the decision may ask.

use crate::model::backend::Backend;
use crate::model::claim::Claim;
use crate::model::tables::{Bounds, Lack, Table};
use crate::netfilter::Probed;

/// Facts about the caller, the kernel and the host. An implementation probes only when asked.
pub trait Evidence {
    /// The backend that `IPTABLES_MODE` names.
    fn forced(&self) -> Option<Backend>;
    /// Whether the caller has CAP_NET_ADMIN over this network namespace.
    fn may_write_rules(&self) -> bool;
    /// Whether it has CAP_NET_RAW, which iptables-legacy needs too.
    fn has_net_raw(&self) -> bool;
    fn has_binary(&self, backend: Backend) -> Probed<bool>;

    fn cached(&self) -> Probed<Option<Claim>>;
    /// Seconds since boot.
    fn now(&self) -> Probed<u64>;

    /// Whether the caller cannot list the legacy tables. The questions about legacy then cover
    /// only filter, nat and mangle, and only if `may_read_hidden_tables`.
    fn legacy_is_hidden(&self) -> Probed<bool>;
    /// The iptables tables that exist, empty ones included.
    fn tables(&self, backend: Backend) -> Probed<Vec<Table>>;
    /// How many of kubelet's chains the backend holds.
    fn kubelet_chains(&self, backend: Backend) -> Probed<usize>;
    /// Whether counting those in legacy would mean copying a large table whole.
    fn kubelet_is_costly_in_legacy(&self) -> Probed<bool>;
    /// Whether the backend holds a chain of a daemon that runs on the host.
    fn has_daemon(&self, backend: Backend) -> Probed<bool>;
    /// Whether the backend has no rule, no user chain and no DROP policy. Cheap at any size.
    fn is_empty(&self, backend: Backend) -> Probed<bool>;
    /// A range that holds `count_rules`, known without reading a rule.
    fn rule_bounds(&self, backend: Backend) -> Probed<Bounds>;
    /// The number of rules and DROP policies, or any number above `enough` if there are more.
    fn count_rules(&self, backend: Backend, enough: u64) -> Probed<u64>;
    fn user_chains(&self, backend: Backend) -> Probed<u64>;
    /// Whether firewalld has a native nftables table.
    fn has_firewalld(&self) -> Probed<bool>;

    /// Where the host's own `iptables` leads.
    fn host_link(&self) -> Probed<Option<Backend>>;
    /// Whether the module of any legacy table is loaded.
    fn has_legacy_module(&self) -> Probed<bool>;
    /// Whether `nft_compat` is loaded or built in. `None` if the kernel does not show that.
    fn has_nft_compat(&self) -> Probed<Option<bool>>;
    /// What keeps this caller from adding filter and nat rules to the backend. Finding out may
    /// load its modules and register its tables.
    fn trial(&self, backend: Backend) -> Probed<Option<Lack>>;
}
