//! The node's interfaces, container networks and sysctls.

use crate::doctor::networks::Network;
use crate::doctor::snapshot::{Interface, TableRules, Topology};
use crate::doctor::{Node, networks, owners};
use crate::model::Family;
use crate::netfilter::{ProbeError, Probed};
use crate::os::files;

impl Node<'_> {
    pub fn topology(&self) -> Probed<&Topology> {
        self.topology.as_ref().map_err(Clone::clone)
    }

    pub fn interfaces(&self) -> Probed<&[Interface]> {
        Ok(&self.topology()?.interfaces)
    }

    pub fn networks(&self) -> Probed<&[Network]> {
        let find =
            || Ok(networks::find(self.interfaces()?, &self.all_tables()?, self.is_kubernetes()?));
        self.networks.get_or_try_init(find).map(Vec::as_slice)
    }

    /// All interfaces but loopback, the overlay's and those of the networks that are `is_inner`.
    pub fn outer_interfaces(&self, is_inner: &dyn Fn(&Network) -> bool) -> Probed<Vec<&Interface>> {
        let networks = self.networks()?;
        let is_outer = |one: &&Interface| {
            one.name != b"lo"
                && !owners::is_overlay(&one.name)
                && !networks.iter().any(|network| is_inner(network) && network.has(one.index))
        };
        Ok(self.interfaces()?.iter().filter(is_outer).collect())
    }

    /// The interfaces with a default route. Failing that, all routed ones that are not the containers'.
    pub fn uplinks(&self, family: Family) -> Probed<Vec<&Interface>> {
        let mut routed = self.outer_interfaces(&|_| true)?;
        routed.retain(|one| one.is_routed(family));
        if routed.iter().any(|one| one.has_default_route(family)) {
            routed.retain(|one| one.has_default_route(family));
        }
        Ok(routed)
    }

    /// The families that pods, services or containers use. An IPv6 address anywhere else does not
    /// count: many IPv4 nodes have one, and forwarding would cost them their router advertisements.
    pub fn families(&self) -> Probed<&'static [Family]> {
        let is_service = |table: &TableRules| {
            table.chains.iter().any(|chain| chain.name.starts_with(b"KUBE-SVC-"))
        };
        let is_addressed = |one: &Interface| one.addresses(Family::Ip6).next().is_some();
        let mut uses_ipv6 = self.table(Family::Ip6, "nat")?.is_some_and(is_service)
            || self.interfaces()?.iter().any(|one| one.name == b"kube-ipvs0" && is_addressed(one));
        let networks = self.networks()?.iter().filter(|network| !network.is_internal);
        let mut members = networks.flat_map(|network| &network.members);
        uses_ipv6 |= members.any(|member| member.is_routed(Family::Ip6) || is_addressed(member));
        Ok(if uses_ipv6 { &Family::BOTH } else { &[Family::Ip] })
    }

    /// `None` if the kernel does not have it.
    pub fn sysctl(&self, name: &str) -> Probed<Option<u64>> {
        if !files::exists("/proc/sys/net")? {
            return Err(ProbeError::Os(crate::os::Error::NoProc));
        }
        let text = files::read(format!("/proc/sys/{}", name.replace('.', "/")))?;
        Ok(text.and_then(|text| String::from_utf8_lossy(text.trim_ascii()).parse().ok()))
    }
}

pub fn forwarding_sysctl(family: Family) -> &'static str {
    match family {
        Family::Ip => "net.ipv4.ip_forward",
        Family::Ip6 => "net.ipv6.conf.all.forwarding",
    }
}

pub fn bridge_sysctl(family: Family) -> String {
    format!("net.bridge.bridge-nf-call-{}tables", family.name())
}
