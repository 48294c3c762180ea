//! The services that kube-proxy has written rules for, in its iptables mode or its nftables mode.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use super::{NATIVE_TABLE, NODE_PORTS, SERVICES};
use crate::capture::Captured;
use crate::doctor::Node;
use crate::doctor::owners::{DNS_PORT, begins, port_of};
use crate::model::Family;
use crate::ruleset::{Chain, Field, MapData, Nat, NatKind, Place, Rule, RuleVerdict, Set};
use crate::ruleset::{Statement, TableRules, Unread, Value, number, to_address, to_port};
use crate::walk::{TCP, UDP, Walker};

/// In nftables mode each service's chains are a read of their own, so only so many are read in advance.
pub const MOST_NATIVE_SERVICES: usize = 200;
/// From a node port's chain to its service's, and from that to an endpoint's.
const DEEPEST_JUMP: usize = 3;
/// nftables pads each part of a key to this many bytes.
const PART: usize = 4;

#[derive(Default)]
pub struct Services<'a> {
    pub cluster_ips: Vec<Service<'a>>,
    /// Their addresses are unspecified.
    pub node_ports: Vec<Service<'a>>,
    /// Where node ports are served. Empty stands for every address of the host's.
    pub node_addresses: Vec<IpAddr>,
    /// At their external addresses, and those of their load balancers.
    pub external: Vec<Service<'a>>,
    pub has_sctp: bool,
}

/// One port of a service.
pub struct Service<'a> {
    /// `NAMESPACE/NAME`, and then a colon or a slash and the port's name.
    pub name: &'a [u8],
    pub protocol: u8,
    pub address: SocketAddr,
    /// `None` if they were not read.
    pub endpoints: Option<Vec<SocketAddr>>,
    /// One of its chains is empty, as kube-proxy leaves none.
    pub is_damaged: bool,
}

impl Service<'_> {
    pub fn is_api_server(&self) -> bool {
        begins(self.name, &["default/kubernetes:", "default/kubernetes/"])
    }

    /// Users run DNS servers of their own too, and may keep pods from those.
    pub fn is_cluster_dns(&self) -> bool {
        let is_clusters =
            self.name.is_empty() || begins(self.name, &["kube-system/", "openshift-dns/"]);
        is_clusters && self.protocol == UDP && self.address.port() == DNS_PORT
    }

    pub fn endpoints(&self) -> &[SocketAddr] {
        self.endpoints.as_deref().unwrap_or_default()
    }
}

impl<'a> Services<'a> {
    pub fn read(node: &'a Node, walker: &Walker<'a>, family: Family) -> Captured<Self> {
        let mut reader = Reader { walker, family, services: Self::default() };
        if let Some(nat) = node.table(family, "nat")? {
            reader.iptables(nat)?;
        }
        let native = walker.tables.iter().filter(|table| table.name == NATIVE_TABLE.as_bytes());
        for table in native.filter(|table| table.sees(family)) {
            reader.native(table)?;
        }
        Ok(reader.services)
    }

    pub fn cluster_dns(&self) -> Option<&Service<'a>> {
        self.cluster_ips.iter().find(|service| service.is_cluster_dns())
    }

    pub fn api_server(&self) -> Option<&Service<'a>> {
        self.cluster_ips.iter().find(|service| service.is_api_server())
    }
}

struct Reader<'w, 'a> {
    walker: &'w Walker<'a>,
    family: Family,
    services: Services<'a>,
}

impl<'a> Reader<'_, 'a> {
    fn iptables(&mut self, nat: &'a TableRules) -> Result<(), Unread> {
        let rules = |name| nat.chain(name).into_iter().flat_map(|chain| &chain.rules);
        let jumps = |name| rules(name).filter_map(|rule| Some((rule, nat.target(rule)?)));
        for (rule, chain) in jumps(SERVICES) {
            let Some(destination) = rule.asks(Field::Destination).first() else { continue };
            let address = to_address(self.family, destination.first);
            if chain.name == NODE_PORTS.as_bytes() {
                self.services.node_addresses.push(address);
            } else if begins(&chain.name, &["KUBE-SVC-", "KUBE-SVL-"]) {
                let service = self.listed(rule, Place::of(nat, chain), address)?;
                self.services.cluster_ips.extend(service);
            } else if begins(&chain.name, &["KUBE-EXT-", "KUBE-FW-", "KUBE-XLB-"]) {
                let service = self.listed(rule, Place::of(nat, chain), address)?;
                self.services.external.extend(service);
            }
        }
        // A rule that names an address is a second one for the same port, which counts loopback's use.
        for (rule, chain) in jumps(NODE_PORTS) {
            if super::is_service_chain(chain) && rule.asks(Field::Destination).is_empty() {
                let service = self.listed(rule, Place::of(nat, chain), self.unspecified())?;
                self.services.node_ports.extend(service);
            }
        }
        Ok(())
    }

    /// The service that an iptables rule leads to. Its comment begins with the name.
    fn listed(
        &mut self,
        rule: &'a Rule,
        chain: Place<'a>,
        address: IpAddr,
    ) -> Result<Option<Service<'a>>, Unread> {
        let Some((protocol, port)) = port_of(rule) else { return Ok(None) };
        let name = rule.comment.split(|&byte| byte == b' ').next().unwrap_or_default();
        self.service(name, protocol, (address, port).into(), Some(chain))
    }

    fn native(&mut self, table: &'a TableRules) -> Result<(), Unread> {
        let Some(entrance) = table.chain(super::NATIVE_SERVICES) else { return Ok(()) };
        for rule in self.walker.rules(Place::of(table, entrance))? {
            for lookup in rule.statements.iter().filter_map(Statement::lookup) {
                let set = self.walker.deferred.set(table, &lookup.set)?;
                match &*lookup.set {
                    b"service-ips" => self.native_map(table, &set, false)?,
                    b"service-nodeports" => self.native_map(table, &set, true)?,
                    b"nodeport-ips" => {
                        let address = |key: &[u8]| to_address(self.family, number(key));
                        let all =
                            Vec::from_iter(set.elements.iter().map(|one| address(&one.first)));
                        self.services.node_addresses.extend(all);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// A key ends with a protocol and a port, and for a cluster IP it begins with that. The chain that
    /// it leads to is named `service-HASH-NAMESPACE/NAME/...`, or `external-...`.
    fn native_map(
        &mut self,
        table: &'a TableRules,
        map: &Set,
        has_node_ports: bool,
    ) -> Result<(), Unread> {
        for (index, element) in map.elements.iter().enumerate() {
            let Some((ip, rest)) = element.first.split_last_chunk::<{ 2 * PART }>() else {
                continue;
            };
            let Some(chain) = target(table, element.verdict()) else { continue };
            let is_cluster_ip = begins(&chain.name, &["service-", "local-"]);
            let name = chain.name.splitn(3, |&byte| byte == b'-').nth(2).unwrap_or_default();
            let address = (to_address(self.family, number(ip)), to_port(number(&rest[PART..])));
            let is_read = index < MOST_NATIVE_SERVICES || begins(name, &["default/kubernetes/"]);
            let chain = is_read.then_some(Place::of(table, chain));
            let service = self.service(name, rest[0], address.into(), chain)?;
            match has_node_ports {
                true => self.services.node_ports.extend(service),
                false if is_cluster_ip => self.services.cluster_ips.extend(service),
                false => self.services.external.extend(service),
            }
        }
        Ok(())
    }

    /// `None` if a walk cannot follow the protocol. Its endpoints are read from `chain`, if that is given.
    fn service(
        &mut self,
        name: &'a [u8],
        protocol: u8,
        address: SocketAddr,
        chain: Option<Place<'a>>,
    ) -> Result<Option<Service<'a>>, Unread> {
        if ![TCP, UDP].contains(&protocol) {
            self.services.has_sctp = true;
            return Ok(None);
        }
        let mut service = Service { name, protocol, address, endpoints: None, is_damaged: false };
        if let Some(chain) = chain {
            let mut endpoints = Vec::new();
            service.is_damaged = !self.find_endpoints(chain, 0, &mut endpoints)?;
            endpoints.sort_unstable();
            endpoints.dedup();
            endpoints.shrink_to_fit();
            service.endpoints = Some(endpoints);
        }
        Ok(Some(service))
    }

    /// Adds the addresses to which a chain translates the connections of any client. Returns whether
    /// every chain on the way has rules.
    fn find_endpoints(
        &self,
        place: Place<'a>,
        depth: usize,
        found: &mut Vec<SocketAddr>,
    ) -> Result<bool, Unread> {
        let rules = self.walker.rules(place)?;
        let mut targets = Vec::new();
        for rule in rules.iter().filter(|rule| !is_for_some_clients(rule)) {
            targets.extend(place.table.target(rule));
            for statement in &rule.statements {
                let lookup = statement.lookup();
                let map = lookup.map(|lookup| self.walker.deferred.set(place.table, &lookup.set));
                match (statement, map.transpose()?) {
                    (Statement::Nat(nat), map) if nat.kind == NatKind::Dnat => {
                        found.extend(self.translations(nat, map));
                    }
                    (Statement::Dispatch(_), Some(map)) => {
                        let verdicts = map.elements.iter().map(|element| element.verdict());
                        targets.extend(verdicts.filter_map(|verdict| target(place.table, verdict)));
                    }
                    _ => {}
                }
            }
        }
        let mut is_whole = !rules.is_empty();
        for chain in targets.into_iter().filter(|_| depth < DEEPEST_JUMP) {
            is_whole &= self.find_endpoints(Place::of(place.table, chain), depth + 1, found)?;
        }
        Ok(is_whole)
    }

    /// Where a DNAT leads: to a fixed address and port, or to those in a map.
    fn translations(&self, nat: &Nat, map: Option<Rc<Set>>) -> Vec<SocketAddr> {
        let endpoint = |ip: &[u8], port: &[u8]| {
            SocketAddr::new(to_address(self.family, number(ip)), to_port(number(port)))
        };
        let mapped = |data: &MapData| {
            let MapData::Value(value) = data else { return None };
            value.split_last_chunk::<PART>().map(|(ip, port)| endpoint(ip, port))
        };
        match (&nat.address, &nat.port, map) {
            (_, _, Some(map)) => {
                map.elements.iter().filter_map(|element| mapped(element.data.as_ref()?)).collect()
            }
            (Some(Value::Constant(ip)), Some(Value::Constant(port)), _) => vec![endpoint(ip, port)],
            (Some(Value::Constant(ip)), ..) => vec![endpoint(ip, &[])],
            _ => Vec::new(),
        }
    }

    fn unspecified(&self) -> IpAddr {
        to_address(self.family, 0)
    }
}

fn target(table: &TableRules, verdict: Option<RuleVerdict>) -> Option<&Chain> {
    match verdict? {
        RuleVerdict::Jump(index) | RuleVerdict::Goto(index) => table.chains.get(index as usize),
        _ => None,
    }
}

/// Such rules mark a connection for masquerade, or give pods and the host a shorter way.
fn is_for_some_clients(rule: &Rule) -> bool {
    let is_clients = |field| matches!(field, Field::Source | Field::Input | Field::AddressType(..));
    rule.target().is_some() && rule.tests().any(|(test, _)| test.reads(&is_clients))
}
