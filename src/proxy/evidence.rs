//! The running host as evidence for the decision. No policy is here.

use super::Host;
use crate::decide::{Evidence, View};
use crate::model::Backend::{Legacy, Nft};
use crate::model::markers::{self, ALL_OF_KUBELETS, DAEMONS, KUBELET, Marker};
use crate::model::{Backend, Family, Lack, Table};
use crate::netfilter::nft::State;
use crate::netfilter::{self, Gate, Listing, ProbeError, Probed, gate, legacy, trial};
use crate::os::privilege;

impl Evidence for Host<'_> {
    type Error = ProbeError;

    fn kubelet_chains(&self, backend: Backend) -> Probed<usize> {
        let count = || Ok(self.sightings(backend, KUBELET)?.len());
        self.known.kubelet_chains[backend as usize].get_or_try_init(count).copied()
    }

    fn has_daemon(&self, backend: Backend) -> Probed<bool> {
        Host::has_daemon(self, backend)
    }

    fn host_link(&self) -> Probed<Option<Backend>> {
        self.link()
    }

    fn is_empty(&self, backend: Backend) -> Probed<bool> {
        // If nft has kubelet's chains it is not empty, so skip the dump, which lists native chains too.
        let probe = || match backend {
            Nft if self.kubelet_chains(Nft)? > 0 => Ok(false),
            _ => self.rules(backend)?.is_empty(),
        };
        self.known.is_empty[backend as usize].get_or_try_init(probe).copied()
    }

    fn has_drop_policy(&self, backend: Backend) -> Probed<bool> {
        self.rules(backend)?.has_drop_policy()
    }

    fn rule_counts(&self) -> Probed<[u64; 2]> {
        netfilter::compare_counts(self.legacy()?, self.nft()?)
    }

    fn user_chains(&self, backend: Backend) -> Probed<u64> {
        let rules = self.rules(backend)?;
        rules.tables().into_iter().map(|table| Ok(rules.tally(table)?.user_chains)).sum()
    }

    fn is_safe_from_kubelet(&self, backend: Backend) -> Probed<bool> {
        let settles_it = |asked: Backend| -> Probed<bool> {
            let wanted = if asked == backend { ALL_OF_KUBELETS } else { 0 };
            Ok(self.kubelet_chains(asked)? == wanted)
        };
        let first = if self.is_slow_to_search_legacy(KUBELET)? { Nft } else { Legacy };
        Ok(settles_it(first)? || settles_it(first.other())?)
    }

    fn is_empty_beside_daemon(&self, backend: Backend) -> Probed<bool> {
        // Legacy's sizes show that it is not empty. For nft, that can take a list of all native chains.
        if backend == Nft && !self.is_slow_to_search_legacy(DAEMONS)? {
            return Ok(self.has_daemon(Legacy)? && self.is_empty(Nft)?);
        }
        Ok(self.is_empty(backend)? && self.has_daemon(backend.other())?)
    }

    fn view(&self, backend: Backend) -> Probed<View> {
        Ok(match (backend, self.obstacle(backend)?) {
            (_, None) => View::Whole,
            (Legacy, Some(ProbeError::NotRoot)) if !self.may_register_tables()? => View::Unread,
            (Legacy, _) if !self.legacy()?.is_forbidden(Family::Ip) => View::Partial,
            _ => View::Nothing,
        })
    }

    fn tables(&self, backend: Backend) -> Probed<Vec<Table>> {
        Ok(self.rules(backend)?.tables())
    }

    fn has_firewalld(&self) -> Probed<bool> {
        Ok(self.nft()?.has_firewalld())
    }

    fn has_legacy_module(&self) -> Probed<bool> {
        self.modules().has_loaded_table()
    }

    fn has_nft_compat(&self) -> Probed<Option<bool>> {
        if gate::check(self.modules())? == Gate::Shut {
            return Ok(Some(false));
        }
        self.has_module("nft_compat", "nf_tables")
    }

    fn has_binary(&self, backend: Backend) -> Probed<bool> {
        Ok(self.locator.has(backend)?)
    }

    fn caller_lacks(&self, backend: Backend) -> Probed<Option<Lack>> {
        let lacks_net_raw = || !privilege::has(privilege::NET_RAW) && self.may_write_rules();
        Ok(match backend {
            Nft if self.nft()?.state == State::Forbidden => Some(Lack::Socket),
            Legacy if lacks_net_raw() => Some(Lack::NetRaw),
            Legacy if self.locator.lock_path().is_dir() => Some(Lack::Lock),
            Legacy if legacy::Client::default().is_refused(Family::Ip) => Some(Lack::Socket),
            _ => None,
        })
    }

    fn kernel_lacks(&self, backend: Backend) -> Probed<Option<Lack>> {
        if !self.may_run_trial {
            return Ok(None);
        }
        let try_it = || match backend {
            Legacy => trial::legacy(self.listing()?, self.modules()),
            Nft => trial::nft(self.nft()?, self.modules()),
        };
        self.kernel_lacks[backend as usize].get_or_try_init(try_it).copied()
    }
}

impl Host<'_> {
    /// Whether these marker chains would be in a long legacy table. Otherwise legacy is the cheaper
    /// backend to ask, since closing a netlink socket waits for any nft commit.
    fn is_slow_to_search_legacy(&self, markers: &'static [Marker]) -> Probed<bool> {
        let legacy = self.legacy()?;
        Ok(markers::places(markers).any(|place| legacy.is_long(place.table())))
    }

    /// What keeps this caller from seeing all of a backend, if anything does.
    pub fn obstacle(&self, backend: Backend) -> Probed<Option<ProbeError>> {
        let forbidden = |family| Some(ProbeError::FamilyForbidden(family));
        Ok(match backend {
            Nft if self.nft()?.state == State::Forbidden => Some(ProbeError::NetlinkForbidden),
            Legacy if self.legacy()?.is_forbidden(Family::Ip) => forbidden(Family::Ip),
            Legacy if self.legacy()?.is_forbidden(Family::Ip6) => forbidden(Family::Ip6),
            Legacy if matches!(self.listing()?, Listing::Forbidden(_)) => Some(ProbeError::NotRoot),
            _ => None,
        })
    }

    /// Whether the caller has CAP_NET_ADMIN over this network namespace.
    pub(super) fn may_write_rules(&self) -> bool {
        // If nf_tables has listed its tables, the kernel has checked that already.
        self.known.nft.get().is_some_and(|nft| nft.is_active()) || privilege::may_see_rules()
    }
}
