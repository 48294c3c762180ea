//! What to do about a connection that dies: the remedy of whoever owns the rule at fault.
//!
//! doctor cannot know an owner's policy, so it writes no rule in an owner's place. A remedy that
//! would admit more than the dead connection is printed as a comment, with what else it admits.

use crate::capture::Captured;
use crate::doctor::Fix;
use crate::doctor::connections::{Fault, Goal, Judge, Requirement, is_aimed, overlooks};
use crate::doctor::fixes::accept_rule::{self, Admission, Insertions};
use crate::doctor::fixes::flaws::{for_flaw, remove_rule};
use crate::doctor::fixes::shell::quote;
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::owners::{self, Owner, docker, firewalld, ufw};
use crate::model::ChainKind;
use crate::ruleset::{Field, Place, hook, protocol_name};
use crate::walk::{Leg, Link};

/// Whose a dropping rule is.
#[derive(Clone, Copy, PartialEq)]
enum Firewall {
    DockerUser,
    Firewalld,
    Ufw,
    Docker,
    /// A program that writes its own chains again when it restarts.
    Other(&'static str),
    Unknown,
}

impl Firewall {
    fn of(Place { table, chain, rule }: Place, kind: NetworkKind) -> Self {
        // A built-in chain's policy belongs to the firewall that runs in the table.
        let is_policy = chain.kind == ChainKind::BuiltIn && rule.is_none();
        let is_of = |owner: &Owner| owner.owns(chain) || is_policy && owner.has_chains_in(table);
        let is_dockers = is_of(&docker::OWNER) && chain.hook.is_none_or(|on| on == hook::FORWARD);
        match owners::of_chain(chain) {
            _ if docker::is_user_chain(chain) => Self::DockerUser,
            _ if is_dockers && kind == NetworkKind::Docker => Self::Docker,
            None if firewalld::runs_in(table) => Self::Firewalld,
            _ if is_of(&ufw::OWNER) => Self::Ufw,
            _ if is_dockers => Self::Docker,
            Some(owner) => Self::Other(owner.name),
            None => Self::Unknown,
        }
    }

    /// Advice, for when no command is known to be right.
    fn advise(self, place: Place, network: &str) -> Fix {
        match self {
            Self::Firewalld => firewalld::trust(network),
            Self::Ufw => ufw::allow_network(network),
            Self::Docker | Self::DockerUser => docker::admit_other(network),
            Self::Other(name) => Fix::new().note(format!(
                "The chain belongs to {name}. Change its settings, or remove the chain if it is left over."
            )),
            Self::Unknown => Fix::new().note(format!(
                "Accept the traffic of {network}, and its replies, ahead of this drop, or move the drop behind the rules that do, in whatever sets up {}.",
                place.table
            )),
        }
    }
}

/// For a drop that pods will meet, once there are any.
pub fn for_future_pods(place: Place) -> Fix {
    Firewall::of(place, NetworkKind::Pods).advise(place, "INTERFACE")
}

/// The remedies of one script. Each is given once, however many faults it ends.
#[derive(Default)]
pub struct Remedies {
    given: Vec<Fix>,
    insertions: Insertions,
}

impl Remedies {
    pub fn for_fault(
        &mut self,
        judge: &Judge,
        requirement: &Requirement,
        fault: &Fault,
    ) -> Captured<Fix> {
        let is_to_blame = fault.bypass().or(fault.meddler()).is_none();
        let slip = fault.slip.as_ref().map(|slip| slip.remedy());
        let fix = match (fault.dropped_by().filter(|_| is_to_blame), slip) {
            (Some(_), Some(slip)) if fault.is_optional => slip,
            (Some(place), None) if fault.is_optional => admit_optional(requirement, place),
            (Some(place), slip) => {
                let drop = DroppedBy { judge, requirement, fault, place };
                slip.unwrap_or_default().and(drop.remedy(&mut self.insertions)?)
            }
            (None, _) if fault.is_optional => for_flaw(judge, requirement, fault).suggested(),
            (None, _) => for_flaw(judge, requirement, fault),
        };
        if self.given.contains(&fix) {
            return Ok(Fix::new());
        }
        self.given.push(fix.clone());
        Ok(fix)
    }
}

/// For a connection that the host need not carry. Whether it should is the operator's to say.
fn admit_optional(requirement: &Requirement, place: Place) -> Fix {
    let what = if requirement.goal == Goal::Forward { "these connections" } else { "the replies" };
    Fix::new().note(match Firewall::of(place, requirement.network.kind) {
        Firewall::Docker => {
            format!("Docker admits only what it has published. Accept {what} in DOCKER-USER.")
        }
        _ => format!("Accept {what} ahead of this drop, in whatever sets up {}.", place.table),
    })
}

/// A connection, and the rule or policy that drops it.
struct DroppedBy<'a> {
    judge: &'a Judge<'a>,
    requirement: &'a Requirement<'a>,
    fault: &'a Fault<'a>,
    place: Place<'a>,
}

impl DroppedBy<'_> {
    fn remedy(&self, insertions: &mut Insertions) -> Captured<Fix> {
        let Self { judge, requirement, fault, place } = *self;
        let firewall = Firewall::of(place, requirement.network.kind);
        if firewalld::is_panic_table(place.table) {
            return Ok(firewalld::end_panic());
        }
        if firewall == Firewall::DockerUser {
            let is_ban = place.has(|rule| !rule.asks(Field::Source).is_empty());
            return Ok(docker::narrow_user_rule(fault.walk.leg() != Leg::Request && !is_ban));
        }
        let is_from_nodes =
            matches!(requirement.goal, Goal::NodesToApiServer | Goal::NodesToKubelet);
        if is_aimed(&fault.walk)
            && is_from_nodes
            && place.has(|rule| rule.asks(Field::Source).is_empty())
        {
            return Ok(Fix::new().note(format!(
                "Admit the other nodes to the port {} ahead of this drop. If a rule should do so, check its addresses and its set.",
                self.port()
            )));
        }
        if is_aimed(&fault.walk) && !docker::is_ports_chain(place.chain) {
            return Ok(remove_rule(judge, requirement, place));
        }
        if let Some(fix) = self.for_docker(firewall)? {
            return Ok(fix);
        }
        let command = match firewall {
            Firewall::Firewalld if self.is_new_input() => {
                Some(firewalld::open_port(self.port(), &self.protocol()))
            }
            Firewall::Ufw if fault.may_be_policy() => self.for_ufw().map(Fix::suggested),
            Firewall::Ufw => self.for_ufw(),
            Firewall::Unknown if !fault.may_be_policy() => self.accept_rule(insertions),
            _ => None,
        };
        let subject = match (requirement.goal, self.port()) {
            _ if fault.walk.links.contains(&Link::LOOPBACK) => "lo".into(),
            _ if firewall == Firewall::Firewalld => self.network()?,
            (_, port) if is_from_nodes => format!("the other nodes to the port {port}"),
            (Goal::Tunnel, 0) => "the IP-in-IP tunnel, protocol 4".into(),
            (Goal::Tunnel, port) => format!("the tunnel's port {port}/{}", self.protocol()),
            _ => self.network()?,
        };
        Ok(command.unwrap_or_else(|| firewall.advise(place, &subject)))
    }

    fn for_docker(&self, firewall: Firewall) -> Captured<Option<Fix>> {
        let Self { judge, place, .. } = *self;
        let is_dockers_network = self.requirement.network.kind == NetworkKind::Docker;
        let has_rules = judge.walker.tables.iter().any(|table| docker::filters_in(table));
        let is_left_over = firewall == Firewall::Docker
            && !judge.is_live(place.table)
            && docker::has_chains(judge.node, "filter")?;
        Ok(match firewall {
            _ if is_dockers_network
                && !has_rules
                && docker::writes_rules(judge.node) == Ok(true) =>
            {
                Some(docker::restart())
            }
            _ if is_left_over => Some(docker::clear_leftovers(place.table.backend)),
            Firewall::Docker if is_dockers_network => Some(docker::restart()),
            // Without Docker's own rules, its zone would also open what Docker keeps closed.
            Firewall::Firewalld if is_dockers_network && has_rules => {
                Some(firewalld::return_to_dockers_zone(&self.network()?))
            }
            _ => None,
        })
    }

    fn for_ufw(&self) -> Option<Fix> {
        let Self { requirement, fault: Fault { sample, walk, .. }, .. } = *self;
        let input = self.interface(walk.links[0])?;
        if self.is_new_input() {
            let clients = match requirement.goal {
                Goal::Tunnel => self.nodes_subnet(),
                // Who may come from outside is the operator's to say.
                Goal::NodePort
                | Goal::Published
                | Goal::NodesToApiServer
                | Goal::NodesToKubelet => None,
                _ => Some("any".into()),
            };
            return Some(ufw::allow(&input, clients.as_deref(), self.port(), &self.protocol()));
        }
        // The DNS service's pods move, and so do those of any service with several endpoints.
        let has_one_server =
            !matches!(requirement.goal, Goal::Dns | Goal::NodePort) && !walk.has_other_endpoints();
        let output = self.interface(walk.links[1])?;
        if walk.leg() != Leg::Request || !has_one_server {
            return None;
        }
        let server = walk.server(sample.destination);
        Some(match requirement.goal {
            Goal::ApiServer | Goal::EngineDns => {
                ufw::allow_route(&input, &output, Some((server, &self.protocol())))
            }
            _ if requirement.is_vital() => ufw::allow_route(&input, &output, None),
            _ => ufw::suggest_route(&input, &output),
        })
    }

    fn accept_rule(&self, insertions: &mut Insertions) -> Option<Fix> {
        let Self { judge, requirement, fault, place } = *self;
        // Without Docker's own rules an ACCEPT would also open what Docker keeps closed, and it may
        // write none for IPv6. In its own table, the ACCEPT could get ahead of them.
        let mut tables = judge.walker.tables.iter().filter(|table| table.sees(requirement.family));
        let is_guarded =
            tables.any(|table| docker::filters_in(table)) && !docker::filters_in(place.table);
        let kind = requirement.network.kind;
        if kind == NetworkKind::Docker && !is_guarded || kind == NetworkKind::Guests {
            return None;
        }
        // A firewall with rules for the network may keep it in on purpose, as a VPN's kill switch does.
        let opens_way_out = requirement.goal == Goal::Outside && fault.walk.leg() == Leg::Request;
        if opens_way_out && !overlooks(judge, requirement, &fault.walk) {
            return None;
        }
        let Admission::Command(command) = insertions.accept_rule_for(judge, requirement, fault)?
        else {
            return Some(Fix::new());
        };
        let phrase = &requirement.phrase;
        let admitted = match (requirement.goal, fault.walk.leg()) {
            (Goal::Outside, Leg::Request) => {
                format!("connections {phrase}, to every port of every public address")
            }
            (_, Leg::Request) => format!("only connections {phrase}"),
            _ => "only replies, and the packets that follow them".into(),
        };
        let lasting = format!("To make it last, add it to whatever sets up {}.", place.table);
        Some(Fix::new().note(format!("This admits {admitted}. {lasting}")).run([command]))
    }

    /// Whether it is a first packet for a port of the host's own.
    fn is_new_input(&self) -> bool {
        let walk = &self.fault.walk;
        walk.leg() == Leg::Request && walk.hook() == Some(hook::INPUT) && self.port() != 0
    }

    fn port(&self) -> u16 {
        self.fault.walk.server(self.fault.sample.destination).port()
    }

    fn protocol(&self) -> String {
        protocol_name(self.fault.sample.protocol)
    }

    /// The network's interface, quoted. Only the walk shows which one a published port leads to.
    fn network(&self) -> Captured<String> {
        let links = self.fault.walk.links;
        let is_on_the_way = |network: &&Network| links.iter().any(|&index| network.has(index));
        let reached = self.judge.node.networks()?.iter().find(is_on_the_way);
        Ok(quote(&reached.unwrap_or(self.requirement.network).patterns[0]))
    }

    /// An interface's name, quoted. For one of the network's, it is the pattern that covers them all.
    fn interface(&self, index: u32) -> Option<String> {
        let network = self.requirement.network;
        match &network.patterns[..] {
            [pattern] if network.has(index) => Some(quote(pattern)),
            _ => self.judge.walker.topology.interface(index).map(|link| quote(&link.name)),
        }
    }

    fn nodes_subnet(&self) -> Option<String> {
        let subnet = accept_rule::nodes_subnet(self.judge, self.fault.sample.source.ip())?;
        Some(subnet.to_prefix(self.requirement.family))
    }
}
