//! What to do about a rule that drops containers' connections: the remedy of whoever owns the rule.
//!
//! doctor cannot know an owner's policy, so it writes no rule in an owner's place. A remedy that
//! would admit more than the dead connection is printed as a comment, with what else it admits.

use crate::capture::Captured;
use crate::doctor::connections::{Fault, Flaw, Goal, Judge, Requirement, is_aimed};
use crate::doctor::fixes::accept_rule;
use crate::doctor::fixes::shell::quote;
use crate::doctor::networks::{Network, NetworkKind};
use crate::doctor::{Finding, owners};
use crate::model::ChainKind;
use crate::ruleset::{Interface, Place, TableRules, hook, protocol_name, to_address};
use crate::walk::Leg;

/// Whose a dropping rule is.
#[derive(PartialEq)]
enum Firewall {
    DockerUser,
    Firewalld,
    Ufw,
    Docker,
    /// A program that writes its own chains again when it restarts.
    Other(&'static str),
    Unknown,
}

fn owner(Place { table, chain, rule }: Place, kind: NetworkKind) -> Firewall {
    let has_chain = |prefix| table.chains.iter().any(|one| owners::begins(&one.name, prefix));
    // A built-in chain's policy belongs to the firewall that runs in the table.
    let is_policy = chain.kind == ChainKind::BuiltIn && rule.is_none();
    let is_in = |prefix| owners::begins(&chain.name, prefix) || is_policy && has_chain(prefix);
    let is_dockers = is_in("DOCKER") && (chain.hook == Some(hook::FORWARD) || chain.hook.is_none());
    match owners::of_chain(&chain.name) {
        _ if chain.name == b"DOCKER-USER" => Firewall::DockerUser,
        _ if is_dockers && kind == NetworkKind::Docker => Firewall::Docker,
        None if owners::is_firewalld(table) => Firewall::Firewalld,
        _ if is_in("ufw") => Firewall::Ufw,
        _ if is_dockers => Firewall::Docker,
        Some(owner) => Firewall::Other(owner),
        None => Firewall::Unknown,
    }
}

/// Adds the remedy to a finding's fix.
pub fn for_fault(
    finding: Finding,
    judge: &Judge,
    requirement: &Requirement,
    fault: &Fault,
) -> Captured<Finding> {
    let kind = requirement.network.kind;
    Ok(match fault.flaw {
        Flaw::Dropped => return for_drop(finding, judge, requirement, fault),
        Flaw::Order => finding.note("Remove the chain that is left over, or give the two different priorities."),
        Flaw::StaleSnat(_) => finding.note("If the host's address has changed, correct the rule, or use a masquerade, which follows the address."),
        Flaw::StaleDnat(_) if requirement.goal == Goal::Published => finding
            .note("The rule has outlived its container. Delete it, and recreate the container that should have the port."),
        Flaw::NoDnat | Flaw::NoMasquerade if fault.walk.is_untracked() => finding.note("A NOTRACK rule keeps them from the nat table. Narrow it."),
        Flaw::NoDnat if kind == NetworkKind::Docker => restart_docker(finding),
        Flaw::NoDnat | Flaw::StaleDnat(_) => finding.note("Restart kube-proxy on this node, which makes it write all of its rules again."),
        Flaw::NoMasquerade => match kind {
            NetworkKind::Docker => restart_docker(finding),
            NetworkKind::Podman => finding.run(["podman network reload --all".into()]),
            NetworkKind::Pods => finding.note("Restart the network plugin on this node. If it masquerades each pod by a rule of its own, recreate the pod."),
        },
    })
}

fn for_drop(
    finding: Finding,
    judge: &Judge,
    requirement: &Requirement,
    fault: &Fault,
) -> Captured<Finding> {
    let (kind, walk) = (requirement.network.kind, &fault.walk);
    let Some(place) = walk.place() else {
        return Ok(match requirement.network.bridge().is_some_and(Interface::is_bare_docker0) {
            true => restart_docker(finding.note(
                "docker0 has lost its address. Keep the host's network manager from managing it.",
            )),
            false => finding.note("No rule is at fault. See `ip link`, `ip route` and `ip rule`."),
        });
    };
    // Only the walk shows which of the engine's networks a published port leads to.
    let is_on_the_way = |network: &&Network| walk.links.iter().any(|&index| network.has(index));
    let reached = judge
        .node
        .networks()?
        .iter()
        .find(is_on_the_way)
        .filter(|_| requirement.goal == Goal::Published);
    let network = &quote(&reached.unwrap_or(requirement.network).patterns[0]);
    let [input, output] = walk.links.map(|index| match &requirement.network.patterns[..] {
        [pattern] if requirement.network.has(index) => Some(quote(pattern)),
        _ => judge.walker.topology.interface(index).map(|link| quote(&link.name)),
    });
    let server = walk.server(fault.sample.destination);
    let (port, protocol) = (server.port(), protocol_name(fault.sample.protocol));
    let is_new_input = walk.leg() == Leg::Request && walk.hook() == Some(hook::INPUT) && port != 0;
    let nodes = accept_rule::nodes_subnet(judge, fault.sample.source.ip())
        .map(|span| format!("{}/{}", to_address(requirement.family, span.first), span.bits()));
    // Without Docker's own rules, an ACCEPT would also open what Docker keeps closed.
    let is_dockers = |table: &&TableRules| {
        table.name == b"docker-bridges" || table.name == b"filter" && table.has_jump_to("DOCKER")
    };
    let mut dockers = judge.walker.tables.iter().copied().filter(is_dockers);
    let lacks_dockers = kind == NetworkKind::Docker && dockers.clone().next().is_none();
    // Docker may write no rules for IPv6. In its own table, the ACCEPT could get ahead of them.
    let may_admit = kind != NetworkKind::Docker
        || dockers.any(|table| table.sees(requirement.family)) && !is_dockers(&place.table);
    // The DNS service's pods move, and a walk shows only one endpoint of any service.
    let has_one_server = requirement.goal != Goal::Dns && !walk.has_other_endpoints();

    let admitted = match (requirement.goal, walk.leg()) {
        (Goal::Outside, Leg::Request) => {
            format!("connections {}, to every port of every public address", requirement.phrase)
        }
        (_, Leg::Request) => format!("only connections {}", requirement.phrase),
        _ => "only replies, and the packets that follow them".into(),
    };
    let tunnel = match port {
        0 => "the IP-in-IP tunnel, protocol 4".into(),
        _ => format!("the tunnel's port {port}/{protocol}"),
    };
    let whose = if requirement.goal == Goal::Tunnel { &tunnel } else { network };

    Ok(match (owner(place, kind), input, output) {
        _ if place.table.name == b"firewalld_policy_drop" => finding
            .note("firewalld is in panic mode, or has not finished a reload. Once the cause for panic is gone:")
            .suggest(["firewall-cmd --panic-off".into()]),
        (Firewall::DockerUser, ..) => finding.note("DOCKER-USER holds the operator's own rules. Narrow this one, or put a RETURN ahead of it.")
            .note("For replies, that is: -m conntrack --ctstate RELATED,ESTABLISHED -j RETURN"),
        _ if is_aimed(walk) && place.chain.name != b"DOCKER" => finding.note(format!(
            "Remove or narrow this rule, where it is set up: {}",
            judge.walker.printer(place, requirement.family).line()
        )),
        _ if lacks_dockers && judge.node.daemons.docker_disables("iptables") == Ok(false) => restart_docker(finding),
        (Firewall::Docker, ..) if !judge.is_live(place.table) && judge.node.has_chain("filter", "DOCKER")? => finding
            .note(format!("Docker has chains in both backends, and does not update those left in {}. A reboot clears them.", place.table.backend)),
        (Firewall::Docker, ..) if kind == NetworkKind::Docker => restart_docker(finding),
        (Firewall::Firewalld, ..) if kind == NetworkKind::Docker && !lacks_dockers => finding
            .note("Docker keeps its bridges in the zone `docker`, and does not start if one is in another.")
            .run(bind("docker", network)),
        (Firewall::Firewalld, ..) if is_new_input => finding
            .note("No zone of firewalld's admits this. The default zone would admit everybody in it, so consider a zone for the cluster:")
            .suggest(["", " --permanent"].map(|when| format!("firewall-cmd{when} --add-port={port}/{protocol}"))),
        (Firewall::Ufw, Some(input), _) if is_new_input => {
            let from = if requirement.goal == Goal::Tunnel { nodes } else { Some("any".into()) };
            let command = format!("ufw allow in on {input} from {} to any port {port} proto {protocol}", from.as_deref().unwrap_or("NODES"));
            finding.note("ufw decides what reaches this host. To admit this traffic:").run_if(from.is_some(), [command])
        }
        (Firewall::Ufw, Some(input), Some(output)) if walk.leg() == Leg::Request && has_one_server => {
            let mut command = format!("ufw route allow in on {input} out on {output}");
            if requirement.goal == Goal::ApiServer {
                command += &format!(" to {} port {port} proto {protocol}", server.ip());
            }
            let note = match requirement.is_vital() {
                true => "To admit this traffic:".into(),
                false => format!("This would admit it, and also open every private network behind {output}:"),
            };
            finding.note(format!("ufw decides what this host forwards. {note}")).run_if(requirement.is_vital(), [command])
        }
        (Firewall::Unknown, ..) if may_admit => match accept_rule::command(judge, requirement, fault) {
            Some(command) => finding
                .note(format!("This admits {admitted}. To make it last, add it to whatever sets up {}.", place.table))
                .run([command]),
            None => advise(finding, place, Firewall::Unknown, whose),
        },
        (Firewall::Firewalld, ..) => advise(finding, place, Firewall::Firewalld, network),
        (firewall, ..) => advise(finding, place, firewall, whose),
    })
}

/// For a drop that pods will meet, once there are any.
pub fn for_future_pods(finding: Finding, place: Place) -> Finding {
    advise(finding, place, owner(place, NetworkKind::Pods), "INTERFACE")
}

fn advise(finding: Finding, place: Place, firewall: Firewall, network: &str) -> Finding {
    match firewall {
        Firewall::Firewalld => finding
            .note("No zone or policy of firewalld's admits this traffic. The trusted zone would, and would also")
            .note("admit it to this host and to all of its networks. If that is acceptable:")
            .suggest(bind("trusted", network)),
        Firewall::Ufw => finding.note(format!("ufw drops this. Admit the traffic of {network} with `ufw allow` or `ufw route allow`.")),
        Firewall::Docker | Firewall::DockerUser => finding.note(format!(
            "Docker drops all forwarded traffic but its own. Accept the traffic of {network}, and its replies, in DOCKER-USER."
        )),
        Firewall::Other(name) => finding.note(format!("The chain belongs to {name}. Change its settings, or remove the chain if it is left over.")),
        Firewall::Unknown => finding.note(format!(
            "Accept the traffic of {network}, and its replies, ahead of this drop, or move the drop behind the rules that do, in whatever sets up {}.",
            place.table
        )),
    }
}

fn bind(zone: &str, interface: &str) -> [String; 2] {
    ["", " --permanent"]
        .map(|when| format!("firewall-cmd{when} --zone={zone} --change-interface={interface}"))
}

pub fn restart_docker(finding: Finding) -> Finding {
    finding
        .note("Restart Docker, which writes its rules again. This stops its containers unless live-restore is on.")
        .run(["systemctl restart docker".into()])
}
