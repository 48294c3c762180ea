//! Choosing the connections: real addresses where the host shows them, and plausible ones where not.

mod entrances;
mod guests;
mod likeness;
mod members;
mod name_servers;
mod named;
mod nodes;
mod published;
mod services;

use std::net::{IpAddr, SocketAddr};

use super::{Case, Goal, Requirement};
use crate::capture::Captured;
use crate::doctor::networks::{self, Member, Network, NetworkKind};
use crate::doctor::owners::kube_proxy::Services;
use crate::doctor::{Coverage, Node};
use crate::model::Family;
use crate::ruleset::{family_of, link_names};
use crate::walk::{Connection, TCP, Walker};
use likeness::Likeness;
pub use published::published_ports;

/// The ports that members are taken to serve, and those of the outside. There are two of each, so that
/// a rule about one port decides nothing.
const INNER_PORTS: [u16; 2] = [80, 8080];
pub(super) const OUTER_PORTS: [u16; 2] = [443, 80];
/// How many members try a far end, since a network policy may keep some of them from it.
const MOST_CLIENTS: usize = 3;

/// All that a host must carry, in the order in which faults are reported.
#[derive(Default)]
pub struct Plan<'a> {
    pub requirements: Vec<Requirement<'a>>,
    /// What it may refuse, but should not lose by accident.
    pub optional: Vec<Requirement<'a>>,
    /// What those stand for, and what could not be worked out.
    pub coverage: Coverage,
}

/// Adds the requirements of one network, in one family.
struct Planner<'p, 'a> {
    node: &'a Node<'a>,
    walker: &'p Walker<'a>,
    likeness: &'p Likeness<'p, 'a>,
    plan: &'p mut Plan<'a>,
    network: &'a Network,
    family: Family,
    /// The network's interfaces, for a phrase.
    name: String,
    /// There is at least one.
    members: Vec<Member<'a>>,
    /// One of each group of members that the host treats alike.
    representatives: Vec<Member<'a>>,
}

impl<'a> Plan<'a> {
    pub fn new(node: &'a Node<'a>, walker: &Walker<'a>) -> Captured<Self> {
        let mut plan = Self::default();
        let networks = node.networks()?;
        // An empty network counts only while there is nothing else to go by.
        let any_is_used = networks.iter().any(|network| network.size > 0);
        let in_use = networks.iter().filter(|network| network.size > 0 || !any_is_used);
        let in_use = Vec::from_iter(in_use.chain(node.guest_networks()?));
        for family in Family::BOTH {
            let likeness = Likeness::new(walker, family);
            // The services are the same for every network of pods, so only the first walks them all.
            let mut is_first_of_pods = true;
            let mut is_first = true;
            let named = named::servers(node, walker, family)?;
            for &network in &in_use {
                let members = network.members(walker.topology, family);
                if members.is_empty() {
                    continue;
                }
                let mut planner = Planner {
                    node,
                    walker,
                    likeness: &likeness,
                    plan: &mut plan,
                    network,
                    family,
                    name: networks::names(&[network]),
                    representatives: likeness
                        .representatives(&members, |one| likeness.of_member(one)),
                    members,
                };
                match network.kind {
                    NetworkKind::Pods => planner.pods(std::mem::take(&mut is_first_of_pods))?,
                    NetworkKind::Docker | NetworkKind::Podman => planner.containers()?,
                    NetworkKind::Guests => planner.guests()?,
                }
                if network.kind != NetworkKind::Guests && network.size > 0 {
                    planner.named_servers(&named)?;
                    if std::mem::take(&mut is_first) {
                        planner.host_to_outside()?;
                    }
                }
            }
            let published = published_ports(node, walker, family)?;
            let is_port =
                |one: &&Requirement| matches!(one.goal, Goal::Published | Goal::LoopbackPort);
            let ports = published.iter().filter(is_port).count();
            plan.coverage.published_ports = plan.coverage.published_ports.max(ports);
            plan.requirements.extend(published);
            plan.add_other_entrances(node, walker, family)?;
            plan.add_forwards(node, walker, family)?;
        }
        plan.leave_out_other_entrances(node)?;
        if let Some(Err(error)) = node.runs_docker()?.then(|| node.docker_ports()) {
            plan.coverage.leave_out(format!("Docker's own list of ports, since {error}"));
        }
        for network in in_use {
            plan.count_members(walker, network);
        }
        if !plan.has_pods() && node.is_kubernetes()? {
            plan.coverage.leave_out("pods and services, since no pod was found");
        }
        // Without a tunnel, only a bridge of pods shows that flannel may run.
        let may_have_flannel =
            networks.iter().any(|one| one.kind == NetworkKind::Pods && one.bridge().is_some())
                || walker.topology.interfaces.iter().any(link_names::is_flannels);
        if let Some(Err(error)) = may_have_flannel.then(|| node.flannel_lease()) {
            plan.coverage.leave_out(format!("flannel's settings, since {error}"));
        }
        Ok(plan)
    }

    pub fn has_pods(&self) -> bool {
        self.requirements.iter().any(|one| one.network.kind == NetworkKind::Pods)
    }

    fn count_members(&mut self, walker: &Walker, network: &Network) {
        let families = Family::BOTH.map(|family| network.members(walker.topology, family));
        let members =
            families.iter().max_by_key(|members| members.len()).map_or(&[][..], Vec::as_slice);
        let name = networks::names(&[network]);
        let count = members.len().min(network.size);
        let coverage = &mut self.coverage;
        match network.kind {
            _ if network.size == 0 => return,
            _ if count == 0 => {
                return coverage.leave_out(format!("{name}, where no address is known"));
            }
            NetworkKind::Pods => coverage.pods += count,
            NetworkKind::Docker | NetworkKind::Podman => coverage.containers += count,
            NetworkKind::Guests => coverage.virtual_machines += count,
        }
        if members.iter().any(|member| !member.is_real) {
            coverage.leave_out(format!("single members of {name}, whose addresses are guessed"));
        }
    }
}

impl<'a> Planner<'_, 'a> {
    fn pods(&mut self, has_all_services: bool) -> Captured<()> {
        let services = Services::read(self.node, self.walker, self.family)?;
        let serves_api = self.api_server(&services)?;
        self.neighbours();
        self.outside()?;
        self.pods_of_other_nodes();
        self.cluster_dns(&services);
        self.upstream_dns(&services);
        self.node_local_dns()?;
        self.cluster_ips(&services, has_all_services);
        self.kubelet()?;
        self.shared_host_ports()?;
        self.tunnels();
        self.hairpins(&services);
        if has_all_services {
            self.host_to_services(&services)?;
            self.node_ports(&services)?;
            self.external_addresses(&services)?;
            self.count_services(&services);
        }
        if has_all_services && serves_api {
            self.other_nodes_to_host(&services)?;
        }
        Ok(())
    }

    fn containers(&mut self) -> Captured<()> {
        self.neighbours();
        self.outside()?;
        self.host_to_members(Goal::HostToContainer, "the host");
        self.host_ports()?;
        self.shared_host_ports()?;
        self.engine_dns()
    }

    fn add(&mut self, goal: Goal, phrase: String, cases: impl IntoIterator<Item = Case<'a>>) {
        let cases = Vec::from_iter(cases.into_iter().filter(|case| !case.samples.is_empty()));
        if !cases.is_empty() {
            let Self { network, family, .. } = *self;
            self.plan.requirements.push(Requirement { goal, network, family, phrase, cases });
        }
    }

    fn add_optional(&mut self, goal: Goal, phrase: String, samples: &[Connection<'a>]) {
        let Self { network, family, .. } = *self;
        let cases = vec![Case::any_of(samples.iter().copied())];
        let requirement = Requirement { goal, network, family, phrase, cases };
        self.plan.optional.extend((!samples.is_empty()).then_some(requirement));
    }

    /// A case for each group of members, with the samples that `samples` makes for one of them.
    fn for_each_member<S: IntoIterator<Item = Connection<'a>>>(
        &self,
        samples: impl Fn(Member<'a>) -> S,
    ) -> Vec<Case<'a>> {
        self.representatives.iter().map(|&member| Case::any_of(samples(member))).collect()
    }

    /// A few members, from all over the network.
    fn clients(&self) -> impl Iterator<Item = Member<'a>> {
        self.members.iter().copied().step_by(self.members.len().div_ceil(MOST_CLIENTS))
    }

    /// Where a TCP port of the host is reached, if something listens there. `address` stands in for a wildcard.
    fn listener(&self, port: u16, address: Option<IpAddr>) -> Captured<Option<SocketAddr>> {
        let reached = |&socket: &SocketAddr| {
            let bound = socket.ip();
            let is_family = family_of(bound) == self.family;
            match bound.is_unspecified() {
                true => Some((address.filter(|_| is_family || bound.is_ipv6())?, port).into()),
                false => (is_family && !bound.is_loopback()).then_some(socket),
            }
        };
        let sockets = self.node.listeners(TCP)?.iter();
        Ok(sockets.filter(|socket| socket.port() == port).find_map(reached))
    }

    /// The address by which pods know this node.
    fn node_address(&self) -> Captured<Option<IpAddr>> {
        let uplinks = self.node.uplinks(self.family)?;
        let own = uplinks.iter().flat_map(|uplink| uplink.addresses(self.family)).next();
        Ok(own.map(|own| own.ip).or(self.walker.source_for(self.members[0].address)))
    }
}
