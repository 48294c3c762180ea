//! The running host as evidence. It puts the decision's questions to the probes, each at most
//! once, and holds no policy.

use std::cell::Cell;
use std::path::Path;

use once_cell::unsync::OnceCell;

use crate::cache::Cache;
use crate::decide::{Decision, Evidence, traces};
use crate::exec::host_root;
use crate::exec::host_root::HostRoot;
use crate::exec::locate::Locator;
use crate::model::backend::Backend;
use crate::model::claim::Claim;
use crate::model::markers;
use crate::model::markers::{Marker, Sighting};
use crate::model::tables::{Bounds, Family, Lack, Table};
use crate::netfilter::gate::Gate;
use crate::netfilter::legacy::{Legacy, Listing};
use crate::netfilter::modules::Modules;
use crate::netfilter::nft::Nft;
use crate::netfilter::{Probed, Rules, gate, modules, trial};
use crate::os;
use crate::os::privilege;
use crate::proxy::Settings;

pub struct Host<'a> {
    settings: &'a Settings,
    locator: &'a Locator<'a>,
    cache: Cache<'a>,
    cached: OnceCell<Option<Claim>>,
    modules: Modules,
    /// The netfilter modules that are built in, where the kernel shows them.
    built_in: OnceCell<Option<Vec<String>>>,
    /// `built_in` came from the kernel, and the cache lacks it.
    built_in_is_news: Cell<bool>,
    /// For each backend, whether it has passed a trial.
    works: [Cell<bool>; 2],
    listing: OnceCell<Listing>,
    legacy: OnceCell<Legacy>,
    nft: OnceCell<Nft>,
    link: OnceCell<Option<Backend>>,
}

impl<'a> Host<'a> {
    pub fn new(settings: &'a Settings, locator: &'a Locator<'a>) -> Self {
        Self {
            settings,
            locator,
            cache: Cache::new(settings.state_dir.as_deref()),
            cached: OnceCell::new(),
            modules: Modules::default(),
            built_in: OnceCell::new(),
            built_in_is_news: Cell::new(false),
            works: Default::default(),
            listing: OnceCell::new(),
            legacy: OnceCell::new(),
            nft: OnceCell::new(),
            link: OnceCell::new(),
        }
    }

    /// Starts afresh, keeping only what is costly to find and does not change.
    pub fn refresh(&mut self) {
        let (built_in, built_in_is_news) = (self.built_in.clone(), self.built_in_is_news.clone());
        let works = self.works.clone();
        *self =
            Self { built_in, built_in_is_news, works, ..Self::new(self.settings, self.locator) };
    }

    /// Acts on a decision that calls are about to follow: writes the cache, and gives the notice.
    pub fn commit(self, decision: &Decision) {
        if let Some(claim) = decision.claim {
            self.cache.keep(claim);
        }
        if let Some(Some(modules)) = self.built_in.get() {
            if self.built_in_is_news.get() && self.may_write_rules() {
                self.cache.keep_built_in(modules);
            }
        }
        // Closes the sockets. If the caller closed stderr, one of them has its number.
        drop(self);
        if decision.leaves_rules_behind {
            let (to, from) = (decision.backend, decision.backend.other());
            os::say(&format_args!(
                "calls move from {from} to {to}, where kubelet's chains are; the rules in {from} stay behind, and `iptables-shim doctor` lists them"
            ));
        }
    }

    pub fn rules(&self, backend: Backend) -> Probed<&dyn Rules> {
        Ok(match backend {
            Backend::Legacy => self.legacy()?,
            Backend::Nft => self.nft()?,
        })
    }

    pub fn sightings(&self, backend: Backend, markers: &'static [Marker]) -> Probed<Vec<Sighting>> {
        let rules = self.rules(backend)?;
        markers::find(markers, |table, chain| rules.has_marker(table, chain))
    }

    /// The host's root, where it is visible.
    pub fn root(&self) -> Probed<Option<&Path>> {
        match self.locator.host_root()? {
            HostRoot::Visible(root) => Ok(Some(root)),
            HostRoot::Unseen => Ok(None),
            HostRoot::Mistyped(root) => Err(crate::netfilter::ProbeError::NoHostRoot(root.clone())),
        }
    }

    /// Whether the backend has tables that this caller cannot see.
    pub fn is_partly_hidden(&self, backend: Backend) -> Probed<bool> {
        Ok(backend == Backend::Legacy && self.legacy_is_hidden()?)
    }

    pub fn modules(&self) -> &Modules {
        &self.modules
    }

    pub fn listing(&self) -> Probed<&Listing> {
        self.listing.get_or_try_init(Listing::read)
    }

    pub fn legacy(&self) -> Probed<&Legacy> {
        self.legacy.get_or_try_init(|| match self.listing()? {
            Listing::Tables { tables, .. } => Legacy::open(tables),
            Listing::Unlisted => Legacy::open_unlisted(),
            Listing::Forbidden { families } if traces::may_read_hidden_tables(self)? => {
                Legacy::open(&self.hidden_tables(families)?)
            }
            Listing::Forbidden { .. } => Legacy::open(&[]),
        })
    }

    /// The tables that can hold a marker chain, of those whose modules are already there.
    fn hidden_tables(&self, families: &[Family]) -> Probed<Vec<Table>> {
        let mut tables = Vec::new();
        for name in ["filter", "nat", "mangle"] {
            for table in families.iter().map(|&family| Table::new(family, name)) {
                let core = [table.family.name(), "_tables"].concat();
                if self.has_module(&table.module(), &core)? != Some(false) {
                    tables.push(table);
                }
            }
        }
        Ok(tables)
    }

    pub fn nft(&self) -> Probed<&Nft> {
        self.nft.get_or_try_init(|| {
            let ask = match gate::check(&self.modules)? {
                Gate::Open => true,
                Gate::Shut => false,
                Gate::BuiltInOrUnloaded => {
                    traces::may_load_nft(self)? || self.is_built_in("nf_tables")? != Some(false)
                }
            };
            if ask { Nft::open() } else { Ok(Nft::unloaded()) }
        })
    }

    /// Whether `module`, which needs `core`, is loaded or built in. `None` if that cannot be seen.
    fn has_module(&self, module: &str, core: &str) -> Probed<Option<bool>> {
        if self.modules.is_loaded(module)? {
            Ok(Some(true))
        } else if !self.modules.kernel_has_modules()? {
            Ok(None)
        } else if self.modules.is_loaded(core)? {
            // What needs a loadable module cannot be built in.
            Ok(Some(false))
        } else {
            self.is_built_in(module)
        }
    }

    /// The kernel takes some 60 ms to say, so the answer is cached for the boot.
    fn is_built_in(&self, module: &str) -> Probed<Option<bool>> {
        let built_in = self.built_in.get_or_try_init(|| match self.cache.recall_built_in() {
            None => modules::built_in().inspect(|_| self.built_in_is_news.set(true)),
            known => Ok(known),
        })?;
        Ok(built_in.as_ref().map(|names| names.iter().any(|name| name == module)))
    }
}

impl Evidence for Host<'_> {
    fn forced(&self) -> Option<Backend> {
        self.settings.forced
    }

    fn may_write_rules(&self) -> bool {
        // nf_tables answers nobody else, and an answer that is at hand costs nothing.
        self.nft.get().is_some_and(Nft::is_active) || privilege::may_see_rules()
    }

    fn has_net_raw(&self) -> bool {
        privilege::has(privilege::NET_RAW)
    }

    fn has_binary(&self, backend: Backend) -> Probed<bool> {
        Ok(self.locator.has(backend)?)
    }

    fn cached(&self) -> Probed<Option<Claim>> {
        Ok(*self.cached.get_or_try_init(|| self.cache.recall())?)
    }

    fn now(&self) -> Probed<u64> {
        Ok(os::uptime()?)
    }

    fn legacy_is_hidden(&self) -> Probed<bool> {
        Ok(matches!(self.listing()?, Listing::Forbidden { .. }))
    }

    fn tables(&self, backend: Backend) -> Probed<Vec<Table>> {
        Ok(self.rules(backend)?.tables())
    }

    fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        Ok(self.sightings(backend, markers::KUBELET)?.len())
    }

    fn kubelet_is_costly_in_legacy(&self) -> Probed<bool> {
        let legacy = self.legacy()?;
        Ok(!markers::find(markers::KUBELET, |table, chain| legacy.is_deep(table, chain))?
            .is_empty())
    }

    fn has_daemon(&self, backend: Backend) -> Probed<bool> {
        Ok(!self.sightings(backend, markers::DAEMONS)?.is_empty())
    }

    fn is_empty(&self, backend: Backend) -> Probed<bool> {
        self.rules(backend)?.is_empty()
    }

    fn rule_bounds(&self, backend: Backend) -> Probed<Bounds> {
        self.rules(backend)?.bounds()
    }

    fn count_rules(&self, backend: Backend, enough: u64) -> Probed<u64> {
        self.rules(backend)?.count(enough)
    }

    fn user_chains(&self, backend: Backend) -> Probed<u64> {
        let rules = self.rules(backend)?;
        rules.tables().into_iter().map(|table| Ok(rules.tally(table)?.user_chains)).sum()
    }

    fn has_firewalld(&self) -> Probed<bool> {
        Ok(self.nft()?.has_firewalld())
    }

    fn host_link(&self) -> Probed<Option<Backend>> {
        let follow = || {
            let Some(root) = self.root()? else { return Ok(None) };
            Ok(host_root::iptables(root)?.and_then(|binary| Backend::of_binary(&binary)))
        };
        self.link.get_or_try_init(follow).copied()
    }

    fn has_legacy_module(&self) -> Probed<bool> {
        self.modules.has_loaded_table()
    }

    fn has_nft_compat(&self) -> Probed<Option<bool>> {
        if gate::check(&self.modules)? == Gate::Shut {
            return Ok(Some(false));
        }
        self.has_module("nft_compat", "nf_tables")
    }

    fn trial(&self, backend: Backend) -> Probed<Option<Lack>> {
        let works = &self.works[backend as usize];
        let lack = match backend {
            _ if works.get() => None,
            Backend::Legacy => trial::legacy(self.listing()?, &self.modules)?,
            Backend::Nft => trial::nft(self.nft()?, &self.modules)?,
        };
        works.set(lack.is_none());
        Ok(lack)
    }
}
