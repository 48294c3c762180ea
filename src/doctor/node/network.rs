//! The node's interfaces, container networks and sysctls.

use std::net::SocketAddr;

use crate::capture::docker::{self, PublishedPort};
use crate::capture::flannel::{self, Lease};
use crate::capture::network::sockets;
use crate::capture::podman::{self, PodmanNetwork};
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
        let find = || {
            let tables = self.all_tables()?;
            Ok(networks::find(
                self.topology()?,
                &tables,
                self.podman_networks()?,
                self.is_kubernetes()?,
            ))
        };
        self.networks.get_or_try_init(find).map(Vec::as_slice)
    }

    /// The bridges of virtual machines, and other networks behind this host. They are none of `networks`.
    pub fn guest_networks(&self) -> Captured<&[Network]> {
        let find = || {
            let topology = self.topology()?;
            let mut guests = networks::find_guests(topology, self.networks()?);
            guests.extend(networks::find_masqueraded(
                topology,
                &self.all_tables()?,
                self.networks()?,
            ));
            Ok(guests)
        };
        self.guest_networks.get_or_try_init(find).map(Vec::as_slice)
    }

    pub fn podman_networks(&self) -> Captured<&[PodmanNetwork]> {
        self.podman_networks.get_or_try_init(|| podman::networks(self.machine)).map(Vec::as_slice)
    }

    pub fn flannel_lease(&self) -> &Captured<Option<Lease>> {
        self.flannel_lease.get_or_init(|| flannel::lease(self.machine))
    }

    pub fn docker_ports(&self) -> &Captured<Vec<PublishedPort>> {
        self.docker_ports.get_or_init(|| docker::published_ports(self.machine, &self.daemons))
    }

    /// The addresses of the TCP sockets that listen, or of the UDP sockets that take any datagram.
    pub fn listeners(&self, protocol: u8) -> Captured<&[SocketAddr]> {
        let listeners = match protocol {
            walk::TCP => self.tcp_listeners.get_or_try_init(|| sockets::listeners(self.machine)),
            _ => self.udp_listeners.get_or_try_init(|| sockets::udp_listeners(self.machine)),
        };
        listeners.map(Vec::as_slice)
    }

    /// Whether a socket takes what comes for an address of the host's.
    pub fn is_listening(&self, protocol: u8, server: SocketAddr) -> Captured<bool> {
        Ok(sockets::any_takes(self.listeners(protocol)?, server))
    }

    /// All routed interfaces but loopback, the overlay's and those of the networks that are `is_inner`.
    pub fn outer_interfaces(
        &self,
        is_inner: &dyn Fn(&Network) -> bool,
    ) -> Captured<Vec<&Interface>> {
        let inner = Vec::from_iter(self.networks()?.iter().filter(|network| is_inner(network)));
        let is_outer = |one: &&Interface| {
            let is_members = inner.iter().any(|network| network.has(one.index));
            one.is_routed_at_all()
                && one.name != b"lo"
                && !link_names::is_overlay(one)
                && !is_members
        };
        Ok(self.interfaces()?.iter().filter(is_outer).collect())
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
