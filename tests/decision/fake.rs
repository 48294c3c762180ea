//! Evidence from a made-up host.

use std::cell::RefCell;

use iptables_shim::decide::{Evidence, View};
use iptables_shim::model::Backend::Legacy;
use iptables_shim::model::{Backend, Family, Lack, TABLE_NAMES, Table};

#[derive(Debug, PartialEq)]
pub struct ProbeFailed;

type Probed<T> = Result<T, ProbeFailed>;

/// One backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Side {
    pub kubelet: usize,
    pub daemon: bool,
    pub rules: u64,
    pub drop_policy: bool,
    /// User chains other than the marker chains.
    pub chains: u64,
    /// How many tables exist even while it is empty.
    pub tables: usize,
    pub no_binary: bool,
    pub caller_lacks: Option<Lack>,
    pub kernel_lacks: Option<Lack>,
    /// `None` for a whole view.
    pub view: Option<View>,
    /// Every probe of it fails.
    pub is_broken: bool,
}

impl Side {
    fn count(&self) -> u64 {
        self.rules + u64::from(self.drop_policy)
    }

    fn all_chains(&self) -> u64 {
        self.chains + self.kubelet as u64 + u64::from(self.daemon)
    }
}

#[derive(Debug, Default)]
pub struct Fake {
    pub legacy: Side,
    pub nft: Side,
    pub link: Option<Backend>,
    pub firewalld: bool,
    pub legacy_module: bool,
    pub nft_compat: bool,
    /// The backends that have been tried, in order.
    pub trials: RefCell<Vec<Backend>>,
}

impl Fake {
    fn side(&self, backend: Backend) -> &Side {
        if backend == Legacy { &self.legacy } else { &self.nft }
    }

    fn probe(&self, backend: Backend) -> Probed<&Side> {
        Some(self.side(backend)).filter(|side| !side.is_broken).ok_or(ProbeFailed)
    }
}

impl Evidence for Fake {
    type Error = ProbeFailed;

    fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        Ok(self.probe(backend)?.kubelet)
    }
    fn has_daemon(&self, backend: Backend) -> Probed<bool> {
        Ok(self.probe(backend)?.daemon)
    }
    fn host_link(&self) -> Probed<Option<Backend>> {
        Ok(self.link)
    }
    fn is_empty(&self, backend: Backend) -> Probed<bool> {
        self.probe(backend).map(|side| side.count() + side.all_chains() == 0)
    }
    fn has_drop_policy(&self, backend: Backend) -> Probed<bool> {
        Ok(self.probe(backend)?.drop_policy)
    }
    fn rule_counts(&self) -> Probed<[u64; 2]> {
        Ok([self.legacy.count(), self.nft.count()])
    }
    fn user_chains(&self, backend: Backend) -> Probed<u64> {
        Ok(self.probe(backend)?.all_chains())
    }
    fn view(&self, backend: Backend) -> Probed<View> {
        Ok(self.probe(backend)?.view.unwrap_or(View::Whole))
    }
    fn tables(&self, backend: Backend) -> Probed<Vec<Table>> {
        let count = self.probe(backend)?.tables.max((!self.is_empty(backend)?).into());
        Ok(TABLE_NAMES[..count].iter().map(|name| Table::new(Family::Ip, name)).collect())
    }
    fn has_firewalld(&self) -> Probed<bool> {
        Ok(self.firewalld)
    }
    fn has_legacy_module(&self) -> Probed<bool> {
        Ok(self.legacy_module)
    }
    fn has_nft_compat(&self) -> Probed<Option<bool>> {
        Ok(Some(self.nft_compat))
    }
    fn has_binary(&self, backend: Backend) -> Probed<bool> {
        Ok(!self.side(backend).no_binary)
    }
    fn caller_lacks(&self, backend: Backend) -> Probed<Option<Lack>> {
        Ok(self.side(backend).caller_lacks)
    }
    fn kernel_lacks(&self, backend: Backend) -> Probed<Option<Lack>> {
        self.trials.borrow_mut().push(backend);
        Ok(self.probe(backend)?.kernel_lacks)
    }
}
