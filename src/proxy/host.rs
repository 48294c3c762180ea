//! The running host: its two backends, its modules and its cached claim, each opened at most once.

use std::cell::Cell;
use std::path::Path;

use once_cell::unsync::OnceCell;

use super::Settings;
use crate::cache::Cache;
use crate::decide::Evidence;
use crate::exec::{HostRoot, Locator, host_root};
use crate::model::markers::{self, DAEMONS, Marker, Sighting};
use crate::model::{Backend, Basis, Claim, Family, Lack, Table, try_any};
use crate::netfilter::{Gate, Legacy, Listing, Modules, Nft, Probed, Rules, gate, modules};

pub struct Host<'a> {
    pub(super) settings: &'a Settings,
    pub(super) locator: &'a Locator<'a>,
    pub(super) cache: Cache<'a>,
    /// Whether a guess may try a backend. `exec --wait` does not while it polls.
    pub(super) may_run_trial: bool,
    pub(super) known: Known,
    /// The outcome of each backend's trial.
    pub(super) kernel_lacks: [OnceCell<Option<Lack>>; 2],
    /// The netfilter modules that are built in, where the kernel shows them.
    built_in: OnceCell<Option<Vec<String>>>,
    /// `built_in` came from the kernel, and is not in the cache yet.
    built_in_is_new: Cell<bool>,
}

/// What has been probed so far. Each array has legacy's answer and then nft's.
#[derive(Default)]
pub(super) struct Known {
    claim: OnceCell<Option<Claim>>,
    modules: Modules,
    listing: OnceCell<Listing>,
    legacy: OnceCell<Legacy>,
    pub nft: OnceCell<Nft>,
    link: OnceCell<Option<Backend>>,
    pub kubelet_chains: [OnceCell<usize>; 2],
    has_daemon: [OnceCell<bool>; 2],
    pub is_empty: [OnceCell<bool>; 2],
}

impl<'a> Host<'a> {
    pub fn new(settings: &'a Settings, locator: &'a Locator<'a>) -> Self {
        Self {
            settings,
            locator,
            cache: Cache::new(settings.state_dir.as_deref()),
            may_run_trial: true,
            known: Known::default(),
            kernel_lacks: Default::default(),
            built_in: OnceCell::new(),
            built_in_is_new: Cell::new(false),
        }
    }

    /// Forgets all but the built-in modules and the trials, for the next poll. With `may_run_trial`, a guess runs its trial.
    pub fn refresh(&mut self, may_run_trial: bool) {
        self.cache = Cache::new(self.settings.state_dir.as_deref());
        self.known = Known::default();
        self.may_run_trial = may_run_trial;
    }

    pub fn claim(&self) -> Probed<Option<Claim>> {
        Ok(*self.known.claim.get_or_try_init(|| self.cache.recall())?)
    }

    /// The backend in which an earlier call found kubelet's chains.
    pub fn kubelet_was_in(&self) -> Probed<Option<Backend>> {
        Ok(self.claim()?.filter(|claim| claim.basis == Basis::Kubelet).map(|claim| claim.backend))
    }

    /// The host's root, where it is visible.
    pub fn root(&self) -> Probed<Option<&Path>> {
        let HostRoot::Visible(root) = self.locator.host_root()? else { return Ok(None) };
        Ok(Some(root))
    }

    /// Where the host's own `iptables` leads.
    pub fn link(&self) -> Probed<Option<Backend>> {
        let follow = || {
            let Some(root) = self.root()? else { return Ok(None) };
            Ok(host_root::iptables(root)?.and_then(|binary| Backend::of_binary(&binary)))
        };
        self.known.link.get_or_try_init(follow).copied()
    }

    pub fn rules(&self, backend: Backend) -> Probed<&dyn Rules> {
        Ok(match backend {
            Backend::Legacy => self.legacy()?,
            Backend::Nft => self.nft()?,
        })
    }

    pub fn sightings(&self, backend: Backend, markers: &'static [Marker]) -> Probed<Vec<Sighting>> {
        let mut found = Vec::new();
        for place in markers::places(markers) {
            found.extend(self.holds(backend, place)?.then_some(place));
        }
        Ok(found)
    }

    fn holds(&self, backend: Backend, place: Sighting) -> Probed<bool> {
        self.rules(backend)?.has_marker(place.table(), place.marker.chain)
    }

    pub fn has_daemon(&self, backend: Backend) -> Probed<bool> {
        let search = || try_any(markers::places(DAEMONS), |place| self.holds(backend, place));
        self.known.has_daemon[backend as usize].get_or_try_init(search).copied()
    }

    pub fn modules(&self) -> &Modules {
        &self.known.modules
    }

    pub fn listing(&self) -> Probed<&Listing> {
        self.known.listing.get_or_try_init(Listing::read)
    }

    pub fn legacy(&self) -> Probed<&Legacy> {
        self.known.legacy.get_or_try_init(|| match self.listing()? {
            Listing::Tables(tables, _) => Legacy::open(tables),
            Listing::Unlisted => Legacy::open_unlisted(),
            Listing::Forbidden(families) if self.may_register_tables()? => {
                Legacy::open(&self.hidden_tables(families)?)
            }
            Listing::Forbidden(_) => Legacy::open(&[]),
        })
    }

    pub fn nft(&self) -> Probed<&Nft> {
        self.known.nft.get_or_try_init(|| {
            let ask = match gate::check(self.modules())? {
                Gate::Open => true,
                Gate::Shut => false,
                Gate::BuiltInOrUnloaded => {
                    self.may_load_nft()? || self.is_built_in("nf_tables")? != Some(false)
                }
            };
            if ask { Nft::open() } else { Ok(Nft::unloaded()) }
        })
    }

    /// Whether the cache or the host's link names legacy.
    fn points_to_legacy(&self) -> Probed<bool> {
        Ok(self.claim()?.is_some_and(|claim| claim.backend == Backend::Legacy)
            || self.link()? == Some(Backend::Legacy))
    }

    /// A caller that may not list the legacy tables can only read them by name, which registers them.
    /// Other programs take a registered table for a sign of legacy, so this is avoided where a marker
    /// chain shows that the host uses nft.
    pub(super) fn may_register_tables(&self) -> Probed<bool> {
        Ok(self.points_to_legacy()?
            || self.kubelet_chains(Backend::Nft)? == 0 && !self.has_daemon(Backend::Nft)?)
    }

    /// Whether nf_tables may be asked at the risk of loading it. That is harmless if there is no sign of
    /// legacy, because the real binary will then load it anyway.
    fn may_load_nft(&self) -> Probed<bool> {
        let has_sign_of_legacy = self.settings.forced == Some(Backend::Legacy)
            || matches!(self.listing()?, Listing::Forbidden(_))
            || !self.legacy()?.tables().is_empty()
            || self.points_to_legacy()?
            || self.modules().has_loaded_table()?
            || !self.locator.has(Backend::Nft)?;
        Ok(!has_sign_of_legacy)
    }

    /// The legacy tables that can hold a marker chain, of those whose modules are already there.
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

    /// Whether `module`, which needs `core`, is loaded or built in. `None` if that cannot be seen.
    pub(super) fn has_module(&self, module: &str, core: &str) -> Probed<Option<bool>> {
        if self.modules().is_loaded(module)? {
            return Ok(Some(true));
        }
        if !self.modules().kernel_has_modules()? {
            return Ok(None);
        }
        // If `core` is a loadable module, `module` cannot be built in.
        if self.modules().is_loaded(core)? { Ok(Some(false)) } else { self.is_built_in(module) }
    }

    /// The kernel takes some 60 ms to say, so the answer is cached for the boot.
    fn is_built_in(&self, module: &str) -> Probed<Option<bool>> {
        let built_in = self.built_in.get_or_try_init(|| match self.cache.recall_built_in() {
            None => modules::built_in().inspect(|_| self.built_in_is_new.set(true)),
            known => Ok(known),
        })?;
        Ok(built_in.as_ref().map(|names| names.iter().any(|name| name == module)))
    }

    /// The built-in modules, if the cache does not have them yet.
    pub(super) fn new_built_in(&self) -> Option<&[String]> {
        self.built_in.get()?.as_deref().filter(|_| self.built_in_is_new.get())
    }
}
