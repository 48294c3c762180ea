//! One probe of the running host: it puts the detection order's questions to the probes, each at most once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use once_cell::unsync::OnceCell;

use crate::backend::Backend;
use crate::cache::Cache;
use crate::decide::{self, Decision, Detail, Evidence, Remembered};
use crate::error::{ProbeError, Probed, with_retries};
use crate::locate::Locator;
use crate::markers::{self, Marker, Sighting};
use crate::probe::gate::{self, Gate};
use crate::probe::legacy::{Legacy, Listing};
use crate::probe::modules::Modules;
use crate::probe::nft::Nft;
use crate::probe::{Rules, host_root, privilege};
use crate::settings::Settings;
use crate::tables::{Bounds, Family, Table};

pub struct Host<'a> {
    settings: &'a Settings,
    locator: &'a Locator<'a>,
    cache: Cache<'a>,
    modules: Modules,
    remembered: OnceCell<Option<Remembered>>,
    listing: OnceCell<Listing>,
    legacy: OnceCell<Legacy>,
    nft: OnceCell<Nft>,
    root: OnceCell<Option<PathBuf>>,
    link: OnceCell<Option<Backend>>,
}

impl<'a> Host<'a> {
    pub fn new(settings: &'a Settings, locator: &'a Locator<'a>) -> Self {
        Self {
            settings,
            locator,
            cache: Cache::new(&settings.state_dir),
            modules: Modules::default(),
            remembered: OnceCell::new(),
            listing: OnceCell::new(),
            legacy: OnceCell::new(),
            nft: OnceCell::new(),
            root: OnceCell::new(),
            link: OnceCell::new(),
        }
    }

    /// Starts a new probe, which recalls `remembered`, if given, in place of the cache on disk.
    pub fn refresh(&mut self, remembered: Option<Remembered>) {
        *self = Self {
            modules: std::mem::take(&mut self.modules).again(),
            remembered: remembered.map_or_else(OnceCell::new, |known| Some(known).into()),
            ..Self::new(self.settings, self.locator)
        };
    }

    /// The one decider, for proxy mode and every subcommand.
    pub fn decide(&self, detail: Detail) -> Probed<Decision> {
        let attempt = || match decide::decide(self, detail) {
            Err(_) if !privilege::may_see_rules() => decide::without_privilege(self),
            // Tables that this caller cannot list may hold more, or kubelet's chains.
            Ok(
                decision @ Decision {
                    backend: Backend::Nft,
                    remember: Some(Remembered::Rules(_)),
                    ..
                },
            ) if self.is_partly_hidden(Backend::Legacy)? => {
                Ok(Decision { is_guess: true, remember: None, ..decision })
            }
            decision => decision,
        };
        with_retries(attempt).or_else(|error| match error {
            ProbeError::NoHostRoot(_) => Err(error),
            error => decide::from_cache(self).ok_or(error),
        })
    }

    /// Saves what this probe learned. Only proxy mode does this.
    pub fn remember(&self, decision: &Decision) {
        if let Some(news) = decision.remember.filter(|&news| self.remembered() != Ok(Some(news))) {
            self.cache.keep(news);
        }
        self.modules.save(&self.cache);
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
        let find = || host_root::find(self.settings.host_root.as_deref());
        Ok(self.root.get_or_try_init(find)?.as_deref())
    }

    /// Whether the backend has tables that this caller cannot see.
    pub fn is_partly_hidden(&self, backend: Backend) -> Probed<bool> {
        Ok(backend == Backend::Legacy && matches!(self.listing()?, Listing::Forbidden { .. }))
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
            Listing::Forbidden { families } => Legacy::open(&self.tables_to_try(families)?),
        })
    }

    /// The legacy tables that a caller who cannot list them reads by name. That registers them,
    /// so it is done only where nft shows no marker chain, and only for modules that are already there.
    fn tables_to_try(&self, families: &[Family]) -> Probed<Vec<Table>> {
        let mut tables = Vec::new();
        if self.kubelet_chains(Backend::Nft)? == 0 && !self.has_daemon(Backend::Nft)? {
            for &family in families {
                for table in ["filter", "mangle"].map(|name| Table::new(family, name)) {
                    if self.modules.has_table(table, &self.cache)? {
                        tables.push(table);
                    }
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
                // Finding out is slow, and loading nf_tables is harmless if nft will win anyway.
                Gate::BuiltInOrUnloaded => {
                    !self.legacy_may_win()?
                        || self.modules.is_built_in("nf_tables", &self.cache)? != Some(false)
                }
            };
            if ask { Nft::open() } else { Ok(Nft::unloaded()) }
        })
    }

    fn legacy_may_win(&self) -> Probed<bool> {
        Ok(!matches!(self.listing()?, Listing::Tables { tables, .. } if tables.is_empty())
            || self.modules.has_loaded_table()?
            || self.host_link() == Ok(Some(Backend::Legacy))
            || self.forced() == Some(Backend::Legacy)
            || !self.image_has(Backend::Nft)?)
    }
}

impl Evidence for Host<'_> {
    fn forced(&self) -> Option<Backend> {
        self.settings.forced
    }

    fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        Ok(self.sightings(backend, markers::KUBELET)?.len())
    }

    fn remembered(&self) -> Probed<Option<Remembered>> {
        self.remembered.get_or_try_init(|| self.cache.recall()).copied()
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

    fn stamp(&self) -> Probed<u64> {
        let mut hasher = DefaultHasher::new();
        (self.nft()?.generation()?, self.legacy()?.shapes()).hash(&mut hasher);
        Ok(hasher.finish())
    }

    fn host_link(&self) -> Probed<Option<Backend>> {
        let follow = || {
            let Some(root) = self.root()? else { return Ok(None) };
            Ok(host_root::iptables(root)?.and_then(|binary| Backend::of_binary(&binary)))
        };
        self.link.get_or_try_init(follow).copied()
    }

    fn firewalld_flushed_legacy(&self) -> Probed<bool> {
        let (nft, legacy) = (self.nft()?, self.legacy()?);
        let [filter, mangle, nat] =
            ["filter", "mangle", "nat"].map(|name| Table::new(Family::Ip, name));
        let registered = legacy.tables();
        if !nft.tables().is_empty()
            || ![filter, mangle, nat].iter().all(|table| registered.contains(table))
        {
            return Ok(false);
        }
        // On its iptables backend, firewalld shows mid-reload only by setting every policy to DROP.
        Ok(nft.has_firewalld() || legacy.drops_by_policy(mangle)?)
    }

    fn only_legacy_modules(&self) -> Probed<bool> {
        if !self.modules.has_loaded_table()? || self.modules.is_loaded("nft_compat")? {
            return Ok(false);
        }
        // nft_compat can be built in only if nf_tables is.
        if self.modules.is_loaded("nf_tables")? || gate::check(&self.modules)? == Gate::Shut {
            return Ok(true);
        }
        Ok(self.modules.is_built_in("nft_compat", &self.cache)? == Some(false))
    }

    fn kernel_has(&self, backend: Backend) -> Probed<bool> {
        match backend {
            Backend::Legacy => {
                Ok(self.listing()?.is_supported() || self.modules.can_load("ip_tables")?)
            }
            Backend::Nft => self.nft()?.exists(),
        }
    }

    fn image_has(&self, backend: Backend) -> Probed<bool> {
        self.locator.has(backend)
    }
}
