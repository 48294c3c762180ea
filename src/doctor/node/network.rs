//! The node's interfaces, container networks and sysctls.

use crate::capture::{Captured, network};
use crate::doctor::Node;
use crate::doctor::networks::{self, Network};
use crate::doctor::owners::kube_proxy;
use crate::model::Family;
use crate::ruleset::{Interface, Topology, link_names};
use crate::walk;

impl Node<'_> {
    pub fn topology(&self) -> Captured<&Topology> {
        self.topology.get_or_init(|| network::topology(self.machine)).as_ref().map_err(Clone::clone)
    }

    pub fn interfaces(&self) -> Captured<&[Interface]> {
        Ok(&self.topology()?.interfaces)
    }

    pub fn networks(&self) -> Captured<&[Network]> {
        let find =
            || Ok(networks::find(self.topology()?, &self.all_tables()?, self.is_kubernetes()?));
        self.networks.get_or_try_init(find).map(Vec::as_slice)
    }

    /// Whether it is the overlay's interface, or one of a network that `counts`.
    pub fn is_inner(&self, interface: &Interface, counts: &dyn Fn(&Network) -> bool) -> bool {
        let mut networks = self.networks().unwrap_or_default().iter();
        link_names::is_overlay(interface)
            || networks.any(|one| counts(one) && one.has(interface.index))
    }

    /// All routed interfaces but loopback, the overlay's and those of the networks that are `is_inner`.
    pub fn outer_interfaces(
        &self,
        is_inner: &dyn Fn(&Network) -> bool,
    ) -> Captured<Vec<&Interface>> {
        self.networks()?;
        let routed = self.interfaces()?.iter().filter(|one| one.is_routed_at_all());
        Ok(routed.filter(|one| one.name != b"lo" && !self.is_inner(one, is_inner)).collect())
    }

    /// The interface of the route that is in use for the internet, whatever others have a higher metric.
    pub fn uplink(&self, family: Family) -> Captured<Option<&Interface>> {
        let in_use = self.walker()?.link_to(walk::outside(family));
        Ok(in_use.or(self.uplinks(family)?.first().copied()))
    }

    /// The interfaces with a default route. Failing that, all routed ones that are not the containers'.
    pub fn uplinks(&self, family: Family) -> Captured<Vec<&Interface>> {
        let mut routed = self.outer_interfaces(&|_| true)?;
        routed.retain(|one| one.is_routed(family));
        if routed.iter().any(|one| one.has_default_route(family)) {
            routed.retain(|one| one.has_default_route(family));
        }
        Ok(routed)
    }

    /// The families that pods, services or containers use. An IPv6 address anywhere else does not
    /// count: many IPv4 nodes have one, and forwarding would cost them their router advertisements.
    pub fn families(&self) -> Captured<&'static [Family]> {
        let has_ipv6 = |link: &Interface| {
            link.is_routed(Family::Ip6) || link.addresses(Family::Ip6).next().is_some()
        };
        let networks = self.networks()?.iter().filter(|network| !network.is_internal);
        let uses_ipv6 = networks.flat_map(|network| &network.links).any(has_ipv6)
            || kube_proxy::has_ipv6_services(self)?;
        Ok(if uses_ipv6 { &Family::BOTH } else { &[Family::Ip] })
    }

    /// `None` if the kernel does not have it.
    pub fn sysctl(&self, name: &str) -> Captured<Option<u64>> {
        network::require_sysctls(self.machine)?;
        network::sysctl(self.machine, name)
    }
}
