//! A made-up host.

use std::cell::RefCell;

use crate::decide::{Evidence, traces};
use crate::model::backend::Backend;
use crate::model::backend::Backend::Legacy;
use crate::model::claim::Claim;
use crate::model::tables::{Bounds, Family, Lack, TABLE_NAMES, Table};
use crate::netfilter::{ProbeError, Probed};

/// A failure that is not worth a second try, so that no test sleeps.
pub const FAILURE: ProbeError = ProbeError::Os(crate::os::Error::NoProc);

#[derive(Clone, Debug, Default)]
pub struct Side {
    pub kubelet: usize,
    pub daemon: bool,
    /// Rules and DROP policies.
    pub rules: u64,
    pub chains: u64,
    /// How many tables exist even while it is empty.
    pub tables: usize,
    /// How far the bounds, and a count that stops early, may be from the truth.
    pub slack: (u64, u64),
    pub no_binary: bool,
    /// What a trial finds missing from the kernel.
    pub lack: Option<Lack>,
    /// Every probe of it fails.
    pub is_broken: bool,
    /// Probes that have to read its rules fail.
    pub is_unreadable: bool,
}

impl Side {
    pub fn all_chains(&self) -> u64 {
        self.chains + self.kubelet as u64 + u64::from(self.daemon)
    }

    pub fn is_empty(&self) -> bool {
        self.rules + self.all_chains() == 0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Fake {
    pub forced: Option<Backend>,
    pub legacy: Side,
    pub nft: Side,
    pub cache: Option<Claim>,
    pub now: u64,
    pub link: Option<Backend>,
    pub firewalld: bool,
    pub legacy_module: bool,
    pub nft_compat: bool,
    pub no_net_admin: bool,
    pub no_net_raw: bool,
    /// The caller cannot list the legacy tables.
    pub is_hidden: bool,
    pub is_costly: bool,
    /// The backends that have been tried, in order.
    pub trials: RefCell<Vec<Backend>>,
}

impl Fake {
    pub fn side(&self, backend: Backend) -> &Side {
        if backend == Legacy { &self.legacy } else { &self.nft }
    }

    pub fn side_mut(&mut self, backend: Backend) -> &mut Side {
        if backend == Legacy { &mut self.legacy } else { &mut self.nft }
    }

    /// A side as the caller sees it.
    fn probe(&self, backend: Backend) -> Probed<Side> {
        if self.no_net_admin || self.side(backend).is_broken {
            return Err(FAILURE);
        }
        let is_unseen =
            backend == Legacy && self.is_hidden && !traces::may_read_hidden_tables(self)?;
        Ok(if is_unseen { Side::default() } else { self.side(backend).clone() })
    }

    fn read(&self, backend: Backend) -> Probed<Side> {
        Some(self.probe(backend)?).filter(|side| !side.is_unreadable).ok_or(FAILURE)
    }
}

impl Evidence for Fake {
    fn forced(&self) -> Option<Backend> {
        self.forced
    }
    fn may_write_rules(&self) -> bool {
        !self.no_net_admin
    }
    fn has_net_raw(&self) -> bool {
        !self.no_net_raw
    }
    fn has_binary(&self, backend: Backend) -> Probed<bool> {
        Ok(!self.side(backend).no_binary)
    }
    fn cached(&self) -> Probed<Option<Claim>> {
        Ok(self.cache)
    }
    fn now(&self) -> Probed<u64> {
        Ok(self.now)
    }
    fn legacy_is_hidden(&self) -> Probed<bool> {
        Ok(self.is_hidden)
    }
    fn tables(&self, backend: Backend) -> Probed<Vec<Table>> {
        let side = self.probe(backend)?;
        let names = TABLE_NAMES.into_iter().take(side.tables.max((!side.is_empty()).into()));
        Ok(names.map(|name| Table::new(Family::Ip, name)).collect())
    }
    fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        Ok(if self.is_costly { self.read(backend)? } else { self.probe(backend)? }.kubelet)
    }
    fn kubelet_is_costly_in_legacy(&self) -> Probed<bool> {
        Ok(self.is_costly && !self.probe(Legacy)?.is_empty())
    }
    fn has_daemon(&self, backend: Backend) -> Probed<bool> {
        Ok(self.read(backend)?.daemon)
    }
    fn is_empty(&self, backend: Backend) -> Probed<bool> {
        Ok(self.probe(backend)?.is_empty())
    }
    fn rule_bounds(&self, backend: Backend) -> Probed<Bounds> {
        let Side { rules, slack, .. } = self.probe(backend)?;
        Ok(Bounds { least: rules.saturating_sub(slack.0), most: rules + slack.1 })
    }
    fn count_rules(&self, backend: Backend, enough: u64) -> Probed<u64> {
        let side = self.read(backend)?;
        Ok(side.rules.min(enough + 1 + side.slack.0))
    }
    fn user_chains(&self, backend: Backend) -> Probed<u64> {
        Ok(self.read(backend)?.all_chains())
    }
    fn has_firewalld(&self) -> Probed<bool> {
        Ok(self.firewalld)
    }
    fn host_link(&self) -> Probed<Option<Backend>> {
        Ok(self.link)
    }
    fn has_legacy_module(&self) -> Probed<bool> {
        Ok(self.legacy_module)
    }
    fn has_nft_compat(&self) -> Probed<Option<bool>> {
        Ok(Some(self.nft_compat))
    }
    fn trial(&self, backend: Backend) -> Probed<Option<Lack>> {
        self.trials.borrow_mut().push(backend);
        self.probe(backend)?;
        Ok((backend == Legacy && self.no_net_raw)
            .then_some(Lack::NetRaw)
            .or(self.side(backend).lack))
    }
}
